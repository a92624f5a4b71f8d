//! Functions of one variable without parameters. Those that also gate a GLU are in `activation.rs`.

use anyhow::Result;

use super::activation::sigmoid;
use super::operand::{self, FAR};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Constructor, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Context, Graph, NodeId, Op, Params, RawNode, Reference};
use crate::numerics::budget::functions::{flushed_argument, propagate};
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING};
use crate::numerics::precision::Functions;
use crate::ops::Definition;
use crate::tensor::formats::Float;
use crate::tensor::{Layout, Operand, Type};

const WITH_VIEW: &str = "type=f32,ne_a=[128,2,2,2],v=0";
const PLAIN: &str = "type=f32,ne=[10,5,4,3]";

/// Declares each function once: its variant, name, ggml constructor, forms and extra parameters.
macro_rules! functions {
    ($($variant:ident $name:literal $constructor:ident $forms:tt $extras:literal;)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Unary {
            $($variant),*
        }

        pub const CASES: &[Definition] = &[$(Definition {
            name: $name,
            forms: &$forms,
            extras: $extras,
            read: Some(read),
            build: |params, graph| build(Unary::$variant, params, graph),
        }),*];

        impl Unary {
            const ALL: &[Self] = &[$(Self::$variant),*];

            fn in_ggml(self) -> (&'static str, Constructor<(Tensor,)>) {
                match self {
                    $(Self::$variant => ($name, $constructor)),*
                }
            }
        }
    };
}

functions! {
    Abs "ABS" ggml_abs [WITH_VIEW] "";
    Sgn "SGN" ggml_sgn [WITH_VIEW] "";
    Neg "NEG" ggml_neg [WITH_VIEW] "";
    Step "STEP" ggml_step [WITH_VIEW] "";
    Floor "FLOOR" ggml_floor [WITH_VIEW, PLAIN] "";
    Ceil "CEIL" ggml_ceil [WITH_VIEW, PLAIN] "";
    Round "ROUND" ggml_round [WITH_VIEW, PLAIN] "";
    Trunc "TRUNC" ggml_trunc [WITH_VIEW, PLAIN] "";
    Tanh "TANH" ggml_tanh [WITH_VIEW] "";
    Elu "ELU" ggml_elu [WITH_VIEW] "";
    Sigmoid "SIGMOID" ggml_sigmoid [WITH_VIEW] "";
    HardSigmoid "HARDSIGMOID" ggml_hardsigmoid [WITH_VIEW] "";
    HardSwish "HARDSWISH" ggml_hardswish [WITH_VIEW] "";
    Exp "EXP" ggml_exp [WITH_VIEW] "";
    Expm1 "EXPM1" ggml_expm1 [WITH_VIEW] "";
    Softplus "SOFTPLUS" ggml_softplus [WITH_VIEW] "";
    Sqr "SQR" ggml_sqr [PLAIN] "v=0";
    Sqrt "SQRT" ggml_sqrt [PLAIN] "v=0";
    Log "LOG" ggml_log [PLAIN] "v=0";
    Sin "SIN" ggml_sin [PLAIN] "v=0";
    Cos "COS" ggml_cos [PLAIN] "v=0";
}

fn build(function: Unary, params: &Params, graph: &mut Graph) -> Result<()> {
    let a = operand::input(params, graph, function.arguments(params.signal()?, params.ty("type")))?;
    function.apply(graph, a).map(drop)
}

/// `ln(1 + exp(x))`, arranged so that nothing overflows.
pub fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// A function that passes through zero may be computed as a difference of terms near 1. That counts as rounding
/// beside arguments of this size, and is a fault where the whole tensor is small.
pub fn cancellation_scale(arguments: &[f64]) -> f64 {
    arguments.iter().fold(0.0, |peak, x| x.abs().max(peak)).min(1.0)
}

impl Unary {
    pub fn apply(self, graph: &mut Graph, a: NodeId) -> Result<NodeId> {
        graph.map(self, &[a], false)
    }

    /// Values within the function's domain.
    fn arguments(self, signal: Signal, ty: Type) -> Fill {
        // Backends differ in whether a result beyond f16 saturates, so only an amplitude asks for one.
        let outgrows_f16 = matches!(self, Self::Exp | Self::Expm1) && ty == Type::F16;
        let fill = operand::sweep(signal, if outgrows_f16 { Float::F16.max().ln().floor() } else { FAR });
        match self {
            Self::Sqrt => operand::adjusted(fill, f64::abs),
            Self::Log => operand::adjusted(fill, |x| if x == 0.0 { 1.0 } else { x.abs() }),
            _ => fill,
        }
    }

    pub fn value(self, x: f64) -> f64 {
        match self {
            Self::Abs => x.abs(),
            Self::Sgn => f64::from(x > 0.0) - f64::from(x < 0.0),
            Self::Neg => -x,
            Self::Step => f64::from(x > 0.0),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            // Ties go away from zero, as in C.
            Self::Round => x.round(),
            Self::Trunc => x.trunc(),
            Self::Tanh => x.tanh(),
            Self::Elu if x > 0.0 => x,
            Self::Elu => x.exp_m1(),
            Self::Sigmoid => sigmoid(x),
            Self::HardSigmoid => (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Self::HardSwish => x * Self::HardSigmoid.value(x),
            Self::Exp => x.exp(),
            Self::Expm1 => x.exp_m1(),
            Self::Softplus => softplus(x),
            Self::Sqr => x * x,
            Self::Sqrt => x.sqrt(),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
        }
    }

    /// The absolute error of computing `y` from `x` in f32. `scale` is the [`cancellation_scale`].
    pub fn f32_error(self, functions: &Functions, x: f64, y: f64, scale: f64) -> f64 {
        let ramp_error = if x < -3.0 { 0.0 } else { functions.divide_error() + F32_ROUNDING };
        match self {
            Self::Abs | Self::Sgn | Self::Neg | Self::Step | Self::Floor | Self::Ceil | Self::Round | Self::Trunc => {
                0.0
            }
            Self::Tanh => {
                functions.tanh_error * y.abs() + (functions.exp_error(0.0) + functions.divide_error()) * scale
            }
            Self::Elu if x > 0.0 => 0.0,
            Self::Elu | Self::Expm1 => functions.expm1_error(x, y, scale),
            Self::Sigmoid => functions.sigmoid_error(x, y),
            Self::HardSigmoid => ramp_error,
            Self::HardSwish => x.abs() * ramp_error + F32_ROUNDING * y.abs(),
            Self::Exp => functions.exp_error(x) * y,
            Self::Softplus => functions.softplus_error(x, y),
            Self::Sqr => F32_ROUNDING * y,
            Self::Sqrt => functions.divide_error() * y,
            Self::Log => functions.logarithm_error(y),
            Self::Sin | Self::Cos => functions.wave_error(x),
        }
    }

    fn budget(self, context: &Context) -> Budget {
        let (arguments, function) = (context.sources[0].values(), |x| self.value(x));
        let scale = cancellation_scale(&arguments);
        let allowance = |(index, (&x, &y)): (usize, (&f64, &f64))| {
            Allowance::bound(self.f32_error(&context.arithmetic.functions, x, y, scale))
                .plus(flushed_argument(function, x))
                .plus(propagate(function, x, context.budgets[0].at(index)))
        };
        arguments.iter().zip(context.result).enumerate().map(allowance).collect()
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    Ok(Box::new(node.among(Unary::ALL.iter().copied())))
}

impl Op for Unary {
    fn name(&self) -> &'static str {
        self.in_ggml().0
    }

    fn is_unary_or_glu(&self) -> bool {
        true
    }

    fn fill(&self, _: usize, node: &RawNode, signal: Signal) -> Fill {
        self.arguments(signal, node.result.ty)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(self.in_ggml().1, (sources[0],))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let function = *self;
        let values = sources[0].values().iter().map(|&x| function.value(x)).collect();
        Reference::new(values, move |context| function.budget(context))
    }
}
