//! `plan.toml`: the arms of a comparison, its cases and its rule.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{ArmSource, Require, check_margin};
use crate::cases::{Setup, Suite};
use crate::util::data;
use crate::util::data::Located;

/// Rises only with a change that earlier releases would misread.
const VERSION: u32 = 1;

/// But for `version` and `arm`, each key stands for a flag.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PlanFile {
    version: u32,
    pub require: Option<Require>,
    pub margin: Option<f64>,
    pub suite: Option<Suite>,
    pub ops: Vec<String>,
    pub params: Option<String>,
    pub cases: Option<PathBuf>,
    pub model: Option<PathBuf>,
    pub prefill: Option<u32>,
    pub seed: Option<u64>,
    pub threads: Option<u16>,
    pub trace: bool,
    arm: Vec<Located<WireArm>>,
}

#[derive(Deserialize)]
struct WireArm {
    variant: Option<String>,
    results: Option<PathBuf>,
    control: Option<PathBuf>,
    #[serde(rename = "*")]
    setup: Setup,
}

impl PlanFile {
    /// Paths in the file start at its folder.
    pub fn read(path: &Path) -> Result<(Self, Vec<ArmSource>)> {
        let plan: Self = data::parse_file(path)?;
        plan.resolve(path.parent().unwrap_or(Path::new(""))).with_context(|| path.display().to_string())
    }

    fn resolve(mut self, folder: &Path) -> Result<(Self, Vec<ArmSource>)> {
        let version = self.version;
        ensure!(version <= VERSION, "version {version} needs a newer ggml-conform; this one reads {VERSION}");
        ensure!(self.arm.len() >= 2, "a plan needs two [[arm]] tables or more, and this has {}", self.arm.len());
        ensure!(self.threads.is_none_or(|threads| (1..=512).contains(&threads)), "`threads` must be from 1 to 512");
        self.margin.map(check_margin).transpose()?;
        let is_prefill = |tokens| (2..=1 << 16).contains(&tokens);
        ensure!(self.prefill.is_none_or(is_prefill), "`prefill` must be from 2 to 65536");
        [self.cases, self.model] = [self.cases, self.model].map(|path| Some(Setup::locate(folder, &path?)));

        let mut sources: Vec<ArmSource> = Vec::new();
        for (number, Located { line, value: mut arm }) in (1..).zip(std::mem::take(&mut self.arm)) {
            let name = Some(arm.setup.name.trim()).filter(|name| !name.is_empty());
            let name = name.map_or_else(|| format!("arm {number}"), str::to_owned);
            ensure!(sources.iter().all(|other| other.setup.name != name), "line {line}: two arms are named `{name}`");
            arm.setup.name = name;
            sources.push(arm.source(folder, number == 1).with_context(|| format!("the arm at line {line}"))?);
        }
        Ok((self, sources))
    }
}

impl WireArm {
    fn source(self, folder: &Path, is_first: bool) -> Result<ArmSource> {
        let mut setup = Setup { variant: self.variant, ..self.setup };
        setup.resolve(folder)?;
        let [results, control] = [self.results, self.control].map(|path| Some(Setup::locate(folder, &path?)));
        ensure!(control.is_none() || (is_first && results.is_some()), "`control` is for a first arm with `results`");
        match results {
            Some(results) => ArmSource::recorded(setup, &results, control.as_deref()),
            None => Ok(ArmSource::live(setup)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<(PlanFile, Vec<ArmSource>)> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        PlanFile::read(file.path())
    }

    #[test]
    fn the_example_plan_has_two_factors() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("cases/plans");
        let (plan, arms) = PlanFile::read(&folder.join("cublas-compute-type.toml")).unwrap();
        assert!(plan.trace && arms[0].setup.factors(&arms[1].setup).len() == 2);
    }

    #[test]
    fn a_mistake_is_named() {
        let mistakes = [
            ("[[arm]]", "two [[arm]] tables"),
            ("[[arm]]\nbiuld = 'a'\n[[arm]]", "did you mean `build`"),
            ("[[arm]]\n[[arm]]\nseed = 1", "line 3: unknown key `seed`"),
            ("[[arm]]\nname = 'a'\n[[arm]]\nname = 'a'", "two arms are named `a`"),
            ("margin = 0.5\n[[arm]]\n[[arm]]", "at least 1"),
            ("[[arm]]\n[[arm]]\ncontrol = 'a.csv'", "`control` is for a first arm"),
            ("[[arm]]\n[[arm]]\nresults = 'a.csv'\nbuild = 'b'", "cannot also have"),
            ("version = 2", "a newer ggml-conform"),
        ];
        for (text, message) in mistakes {
            crate::testing::assert_refused(read(text), message);
        }
    }
}
