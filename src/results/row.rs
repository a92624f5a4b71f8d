//! One case on one device under one variant.

use super::baseline::Change;
use super::outcome::Outcome;
use crate::backends::cuda::Trace;
use crate::cases::Case;
use crate::ggml::Device;
use crate::numerics::judge::{Judgement, Metrics, Verdict, Witness};

/// Whether the variant's switches changed what ran.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Verified,
    Unverified,
    None,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Unverified => "unverified",
            Self::None => "none",
        }
    }
}

/// Why a selected case tested nothing, where that is not the backend's own choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Untested {
    /// On the host or on the card.
    OutOfMemory,
    /// The build has the op, and its constructor aborts or makes another node than the one meant.
    CannotMakeGraph,
    /// A known finding says that the case holds up the whole card, and its id was not given.
    StallsGpu,
    /// A model's weights leave no finite element in the reference.
    NoFiniteWeights,
    /// The variant is slow on this build, and so runs on a sample of the cases.
    NotSampled,
}

impl Untested {
    pub const ALL: [Self; 5] =
        [Self::OutOfMemory, Self::CannotMakeGraph, Self::StallsGpu, Self::NoFiniteWeights, Self::NotSampled];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfMemory => "out of memory",
            Self::CannotMakeGraph => "cannot make graph",
            Self::StallsGpu => "stalls gpu",
            Self::NoFiniteWeights => "no finite weights",
            Self::NotSampled => "not sampled",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub seconds: f64,
    /// The least that the graph must read and write.
    pub bytes: usize,
    /// The operations of one run, or 0 if they are not counted.
    pub flops: f64,
    /// In bytes a second.
    pub peak_bandwidth: Option<f64>,
}

impl Timing {
    pub fn bandwidth(&self) -> f64 {
        self.bytes as f64 / self.seconds
    }

    pub fn share_of_peak(&self) -> Option<f64> {
        self.peak_bandwidth.map(|peak| self.bandwidth() / peak)
    }

    pub fn flops_a_second(&self) -> Option<f64> {
        (self.flops > 0.0).then(|| self.flops / self.seconds)
    }

    /// In FLOPS where they are counted, and in bytes.
    pub fn rate(&self) -> String {
        let flops = self.flops_a_second().map(|flops| format!("{:.1} GFLOPS, ", flops / 1e9));
        let share = self.share_of_peak().map(|share| format!(" ({:.0} % of peak)", 100.0 * share));
        format!("{}{:.1} GB/s{}", flops.unwrap_or_default(), self.bandwidth() / 1e9, share.unwrap_or_default())
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub device: String,
    pub backend: String,
    pub op: String,
    pub params: String,
    pub variant: String,
    pub effect: Effect,
    pub profile: String,
    pub verdict: Verdict,
    pub known: Option<String>,
    pub reason: String,
    pub untested: Option<Untested>,
    pub witness: Option<Witness>,
    pub metrics: Option<Metrics>,
    pub output_hash: Option<u64>,
    /// Of a pass: a hash of all that it rests on, by which a later run knows the same output again.
    pub pass_hash: Option<u64>,
    pub trace: Option<Trace>,
    pub timing: Option<Timing>,
    /// Of a state that is written back: steps in rising order, each with the relative RMS error then, which is finite.
    pub drift: Vec<(u32, f64)>,
    /// The NMSE between the first column alone and the same column within its batch.
    pub batch_variance: Option<f64>,
    /// Of a node of an audit: the largest magnitude that a backend may keep in f16.
    pub peak: Option<f64>,
    /// The backend's thread count, where it may differ from the run's.
    pub threads: Option<u16>,
    /// The known findings whose example this case is.
    pub example_of: Vec<String>,
    /// Repeats this row.
    pub command: String,
    /// In a shard: the place of its case among those of all shards, from 1.
    pub position: Option<usize>,
    /// Against the baseline, if there is one.
    pub change: Option<Change>,
}

impl Row {
    /// An audited program's switches are its own, so its rows have no variant of ours.
    pub const AUDIT_VARIANT: &str = "program";

    pub fn new(case: &Case, device: &Device, variant: &str, profile: &str) -> Self {
        Self::of_op(case.op(), case.params_text(), device, variant, profile)
    }

    pub fn of_op(op: &str, params: &str, device: &Device, variant: &str, profile: &str) -> Self {
        Self {
            device: device.name.clone(),
            backend: device.backend.clone(),
            op: op.to_owned(),
            params: params.to_owned(),
            variant: variant.to_owned(),
            effect: Effect::Unverified,
            profile: profile.to_owned(),
            verdict: Verdict::Pass,
            known: None,
            reason: String::new(),
            untested: None,
            witness: None,
            metrics: None,
            output_hash: None,
            pass_hash: None,
            trace: None,
            timing: None,
            drift: Vec::new(),
            batch_variance: None,
            peak: None,
            threads: None,
            example_of: Vec::new(),
            command: String::new(),
            position: None,
            change: None,
        }
    }

    pub fn judged(self, judgement: Judgement, known: Option<String>, output: &[u8]) -> Self {
        let Judgement { verdict, metrics, reason, witness } = judgement;
        let output_hash = Some(xxhash_rust::xxh3::xxh3_64(output));
        let row = Self { verdict, known, reason, witness, metrics: Some(metrics), output_hash, ..self };
        // A generated case may be a test of NaNs alone. On a model's weights, NaNs that agree prove nothing.
        if row.has_model_weights() && verdict <= Verdict::Inconclusive && metrics.nmse.is_none() {
            let reason = "the model's weights make every element NaN or infinite".to_owned();
            return Self { verdict: Verdict::Inconclusive, untested: Some(Untested::NoFiniteWeights), reason, ..row };
        }
        row
    }

    pub fn has_model_weights(&self) -> bool {
        self.params.contains("tensor=")
    }

    pub fn case_id(&self) -> String {
        format!("{}({})", self.op, self.params)
    }

    /// The same for the same row of any run, in whatever letter case it was saved.
    pub fn key(&self) -> String {
        self.key_as(&self.case_id())
    }

    pub fn key_as(&self, case: &str) -> String {
        format!("{case}\0{}\0{}", self.device, self.variant).to_lowercase()
    }

    pub fn label(&self) -> String {
        Outcome::of(self).label()
    }

    /// A matrix does not store it.
    pub fn budget_used(&self) -> Option<f64> {
        self.metrics.map(|metrics| metrics.budget_used).filter(|used| !used.is_nan())
    }

    pub fn is_fault(&self) -> bool {
        matches!(self.verdict, Verdict::Fail | Verdict::Crash | Verdict::Timeout)
    }

    pub fn fails_run(&self, strict: bool) -> bool {
        self.change.as_ref().map_or_else(|| self.fails_alone(strict), |change| change.kind.is_regression())
    }

    /// Whether it would fail a run without a baseline.
    pub fn fails_alone(&self, strict: bool) -> bool {
        if strict { self.is_fault() || self.verdict == Verdict::Range } else { self.is_fault() && self.known.is_none() }
    }

    /// Whether the case was tested. An `inconclusive` row was, if it has a result.
    pub fn has_verdict(&self) -> bool {
        self.untested.is_none() && (self.ran() || matches!(self.verdict, Verdict::Pass | Verdict::Range))
    }

    /// Whether the backend computed, or died trying.
    pub fn ran(&self) -> bool {
        self.metrics.is_some() || self.is_fault()
    }
}
