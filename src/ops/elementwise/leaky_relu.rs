//! LEAKY_RELU: `x` where it is positive, and `negative_slope · x` elsewhere.

use anyhow::Result;

use super::operand;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::functions::propagate;
use crate::numerics::budget::{Allowance, F32_ROUNDING};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand};

pub const CASES: &[Definition] = &[Definition {
    name: "LEAKY_RELU",
    forms: &["type=f32,ne_a=[10,5,4,3],negative_slope=0.1"],
    extras: "inplace=1",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let a = operand::input(params, graph, params.signal()?.fill())?;
    let op = LeakyRelu { slope: params.real("negative_slope") };
    graph.map(op, &[a], params.flag("inplace")?).map(drop)
}

#[derive(Clone, Copy)]
struct LeakyRelu {
    slope: f32,
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    let [slope] = node.reals(0);
    Ok(Box::new(LeakyRelu { slope }))
}

impl Op for LeakyRelu {
    fn name(&self) -> &'static str {
        "LEAKY_RELU"
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals([self.slope])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let in_place = false;
        ggml.node(ggml_leaky_relu, (sources[0], self.slope, in_place))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let slope = f64::from(self.slope);
        let function = move |x: f64| if x > 0.0 { x } else { slope * x };
        Reference::new(sources[0].values().iter().map(|&x| function(x)).collect(), move |context| {
            let allowance = |(index, &x): (usize, &f64)| {
                let rounding = F32_ROUNDING * (slope * x.min(0.0)).abs();
                propagate(function, x, context.budgets[0].at(index)).plus(Allowance::bound(rounding))
            };
            context.sources[0].values().iter().enumerate().map(allowance).collect()
        })
    }
}
