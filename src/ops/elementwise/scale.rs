//! SCALE: `x · scale + bias`.

use anyhow::Result;

use super::operand;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, F32_ROUNDING};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand};

pub const CASES: &[Definition] = &[Definition {
    name: "SCALE",
    forms: &["type=f32,ne=[10,10,10,10],scale=2.0,bias=0.0,inplace=0"],
    extras: "v=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let a = operand::input(params, graph, params.signal()?.fill())?;
    let op = Scale { scale: params.real("scale"), bias: params.real("bias") };
    graph.map(op, &[a], params.flag("inplace")?).map(drop)
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub scale: f32,
    pub bias: f32,
}

impl Scale {
    pub fn apply(graph: &mut Graph, a: NodeId, scale: f32, bias: f32) -> Result<NodeId> {
        graph.map(Self { scale, bias }, &[a], false)
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    let [scale, bias] = node.reals(0);
    Ok(Box::new(Scale { scale, bias }))
}

impl Op for Scale {
    fn name(&self) -> &'static str {
        "SCALE"
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals([self.scale, self.bias])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        if !ggml.is_contiguous(sources[0]) {
            crate::ops::needs_version_1(ggml, "SCALE of a view with gaps")?;
        }
        // Older builds have only the form without a bias.
        if self.bias == 0.0 {
            ggml.node(ggml_scale, (sources[0], self.scale))
        } else {
            ggml.node(ggml_scale_bias, (sources[0], self.scale, self.bias))
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let (scale, bias) = (f64::from(self.scale), f64::from(self.bias));
        Reference::new(sources[0].values().iter().map(|x| x * scale + bias).collect(), move |context| {
            let allowance = |(index, result): (usize, &f64)| {
                let rounding = F32_ROUNDING * ((result - bias).abs() + result.abs());
                context.budgets[0].at(index).times(scale).plus(Allowance::bound(rounding))
            };
            context.result.iter().enumerate().map(allowance).collect()
        })
    }
}
