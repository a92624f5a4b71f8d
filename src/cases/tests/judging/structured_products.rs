//! Products of operands that are unlike independent random numbers in the ways that a real model's are.

use rand_chacha::ChaCha8Rng;

use super::dot_kernels::{DotKernel, legal_products};
use super::false_alarms::kernel_complaints;
use super::planted_faults::{GROSS, misses};
use super::{Trial, arithmetic, check_all, check_all_on, cross};
use crate::numerics::budget::Moments;
use crate::numerics::judge::Verdict;
use crate::numerics::judge::Verdict::{Inconclusive, Pass, Range};
use crate::numerics::random::{generator, uniform};

const WEIGHTS: &[&str] =
    &["type_a=f32", "type_a=f16", "type_a=bf16", "type_a=q4_0", "type_a=q4_1", "type_a=q8_0", "type_a=q4_K"];

/// The elements of a vector whose index is `first` modulo `stride`.
fn every(values: &mut [f64], first: usize, stride: usize) -> impl Iterator<Item = &mut f64> {
    values.iter_mut().skip(first).step_by(stride)
}

/// Makes each vector the first one, plus `noise` times itself.
pub fn copy_first(values: &mut [f64], depth: usize, noise: f64) {
    let (first, rest) = values.split_at_mut(depth);
    rest.iter_mut().zip(first.iter().cycle()).for_each(|(value, first)| *value = first + noise * *value);
}

/// Changes weights and activations that are uniform in [-1, 1], in vectors of the given length.
type Change = fn(&mut [f64], &mut [f64], usize);

/// Correct kernels must get one of `wanted`, and gross faults must fail.
fn check(shape: &str, change: Change, wanted: &[Verdict]) {
    let inputs = |rng: &mut ChaCha8Rng, trial: &Trial| {
        let operands = trial.operands();
        let [mut weights, mut columns] = [0, 1].map(|at| uniform(rng, -1.0..1.0, operands[at].values().len()));
        change(&mut weights, &mut columns, operands[0].shape()[0]);
        vec![weights, columns]
    };
    check_all_on(&cross("MUL_MAT", &[WEIGHTS, &[shape]]), inputs, |trial| {
        let run = |kernel: &DotKernel, trial: &Trial| kernel.multiply(&trial.operands());
        let mut complaints = kernel_complaints(trial, &legal_products(), 0, run, wanted);
        if wanted == [Pass] {
            complaints.extend(misses(trial, "CPU", &arithmetic("CPU"), &GROSS[..2]));
        }
        complaints
    });
}

#[test]
fn outlier_channels_that_both_operands_share() {
    let change: Change = |weights, columns, depth| {
        every(weights, 7, depth).chain(every(columns, 7, depth)).for_each(|value| *value *= 150.0);
    };
    check("m=32,n=8,k=4096", change, &[Pass]);
}

#[test]
fn a_massive_activation_that_meets_one_large_weight() {
    let change: Change = |weights, columns, depth| {
        weights.iter_mut().for_each(|weight| *weight /= 64.0);
        weights[3 * depth] = 7.3;
        every(columns, 0, depth).for_each(|value| *value = 1000.0 + 100.0 * *value);
    };
    check("m=8,n=32,k=4096", change, &[Pass]);
}

/// 8 bits leave nothing of the values beside a massive one, and with them goes all that they add to the result.
#[test]
fn activations_that_follow_the_weights_beside_a_massive_one() {
    let change: Change = |weights, columns, depth| {
        copy_first(weights, depth, 0.5);
        columns
            .iter_mut()
            .zip(weights[..depth].iter().cycle())
            .for_each(|(value, weight)| *value = weight + *value / 4.0);
        every(columns, 5, 32).for_each(|value| *value *= 400.0);
    };
    check("m=16,n=4,k=1024", change, &[Pass]);
}

#[test]
fn identical_columns() {
    check("m=64,n=96,k=256", |_, columns, depth| copy_first(columns, depth, 0.0), &[Pass]);
}

#[test]
fn nearly_identical_columns() {
    check("m=64,n=96,k=256", |_, columns, depth| copy_first(columns, depth, 1e-4), &[Pass]);
}

#[test]
fn strongly_correlated_rows() {
    check("m=128,n=48,k=256", |weights, _, depth| copy_first(weights, depth, 0.1), &[Pass]);
}

#[test]
fn scattered_repeats_under_weights_of_one_sign() {
    let change: Change = |weights, columns, _| {
        weights.iter_mut().for_each(|weight| *weight = weight.abs());
        every(columns, 0, 4).for_each(|value| *value = 0.5027 + *value * 1e-6);
        every(columns, 1, 32).for_each(|value| *value = 1.0);
        every(columns, 2, 4).for_each(|value| *value = value.abs() / 2.0 - 0.78);
    };
    check("m=32,n=8,k=4096", change, &[Pass]);
}

#[test]
fn blocks_rows_and_columns_of_zeros() {
    let change: Change = |weights, columns, depth| {
        weights[depth..2 * depth].fill(0.0);
        columns[depth..2 * depth].fill(0.0);
        weights.chunks_mut(depth).chain(columns.chunks_mut(depth)).for_each(|vector| vector[32..].fill(0.0));
    };
    check("m=64,n=16,k=1024", change, &[Pass]);
}

/// The values of attention times its probabilities. After the sink, a narrow sum no longer takes in the other keys.
#[test]
fn probabilities_with_a_sink() {
    let change: Change = |weights, columns, depth| {
        weights.iter_mut().for_each(|weight| *weight = 1.0 + *weight / 4.0);
        columns.iter_mut().for_each(|value| *value = 1.2e-4 + *value * 4e-5);
        every(columns, 0, depth).for_each(|value| *value = 0.6);
    };
    check("m=16,n=4,k=4096", change, &[Pass, Range, Inconclusive]);
}

/// The same for two tokens that are repeated. The running sum grows far beyond the result.
#[test]
fn terms_that_cancel_only_at_the_end() {
    let change: Change = |weights, columns, depth| {
        for row in weights.chunks_mut(depth) {
            let size = row[0];
            row.iter_mut()
                .enumerate()
                .for_each(|(at, weight)| *weight = *weight / 8.0 + if at < depth / 2 { size } else { -size });
        }
        columns.iter_mut().for_each(|value| *value = (1.0 + *value / 2.0) / 64.0);
        every(columns, 0, depth).for_each(|value| *value = 0.1);
    };
    check("m=32,n=4,k=2048", change, &[Pass, Range, Inconclusive]);
}

#[test]
fn a_burst_of_equal_values_passes() {
    let signals = ["amax=0.004", "amax=0.01", "amax=0.5"];
    let ids = cross("MUL_MAT", &[&["type_a=q4_K", "type_a=q2_K"], &["m=256,n=32,k=256,dist=burst"], &signals]);
    check_all(&ids, |trial| {
        kernel_complaints(trial, &legal_products(), 0, |kernel, trial| kernel.multiply(&trial.operands()), &[Pass])
    });
}

/// With one rounded operand, σ² is u²/3 times the sum of squared products, if the large value lies just above a power of two.
#[test]
fn the_deviation_follows_the_true_sum_of_squared_products() {
    let inputs = |_: &mut ChaCha8Rng, _: &Trial| {
        let vector = |seed, outlier| [vec![outlier], uniform(&mut generator(seed), -1.0..1.0, 4095)].concat();
        vec![vector(1, 1024.0), vector(2, 1030.1)]
    };
    check_all_on(&["MUL_MAT(type_a=bf16,m=1,n=1,k=4096)".to_owned()], inputs, |trial| {
        let operands = trial.operands();
        let terms: Vec<f64> = operands[0].values().iter().zip(&*operands[1].values()).map(|(a, b)| a * b).collect();
        let share = trial.oracle.budget(&arithmetic("CPU")).at(0).sigma / (Moments::of(&terms).squares / 3.0).sqrt();
        approx::assert_relative_eq!(share, 1.0 / 256.0, max_relative = 0.01);
        Vec::new()
    });
}
