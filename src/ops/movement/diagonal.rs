//! DIAG makes a diagonal matrix of a row. TRI and the two DIAG_MASK ops keep one side of a matrix's diagonal.

use anyhow::{Context as _, Result, ensure};

use super::{convert, rearrange};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

const MASK_FORMS: &[&str] = &["type=f32,ne=[10,10,3,2],n_past=5"];

pub const CASES: &[Definition] = &[
    Definition {
        name: "DIAG",
        forms: &["type=f32,ne=[10,1,4,3]"],
        extras: "",
        read: Some(read_diag),
        build: build_diag,
    },
    Definition {
        name: "TRI",
        forms: &["type=f32,ne=[10,10,4,3],tri_type=0"],
        extras: "",
        read: Some(read_tri),
        build: build_tri,
    },
    Definition {
        name: "DIAG_MASK_INF",
        forms: MASK_FORMS,
        extras: "inplace=0",
        read: Some(read_mask),
        build: |params, graph| build_mask(f64::NEG_INFINITY, params, graph),
    },
    Definition {
        name: "DIAG_MASK_ZERO",
        forms: MASK_FORMS,
        extras: "inplace=0",
        read: Some(read_mask),
        build: |params, graph| build_mask(0.0, params, graph),
    },
];

fn build_diag(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, [width, rows, ne2, ne3]) = (params.float_type("type")?, params.shape("ne")?);
    ensure!(rows == 1, "the second item of `ne` must be 1");
    let a = convert::source(params, graph, "ne")?;
    graph.apply(Diag, &[a], ty, [width, width, ne2, ne3]).map(drop)
}

fn build_tri(params: &Params, graph: &mut Graph) -> Result<()> {
    let ([width, height, ..], kind) = (params.shape("ne")?, params.size("tri_type")?);
    params.float_type("type")?;
    ensure!(width == height, "the matrices of `ne` must be square");
    ensure!(kind < TRIANGLES.len(), "`tri_type` must be from 0 to 3");
    let a = convert::source(params, graph, "ne")?;
    graph.map(Tri { kind }, &[a], false).map(drop)
}

fn build_mask(filler: f64, params: &Params, graph: &mut Graph) -> Result<()> {
    params.float_type("type")?;
    let past = i32::try_from(params.size("n_past")?).ok().context("`n_past` must be below 2^31")?;
    let (a, in_place) = (convert::source(params, graph, "ne")?, params.flag("inplace")?);
    graph.map(DiagMask { filler, past }, &[a], in_place).map(drop)
}

struct Diag;

fn read_diag(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    let [width, rows, ne2, ne3] = a.ne;
    node.fits(rows == 1)?;
    node.maps(Layout { ne: [width, width, ne2, ne3], ..a })?;
    Ok(Box::new(Diag))
}

fn read_tri(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    let [kind] = node.sizes(0)?;
    node.fits(kind < TRIANGLES.len())?;
    Ok(Box::new(Tri { kind }))
}

fn read_mask(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    let [past] = node.sizes(0)?;
    Ok(Box::new(node.among([0.0, f64::NEG_INFINITY].map(|filler| DiagMask { filler, past: past as i32 }))))
}

impl Op for Diag {
    fn name(&self) -> &'static str {
        "DIAG"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_diag, (sources[0],))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let origin = |[column, row, i2, i3]: [usize; 4]| (column == row).then_some([column, 0, i2, i3]);
        rearrange::reference(&sources[0], result.ne, 0.0, origin)
    }
}

/// By `tri_type`, how the column of an element that is kept compares with its row.
const TRIANGLES: [fn(&usize, &usize) -> bool; 4] = [usize::ge, usize::gt, usize::le, usize::lt];

struct Tri {
    kind: usize,
}

impl Op for Tri {
    fn name(&self) -> &'static str {
        "TRI"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.kind as i32])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        if ggml.raw(sources[0]).ty != Type::F32.ggml_id() {
            crate::ops::needs_version_1(ggml, "TRI of other types than f32")?;
        }
        ggml.node(ggml_tri, (sources[0], self.kind as i32))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let keeps = TRIANGLES[self.kind];
        rearrange::reference(&sources[0], result.ne, 0.0, move |index| keeps(&index[0], &index[1]).then_some(index))
    }
}

/// A causal mask: row `r` keeps the columns up to `past + r`.
struct DiagMask {
    filler: f64,
    past: i32,
}

impl Op for DiagMask {
    fn name(&self) -> &'static str {
        if self.filler == 0.0 { "DIAG_MASK_ZERO" } else { "DIAG_MASK_INF" }
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.past])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = if self.filler == 0.0 { ggml_diag_mask_zero } else { ggml_diag_mask_inf };
        ggml.node(constructor, (sources[0], self.past))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let past = self.past as usize;
        let origin = move |index: [usize; 4]| (index[0] <= past + index[1]).then_some(index);
        let moved = rearrange::reference(&sources[0], result.ne, self.filler, origin);
        if self.filler == 0.0 {
            return moved;
        }
        // A kernel may add a mask, which is no copy of the bits: it loses subnormals, and perhaps the sign of zero.
        Reference::new(moved.values, |context| (0..context.result.len()).map(|at| context.budgets[0].at(at)).collect())
    }
}
