//! Simulations of the GPU kernels that findings and profiles describe.

use super::case;
use crate::cases::Finding;
use crate::cases::assess::{Assessment, Assessor, Computed};
use crate::ggml::Device;
use crate::graph::Oracle;
use crate::graph::inputs::Inputs;
use crate::numerics::judge::Verdict;
use crate::numerics::precision::{Environment, Profile};
use crate::tensor::Operand;
use crate::tensor::formats::Float;

/// What becomes of the results of `kernel`, which gets the exact ones and the sources, on this version of `backend`.
fn assess(backend: &str, version: &str, id: &str, kernel: impl Fn(&Oracle, &[Operand]) -> Vec<f64>) -> Assessment {
    let device = Device { versions: vec![("ggml".to_owned(), version.to_owned())], ..Device::imagined(backend) };
    assess_on(&device, id, kernel)
}

pub fn assess_on(device: &Device, id: &str, kernel: impl Fn(&Oracle, &[Operand]) -> Vec<f64>) -> Assessment {
    let (graph, environment) = (case(id).graph(), Environment::new());
    let inputs = Inputs::generate(&graph, case(id).id(), 0);
    let oracle = Oracle::evaluate(&graph, &inputs);
    let ty = oracle.layout().ty;
    let mut bytes = vec![0; ty.bytes_for(oracle.values().len())];
    ty.encode(&kernel(&oracle, &oracle.last_op().unwrap().1), &mut bytes);

    let mut findings = Finding::catalogue(&[]).unwrap();
    findings.retain(|finding| finding.concerns(device, &environment));
    let suspects = || findings.iter().filter_map(|finding| finding.suspect(&graph, None, 1)).collect();
    let arithmetic = Profile::for_backend(&device.backend).unwrap().resolve(device, &environment);
    Assessor::new(&oracle).assess(&arithmetic, Computed { bytes: &bytes, violation: None }, suspects, |_| true)
}

pub fn with_operands_in_f16(oracle: &Oracle, sources: &[Operand]) -> Vec<f64> {
    let rounded =
        [0, 1].map(|at| sources[at].values().iter().map(|value| Float::F16.round(*value)).collect::<Vec<_>>());
    let operands = [0, 1].map(|at| Operand::computed(sources[at].layout(), &rounded[at]));
    oracle.last_op().unwrap().0.reference(&operands, &oracle.layout()).values
}

#[test]
fn a_convolution_in_f16_is_known_only_after_0_26() {
    for amax in ["1e5", "1e-6"] {
        let id = format!("CONV_2D(ne_input=[12,10,32,1],ne_kernel=[3,3,32,8],type_kernel=f32,amax={amax})");
        for (version, expected) in [("0.26.0", None), ("1.0.0", Some("cuda-f32-convolution-in-f16"))] {
            let (judgement, known) = assess("CUDA", version, &id, with_operands_in_f16);
            assert_eq!((judgement.verdict, known.as_deref()), (Verdict::Fail, expected), "{id} on {version}");
        }
    }
    let id = "CONV_2D(ne_input=[12,10,32,1],ne_kernel=[3,3,32,8],type_kernel=f32)";
    let (judgement, known) =
        assess("CUDA", "1.0.0", id, |oracle, _| oracle.values().iter().map(|it| it * 1.01).collect());
    assert_eq!((judgement.verdict, known), (Verdict::Fail, None));
}

#[test]
fn a_sum_of_codes_may_overflow_where_the_true_sum_does_not() {
    let overflows = |sum: f64| Float::F16.round(sum).is_infinite();
    let of_codes = |block: &[f64]| {
        let step = block.iter().fold(0.0, |peak: f64, value| peak.max(value.abs())) / 127.0;
        block.iter().map(|value| (value / step).round() * step).sum()
    };
    let id = "MUL_MAT(type_a=q4_K,m=64,n=16,k=1024,amax=1e5,dist=outliers)";
    let (judgement, _) = assess("CUDA", "1.0.0", id, |oracle, sources| {
        let (mut results, mut only_codes_overflow) = (oracle.values().to_vec(), false);
        for (column, results) in sources[1].values().chunks(1024).zip(results.chunks_mut(64)) {
            if column.chunks(32).any(|block| overflows(of_codes(block))) {
                results.fill(f64::INFINITY);
                only_codes_overflow |= !column.chunks(32).any(|block| overflows(block.iter().sum()));
            }
        }
        assert!(only_codes_overflow);
        results
    });
    assert_eq!(judgement.verdict, Verdict::Range, "{}", judgement.reason);
}

#[test]
fn a_finite_causal_mask_is_open_unless_the_profile_promises_infinity() {
    let verdict = |backend, lowest: f64| {
        let mask = |oracle: &Oracle, _: &[Operand]| oracle.values().iter().map(|value| value.max(lowest)).collect();
        assess(backend, "0.26.0", "DIAG_MASK_INF(ne=[10,10,3,2],n_past=5)", mask).0.verdict
    };
    let verdicts = [verdict("CUDA", f32::MIN.into()), verdict("CUDA", -1e4), verdict("CPU", f32::MIN.into())];
    assert_eq!(verdicts, [Verdict::Pass, Verdict::Fail, Verdict::Fail]);
}

#[test]
fn hidden_keys_excuse_a_query_only_if_their_scores_can_overflow() {
    let known = |stale| {
        let id = format!("FLASH_ATTN_EXT(hsk=64,hsv=64,nh=2,kv=113,nb=5,prec=def,stale={stale})");
        assess("Vulkan", "0.26.0", &id, |oracle, _| vec![-65504.0; oracle.values().len()]).1
    };
    assert_eq!([known(1).as_deref(), known(0).as_deref()], [Some("vulkan-hidden-keys-overflow"), None]);
}

#[test]
fn slots_that_do_not_repeat_excuse_only_the_later_ones() {
    let known = |slot: usize| {
        let spoil = |oracle: &Oracle, _: &[Operand]| {
            let mut results = oracle.values().to_vec();
            results[slot * oracle.layout().ne[0]] = f64::NAN;
            results
        };
        assess("CUDA", "0.26.0", "MUL_MAT_ID(type_a=f16,n_used=4,n=1,bcast=[0,2,0,0])", spoil).1.is_some()
    };
    assert_eq!([0, 1, 2, 3].map(known), [false, false, true, true]);
}

#[test]
fn attention_summed_key_by_key_in_f16_is_known_only_on_the_cards_that_do_it() {
    // Without a mask, equal keys have equal weights. A sum in f16 stops growing at 2048 times its terms.
    let stalled = |oracle: &Oracle, _: &[Operand]| oracle.values().iter().map(|value| value / 2.0).collect();
    let known = |backend, capability, queries| {
        let id = format!("FLASH_ATTN_EXT(hsk=64,hsv=64,nh=1,kv=4096,nb={queries},mask=0,dist=constant)");
        assess_on(&Device { capability, ..Device::imagined(backend) }, &id, stalled).1.unwrap_or_default()
    };
    for (backend, capability) in [("CUDA", Some(6.0)), ("ROCm", None)] {
        assert_eq!(known(backend, capability, 17), "cuda-attention-without-tensor-cores-sums-in-f16");
    }
    assert_eq!(known("CUDA", Some(7.0), 2), "cuda-volta-attention-sums-in-f16");
    assert_eq!([known("CUDA", Some(7.0), 17), known("CUDA", Some(6.1), 2), known("CUDA", Some(9.0), 2)], ["", "", ""]);
}
