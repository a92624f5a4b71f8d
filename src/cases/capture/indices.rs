//! Sources whose values are places in another tensor.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::draft::Draft;
use crate::graph::{Graph, Kind, NodeId, RawKind};
use crate::tensor::{Layout, Operand};

/// An op's source of indices, and what they count along.
pub struct Lookup {
    op: &'static str,
    pub indices: usize,
    /// A source, or else the result.
    pub table: Option<usize>,
    pub axis: usize,
}

const LOOKUPS: [Lookup; 6] = [
    Lookup { op: "GET_ROWS", indices: 1, table: Some(0), axis: 1 },
    Lookup { op: "GET_ROWS_BACK", indices: 1, table: None, axis: 1 },
    Lookup { op: "SET_ROWS", indices: 1, table: Some(2), axis: 1 },
    Lookup { op: "MUL_MAT_ID", indices: 2, table: Some(0), axis: 2 },
    Lookup { op: "ADD_ID", indices: 2, table: Some(1), axis: 1 },
    Lookup { op: "SSM_SCAN", indices: 6, table: Some(0), axis: 3 },
];

impl Lookup {
    pub fn of(op: &str) -> Option<&'static Self> {
        LOOKUPS.iter().find(|lookup| lookup.op == op)
    }
}

/// Fails unless each input has its size and each index is inside its table, as references and kernels assume.
pub fn check<'a>(graph: &Graph, bytes: impl Fn(NodeId) -> &'a [u8]) -> Result<()> {
    for (node, _) in graph.inputs() {
        let (size, needed) = (bytes(node).len(), graph.layout(node).end());
        ensure!(size == needed, "node {node} has {size} bytes, where its type and shape need {needed}");
    }
    for (node, op, sources) in graph.ops() {
        let Some(lookup) = Lookup::of(op.name()) else { continue };
        let size = graph.shape(lookup.table.map_or(node, |table| sources[table]))[lookup.axis];
        let (layout, mut origin) = (graph.layout(sources[lookup.indices]), sources[lookup.indices]);
        while let Kind::View { of, .. } = graph.nodes[origin].kind {
            origin = of;
        }
        match &graph.nodes[origin].kind {
            Kind::Op { op: maker, sources } => ensure!(
                ["ARGSORT", "TOP_K", "ARGMAX"].contains(&maker.name()) && graph.shape(sources[0])[0] <= size,
                "the indices that {} computes may be outside the table of {}",
                maker.name(),
                op.name()
            ),
            _ if layout.elements() == 0 => {}
            _ => {
                let indices = Operand::stored(&layout, bytes(origin));
                if let Some(index) = indices.values().iter().find(|index| !(0.0..size as f64).contains(index)) {
                    bail!("{} has the index {index}, outside its table of {size}", op.name());
                }
            }
        }
    }
    Ok(())
}

/// Numbers the distinct `indices` in the order of their first use, and gives them in that order.
pub fn renumber(indices: &mut [f64]) -> Vec<usize> {
    let (mut used, mut numbers) = (Vec::new(), HashMap::new());
    for index in indices {
        *index = *numbers.entry(*index as usize).or_insert_with(|| {
            used.push(*index as usize);
            used.len() - 1
        }) as f64;
    }
    used
}

/// The indices into a table of embeddings are the prompt. So each lookup in a matrix keeps only the rows that it
/// takes, in the order in which it takes them.
pub fn without_token_ids(mut draft: Draft) -> Result<Draft> {
    let nodes = draft.bytes.len();
    for node in 0..nodes {
        let RawKind::Op { op, op_params, sources } = draft.graph.nodes[node].kind.clone() else { continue };
        let ("GET_ROWS", &[Some(table), Some(ids)]) = (op.as_str(), &sources[..]) else { continue };
        let (Some(table_input), Some(ids_input)) = (draft.input_under(table), draft.input_under(ids)) else { continue };
        let [table, ids] = [table, ids].map(|node| draft.graph.nodes[node].layout);
        if table.rows() != table.ne[1] {
            continue;
        }
        let mut numbers = Operand::stored(&ids, &draft.bytes[ids_input]).values().into_owned();
        let used = renumber(&mut numbers);
        let spans = used.iter().flat_map(|&row| table.row_spans(row));
        let rows = spans.map(|span| &draft.bytes[table_input][span]).collect::<Vec<_>>().concat();
        let table = Layout::contiguous(table.ty, [table.ne[0], used.len(), 1, 1])?;
        let ids = Layout::contiguous(ids.ty, ids.ne)?;
        let mut bytes = vec![0; ids.end()];
        ids.ty.encode(&numbers, &mut bytes);
        let sources = [draft.push_like(table_input, table, rows), draft.push_like(ids_input, ids, bytes)];
        draft.graph.nodes[node].kind = RawKind::Op { op, op_params, sources: sources.map(Some).to_vec() };
    }
    Ok(if draft.bytes.len() > nodes { draft.tidied() } else { draft })
}
