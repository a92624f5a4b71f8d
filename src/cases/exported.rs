//! Ops as `test-backend-ops --test-file` describes them: a node without data. Their ids are spelt as upstream's:
//! `ROPE(name=Qcur-0,type=f32,ne=[64,8,2,1],op_params=[1:64,5:1176256512],sources=f32[64,8,2,1]nb[4,256,4096,8192],i32[2,1,1,1])`.

use std::fmt;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use crate::graph::inputs::Signal;
use crate::graph::{Graph, Kind, Node, OpParams, RawNode, strided};
use crate::ops;
use crate::tensor::{Layout, Shape};
use crate::util::text::split_list;

/// ggml has room for this many sources.
pub const MAX_SOURCES: usize = 10;
pub const OP_PARAMS: usize = 16;
const SOURCE_NAMES: [&str; MAX_SOURCES] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

#[derive(Clone)]
pub struct Export {
    /// Of the node in the model's graph. It may be empty.
    name: String,
    node: RawNode,
    /// Our own parameters, such as `amax`, each after a comma.
    pub extras: String,
}

static PARAMS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"^(?:name=([^,]*),)?type=([^,]*),ne=\[([^\]]*)\],op_params=\[([^\]]*)\],sources=([^=]*)(,[a-z_]+=.*)?$";
    Regex::new(pattern).expect("the pattern is valid")
});

fn four(text: &str) -> Result<Shape> {
    let numbers = text.split(',').map(|number| number.parse().ok()).collect::<Option<Vec<usize>>>();
    numbers.and_then(|numbers| numbers.try_into().ok()).with_context(|| format!("[{text}] is not four sizes"))
}

fn source(text: &str) -> Result<Layout> {
    let parts = text.strip_suffix(']').and_then(|rest| rest.split_once('['));
    let (ty, rest) = parts.with_context(|| format!("`{text}` is not a source such as f32[8,4,1,1]nb[4,64,256,256]"))?;
    let (ne, nb) = rest.split_once("]nb[").unwrap_or((rest, "0,0,0,0"));
    let (layout, nb) = (Layout::contiguous(ty.parse()?, four(ne)?)?, four(nb)?);
    Ok(if nb[0] == 0 { layout } else { Layout { nb, ..layout } })
}

impl Export {
    /// Whether these are the parameters of an exported op, and not those of an ordinary case.
    pub fn is_meant_by(params: &str) -> bool {
        params.contains("op_params=")
    }

    pub fn parse(op: &'static str, params: &str) -> Result<Self> {
        let params: String = params.split_whitespace().collect();
        let found = PARAMS.captures(&params).context("expected [name=..,]type=..,ne=[..],op_params=[..],sources=..")?;
        let part = |number| found.get(number).map_or("", |part| part.as_str());
        let mut op_params = [0; OP_PARAMS];
        for item in split_list(part(4)) {
            let entry = item.split_once(':').and_then(|(slot, value)| Some((slot.parse().ok()?, value.parse().ok()?)));
            let entry = entry.filter(|(slot, _): &(usize, i32)| *slot < OP_PARAMS);
            let (slot, value) = entry.with_context(|| format!("`{item}` is not a slot of op_params with its value"))?;
            op_params[slot] = value;
        }
        let is_ours = |item: &str| item.starts_with("amax=") || item.starts_with("dist=");
        ensure!(split_list(part(6)).all(is_ours), "only `amax` and `dist` can follow the sources");
        let result = Layout::contiguous(part(2).parse()?, four(part(3))?)?;
        let sources: Vec<_> = split_list(part(5)).map(|text| source(text).map(Some)).collect::<Result<_>>()?;
        ensure!(sources.len() <= MAX_SOURCES, "a node has at most {MAX_SOURCES} sources");
        let node = RawNode { op: op.to_owned(), op_params: OpParams(op_params), result, sources };
        Ok(Self { name: Self::plain_name(part(1)), node, extras: part(6).to_owned() })
    }

    /// Each source has memory of its own, with the data that the op asks for.
    pub fn graph(&self, signal: Signal) -> Result<Graph> {
        let mut node = self.node.clone();
        // SET_ROWS did not keep its table among its sources before September 2025.
        if node.op == "SET_ROWS" && node.sources.len() == 2 {
            node.sources.push(Some(node.result));
        }
        let (op, mut graph, mut sources) = (ops::read(&node)?, Graph::default(), Vec::new());
        for (slot, (layout, name)) in node.sources.iter().flatten().zip(SOURCE_NAMES).enumerate() {
            let input = strided::input(&mut graph, name.into(), op.fill(slot, &node, signal), layout, 0.0);
            sources.push(input.with_context(|| format!("source {slot}"))?);
        }
        let (layout, storage) = match op.destination().map(|position| &graph.nodes[sources[position]]) {
            Some(destination) => (destination.layout, destination.storage),
            None => (node.result, graph.nodes.len()),
        };
        graph.nodes.push(Node { layout, storage, kind: Kind::Op { op, sources } });
        Ok(graph)
    }

    /// A node's name without the characters that have a meaning in an id.
    pub fn plain_name(name: &str) -> String {
        name.replace(|character: char| !character.is_ascii_alphanumeric() && !"-._".contains(character), "_")
    }
}

fn list(numbers: Shape) -> String {
    format!("{numbers:?}").replace(' ', "")
}

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { node: RawNode { op, op_params, result: Layout { ty, ne, .. }, sources }, extras, .. } = self;
        let name = if self.name.is_empty() { String::new() } else { format!("name={},", self.name) };
        let set = op_params.0.iter().enumerate().filter(|(_, value)| **value != 0);
        let op_params = set.map(|(slot, value)| format!("{slot}:{value}")).collect::<Vec<_>>().join(",");
        let source = |layout: &Layout| {
            let strides = if strided::is_plain(layout) { String::new() } else { format!("nb{}", list(layout.nb)) };
            format!("{}{}{strides}", layout.ty, list(layout.ne))
        };
        let sources = sources.iter().flatten().map(source).collect::<Vec<_>>().join(",");
        write!(f, "{op}({name}type={ty},ne={},op_params=[{op_params}],sources={sources}{extras})", list(*ne))
    }
}
