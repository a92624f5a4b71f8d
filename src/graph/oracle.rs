//! Composes the ops' references, and their error models, over a graph.

use std::any::Any;
use std::borrow::Cow;
use std::sync::OnceLock;

use super::{Graph, Kind, NodeId};
use crate::graph::inputs::Inputs;
use crate::graph::{Context, Op, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget};
use crate::numerics::precision::Arithmetic;
use crate::tensor::formats::Float;
use crate::tensor::{Layout, Operand, Type};
use crate::util::simd::tuned;

/// An op's node, with its exact result and what else its error model is given.
pub struct Evaluated<'a> {
    pub graph: &'a Graph,
    pub id: NodeId,
    pub op: &'a dyn Op,
    pub context: &'a Context<'a>,
}

impl Evaluated<'_> {
    pub fn layout(&self) -> Layout {
        self.graph.layout(self.id)
    }

    pub fn raw(&self) -> RawNode {
        self.graph.raw_node(self.id).expect("the node is an op")
    }

    pub fn op_as<T: Op>(&self) -> Option<&T> {
        (self.op as &dyn Any).downcast_ref()
    }

    /// Which of its sources is in this one of ggml's slots.
    pub fn position(&self, slot: usize) -> Option<usize> {
        (0..self.context.sources.len()).find(|&position| self.op.slot(position) == slot)
    }

    pub fn is_in_place(&self) -> bool {
        self.graph.nodes[self.id].storage != self.id
    }
}

/// Makes another budget of a node's own, before that is rounded to the node's type and passed on.
type Widen<'a> = &'a dyn Fn(&Evaluated, Budget) -> Budget;

/// The f64 result of a case, computed once, and its budget under any arithmetic.
pub struct Oracle<'a> {
    graph: &'a Graph,
    inputs: &'a Inputs,
    /// One entry per node; `None` where the values are an input's bytes.
    references: Vec<Option<Reference>>,
    /// The inputs with zeros for their subnormals, if they have any.
    flushed: OnceLock<Option<Inputs>>,
}

impl<'a> Oracle<'a> {
    pub fn evaluate(graph: &'a Graph, inputs: &'a Inputs) -> Self {
        let mut oracle = Self { graph, inputs, references: Vec::new(), flushed: OnceLock::new() };
        for node in &graph.nodes {
            let reference = match &node.kind {
                Kind::Input(_) => None,
                Kind::View { of, .. } => oracle.references[*of].as_ref().map(|viewed| {
                    let picks = picks(&graph.layout(*of), &node.layout);
                    let values = picks.iter().map(|&pick| viewed.values[pick]).collect();
                    Reference::new(values, move |context| context.budgets[0].gather(&picks))
                }),
                Kind::Op { op, sources } => Some(op.reference(&oracle.operands(sources), &node.layout)),
            };
            oracle.references.push(reference);
        }
        oracle
    }

    fn operands(&self, nodes: &[NodeId]) -> Vec<Operand<'_>> {
        let operand = |&id: &NodeId| {
            let node = &self.graph.nodes[id];
            match &self.references[id] {
                Some(reference) => Operand::computed(&node.layout, &reference.values),
                None => Operand::stored(&node.layout, self.inputs.bytes(node.storage)),
            }
        };
        nodes.iter().map(operand).collect()
    }

    pub fn values(&self) -> &[f64] {
        &self.references.last().and_then(Option::as_ref).expect("a graph ends in an op").values
    }

    pub fn values_of(&self, node: NodeId) -> Vec<f64> {
        self.operands(&[node])[0].values().into_owned()
    }

    pub fn layout(&self) -> Layout {
        self.graph.result().layout
    }

    /// With its sources. `None` if the graph ends in a view.
    pub fn last_op(&self) -> Option<(&dyn Op, Vec<Operand<'_>>)> {
        let Kind::Op { op, sources } = &self.graph.result().kind else { return None };
        Some((op.as_ref(), self.operands(sources)))
    }

    pub fn budget(&self, arithmetic: &Arithmetic) -> Budget {
        self.widened_budget(arithmetic, &|_, budget| budget)
    }

    pub fn widened_budget(&self, arithmetic: &Arithmetic, widen: Widen) -> Budget {
        let mut budget = self.composed_budget(arithmetic, widen);
        if let Budget::Each(allowances) = &mut budget
            && let Some(flushed) = self.flushed.get_or_init(|| without_subnormals(self.graph, self.inputs))
        {
            self.allow_flushing(flushed, allowances.whole(), arithmetic, widen);
        }
        budget
    }

    /// A backend may read subnormal inputs as zeros, and then rounds as it does for those inputs.
    fn allow_flushing(&self, inputs: &Inputs, allowances: &mut [Allowance], arithmetic: &Arithmetic, widen: Widen) {
        let flushed = Oracle::evaluate(self.graph, inputs);
        let budget = flushed.composed_budget(arithmetic, widen);
        for (index, (allowance, value)) in allowances.iter_mut().zip(flushed.values()).enumerate() {
            if value.is_finite() {
                *allowance = allowance.or(budget.at(index));
                allowance.bias += (self.values()[index] - value).abs();
            } else {
                allowance.overflows = true;
            }
        }
    }

    fn composed_budget(&self, arithmetic: &Arithmetic, widen: Widen) -> Budget {
        let mut budgets: Vec<Budget> = Vec::new();
        for (id, (node, reference)) in self.graph.nodes.iter().zip(&self.references).enumerate() {
            let sources = self.graph.sources(id);
            let budget = reference.as_ref().map_or(Budget::Exact, |reference| {
                let op = if let Kind::Op { op, .. } = &node.kind { Some(op) } else { None };
                let own = op.map_or(Cow::Borrowed(arithmetic), |op| arithmetic.of_op(op.name_in_ggml()));
                let context = &Context {
                    arithmetic: &own,
                    result: &reference.values,
                    sources: &self.operands(sources),
                    budgets: &sources.iter().map(|&source| &budgets[source]).collect::<Vec<_>>(),
                };
                let budget = (reference.model)(context);
                let Some(op) = op else { return budget };
                let mut budget = widen(&Evaluated { graph: self.graph, id, op: op.as_ref(), context }, budget);
                if let Some(format) = node.layout.ty.float() {
                    budget.store_as(format, &reference.values);
                }
                budget
            });
            budgets.push(budget);
        }
        budgets.pop().expect("a graph ends in an op")
    }
}

/// GPUs flush the subnormals of f32, and with them those of bf16. Those of f16 are normal in f32.
fn has_subnormals(ty: Type, bytes: &[u8]) -> bool {
    let is_subnormal = |bits: u32| (bits & !(1 << 31)).wrapping_sub(1) < f32::MIN_POSITIVE.to_bits() - 1;
    let widened = |bits: &[u8; 2]| u32::from(u16::from_le_bytes(*bits)) << 16;
    tuned!(match ty.float() {
        Some(Float::F32) =>
            bytes.as_chunks().0.iter().fold(false, |any, bits| any | is_subnormal(u32::from_le_bytes(*bits))),
        Some(Float::Bf16) => bytes.as_chunks().0.iter().fold(false, |any, bits| any | is_subnormal(widened(bits))),
        _ => false,
    })
}

fn without_subnormals(graph: &Graph, inputs: &Inputs) -> Option<Inputs> {
    let mut flushed = None;
    for (input, _) in graph.inputs().filter(|(input, _)| has_subnormals(graph.layout(*input).ty, inputs.bytes(*input)))
    {
        let layout = graph.layout(input);
        let mut values = Operand::stored(&layout, inputs.bytes(input)).values().into_owned();
        values.iter_mut().filter(|value| value.abs() < Float::F32.min_normal()).for_each(|value| *value *= 0.0);
        layout.ty.encode(&values, &mut flushed.get_or_insert_with(|| Inputs(inputs.0.clone())).0[input]);
    }
    flushed
}

/// For each element of `view`, its logical position in `viewed`, which shares its storage.
fn picks(viewed: &Layout, view: &Layout) -> Vec<usize> {
    let size = view.ty.block_bytes();
    let slots = |layout: &Layout| -> Vec<usize> {
        layout.spans().flat_map(|span| span.start / size..span.end / size).collect()
    };
    let mut position = vec![0; viewed.end() / size];
    for (index, slot) in slots(viewed).into_iter().enumerate() {
        position[slot] = index;
    }
    slots(view).into_iter().map(|slot| position[slot]).collect()
}
