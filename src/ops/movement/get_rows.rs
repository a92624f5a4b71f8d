//! GET_ROWS: `result[.., r, i2, i3] = table[.., rows[r, i2, i3], i2, i3]`, decoded to f32.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices};
use crate::graph::{Graph, NodeId, Op, Params, RawNode, Reference};
use crate::numerics::budget::Budget;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "GET_ROWS",
    forms: &["type=f32,n=256,m=5,r=4,be1=1,be2=1,v=0"],
    extras: "vs0=0,offset_cols=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let ty = params.ty("type");
    let [width, height, count, batch1, batch2] = params.sizes(["n", "m", "r", "be1", "be2"])?;
    // With `vs0`, the table is the far corner of a larger one.
    let (rows_before, columns_before) = (3 * usize::from(params.flag("vs0")?), params.size("offset_cols")?);
    ensure!(rows_before > 0 || columns_before == 0, "`offset_cols` needs `vs0`");
    let whole = [columns_before + width, rows_before + height, batch1, batch2];
    let mut table = graph.input("table", ty, whole, convert::source_fill(params.signal()?, ty))?;
    if rows_before > 0 {
        let offset = rows_before * graph.layout(table).nb[1] + ty.bytes_for(columns_before);
        table = graph.window(table, [width, height, batch1, batch2], offset)?;
    }
    let taken = if params.flag("v")? { count / 2 } else { count };
    let rows = graph.input_within(
        "rows",
        Type::I32,
        [taken, batch1, batch2, 1],
        [count, batch1, batch2, 1],
        indices::any(height),
    )?;
    GetRows::apply(graph, table, rows).map(drop)
}

fn result_type(table: Type) -> Type {
    if table == Type::I32 { Type::I32 } else { Type::F32 }
}

pub struct GetRows;

impl GetRows {
    pub fn apply(graph: &mut Graph, table: NodeId, rows: NodeId) -> Result<NodeId> {
        let (table_layout, [count, batch1, batch2, _]) = (graph.layout(table), graph.shape(rows));

        graph.apply(Self, &[table, rows], result_type(table_layout.ty), [table_layout.ne[0], count, batch1, batch2])
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [table, rows] = node.all()?;
    let [count, batch1, batch2, batch3] = rows.ne;
    node.fits(rows.ty == Type::I32 && batch3 == 1 && table.ne[2..] == [batch1, batch2])?;
    node.gives(result_type(table.ty), [table.ne[0], count, batch1, batch2])?;
    Ok(Box::new(GetRows))
}

impl Op for GetRows {
    fn name(&self) -> &'static str {
        "GET_ROWS"
    }

    fn fill(&self, slot: usize, node: &RawNode, signal: Signal) -> Fill {
        match node.source(0) {
            Some(table) if slot == 0 => convert::source_fill(signal, table.ty),
            _ => indices::any(node.shape(0)[1]),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_get_rows, (sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let ([width, height, ..], count) = (sources[0].shape(), result.ne[1]);
        let in_table = |(position, row): (usize, &f64)| position / count * height + *row as usize;
        let rows: Vec<usize> = sources[1].values().iter().enumerate().map(in_table).collect();
        let mut values = vec![0.0; result.elements()];
        rows.iter().zip(values.chunks_mut(width)).for_each(|(&row, values)| sources[0].read_rows(row, values));

        let Reference { values, model } = convert::reference(values, sources[0].ty(), result.ty);
        Reference::new(values, move |context| match context.budgets[0] {
            // A computed table is of a float type, which widens exactly.
            Budget::Each(table) => {
                rows.iter().flat_map(|row| row * width..(row + 1) * width).map(|index| table.at(index)).collect()
            }
            _ => model(context),
        })
    }
}
