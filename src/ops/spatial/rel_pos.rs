//! Relative positions for attention over a square of `size` by `size` keys, split into one term for each axis.
//!
//! GET_REL_POS: `result[c, key, query] = table[c, query - key + size - 1]`, in f16.
//! ADD_REL_POS: `result[(x, y), query] = scores[(x, y), query] + across[x, query] + down[y, query]`.

use anyhow::{Result, ensure};

use super::sums::Sums;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "GET_REL_POS",
        forms: &["type=f16,channels=9,size=7"],
        extras: "v=0",
        read: Some(read_get),
        build: build_get,
    },
    Definition {
        name: "ADD_REL_POS",
        forms: &["type=f32,size=5,queries=[4,3],heads=2,inplace=0"],
        extras: "",
        read: Some(read_add),
        build: build_add,
    },
];

fn size(params: &Params) -> Result<usize> {
    let size = params.size("size")?;
    ensure!((1..=1 << 20).contains(&size), "`size` must be from 1 to 2^20");
    Ok(size)
}

fn build_get(params: &Params, graph: &mut Graph) -> Result<()> {
    let (channels, size) = (params.size("channels")?, size(params)?);
    let table = super::image(params, graph, params.float_type("type")?, [channels, 2 * size - 1, 1, 1])?;
    graph.apply(GetRelPos { size }, &[table], Type::F16, [channels, size, size, 1]).map(drop)
}

fn build_add(params: &Params, graph: &mut Graph) -> Result<()> {
    let (size, [width, height], heads) = (size(params)?, params.list("queries")?, params.size("heads")?);
    let shape = [size * size, width.saturating_mul(height), heads, 1];
    let scores = graph.input("scores", params.float_type("type")?, shape, params.signal()?.fill())?;
    let across = graph.input("across", Type::F32, [size, width, height, heads], Fill::weights())?;
    let down = graph.input("down", Type::F32, [size, width, height, heads], Fill::weights())?;
    let in_place = params.flag("inplace")?;
    graph.map(AddRelPos { in_place }, &[scores, across, down], in_place).map(drop)
}

struct GetRelPos {
    size: usize,
}

fn read_get(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([table], size) = (node.all()?, node.result.ne[1]);
    node.fits(table.ne[1..] == [2 * size - 1, 1, 1])?;
    node.gives(Type::F16, [table.ne[0], size, size, 1])?;
    Ok(Box::new(GetRelPos { size }))
}

fn read_add(node: &RawNode) -> Result<Box<dyn Op>> {
    let [scores, across, down] = node.all()?;
    node.maps(scores)?;
    node.fits(
        across.ne == down.ne && Some(scores.ne[0]) == across.ne[0].checked_pow(2) && scores.rows() == across.rows(),
    )?;
    Ok(Box::new(AddRelPos { in_place: node.integers(0) != [0] }))
}

impl Op for GetRelPos {
    fn name(&self) -> &'static str {
        "GET_REL_POS"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_get_rel_pos, (sources[0], self.size as i32, self.size as i32))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (channels, size) = (result.ne[0], self.size);
        super::movement(sources, result.ty, |table| {
            let rows = (0..size).flat_map(|query| (0..size).map(move |key| query + size - 1 - key));
            rows.flat_map(|row| &table[row * channels..][..channels]).copied().collect()
        })
    }
}

struct AddRelPos {
    in_place: bool,
}

impl Op for AddRelPos {
    fn name(&self) -> &'static str {
        "ADD_REL_POS"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.in_place.into()])
    }

    fn destination(&self) -> Option<usize> {
        self.in_place.then_some(0)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = if self.in_place { ggml_add_rel_pos_inplace } else { ggml_add_rel_pos };
        ggml.node(constructor, (sources[0], sources[1], sources[2]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let ([scores, across, down], size) = ([0, 1, 2].map(|source| sources[source].values()), sources[1].shape()[0]);
        let sums = Sums::new(result.elements(), |index, terms| {
            let (x, y, query) = (index % size, index / size % size, index / (size * size));
            terms.extend([scores[index], across[query * size + x], down[query * size + y]]);
        });
        sums.reference()
    }
}
