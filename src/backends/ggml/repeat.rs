//! Many runs of a graph in one call, for timing.

use anyhow::Result;

use crate::ggml::Builder;
use crate::ggml::api::Handle;
use crate::ggml::functions::ggml_graph_add_node;

/// What `ggml_new_graph` has room for.
const GRAPH_NODES: usize = 2048;

impl Builder<'_> {
    /// Lists the nodes of `graph` again until it holds them up to `times` times, and returns how often it does.
    ///
    /// Repeating all nodes, and not only the last, lets a backend fuse them in every run.
    pub(super) fn repeat(&self, graph: Handle, times: usize) -> Result<usize> {
        let add = self.api.library.get(ggml_graph_add_node)?;
        // SAFETY: the graph is live, and it has room for the nodes.
        unsafe {
            let nodes = (self.api.ggml_graph_n_nodes)(graph);
            let times = times.min(GRAPH_NODES / usize::try_from(nodes)?.max(1)).max(1);
            for index in (1..times).flat_map(|_| 0..nodes) {
                add(graph, (self.api.ggml_graph_node)(graph, index));
            }
            Ok(times)
        }
    }
}
