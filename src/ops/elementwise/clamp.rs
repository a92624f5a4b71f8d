//! CLAMP: the nearest value from `min` to `max`.

use anyhow::{Result, ensure};

use super::operand;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Context, Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::Budget;
use crate::numerics::budget::functions::propagate;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand};

pub const CASES: &[Definition] = &[Definition {
    name: "CLAMP",
    forms: &["type=f32,ne=[10,5,4,3],min=-0.5,max=0.5"],
    extras: "v=0,inplace=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let a = operand::input(params, graph, params.signal()?.fill())?;
    let apply = if params.flag("inplace")? { Clamp::overwrite } else { Clamp::apply };
    apply(graph, a, params.real("min"), params.real("max")).map(drop)
}

#[derive(Clone, Copy)]
pub struct Clamp {
    min: f32,
    max: f32,
}

impl Clamp {
    /// Builds through ggml 0.21.0 overwrite `a` unless it is an input, so no later op may read it.
    pub fn apply(graph: &mut Graph, a: NodeId, min: f32, max: f32) -> Result<NodeId> {
        Self::apply_with(graph, a, min, max, false)
    }

    fn overwrite(graph: &mut Graph, a: NodeId, min: f32, max: f32) -> Result<NodeId> {
        Self::apply_with(graph, a, min, max, true)
    }

    fn apply_with(graph: &mut Graph, a: NodeId, min: f32, max: f32, in_place: bool) -> Result<NodeId> {
        ensure!(min <= max, "`min` cannot be above `max`");

        graph.map(Self { min, max }, &[a], in_place)
    }

    fn value(self, x: f64) -> f64 {
        x.clamp(self.min.into(), self.max.into())
    }

    fn budget(self, context: &Context) -> Budget {
        let allowance = |(index, &x): (usize, &f64)| propagate(|x| self.value(x), x, context.budgets[0].at(index));
        context.sources[0].values().iter().enumerate().map(allowance).collect()
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    let [min, max] = node.reals(0);
    node.fits(min <= max)?;
    Ok(Box::new(Clamp { min, max }))
}

impl Op for Clamp {
    fn name(&self) -> &'static str {
        "CLAMP"
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals([self.min, self.max])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        // `ggml_clamp` worked in place until it got a twin for that.
        let is_input = ggml.op_name(ggml.owner(sources[0])) == "NONE";
        let needs_copy = is_input && !ggml.has(ggml_clamp_inplace);
        let source = if needs_copy { ggml.node(ggml_cont, (sources[0],))? } else { sources[0] };
        ggml.node(ggml_clamp, (source, self.min, self.max))
    }

    fn emit_onto(&self, ggml: &Builder, _: &[Tensor], target: Tensor) -> Result<Tensor> {
        let constructor = if ggml.has(ggml_clamp_inplace) { ggml_clamp_inplace } else { ggml_clamp };
        ggml.node(constructor, (target, self.min, self.max))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let clamp = *self;
        let values = sources[0].values().iter().map(|&x| clamp.value(x)).collect();
        Reference::new(values, move |context| clamp.budget(context))
    }
}
