//! SLEEP: waits for `us` microseconds, to test scheduling. Its result is its source, unchanged.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand};

pub const CASES: &[Definition] =
    &[Definition { name: "SLEEP", forms: &["type=f32,ne=[10,10,4,3],us=10"], extras: "", read: Some(read), build }];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let a = convert::source(params, graph, "ne")?;
    graph.map(Sleep::new(params.size("us")?)?, &[a], true).map(drop)
}

struct Sleep {
    microseconds: i32,
}

impl Sleep {
    /// A longer wait, repeated, could be taken for a hang.
    fn new(microseconds: usize) -> Result<Self> {
        ensure!(microseconds <= 100_000, "`us` must be at most 100000");
        Ok(Self { microseconds: microseconds as i32 })
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a], [microseconds]) = (node.all()?, node.sizes(0)?);
    node.gives(a.ty, a.ne)?;
    Ok(Box::new(Sleep::new(microseconds)?))
}

impl Op for Sleep {
    fn name(&self) -> &'static str {
        "SLEEP"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.microseconds])
    }

    fn destination(&self) -> Option<usize> {
        Some(0)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_sleep, (sources[0], self.microseconds))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        Reference::new(sources[0].values().into_owned(), |context| context.budgets[0].clone())
    }
}
