//! An arm is one device under one variant, with the rules by which it is judged.

mod requests;
pub mod rules;
mod start;

use std::sync::Arc;

pub use requests::{Output, slices};

use super::pipeline::examples::Examples;
use super::pool::WorkerPool;
use super::semaphore::{Permit, Semaphore};
use super::stop::{Outcome, Stop};
use super::{Settings, ThreadSample};
use crate::cases::known::Suspect;
use crate::cases::{Case, Finding, Variant};
use crate::ggml::provenance::Provenance;
use crate::ggml::{Device, Source};
use crate::graph::{Graph, RawGraph};
use crate::numerics::judge::Verdict;
use crate::numerics::precision::{Arithmetic, Profile};
use crate::results::Untested;

/// Each of a CPU's variants takes as long as the default, so larger cases run only under those that are named.
const UNNAMED_VARIANT_BYTES: usize = 32 << 20;

/// Arms with the same id are variants of one device of one build. Names do not tell: two builds each have a `CPU`.
#[derive(Clone, Copy, PartialEq)]
pub struct DeviceId(pub usize);

pub struct Arm {
    pub device_id: DeviceId,
    pub device: Device,
    pub variant: Variant,
    /// Variants that differ only in their calls may share one.
    pub pool: Arc<WorkerPool>,
    pub profile: Profile,
    pub arithmetic: Arithmetic,
    pub judge_hash: u64,
    pub findings: Vec<Arc<Finding>>,
    pub examples: Examples,
    /// The build has neither the variant's switches nor its feature.
    pub ignores_variant: bool,
    /// False for an arm that only gives the trace against which the others are compared.
    pub is_reported: bool,
    /// The id and the graph of the variant's `after`.
    pub after: Option<(String, RawGraph)>,
    /// Shared by the arms whose threads spin while they wait for each other.
    cores: Option<Arc<Semaphore>>,
    sample: ThreadSample,
    skips_large_cases: bool,
    threads: usize,
}

pub fn tensor_bytes(graph: &Graph) -> usize {
    graph.owners().fold(0, |bytes, (_, node)| bytes.saturating_add(node.layout.end()))
}

impl Arm {
    /// What its idle workers have loaded by now.
    pub fn provenance(&self, settings: &Settings) -> Provenance {
        self.pool.provenance(settings.build().filter(|_| self.device.source != Source::Kernels))
    }

    /// Whether this arm computes what `repacking` does where that repacks no weights.
    pub fn stands_in_for(&self, repacking: &Self) -> bool {
        self.device_id == repacking.device_id && self.variant.stands_in_for(&repacking.variant)
    }

    /// The known findings that may explain a fault in the case, whose graph this is.
    pub fn suspects(&self, case: &Case, graph: &Graph) -> Vec<Suspect<'_>> {
        self.findings.iter().filter_map(|finding| finding.suspect(graph, Some(case), self.threads)).collect()
    }

    /// Whether the case may meet a known fault that leaves nothing else to be seen.
    pub fn has_hiding_fault(&self, case: &Case, graph: &Graph) -> bool {
        let mut hiding = self.findings.iter().filter(|finding| finding.hides_faults());
        hiding.any(|finding| finding.suspect(graph, Some(case), self.threads).is_some())
    }

    /// Waits for a core for each thread, if more threads than cores would make every barrier last a time slice.
    pub fn take_cores(&self) -> Option<Permit<'_>> {
        self.cores.as_ref().and_then(|cores| cores.take(self.threads.min(cores.capacity())))
    }

    /// The stop of a case that this arm [skips](Self::skips).
    pub fn skipped(&self) -> Stop {
        let (limit, name) = (UNNAMED_VARIANT_BYTES >> 20, &self.variant.name);
        Stop::new(Verdict::Inconclusive, format!("a case above {limit} MiB runs only with --variant {name}"))
    }

    /// The known finding by which the case may hold up the whole card.
    pub fn stall(&self, case: &Case) -> Option<&Finding> {
        let mut stalling = self.findings.iter().filter(|finding| finding.stalls_gpu);
        stalling.find_map(|finding| Some(finding.suspect(&case.graph(), Some(case), self.threads)?.finding))
    }

    /// Stops a case that is not in this arm's sample or may hold up the whole card, unless the user asked for that very case.
    pub fn may_run(&self, case: &Case) -> Outcome<()> {
        if !self.sample.holds(case) {
            let reason =
                format!("left out, since threads spin without OpenMP; --variant {} runs it", self.variant.name);
            return Err(Stop::untested(Untested::NotSampled, reason));
        }
        let Some(Finding { name, .. }) = self.stall(case).filter(|_| !case.is_named) else { return Ok(()) };
        let reason = format!("it may stall the GPU ({name}); give its whole id after -o to run it");
        Err(Stop::untested(Untested::StallsGpu, reason))
    }

    pub fn skips(&self, graph: &Graph) -> bool {
        self.skips_large_cases && tensor_bytes(graph) > UNNAMED_VARIANT_BYTES
    }

    /// Stops a case that relies on something which this arm does not promise.
    pub fn admits(&self, graph: &Graph) -> Outcome<()> {
        if let Some(reason) = graph.breach.clone() {
            return Err(Stop::unsupported(reason));
        }
        match graph.needs.filter(|promise| !self.profile.keeps(*promise, &self.device)) {
            Some(promise) => {
                Err(Stop::unsupported(format!("profile {} does not promise {}", self.profile.name, promise.describe())))
            }
            None => Ok(()),
        }
    }
}
