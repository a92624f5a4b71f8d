//! How a node is named for people: its tensor, its layer, and whether it is of a prompt or of one token.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use crate::backends::program::{GraphInfo, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Prefill,
    Decode,
}

impl Phase {
    /// By the number of rows that the graph takes from a table of embeddings.
    pub fn of(graph: &GraphInfo) -> Option<Self> {
        let looks_up_weights = |node: &&Tensor| {
            let is_table = |table: usize| graph.tensors[table].is_weight && graph.tensors[table].ne[2] == 1;
            node.op == "GET_ROWS" && node.source(0).is_some_and(is_table)
        };
        let lookup = graph.computing(0..graph.nodes).map(|node| &graph.tensors[node]).find(looks_up_weights)?;
        Some(if lookup.ne[1] == 1 { Self::Decode } else { Self::Prefill })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
        }
    }
}

/// Where in the program's run a graph is.
#[derive(Clone, Copy, Default)]
pub struct Step {
    /// From 1. The splits of a scheduled graph have one number.
    pub number: usize,
    pub phase: Option<Phase>,
}

#[derive(Clone)]
pub struct Operand {
    pub name: String,
    pub type_name: String,
    pub ne: [usize; 4],
}

/// One node, or several that were fused, by the last of them.
#[derive(Clone)]
pub struct Label {
    pub device: String,
    /// Joined by `+`.
    pub ops: String,
    pub layer: Option<usize>,
    pub step: Step,
    pub result: Operand,
    /// Those that none of the nodes computes.
    pub sources: Vec<Operand>,
}

/// llama.cpp's names: `ffn_out-11`, `blk.11.ffn_down.weight` and `cache_k_l11`, perhaps with ` (view)` after them.
fn layer_in(name: &str) -> Option<usize> {
    static LAYER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:\bblk\.|[^\s-]-|_l)(\d+)(?:$|[. #])").expect("the pattern is valid"));
    LAYER.captures(name)?[1].parse().ok()
}

impl Operand {
    fn of(tensor: &Tensor) -> Self {
        Self { name: tensor.name.clone(), type_name: tensor.type_name.clone(), ne: tensor.ne }
    }

    /// As in `f16[1536,576]`.
    pub fn shape(&self) -> String {
        let axes = self.ne.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
        format!("{}{:?}", self.type_name, &self.ne[..axes]).replace(' ', "")
    }
}

impl Label {
    /// `nodes` is not empty.
    pub fn of(graph: &GraphInfo, nodes: &[usize], step: Step) -> Self {
        let tensors = || nodes.iter().map(|&node| &graph.tensors[node]);
        let mut sources = Vec::new();
        for source in tensors().flat_map(Tensor::all_sources) {
            if !sources.contains(&source) && !graph.producer(source).is_some_and(|node| nodes.contains(&node)) {
                sources.push(source);
            }
        }
        let mut result = Operand::of(&graph.tensors[nodes[nodes.len() - 1]]);
        // A view of a tensor without a name is called ` (view)`.
        if result.name.is_empty() || result.name.starts_with(' ') {
            result.name = format!("node_{}{}", nodes[nodes.len() - 1], result.name);
        }
        let sources: Vec<_> = sources.into_iter().map(|source| Operand::of(&graph.tensors[source])).collect();
        let layer = [&result].into_iter().chain(&sources).find_map(|operand| layer_in(&operand.name));
        Self {
            device: graph.backend.name.clone(),
            ops: tensors().map(|node| node.op.as_str()).collect::<Vec<_>>().join("+"),
            layer,
            step,
            result,
            sources,
        }
    }

    /// The tensor's name, in characters that suit an id and a file's name.
    pub fn plain_name(&self) -> String {
        let words = self.result.name.split(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it));
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
    }

    /// The parameters of its row.
    pub fn params(&self) -> String {
        let mut params = vec![format!("name={}", self.plain_name())];
        params.extend(self.layer.map(|layer| format!("layer={layer}")));
        params.extend(self.step.phase.map(|phase| format!("phase={}", phase.name())));
        params.push(format!("result={}", self.result.shape()));
        params.extend(self.sources.iter().enumerate().map(|(slot, source)| format!("src{slot}={}", source.shape())));
        params.join(",")
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({}", self.result.name, self.ops)?;
        self.layer.iter().try_for_each(|layer| write!(f, ", layer {layer}"))?;
        self.step.phase.iter().try_for_each(|phase| write!(f, ", {}", phase.name()))?;
        write!(f, ") on {}", self.device)
    }
}

#[cfg(test)]
mod tests {
    use super::layer_in;

    #[test]
    fn layers_are_read_from_the_names_that_llama_cpp_gives() {
        let named = ["ffn_out-11", "Qcur-11 (view) (permuted)", "blk.11.ffn_down.weight", "cache_k_l11 (view)"];
        for name in named.into_iter().chain(["CUDA0#l_out-11#0", "CUDA0#blk.11.attn_q.weight#0"]) {
            assert_eq!(layer_in(name), Some(11), "{name}");
        }
        for name in ["node_11", "leaf_11", "result_norm", "CUDA0#embd#0", "norm--1"] {
            assert_eq!(layer_in(name), None, "{name}");
        }
    }
}
