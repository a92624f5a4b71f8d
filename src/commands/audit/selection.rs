//! The parts of a node's tensors that are read: the rows that its indices name, and a sample of a large product.

use anyhow::Result;

use super::sampling::Quota;
use crate::backends::program::{Call, GraphInfo, Pick};
use crate::ops::products::mul_mat_id::SKIPPED;

/// An op that touches only some rows of a table: the slots of the table and of the indices, and the axis they count on.
const INDEXED: [(&str, usize, usize, usize); 4] =
    [("GET_ROWS", 0, 1, 1), ("SET_ROWS", 2, 1, 1), ("MUL_MAT_ID", 0, 2, 2), ("ADD_ID", 1, 2, 1)];

/// Smaller tables are read whole.
const SMALL_TABLE: usize = 1 << 18;

#[derive(Default)]
pub struct Selection {
    /// Each with its slot.
    sources: Vec<(usize, Pick)>,
    pub result: Vec<Pick>,
    /// The rows that the node writes, if not all.
    pub written: Vec<Pick>,
    /// The slot of the indices, and their values within the picked rows.
    pub renumbered: Option<(usize, Vec<f64>)>,
    /// Whether an index is outside its table, where ggml defines no result.
    pub has_bad_index: bool,
    /// The share of the result that a sample holds.
    pub sampled: Option<f64>,
}

/// A node's sources by slot. Older builds leave the table of SET_ROWS out, for which the node itself stands.
pub fn slots(graph: &GraphInfo, node: usize) -> Vec<Option<usize>> {
    let mut slots = graph.tensors[node].sources.clone();
    if graph.tensors[node].op == "SET_ROWS" && slots.len() == 2 {
        slots.push(Some(node));
    }
    slots
}

impl Selection {
    /// `earlier` are nodes that are judged with this one and have not run yet, so their results cannot be read.
    pub fn of(call: &mut Call, node: usize, earlier: &[usize]) -> Result<Self> {
        let graph = call.graph.clone();
        let (op, slots) = (graph.tensors[node].op.as_str(), slots(&graph, node));
        let Some(&(_, table_slot, index_slot, axis)) = INDEXED.iter().find(|(name, ..)| *name == op) else {
            return Ok(Self::default());
        };
        let is_ready = |tensor: &usize| graph.producer(*tensor).is_none_or(|producer| !earlier.contains(&producer));
        let ready = |slot: usize| slots.get(slot).copied().flatten().filter(is_ready);
        let (Some(table), Some(indices)) = (ready(table_slot), ready(index_slot)) else { return Ok(Self::default()) };
        let Some(ty) = graph.tensors[indices].ty() else { return Ok(Self::default()) };
        let mut values = vec![0.0; graph.tensors[indices].elements()];
        ty.decode(&call.read(&graph.spans(indices, &[]))?, &mut values);

        let table = &graph.tensors[table];
        let is_used = |value: &f64| *value != SKIPPED || !["MUL_MAT_ID", "ADD_ID"].contains(&op);
        if !values.iter().copied().filter(is_used).all(|value| (0.0..table.ne[axis] as f64).contains(&value)) {
            return Ok(Self { has_bad_index: true, ..Self::default() });
        }
        let mut rows: Vec<_> = values.iter().copied().filter(is_used).map(|value| value as usize).collect();
        rows.sort_unstable();
        rows.dedup();
        let written = Vec::from_iter((op == "SET_ROWS").then(|| Pick { axis, indices: rows.clone() }));
        // A token has no more slots than there are experts, which skipped slots would upset.
        if rows.len() < graph.tensors[indices].ne[0] && !values.iter().all(is_used) {
            return Ok(Self::default());
        }
        // The indices into a model's embeddings are the prompt, which no file may hold.
        if table.extent() <= SMALL_TABLE && !(table.is_weight && op == "GET_ROWS") {
            return Ok(Self { written, ..Self::default() });
        }
        values
            .iter_mut()
            .filter(|value| is_used(value))
            .for_each(|value| *value = rows.partition_point(|&row| row < *value as usize) as f64);
        let pick = Pick { axis, indices: rows };
        Ok(Self {
            sources: vec![(table_slot, pick)],
            result: written.clone(),
            written,
            renumbered: Some((index_slot, values)),
            ..Self::default()
        })
    }

    /// Keeps some rows of a product's weights, or some of attention's queries.
    pub fn sample(&mut self, graph: &GraphInfo, node: usize, quota: Quota) {
        let node = &graph.tensors[node];
        let shape = |slot| node.source(slot).map_or([1; 4], |source| graph.tensors[source].ne);
        let [width, count, matrices, batches] = shape(0);
        let per_row = node.elements() / count.max(1);
        let (rows, result_axis, mask) = match node.op.as_str() {
            "MUL_MAT" | "MUL_MAT_ID" => {
                let matrices = self.sources.first().map_or(matrices * batches, |(_, experts)| experts.indices.len());
                (quota.rows(count, width * matrices, width * per_row), 0, None)
            }
            "FLASH_ATTN_EXT" => (quota.rows(count, 0, 2 * shape(1)[1] * per_row), 2, node.source(3).map(|_| 3)),
            _ => return,
        };
        let Some(indices) = rows else { return };
        self.sampled = Some(indices.len() as f64 / count as f64);
        self.sources.extend(mask.into_iter().chain([0]).map(|slot| (slot, Pick { axis: 1, indices: indices.clone() })));
        self.result.push(Pick { axis: result_axis, indices });
    }

    pub fn of_source(&self, slot: usize) -> Vec<Pick> {
        self.sources.iter().filter(|(other, _)| *other == slot).map(|(_, pick)| pick.clone()).collect()
    }
}
