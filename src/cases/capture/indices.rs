//! Sources whose values are places in another tensor.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::draft::Draft;
use crate::graph::{Graph, Kind, NodeId, RawKind};
use crate::numerics::precision::Promise;
use crate::ops::products::mul_mat_id::SKIPPED;
use crate::tensor::{Layout, Operand};

/// An op's source of indices, and what they count along.
struct Lookup {
    op: &'static str,
    indices: usize,
    /// A source, or else the result.
    table: Option<usize>,
    axis: usize,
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
    fn of(op: &str) -> Option<&'static Self> {
        LOOKUPS.iter().find(|lookup| lookup.op == op)
    }
}

/// Fails unless each input has its size and each index is inside its table, as references and kernels assume.
/// Returns what its expert ids need of a target.
pub fn check<'a>(graph: &Graph, bytes: impl Fn(NodeId) -> &'a [u8]) -> Result<Option<Promise>> {
    let (mut skips, mut repeats) = (false, false);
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
                let mut indices = Operand::stored(&layout, bytes(origin)).values().into_owned();
                if ["MUL_MAT_ID", "ADD_ID"].contains(&op.name()) {
                    repeats |= indices
                        .chunks(layout.ne[0])
                        .any(|ids| (1..ids.len()).any(|slot| ids[..slot].contains(&ids[slot])));
                    skips |= indices.extract_if(.., |id| *id == SKIPPED).count() > 0;
                }
                if let Some(index) = indices.iter().find(|index| !(0.0..size as f64).contains(index)) {
                    bail!("{} has the index {index}, outside its table of {size}", op.name());
                }
            }
        }
    }
    Ok(skips.then_some(Promise::SkippedExperts).or(repeats.then_some(Promise::RepeatedExperts)))
}

/// Numbers the distinct `indices` in the order of their first use, and gives them in that order.
fn renumber(indices: &mut [f64]) -> Vec<usize> {
    let (mut used, mut numbers) = (Vec::new(), HashMap::new());
    for index in indices {
        *index = *numbers.entry(*index as usize).or_insert_with(|| {
            used.push(*index as usize);
            used.len() - 1
        }) as f64;
    }
    used
}

/// Gives a lookup a new table with only the rows that it uses, in the order in which it uses them. It leaves other
/// nodes alone, and the draft to be tidied.
pub fn keep_used_rows(draft: &mut Draft, node: NodeId) -> Result<()> {
    let RawKind::Op { op, op_params, mut sources } = draft.graph.nodes[node].kind.clone() else { return Ok(()) };
    let Some(&Lookup { indices, table: Some(slot), axis, .. }) = Lookup::of(&op) else { return Ok(()) };
    let given = |slot: usize| Some((draft.graph.nodes[sources[slot]?].layout, draft.input_under(sources[slot]?)?));
    let (Some((table, table_input)), Some((ids, ids_input))) = (given(slot), given(indices)) else { return Ok(()) };
    if table.ne[axis + 1..].iter().any(|size| *size > 1) || ids.elements() == 0 {
        return Ok(());
    }
    let mut numbers = Operand::stored(&ids, &draft.bytes[ids_input]).values().into_owned();
    if numbers.contains(&SKIPPED) {
        return Ok(());
    }
    let (used, mut ne) = (renumber(&mut numbers), table.ne);
    ne[axis] = 1;
    let row = |row: &usize| Layout { ne, offset: table.offset + row * table.nb[axis], ..table };
    let rows = used.iter().map(|used| row(used).gather(&draft.bytes[table_input])).collect::<Vec<_>>().concat();
    ne[axis] = used.len();
    let (table, ids) = (Layout::contiguous(table.ty, ne)?, Layout::contiguous(ids.ty, ids.ne)?);
    let mut bytes = vec![0; ids.end()];
    ids.ty.encode(&numbers, &mut bytes);

    let (is_written, storage) = (draft.overwritten(node) == sources[slot], draft.push_like(table_input, table, rows));
    (sources[slot], sources[indices]) = (Some(storage), Some(draft.push_like(ids_input, ids, bytes)));
    let entry = &mut draft.graph.nodes[node];
    entry.kind = RawKind::Op { op, op_params, sources };
    if is_written {
        (entry.layout, entry.storage) = (table, storage);
    }
    Ok(())
}

/// The indices into a table of embeddings are the prompt, so no GET_ROWS from a matrix keeps its own.
pub fn without_token_ids(mut draft: Draft) -> Result<Draft> {
    let nodes = draft.bytes.len();
    for node in 0..nodes {
        if matches!(&draft.graph.nodes[node].kind, RawKind::Op { op, .. } if op == "GET_ROWS") {
            keep_used_rows(&mut draft, node)?;
        }
    }
    Ok(if draft.bytes.len() > nodes { draft.tidied() } else { draft })
}
