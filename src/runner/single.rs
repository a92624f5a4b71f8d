//! One case on one arm, with the tensors that its verdict rests on.

use anyhow::{Result, bail};

use super::across::Field;
use super::arm::Arm;
use super::assess::Assessor;
use super::crew::Output;
use super::follow_up::Trial;
use super::protocol::Observed;
use super::stop::Outcome;
use super::{Runner, drift, huge};
use crate::backends::Target;
use crate::cases::{Case, Extent, Finding};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle};
use crate::numerics::judge::{Judgement, Verdict};
use crate::numerics::precision::Arithmetic;
use crate::results::Row;

const ALONE: Field = Field { arms: &[], outcomes: &[] };

/// A graph, its inputs, and the result that a backend gave.
pub struct Evidence {
    pub graph: Graph,
    pub inputs: Inputs,
    /// In logical order.
    pub bytes: Vec<u8>,
    /// Which part of the case this is, unless it is all of it.
    pub scope: Option<String>,
}

impl Evidence {
    pub fn values(&self) -> Vec<f64> {
        let layout = self.graph.result().layout;
        let mut values = vec![0.0; layout.elements()];
        layout.ty.decode(&self.bytes, &mut values);
        values
    }
}

pub struct Observation {
    pub row: Row,
    pub evidence: Option<Evidence>,
}

/// The judgement of an output, and the known finding that explains it if it is a failure.
pub(super) type Assessment = (Judgement, Option<String>);

pub(super) fn assess(arm: &Arm, case: &Case, graph: &Graph, inputs: &Inputs, output: &Output) -> Assessment {
    Assessor::new(case, &graph.result().layout, &Oracle::evaluate(graph, inputs)).assess(arm, output)
}

/// Orders the assessments of the parts of one case. A known failure must not hide another.
pub(super) fn gravity((judgement, known): &Assessment) -> impl Ord + use<> {
    (judgement.verdict, known.is_none())
}

/// The worker's side of a case with `grow` or `write_back`.
pub(super) fn run_extended(
    target: &mut dyn Target,
    case: &Case,
    inputs: &Inputs,
    result: &mut Vec<u8>,
) -> Result<Observed> {
    let graph = case.graph();
    let repacked = target.repacked(&graph);
    let mut loaded = target.load(&graph)?;
    let mut violations = Vec::new();
    *result = match case.extent() {
        Extent::Grown(growth) => {
            huge::work::run(loaded.as_mut(), &growth.tile, &graph, inputs, &repacked, &mut violations)?
        }
        Extent::Stepped(series) => drift::work::run(loaded.as_mut(), &series, inputs)?,
        Extent::Plain => bail!("the case neither grows nor has steps"),
    };
    violations.extend(loaded.damaged_guard()?.map(|place| format!("it wrote out of bounds: {place}")));
    let violation = (!violations.is_empty()).then(|| violations.join("; "));
    Ok(Observed { violation, ..Observed::default() })
}

/// Arms are numbered as the rows of [`Runner::test`] are.
impl Runner {
    fn arm(&self, number: usize) -> &Arm {
        self.reported().nth(number).expect("each row has an arm")
    }

    pub fn arithmetic(&self, arm: usize) -> &Arithmetic {
        &self.arm(arm).arithmetic
    }

    pub fn finding(&self, arm: usize, name: &str) -> Option<&Finding> {
        self.arm(arm).findings.iter().find(|finding| finding.name == name).map(AsRef::as_ref)
    }

    /// One row per arm, each of which has its turn alone.
    pub(super) fn test_in_turn(&self, case: &Case) -> Result<Vec<Row>> {
        (0..self.reported().count()).map(|arm| Ok(self.observe(arm, case)?.row)).collect()
    }

    pub fn observe(&self, arm: usize, case: &Case) -> Result<Observation> {
        let (arm, graph) = (self.arm(arm), case.graph());
        let admission = Self::supports(arm, case, &graph)?.and_then(|()| arm.may_run(case));
        let outcome = match (admission, case.extent()) {
            (Err(stop), _) => Err(stop),
            _ if arm.skips(&graph) => Err(arm.skipped()),
            (Ok(()), Extent::Plain) => self.observe_plain(arm, case)?,
            (Ok(()), Extent::Grown(growth)) => self.observe_grown(arm, case, &growth)?,
            (Ok(()), Extent::Stepped(series)) => self.observe_stepped(arm, case, &series)?,
        };
        let (mut row, evidence) = match outcome {
            Ok((row, evidence)) => (row, Some(evidence)),
            Err(stop) => (self.stopped_row(arm, case, &stop), None),
        };
        row.effect = ALONE.effect(arm, None);
        Ok(Observation { row: self.with_command(row, &arm.crew.variant.name), evidence })
    }

    /// Does `work` once `bytes` of memory are free, if they ever can be.
    pub(super) fn within<T>(&self, bytes: usize, work: impl FnOnce() -> Result<Outcome<T>>) -> Result<Outcome<T>> {
        match self.memory.take(bytes) {
            Some(_share) => work(),
            None => Ok(Err(self.too_large(bytes))),
        }
    }

    fn observe_plain(&self, arm: &Arm, case: &Case) -> Result<Outcome<(Row, Evidence)>> {
        let (graph, seed) = (case.graph(), self.settings.seed);
        self.within(self.footprint(&graph), || {
            let inputs = Inputs::generate(&graph, case.id(), seed);
            let trial = Trial { case, graph: &graph, inputs: &inputs, seed };
            let output = match arm.run(trial)? {
                Ok(output) => output,
                Err(stop) => return Ok(Err(stop)),
            };
            let (judgement, known) = assess(arm, case, &graph, &inputs, &output);
            let mut row = self.blank_row(arm, case).judged(judgement, known, &output.bytes);
            if let Some((reason, _)) = ALONE.disagreement(arm, trial, &output) {
                (row.verdict, row.known, row.reason) = (Verdict::Fail, None, reason);
            }
            Ok(Ok((row, Evidence { graph, inputs, bytes: output.bytes, scope: None })))
        })
    }
}
