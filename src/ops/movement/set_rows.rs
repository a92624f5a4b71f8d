//! SET_ROWS: `table[.., rows[r, i2, i3], i2, i3] = source[.., r, i2, i3]`, converted to the table's type.
//! `rows` repeats along axes 2 and 3, and all other rows of the table stay as they were.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices};
use crate::graph::{Context, Graph, NodeId, Op, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Allowances, Budget};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type, row_index, row_number, scaled, tiles};

pub const CASES: &[Definition] = &[Definition {
    name: "SET_ROWS",
    forms: &["type_src=f32,type_dst=f32,type_idx=i64,ne=[256,5,1,1],nr23=[1,1],r=2,v=0"],
    extras: "",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (shape, [repeat2, repeat3], count) = (params.shape("ne")?, params.list("nr23")?, params.size("r")?);
    ensure!(count <= shape[1], "`r` is larger than the table");
    let whole @ [width, _, batch2, batch3] = scaled(shape, [1, 1, repeat2, repeat3]);
    // An input is never empty, so half of one row is a view of that row.
    let takes_none = params.flag("v")? && count == 1;
    let taken = if params.flag("v")? && !takes_none { count / 2 } else { count };

    let table = graph.input("table", params.real_type("type_dst")?, whole, Fill::weights())?;
    let (ty, fill) = (params.float_type("type_src")?, params.signal()?.fill());
    let source =
        graph.input_within("source", ty, [width, taken, batch2, batch3], [width, count, batch2, batch3], fill)?;
    let (ty, fill) = (params.ty("type_idx"), indices::distinct(shape[1]));
    let rows = graph.input_within("rows", ty, [taken, shape[2], shape[3], 1], [count, shape[2], shape[3], 1], fill)?;
    let [source, rows] = if takes_none { [graph.emptied(source, 1), graph.emptied(rows, 0)] } else { [source, rows] };
    SetRows::apply(graph, table, source, rows).map(drop)
}

fn is_index(ty: Type) -> bool {
    matches!(ty.name(), "i32" | "i64")
}

/// Its sources are the new rows, their numbers, and the table.
pub struct SetRows;

impl SetRows {
    pub fn apply(graph: &mut Graph, table: NodeId, source: NodeId, rows: NodeId) -> Result<NodeId> {
        ensure!(is_index(graph.layout(rows).ty), "`type_idx` must be i32 or i64");
        Ok(graph.apply_onto(Self, &[source, rows, table], table))
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [source, rows, table] = node.all()?;
    let ([width, count, ne2, ne3], [_, period2, period3, _]) = (source.ne, rows.ne);
    node.fits(source.ty.float().is_some() && is_index(rows.ty) && !table.ty.is_integer() && table.elements() > 0)?;
    node.fits(table.ne == [width, table.ne[1], ne2, ne3] && count <= table.ne[1])?;
    node.fits(rows.ne == [count, period2, period3, 1] && tiles([1, 1, period2, period3], table.ne))?;
    node.gives(table.ty, table.ne)?;
    Ok(Box::new(SetRows))
}

impl Op for SetRows {
    fn name(&self) -> &'static str {
        "SET_ROWS"
    }

    fn destination(&self) -> Option<usize> {
        Some(2)
    }

    fn fill(&self, slot: usize, node: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 => signal.fill(),
            1 => indices::distinct(node.result.ne[1]),
            _ => Fill::weights(),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_set_rows, (sources[2], sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        if sources[0].layout().elements() == 0 {
            return Reference::new(sources[2].values().into_owned(), |_| Budget::Exact);
        }
        let (source, rows, width) = (&sources[0], sources[1].values(), result.ne[0]);
        let ([count, period2, period3, _], written) = (sources[1].shape(), convert::whole(source, result.ty));
        let start_of = |row| {
            let [r, i2, i3] = row_index(source.shape(), row);
            let target = rows[(i3 % period3 * period2 + i2 % period2) * count + r] as usize;
            row_number(result.ne, [target, i2, i3]) * width
        };
        let starts: Vec<usize> = (0..written.values.len() / width).map(start_of).collect();

        let values = scatter(sources[2].values().into_owned(), &written.values, &starts);
        Reference::new(values, move |context| match (written.model)(&Context { result: &written.values, ..*context }) {
            Budget::Each(Allowances::Bounds(bounds)) => {
                Budget::Each(Allowances::Bounds(scatter(vec![0.0; context.result.len()], &bounds, &starts)))
            }
            Budget::Each(Allowances::Whole(whole)) => {
                Budget::Each(scatter(vec![Allowance::default(); context.result.len()], &whole, &starts).into())
            }
            exact => exact,
        })
    }
}

fn scatter<T: Copy>(mut table: Vec<T>, rows: &[T], starts: &[usize]) -> Vec<T> {
    for (row, &start) in rows.chunks(rows.len() / starts.len()).zip(starts) {
        table[start..][..row.len()].copy_from_slice(row);
    }
    table
}
