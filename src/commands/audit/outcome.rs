//! What the check of a node amounts to, for someone who runs a model.

use crate::numerics::judge::{Judgement, Metrics, Verdict};
use crate::tensor::Type;

/// The loosest limit that `test-backend-ops` commonly sets.
pub const NMSE_LIMIT: f64 = 5e-4;

/// A known finding with a larger error than this costs more than precision.
const RUINOUS_NMSE: f64 = 1e-2;

/// In rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Pass,
    /// Without a reference, but like the build's CPU backend or the unfused nodes.
    Agrees,
    Unchecked,
    /// Small values were lost.
    Underflow,
    /// Less precise than it should be, by a known finding.
    Imprecise,
    Overflow,
    Wrong,
    Crash,
}

impl Class {
    pub fn fails_run(self) -> bool {
        self >= Self::Overflow
    }
}

/// When a node shows its fault.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trigger {
    #[default]
    Alone,
    Fused,
    WholeGraph,
    /// Only in the program's own call, as when that replays an earlier graph.
    OwnCall,
    /// It changes the result of another node.
    Neighbour,
}

#[derive(Clone)]
pub struct Outcome {
    pub class: Class,
    pub trigger: Trigger,
    pub verdict: Verdict,
    pub reason: String,
    pub known: Option<String>,
    pub judgement: Option<Judgement>,
    /// The node has a right answer, and nothing checked it.
    pub is_gap: bool,
}

/// Two results of which neither is known to be right.
pub fn difference(ty: Type, expected: &[u8], got: &[u8]) -> Metrics {
    let [expected, got] = [expected, got].map(|bytes| {
        let mut values = vec![0.0; bytes.len() / ty.block_bytes() * ty.block_len()];
        ty.decode(bytes, &mut values);
        values
    });
    let (mut metrics, mut error_energy, mut energy) =
        (Metrics { budget_used: f64::NAN, ..Metrics::default() }, 0.0, 0.0);
    for (expected, got) in expected.into_iter().zip(got) {
        if expected.is_finite() && got.is_finite() {
            error_energy += (got - expected).powi(2);
            energy += expected * expected;
            metrics.max_abs_err = Some((got - expected).abs().max(metrics.max_abs_err.unwrap_or(0.0)));
        } else if expected.is_nan() || got.is_nan() {
            metrics.nan_mismatch += usize::from(expected.is_nan() != got.is_nan());
        } else {
            metrics.inf_mismatch += usize::from(expected != got);
        }
    }
    metrics.nmse = metrics.max_abs_err.map(|_| if error_energy == 0.0 { 0.0 } else { error_energy / energy });
    metrics
}

/// The NMSE, or infinity where NaN or Inf are not in the same places.
pub fn distance(metrics: &Metrics) -> f64 {
    if metrics.nan_mismatch + metrics.inf_mismatch > 0 { f64::INFINITY } else { metrics.nmse.unwrap_or(0.0) }
}

impl Outcome {
    pub fn new(class: Class, reason: impl Into<String>) -> Self {
        let verdict = match class {
            Class::Pass => Verdict::Pass,
            Class::Agrees | Class::Unchecked => Verdict::Inconclusive,
            Class::Underflow => Verdict::Range,
            Class::Imprecise | Class::Overflow | Class::Wrong => Verdict::Fail,
            Class::Crash => Verdict::Crash,
        };
        Self {
            class,
            trigger: Trigger::Alone,
            verdict,
            reason: reason.into(),
            known: None,
            judgement: None,
            is_gap: false,
        }
    }

    pub fn gap(reason: impl Into<String>) -> Self {
        Self { is_gap: true, ..Self::new(Class::Unchecked, reason) }
    }

    /// `overflows` says whether a value of the node is beyond f16, in which case a loss of range is no underflow.
    pub fn judged(judgement: Judgement, known: Option<String>, overflows: bool) -> Self {
        let distance = distance(&judgement.metrics);
        let class = match judgement.verdict {
            Verdict::Pass => Class::Pass,
            Verdict::Range if overflows || distance.is_infinite() => Class::Overflow,
            Verdict::Range => Class::Underflow,
            Verdict::Fail if known.is_some() && distance <= RUINOUS_NMSE => Class::Imprecise,
            Verdict::Fail => Class::Wrong,
            _ => Class::Unchecked,
        };
        let outcome = Self::new(class, judgement.reason.clone());
        Self { known, judgement: Some(judgement), ..outcome }
    }

    /// `other` names what the result was compared with, and `why` says why not with a reference.
    pub fn compared(metrics: Metrics, other: &str, why: &str) -> Self {
        let outcome = match distance(&metrics) <= NMSE_LIMIT {
            true => Self::new(Class::Agrees, format!("agrees with {other}; {why}")),
            false => Self::new(Class::Wrong, format!("differs from {other}, and either may be wrong; {why}")),
        };
        outcome.with_metrics(metrics)
    }

    pub fn with_metrics(self, metrics: Metrics) -> Self {
        let judgement = Judgement { verdict: self.verdict, metrics, reason: String::new(), witness: None };
        Self { judgement: Some(judgement), ..self }
    }

    /// Says in the reason too when the fault shows.
    pub fn triggered(self, trigger: Trigger) -> Self {
        let when = match trigger {
            _ if self.class <= Class::Unchecked => "",
            Trigger::Fused => "only when fused: ",
            Trigger::WholeGraph => "only within the whole graph: ",
            Trigger::OwnCall => "only in the program's own call: ",
            Trigger::Alone | Trigger::Neighbour => "",
        };
        Self { trigger, reason: format!("{when}{}", self.reason), ..self }
    }

    pub fn metrics(&self) -> Option<Metrics> {
        self.judgement.as_ref().map(|judgement| judgement.metrics)
    }

    /// Orders the outcomes of one node, so that its row shows the worst.
    pub fn severity(&self) -> (Class, f64) {
        let is_ranked = self.class == Class::Pass;
        (self.class, self.metrics().filter(|_| is_ranked).map_or(0.0, |metrics| metrics.budget_used))
    }
}
