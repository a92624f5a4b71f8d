//! Small faults in an otherwise exact result must fail, under every profile and every known finding.

use super::attention_kernels::AttentionKernel;
use super::{BACKENDS, Trial, arithmetic, arithmetic_of, check_all, cross};
use crate::cases::known::{Defect, FaultyArithmetic};
use crate::cases::{Case, Finding, Variant};
use crate::ggml::Device;
use crate::numerics::judge::Verdict::{Fail, Range};
use crate::numerics::precision::Arithmetic;
use crate::tensor::formats::Float;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Every dot product lacks its last term, or every query its last key.
    DroppedTerm,
    /// One element of a product lacks one term.
    OneDroppedTerm,
    /// Everything is 128/127 of what it should be.
    Scaled,
    ZeroedRow,
    ZeroedColumn,
    /// The last three elements of each row repeat the one before them.
    WrongTail,
    OneNan,
}

pub const GROSS: &[Fault] = &[Fault::ZeroedRow, Fault::ZeroedColumn, Fault::WrongTail, Fault::OneNan];
const SUBTLE: &[Fault] = &[Fault::DroppedTerm, Fault::Scaled];

const FLOATS: &[&str] = &["type_a=f32", "type_a=f16", "type_a=bf16"];
const QUANTISED: &[&str] =
    &["type_a=q4_0", "type_a=q4_1", "type_a=q5_1", "type_a=q8_0", "type_a=q2_K", "type_a=q4_K", "type_a=q6_K"];
const LONG_ROWS: &[&str] = &["m=16,n=1,k=4096", "m=32,n=8,k=4096"];

const SHORT_CONTEXT: &[&str] = &["nh=1,hsk=64,hsv=64,kv=256,nb=4,mask=0"];
const LONG_CONTEXT: &[&str] = &["nh=1,hsk=4,hsv=16,kv=32768,nb=2,mask=0,kv_view=0"];
const PRECISIONS: &[&str] = &["prec=def", "prec=f32"];

/// The last term of each element of a product.
fn last_terms(trial: &Trial) -> Vec<f64> {
    let operands = trial.operands();
    let k = operands[0].shape()[0];
    let [weights, activations] =
        [0, 1].map(|index| operands[index].values().chunks(k).map(|row| row[k - 1]).collect::<Vec<_>>());
    activations.iter().flat_map(|activation| weights.iter().map(move |weight| weight * activation)).collect()
}

impl Fault {
    fn output(self, trial: &Trial) -> Vec<f64> {
        let (mut got, width) = (trial.oracle.values().to_vec(), trial.graph.result().layout.ne[0]);
        match self {
            Self::DroppedTerm if trial.case.op() == "FLASH_ATTN_EXT" => {
                got = AttentionKernel::PLAIN.attend(&trial.operands(), |logits| {
                    logits[logits.len() - 1] = f64::NEG_INFINITY;
                });
            }
            Self::DroppedTerm => got.iter_mut().zip(last_terms(trial)).for_each(|(value, term)| *value -= term),
            Self::OneDroppedTerm => {
                let (index, term) = last_terms(trial).into_iter().enumerate().find(|(_, term)| *term != 0.0).unwrap();
                got[index] -= term;
            }
            Self::Scaled => got.iter_mut().for_each(|value| *value *= 128.0 / 127.0),
            Self::ZeroedRow => got[..width].fill(0.0),
            Self::ZeroedColumn => {
                // Where the result is largest, since a column may be a single element that is near zero.
                let largest = (0..got.len()).max_by(|&a, &b| got[a].abs().total_cmp(&got[b].abs())).unwrap();
                got.chunks_mut(width).for_each(|row| row[largest % width] = 0.0);
            }
            Self::WrongTail => {
                for row in got.chunks_mut(width) {
                    let stale = row[width - 4];
                    row[width - 3..].fill(stale);
                }
            }
            Self::OneNan => got[width / 2] = f64::NAN,
        }
        got.into_iter().map(|value| Float::F32.round(value)).collect()
    }
}

pub fn misses(trial: &Trial, judge: &str, arithmetic: &Arithmetic, faults: &[Fault]) -> Vec<String> {
    let budget = trial.oracle.budget(arithmetic);
    let miss = |fault: &Fault| {
        trial.complaint(&format!("{fault:?} on {judge}"), &trial.judge_within(&budget, &fault.output(trial)), &[Fail])
    };
    faults.iter().filter_map(miss).collect()
}

fn check_faults(ids: &[String], backends: &[&str], faults: &[Fault]) {
    let arithmetics: Vec<_> = backends.iter().map(|backend| (backend, arithmetic(backend))).collect();
    check_all(ids, |trial| {
        arithmetics.iter().flat_map(|(backend, arithmetic)| misses(trial, backend, arithmetic, faults)).collect()
    });
}

#[test]
fn gross_faults_fail() {
    let signals = &["dist=uniform", "dist=probe"];
    check_faults(&cross("MUL_MAT", &[FLOATS, LONG_ROWS, signals]), &BACKENDS, GROSS);
    check_faults(&cross("MUL_MAT", &[QUANTISED, LONG_ROWS, signals]), &["CPU", "CUDA"], GROSS);
    check_faults(&cross("FLASH_ATTN_EXT", &[SHORT_CONTEXT, PRECISIONS, signals]), &BACKENDS, GROSS);
}

#[test]
fn probes_show_one_term_of_a_float_product() {
    let ids = cross("MUL_MAT", &[FLOATS, LONG_ROWS, &["dist=probe"]]);
    check_faults(&ids, &BACKENDS, &[SUBTLE, &[Fault::OneDroppedTerm]].concat());
}

#[test]
fn probes_show_one_term_of_a_quantised_product() {
    check_faults(&cross("MUL_MAT", &[QUANTISED, LONG_ROWS, &["dist=probe"]]), &["CPU", "CUDA"], SUBTLE);
}

/// The weights of q6_K have more digits than f16, to which the generic profile may round them.
#[test]
fn probes_that_require_f32_sums_show_one_term_under_the_generic_profile() {
    let mut ids = cross("MUL_MAT", &[QUANTISED, LONG_ROWS, &["dist=probe,prec_acc=f32"]]);
    ids.retain(|id| !id.contains("q6_K"));
    check_faults(&ids, &["Metal", "Vulkan"], &[GROSS, SUBTLE].concat());
}

#[test]
fn gross_faults_of_a_quantised_product_fail_under_the_generic_profile() {
    check_faults(
        &cross("MUL_MAT", &[QUANTISED, LONG_ROWS, &["dist=uniform", "dist=probe"]]),
        &["Metal", "Vulkan"],
        GROSS,
    );
}

/// Offsets and f16 sums leave so much room that only probes show these faults in other products.
#[test]
fn subtle_faults_fail_on_random_inputs_too() {
    let weights = [FLOATS, &["type_a=q8_0", "type_a=q6_K"]].concat();
    check_faults(&cross("MUL_MAT", &[&weights, &["m=64,n=16,k=4096"]]), &["CPU", "CUDA"], SUBTLE);
}

#[test]
fn probes_show_one_key() {
    let ids = cross("FLASH_ATTN_EXT", &[&[SHORT_CONTEXT, LONG_CONTEXT].concat(), PRECISIONS, &["dist=probe"]]);
    check_faults(&ids, &BACKENDS, SUBTLE);
}

#[test]
fn a_dominant_key_cannot_be_dropped() {
    let ids = cross("FLASH_ATTN_EXT", &[&["nh=1,hsk=64,hsv=16,kv=2048,nb=2,mask=0,dist=dominant"], PRECISIONS]);
    check_faults(&ids, &BACKENDS, SUBTLE);
}

/// Each numerical finding, with the arithmetic by which it judges under the first variant that it concerns.
fn weakened() -> Vec<(Finding, FaultyArithmetic)> {
    let (devices, variants) = (BACKENDS.map(Device::imagined), Variant::catalogue(None).unwrap());
    let weaken = |finding: Finding| {
        let mut arms = devices.iter().flat_map(|device| variants.iter().map(move |variant| (device, &variant.env)));
        let (device, environment) = arms.find(|(device, environment)| finding.concerns(device, environment))?;
        let example = Case::parse(&finding.example).unwrap().graph();
        let weaker = finding.suspect(&example, None, 64)?.weaken(arithmetic_of(device, environment).into())?;
        Some((finding, weaker))
    };
    Finding::catalogue(&[]).unwrap().into_iter().filter_map(weaken).collect()
}

#[test]
fn known_findings_hide_no_fault_on_probes() {
    let weights = [FLOATS, QUANTISED].concat();
    let mut ids = cross("MUL_MAT", &[&weights, &["m=16,n=4,k=4096,dist=probe,prec_acc=f32,prec_src=f32"]]);
    let contexts = [SHORT_CONTEXT, LONG_CONTEXT, &["nh=1,hsk=40,hsv=40,kv=4096,nb=2,mask=0"]].concat();
    ids.extend(cross("FLASH_ATTN_EXT", &[&contexts, &["dist=probe,prec=f32"]]));
    let (findings, faults) = (weakened(), [GROSS, SUBTLE].concat());
    ids.retain(|id| {
        findings.iter().any(|(finding, _)| finding.suspect(&Case::parse(id).unwrap().graph(), None, 2).is_some())
    });
    check_all(&ids, |trial| {
        // Vulkan may round the weights of q6_K to f16, with or without a finding.
        let is_exact = |finding: &Finding| !(finding.name.starts_with("vulkan") && trial.case.id().contains("q6_K"));
        let suspects =
            findings.iter().filter(|(finding, _)| finding.suspect(trial.graph, None, 2).is_some() && is_exact(finding));
        suspects.flat_map(|(finding, weaker)| misses(trial, &finding.name, &weaker.arithmetic, &faults)).collect()
    });
}

/// A defect may destroy elements outright, but weaker arithmetic cannot.
#[test]
fn no_known_path_excuses_the_wrong_sign() {
    let complaint = |(finding, weaker): &(Finding, FaultyArithmetic)| {
        Trial::with(&finding.example, 0, |trial| {
            let negated: Vec<f64> = trial.oracle.values().iter().map(|value| -value).collect();
            trial.complaint(&finding.name, &trial.judge(&weaker.arithmetic, &negated), &[Fail])
        })
    };
    let mut findings = weakened();
    findings.retain(|(_, weaker)| weaker.defects.is_empty());
    let complaints: Vec<String> = findings.iter().filter_map(complaint).collect();
    assert!(!findings.is_empty() && complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn an_ignored_stride_excuses_only_the_rows_that_a_gap_has_moved() {
    let packed_rows = FaultyArithmetic { defects: vec![(2, Defect::PackedRows)], arithmetic: arithmetic("CUDA") };
    check_all(&["CUMSUM(ne=[64,2,2,1],view=planes)".to_owned()], |trial| {
        let complaint = |(row, wanted): (usize, _)| {
            let mut got = trial.oracle.values().to_vec();
            got[64 * row] += 1.0;
            trial.complaint(
                &format!("row {row}"),
                &trial.judge_within(&packed_rows.budget(&trial.oracle), &got),
                &[wanted],
            )
        };
        [Fail, Fail, Range, Range].into_iter().enumerate().filter_map(complaint).collect()
    });
}
