//! Simulations of the shaders that Vulkan's profile and findings describe.

use super::case;
use super::kernels::{assess_on, with_operands_in_f16};
use crate::cases::Finding;
use crate::ggml::Device;
use crate::graph::Oracle;
use crate::numerics::judge::Verdict;
use crate::tensor::Operand;

const NVIDIA: &[&str] = &["FP16", "BF16", "INT_DOT", "COOPMAT", "NV_COOPMAT2"];
const SCALAR: &[&str] = &["FP16", "NO_COOPMAT"];

fn assess(features: &[&str], id: &str, kernel: impl Fn(&Oracle, &[Operand]) -> Vec<f64>) -> (Verdict, Option<String>) {
    let features = features.iter().map(ToString::to_string).collect();
    let (judgement, known) = assess_on(&Device { features, ..Device::imagined("Vulkan") }, id, kernel);
    (judgement.verdict, known)
}

/// The finding that explains the exact result with `change` made to it, which must fail.
fn known(id: &str, change: impl Fn(usize, f64) -> f64) -> Option<String> {
    let changed = |oracle: &Oracle, _: &[Operand]| (0..).zip(oracle.values()).map(|(at, it)| change(at, *it)).collect();
    let (verdict, known) = assess(NVIDIA, id, changed);
    assert_eq!(verdict, Verdict::Fail, "{id}");
    known
}

#[test]
fn f16_operands_pass_only_for_the_ops_and_devices_that_have_them() {
    let verdict = |features, id| assess(features, id, with_operands_in_f16).0;
    let convolution = "CONV_2D(ne_input=[12,10,32,1],ne_kernel=[3,3,32,8],type_kernel=f32)";
    assert_eq!([verdict(NVIDIA, convolution), verdict(SCALAR, convolution)], [Verdict::Pass, Verdict::Fail]);
    assert_eq!(verdict(SCALAR, "MUL_MAT(type_a=f32,m=16,n=16,k=64)"), Verdict::Pass);
    assert_eq!(verdict(NVIDIA, "CONV_2D_DW(type_kernel=f32)"), Verdict::Fail);
}

#[test]
fn a_clamp_excuses_only_its_limit_and_only_in_place_of_nan() {
    let id = "MUL_MAT(type_a=f16,m=16,n=20,k=256,special=nan,operand=b)";
    let for_nan = |value| known(id, |_, exact| if exact.is_nan() { value } else { exact });
    assert_eq!([for_nan(-65504.0).as_deref(), for_nan(1.0).as_deref()], [Some("vulkan-products-clamp-nan"), None]);
    assert_eq!(known(id, |_, _| -65504.0), None);
}

#[test]
fn a_defect_excuses_only_what_its_cause_reaches() {
    let rows = |first_lost| known("GET_ROWS(type=i32,n=896,m=1,r=1)", |at, it| if at >= first_lost { 7.0 } else { it });
    assert_eq!([rows(512).is_some(), rows(511).is_some()], [true, false]);

    let softmax = |amax| known(&format!("SOFT_MAX(ne=[32001,1,1,1],amax={amax})"), |_, _| f64::NAN);
    assert_eq!([softmax(100_000).is_some(), softmax(10).is_some()], [true, false]);

    let round = |is_moved: fn(f64) -> bool| {
        known("ROUND(amax=2e7)", |_, it| if is_moved(it.abs()) { it + it.signum() } else { it })
    };
    assert!(round(|it| it > 8_388_608.0 && it % 2.0 == 1.0).is_some() && round(|it| it < 8_000_000.0).is_none());

    let net = |factor| known("GATED_DELTA_NET(head_count=1,head_size=128,n_seq_tokens=65)", |_, it| it * factor);
    assert_eq!([net(1.0002).is_some(), net(1.002).is_some()], [true, false]);

    let convolution = |height| {
        let id =
            format!("CONV_2D(ne_input=[8,{height},1,1],ne_kernel=[2,3,1,4],stride0=2,stride1=2,padding0=0,padding1=0)");
        known(&id, |_, it| it + 5.0)
    };
    assert_eq!([convolution(2).is_some(), convolution(3).is_some()], [true, false]);
}

#[test]
fn long_uneven_rows_of_cumsum_are_kept_from_the_card() {
    let findings = Finding::catalogue(&[]).unwrap();
    let stalls = |params: &str| {
        let graph = case(&format!("CUMSUM({params})")).graph();
        findings.iter().any(|finding| finding.stalls_gpu && finding.suspect(&graph, None, 1).is_some())
    };
    assert!(stalls("ne=[8193,5,3,1],view=a:permuted") && stalls("ne=[11008,1,2,2],view=a:swapped"));
    assert!(!stalls("ne=[8193,5,3,1]") && !stalls("ne=[4096,5,3,1],view=a:permuted"));
}
