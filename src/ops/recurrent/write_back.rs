//! `write_back`: a recurrent op that is called `steps` times, as a model calls it when it decodes. Between the calls
//! its state is kept in a cache of that type.

use anyhow::{Context, Result, ensure};

use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Kind, NodeId, Params, Tiling, Value};
use crate::ops::movement::cpy::Cpy;
use crate::tensor::{Layout, Operand, Type};

const TYPES: [&str; 4] = ["f32", "f16", "bf16", "q8_0"];
const DEFAULT_STEPS: i64 = 8192;

/// The ops' usual inputs forget a state within dozens of steps, and its errors with it. These changes to the decays,
/// and to the terms that overwrite the state, stretch that to thousands.
type Change = fn(f64) -> f64;
const LONG_MEMORY: [(&str, Change); 5] = [
    ("w", |w| 1.0 - (1.0 - w) / 256.0),
    ("g", |g| g / 256.0),
    ("A", |a| a / 256.0),
    ("beta", |beta| beta / 16.0),
    ("b", |b| b / 16.0),
];

pub fn is_asked_for(params: &Params) -> bool {
    params.has("write_back") && params.word("write_back") != "none"
}

pub fn check(params: &Params) -> Result<()> {
    let has_steps = params.has("write_back") && params.integer("steps") != DEFAULT_STEPS;
    ensure!(!has_steps || is_asked_for(params), "`steps` needs `write_back`");
    Ok(())
}

/// Inputs have the same numbers in all the graphs of a series.
pub struct Series {
    pub steps: usize,
    /// The type of the cache.
    pub ty: Type,
    /// One step, without the cache.
    pub step: Graph,
    /// All steps in one call, whose inputs are those of the series.
    pub whole: Graph,
    pub state: NodeId,
}

impl Series {
    pub fn new(params: &Params, build: impl Fn(&Params) -> Result<Graph>) -> Result<Self> {
        let (ty, steps): (Type, _) =
            (params.choice("write_back", &TYPES.map(|name| (name, name)))?.parse()?, params.size("steps")?);
        ensure!((1..=1 << 20).contains(&steps), "`steps` must be from 1 to 2^20");
        for (name, wanted) in [("n_seqs", 1), ("K", 1), ("spare_states", 0)] {
            ensure!(!params.has(name) || params.integer(name) == wanted, "`write_back` needs `{name}={wanted}`");
        }
        let build = |steps: usize| {
            let mut params = params.clone();
            let tokens = params.0.iter_mut().find(|param| param.name == "n_seq_tokens").context("it has no tokens")?;
            if let Value::Integer(tokens) = &mut tokens.value {
                *tokens = tokens.saturating_mul(steps as i64).min(1 << 41);
            }
            build(&params).map(with_long_memory)
        };
        let (step, whole) = (build(1)?, build(steps)?);
        let (state, _) = step.inputs().find(|(_, input)| input.name == "state").context("it has no state")?;
        ensure!(step.layout(state).ty == Type::F32, "`write_back` needs `type=f32`");
        for (input, _) in step.inputs() {
            let tiling = Tiling::between(&step.layout(input), &whole.layout(input))?;
            ensure!(tiling.slabs == 1, "`write_back` needs the tokens of {} one after the other", step.describe(input));
        }
        Ok(Self { steps, ty, step, whole, state })
    }

    pub fn state_len(&self) -> usize {
        self.step.layout(self.state).elements()
    }

    /// The bytes of an input, other than the state, at one step.
    pub fn input<'a>(&self, inputs: &'a Inputs, node: NodeId, step: usize) -> &'a [u8] {
        let (all, len) = (inputs.bytes(node), self.step.layout(node).end());
        if all.len() == len { all } else { &all[step * len..][..len] }
    }

    /// The exact state after one more step.
    pub fn advance(&self, inputs: &Inputs, step: usize, state: &[f64]) -> Vec<f64> {
        let (node, op, sources) = self.step.ops().last().expect("a graph ends in an op");
        let operand = |&source: &NodeId| match &self.step.nodes[source] {
            node if source == self.state => Operand::computed(&node.layout, state),
            node => Operand::stored(&node.layout, self.input(inputs, node.storage, step)),
        };
        let mut values = op.reference(&sources.iter().map(operand).collect::<Vec<_>>(), &self.step.layout(node)).values;
        values.split_off(values.len() - state.len())
    }

    /// The graph that a backend runs: the state becomes the cache, is widened, and is overwritten with the new one.
    pub fn with_write_back(self) -> Result<Graph> {
        let (flat, Self { ty, step: mut graph, state, .. }) = ([self.state_len(), 1, 1, 1], self);
        let (shape, mut recurrence) = (graph.shape(state), graph.nodes.pop().context("it has no op")?);
        graph.nodes[state].layout = Layout::contiguous(ty, flat)?;
        // Every type of cache fits f32 exactly, which the recurrences' error models rely on.
        let widened = graph.apply(Cpy::Cast(Type::F32), &[state], Type::F32, flat)?;
        let widened = graph.reshape(widened, shape)?;

        if let Kind::Op { sources, .. } = &mut recurrence.kind {
            sources.iter_mut().filter(|source| **source == state).for_each(|source| *source = widened);
        }
        let (result, end, bytes) = (graph.nodes.len(), recurrence.layout.end(), Type::F32.bytes_for(flat[0]));
        recurrence.storage = result;
        graph.nodes.push(recurrence);
        let new_state = graph.strided(result, flat, [bytes; 3], end - bytes)?;
        graph.apply_onto(Cpy::Onto, &[new_state, state], state);
        Ok(graph)
    }
}

fn with_long_memory(mut graph: Graph) -> Graph {
    for node in &mut graph.nodes {
        if let Kind::Input(input) = &mut node.kind
            && let Some(&(_, change)) = LONG_MEMORY.iter().find(|(name, _)| *name == input.name)
        {
            input.fill = input.fill.clone().then(move |_, values| values.iter_mut().for_each(|x| *x = change(*x)));
        }
    }
    graph
}
