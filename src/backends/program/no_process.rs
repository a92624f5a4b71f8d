//! Stands for `process.rs` on systems where no library can be preloaded.

use std::ffi::OsString;

use anyhow::{Result, bail};

use super::{Connection, Ending, Preload};

pub enum Listener {}

impl Listener {
    pub fn new() -> Result<Self> {
        bail!(
            "`audit` preloads a library into the program, which works only on Linux. Run `audit --save run.capture` \
             there, and replay that here with `--ggml DIR --cases run.capture`"
        )
    }

    pub fn preload(&self) -> Preload {
        match *self {}
    }

    pub fn accept(&mut self) -> Result<Option<Connection>> {
        match *self {}
    }
}

pub struct Program {
    pub listener: Listener,
}

impl Program {
    pub fn start(_words: &[OsString]) -> Result<Self> {
        Listener::new().map(|listener| Self { listener })
    }

    pub fn ending(&mut self) -> Result<Option<Ending>> {
        match self.listener {}
    }

    pub fn ask_to_stop(&mut self) {}
}
