//! NVIDIA Compute Sanitizer, as a wrapper around a worker.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::log::digest;

const PROGRAM: &str = "compute-sanitizer";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Tool {
    Memcheck,
    Racecheck,
    Initcheck,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memcheck => "memcheck",
            Self::Racecheck => "racecheck",
            Self::Initcheck => "initcheck",
        }
    }
}

#[derive(Clone)]
pub struct Sanitizer {
    program: PathBuf,
    tool: Tool,
}

impl Sanitizer {
    pub fn find(tool: Tool) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let toolkits = crate::util::platform::cuda_toolkits().into_iter().map(|toolkit| toolkit.join("bin"));
        let folders = std::env::split_paths(&path).chain(toolkits);
        let file = format!("{PROGRAM}{}", std::env::consts::EXE_SUFFIX);
        let program = folders.map(|folder| folder.join(&file)).find(|program| program.is_file());
        let program = program.with_context(|| {
            format!("--sanitizer needs {PROGRAM} from the CUDA toolkit; put it on PATH, or set CUDA_HOME")
        })?;
        Ok(Self { program, tool })
    }

    /// Backends make CUDA calls that they expect to fail, so those are not reported.
    pub fn wrapper(&self, report: &Path) -> Vec<OsString> {
        let flags = ["--tool", self.tool.name(), "--report-api-errors", "no", "--print-limit", "4", "--log-file"];
        // Without a gap, an overrun could land unseen in the next allocation.
        let padding = if matches!(self.tool, Tool::Memcheck) { &["--padding", "256"][..] } else { &[] };
        [self.program.clone().into()]
            .into_iter()
            .chain(padding.iter().map(Into::into))
            .chain(flags.map(Into::into))
            .chain([report.into()])
            .collect()
    }

    /// The first errors in a finished `report`. One without a summary proves nothing, and is an error.
    pub fn first_errors(&self, report: &str) -> Result<Option<String>> {
        let lines = || report.lines().map(|line| line.trim_start_matches('=').trim()).filter(|line| !line.is_empty());
        let is_title = |line: &&str| *line == "COMPUTE-SANITIZER";
        let findings: Vec<&str> = lines().filter(|line| !is_title(line) && !line.contains("SUMMARY:")).collect();
        let count = lines().find_map(|line| line.split_once("SUMMARY: ")?.1.split(' ').next()?.parse::<u64>().ok());
        let text = digest(&findings[..findings.len().min(4)].join("\n"));
        let names_code = findings.iter().any(|line| line.starts_with("at ") || line.contains(" access at "));
        match count {
            _ if names_code => Ok(Some(format!("{}: {text}", self.tool.name()))),
            Some(0) => Ok(None),
            _ => bail!(
                "{PROGRAM} did not check the case: {}",
                if text.is_empty() { "it wrote no summary" } else { &text }
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_errors(lines: &[&str]) -> Result<Option<String>> {
        let report: String = lines.iter().map(|line| format!("========= {line}\n")).collect();
        Sanitizer { program: PathBuf::new(), tool: Tool::Memcheck }.first_errors(&report)
    }

    #[test]
    fn only_a_summary_of_no_errors_is_clean() {
        assert_eq!(first_errors(&["COMPUTE-SANITIZER", "ERROR SUMMARY: 0 errors"]).unwrap(), None);
        assert_eq!(first_errors(&["RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"]).unwrap(), None);
        assert!(first_errors(&["COMPUTE-SANITIZER"]).is_err());
        assert!(first_errors(&["Error: Device not supported", "ERROR SUMMARY: 1 error"]).is_err());
    }

    #[test]
    fn a_report_is_quoted() {
        let lines = ["Invalid __global__ write of size 4 bytes", "    at scale+0x90", "ERROR SUMMARY: 1 error"];
        assert_eq!(
            first_errors(&lines).unwrap().unwrap(),
            "memcheck: Invalid __global__ write of size 4 bytes | at scale+0x90"
        );
    }
}
