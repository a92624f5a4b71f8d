//! ROPE: rotates pair `i` of each head by `position · freq_base^(-2i / dims)` (Su et al., "RoFormer"), with the
//! context extension of Peng et al., "YaRN". The modes differ in which channels pair up, and in which of a
//! token's positions each pair takes. ROPE_BACK is its transpose: the same gain, and the opposite angle.

mod angles;

use anyhow::{Result, bail, ensure};

pub use angles::Angles;

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices};
use crate::graph::{Context, Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Allowances, Budget};
use crate::ops::Definition;
use crate::symbol;
use crate::tensor::{Layout, Operand, Shape, Type, scaled};
use angles::{Mode, Pair, Rotation};

const FORMS: &[&str] =
    &["type=f32,ne_a=[128,4,2,1],n_dims=128,mode=0,n_ctx=512,fs=1.0,ef=0.0,af=1.0,ff=0,v=0,inplace=0,n_offs=0"];
const EXTRAS: &str =
    "freq_base=10000.0,n_ctx_orig=0,beta_fast=1.0,beta_slow=1.0,section=0,sections=[0,0,0,0],truncate=1";

pub const CASES: &[Definition] = &[
    Definition {
        name: "ROPE",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| build(false, params, graph),
    },
    Definition {
        name: "ROPE_BACK",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| build(true, params, graph),
    },
];

fn build(backward: bool, params: &Params, graph: &mut Graph) -> Result<()> {
    let angles = Angles {
        first_channel: params.size("n_offs")?,
        freq_base: params.real("freq_base"),
        freq_scale: params.real("fs"),
        ext_factor: params.real("ef"),
        attn_factor: params.real("af"),
        n_ctx_orig: params.size("n_ctx_orig")?.try_into()?,
        beta_fast: params.real("beta_fast"),
        beta_slow: params.real("beta_slow"),
        ..Angles::plain(params, params.size("n_dims")?)?.with_sections(params)?
    };
    ensure!((0.0..=1.0).contains(&angles.ext_factor), "`ef` must be from 0 to 1");
    let (op, in_place) = (Rope { angles, backward }, params.flag("inplace")?);
    ensure!(!(backward && in_place), "ROPE_BACK has no form that works in place");
    let a = heads(params, graph, params.shape("ne_a")?)?;
    let mut sources = vec![a, positions(graph, angles, a, params.size("n_ctx")?)?];
    if params.flag("ff")? {
        sources.push(graph.input("factors", Type::F32, [angles.channels / 2, 1, 1, 1], Fill::uniform(0.5, 2.0))?);
    }
    graph.map(op, &sources, in_place).map(drop)
}

fn heads(params: &Params, graph: &mut Graph, shape: Shape) -> Result<NodeId> {
    let (ty, fill) = (params.float_type("type")?, params.signal()?.fill());
    match params.size("v")? {
        0 => graph.input("a", ty, shape, fill),
        1 => graph.input_within("a", ty, shape, scaled(shape, [2, 4, 3, 1]), fill),
        2 => {
            let doubled = graph.input("a", ty, scaled(shape, [2, 1, 1, 1]), fill)?;
            graph.window(doubled, shape, ty.bytes_for(shape[0]))
        }
        _ => bail!("`v` must be 0, 1 or 2"),
    }
}

/// Positions below `context` for the tokens of `heads`.
fn positions(graph: &mut Graph, angles: Angles, heads: NodeId, context: usize) -> Result<NodeId> {
    let [width, _, tokens, _] = graph.shape(heads);
    angles.check(width)?;
    ensure!((1..=1 << 31).contains(&context), "`n_ctx` must be from 1 to 2^31");

    graph.input("positions", Type::I32, [tokens * angles.streams(), 1, 1, 1], indices::any(context))
}

/// Visits every head of `values` with its start, and with its token's part of `per_token`.
fn each_head<T, R>(shape: Shape, values: &mut [T], per_token: &[R], mut visit: impl FnMut(usize, &mut [T], &[R])) {
    let tokens = per_token.chunks(per_token.len() / shape[2]).cycle();
    let heads = tokens.flat_map(|token| std::iter::repeat_n(token, shape[1]));
    for ((row, head), token) in values.chunks_mut(shape[0]).enumerate().zip(heads) {
        visit(row * shape[0], head, token);
    }
}

#[derive(Clone, Copy)]
pub struct Rope {
    angles: Angles,
    backward: bool,
}

impl Rope {
    /// Rotates `heads`, with a new input of positions below `context`.
    pub fn apply(graph: &mut Graph, angles: Angles, heads: NodeId, context: usize) -> Result<NodeId> {
        let positions = positions(graph, angles, heads, context)?;
        graph.map(Self { angles, backward: false }, &[heads, positions], false)
    }

    fn budget(self, context: &Context, pairs: &[Pair], rotations: &[Rotation]) -> Budget {
        let (result, shape, gain) = (context.result, context.sources[0].shape(), self.angles.gain());
        let models: Vec<_> =
            pairs.iter().map(|pair| self.angles.relative_error(&context.arithmetic.functions, pair)).collect();
        let turns = rotations.iter().zip(models.iter().cycle());
        let turns: Vec<(Rotation, f64)> = turns.map(|(rotation, error)| (*rotation, error(rotation.angle))).collect();

        let mut own = vec![0.0; result.len()];
        each_head(shape, &mut own, &turns, |start, head, turns| {
            for (&Pair { channels: [first, second], .. }, (_, error)) in pairs.iter().zip(turns) {
                head[first] = (result[start + first].powi(2) + result[start + second].powi(2)).sqrt() * error;
                head[second] = head[first];
            }
        });
        let Budget::Each(inherited) = context.budgets[0] else { return Budget::Each(Allowances::Bounds(own)) };

        let mut allowances = inherited.clone();
        each_head(shape, allowances.whole(), &turns, |start, head, turns| {
            for (&Pair { channels: [first, second], .. }, (Rotation { sin, cos, .. }, error)) in pairs.iter().zip(turns)
            {
                let own = Allowance::bound(own[start + first]);
                let turned = |same: Allowance, other: Allowance| {
                    same.times(cos.abs() + error).plus(other.times(sin.abs() + error)).times(gain).plus(own)
                };
                (head[first], head[second]) = (turned(head[first], head[second]), turned(head[second], head[first]));
            }
        });
        Budget::Each(allowances)
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a, positions], [divisors]) = node.with_optional()?;
    let angles = Angles::read(node)?;
    angles.check(a.ne[0])?;
    node.maps(a)?;
    node.fits(positions.ty == Type::I32 && positions.ne == [a.ne[2] * angles.streams(), 1, 1, 1])?;
    node.fits(divisors.is_none_or(|divisors| divisors.ne[0] >= angles.channels / 2))?;
    Ok(Box::new(node.among([false, true].map(|backward| Rope { angles, backward }))))
}

impl Op for Rope {
    fn name(&self) -> &'static str {
        if self.backward { "ROPE_BACK" } else { "ROPE" }
    }

    fn op_params(&self) -> OpParams {
        self.angles.op_params()
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 => signal.fill(),
            1 => indices::any(512),
            _ => Fill::uniform(0.5, 2.0),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        // Older builds take this mode for mode 8. No symbol came with it, and `ggml_cumsum` came soon after.
        let knows_mode = self.angles.mode != Mode::Interleaved || ggml.has(symbol!(ggml_cumsum));
        ensure!(knows_mode, "the build lacks interleaved M-RoPE");
        let (a, positions, divisors) = (sources[0], sources[1], sources.get(2).copied());
        let Angles { freq_base: base, freq_scale: scale, ext_factor: mix, attn_factor: gain, .. } = self.angles;
        let Angles { n_ctx_orig: context, beta_fast: fast, beta_slow: slow, first_channel, .. } = self.angles;
        let (dims, mode) = (self.angles.dims() as i32, self.angles.mode as i32);
        let node = if let Some(sections) = self.angles.sections() {
            let constructor = if self.backward { ggml_rope_multi_back } else { ggml_rope_multi };
            let sections = sections.map(|pairs| pairs as i32);
            let arguments = (a, positions, divisors, dims, sections, mode, context, base, scale, mix, gain, fast, slow);
            ggml.node(constructor, arguments)?
        } else {
            let constructor = if self.backward { ggml_rope_ext_back } else { ggml_rope_ext };
            ggml.node(constructor, (a, positions, divisors, dims, mode, context, base, scale, mix, gain, fast, slow))?
        };
        if !self.angles.truncate {
            ggml.set(ggml_rope_set_truncate, (node, false))?;
        }
        if first_channel > 0 {
            ggml.set(ggml_rope_set_offset, (node, first_channel as i32))?;
        }
        Ok(node)
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (op, gain, direction) = (*self, self.angles.gain(), if self.backward { -1.0 } else { 1.0 });
        let pairs = self.angles.pairs(sources.get(2).map(Operand::values).as_deref());
        let rotations = angles::rotations(&pairs, &sources[1].values(), result.ne[2]);
        let mut values = sources[0].values().into_owned();
        each_head(result.ne, &mut values, &rotations, |_, head, rotations| {
            for (&Pair { channels: [first, second], .. }, rotation) in pairs.iter().zip(rotations) {
                let (sin, cos, x, y) = (direction * rotation.sin, rotation.cos, head[first], head[second]);
                (head[first], head[second]) = (gain * (x * cos - y * sin), gain * (x * sin + y * cos));
            }
        });
        Reference::new(values, move |context| op.budget(context, &pairs, &rotations))
    }
}
