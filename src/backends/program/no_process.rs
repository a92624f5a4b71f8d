//! Stands for `process.rs` on systems where no library can be preloaded.

use std::ffi::OsString;

use anyhow::{Result, bail};

use super::{Connection, Ending};

pub enum Program {}

impl Program {
    pub fn start(_words: &[OsString]) -> Result<Self> {
        bail!(
            "`audit` preloads a library into the program, which works only on Linux. Run `audit --save run.capture` \
             there, and replay that here with `--ggml DIR --cases run.capture`"
        )
    }

    pub fn accept(&mut self) -> Result<Option<Connection>> {
        match *self {}
    }

    pub fn ending(&mut self) -> Result<Option<Ending>> {
        match *self {}
    }

    pub fn ask_to_stop(&mut self) {}
}
