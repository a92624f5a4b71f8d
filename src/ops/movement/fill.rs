//! FILL: a tensor of the source's shape, with `c` in every element.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, Params, Reference};
use crate::ops::Definition;
use crate::symbol;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] =
    &[Definition { name: "FILL", forms: &["type=f32,ne=[10,10,4,3],c=2.0"], extras: "inplace=0", build }];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, in_place) = (params.ty("type"), params.flag("inplace")?);
    ensure!(ty == Type::F32 || ty == Type::F16, "`type` must be f32 or f16");
    let a = convert::source(params, graph, "ne")?;
    graph.map(Fill { value: params.real("c"), in_place }, &[a], in_place).map(drop)
}

struct Fill {
    value: f32,
    in_place: bool,
}

impl Op for Fill {
    fn name(&self) -> &'static str {
        "FILL"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = if self.in_place { symbol!(ggml_fill_inplace) } else { symbol!(ggml_fill) };
        ggml.node(constructor, (sources[0], self.value))
    }

    fn reference(&self, _: &[Operand], result: &Layout) -> Reference {
        convert::reference(vec![self.value.into(); result.elements()], Type::F32, result.ty)
    }

    fn share_read(&self, _: &[Layout]) -> f64 {
        0.0
    }
}
