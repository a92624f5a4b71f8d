//! OUT_PROD: `result[i, j] = Σ_k a[i, k] · b[j, k]`, with the matrices of `a` shared by consecutive ones of `b`.

use anyhow::Result;

use super::mul_mat::MulMat;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Context, Graph, Op, Params, RawNode, Reference};
use crate::numerics::precision::Requests;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type, scaled, tiles};

pub const CASES: &[Definition] = &[Definition {
    name: "OUT_PROD",
    forms: &["type_a=f32,type_b=f32,m=256,n=16,k=16,bs=[1,1],nr=[1,1],trans_b=0"],
    extras: "v=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let ([m, n, k], signal) = (params.sizes(["m", "n", "k"])?, params.signal()?);
    let ([batch2, batch3], [repeat2, repeat3]) = (params.list("bs")?, params.list("nr")?);
    let shape_b = scaled([n, k, batch2, batch3], [1, 1, repeat2, repeat3]);
    let axes = if params.flag("trans_b")? { [1, 0, 2, 3] } else { [0, 1, 2, 3] };
    // With `v=1` both operands are corners of larger tensors.
    let growth = if params.flag("v")? { [2, 2, 2, 1] } else { [1; 4] };
    let mut operand = |name, ty, shape, fill| graph.input_within(name, ty, shape, scaled(shape, growth), fill);
    let a = operand("a", params.real_type("type_a")?, [m, k, batch2, batch3], signal.weights())?;
    let stored_b = operand("b", params.float_type("type_b")?, axes.map(|axis| shape_b[axis]), signal.fill())?;
    let b = graph.permute(stored_b, axes)?;
    graph.apply(OutProd, &[a, b], Type::F32, [m, n, shape_b[2], shape_b[3]]).map(drop)
}

/// An operand with its first two axes exchanged, as MUL_MAT takes it.
struct Transposed {
    layout: Layout,
    values: Vec<f64>,
}

impl Transposed {
    fn new(operand: &Operand) -> Self {
        let ([width, height, ne2, ne3], stored) = (operand.shape(), operand.values());
        let matrices = stored.chunks(width * height);
        let columns = matrices.flat_map(|matrix| (0..width).map(move |column| matrix[column..].iter().step_by(width)));
        // The blocks of a quantised operand lie across the sums, so a kernel can only decode them first.
        let ty = if operand.ty().float().is_some() { operand.ty() } else { Type::F32 };
        let layout = Layout::contiguous(ty, [height, width, ne2, ne3]).expect("it is as large as the operand");
        Self { layout, values: columns.flatten().copied().collect() }
    }

    fn operand(&self) -> Operand<'_> {
        Operand::computed(&self.layout, &self.values)
    }
}

struct OutProd;

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a, b] = node.all()?;
    node.fits(
        !a.ty.is_integer() && b.ty.float().is_some() && a.ne[1] == b.ne[1] && tiles([1, 1, a.ne[2], a.ne[3]], b.ne),
    )?;
    node.gives(Type::F32, [a.ne[0], b.ne[0], b.ne[2], b.ne[3]])?;
    Ok(Box::new(OutProd))
}

impl Op for OutProd {
    fn name(&self) -> &'static str {
        "OUT_PROD"
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { signal.weights() } else { signal.fill() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_out_prod, (sources[0], sources[1]))
    }

    fn flops(&self, sources: &[Layout], result: &Layout) -> f64 {
        2.0 * sources[0].ne[1] as f64 * result.elements() as f64
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let transposed = [Transposed::new(&sources[0]), Transposed::new(&sources[1])];
        let product = MulMat { requests: Requests::default() };
        let Reference { values, model } = product.reference(&transposed.each_ref().map(Transposed::operand), result);
        Reference::new(values, move |context| {
            model(&Context { sources: &transposed.each_ref().map(Transposed::operand), ..*context })
        })
    }
}
