//! Judges the outputs of one graph on one set of inputs, and finds the known finding that explains a failure.

use super::known::{FaultyArithmetic, Finding, Suspect};
use crate::graph::Oracle;
use crate::numerics::budget::Budget;
use crate::numerics::judge::{Expectation, Judgement, Verdict};
use crate::numerics::precision::Arithmetic;
use crate::tensor::Layout;

/// The judgement of an output, and the known finding that explains it if it is a failure.
pub type Assessment = (Judgement, Option<String>);

/// The budget under one arithmetic, and the outputs that were judged by it.
struct Standard<'a> {
    arithmetic: FaultyArithmetic,
    budget: Budget,
    judged: Vec<(&'a [u8], Judgement)>,
}

/// Backends with equal arithmetic share a budget, and equal outputs a judgement.
pub struct Assessor<'a> {
    oracle: &'a Oracle<'a>,
    standards: Vec<Standard<'a>>,
}

/// What a backend gave.
#[derive(Clone, Copy)]
pub struct Computed<'a> {
    /// The result in logical order.
    pub bytes: &'a [u8],
    /// What it did to memory that it must leave alone, or failed to write.
    pub violation: Option<&'a str>,
}

impl<'a> Assessor<'a> {
    pub fn new(oracle: &'a Oracle<'a>) -> Self {
        Self { oracle, standards: Vec::new() }
    }

    fn standard(&mut self, arithmetic: FaultyArithmetic) -> usize {
        self.standards.iter().position(|standard| standard.arithmetic == arithmetic).unwrap_or_else(|| {
            self.standards.push(Standard { budget: arithmetic.budget(self.oracle), arithmetic, judged: Vec::new() });
            self.standards.len() - 1
        })
    }

    /// Works out a budget ahead of the output.
    pub fn prepare(&mut self, arithmetic: &Arithmetic) {
        self.standard(arithmetic.clone().into());
    }

    fn judge_under(&mut self, arithmetic: FaultyArithmetic, bytes: &'a [u8]) -> Judgement {
        let index = self.standard(arithmetic);
        let Standard { arithmetic, budget, judged } = &mut self.standards[index];
        if let Some((_, judgement)) = judged.iter().find(|(other, _)| *other == bytes) {
            return judgement.clone();
        }
        let (Layout { ty, ne, .. }, values) = (self.oracle.layout(), self.oracle.values());
        let mut got = vec![0.0; values.len()];
        ty.decode(bytes, &mut got);
        arithmetic.restore(self.oracle, &mut got);
        let judgement = Expectation { shape: ne, format: ty.float(), values, budget }.judge(&got);
        judged.push((bytes, judgement.clone()));
        judgement
    }

    pub fn judge(&mut self, arithmetic: &Arithmetic, computed: Computed<'a>) -> Judgement {
        let mut judgement = self.judge_under(arithmetic.clone().into(), computed.bytes);
        if let Some(violation) = computed.violation {
            let also =
                if judgement.verdict == Verdict::Fail { format!("; {}", judgement.reason) } else { String::new() };
            (judgement.verdict, judgement.reason) = (Verdict::Fail, format!("{violation}{also}"));
        }
        judgement
    }

    fn is_explained_by(&mut self, group: &[&Suspect], arithmetic: &Arithmetic, computed: Computed<'a>) -> bool {
        let weaker = group.iter().try_fold(arithmetic.clone().into(), |weaker, suspect| suspect.weaken(weaker));
        let covers = |violation| group.iter().any(|suspect| suspect.finding.explains_violation(violation));
        computed.violation.is_none_or(covers)
            && matches!(
                weaker.map(|weaker| self.judge_under(weaker, computed.bytes).verdict),
                Some(Verdict::Pass | Verdict::Range)
            )
    }

    /// The findings that explain a failure: one alone, or else those that it takes together. It may be none.
    pub fn explain<'f>(
        &mut self,
        arithmetic: &Arithmetic,
        suspects: &[Suspect<'f>],
        computed: Computed<'a>,
    ) -> Vec<&'f Finding> {
        let mut group: Vec<&Suspect> = suspects.iter().filter(|suspect| suspect.finding.is_numerical()).collect();
        if let Some(alone) = group.iter().find(|suspect| self.is_explained_by(&[suspect], arithmetic, computed)) {
            return vec![alone.finding];
        }
        if group.len() < 2 || !self.is_explained_by(&group, arithmetic, computed) {
            return Vec::new();
        }
        for index in (0..group.len()).rev() {
            let others = [&group[..index], &group[index + 1..]].concat();
            if self.is_explained_by(&others, arithmetic, computed) {
                group = others;
            }
        }
        group.iter().map(|suspect| suspect.finding).collect()
    }

    /// `is_present` says whether the build has a finding's fault. It is asked only about those that would explain the output.
    pub fn assess<'f>(
        &mut self,
        arithmetic: &Arithmetic,
        computed: Computed<'a>,
        suspects: impl FnOnce() -> Vec<Suspect<'f>>,
        is_present: impl Fn(&Finding) -> bool,
    ) -> Assessment {
        let mut judgement = self.judge(arithmetic, computed);
        if judgement.verdict != Verdict::Fail {
            return (judgement, None);
        }
        let (mut suspects, mut first_absent) = (suspects(), None);
        loop {
            let group = self.explain(arithmetic, &suspects, computed);
            match (group.iter().find(|finding| !is_present(finding)), group.first()) {
                (Some(&absent), _) => {
                    suspects.retain(|suspect| !std::ptr::eq(suspect.finding, absent));
                    first_absent.get_or_insert(absent);
                }
                (None, Some(known)) => {
                    judgement.reason += &known.fix();
                    return (judgement, Some(known.name.clone()));
                }
                (None, None) => break,
            }
        }
        judgement.reason.extend(first_absent.map(Finding::why_no_excuse));
        (judgement, None)
    }
}
