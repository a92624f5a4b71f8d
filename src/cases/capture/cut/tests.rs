use super::cut_down;
use crate::cases::capture::tests::generated;
use crate::cases::{Selection, Suite};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle};
use crate::tensor::Shape;

/// The shapes of the sources of the last op, in the smallest graph that has the fault.
fn smallest(id: &str, has_fault: impl Fn(&Graph, &Inputs) -> bool) -> Vec<Shape> {
    let ((graph, inputs), mut shapes) = (generated(id), Vec::new());
    let mut test = |graph: &Graph, inputs: &Inputs| {
        let is_kept = has_fault(graph, inputs);
        if is_kept {
            shapes = graph.ops().last().unwrap().2.iter().map(|&source| graph.shape(source)).collect();
        }
        Ok(is_kept)
    };
    cut_down(&graph, &inputs, &mut test).unwrap();
    shapes
}

/// The same for a fault in the one element of the result at `index`, which is known by its value.
fn around_element(id: &str, index: usize) -> Vec<Shape> {
    let (graph, inputs) = generated(id);
    let value = Oracle::evaluate(&graph, &inputs).values()[index];
    smallest(id, |graph, inputs| Oracle::evaluate(graph, inputs).values().iter().any(|it| (it - value).abs() < 1e-12))
}

#[test]
fn only_the_data_of_the_wrong_element_are_kept() {
    assert_eq!(around_element("MUL_MAT(type_a=q4_0,m=37,n=5,k=64,bs=[3,1],nr=[2,1])", 1000), [[64, 1, 1, 1]; 2]);
    assert_eq!(around_element("MUL_MAT(m=7,n=5,k=8,bs=[2,3],per=[0,2,1,3])", 101), [[8, 1, 1, 1]; 2]);
    let experts = around_element("MUL_MAT_ID(type_a=q8_0,n_mats=8,n_used=2,m=9,n=5,k=64)", 50);
    assert_eq!(experts, [[64, 1, 1, 1], [64, 1, 1, 1], [1; 4]]);
    let attention = around_element("FLASH_ATTN_EXT(hsk=8,hsv=8,nh=3,nr23=[2,1],kv=4,nb=3,mask=0)", 100);
    assert_eq!(attention, [[8, 1, 1, 1], [8, 4, 1, 1], [1, 4, 1, 1]]);
    assert_eq!(around_element("RMS_NORM_MUL_ADD(ne=[16,5,4,3])", 333), [[16, 1, 1, 1]; 2]);
}

#[test]
fn a_fault_that_needs_a_size_or_a_stride_keeps_it() {
    let has_tail = |graph: &Graph, _: &Inputs| graph.shape(0)[0] % 64 == 32 && graph.shape(0)[1].is_multiple_of(8);
    assert_eq!(smallest("MUL_MAT(type_a=q8_0,m=200,n=5,k=608)", has_tail), [[32, 8, 1, 1], [32, 1, 1, 1]]);
    let has_gaps = |graph: &Graph, _: &Inputs| {
        let weights = graph.layout(graph.ops().last().unwrap().2[0]);
        weights.ne[1] > 1 && !weights.is_packed_on(1)
    };
    assert_eq!(smallest("MUL_MAT(m=9,n=5,k=16,k_v=32)", has_gaps), [[1, 2, 1, 1], [1; 4]]);
}

#[test]
fn every_candidate_of_every_op_has_a_reference() {
    let mut cases = Selection { suite: Some(Suite::Quick), ..Selection::default() }.cases().unwrap();
    cases.retain(|case| !case.is_extended() && case.cost() < 30_000 && case.graph().breach.is_none());
    let mut candidates = 0;
    for case in cases.chunk_by(|a, b| a.op() == b.op()).flat_map(|alike| [&alike[0], &alike[alike.len() - 1]]) {
        let (graph, inputs) = generated(case.id());
        let mut test = |graph: &Graph, inputs: &Inputs| {
            assert_eq!(Oracle::evaluate(graph, inputs).values().len(), graph.result().layout.elements());
            candidates += 1;
            Ok(candidates % 3 == 0)
        };
        cut_down(&graph, &inputs, &mut test).unwrap();
    }
    assert!(candidates > 1000, "{candidates}");
}
