//! An arm before the comparison starts: one to run here, or one that was recorded.

use std::path::Path;

use anyhow::{Result, ensure};

use super::recording::Recording;
use crate::cases::Setup;
use crate::cases::Variant;

pub struct ArmSource {
    pub setup: Setup,
    pub record: Option<Recording>,
    /// A second recording of the same arm.
    pub control: Option<Recording>,
}

impl ArmSource {
    /// A variant in the form `A=1+B=2` becomes variables, which can then be crossed one by one.
    pub fn live(mut setup: Setup) -> Self {
        let spelled_out = setup.variant.as_deref().and_then(|name| Variant::find(name, &[]).ok());
        if let Some(variant) = spelled_out.filter(|variant| !variant.concerns_cpu()) {
            setup.env = variant.env.into_iter().chain(setup.env).collect();
            setup.variant = None;
        }
        setup.variant.take_if(|name| name.eq_ignore_ascii_case("default"));
        Self { setup, record: None, control: None }
    }

    /// The set-up's device and variant choose among the rows of the files.
    pub fn recorded(setup: Setup, results: &Path, control: Option<&Path>) -> Result<Self> {
        let Setup { build, env, unset, libraries, .. } = &setup;
        ensure!(
            build.is_none() && env.is_empty() && unset.is_empty() && libraries.is_empty(),
            "an arm with `results` has run already, so it cannot also have `build`, `env`, `unset` or `libraries`"
        );
        let record = Recording::read(results, &setup)?;
        setup.check(&record.subject.provenance)?;
        let control = control.map(|control| Recording::read(control, &setup)).transpose()?;
        Ok(Self { setup, record: Some(record), control })
    }

    pub fn records(&self) -> impl Iterator<Item = &Recording> {
        self.record.iter().chain(&self.control)
    }
}
