//! Judges the outputs of one case. Arms with equal arithmetic share a budget, and equal outputs a judgement.

use crate::cases::{Case, FaultyArithmetic};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle};
use crate::numerics::budget::Budget;
use crate::numerics::judge::{Expectation, Judgement, Verdict};
use crate::runner::arm::{Arm, Output};
use crate::tensor::Layout;

/// The judgement of an output, and the known finding that explains it if it is a failure.
pub type Assessment = (Judgement, Option<String>);

pub fn assess(arm: &Arm, case: &Case, graph: &Graph, inputs: &Inputs, output: &Output) -> Assessment {
    Assessor::new(case, &graph.result().layout, &Oracle::evaluate(graph, inputs)).assess(arm, output)
}

/// Orders the assessments of the parts of one case. A known failure must not hide another.
pub fn severity((judgement, known): &Assessment) -> impl Ord + use<> {
    (judgement.verdict, known.is_none())
}

/// The budget under one arithmetic, and the outputs that were judged by it.
struct Standard<'a> {
    arithmetic: FaultyArithmetic,
    budget: Budget,
    judged: Vec<(&'a [u8], Judgement)>,
}

pub struct Assessor<'a> {
    case: &'a Case,
    layout: &'a Layout,
    oracle: &'a Oracle<'a>,
    standards: Vec<Standard<'a>>,
}

impl<'a> Assessor<'a> {
    pub fn new(case: &'a Case, layout: &'a Layout, oracle: &'a Oracle<'a>) -> Self {
        Self { case, layout, oracle, standards: Vec::new() }
    }

    fn standard(&mut self, arithmetic: FaultyArithmetic) -> usize {
        self.standards.iter().position(|standard| standard.arithmetic == arithmetic).unwrap_or_else(|| {
            self.standards.push(Standard { budget: arithmetic.budget(self.oracle), arithmetic, judged: Vec::new() });
            self.standards.len() - 1
        })
    }

    /// Works out an arm's budget ahead of its output.
    pub fn prepare(&mut self, arm: &'a Arm) {
        self.standard(arm.arithmetic.clone().into());
    }

    fn judge(&mut self, arithmetic: FaultyArithmetic, bytes: &'a [u8]) -> Judgement {
        let index = self.standard(arithmetic);
        let Standard { arithmetic, budget, judged } = &mut self.standards[index];
        if let Some((_, judgement)) = judged.iter().find(|(other, _)| *other == bytes) {
            return judgement.clone();
        }
        let (Layout { ty, ne, .. }, values) = (*self.layout, self.oracle.values());
        let mut got = vec![0.0; values.len()];
        ty.decode(bytes, &mut got);
        arithmetic.restore(values, &mut got);
        let judgement = Expectation { shape: ne, format: ty.float(), values, budget }.judge(&got);
        judged.push((bytes, judgement.clone()));
        judgement
    }

    /// The results of other calls count only where they show a new fault.
    pub fn assess(&mut self, arm: &'a Arm, output: &'a Output) -> Assessment {
        let is_new = |(judgement, known): &Assessment| judgement.verdict == Verdict::Fail && known.is_none();
        let own = self.assess_result(arm, &output.bytes, output.observed.violation.as_deref());
        for (conditions, bytes) in output.observed.others.iter().filter(|_| !is_new(&own)) {
            let other = self.assess_result(arm, bytes, None);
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

    fn assess_result(&mut self, arm: &'a Arm, bytes: &'a [u8], violation: Option<&str>) -> Assessment {
        let right = FaultyArithmetic::from(arm.arithmetic.clone());
        let mut judgement = self.judge(right.clone(), bytes);
        if let Some(violation) = violation {
            let also =
                if judgement.verdict == Verdict::Fail { format!("; {}", judgement.reason) } else { String::new() };
            (judgement.verdict, judgement.reason) = (Verdict::Fail, format!("{violation}{also}"));
        }
        let case = self.case;
        let suspects = arm.suspects(case).filter(|_| judgement.verdict == Verdict::Fail);
        let suspects: Vec<_> = suspects.filter(|finding| finding.weaken(&right).is_some()).collect();
        // Each finding alone, and then all of them, since a case may meet several.
        let mut groups = suspects.chunks(1).chain((suspects.len() > 1).then_some(&suspects[..]));
        let known = groups.find(|group| {
            let weaker = group.iter().try_fold(right.clone(), |weaker, finding| finding.weaken(&weaker));
            violation.is_none_or(|violation| group.iter().any(|finding| finding.explains_violation(violation)))
                && matches!(
                    weaker.map(|weaker| self.judge(weaker, bytes).verdict),
                    Some(Verdict::Pass | Verdict::Range)
                )
        });
        let known = known.map(|group| group[0].name.clone());
        (judgement, known)
    }
}
