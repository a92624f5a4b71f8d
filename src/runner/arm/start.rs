//! From the flags to arms whose first workers are ready.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::{Arm, DeviceId};
use crate::backends::cuda::Detail;
use crate::cases::{Case, Finding, Variant};
use crate::ggml::{Device, REPACKED};
use crate::numerics::precision::Profile;
use crate::runner::devices::plugins::Plugins;
use crate::runner::pipeline::earlier_passes::judge_hash;
use crate::runner::pipeline::examples::Examples;
use crate::runner::pool::process::Worker;
use crate::runner::pool::sanitizer::Sanitizer;
use crate::runner::pool::{WorkerConfig, WorkerPool};
use crate::runner::semaphore::Semaphore;
use crate::runner::{Settings, devices, spinning};
use crate::util::platform;

/// Each process has a context of some hundred MiB on its GPU.
const WORKERS_PER_GPU: usize = 8;

/// Where the other variants end early, the plain one makes most of the calls.
const PLAIN_WORKERS: usize = 4;

/// Each compiles its shaders on one core, so a lone Vulkan variant gets a worker for each core, up to this many.
const MOST_VULKAN_WORKERS: usize = 16;

/// An arm before it starts.
struct ArmSpec {
    device_id: DeviceId,
    config: WorkerConfig,
    workers: usize,
    is_reported: bool,
    /// The device cannot take the variant's thread count or its plugin, or has the count anyway.
    changes_nothing: bool,
    probe: Option<Worker>,
    /// It runs in the workers of its device's first arm.
    shares_pool: bool,
}

/// What all arms of a run share.
struct Shared<'a> {
    settings: &'a Settings,
    profile: Option<Profile>,
    findings: Vec<Arc<Finding>>,
    sanitizer: Option<Sanitizer>,
    plugins: Plugins,
    cores: Arc<Semaphore>,
}

impl Shared<'_> {
    /// For one of `variants` variants of the device.
    fn spec(&self, device_id: DeviceId, device: &Device, variant: &Variant, variants: usize) -> Result<ArmSpec> {
        let (settings, jobs) = (self.settings, self.settings.jobs());
        let from_plugin = self.plugins.device(device, variant)?;
        let threads = variant.threads.unwrap_or(settings.threads());
        let has_own_threads = threads != settings.threads() && !device.is_gpu;
        let has_more = variant.repack || variant.has_switches();
        let changes_nothing = variant.concerns_cpu() && from_plugin.is_none() && !has_own_threads && !has_more;
        let mut device = from_plugin.unwrap_or_else(|| device.clone());
        device.features.extend(variant.repack.then(|| REPACKED.to_owned()));
        let vulkan_workers = jobs.clamp(WORKERS_PER_GPU, MOST_VULKAN_WORKERS);
        let workers = match (device.is_gpu, variant.concerns_cpu()) {
            // The plain variant goes first, and so compiles all that the variants share.
            (true, _) if device.is_vulkan() => {
                vulkan_workers / (variants + settings.other_arms).min(if variant.is_plain() { 2 } else { 4 })
            }
            (true, _) => (WORKERS_PER_GPU / (variants + settings.other_arms)).max(1),
            (false, true) => (2 * jobs).div_ceil(variants).min(jobs),
            (false, false) => jobs,
        };
        let config = WorkerConfig {
            variant: variant.clone().under(&settings.setup),
            threads: threads.into(),
            trace: (settings.trace && device.is_cuda()).then_some(Detail::Full),
            plant: settings.plant.clone(),
            timeout: settings.timeout,
            sanitizer: self.sanitizer.clone().filter(|_| device.is_cuda()),
            device,
        };
        Ok(ArmSpec { device_id, config, workers, is_reported: true, changes_nothing, probe: None, shares_pool: false })
    }

    fn specs(&self, device_id: DeviceId, device: &Device, variants: &[Variant]) -> Result<Vec<ArmSpec>> {
        let spec = |variant: &Variant| self.spec(device_id, device, variant, variants.len());
        let mut specs = variants.iter().map(spec).collect::<Result<Vec<_>>>()?;
        // The sanitizer and CUPTI exclude each other.
        let Settings { trace, is_timed, .. } = *self.settings;
        let may_end_early = device.is_cuda() && !trace && !is_timed && self.sanitizer.is_none();
        if may_end_early && variants[0].is_plain() && variants.iter().any(|variant| variant.ends_early) {
            specs[0].workers = specs[0].workers.max(PLAIN_WORKERS);
            let compared = specs.iter_mut().zip(variants).filter(|(_, it)| it.is_plain() || it.ends_early);
            compared.for_each(|(spec, _)| spec.config.trace = Some(Detail::Symbols));
            let environment = specs[0].config.variant.environment();
            for ArmSpec { config: WorkerConfig { variant, .. }, shares_pool, .. } in &mut specs[1..] {
                // The graph in `after` leaves NaN behind, which the plain variant must not meet.
                *shares_pool = (variant.ends_early && variant.after.is_none() && !variant.concerns_cpu())
                    && variant.environment() == environment;
            }
        }
        let needs_plain_trace = self.settings.trace
            && device.is_cuda()
            && !variants.iter().any(Variant::is_plain)
            && variants.iter().any(|variant| variant.replay.is_none());
        if needs_plain_trace {
            specs.push(ArmSpec { is_reported: false, ..spec(&Variant::default())? });
        }
        Ok(specs)
    }

    fn arm(&self, spec: ArmSpec, pool: Arc<WorkerPool>) -> Result<Arm> {
        let WorkerConfig { device, variant, threads, .. } = spec.config;
        let spins = threads > 1 && spinning::spins(&device);
        let is_sampled = spins && variant.threads.is_some() && self.settings.variants.is_empty();
        let profile = self.profile.clone().map_or_else(|| Profile::for_backend(&device.backend), Ok)?;
        let (environment, after) = (variant.environment(), variant.after.as_deref().map(Case::parse).transpose()?);
        let findings: Vec<_> = self.findings.iter().filter(|it| it.concerns(&device, &environment)).cloned().collect();
        let arithmetic = profile.resolve(&device, &environment);
        let arm = Arm {
            device_id: spec.device_id,
            pool,
            judge_hash: judge_hash(&arithmetic),
            arithmetic,
            profile,
            examples: Examples::of(&findings),
            findings,
            ignores_variant: spec.changes_nothing || variant.is_ignored_by(&device),
            is_reported: spec.is_reported,
            after: variant.after.clone().zip(after.as_ref().map(|case| case.graph().to_raw())),
            cores: spins.then(|| Arc::clone(&self.cores)),
            sample: if is_sampled { self.settings.thread_sample.clone() } else { Default::default() },
            skips_large_cases: self.settings.variants.is_empty() && variant.concerns_cpu(),
            threads,
            device,
            variant,
        };
        if let Some(finding) = after.and_then(|case| arm.stall(&case)) {
            bail!("variant `{}`: its `after` may stall {} ({})", arm.variant.name, arm.device.name, finding.name);
        }
        Ok(arm)
    }
}

/// One for each of `specs`. They start at once.
fn start_pools(specs: &mut [ArmSpec]) -> Result<Vec<Arc<WorkerPool>>> {
    let start = |spec: &mut ArmSpec| {
        let start = || WorkerPool::start(spec.config.clone(), spec.workers, spec.probe.take()).map(Arc::new);
        (!spec.shares_pool).then(start).transpose()
    };
    let own: Vec<_> = std::thread::scope(|scope| {
        let starts: Vec<_> = specs.iter_mut().map(|spec| scope.spawn(|| start(spec))).collect();
        starts.into_iter().map(|start| start.join().expect("starting a pool does not panic")).collect::<Result<_>>()
    })?;
    let pool = |(index, spec): (usize, &ArmSpec)| {
        let first = specs.iter().position(|other| other.device_id == spec.device_id).filter(|_| spec.shares_pool);
        own[first.unwrap_or(index)].clone().expect("a device's first arm has its own pool")
    };
    Ok(specs.iter().enumerate().map(pool).collect())
}

fn named_variants(settings: &Settings, catalogue: &[Variant]) -> Result<Vec<Variant>> {
    let mut named: Vec<Variant> = Vec::new();
    for name in &settings.variants {
        let variant = Variant::find(name.trim(), catalogue)?;
        if named.iter().all(|other| other.name != variant.name) {
            named.push(variant);
        }
    }
    Ok(named)
}

impl Arm {
    /// With what was asked for and cannot be tested. The thread count in `settings` is adapted to the devices.
    pub fn start_all(settings: &mut Settings) -> Result<(Vec<Self>, Vec<String>)> {
        let catalogue = Variant::catalogue(settings.variant_file.as_deref())?;
        let named = named_variants(settings, &catalogue)?;
        let profile = settings.profile.as_deref().map(Profile::from_file).transpose()?;
        let findings = Finding::catalogue(&settings.known)?.into_iter().map(Arc::new).collect();
        let sanitizer = settings.sanitizer.map(Sanitizer::find).transpose()?;

        let names: Vec<&str> = settings.devices.iter().map(|name| name.trim()).collect();
        let mut found = devices::select(settings, &names)?;
        settings.adapt_threads(found.devices.iter());
        let needs_cuda = settings.trace || sanitizer.is_some();
        ensure!(!needs_cuda || found.devices.iter().any(Device::is_cuda), "--trace and --sanitizer need a CUDA device");

        let needs_plugins = named.is_empty() || named.iter().any(|variant| variant.plugin.is_some());
        let plugins = if needs_plugins { Plugins::find(settings, &found.devices)? } else { Plugins::default() };
        let cores = Arc::new(Semaphore::new(platform::cores()));
        let (shared, mut specs) = (Shared { settings, profile, findings, sanitizer, plugins, cores }, Vec::new());
        for (number, device) in found.devices.iter().enumerate() {
            let suited = catalogue.iter().filter(|variant| variant.is_default_for(device)).cloned();
            let variants: Vec<Variant> =
                if named.is_empty() { suited.chain(shared.plugins.variants(device)).collect() } else { named.clone() };
            specs.extend(shared.specs(DeviceId(number), device, &variants)?);
        }

        // A tracer must be in place before the driver starts.
        for spec in specs.iter_mut().filter(|spec| !spec.config.variant.has_switches() && spec.config.trace.is_none()) {
            spec.probe = found.take_probe(&spec.config.device.source);
        }
        let gaps = std::mem::take(&mut found.gaps);
        drop(found);

        let pools = start_pools(&mut specs)?;
        let arms = specs.into_iter().zip(pools).map(|(spec, pool)| shared.arm(spec, pool)).collect::<Result<_>>()?;
        Ok((arms, gaps))
    }
}
