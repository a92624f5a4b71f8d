//! `--list` and `--list-ops`.

use std::io::{BufWriter, Write, stdout};

use anyhow::Result;

use super::Options;
use super::run::RunCases;
use crate::ops;

pub fn print(lines: impl Iterator<Item = impl std::fmt::Display>) -> Result<u8> {
    let mut out = BufWriter::new(stdout().lock());
    for line in lines {
        writeln!(out, "{line}")?;
    }
    out.flush()?;
    Ok(0)
}

pub fn cases(options: &Options) -> Result<u8> {
    print(RunCases::of(options)?.cases.iter().map(|case| case.id()))
}

pub fn ops(with_parameters: bool) -> Result<u8> {
    let definitions = ops::all().into_iter();
    if with_parameters {
        print(definitions.flat_map(ops::Definition::signatures))
    } else {
        print(definitions.map(|op| op.name))
    }
}
