//! Ops that are read from nodes.

use std::collections::BTreeSet;

use proptest::prelude::*;

use crate::cases::{Case, Selection};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle, RawGraph, RawKind, RawNode};
use crate::ops::{self, read, read_graph};
use crate::tensor::{Layout, Type};
use crate::testing::{assert_refused, seeded};

/// The graphs of `quick` that are small.
fn small_graphs() -> impl Iterator<Item = Graph> {
    let graphs = Selection::default().cases().unwrap().into_iter().map(|case| case.graph());
    graphs.filter(|graph| graph.breach.is_none() && graph.nodes.iter().all(|node| node.layout.elements() <= 1 << 19))
}

fn last_node(id: &str) -> RawNode {
    let graph = Case::parse(id).unwrap().graph();
    graph.raw_node(graph.nodes.len() - 1).unwrap()
}

/// As `test-backend-ops` spells a node of a `--test-file`.
fn exported_id(node: &RawNode) -> String {
    let op_params = node.op_params.0.iter().enumerate().map(|(slot, value)| format!("{slot}:{value}"));
    let sources = node.sources.iter().flatten().map(|source| format!("{}{:?}nb{:?}", source.ty, source.ne, source.nb));
    let (op_params, sources) = (op_params.collect::<Vec<_>>().join(","), sources.collect::<Vec<_>>().join(","));
    format!("{}(type={},ne={:?},op_params=[{op_params}],sources={sources})", node.op, node.result.ty, node.result.ne)
}

#[test]
fn every_op_can_come_from_a_test_file_and_gets_data_that_suit_it() {
    let mut seen = BTreeSet::new();
    for graph in small_graphs() {
        let nodes = graph.ops().filter_map(|(node, ..)| graph.raw_node(node));
        // The file has no empty slots.
        for node in nodes.filter(|node| node.sources.iter().all(Option::is_some) && seen.insert(node.op.clone())) {
            let case = Case::parse(&exported_id(&node)).unwrap();
            let graph = case.graph();
            let inputs = Inputs::generate(&graph, case.id(), 0);
            assert!(Oracle::evaluate(&graph, &inputs).values().iter().all(|value| !value.is_nan()), "{}", case.id());
        }
    }
    let readable: BTreeSet<_> = ops::all().iter().filter(|op| op.read.is_some()).map(|op| op.name.to_owned()).collect();
    assert_eq!(Vec::from_iter(seen.symmetric_difference(&readable)), [""; 0]);
}

#[test]
fn a_parameter_or_a_source_that_we_do_not_know_is_never_ignored() {
    let mut node = last_node("RMS_NORM()");
    node.op_params.0[7] = 3;
    assert_refused(read(&node), "op_params[7] is 3");
    let mut node = last_node("FLASH_ATTN_EXT()");
    node.sources.resize(9, None);
    node.sources.push(Some(node.result));
    assert_refused(read(&node), "slot 9");
    assert_refused(read(&RawNode { op: "CUSTOM".into(), ..last_node("TO_FLOAT()") }), "no reference for the op CUSTOM");
}

#[test]
fn sinks_keep_their_slot_without_a_mask() {
    for (id, mask) in [("FLASH_ATTN_EXT(mask=0,sinks=1)", 3), ("SOFT_MAX(mask=0,sinks=1)", 1)] {
        let node = last_node(id);
        assert!(node.source(mask).is_none() && node.source(mask + 1).is_some(), "{id}");
        assert_eq!(read(&node).unwrap().slot(mask), mask + 1);
    }
}

#[test]
fn attention_takes_what_is_hidden_from_its_mask() {
    let graph = Case::parse("FLASH_ATTN_EXT(hsk=8,hsv=8,nh=1,kv=4,nb=2,kv_view=0)").unwrap().graph();
    let mut inputs = Inputs::generate(&graph, "any", 0);
    let mut set = |name: &str, values: &[f64]| {
        let (node, _) = graph.inputs().find(|(_, input)| input.name == name).unwrap();
        graph.layout(node).ty.encode(values, &mut inputs.0[node]);
    };
    let hidden = f64::NEG_INFINITY;
    set("mask", &[[hidden, hidden, 0.0, hidden], [hidden; 4]].concat());
    set("v", &[[f64::NAN; 8], [6e4; 8], [0.5; 8], [f64::INFINITY; 8]].concat());
    assert_eq!(Oracle::evaluate(&graph, &inputs).values(), [[0.5; 8], [0.0; 8]].concat());
}

fn one_graph_for_each_op() -> Vec<RawGraph> {
    let mut seen = BTreeSet::new();
    let is_new = |graph: &Graph| {
        graph.traffic() <= 1 << 16 && graph.ops().count() == 1 && graph.ops().all(|(_, op, _)| seen.insert(op.name()))
    };
    small_graphs().filter(is_new).map(|graph| graph.to_raw()).collect()
}

/// A size, a type or a parameter of one node is changed. The reference must then be defined, or the graph refused.
#[test]
fn a_changed_graph_is_refused_or_has_a_reference() {
    let graphs = one_graph_for_each_op();
    let changes = (prop::sample::select(graphs), any::<prop::sample::Index>(), 0..22usize, 0..9usize);
    proptest!(ProptestConfig { cases: 16 * seeded().cases, ..seeded() }, |((mut raw, node, place, value) in changes)| {
        let node = node.get_mut(&mut raw.nodes);
        let Layout { mut ty, mut ne, .. } = node.layout;
        match (place, &mut node.kind) {
            (0..4, _) => ne[place] = value.max(1),
            (4..6, _) => ty = [Type::F32, Type::F16, Type::I32][value % 3],
            (_, RawKind::Op { op_params, .. }) => op_params.0[place - 6] = value as i32 - 1,
            _ => {}
        }
        if let (true, Ok(layout)) = (place < 6, Layout::contiguous(ty, ne)) {
            node.layout = layout;
        }
        if let Ok(graph) = read_graph(&raw) {
            let inputs = Inputs::generate(&graph, "any", 0);
            prop_assert_eq!(Oracle::evaluate(&graph, &inputs).values().len(), graph.result().layout.elements());
        }
    });
}
