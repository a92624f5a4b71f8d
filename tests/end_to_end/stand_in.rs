//! Builds around a real one that each bring a version of a library, made from `stand_in.c`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::builds::{library, shared};
use crate::command::{Run, command};

pub fn compile(source: &str, output: &Path, flags: &[String]) {
    let mut compile = Command::new("cc");
    compile.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/end_to_end").join(source));
    compile.args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(output);
    assert!(compile.arg("-I").arg(shared().unwrap().join("include")).args(flags).status().unwrap().success());
}

/// The builds `old`, `new` and `next`. `new` has other low bits than `old`, and an unresolved symbol. `next` has those
/// low bits too, under another SONAME.
pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep().canonicalize().unwrap();
    let real = library("libggml-base.so");
    let builds = [("old", 1, "-DVERSION=1"), ("new", 1, "-DVERSION=2 -DUNRESOLVED"), ("next", 2, "-DVERSION=2")];
    for (name, major, defines) in builds {
        let (build, soname) = (folder.join(name), format!("libstandin.so.{major}"));
        std::fs::create_dir(&build).unwrap();
        let flags = format!("{defines} -Wl,-z,lazy,-soname,{soname}");
        compile("stand_in.c", &build.join(&soname), &flags.split(' ').map(str::to_owned).collect::<Vec<_>>());
        let flags = [
            format!("-DREAL_BASE={real:?}"),
            real.display().to_string(),
            build.join(&soname).display().to_string(),
            format!("-Wl,-rpath,{}", real.parent().unwrap().display()),
            "-Wl,--allow-shlib-undefined".to_owned(),
            "-ldl".to_owned(),
        ];
        compile("stand_in.c", &build.join("libggml-base.so"), &flags);
        std::os::unix::fs::symlink(library("libggml-cpu.so"), build.join("libggml-cpu.so")).unwrap();
    }
    folder
});

impl Run {
    /// Each of `phrases` is on standard output or standard error.
    #[track_caller]
    pub fn says(&self, phrases: &[&str]) {
        let Self { out, err, .. } = self;
        for phrase in phrases {
            assert!(out.contains(phrase) || err.contains(phrase), "`{phrase}` in: {out}{err}");
        }
    }
}

/// Runs the command in the folder of the builds.
pub fn among_builds(flags: &str) -> Run {
    Run::of(command(flags).current_dir(&*FOLDER))
}

/// Runs the command on a plan that lies beside the builds, from elsewhere.
pub fn with_plan(flags: &str, text: &str) -> Run {
    let plan = tempfile::NamedTempFile::new_in(&*FOLDER).unwrap();
    std::fs::write(&plan, text).unwrap();
    Run::of(command(flags).arg(plan.path()))
}
