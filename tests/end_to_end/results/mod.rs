//! What becomes of results: formats, baselines, shards and files.

pub mod baseline;
pub mod brief;
mod browser;
pub mod console;
pub mod earlier_passes;
pub mod files;
pub mod formats;
pub mod gaps;
pub mod page;
pub mod privacy;
pub mod shards;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::command::{Row, Run, command};
pub use browser::is_present as has_browser;

const ONE_ARM: &str = "-b CPU --variant default";

const FORMATS: [&str; 9] = ["console", "csv", "matrix", "json", "markdown", "html", "junit", "sql", "support"];

/// Markup of every format, as a backend, a model or a user might write it.
const MARKUP: &str = "=1+1 </script><img src=x onerror=alert(1)> ]]> {{data}} '); DROP TABLE t; -- \"a\" | ``` [x](y) @all \
                      $(echo no) \x1b[2J\nline two";

/// The folder in which a test's commands run.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, flags: &str) -> Command {
        let mut command = command(flags);
        command.current_dir(&self.0);
        command
    }

    fn run(&self, flags: &str) -> Run {
        Run::of(&mut self.command(flags))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn files(&self) -> Vec<String> {
        let names = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    fn rows(&self, name: &str) -> Vec<Row> {
        csv::Reader::from_path(self.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
    }

    fn save(&self, name: &str, rows: impl IntoIterator<Item = Row>) {
        let mut writer = csv::Writer::from_path(self.path(name)).unwrap();
        for (index, row) in rows.into_iter().enumerate() {
            if index == 0 {
                writer.write_record(row.keys()).unwrap();
            }
            writer.write_record(row.values()).unwrap();
        }
    }

    /// Writes `cases.txt`, with so many cases that take next to no time. Returns the flags that run them.
    fn tiny_cases(&self, count: usize) -> String {
        let id = |index: usize| format!("SQR(type=f32,ne=[{},{},1,1])\n", 1 + index % 40, 1 + index / 40);
        self.write("cases.txt", (0..count).map(id).collect::<String>());
        format!("{ONE_ARM} --cases cases.txt")
    }
}

/// A saved row that passes, but for `changes`.
fn row(op: &str, params: &str, changes: &[(&str, &str)]) -> Row {
    let usual = [
        ("backend_name", "CUDA0"),
        ("op_name", op),
        ("op_params", params),
        ("variant", "default"),
        ("verdict", "pass"),
        ("known", ""),
        ("error_message", ""),
        ("nmse", "1e-7"),
        ("budget_used", "0.3"),
        ("nan_mismatch", "0"),
        ("seed", "0"),
        ("drift", ""),
        ("untested", ""),
    ];
    usual.iter().chain(changes).map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

/// A failure with [`MARKUP`] wherever text can come from outside.
fn marked_up_row() -> Row {
    let texts = ["backend_name", "variant", "known", "error_message"].map(|name| (name, MARKUP));
    row("<B>", "name=</script>'$(echo no)'", &[texts.as_slice(), &[("verdict", "fail")]].concat())
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in: {text}"));
}
