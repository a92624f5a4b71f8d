//! The profile and the known findings by which each of the program's devices is judged.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

use super::Options;
use super::extract::Extract;
use crate::backends::program::BackendInfo;
use crate::ggml::Device;
use crate::graph::Oracle;
use crate::numerics::judge::{Expectation, Judgement};
use crate::numerics::precision::{Arithmetic, Profile};

pub struct Rules {
    pub info: BackendInfo,
    pub device: Device,
    pub profile: Profile,
    arithmetic: Arithmetic,
}

pub struct Rulebook {
    own_profile: Option<Profile>,
    chosen: Vec<String>,
    /// Of each device that has computed a graph.
    pub rules: Vec<Rules>,
}

impl Rulebook {
    pub fn new(options: &Options) -> Result<Self> {
        let own_profile = options.profile.as_deref().map(Profile::from_file).transpose()?;
        Ok(Self { own_profile, chosen: options.devices.clone(), rules: Vec::new() })
    }

    pub fn is_chosen(&self, device: &str) -> bool {
        self.chosen.is_empty() || self.chosen.iter().any(|name| name.trim().eq_ignore_ascii_case(device))
    }

    /// Returns whether the device is to be audited.
    pub fn meet(&mut self, info: &BackendInfo) -> Result<bool> {
        if self.rules.iter().all(|rules| rules.info != *info) {
            let device = info.device();
            let profile = self.own_profile.clone().map_or_else(|| Profile::for_backend(&device.backend), Ok)?;
            let arithmetic = profile.resolve(&device, &info.switches());
            self.rules.push(Rules { info: info.clone(), device, profile, arithmetic });
        }
        Ok(self.is_chosen(&info.name))
    }

    fn of(&self, info: &BackendInfo) -> &Rules {
        self.rules.iter().find(|rules| rules.info == *info).expect("the device was met")
    }

    /// The first of `ops` whose bits may differ from run to run.
    pub fn unrepeatable<'a>(&self, info: &BackendInfo, mut ops: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        ops.find(|op| self.of(info).profile.unrepeatable.contains_key(*op))
    }

    /// With the known finding that explains a failure. `None` if the reference panics, which must not end the audit.
    pub fn judge(
        &self,
        info: &BackendInfo,
        _is_repacked: bool,
        extract: &Extract,
        got: &[u8],
    ) -> Option<(Judgement, Option<String>)> {
        let judge = || {
            let (oracle, layout) = (Oracle::evaluate(&extract.graph, &extract.inputs), extract.graph.result().layout);
            let (budget, mut values) = (oracle.budget(&self.of(info).arithmetic), vec![0.0; layout.elements()]);
            layout.ty.decode(got, &mut values);
            let expectation =
                Expectation { shape: layout.ne, format: layout.ty.float(), values: oracle.values(), budget: &budget };
            (expectation.judge(&values), None)
        };
        catch_unwind(AssertUnwindSafe(judge)).ok()
    }
}
