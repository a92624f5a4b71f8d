//! An arm is one device under one variant, with the rules by which it is judged.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::crew::{Crew, Orders, Outcome, Stop};
use super::sanitizer::Sanitizer;
use super::{Settings, discover};
use crate::case::Variant;
use crate::graph::Graph;
use crate::judge::Verdict;
use crate::precision::{Arithmetic, Finding, Profile};
use crate::targets::Device;

/// Each process has a context of some hundred MiB on its GPU.
const WORKERS_PER_GPU: usize = 8;

pub struct Arm {
    pub crew: Crew,
    pub profile: Profile,
    pub arithmetic: Arithmetic,
    pub findings: Vec<Arc<Finding>>,
    /// The build has neither the variant's switches nor its feature.
    pub ignores_variant: bool,
    /// False for an arm that only gives the trace against which the others are compared.
    pub is_reported: bool,
}

impl Arm {
    pub fn start_all(settings: &Settings) -> Result<Vec<Self>> {
        let catalogue = Variant::catalogue(settings.variant_file.as_deref())?;
        let mut chosen: Vec<Variant> = Vec::new();
        for name in &settings.variants {
            let variant = Variant::find(name.trim(), &catalogue)?;
            if chosen.iter().all(|other| other.name != variant.name) {
                chosen.push(variant);
            }
        }
        let own_profile = settings.profile.as_deref().map(Profile::from_file).transpose()?;
        let findings: Vec<_> = Finding::catalogue(&settings.known)?.into_iter().map(Arc::new).collect();
        let sanitizer = settings.sanitizer.map(Sanitizer::find).transpose()?;

        let names: Vec<&str> = settings.devices.iter().map(|name| name.trim()).collect();
        let devices = discover::devices(settings, &names)?;
        let needs_cuda = settings.trace || sanitizer.is_some();
        ensure!(!needs_cuda || devices.iter().any(Device::is_cuda), "--trace and --sanitizer need a CUDA device");

        let mut plans = Vec::new();
        for device in &devices {
            let suited = || catalogue.iter().filter(|variant| variant.is_default_for(device)).cloned().collect();
            let variants: Vec<Variant> = if chosen.is_empty() { suited() } else { chosen.clone() };
            let orders = Orders {
                threads: settings.threads.into(),
                trace: settings.trace && device.is_cuda(),
                plant: settings.plant.clone(),
                timeout: settings.timeout,
                sanitizer: sanitizer.clone().filter(|_| device.is_cuda()),
            };
            let needs_baseline = orders.trace
                && !variants.iter().any(Variant::is_plain)
                && variants.iter().any(|variant| variant.replay.is_none());
            let sharers = variants.len().max(1) + settings.rivals;
            let size = if device.is_gpu { (WORKERS_PER_GPU / sharers).max(1) } else { settings.jobs() };
            let baseline = needs_baseline.then(|| (Variant::default(), false));
            for (variant, is_reported) in variants.into_iter().map(|variant| (variant, true)).chain(baseline) {
                plans.push((device, variant, orders.clone(), size, is_reported));
            }
        }

        let start = |(device, variant, orders, size, is_reported): (&Device, Variant, Orders, usize, bool)| {
            let profile = own_profile.clone().map_or_else(|| Profile::for_backend(&device.backend), Ok)?;
            let variant = variant.under(&settings.setup);
            let environment = variant.environment();
            Ok(Self {
                arithmetic: profile.resolve(device, &environment),
                profile,
                findings: findings.iter().filter(|finding| finding.concerns(device, &environment)).cloned().collect(),
                ignores_variant: variant.is_ignored_by(device),
                is_reported,
                crew: Crew::start(device.clone(), variant, orders, size)?,
            })
        };
        std::thread::scope(|scope| {
            let starts: Vec<_> = plans.into_iter().map(|plan| scope.spawn(|| start(plan))).collect();
            starts.into_iter().map(|start| start.join().expect("starting an arm does not panic")).collect()
        })
    }

    /// Stops a case that relies on something which this arm does not promise.
    pub fn admits(&self, graph: &Graph) -> Outcome<()> {
        if let Some(reason) = graph.breach.clone() {
            return Err(Stop { verdict: Verdict::Unsupported, reason });
        }
        match graph.needs.filter(|promise| !self.profile.promises.contains(promise)) {
            Some(promise) => Err(Stop {
                verdict: Verdict::Unsupported,
                reason: format!("profile {} does not promise {}", self.profile.name, promise.describe()),
            }),
            None => Ok(()),
        }
    }
}
