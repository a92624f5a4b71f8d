//! Attention over queries, keys and values that are related in the ways that a real model's are.

use rand_chacha::ChaCha8Rng;

use super::attention_kernels::{AttentionKernel, legal_attention};
use super::false_alarms::kernel_complaints;
use super::planted_faults::{GROSS, misses};
use super::structured_products::copy_first;
use super::{Trial, arithmetic, check_all_on, cross};
use crate::numerics::judge::Verdict;
use crate::numerics::judge::Verdict::{Inconclusive, Pass, Range};
use crate::numerics::random::uniform;

const CACHES: &[&str] =
    &["type_K=f16,type_V=f16", "type_K=f32,type_V=f32", "type_K=q8_0,type_V=q8_0", "type_K=q4_0,type_V=q4_1"];

const WIDTH: usize = 64;

/// Changes queries, keys and values that are uniform in [-1, 1].
type Change = fn(&mut [f64], &mut [f64], &mut [f64]);

/// Correct kernels must get one of `wanted`, and with f16 keys gross faults must fail.
fn check(shape: &str, change: Change, wanted: &[Verdict]) {
    let inputs = |rng: &mut ChaCha8Rng, trial: &Trial| {
        let [mut q, mut k, mut v] = [0, 1, 2].map(|at| uniform(rng, -1.0..1.0, trial.operands()[at].values().len()));
        change(&mut q, &mut k, &mut v);
        vec![q, k, v]
    };
    let ids = cross("FLASH_ATTN_EXT", &[CACHES, &["prec=def,nh=1,hsk=64,hsv=64,mask=0,kv_view=0"], &[shape]]);
    check_all_on(&ids, inputs, |trial| {
        let run = |kernel: &AttentionKernel, trial: &Trial| kernel.attend(&trial.operands(), |_| ());
        let mut complaints = kernel_complaints(trial, &legal_attention(), 1, run, wanted);
        if trial.operands()[1].ty().name() == "f16" {
            complaints.extend(misses(trial, "CPU", &arithmetic("CPU"), &GROSS[..2]));
        }
        complaints
    });
}

fn set_channel(vectors: &mut [f64], channel: usize, change: impl Fn(f64) -> f64) {
    vectors.chunks_mut(WIDTH).for_each(|vector| vector[channel] = change(vector[channel]));
}

#[test]
fn outlier_channels_that_queries_and_keys_share() {
    let change: Change = |q, k, _| {
        set_channel(q, 9, |value| 12.0 + value);
        set_channel(k, 9, |value| 20.0 + 2.0 * value);
    };
    check("kv=128,nb=16", change, &[Pass, Inconclusive]);
}

/// The errors of the logits do not average out over keys that are the same.
#[test]
fn two_tokens_that_are_repeated() {
    let change: Change = |q, k, v| {
        q.iter_mut().for_each(|value| *value *= 4.0);
        k.chunks_mut(256 * WIDTH).chain(v.chunks_mut(256 * WIDTH)).for_each(|token| copy_first(token, WIDTH, 0.0));
    };
    check("kv=512,nb=16", change, &[Pass, Range, Inconclusive]);
}

/// A running sum in f16 that holds the sink's value no longer takes in the others.
#[test]
fn a_sink_before_many_weak_keys() {
    let change: Change = |q, k, v| {
        set_channel(q, 0, |_| 8.0);
        set_channel(k, 0, |_| -4.0);
        k[0] = 4.5;
        v.iter_mut().for_each(|value| *value = 1.0 + *value / 2.0);
    };
    check("kv=1024,nb=2", change, &[Pass, Range]);
}

#[test]
fn one_key_that_takes_all_and_has_massive_values() {
    let change: Change = |q, k, v| {
        set_channel(q, 0, |value| 10.0 + 4.0 * value);
        k[40 * WIDTH] = 10.0;
        v[40 * WIDTH..][..WIDTH].iter_mut().step_by(8).for_each(|value| *value *= 1000.0);
    };
    check("kv=256,nb=8", change, &[Pass]);
}

#[test]
fn identical_queries_with_repeated_values() {
    let change: Change = |q, k, _| {
        q.iter_mut().step_by(2).for_each(|value| *value = 0.5027);
        copy_first(q, WIDTH, 0.0);
        for key in k.chunks_mut(WIDTH) {
            let mean = key[0];
            key.iter_mut().for_each(|value| *value = mean + *value / 8.0);
        }
    };
    check("kv=64,nb=32", change, &[Pass, Inconclusive]);
}
