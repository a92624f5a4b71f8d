//! Ops as `test-backend-ops --test-file` describes them: a result, raw `op_params`, and sources with any strides.
//!
//! Each is translated into an ordinary case, its template, which supplies the op and the kind of data that each source
//! needs. The op is then applied to sources that are laid out as exported.

mod adjusted;
mod id;
mod templates;

use anyhow::{Context, Result, bail, ensure};

use crate::graph::{Graph, Kind, Node, strided};
use crate::tensor::{Layout, Shape, Type};
pub use templates::Template;

pub const OP_PARAMS: usize = 16;

#[derive(Clone)]
pub struct Export {
    pub op: &'static str,
    /// Of the node in the model's graph. It may be empty.
    name: String,
    ty: Type,
    ne: Shape,
    op_params: [i32; OP_PARAMS],
    sources: Vec<Layout>,
    /// Our own parameters, such as `amax`, each after a comma.
    pub extras: String,
}

impl Export {
    /// The graph of this export, from that of its template.
    pub fn lay_out(&self, template: &Template, mut model: Graph) -> Result<Graph> {
        let Some(Node { layout: result, storage, kind: Kind::Op { op, sources: modelled } }) = model.nodes.pop() else {
            bail!("our case for it does not end in an op");
        };
        ensure!(op.name() == self.op && model.ops().count() == 0, "{} is not a single op of ggml", self.op);
        let exported = template.sources.as_ref().unwrap_or(&self.sources);
        ensure!(exported.len() == modelled.len(), "it has {} sources, and we know {}", exported.len(), modelled.len());

        let mut graph = Graph { needs: model.needs, ..Graph::default() };
        let mut sources = Vec::new();
        for (&node, layout) in modelled.iter().zip(exported) {
            let Kind::Input(input) = &model.nodes[model.nodes[node].storage].kind else {
                bail!("our case for it has a source that is no input");
            };
            let mut known = model.layout(node);
            if template.padded_mask == Some(sources.len()) {
                known.ne[1] = known.ne[1].max(layout.ne[1]);
            }
            if template.mixes_floats && known.ty.float().and(layout.ty.float()).is_some() {
                known.ty = layout.ty;
            }
            check_same(&format!("source `{}`", input.name), (layout.ty, layout.ne), &known)?;
            sources.push(
                strided::input(&mut graph, input, layout, 0.0).with_context(|| format!("source `{}`", input.name))?,
            );
        }

        let overwritten = modelled.iter().position(|&node| model.nodes[node].storage == storage);
        let (layout, storage) = match overwritten.map(|position| &graph.nodes[sources[position]]) {
            Some(target) => (target.layout, target.storage),
            None => (Layout::contiguous(result.ty, template.result_shape.unwrap_or(result.ne))?, graph.nodes.len()),
        };
        check_same("result", (self.ty, self.ne), &layout)?;
        graph.nodes.push(Node { layout, storage, kind: Kind::Op { op: template.adjustment.apply(op), sources } });
        Ok(graph)
    }
}

/// The reference is known to be right only for the shapes that the template has.
fn check_same(what: &str, (ty, ne): (Type, Shape), known: &Layout) -> Result<()> {
    ensure!(
        (ty, ne) == (known.ty, known.ne),
        "its {what} is {ty}{ne:?}, and beside the other tensors we can express only {}{:?}",
        known.ty,
        known.ne
    );
    Ok(())
}
