//! The id of an entry: `MUL_MAT(node=412,name=ffn_out-11,layer=11,phase=decode,result=f32[576],src0=..,data=1f0c55aa)`.

use xxhash_rust::xxh3::xxh3_64;

use super::format::Record;
use crate::graph::params::assignments;
use crate::graph::{Graph, Kind, NodeId, RawKind};
use crate::tensor::Layout;

/// An id of a long chain of nodes stays readable.
const MAX_SHOWN: usize = 12;

/// As in `f16[1536,576]`.
fn shape(Layout { ty, ne, .. }: Layout) -> String {
    let axes = ne.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
    format!("{ty}{:?}", &ne[..axes]).replace(' ', "")
}

fn is_given(graph: &Graph, node: NodeId) -> bool {
    match graph.nodes[node].kind {
        Kind::Input(_) => true,
        Kind::View { of, .. } => is_given(graph, of),
        Kind::Op { .. } => false,
    }
}

/// The hash at its end tells the entries of different captures apart, which a baseline must not mix up.
pub(super) fn of(record: &Record, graph: &Graph) -> String {
    let (label, ops) = (&record.label, graph.ops().map(|(_, op, _)| op.name()).collect::<Vec<_>>());
    let mut params = vec![format!("node={}", label.position)];
    params.extend((!label.name.is_empty()).then(|| format!("name={}", label.name)));
    params.extend(label.layer.map(|layer| format!("layer={layer}")));
    params.extend(label.phase.as_ref().map(|phase| format!("phase={phase}")));
    params.extend((ops.len() > 1).then(|| format!("ops={}", ops[..ops.len().min(MAX_SHOWN)].join("+"))));
    params.push(format!("result={}", shape(graph.result().layout)));
    let sources = graph.ops().flat_map(|(_, _, sources)| sources).filter(|&&source| is_given(graph, source));
    let sources = sources.take(MAX_SHOWN).map(|&source| shape(graph.layout(source)));
    params.extend(sources.enumerate().map(|(slot, shape)| format!("src{slot}={shape}")));

    let mut facts = record.inputs.concat();
    for node in &record.graph.nodes {
        let Layout { ty, ne, nb, offset } = node.layout;
        facts += &format!("{ty}{ne:?}{nb:?}{offset} {}", node.storage);
        if let RawKind::Op { op, op_params, .. } = &node.kind {
            facts += &format!("{op}{:?}", op_params.0);
        }
    }
    params.push(format!("data={:08x}", xxh3_64(facts.as_bytes()) >> 32));
    format!("{}({})", ops[ops.len() - 1], params.join(","))
}

pub fn is_id(id: &str) -> bool {
    id.split_once('(').is_some_and(|(_, params)| params.trim_start().starts_with("node="))
}

/// The ops of an entry and the number of elements in its result, where only its id is at hand.
pub fn outline(id: &str) -> Option<(Vec<&str>, usize)> {
    let (op, params) = id.strip_suffix(')').filter(|_| is_id(id))?.split_once('(')?;
    let value = |name: &str| assignments(params).find(|(own, _)| *own == name).map(|(_, value)| value);
    let mut sizes = value("result")?.strip_suffix(']')?.split_once('[')?.1.split(',');
    let elements = sizes.try_fold(1, |product: usize, size| product.checked_mul(size.parse().ok()?))?;
    Some((value("ops").unwrap_or(op).split('+').collect(), elements))
}
