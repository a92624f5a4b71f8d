//! Starts the command, and reads what it prints.

use std::collections::BTreeMap;
use std::process::{Command, Output};

pub type Row = BTreeMap<String, String>;

pub struct Run {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// `flags` are split at spaces.
pub fn command(flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ggml-conform"));
    command.args(flags.split_whitespace()).env_remove("GGML_CONFORM_DIR");
    command
}

pub fn run(flags: &str) -> Run {
    Run::of(&mut command(flags))
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    /// Bad usage: nothing on standard output, and a message that holds all of `words`.
    #[track_caller]
    pub fn refuses(self, words: &[&str]) {
        let Self { out, err, .. } = self.exits(2);
        assert!(out.is_empty() && words.iter().all(|word| err.contains(word)), "{words:?} in: {out}{err}");
    }

    pub fn rows(&self) -> Vec<Row> {
        csv::Reader::from_reader(self.out.as_bytes()).deserialize().map(Result::unwrap).collect()
    }

    pub fn column(&self, name: &str) -> Vec<String> {
        self.rows().into_iter().map(|row| row[name].clone()).collect()
    }
}
