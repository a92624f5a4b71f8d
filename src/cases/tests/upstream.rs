//! The ids of ggml 1.0.0, and what people paste.

use anyhow::Result;

use super::{assert_refused, case};
use crate::cases::{Case, Selection, Suite};
use crate::ggml::{Device, Libraries, Source};
use crate::numerics::precision::Profile;
use crate::numerics::precision::Promise;

fn after_o(text: &str) -> Result<Vec<Case>> {
    Selection { ops: vec![text.into()], suite: Some(Suite::Quick), ..Selection::default() }.cases()
}

fn ops_after_o(text: &str) -> Vec<&'static str> {
    let mut ops: Vec<_> = after_o(text).unwrap().iter().map(Case::op).collect();
    ops.dedup();
    ops
}

#[test]
fn newer_ids_become_the_cases_that_they_mean() {
    for (theirs, ours) in [
        ("MUL_MAT(m=8,m_v=0,pad=0,offset_a=0)", "MUL_MAT(m=8)"),
        ("MUL_MAT_FUSION(m=2,skip=0)", "MUL_MAT_VEC_FUSION(m=2)"),
        ("MUL_MAT_W4A8(type_a=mxfp4)", "MUL_MAT(type_a=mxfp4,prec_src=q8)"),
        ("MUL_MAT_PREC_SRC1_BF16(m=8)", "MUL_MAT(m=8,amax=1e6,prec_src=bf16)"),
        ("MUL_MAT_ID(amax=100000.000000,m_v=0)", "MUL_MAT_ID(amax=1e5,prec_src=f32)"),
        ("MUL_MAT_ID(amax=65504.000000,m_v=0)", "MUL_MAT_ID(amax=65504)"),
        ("MUL_MAT_ID(m_v=0,ids_offset=0,skip=0,amax=1e5)", "MUL_MAT_ID(amax=1e5)"),
        ("ADD(type=q8_0,n=256,m=16,r=4)", "MUL_MAT_GET_ROWS()"),
        ("ADD(type=q8_0,n=64,m=64)", "MUL_MAT_TWO_BATCHES()"),
        ("CONV_2D(kernel_offset=1)", "CONV_2D(view=unaligned,operand=kernel)"),
        ("ROPE_SET_ROWS(ne_a=[64,2,2,1],n_dims=64,yarn=0,truncate=1)", "ROPE_SET_ROWS(ne_a=[64,2,2,1])"),
        ("RMS_NORM_MUL_ROPE(ne=[8,2,3,2],mul=1)", "RMS_NORM_MUL_ROPE(ne=[8,2,3,2],batches=2)"),
        ("GATED_DELTA_NET(n_seq_tokens=3,K=2,correlated=0)", "GATED_DELTA_NET(n_seq_tokens=3,K=2,final_only=1)"),
        ("GATED_DELTA_NET(n_seq_tokens=2,K=2,correlated=0)", "GATED_DELTA_NET(n_seq_tokens=2,K=2)"),
        (
            "FLASH_ATTN_EXT(hs=64,nh=2,gqa=4,n_cells=99,kv=32,nb=1,n_slices=3,type_KV=q8_0)",
            "FLASH_ATTN_EXT(hsk=64,hsv=64,nh=2,nr23=[4,3],kv=32,nb=1,type_K=q8_0,type_V=q8_0,kv_view=0,n_cells=99)",
        ),
    ] {
        assert_eq!(case(theirs).id(), case(ours).id());
    }
    assert!(!case("MUL_MAT_ID(amax=1e5)").id().contains("prec_src"));
}

#[test]
fn skipped_experts_never_go_to_ggml_cuda_unless_a_profile_promises_them() {
    assert_eq!(case("ADD_ID(skip=1)").graph().needs, Some(Promise::SkippedExperts));
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("library");
    std::fs::write(&library, "ggml_sigmoid_back\0").unwrap();
    let source = Source::Libraries(Libraries { base: library.clone(), plugin: library });
    for (backend, takes_skipped) in [("CPU", true), ("Vulkan", true), ("CUDA", false), ("ROCm", false), ("MUSA", false)]
    {
        let device = Device { source: source.clone(), ..Device::imagined(backend) };
        let profile = Profile::for_backend(backend).unwrap();
        assert_eq!(profile.keeps(Promise::SkippedExperts, &device), takes_skipped, "{backend}");
        assert!(profile.keeps(Promise::RepeatedExperts, &device), "{backend}");
    }
}

#[test]
fn an_id_that_may_be_newer_points_to_audit() {
    for text in ["FFT", "FFT(n=8)", "ADD(fast=1)", "ADD(type=f4)", "CONV_2D(kernel_offset=2)"] {
        assert_refused(after_o(text), "audit -- test-backend-ops");
    }
}

#[test]
fn o_takes_regular_expressions_and_upstreams_names() {
    assert_eq!(ops_after_o("DSV4.*"), ["DSV4_HC_COMB", "DSV4_HC_POST", "DSV4_HC_PRE"]);
    assert_eq!(ops_after_o("^(sin|cos)$,SQR"), ["COS", "SIN", "SQR"]);
    assert_eq!(ops_after_o("MUL_MAT_FUSION"), ["MUL_MAT_VEC_FUSION"]);
    assert_refused(after_o("FFT.*"), "matches no op");
    assert_refused(after_o("ADD["), "no valid regular expression");
}

#[test]
fn pasted_text_gives_its_case() {
    for text in [
        "[ADD] ERR = 0.5 > 0.0001   ADD(type=f16,ne=[3,2,1,1]): FAIL",
        "[ADD] ERR = 0.5 > 0.0001   ADD(type=f16,ne=[3,2,1,1])",
        "  ADD(type=f16,ne=[3,2,1,1]): \x1b[1;31mFAIL\x1b[0m",
        "ADD(type=f16  ne=[3   2  1\t1]): FAIL",
        "ADD(type=f16 ne=[3 2 1 1])",
    ] {
        let cases = after_o(text).unwrap();
        assert_eq!(Vec::from_iter(cases.iter().map(Case::id)), [case("ADD(type=f16,ne=[3,2,1,1])").id()], "{text}");
    }
    // Neither is a lost comma.
    assert_refused(after_o("ADD(ne=[1 000,2,3])"), "not a whole number");
    assert_refused(after_o("MUL_MAT(m=1 000)"), "not a whole number");
}
