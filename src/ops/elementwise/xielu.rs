//! XIELU, the activation of the Apertus models: `p·x² + beta·x` where `x` is positive, and
//! `n·(exp(min(x, eps)) - 1 - x) + beta·x` elsewhere, with `p = softplus(alpha_p)` and `n = beta + softplus(alpha_n)`.

use anyhow::Result;

use super::operand::{self, FAR};
use super::unary::{cancellation_scale, softplus};
use crate::ggml::{Builder, Tensor};
use crate::graph::{Context, Graph, Op, Params, Reference};
use crate::numerics::budget::functions::propagate;
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING};
use crate::ops::Definition;
use crate::symbol;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "XIELU",
    forms: &["type=f32,ne=[10,5,4,3]"],
    extras: "alpha_n=4.0,alpha_p=20.0,beta=0.5,eps=0.0000001",
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    // The square must stay within f16.
    let reach = if params.ty("type") == Type::F16 { FAR / 4.0 } else { FAR };
    let a = operand::input(params, graph, operand::sweep(params.signal()?, reach))?;
    let [alpha_n, alpha_p, beta, eps] = ["alpha_n", "alpha_p", "beta", "eps"].map(|name| params.real(name).into());
    graph.map(Xielu { alpha_n, alpha_p, beta, eps }, &[a], false).map(drop)
}

#[derive(Clone, Copy)]
struct Xielu {
    alpha_n: f64,
    alpha_p: f64,
    beta: f64,
    eps: f64,
}

impl Xielu {
    /// `p` and `n`.
    fn gains(self) -> (f64, f64) {
        (softplus(self.alpha_p), self.beta + softplus(self.alpha_n))
    }

    fn function(self) -> impl Fn(f64) -> f64 + Copy {
        let (p, n) = self.gains();
        move |x| self.beta * x + if x > 0.0 { p * x * x } else { n * (x.min(self.eps).exp_m1() - x) }
    }

    fn budget(self, context: &Context) -> Budget {
        let (functions, arguments) = (&context.arithmetic.functions, context.sources[0].values());
        let ((p, n), function, scale) = (self.gains(), self.function(), cancellation_scale(&arguments));
        // Each term is rounded up to three times on its way into the result.
        let rounding = 3.0 * F32_ROUNDING;
        let p_error = functions.softplus_error(self.alpha_p, p) + rounding * p;
        let n_error = functions.softplus_error(self.alpha_n, n - self.beta) + (rounding + F32_ROUNDING) * n.abs();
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

impl Op for Xielu {
    fn name(&self) -> &'static str {
        "XIELU"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let [alpha_n, alpha_p, beta, eps] = [self.alpha_n, self.alpha_p, self.beta, self.eps].map(|value| value as f32);
        ggml.node(symbol!(ggml_xielu), (sources[0], alpha_n, alpha_p, beta, eps))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let xielu = *self;
        let values = sources[0].values().iter().copied().map(xielu.function()).collect();
        Reference::new(values, move |context| xielu.budget(context))
    }
}
