//! The profile and the known findings by which each of the program's devices is judged.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Options;
use super::extract::Extract;
use crate::backends::program::BackendInfo;
use crate::cases::Finding;
use crate::cases::assess::{Assessment, Assessor, Computed};
use crate::ggml::{Device, REPACKED, Source};
use crate::graph::Oracle;
use crate::numerics::precision::{Arithmetic, Profile};
use crate::runner::{Runner, Settings};
use crate::util::platform;

/// What holds for a device's nodes with plain weights, or for those with repacked ones.
struct Standard {
    arithmetic: Arithmetic,
    /// Positions in the catalogue.
    findings: Vec<usize>,
    /// Whether the example of a finding shows its fault on the build, by the finding's name.
    reproduced: RefCell<HashMap<String, bool>>,
}

pub struct Rules {
    pub info: BackendInfo,
    pub device: Device,
    pub profile: Profile,
    /// By whether weights are repacked.
    standards: [Standard; 2],
}

pub struct Rulebook {
    own_profile: Option<(PathBuf, Profile)>,
    known_files: Vec<PathBuf>,
    catalogue: Vec<Finding>,
    chosen: Vec<String>,
    /// Of each device that has computed a graph.
    pub rules: Vec<Rules>,
}

impl Rulebook {
    pub fn new(options: &Options) -> Result<Self> {
        let own_profile = options.profile.clone().map(|path| Profile::from_file(&path).map(|profile| (path, profile)));
        Ok(Self {
            own_profile: own_profile.transpose()?,
            known_files: options.known.clone(),
            catalogue: Finding::catalogue(&options.known)?,
            chosen: options.devices.clone(),
            rules: Vec::new(),
        })
    }

    pub fn is_chosen(&self, device: &str) -> bool {
        self.chosen.is_empty() || self.chosen.iter().any(|name| name.trim().eq_ignore_ascii_case(device))
    }

    /// Returns whether the device is to be audited.
    pub fn meet(&mut self, info: &BackendInfo) -> Result<bool> {
        if self.rules.iter().all(|rules| rules.info != *info) {
            let (device, switches) = (info.device(), info.switches());
            let own = self.own_profile.as_ref().map(|(_, profile)| profile.clone());
            let profile = own.map_or_else(|| Profile::for_backend(&device.backend), Ok)?;
            let standards = [false, true].map(|is_repacked| {
                let mut device = device.clone();
                device.features.extend(is_repacked.then(|| REPACKED.to_owned()));
                let concerns = |finding: &Finding| !finding.is_backward && finding.concerns(&device, &switches);
                let findings = (0..self.catalogue.len()).filter(|&at| concerns(&self.catalogue[at])).collect();
                Standard { arithmetic: profile.resolve(&device, &switches), findings, reproduced: RefCell::default() }
            });
            self.rules.push(Rules { info: info.clone(), device, profile, standards });
        }
        Ok(self.is_chosen(&info.name))
    }

    fn of(&self, info: &BackendInfo) -> &Rules {
        self.rules.iter().find(|rules| rules.info == *info).expect("the device was met")
    }

    pub fn named(&self, device: &str) -> &Rules {
        self.rules.iter().find(|rules| rules.device.name == device).expect("the device was met")
    }

    pub fn summary_of(&self, finding: &str) -> &str {
        self.catalogue.iter().find(|other| other.name == finding).map_or("", |finding| &finding.summary)
    }

    /// The first of `ops` whose bits may differ from run to run.
    pub fn unrepeatable<'a>(&self, info: &BackendInfo, mut ops: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        ops.find(|op| self.of(info).profile.unrepeatable.contains_key(*op))
    }

    /// Runs cases on the program's libraries and device, as the program does.
    pub fn settings(&self, rules: &Rules, is_repacked: bool) -> Result<Settings> {
        let Source::Libraries(libraries) = &rules.device.source else { unreachable!("the program loads libraries") };
        let switches = rules.info.environment.iter().filter(|switch| !switch.starts_with("GGML_NO_BACKTRACE="));
        let variant = match switches.cloned().collect::<Vec<_>>().join("+") {
            _ if is_repacked => "repack".to_owned(),
            none if none.is_empty() => "default".to_owned(),
            switches => switches,
        };
        let folder = libraries.base.parent().context("ggml's library has no folder")?;
        let words = ["-b", &rules.device.name, "--variant", &variant, "--ggml"].map(OsString::from);
        let mut settings = Settings::of_flags(words.into_iter().chain([folder.into()]))?;
        settings.profile = self.own_profile.as_ref().map(|(path, _)| path.clone());
        settings.known.clone_from(&self.known_files);
        Ok(settings)
    }

    /// Where the build cannot be started beside the program, its version has to do.
    fn has_fault(&self, rules: &Rules, is_repacked: bool, finding: &Finding) -> bool {
        let run_example = || {
            let runner = self.settings(rules, is_repacked).and_then(|settings| Runner::start(&settings));
            runner.ok().is_none_or(|runner| runner.reproduces(&finding.name))
        };
        let mut reproduced = rules.standards[usize::from(is_repacked)].reproduced.borrow_mut();
        *reproduced.entry(finding.name.clone()).or_insert_with(run_example)
    }

    /// `None` if the reference panics, which must not end the audit.
    pub fn judge(&self, info: &BackendInfo, extract: &Extract, got: &[u8]) -> Option<Assessment> {
        let (rules, is_repacked) = (self.of(info), extract.has_repacked_source);
        let Standard { arithmetic, findings, .. } = &rules.standards[usize::from(is_repacked)];
        // ggml has no way to ask a backend for its thread count.
        let suspect = |&at: &usize| self.catalogue[at].suspect(&extract.graph, None, platform::cores());
        let judge = || {
            let oracle = Oracle::evaluate(&extract.graph, &extract.inputs);
            let (computed, suspects) =
                (Computed { bytes: got, violation: None }, || findings.iter().filter_map(suspect).collect());
            Assessor::new(&oracle).assess(arithmetic, computed, suspects, |it| self.has_fault(rules, is_repacked, it))
        };
        catch_unwind(AssertUnwindSafe(judge)).ok()
    }
}
