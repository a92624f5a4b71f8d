//! COUNT_EQUAL: the number of places in which two i32 tensors agree. With a float `type` these are the ARGMAX of
//! two matrices, as when a classifier's accuracy is measured.

use anyhow::Result;

use super::sort::Sort;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices};
use crate::graph::{Graph, NodeId, Op, Params, RawNode, Reference};
use crate::numerics::budget::Budget;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "COUNT_EQUAL",
    forms: &["type=f32,ne=[4,500,1,1]"],
    extras: "same_src=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let a = labels(params, graph, "a")?;
    let sources = [a, if params.flag("same_src")? { a } else { labels(params, graph, "b")? }];
    graph.apply(CountEqual, &sources, "i64".parse()?, [1; 4]).map(drop)
}

fn labels(params: &Params, graph: &mut Graph, name: &'static str) -> Result<NodeId> {
    let shape = params.shape("ne")?;
    if params.ty("type") == Type::I32 {
        return graph.input(name, Type::I32, shape, indices::any(2));
    }
    // A tie would leave the count open, so each row gets one clear winner.
    let scores = params.signal()?.fill().then(|row, values| {
        let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        values[indices::below(row.rng, values.len())] = 2.0 * largest + 1.0;
    });
    let scores = graph.input(name, params.float_type("type")?, shape, scores)?;
    Sort::Largest.apply(graph, scores)
}

struct CountEqual;

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a, b] = node.all()?;
    node.fits(a.ty == Type::I32 && (b.ty, b.ne) == (a.ty, a.ne))?;
    node.gives("i64".parse()?, [1; 4])?;
    Ok(Box::new(CountEqual))
}

impl Op for CountEqual {
    fn name(&self) -> &'static str {
        "COUNT_EQUAL"
    }

    fn fill(&self, _: usize, _: &RawNode, _: Signal) -> Fill {
        indices::any(2)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_count_equal, (sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let count = sources[0].values().iter().zip(sources[1].values().iter()).filter(|(a, b)| a == b).count();
        Reference::new(vec![count as f64], |_| Budget::Exact)
    }
}
