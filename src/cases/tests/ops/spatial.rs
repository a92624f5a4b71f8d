use std::collections::BTreeMap;

use crate::cases::{Case, Selection, Suite};
use crate::ggml::Device;
use crate::graph::Oracle;
use crate::graph::inputs::Inputs;
use crate::numerics::judge::{Expectation, Verdict};
use crate::numerics::precision::{Environment, Profile};

/// Generated cases include some whose result is zero or below their format's range, so not each of them can.
#[test]
fn most_cases_of_each_op_reject_a_scale_of_128_over_127() {
    let names = crate::ops::spatial::FAMILY.iter().copied().flatten().map(|definition| definition.name);
    let ops = names.chain(["OUT_PROD", "SOLVE_TRI", "MUL_MAT_HADAMARD"]).map(str::to_owned).collect();
    let mut tallies: BTreeMap<_, [usize; 2]> = BTreeMap::new();
    for case in (Selection { ops, suite: Some(Suite::Quick), ..Selection::default() }).cases().unwrap() {
        let graph = case.graph();
        let inputs = Inputs::generate(&graph, case.id(), 0);
        let (oracle, layout) = (Oracle::evaluate(&graph, &inputs), graph.result().layout);
        let scaled: Vec<f64> = oracle.values().iter().map(|value| value * 128.0 / 127.0).collect();
        // The generic profile sums in f16 term by term, which can cost that much on inputs that round.
        let generic = case.id().contains("dist=probe").then_some("Metal");
        for backend in ["CPU", "CUDA"].into_iter().chain(generic) {
            let arithmetic =
                Profile::for_backend(backend).unwrap().resolve(&Device::imagined(backend), &Environment::new());
            let budget = &oracle.budget(&arithmetic);
            let expectation =
                Expectation { shape: layout.ne, format: layout.ty.float(), values: oracle.values(), budget };
            let is_rejected = expectation.judge(&scaled).verdict == Verdict::Fail;
            let op = case.id().split('(').next().unwrap().to_owned();
            tallies.entry((op, backend)).or_default()[usize::from(is_rejected)] += 1;
        }
    }
    tallies.retain(|_, [missed, rejected]| *rejected <= *missed);
    assert!(tallies.is_empty(), "{tallies:?}");
}

#[test]
fn impossible_shapes_are_refused() {
    for id in [
        "CONV_2D(stride0=0)",
        "CONV_2D(ne_kernel=[3,2,4,4])",
        "CONV_2D(dilation0=1099511627776)",
        "CONV_2D_DW(ne_input=[1,13,9,2],ne_kernel=[1,2,1,9],cwhn=1)",
        "CONV_3D(IC=0)",
        "CONV_3D(IC=1099511627776,OC=1099511627776)",
        "CONV_TRANSPOSE_1D(p0=1)",
        "CONV_TRANSPOSE_2D(stride=500000000)",
        "IM2COL(ne_kernel=[30,2,3,1])",
        "IM2COL_3D(IC=7)",
        "IM2COL_3D(ne_input=[2,8,7,6],v=1)",
        "IM2COL_BACK(is_2D=0)",
        "COL2IM_1D(p0=8)",
        "COL2IM_1D(OC=0)",
        "POOL_1D(k0=25)",
        "POOL_2D(k0=100000,k1=100000,p0=100000,p1=100000)",
        "UPSCALE(mode=bicubic|antialias)",
        "UPSCALE(scale_factor=0)",
        "WIN_PART(w=0)",
        "GET_REL_POS(size=0)",
        "SOLVE_TRI(ne_rhs=[3,9,4,3])",
        "MUL_MAT_HADAMARD(m=48,k=48)",
    ] {
        assert!(Case::parse(id).is_err(), "{id}");
    }
}
