//! The views that this family's cases put their operands in.

use anyhow::{Result, ensure};

use crate::graph::inputs::Fill;
use crate::graph::{Graph, Kind, Node, NodeId, Params, View};
use crate::tensor::Layout;

/// The operand of `type` and `ne`. With `v` it is a corner of a tensor that is longer on the first three axes.
pub fn operand(params: &Params, graph: &mut Graph, fill: Fill) -> Result<NodeId> {
    let shape @ [ne0, ne1, ne2, ne3] = params.shape("ne")?;
    let whole = if params.is_set("v")? { [ne0 + 3, ne1 + 2, ne2 + 1, ne3] } else { shape };
    graph.input_within("a", params.float_type("type")?, shape, whole, fill)
}

/// A view with strides of its own, of a node that owns its memory.
pub fn restrided(graph: &mut Graph, of: NodeId, layout: Layout) -> Result<NodeId> {
    let fits = !layout.ne.contains(&0) && layout.end() <= graph.layout(of).end();
    ensure!(fits, "a view of shape {:?} does not fit in {:?}", layout.ne, graph.shape(of));
    let kind = Kind::View { of, how: View::Window { offset: layout.offset } };
    graph.nodes.push(Node { layout, storage: of, kind });
    Ok(graph.nodes.len() - 1)
}
