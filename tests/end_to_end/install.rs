//! Shell completions, and the checks of the release archive.

use std::path::Path;
use std::process::Command;

use crate::command::{Run, run};

crate::tests![bash_completes_commands_flags_and_values, the_release_check_refuses_cuda_and_a_newer_glibc];

fn bash_completes_commands_flags_and_values() {
    let script = run("completions bash").exits(0).out;
    let completed = |words: &str| {
        let function = "$(complete -p ggml-conform | sed 's/.*-F \\([^ ]*\\).*/\\1/')";
        let call = format!(
            "source /dev/stdin; COMP_WORDS=(ggml-conform {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             {function} ggml-conform ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo -n ${{COMPREPLY[@]}}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &script).unwrap();
        Run::of(Command::new("bash").args(["-c", &call]).stdin(file.reopen().unwrap())).exits(0).out
    };
    assert_eq!(completed("supp"), "support");
    assert_eq!(completed("--pref"), "--prefill");
    assert_eq!(completed("support --suite n"), "nightly");
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert!(run(&format!("completions {shell}")).exits(0).out.contains("prefill"));
    }
}

/// A program that takes one function, of the given version, from a library named `soname`.
fn check_program_needing(soname: &str, version: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("library.c", "int f(void) { return 0; }".to_owned()),
        ("program.c", "int f(void); int main(void) { return f(); }".to_owned()),
        ("versions", format!("{version} {{ f; }};")),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let library = format!("-shared -fPIC library.c -o library.so -Wl,--version-script=versions,-soname={soname}");
    for flags in [library.as_str(), "program.c library.so -o program"] {
        Run::of(Command::new("cc").args(flags.split(' ')).current_dir(&folder)).exits(0);
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/release");
    Run::of(Command::new(script).args(["--check", "program"]).current_dir(&folder))
}

fn the_release_check_refuses_cuda_and_a_newer_glibc() {
    assert!(check_program_needing("libm.so.6", "GLIBC_2.35").exits(0).out.contains("needs glibc 2.35"));
    assert!(check_program_needing("libm.so.6", "GLIBC_2.38").exits(1).err.contains("needs glibc 2.38"));
    assert!(check_program_needing("libcuda.so.1", "CUDA").exits(1).err.contains("needs libcuda.so.1"));
}
