//! The ops in which one source holds indices into an axis of another.

use crate::graph::{Graph, NodeId};

/// The op, the positions of its indices and of its table, and the axis that is looked up.
const LOOKUPS: [(&str, usize, usize, usize); 5] =
    [("GET_ROWS", 1, 0, 1), ("SET_ROWS", 1, 2, 1), ("MUL_MAT_ID", 2, 0, 2), ("ADD_ID", 2, 1, 1), ("SSM_SCAN", 6, 0, 3)];

/// Indices into a table that repeats.
pub struct Lookup {
    /// The owner of their storage.
    pub indices: NodeId,
    pub period: usize,
    /// The periods in the table.
    pub count: usize,
}

/// The lookups whose axis is longer in `whole` than in `tile`, the same graph at smaller sizes.
pub fn grown(tile: &Graph, whole: &Graph) -> Vec<Lookup> {
    let lookup = |name: &str, sources: &[NodeId]| {
        let &(_, indices, table, axis) = LOOKUPS.iter().find(|(op, ..)| *op == name)?;
        let (indices, period) = (tile.nodes[sources[indices]].storage, tile.shape(sources[table])[axis]);
        let count = whole.shape(sources[table])[axis] / period;
        (count > 1).then_some(Lookup { indices, period, count })
    };
    tile.ops().filter_map(|(_, op, sources)| lookup(op.name(), sources)).collect()
}
