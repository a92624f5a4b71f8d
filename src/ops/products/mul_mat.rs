//! MUL_MAT: `result[i, j] = Σ_k a[k, i] · b[k, j]`, with the matrices of `a` shared by consecutive ones of `b`.

use anyhow::{Result, ensure};

use super::hadamard;
use super::product::{self, Pair};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::precision::Requests;
use crate::ops::Definition;
use crate::ops::elementwise::binary::Binary;
use crate::tensor::{Layout, Operand, Shape, Type, check_permutation, row_index, scaled, tiles};

pub const CASES: &[Definition] = &[Definition {
    name: "MUL_MAT",
    forms: &["type_a=f32,type_b=f32,m=32,n=32,k=256,bs=[1,1],nr=[1,1],per=[0,1,2,3],k_v=0,o=1,src_overlap=0"],
    extras: "prec_acc=def,prec_src=def,m_v=0,pad=0,offset_a=0,weights=0,amax_a=1.0,abs_b=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (a, b) = operands(params, graph)?;
    graph.input_mut(graph.nodes[a].storage).constant = params.flag("weights")?;
    let op = MulMat { requests: params.requests()? };
    let mut sum = op.apply(graph, a, b)?;
    for _ in 1..params.count("o")? {
        let again = op.apply(graph, a, b)?;
        sum = Binary::Add.apply(graph, sum, again)?;
    }
    Ok(())
}

fn operands(params: &Params, graph: &mut Graph) -> Result<(NodeId, NodeId)> {
    let (type_a, type_b, signal) = (params.real_type("type_a")?, params.float_type("type_b")?, params.signal()?);
    let [m, n, k, stored_k] = params.sizes(["m", "n", "k", "k_v"])?;
    let ([batch2, batch3], [repeat2, repeat3]) = (params.list("bs")?, params.list("nr")?);
    let shape_a = [k, m, batch2, batch3];
    let shape_b = scaled([k, n, batch2, batch3], [1, 1, repeat2, repeat3]);
    let axes = params.shape("per")?;
    check_permutation(axes)?;

    let (mut fill_a, mut fill_b) = (signal.weights(), product::activations(signal, type_a));
    let (gain, is_rectified) = (f64::from(params.real("amax_a")), params.flag("abs_b")?);
    if gain != 1.0 {
        fill_a = fill_a.then(move |_, values| values.iter_mut().for_each(|value| *value *= gain));
    }
    if is_rectified {
        fill_b = fill_b.then(|_, values| values.iter_mut().for_each(|value| *value = value.abs()));
    }
    let is_placed = params.sizes(["m_v", "pad", "offset_a"])? != [0; 3];
    ensure!(!is_placed || axes == [0, 1, 2, 3], "`m_v`, `pad` and `offset_a` do not go with `per`");

    if params.flag("src_overlap")? {
        ensure!(
            !(is_placed || is_rectified || gain != 1.0 || params.flag("weights")?),
            "with `src_overlap`, no parameter can concern one operand alone"
        );
        ensure!(
            type_a == type_b && stored_k == 0 && axes == [0, 1, 2, 3],
            "`src_overlap` needs equal types, and no `k_v` or `per`"
        );
        let both = graph.input("a and b", type_a, [2 * k, m.max(n), shape_b[2], shape_b[3]], signal.fill())?;
        return Ok((graph.window(both, shape_a, 0)?, graph.window(both, shape_b, type_a.bytes_for(k))?));
    }
    ensure!(
        stored_k == 0 || (stored_k >= k && axes == [0, 1, 2, 3]),
        "`k_v` must be 0, or at least `k` and without `per`"
    );
    let operand = |graph: &mut Graph, name, ty, shape: Shape, fill| {
        let stored = axes.map(|axis| shape[axis]);
        let whole = [stored[0].max(stored_k), stored[1], stored[2], stored[3]];
        let input = graph.input_within(name, ty, stored, whole, fill)?;
        graph.permute(input, axes)
    };
    let a = if is_placed {
        placed_weights(params, graph, shape_a, fill_a)?
    } else {
        operand(graph, "a", type_a, shape_a, fill_a)?
    };
    Ok((a, operand(graph, "b", type_b, shape_b, fill_b)?))
}

/// Matrices that are stored with `m_v` rows and then `pad` bytes, from byte `offset_a` on.
fn placed_weights(params: &Params, graph: &mut Graph, shape: Shape, fill: Fill) -> Result<NodeId> {
    let (ty, [k, m, batch2, batch3]) = (params.ty("type_a"), shape);
    let [stored_k, stored_m, pad, offset] = params.sizes(["k_v", "m_v", "pad", "offset_a"])?;
    ensure!(stored_m >= m || (stored_m, pad) == (0, 0), "`m_v` must be at least `m`, or 0 and without `pad`");
    let rows = stored_m.max(m);
    let stored = graph.input("a", ty, [k.max(stored_k), rows + usize::from(pad > 0), batch2, batch3], fill)?;
    let [_, row, _, batch] = graph.layout(stored).nb;
    ensure!(pad < row, "`pad` must be less than a row");
    let view = graph.strided(stored, shape, [row, rows * row + pad, batch], offset)?;
    graph.layout(view).check().map(|()| view)
}

#[derive(Clone, Copy)]
pub struct MulMat {
    pub requests: Requests,
}

impl MulMat {
    pub fn apply(self, graph: &mut Graph, a: NodeId, b: NodeId) -> Result<NodeId> {
        let ([_, m, ..], [_, n, batch2, batch3]) = (graph.shape(a), graph.shape(b));
        graph.apply(self, &[a, b], Type::F32, [m, n, batch2, batch3])
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a, b] = node.all()?;
    node.fits(product::can_multiply(a, b) && tiles([1, 1, a.ne[2], a.ne[3]], b.ne))?;
    node.gives(Type::F32, [a.ne[1], b.ne[1], b.ne[2], b.ne[3]])?;
    let op = MulMat { requests: product::requests(node) };
    if node.integers(1) == [hadamard::HINT] { hadamard::read(node, op) } else { Ok(Box::new(op)) }
}

impl Op for MulMat {
    fn name(&self) -> &'static str {
        "MUL_MAT"
    }

    fn op_params(&self) -> OpParams {
        product::op_params(self.requests)
    }

    fn fill(&self, slot: usize, node: &RawNode, signal: Signal) -> Fill {
        if slot == 0 {
            signal.weights()
        } else {
            product::activations(signal, node.source(0).map_or(Type::F32, |a| a.ty))
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let node = ggml.node(ggml_mul_mat, (sources[0], sources[1]))?;
        product::request_precision(ggml, node, self.requests, Some(ggml_mul_mat_set_prec))
    }

    fn flops(&self, sources: &[Layout], result: &Layout) -> f64 {
        2.0 * sources[0].ne[0] as f64 * result.elements() as f64
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (a, b) = (sources[0].shape(), sources[1].shape());
        let pair = |row| {
            let [_, i2, i3] = row_index(b, row);
            Some(Pair { matrix: i3 / (b[3] / a[3]) * a[2] + i2 / (b[2] / a[2]), activations: row })
        };
        product::reference(sources, (0..result.rows()).map(pair).collect(), self.requests)
    }
}
