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
        extras: "n_ctx=512,mul=1,rope=1,set_rows_type=f16,yarn=0,truncate=1,type=f32,batches=1",
        read: None,
        build: rms_norm_mul_rope,
    },
    Definition {
        name: "ROPE_SET_ROWS",
        forms: &["type=f16,type_idx=i64,ne_a=[128,4,2,1],mode=0"],
        extras: "n_ctx=512,n_dims=0,yarn=0,truncate=1,type_a=f32",
        read: None,
        build: rope_set_rows,
    },
];

/// With `yarn`, a context of 4096 is stretched 256 times.
fn extended(params: &Params, angles: Angles) -> Result<Angles> {
    let (freq_base, freq_scale, n_ctx_orig) = (1e6, 1.0 / 256.0, 4096);
    let yarn =
        Angles { freq_base, freq_scale, n_ctx_orig, ext_factor: 1.0, attn_factor: 1.0, beta_fast: 32.0, ..angles };
    Ok(if params.flag("yarn")? { yarn } else { angles })
}

fn rms_norm_mul_rope(params: &Params, graph: &mut Graph) -> Result<()> {
    let [width, heads, tokens, rows_per_token] = params.shape("ne")?;
    let shape = [width, heads, tokens, 1];
    let operand = |graph: &mut Graph, name, shape| graph.input(name, Type::F32, shape, Fill::uniform(-1.0, 1.0));
    let whole = [width, heads, tokens, params.size("batches")?];
    let mut a = graph.input("a", params.float_type("type")?, whole, params.signal()?.fill())?;
    let weight_shape = if params.flag("broadcast")? { [width, 1, 1, 1] } else { shape };
    let weight = params.flag("mul")?.then(|| operand(graph, "weight", weight_shape)).transpose()?;
    if params.flag("multi_add")? {
        for name in ["b", "c"] {
            let addend = operand(graph, name, shape)?;
            a = Binary::Add.apply(graph, a, addend)?;
        }
    }
    a = Norm::new(Kind::Rms, params)?.apply(graph, a)?;
    if let Some(weight) = weight {
        a = Binary::Mul.apply(graph, a, weight)?;
    }
    if params.flag("rope")? {
        a = Rope::apply(graph, extended(params, Angles::plain(params, width)?)?, a, params.size("n_ctx")?)?;
    }
    if params.flag("set_rows")? {
        store(graph, a, params.real_type("set_rows_type")?, "i64".parse()?, rows_per_token)?;
    }
    Ok(())
}

fn rope_set_rows(params: &Params, graph: &mut Graph) -> Result<()> {
    let [width, heads, tokens, rows_per_token] = params.shape("ne_a")?;
    let a = graph.input("a", params.float_type("type_a")?, [width, heads, tokens, 1], params.signal()?.fill())?;
    let channels = Some(params.size("n_dims")?).filter(|channels| *channels > 0).unwrap_or(width);
    let mut angles = Angles::plain(params, channels)?;
    // As upstream has it, the modes with several positions also extend the context.
    if angles.sections().is_some() {
        angles = Angles { freq_scale: 1.4245, ext_factor: 0.7465, attn_factor: 1.4245, ..angles };
    }
    let rotated = Rope::apply(graph, extended(params, angles)?, a, params.size("n_ctx")?)?;
    store(graph, rotated, params.real_type("type")?, params.ty("type_idx"), rows_per_token)
}

fn store(graph: &mut Graph, keys: NodeId, ty: Type, index_type: Type, rows_per_token: usize) -> Result<()> {
    let [width, heads, tokens, _] = graph.shape(keys);
    let height = tokens.saturating_mul(rows_per_token);
    ensure!(index_type != Type::I32 || i32::try_from(height).is_ok(), "{height} rows need indices of i64");
    // Backends look for a view here, and would not fuse across a reshape.
    let source =
        views::restrided(graph, keys, Layout::contiguous(graph.layout(keys).ty, [width * heads, tokens, 1, 1])?)?;
    let cache = graph.input("cache", ty, [width * heads, height, 1, 1], Fill::weights())?;
    let rows = graph.input("rows", index_type, [tokens, 1, 1, 1], indices::distinct(height))?;
    SetRows::apply(graph, cache, source, rows).map(drop)
}
