//! TIMESTEP_EMBEDDING: for each time `t`, a row of `cos(t·f)` and then `sin(t·f)`, over the frequencies
//! `f[j] = max_period^(-j / half)` with `half = ⌊dim / 2⌋`. A row of odd length ends in a zero.

use anyhow::{Context as _, Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Context, Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "TIMESTEP_EMBEDDING",
    forms: &["type=f32,ne_a=[2,1,1,1],dim=320,max_period=10000"],
    extras: "",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let positive = |name| {
        let value = i32::try_from(params.integer(name)).ok().filter(|value| *value > 0);
        value.with_context(|| format!("`{name}` must be from 1 to 2^31 - 1"))
    };
    let op = TimestepEmbedding { width: positive("dim")?, max_period: positive("max_period")? };
    let shape = params.shape("ne_a")?;
    ensure!(shape[1..] == [1; 3], "`ne_a` must be a single row");
    let times = graph.input("times", params.float_type("type")?, shape, params.signal()?.fill())?;
    graph.apply(op, &[times], Type::F32, [op.width as usize, shape[0], 1, 1]).map(drop)
}

#[derive(Clone, Copy)]
struct TimestepEmbedding {
    width: i32,
    max_period: i32,
}

impl TimestepEmbedding {
    fn frequencies(self) -> Vec<f64> {
        let half = self.width / 2;
        (0..half).map(|j| f64::from(self.max_period).powf(-f64::from(j) / f64::from(half))).collect()
    }

    fn budget(self, context: &Context) -> Budget {
        let (functions, frequencies) = (&context.arithmetic.functions, self.frequencies());
        // A frequency is the exponential of a share of the period's logarithm.
        let period_error = functions.logarithm_error(f64::from(self.max_period).ln()) + F32_ROUNDING;
        let relative_error = |j: usize| {
            let (share, exponent) = (j as f64 / frequencies.len() as f64, frequencies[j].ln());
            share * period_error + exponent.abs() * functions.divide_error() + functions.exp_error(exponent)
        };
        let mut errors = Vec::with_capacity(context.result.len());
        for (row, time) in context.sources[0].values().iter().enumerate() {
            let waves = frequencies.iter().enumerate().map(|(j, &frequency)| {
                let angle = time * frequency;
                let own = angle.abs() * (relative_error(j) + F32_ROUNDING) + functions.wave_error(angle);
                context.budgets[0].at(row).times(frequency).plus(Allowance::bound(own))
            });
            errors.extend(waves.clone().chain(waves));
            errors.resize((row + 1) * self.width as usize, Allowance::default());
        }
        Budget::Each(errors.into())
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([times], [width, max_period]) = (node.all()?, node.integers(0));
    node.fits(times.rows() == 1 && width > 0 && max_period > 0)?;
    node.gives(Type::F32, [width as usize, times.ne[0], 1, 1])?;
    Ok(Box::new(TimestepEmbedding { width, max_period }))
}

impl Op for TimestepEmbedding {
    fn name(&self) -> &'static str {
        "TIMESTEP_EMBEDDING"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.width, self.max_period])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_timestep_embedding, (sources[0], self.width, self.max_period))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (embedding, frequencies, mut values) = (*self, self.frequencies(), vec![0.0; result.elements()]);
        for (row, time) in values.chunks_mut(result.ne[0]).zip(sources[0].values().iter()) {
            for (j, frequency) in frequencies.iter().enumerate() {
                (row[frequencies.len() + j], row[j]) = (time * frequency).sin_cos();
            }
        }
        Reference::new(values, move |context| embedding.budget(context))
    }
}
