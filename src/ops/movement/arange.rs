//! ARANGE: `start`, `start + step`, and so on while below `stop`.

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::Allowance;
use crate::ops::Definition;
use crate::tensor::formats::Float;
use crate::tensor::{Layout, Operand, Shape, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "ARANGE",
    forms: &["type=f32,start=0.0,stop=10.0,step=1.0"],
    extras: "",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let [start, stop, step] = ["start", "stop", "step"].map(|name| params.real(name));
    ensure!(params.ty("type") == Type::F32, "`type` must be f32");
    let op = Arange { start, stop, step };
    graph.apply(op, &[], Type::F32, op.shape()?).map(drop)
}

#[derive(Clone, Copy)]
struct Arange {
    start: f32,
    stop: f32,
    step: f32,
}

impl Arange {
    fn shape(self) -> Result<Shape> {
        let Self { start, stop, step } = self;
        ensure!(start < stop && step > 0.0, "`stop` must be above `start`, and `step` above zero");
        // The length is defined by this calculation in f32.
        Ok([((stop - start) / step).ceil() as usize, 1, 1, 1])
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([], [start, stop, step]) = (node.all()?, node.reals(0));
    let op = Arange { start, stop, step };
    node.gives(Type::F32, op.shape()?)?;
    Ok(Box::new(op))
}

impl Op for Arange {
    fn name(&self) -> &'static str {
        "ARANGE"
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals([self.start, self.stop, self.step])
    }

    fn emit(&self, ggml: &Builder, _: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_arange, (self.start, self.stop, self.step))
    }

    fn reference(&self, _: &[Operand], result: &Layout) -> Reference {
        let (start, step, length) = (f64::from(self.start), f64::from(self.step), result.ne[0]);
        Reference::new((0..length).map(|index| start + index as f64 * step).collect(), move |_| {
            let rounding =
                |value: f64| if Float::F32.holds_digits_of(value) { 0.0 } else { Float::F32.half_ulp(value) };
            let allowance = |index: f64| {
                let error = rounding(index) * step;
                let product =
                    if error == 0.0 { rounding(index * step) } else { Float::F32.half_ulp(index * step + error) };
                Allowance::bound(error + product)
            };
            (0..length).map(|index| allowance(index as f64)).collect()
        })
    }
}
