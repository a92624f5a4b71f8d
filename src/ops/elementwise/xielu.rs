//! XIELU, the activation of the Apertus models: `p·x² + beta·x` where `x` is positive, and
//! `n·(exp(min(x, eps)) - 1 - x) + beta·x` elsewhere, with `p = softplus(alpha_p)` and `n = beta + softplus(alpha_n)`.
//! The node holds `p` and `n`, in f32.

use anyhow::Result;

use super::operand::{self, FAR};
use super::unary::cancellation_scale;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Context, Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::functions::propagate;
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "XIELU",
    forms: &["type=f32,ne=[10,5,4,3]"],
    extras: "alpha_n=4.0,alpha_p=20.0,beta=0.5,eps=0.0000001",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    // The square must stay within f16.
    let reach = if params.ty("type") == Type::F16 { FAR / 4.0 } else { FAR };
    let a = operand::input(params, graph, operand::sweep(params.signal()?, reach))?;
    let [alpha_n, alpha_p, beta, eps] = ["alpha_n", "alpha_p", "beta", "eps"].map(|name| params.real(name));
    let [n, p, beta, eps] = [beta + softplus(alpha_n), softplus(alpha_p), beta, eps].map(f64::from);
    graph.map(Xielu { n, p, beta, eps }, &[a], false).map(drop)
}

/// Rounded step by step, as in ggml's constructor. From 20 on, f32 cannot tell it from `x`.
fn softplus(x: f32) -> f32 {
    if x > 20.0 { x } else { libm::log(f64::from(1.0 + libm::exp(x.into()) as f32)) as f32 }
}

#[derive(Clone, Copy)]
struct Xielu {
    n: f64,
    p: f64,
    beta: f64,
    eps: f64,
}

impl Xielu {
    fn function(self) -> impl Fn(f64) -> f64 + Copy {
        let Self { p, n, .. } = self;
        move |x| self.beta * x + if x > 0.0 { p * x * x } else { n * (x.min(self.eps).exp_m1() - x) }
    }

    fn budget(self, context: &Context) -> Budget {
        let (functions, arguments) = (&context.arithmetic.functions, context.sources[0].values());
        let (Self { p, n, .. }, function, scale) = (self, self.function(), cancellation_scale(&arguments));
        // Each term is rounded up to three times on its way into the result.
        let rounding = 3.0 * F32_ROUNDING;
        let (p_error, n_error) = (rounding * p.abs(), (rounding + F32_ROUNDING) * n.abs());
        let allowance = |(index, &x): (usize, &f64)| {
            let curve_error = if x > 0.0 {
                p_error * x * x
            } else {
                let (exponent, decay) = (x.min(self.eps), x.min(self.eps).exp_m1());
                n_error * (decay - x).abs() + n.abs() * functions.expm1_error(exponent, decay, scale)
            };
            let own = Allowance::bound(curve_error + rounding * (self.beta * x).abs());
            own.plus(propagate(function, x, context.budgets[0].at(index)))
        };
        arguments.iter().enumerate().map(allowance).collect()
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    let [n, p, beta, eps] = node.reals(1).map(f64::from);
    Ok(Box::new(Xielu { n, p, beta, eps }))
}

impl Op for Xielu {
    fn name(&self) -> &'static str {
        "XIELU"
    }

    fn is_unary_or_glu(&self) -> bool {
        true
    }

    fn op_params(&self) -> OpParams {
        OpParams::default().and_reals(1, [self.n, self.p, self.beta, self.eps].map(|value| value as f32))
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let node = ggml.node(ggml_xielu, (sources[0], 0.0, 0.0, self.beta as f32, self.eps as f32))?;
        for slot in [1, 2] {
            ggml.set_op_param(node, slot, self.op_params().0[slot]);
        }
        Ok(node)
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let xielu = *self;
        let values = sources[0].values().iter().copied().map(xielu.function()).collect();
        Reference::new(values, move |context| xielu.budget(context))
    }
}
