//! The backward graph that ggml derives from a case's graph, and its run.

use anyhow::{Context, Result, bail, ensure};

use super::Ggml;
use super::arena::Spot;
use super::arrangement::Arrangement;
use super::builder::Built;
use super::memory::Placed;
use crate::backends::{DECLINED, Gradients, Loaded};
use crate::ggml::Builder;
use crate::ggml::api::Tensor;
use crate::ggml::functions::*;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, NodeId};
use crate::tensor::Type;

const GRAPH_NODES: usize = 2048;

/// The tensors that the backward pass adds.
struct Backward {
    /// The gradient of the loss by the result, which is ours to set.
    weights: Tensor,
    /// One per chosen input, contiguous. `None` where ggml says that nothing depends on the input.
    gradients: Vec<Option<Tensor>>,
}

impl Builder<'_> {
    /// Replaces the graph of `built` by one that goes on to the gradients of `inputs`. Aborts where ggml cannot.
    ///
    /// The result itself is marked as the loss. A sum after it would bring ops into every case that are not its own.
    fn differentiate(&self, built: &mut Built, inputs: &[NodeId]) -> Result<Backward> {
        let result = *built.tensors.last().context("the graph is empty")?;
        let scalar = self.tensor(Type::F32.ggml_id(), [1; 4]);
        self.set(ggml_set_loss, (scalar,))?;
        inputs.iter().try_for_each(|&input| self.set(ggml_set_param, (built.tensors[input],)))?;
        let library = self.api.library;
        let (new_graph, gradient_of) = (library.get(ggml_new_graph_custom)?, library.get(ggml_graph_get_grad)?);
        let expand_backward = library.get(ggml_build_backward_expand)?;
        // SAFETY: the context and its tensors are live.
        unsafe {
            (*result.0).flags |= (*scalar.0).flags;
            let graph = new_graph(self.context(), GRAPH_NODES, true);
            (self.api.ggml_build_forward_expand)(graph, result);
            expand_backward(self.context(), graph, std::ptr::null_mut());
            built.graph = graph;

            let readable = |&input: &NodeId| {
                let gradient = gradient_of(graph, built.tensors[input]);
                if gradient == Tensor::NONE {
                    return Ok(None);
                }
                let (given, wanted) = (self.raw(gradient), self.raw(built.tensors[input]));
                ensure!(
                    (given.ty, given.ne) == (wanted.ty, wanted.ne),
                    "ggml gives a gradient of another shape or type"
                );
                let gradient = if given.nb == wanted.nb { gradient } else { self.node(ggml_cont, (gradient,))? };
                (self.api.ggml_build_forward_expand)(graph, gradient);
                Ok(Some(gradient))
            };
            let gradients = inputs.iter().map(readable).collect::<Result<_>>()?;
            Ok(Backward { weights: gradient_of(graph, result), gradients })
        }
    }
}

/// Tries `work` without risking the worker and its device, and says why it aborted, if it did.
fn last_words(work: impl FnOnce()) -> Result<Option<String>> {
    let Some(printed) = crate::util::platform::in_copy(work)? else { return Ok(None) };
    let first_line = printed.lines().find(|line| !line.trim().is_empty()).unwrap_or("it crashes without a message");
    let folder = first_line.split_once(':').and_then(|(file, _)| file.rfind('/')).map_or(0, |slash| slash + 1);
    Ok(Some(first_line[folder..].to_owned()))
}

impl Ggml {
    /// ggml tells that it cannot differentiate by an input only by aborting, so a copy of this process tries each.
    pub(super) fn differentiable_inputs(&mut self, graph: &Graph) -> Result<Vec<NodeId>> {
        let device = self.device;
        let (builder, mut built) = self.build(Spot::ANY, graph, &[])?;
        let mut attempt = |inputs: &[NodeId]| last_words(|| drop(builder.differentiate(&mut built, inputs)));
        let (mut inputs, mut refusal) = (Vec::new(), None);
        for (input, _) in graph.inputs().filter(|(input, _)| graph.layout(*input).ty == Type::F32) {
            inputs.push(input);
            if let Some(message) = attempt(&inputs)? {
                // A gradient by an input that comes after such an op would say little of the case.
                ensure!(!message.contains("op for backward pass"), "ggml cannot differentiate it: {message}");
                inputs.pop();
                refusal.get_or_insert(message);
            }
        }
        let backward = (!inputs.is_empty()).then(|| builder.differentiate(&mut built, &inputs)).transpose()?;
        if backward.is_none_or(|backward| backward.gradients.iter().all(Option::is_none)) {
            bail!("ggml cannot differentiate it: {}", refusal.as_deref().unwrap_or("no gradient reaches an f32 input"));
        }
        match builder.declined(device, built.graph) {
            Some(node) => bail!("{DECLINED} {} in the backward graph", builder.op_name(node)),
            None => Ok(inputs),
        }
    }

    pub(super) fn run_backward(
        &mut self,
        graph: &Graph,
        by: &[NodeId],
        inputs: &Inputs,
        weights: &[u8],
    ) -> Result<Gradients> {
        let (backend, buffers) = (self.backend, self.buffers.clone());
        let spot = self.take_spot(graph, &[])?;
        let (builder, mut built) = self.build(spot, graph, &[])?;
        let backward = builder.differentiate(&mut built, by)?;
        let arrangement = Arrangement::new(&builder, &built, graph, buffers.kind, Vec::new());
        let mut placed = Placed::new(builder, built, graph, backend, buffers, &arrangement)?;
        placed.fill_with_nan();
        graph.inputs().try_for_each(|(input, _)| placed.write(input, inputs.bytes(input)))?;
        placed.set(backward.weights, weights);
        placed.compute()?;

        let read = |(&input, gradient): (&NodeId, &Option<Tensor>)| {
            let bytes = graph.layout(input).end();
            gradient.map_or_else(|| vec![0; bytes], |gradient| placed.get(gradient, bytes))
        };
        let bytes = by.iter().zip(&backward.gradients).flat_map(read).collect();
        let violation = placed.damaged_guard()?.map(|place| format!("it wrote out of bounds: {place}"));
        Ok(Gradients { bytes, violation })
    }
}
