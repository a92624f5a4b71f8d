//! MUL_MAT_HADAMARD: a MUL_MAT whose `a` is Sylvester's Hadamard matrix, `a[i, j] = (-1)^popcount(i & j) / √k`.
//! A hint says so, and lets a backend run the fast Walsh-Hadamard transform without reading `a`.

use anyhow::{Result, ensure};

use super::mul_mat::MulMat;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Context, Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget, Sum};
use crate::numerics::precision::Requests;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type, scaled};

pub const CASES: &[Definition] = &[Definition {
    name: "MUL_MAT_HADAMARD",
    forms: &["type_a=f32,type_b=f32,m=64,n=4,k=64,bs=[1,1],nr=[1,1],per=[0,1,2,3],k_v=0,o=1,src_overlap=0"],
    extras: "",
    read: None,
    build,
}];

/// `GGML_HINT_SRC0_IS_HADAMARD`.
pub const HINT: i32 = 1;

fn matrix() -> Fill {
    Fill::rows(|row, values| {
        let size = (values.len() as f64).sqrt().recip();
        for (column, value) in values.iter_mut().enumerate() {
            *value = if (row.index[0] & column).count_ones().is_multiple_of(2) { size } else { -size };
        }
    })
}

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let [m, n, k, stored_k] = params.sizes(["m", "n", "k", "k_v"])?;
    ensure!(params.ty("type_a") == Type::F32, "`type_a` must be f32");
    ensure!(m == k && k.is_power_of_two(), "`m` and `k` must be the same power of two");
    ensure!(stored_k == 0 || stored_k >= k, "`k_v` must be 0, or at least `k`");
    ensure!(
        params.shape("per")? == [0, 1, 2, 3] && params.sizes(["o", "src_overlap"])? == [1, 0],
        "`per`, `o` and `src_overlap` apply only to MUL_MAT"
    );
    let ([batch2, batch3], [repeat2, repeat3]) = (params.list("bs")?, params.list("nr")?);
    let a = graph.input("a", Type::F32, [k, k, batch2, batch3], matrix())?;
    let shape = scaled([k, n, batch2, batch3], [1, 1, repeat2, repeat3]);
    let whole = [k.max(stored_k), n, shape[2], shape[3]];
    let b = graph.input_within("b", params.float_type("type_b")?, shape, whole, params.signal()?.fill())?;
    graph.apply(Hadamard(MulMat { requests: Requests::default() }), &[a, b], Type::F32, shape).map(drop)
}

struct Hadamard(MulMat);

/// The signs come in runs, so partial sums are no random walk: where `b` has a mean, they grow like the row's first
/// result, whose signs are all alike, before they cancel.
fn with_long_runs(context: &Context, product: &Budget) -> Budget {
    let (k, dots) = (context.sources[0].shape()[0], context.arithmetic.dots(Type::F32, Requests::default()));
    let mut allowances = Vec::with_capacity(context.result.len());
    for results in context.result.chunks(k) {
        let (terms, total) = (k as f64, results[0].abs());
        let run = Sum { terms, energy: total * total / terms, total, grid: 0.0 };
        let errors = dots.iter().map(|dot| run.allowance(dot.accumulator));
        let run_error = errors.fold(Allowance::default(), Allowance::or);
        for index in allowances.len()..allowances.len() + k {
            let allowance = product.at(index);
            allowances.push(if allowance.reach() == 0.0 { allowance } else { allowance.or(run_error) });
        }
    }
    Budget::Each(allowances.into())
}

/// `product` is the node without its hint.
pub fn read(node: &RawNode, product: MulMat) -> Result<Box<dyn Op>> {
    let ([k, m, ..], is_f32) = (node.shape(0), node.source(0).is_some_and(|a| a.ty == Type::F32));
    node.fits(is_f32 && m == k && k.is_power_of_two())?;
    Ok(Box::new(Hadamard(product)))
}

impl Op for Hadamard {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn op_params(&self) -> OpParams {
        self.0.op_params().and_integers(1, [HINT])
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { matrix() } else { signal.fill() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let node = self.0.emit(ggml, sources)?;
        ggml.set(ggml_mul_mat_set_hint, (node, HINT))?;
        Ok(node)
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let Reference { values, model } = self.0.reference(sources, result);
        Reference::new(values, move |context| with_long_runs(context, &model(context)))
    }

    fn share_read(&self, _: &[Layout]) -> f64 {
        0.0
    }
}
