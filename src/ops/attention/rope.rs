//! ROPE: rotates pair `i` of each head by `position · base^(-2i / dims)` (Su et al., "RoFormer"), with the
//! context extension of Peng et al., "YaRN". The modes differ in which channels pair up, and in which of a
//! token's positions each pair takes.

use std::f64::consts::TAU;

use anyhow::{Result, bail, ensure};

use crate::budget::{Allowance, Budget, F32_ROUNDING};
use crate::case::Params;
use crate::formats::Type;
use crate::graph::{Graph, Layout, NodeId, Operand, Shape, scaled};
use crate::inputs::{Fill, indices};
use crate::ops::{Definition, Op, Reference};
use crate::precision::Functions;
use crate::symbol;
use crate::targets::ggml::{Builder, Tensor};

pub const CASES: &[Definition] = &[Definition {
    name: "ROPE",
    forms: &["type=f32,ne_a=[128,4,2,1],n_dims=128,mode=0,n_ctx=512,fs=1.0,ef=0.0,af=1.0,ff=0,v=0,inplace=0,n_offs=0"],
    extras: "freq_base=10000.0,n_ctx_orig=0,beta_fast=1.0,beta_slow=1.0",
    build,
}];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Neighbouring channels pair up. In all other modes, the two halves of the rotated channels do.
    Normal = 0,
    Neox = 2,
    /// Three runs of pairs take the token's time, height and width.
    Multi = 8,
    /// Two runs of pairs take its two coordinates, and each run starts again at the highest frequency.
    Vision = 24,
    /// Pairs take time, height and width in turn.
    Interleaved = 40,
}

#[derive(Clone, Copy)]
struct Rope {
    mode: Mode,
    /// The channels that rotate, starting at `first_channel`.
    channels: usize,
    first_channel: usize,
    base: f32,
    frequency_scale: f32,
    extrapolation: f32,
    magnitude: f32,
    trained_context: i32,
    beta_fast: f32,
    beta_slow: f32,
    in_place: bool,
}

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let number = params.size("mode")?;
    let Some(mode) = [Mode::Normal, Mode::Neox, Mode::Multi, Mode::Vision, Mode::Interleaved]
        .into_iter()
        .find(|mode| *mode as usize == number)
    else {
        bail!("`mode` must be 0, 2, 8, 24 or 40");
    };
    let op = Rope {
        mode,
        channels: params.size("n_dims")?,
        first_channel: params.size("n_offs")?,
        base: params.real("freq_base"),
        frequency_scale: params.real("fs"),
        extrapolation: params.real("ef"),
        magnitude: params.real("af"),
        trained_context: params.size("n_ctx_orig")?.try_into()?,
        beta_fast: params.real("beta_fast"),
        beta_slow: params.real("beta_slow"),
        in_place: params.flag("inplace")?,
    };
    let (shape, context) = (params.shape("ne_a")?, params.size("n_ctx")?);
    let all_even = [shape[0], op.channels, op.first_channel].iter().all(|size| size.is_multiple_of(2));
    ensure!(
        all_even && op.channels >= 4 && op.first_channel + op.channels <= shape[0],
        "the head, `n_dims` (4 or more) and `n_offs` must be even, and fit"
    );
    ensure!(
        mode != Mode::Vision || (op.channels == shape[0] && op.channels.is_multiple_of(4)),
        "mode 24 rotates whole heads, in four equal parts"
    );
    ensure!(
        op.base > 1.0 && op.frequency_scale > 0.0 && (1..=1 << 31).contains(&context),
        "`freq_base`, `fs` or `n_ctx` is out of range"
    );

    let streams = if op.sections().is_some() { 4 } else { 1 };
    let mut sources = vec![
        heads(params, graph, shape)?,
        graph.input("positions", Type::I32, [shape[2] * streams, 1, 1, 1], indices::any(context))?,
    ];
    if params.flag("ff")? {
        sources.push(graph.input("factors", Type::F32, [op.channels / 2, 1, 1, 1], Fill::uniform(0.5, 2.0))?);
    }
    graph.map(op, &sources, op.in_place).map(drop)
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

/// One pair of channels of one token.
struct Rotation {
    channels: [usize; 2],
    angle: f64,
    /// The power of the frequency ratio in the angle.
    step: usize,
}

impl Rope {
    /// The `dims` of the frequencies. In vision mode each coordinate has half the channels.
    fn dims(self) -> usize {
        if self.mode == Mode::Vision { self.channels / 2 } else { self.channels }
    }

    /// The pairs that take each of a token's four positions, in the modes that have four.
    fn sections(self) -> Option<[usize; 4]> {
        let (third, quarter) = (self.channels / 3, self.channels / 4);
        match self.mode {
            Mode::Normal | Mode::Neox => None,
            Mode::Multi | Mode::Interleaved => Some([third, third, third, 0]),
            Mode::Vision => Some([quarter, quarter, 0, 0]),
        }
    }

    /// The ratio of one pair's frequency to that of the pair before.
    fn frequency_ratio(self) -> f64 {
        f64::from(self.base).powf(-2.0 / self.dims() as f64)
    }

    /// YaRN leaves the pairs that turn more than `beta_fast` times in the trained context unscaled, scales
    /// those that turn less than `beta_slow` times, and blends those between.
    fn frequency_factor(self, pair: usize) -> f64 {
        let dims = self.dims() as f64;
        let pair_turning = |turns: f32| {
            dims * (f64::from(self.trained_context) / (f64::from(turns) * TAU)).ln() / (2.0 * f64::from(self.base).ln())
        };
        let (first, last) =
            (pair_turning(self.beta_fast).floor().max(0.0), pair_turning(self.beta_slow).ceil().min(dims - 1.0));
        let unscaled =
            (1.0 - ((pair as f64 - first) / (last - first).max(0.001)).clamp(0.0, 1.0)) * f64::from(self.extrapolation);
        unscaled + (1.0 - unscaled) * f64::from(self.frequency_scale)
    }

    fn gain(self) -> f64 {
        let yarn = if self.extrapolation == 0.0 { 1.0 } else { 1.0 - 0.1 * f64::from(self.frequency_scale).ln() };
        f64::from(self.magnitude) * yarn
    }

    /// The rotations of each token.
    fn rotations(self, sources: &[Operand]) -> Vec<Vec<Rotation>> {
        let (tokens, positions, divisors) =
            (sources[0].shape()[2], sources[1].values(), sources.get(2).map(Operand::values));
        let (pairs, section) = (self.channels / 2, self.sections().map_or(usize::MAX, |sections| sections[0]));
        let rotation = |token: usize, pair: usize| {
            let stream = if self.mode == Mode::Interleaved { pair % 3 } else { pair / section };
            let step = if self.mode == Mode::Vision { pair % section } else { pair };
            let divisor = divisors.as_ref().map_or(1.0, |divisors| divisors[pair]);
            let frequency = self.frequency_ratio().powi(step as i32) / divisor * self.frequency_factor(pair);
            let channels = if self.mode == Mode::Normal { [2 * pair, 2 * pair + 1] } else { [pair, pair + pairs] };
            Rotation {
                channels: channels.map(|channel| channel + self.first_channel),
                angle: positions[stream * tokens + token] * frequency,
                step,
            }
        };
        (0..tokens).map(|token| (0..pairs).map(|pair| rotation(token, pair)).collect()).collect()
    }

    /// The error of a rotated pair, relative to its length. The angle is an f32, so it grows with the position.
    fn relative_error(self, functions: &Functions, rotation: &Rotation) -> f64 {
        let frequency_error =
            functions.power_error(self.frequency_ratio(), rotation.step as f64) + functions.divide_error();
        // Blending takes a difference from 1, which loses digits where the scaled frequency is much the smaller.
        let blending = if self.extrapolation == 0.0 { 0.0 } else { functions.divide_error() + 2.0 * F32_ROUNDING }
            / f64::from(self.frequency_scale).min(1.0);
        rotation.angle.abs() * (frequency_error + blending + 4.0 * F32_ROUNDING)
            + 2.0 * functions.sin_error
            + functions.log_error
            + 8.0 * F32_ROUNDING
    }
}

/// Visits every head of `values` with the entry of `per_token` for its token.
fn each_head<T, R>(shape: Shape, values: &mut [T], per_token: &[R], mut visit: impl FnMut(usize, &mut [T], &R)) {
    for (row, head) in values.chunks_mut(shape[0]).enumerate() {
        visit(row * shape[0], head, &per_token[row / shape[1] % shape[2]]);
    }
}

impl Op for Rope {
    fn name(&self) -> &'static str {
        "ROPE"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let (a, positions, divisors) = (sources[0], sources[1], sources.get(2).copied().unwrap_or(Tensor::NONE));
        let Self {
            base,
            frequency_scale: scale,
            extrapolation,
            magnitude,
            trained_context: trained,
            beta_fast: fast,
            beta_slow: slow,
            ..
        } = *self;
        let (dims, mode) = (self.dims() as i32, self.mode as i32);
        let node = if let Some(sections) = self.sections() {
            let constructor = if self.in_place { symbol!(ggml_rope_multi_inplace) } else { symbol!(ggml_rope_multi) };
            let sections = &sections.map(|pairs| pairs as i32);
            ggml.node(
                constructor,
                (
                    a,
                    positions,
                    divisors,
                    dims,
                    sections,
                    mode,
                    trained,
                    base,
                    scale,
                    extrapolation,
                    magnitude,
                    fast,
                    slow,
                ),
            )?
        } else {
            let constructor = if self.in_place { symbol!(ggml_rope_ext_inplace) } else { symbol!(ggml_rope_ext) };
            ggml.node(
                constructor,
                (a, positions, divisors, dims, mode, trained, base, scale, extrapolation, magnitude, fast, slow),
            )?
        };
        if self.first_channel > 0 {
            ggml.set(symbol!(ggml_rope_set_offset), (node, self.first_channel as i32))?;
        }
        Ok(node)
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (op, shape, gain, rotations) = (*self, result.ne, self.gain(), self.rotations(sources));
        let mut values = sources[0].values().into_owned();
        each_head(shape, &mut values, &rotations, |_, head, rotations| {
            for &Rotation { channels: [first, second], angle, .. } in rotations {
                let ((sin, cos), x, y) = (angle.sin_cos(), head[first], head[second]);
                (head[first], head[second]) = (gain * (x * cos - y * sin), gain * (x * sin + y * cos));
            }
        });
        Reference::new(values, move |context| {
            let error_of =
                |rotation: &Rotation| (rotation.channels, op.relative_error(&context.arithmetic.functions, rotation));
            let errors: Vec<Vec<_>> = rotations.iter().map(|token| token.iter().map(error_of).collect()).collect();
            let mut allowances = vec![Allowance::default(); context.result.len()];
            each_head(shape, &mut allowances, &errors, |start, head, errors| {
                for &(channels, error) in errors {
                    let length = context.result[start + channels[0]].hypot(context.result[start + channels[1]]);
                    channels.into_iter().for_each(|channel| head[channel] = Allowance::bound(length * error));
                }
            });
            Budget::Each(allowances)
        })
    }
}
