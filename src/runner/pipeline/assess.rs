//! Judges all that an arm gave for one case.

use std::sync::OnceLock;

use super::trial::Trial;
use crate::cases::Case;
use crate::cases::assess::{Assessment, Assessor, Computed};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle};
use crate::numerics::judge::{Judgement, Verdict};
use crate::runner::Runner;
use crate::runner::arm::{Arm, Output};

/// Orders the assessments of the parts of one case. A known failure must not hide another.
pub fn severity((judgement, known): &Assessment) -> impl Ord + use<> {
    (judgement.verdict, known.is_none())
}

/// The reference of a trial, which is computed when it is first needed.
pub(super) struct Reference<'a, 't> {
    trial: &'t Trial,
    oracle: &'a OnceLock<Oracle<'t>>,
    assessor: Option<Assessor<'a>>,
}

impl<'a, 't> Reference<'a, 't> {
    pub fn new(trial: &'t Trial, oracle: &'a OnceLock<Oracle<'t>>) -> Self {
        Self { trial, oracle, assessor: None }
    }

    pub fn assessor(&mut self) -> &mut Assessor<'a> {
        let Self { trial, oracle, .. } = *self;
        let evaluate = || Oracle::evaluate(&trial.graph, &trial.inputs);
        self.assessor.get_or_insert_with(|| Assessor::new(oracle.get_or_init(evaluate)))
    }

    pub fn is_computed(&self) -> bool {
        self.assessor.is_some()
    }
}

impl Runner {
    /// For a part of a case, such as a tile, whose graph has the same nodes.
    pub(in crate::runner) fn assess_part(
        &self,
        arm: &Arm,
        case: &Case,
        (graph, inputs): (&Graph, &Inputs),
        output: &Output,
    ) -> Assessment {
        self.assess(arm, case, &mut Assessor::new(&Oracle::evaluate(graph, inputs)), output)
    }

    /// The results of other calls count only where they show a new fault.
    pub(super) fn assess<'a>(
        &self,
        arm: &Arm,
        case: &Case,
        assessor: &mut Assessor<'a>,
        output: &'a Output,
    ) -> Assessment {
        let mut assess = |bytes, violation| {
            let suspects = || arm.suspects(case, &case.graph());
            assessor.assess(&arm.arithmetic, Computed { bytes, violation }, suspects, |it| self.excuses(arm, it, case))
        };
        let is_new = |(judgement, known): &Assessment| judgement.verdict == Verdict::Fail && known.is_none();
        let own = assess(&output.bytes, output.observed.violation.as_deref());
        for (conditions, bytes) in output.observed.others.iter().filter(|_| !is_new(&own)) {
            let other = assess(bytes, None);
            if is_new(&other) {
                return (Judgement { reason: format!("{conditions}: {}", other.0.reason), ..other.0 }, None);
            }
        }
        match output.retried_failure.clone().filter(|_| own.0.verdict != Verdict::Fail) {
            Some((known, reason)) => {
                (Judgement { verdict: Verdict::Fail, reason, witness: None, ..own.0 }, Some(known))
            }
            None => own,
        }
    }
}
