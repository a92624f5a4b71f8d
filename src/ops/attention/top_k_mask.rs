//! The choice of the keys of sparse attention.
//!
//! TOP_K_MASK keeps the cells of a mask that a row has picked, and its extra cells, and sets the others to -Inf. A pick
//! is a cell, or a block of cells. One whose score is not above -Inf does not count, nor does any position out of range.
//! TOPK_QSA ranks cells by the score of their block plus the mask.

use anyhow::{Result, ensure};

use super::masks;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices};
use crate::graph::{Graph, Op, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget};
use crate::ops::Definition;
use crate::ops::elementwise::binary::Binary;
use crate::ops::movement::cont::Cont;
use crate::ops::movement::cpy::Cpy;
use crate::ops::movement::get_rows::GetRows;
use crate::ops::rows::sort::Sort;
use crate::tensor::{Layout, Operand, Type, row_index, row_number, tiles};

pub const CASES: &[Definition] = &[
    Definition {
        name: "TOP_K_MASK",
        forms: &["type=f16,n_kv=256,n_blk=4,n_pick=64,n_top=16,n_extra=3,score=1,nb=8,nh=1,ns=1,real=0"],
        extras: "one_mask_row=0",
        read: Some(read),
        build,
    },
    Definition {
        name: "TOPK_QSA",
        forms: &["n_blocks=64,n_kv=256,n_tps=2,n_stream=1,width=200,tied=0"],
        extras: "",
        read: None,
        build: build_ranking,
    },
];

/// Positions below `limit`, and a few just out of range.
fn stray_positions(limit: usize) -> Fill {
    indices::any(limit + 2).then(|_, values| values.iter_mut().for_each(|value| *value -= 1.0))
}

fn scores(all_live: bool) -> Fill {
    Fill::uniform(-1.0, 1.0).then(move |_, values| {
        values.iter_mut().filter(|value| !all_live && **value < -0.5).for_each(|value| *value = f64::NEG_INFINITY);
    })
}

/// With `real`, blocks are runs of cells, the extra cells are the last, and every pick counts, as in a model.
fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let [cells, block, candidates, top, extra, rows, heads, streams] =
        params.sizes(["n_kv", "n_blk", "n_pick", "n_top", "n_extra", "nb", "nh", "ns"])?;
    let (ty, real) = (params.ty("type"), params.flag("real")?);
    ensure!([Type::F16, Type::F32].contains(&ty), "`type` must be f16 or f32");
    ensure!(cells.max(candidates) < 1 << 31, "`n_kv` and `n_pick` must be below 2^31");
    let op = TopKMask { has: [params.flag("score")?, block > 0, extra > 0] };
    let per_row = |width| [width, rows, heads, streams];

    let mask_shape = if params.flag("one_mask_row")? { [cells, 1, 1, 1] } else { [cells, rows, 1, streams] };
    let picks = if real { indices::any(candidates) } else { stray_positions(candidates) };
    let mut sources = vec![
        graph.input("mask", ty, mask_shape, masks::patchwork(true))?,
        graph.input("picks", Type::I32, per_row(top), picks)?,
    ];
    if op.has[SCORES] {
        sources.push(graph.input("scores", Type::F32, per_row(candidates), scores(real))?);
    }
    let cells_from = |first: fn(usize, usize, usize) -> usize| {
        let runs = Fill::rows(move |row, values| {
            let first = first(row.index[0], values.len(), cells);
            values.iter_mut().zip(first..).for_each(|(value, cell)| *value = cell.min(cells) as f64);
        });
        if real { runs } else { stray_positions(cells) }
    };
    if op.has[BLOCKS] {
        sources.push(graph.input(
            "blocks",
            Type::I32,
            [block, candidates, 1, 1],
            cells_from(|row, len, _| row * len),
        )?);
    }
    if op.has[EXTRA] {
        sources.push(graph.input(
            "extra",
            Type::I32,
            per_row(extra),
            cells_from(|_, len, cells| cells.saturating_sub(len)),
        )?);
    }
    graph.apply(op, &sources, ty, per_row(cells)).map(drop)
}

/// Scores are multiples of 1/256 and the mask holds whole numbers, so that their sums are exact and rank in one way.
/// With `tied`, the mask is zero and blocks are runs of cells.
fn build_ranking(params: &Params, graph: &mut Graph) -> Result<()> {
    let ([blocks, cells, tokens, streams], tied) =
        (params.sizes(["n_blocks", "n_kv", "n_tps", "n_stream"])?, params.flag("tied")?);
    ensure!(blocks.max(cells) < 1 << 31, "`n_blocks` and `n_kv` must be below 2^31");
    let by_cell = |value: fn(usize, usize, usize) -> usize| {
        Fill::rows(move |_, values| {
            values.iter_mut().zip(0..).for_each(|(at, cell)| *at = value(cell, cells, blocks) as f64)
        })
    };
    let fill = indices::any(128).then(|_, values| values.iter_mut().for_each(|value| *value /= 256.0));
    let scores = graph.input("scores", Type::F32, [blocks, tokens, streams, 1], fill)?;
    let fill = if tied { by_cell(|cell, cells, blocks| cell * blocks / cells) } else { indices::any(blocks) };
    let owners = graph.input("blocks", Type::I32, [cells, streams, 1, 1], fill)?;
    let fill = if tied { Fill::uniform(0.0, 0.0) } else { by_cell(|cell, _, _| cell % 2048) };
    let mask = graph.input("mask", Type::F16, [cells, tokens, streams, 1], fill)?;

    let transposed =
        |graph: &mut Graph, node| graph.permute(node, [1, 0, 2, 3]).and_then(|view| Cont::apply(graph, view));
    let table = transposed(graph, scores)?;
    let of_cells = GetRows::apply(graph, table, owners).and_then(|rows| transposed(graph, rows))?;
    let widened = graph.apply(Cpy::Cast(Type::F32), &[mask], Type::F32, graph.shape(mask))?;
    let biases = graph.reshape(widened, graph.shape(mask))?;
    let keys = Binary::Add.apply(graph, of_cells, biases)?;
    Sort::Top(params.size("width")?).apply(graph, keys).map(drop)
}

/// The optional sources, which follow the mask and the picks.
const SCORES: usize = 0;
const BLOCKS: usize = 1;
const EXTRA: usize = 2;

#[derive(Clone, Copy)]
struct TopKMask {
    has: [bool; 3],
}

impl TopKMask {
    fn optional<T: Copy>(self, sources: &[T]) -> [Option<T>; 3] {
        let mut given = sources[2..].iter().copied();
        self.has.map(|has| if has { given.next() } else { None })
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([mask, picks], optional @ [scores, blocks, extra]) = node.with_optional()?;
    let [_, ne1, ne2, ne3] = picks.ne;
    let has_rows = |source: Layout, ty| source.ty == ty && source.ne[1..] == [ne1, ne2, ne3];
    node.fits(picks.ty == Type::I32 && tiles(mask.ne, [mask.ne[0], ne1, ne2, ne3]))?;
    node.fits(
        scores.is_none_or(|scores| has_rows(scores, Type::F32)) && extra.is_none_or(|extra| has_rows(extra, Type::I32)),
    )?;
    node.fits(blocks.is_none_or(|blocks| {
        blocks.ty == Type::I32 && blocks.ne[2..] == [1, 1] && scores.is_none_or(|scores| scores.ne[0] == blocks.ne[1])
    }))?;
    node.maps(Layout { ne: [mask.ne[0], ne1, ne2, ne3], ..mask })?;
    Ok(Box::new(TopKMask { has: optional.map(|source| source.is_some()) }))
}

impl Op for TopKMask {
    fn name(&self) -> &'static str {
        "TOP_K_MASK"
    }

    fn slot(&self, position: usize) -> usize {
        let slots = [true, true].into_iter().chain(self.has).enumerate();
        slots.filter(|(_, has)| *has).nth(position).map_or(position, |(slot, _)| slot)
    }

    fn fill(&self, slot: usize, node: &RawNode, _: Signal) -> Fill {
        let cells = node.shape(0)[0];
        let candidates = node.source(3).map(|blocks| blocks.ne[1]).or(node.source(2).map(|scores| scores.ne[0]));
        match slot {
            0 => masks::patchwork(true),
            1 => stray_positions(candidates.unwrap_or(cells)),
            2 => scores(false),
            _ => stray_positions(cells),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let [scores, blocks, extra] = self.optional(sources);
        ggml.node(ggml_top_k_mask, (sources[0], sources[1], scores, blocks, extra))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let with_width = |source: Operand| (source.shape()[0], source.values().into_owned());
        let ([scores, blocks, extra], picks) =
            (self.optional(sources).map(|source| source.map(with_width)), with_width(sources[1]));
        let (mask_shape @ [cells, ..], mask) = (sources[0].shape(), sources[0].values());
        fn row((width, values): &(usize, Vec<f64>), number: usize) -> &[f64] {
            values.chunks(*width).nth(number).unwrap_or_default()
        }

        // For each element of the result, the element of the mask that it keeps.
        let mut origins = vec![None; result.elements()];
        for (number, origins) in origins.chunks_mut(cells).enumerate() {
            let is_live = |pick: &&f64| {
                let is_scored =
                    |scores| row(scores, number).get(**pick as usize).is_some_and(|score| *score > f64::NEG_INFINITY);
                **pick >= 0.0 && scores.as_ref().is_none_or(is_scored)
            };
            let live = row(&picks, number).iter().filter(is_live);
            let picked = live.flat_map(|pick| {
                blocks.as_ref().map_or(std::slice::from_ref(pick), |blocks| row(blocks, *pick as usize))
            });
            let kept = picked.chain(extra.iter().flat_map(|extra| row(extra, number)));
            let index = row_index(result.ne, number);
            let start = cells * row_number(mask_shape, std::array::from_fn(|axis| index[axis] % mask_shape[axis + 1]));
            for cell in kept.filter(|cell| (0.0..cells as f64).contains(cell)).map(|cell| *cell as usize) {
                origins[cell] = Some(start + cell);
            }
        }
        let values = origins.iter().map(|origin| origin.map_or(f64::NEG_INFINITY, |origin| mask[origin])).collect();
        Reference::new(values, move |context| match context.budgets[0] {
            Budget::Each(errors) => {
                origins.iter().map(|origin| origin.map_or_else(Allowance::default, |at| errors.at(at))).collect()
            }
            _ => Budget::Exact,
        })
    }
}
