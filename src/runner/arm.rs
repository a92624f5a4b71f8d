//! An arm is one device under one variant, with the rules by which it is judged.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::crew::{Crew, Orders};
use super::gate::{Gate, Share};
use super::plugins::Plugins;
use super::process::Worker;
use super::routine;
use super::sanitizer::Sanitizer;
use super::stop::{Outcome, Stop};
use super::{Settings, discover};
use crate::cases::{Case, Finding, Variant};
use crate::ggml::{Device, REPACKED};
use crate::graph::Graph;
use crate::numerics::judge::Verdict;
use crate::numerics::precision::{Arithmetic, Profile};
use crate::results::Untested;
use crate::util::platform;

/// Each process has a context of some hundred MiB on its GPU.
const WORKERS_PER_GPU: usize = 8;

/// A CPU's variants take as long as it does again, each, so larger cases run only under those that are named.
const UNNAMED_VARIANT_BYTES: usize = 32 << 20;

pub struct Arm {
    pub crew: Crew,
    pub profile: Profile,
    pub arithmetic: Arithmetic,
    pub findings: Vec<Arc<Finding>>,
    /// The build has neither the variant's switches nor its feature.
    pub ignores_variant: bool,
    /// False for an arm that only gives the trace against which the others are compared.
    pub is_reported: bool,
    /// The variant whose output this arm takes when no weights are repacked, since it would compute the same.
    pub stand_in: Option<String>,
    /// Shared by the CPU variants of a build whose threads spin while they wait for each other.
    cores: Option<Arc<Gate>>,
    skips_large_cases: bool,
    threads: usize,
}

/// An arm before it starts.
struct Post {
    device: Device,
    variant: Variant,
    orders: Orders,
    workers: usize,
    is_reported: bool,
    stand_in: Option<String>,
    /// The device cannot take the variant's thread count or its plugin, or has the count anyway.
    is_idle: bool,
    probe: Option<Worker>,
}

impl Post {
    fn new(
        device: &Device,
        variant: &Variant,
        all: &[Variant],
        orders: &Orders,
        plugins: &Plugins,
        settings: &Settings,
    ) -> Result<Self> {
        let from_plugin = plugins.device(device, variant)?;
        let threads = variant.threads.map_or(orders.threads, usize::from);
        let has_own_threads = threads != orders.threads && !device.is_gpu;
        let has_more = variant.repack || variant.has_switches();
        let is_idle = variant.concerns_cpu() && from_plugin.is_none() && !has_own_threads && !has_more;
        let mut device = from_plugin.unwrap_or_else(|| device.clone());
        device.features.extend(variant.repack.then(|| REPACKED.to_owned()));
        let jobs = settings.jobs();
        let workers = match (device.is_gpu, variant.concerns_cpu()) {
            (true, _) => (WORKERS_PER_GPU / (all.len() + settings.rivals)).max(1),
            (false, true) => (2 * jobs).div_ceil(all.len()).min(jobs),
            (false, false) => jobs,
        };
        Ok(Self {
            device,
            variant: variant.clone(),
            orders: Orders { threads, ..orders.clone() },
            workers,
            is_reported: true,
            stand_in: all.iter().find(|other| other.stands_in_for(variant)).map(|other| other.name.clone()),
            is_idle,
            probe: None,
        })
    }
}

impl Arm {
    /// With what was asked for and cannot be tested.
    pub fn start_all(settings: &Settings) -> Result<(Vec<Self>, Vec<String>)> {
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
        let mut survey = discover::survey(settings, &names)?;
        let (devices, gaps) = (std::mem::take(&mut survey.devices), std::mem::take(&mut survey.gaps));
        let needs_cuda = settings.trace || sanitizer.is_some();
        ensure!(!needs_cuda || devices.iter().any(Device::is_cuda), "--trace and --sanitizer need a CUDA device");

        let needs_plugins = chosen.is_empty() || chosen.iter().any(|variant| variant.plugin.is_some());
        let plugins = if needs_plugins { Plugins::find(settings, &devices)? } else { Plugins::default() };
        let mut plans = Vec::new();
        for device in &devices {
            let suited = catalogue.iter().filter(|variant| variant.is_default_for(device)).cloned();
            let variants: Vec<Variant> =
                if chosen.is_empty() { suited.chain(plugins.variants(device)).collect() } else { chosen.clone() };
            let orders = Orders {
                threads: settings.threads.into(),
                trace: settings.trace && device.is_cuda(),
                plant: settings.plant.clone(),
                timeout: settings.timeout,
                sanitizer: sanitizer.clone().filter(|_| device.is_cuda()),
            };
            let baseline = Variant::default();
            let needs_baseline = orders.trace
                && !variants.iter().any(Variant::is_plain)
                && variants.iter().any(|variant| variant.replay.is_none());
            let post = |variant| Post::new(device, variant, &variants, &orders, &plugins, settings);
            plans.extend(variants.iter().map(post).collect::<Result<Vec<_>>>()?);
            if needs_baseline {
                plans.push(Post { is_reported: false, ..post(&baseline)? });
            }
        }

        // A tracer must be in place before the driver starts.
        for post in plans.iter_mut().filter(|post| !post.variant.has_switches() && !post.orders.trace) {
            post.probe = survey.take_probe(&post.device.source);
        }
        drop(survey);

        let cores = Arc::new(Gate::new(platform::cores()));
        let start = |Post { device, variant, orders, workers, is_reported, stand_in, is_idle, probe }| {
            let device = &device;
            let spins = !device.is_gpu && device.features.iter().all(|feature| feature != "OPENMP");
            let profile = own_profile.clone().map_or_else(|| Profile::for_backend(&device.backend), Ok)?;
            let variant = variant.under(&settings.setup);
            let environment = variant.environment();
            Ok(Self {
                arithmetic: profile.resolve(device, &environment),
                profile,
                findings: findings.iter().filter(|finding| finding.concerns(device, &environment)).cloned().collect(),
                ignores_variant: is_idle || variant.is_ignored_by(device),
                is_reported,
                stand_in,
                cores: (variant.concerns_cpu() && spins).then(|| Arc::clone(&cores)),
                threads: orders.threads,
                skips_large_cases: chosen.is_empty() && variant.concerns_cpu(),
                crew: Crew::start(device.clone(), variant, orders, workers, probe)?,
            })
        };
        let arms: Vec<Self> = std::thread::scope(|scope| {
            let starts: Vec<_> = plans.into_iter().map(|plan| scope.spawn(|| start(plan))).collect();
            starts.into_iter().map(|start| start.join().expect("starting an arm does not panic")).collect::<Result<_>>()
        })?;
        for arm in &arms {
            let Variant { name, after: Some(after), .. } = &arm.crew.variant else { continue };
            if let Some(finding) = arm.stall(&Case::parse(after)?) {
                bail!("variant `{name}`: its `after` may stall {} ({})", arm.crew.device.name, finding.name);
            }
        }
        Ok((arms, gaps))
    }

    /// The known findings that may explain a fault in the case.
    pub fn suspects(&self, case: &Case) -> impl Iterator<Item = &Arc<Finding>> {
        self.findings.iter().filter(|finding| finding.selects(case) && finding.strikes_with(self.threads, case))
    }

    /// Waits for a core for each thread, if more threads than cores would make every barrier last a time slice.
    pub fn take_cores(&self) -> Option<Share<'_>> {
        self.cores.as_ref().and_then(|cores| cores.take(self.threads.min(cores.capacity())))
    }

    pub fn skipped(&self) -> Stop {
        let (limit, name) = (UNNAMED_VARIANT_BYTES >> 20, &self.crew.variant.name);
        Stop::new(Verdict::Inconclusive, format!("a case above {limit} MiB runs only with --variant {name}"))
    }

    /// The known finding by which the case may hold up the whole card.
    pub fn stall(&self, case: &Case) -> Option<&Finding> {
        self.suspects(case).find(|finding| finding.stalls_gpu).map(AsRef::as_ref)
    }

    /// Stops a case that may hold up the whole card, unless the user asked for that very case.
    pub fn may_run(&self, case: &Case) -> Outcome<()> {
        let Some(Finding { name, .. }) = self.stall(case).filter(|_| !case.is_named) else { return Ok(()) };
        let reason = format!("left out, since it may stall the GPU ({name}); give its whole id after -o to run it");
        Err(Stop::untested(Untested::StallsGpu, reason))
    }

    pub fn skips(&self, graph: &Graph) -> bool {
        self.skips_large_cases && routine::tensor_bytes(graph) > UNNAMED_VARIANT_BYTES
    }

    /// Stops a case that relies on something which this arm does not promise.
    pub fn admits(&self, graph: &Graph) -> Outcome<()> {
        if let Some(reason) = graph.breach.clone() {
            return Err(Stop::unsupported(reason));
        }
        match graph.needs.filter(|promise| !self.profile.keeps(*promise, &self.crew.device)) {
            Some(promise) => {
                Err(Stop::unsupported(format!("profile {} does not promise {}", self.profile.name, promise.describe())))
            }
            None => Ok(()),
        }
    }
}
