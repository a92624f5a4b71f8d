//! SET_ROWS: `table[.., rows[r, i2, i3], i2, i3] = source[.., r, i2, i3]`, converted to the table's type.
//! `rows` repeats along axes 2 and 3, and all other rows of the table stay as they were.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, indices};
use crate::graph::{Context, Graph, Kind, NodeId, Op, Params, Reference};
use crate::numerics::budget::{Allowance, Allowances, Budget};
use crate::ops::Definition;
use crate::symbol;
use crate::tensor::{Layout, Operand, row_index, row_number, scaled};

pub const CASES: &[Definition] = &[Definition {
    name: "SET_ROWS",
    forms: &["type_src=f32,type_dst=f32,type_idx=i64,ne=[256,5,1,1],nr23=[1,1],r=2,v=0"],
    extras: "",
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (shape, [repeat2, repeat3], count) = (params.shape("ne")?, params.list("nr23")?, params.size("r")?);
    ensure!(count <= shape[1], "`r` is larger than the table");
    let whole @ [width, _, batch2, batch3] = scaled(shape, [1, 1, repeat2, repeat3]);
    // Our tensors are never empty, so half of one row is a view that only ggml gets.
    let takes_none = params.flag("v")? && count == 1;
    let taken = if params.flag("v")? && !takes_none { count / 2 } else { count };

    let table = graph.input("table", params.real_type("type_dst")?, whole, Fill::weights())?;
    let (ty, fill) = (params.float_type("type_src")?, params.signal()?.fill());
    let source =
        graph.input_within("source", ty, [width, taken, batch2, batch3], [width, count, batch2, batch3], fill)?;
    let (ty, fill) = (params.ty("type_idx"), indices::distinct(shape[1]));
    let rows = graph.input_within("rows", ty, [taken, shape[2], shape[3], 1], [count, shape[2], shape[3], 1], fill)?;
    if takes_none {
        check_index_type(graph, rows)?;
        let op = SetNoRows { source: graph.layout(source), rows: graph.layout(rows) };
        graph.apply_onto(op, &[table, source, rows], table);
    } else {
        SetRows::apply(graph, table, source, rows)?;
    }
    Ok(())
}

fn check_index_type(graph: &Graph, rows: NodeId) -> Result<()> {
    ensure!(matches!(graph.layout(rows).ty.name(), "i32" | "i64"), "`type_idx` must be i32 or i64");
    Ok(())
}

pub struct SetRows {
    /// The source has errors of its own, so its values may round either way.
    source_is_computed: bool,
}

impl SetRows {
    pub fn apply(graph: &mut Graph, table: NodeId, source: NodeId, rows: NodeId) -> Result<NodeId> {
        check_index_type(graph, rows)?;
        let owner = graph.nodes[source].storage;
        let source_is_computed =
            graph.nodes.iter().any(|node| node.storage == owner && matches!(node.kind, Kind::Op { .. }));
        Ok(graph.apply_onto(Self { source_is_computed }, &[table, source, rows], table))
    }
}

impl Op for SetRows {
    fn name(&self) -> &'static str {
        "SET_ROWS"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(symbol!(ggml_set_rows), (sources[0], sources[1], sources[2]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (source, rows, width) = (&sources[1], sources[2].values(), result.ne[0]);
        let [count, period2, period3, _] = sources[2].shape();
        let written = if self.source_is_computed {
            convert::inexact(source.values().into_owned(), result.ty)
        } else {
            convert::reference(source.values().into_owned(), source.ty(), result.ty)
        };
        let start_of = |row| {
            let [r, i2, i3] = row_index(source.shape(), row);
            let target = rows[(i3 % period3 * period2 + i2 % period2) * count + r] as usize;
            row_number(result.ne, [target, i2, i3]) * width
        };
        let starts: Vec<usize> = (0..written.values.len() / width).map(start_of).collect();

        let values = scatter(sources[0].values().into_owned(), &written.values, &starts);
        Reference::new(values, move |context| {
            let (sources, budgets) = (&context.sources[1..], &context.budgets[1..]);
            match (written.model)(&Context { result: &written.values, sources, budgets, ..*context }) {
                Budget::Each(Allowances::Bounds(bounds)) => {
                    Budget::Each(Allowances::Bounds(scatter(vec![0.0; context.result.len()], &bounds, &starts)))
                }
                Budget::Each(Allowances::Whole(whole)) => {
                    Budget::Each(scatter(vec![Allowance::default(); context.result.len()], &whole, &starts).into())
                }
                exact => exact,
            }
        })
    }
}

/// SET_ROWS with empty views of its source and its row numbers, which must leave the table as it was.
struct SetNoRows {
    source: Layout,
    rows: Layout,
}

impl Op for SetNoRows {
    fn name(&self) -> &'static str {
        "SET_ROWS"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let emptied = |tensor: Tensor, mut layout: Layout, axis: usize| {
            layout.ne[axis] = 0;
            let ([ne0, ne1, ne2, ne3], [_, nb1, nb2, nb3]) = (layout.ne.map(|size| size as i64), layout.nb);
            ggml.node(symbol!(ggml_view_4d), (tensor, ne0, ne1, ne2, ne3, nb1, nb2, nb3, 0usize))
        };
        let (source, rows) = (emptied(sources[1], self.source, 1)?, emptied(sources[2], self.rows, 0)?);
        ggml.node(symbol!(ggml_set_rows), (sources[0], source, rows))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        Reference::new(sources[0].values().into_owned(), |_| Budget::Exact)
    }
}

fn scatter<T: Copy>(mut table: Vec<T>, rows: &[T], starts: &[usize]) -> Vec<T> {
    for (row, &start) in rows.chunks(rows.len() / starts.len()).zip(starts) {
        table[start..][..row.len()].copy_from_slice(row);
    }
    table
}
