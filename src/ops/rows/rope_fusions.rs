//! The way of attention's keys into the cache, which backends fuse into one kernel: a weighted RMS_NORM,
//! ROPE, and SET_ROWS with one row for all heads of a token.

use anyhow::{Result, ensure};

use super::norm::{Kind, Norm};
use super::views;
use crate::graph::inputs::{Fill, indices};
use crate::graph::{Graph, NodeId, Params};
use crate::ops::Definition;
use crate::ops::attention::rope::{Angles, Rope};
use crate::ops::elementwise::binary::Binary;
use crate::ops::movement::set_rows::SetRows;
use crate::tensor::{Layout, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "RMS_NORM_MUL_ROPE",
        forms: &["ne=[128,4,2,1],eps=0.000001,multi_add=0,set_rows=0,broadcast=0,mode=0"],
        extras: "n_ctx=512",
        read: None,
        build: rms_norm_mul_rope,
    },
    Definition {
        name: "ROPE_SET_ROWS",
        forms: &["type=f16,type_idx=i64,ne_a=[128,4,2,1],mode=0"],
        extras: "n_ctx=512",
        read: None,
        build: rope_set_rows,
    },
];

fn rms_norm_mul_rope(params: &Params, graph: &mut Graph) -> Result<()> {
    let [width, heads, tokens, rows_per_token] = params.shape("ne")?;
    let shape = [width, heads, tokens, 1];
    let operand = |graph: &mut Graph, name, shape| graph.input(name, Type::F32, shape, Fill::uniform(-1.0, 1.0));
    let mut a = graph.input("a", Type::F32, shape, params.signal()?.fill())?;
    let weight = operand(graph, "weight", if params.flag("broadcast")? { [width, 1, 1, 1] } else { shape })?;
    if params.flag("multi_add")? {
        for name in ["b", "c"] {
            let addend = operand(graph, name, shape)?;
            a = Binary::Add.apply(graph, a, addend)?;
        }
    }
    let normalised = Norm::new(Kind::Rms, params)?.apply(graph, a)?;
    let weighted = Binary::Mul.apply(graph, normalised, weight)?;
    let rotated = Rope::apply(graph, Angles::plain(params, width)?, weighted, params.size("n_ctx")?)?;
    if params.flag("set_rows")? { store(graph, rotated, Type::F16, "i64".parse()?, rows_per_token) } else { Ok(()) }
}

fn rope_set_rows(params: &Params, graph: &mut Graph) -> Result<()> {
    let [width, heads, tokens, rows_per_token] = params.shape("ne_a")?;
    let a = graph.input("a", Type::F32, [width, heads, tokens, 1], params.signal()?.fill())?;
    let mut angles = Angles::plain(params, width)?;
    // As upstream has it, the modes with several positions also extend the context.
    if angles.sections().is_some() {
        angles = Angles { freq_scale: 1.4245, ext_factor: 0.7465, attn_factor: 1.4245, ..angles };
    }
    let rotated = Rope::apply(graph, angles, a, params.size("n_ctx")?)?;
    store(graph, rotated, params.real_type("type")?, params.ty("type_idx"), rows_per_token)
}

fn store(graph: &mut Graph, keys: NodeId, ty: Type, index_type: Type, rows_per_token: usize) -> Result<()> {
    let [width, heads, tokens, _] = graph.shape(keys);
    let height = tokens.saturating_mul(rows_per_token);
    ensure!(index_type != Type::I32 || i32::try_from(height).is_ok(), "{height} rows need indices of i64");
    // Backends look for a view here, and would not fuse across a reshape.
    let source = views::restrided(graph, keys, Layout::contiguous(Type::F32, [width * heads, tokens, 1, 1])?)?;
    let cache = graph.input("cache", ty, [width * heads, height, 1, 1], Fill::weights())?;
    let rows = graph.input("rows", index_type, [tokens, 1, 1, 1], indices::distinct(height))?;
    SetRows::apply(graph, cache, source, rows).map(drop)
}
