//! The judge alone, on budgets that are written by hand.

use crate::numerics::budget::{Allowance, Budget};
use crate::numerics::judge::Verdict::{Fail, Inconclusive, Pass, Range};
use crate::numerics::judge::{Expectation, Judgement, Verdict};
use crate::tensor::formats::Float;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// Judges one row of f16 values, which all have the same allowance.
fn judge(expected: &[f64], allowance: Allowance, got: &[f64]) -> Judgement {
    let budget = &Budget::Each(vec![allowance; expected.len()].into());
    Expectation { shape: [expected.len(), 1, 1, 1], format: Some(Float::F16), values: expected, budget }.judge(got)
}

fn verdict(expected: &[f64], allowance: Allowance, got: &[f64]) -> Verdict {
    judge(expected, allowance, got).verdict
}

/// Judges a 64 × 64 matrix of ±100 with a deviation of 1, given each element's error by column, row and value.
fn judge_matrix(error: impl Fn(usize, usize, f64) -> f64) -> Judgement {
    let values: Vec<f64> = (0..4096u32).map(|index| if index.count_ones() % 2 == 0 { 100.0 } else { -100.0 }).collect();
    let got: Vec<f64> = (0..4096).map(|index| values[index] + error(index % 64, index / 64, values[index])).collect();
    let budget = &Budget::Each(vec![Allowance { sigma: 1.0, ..Allowance::default() }; 4096].into());
    Expectation { shape: [64, 64, 1, 1], format: Some(Float::F32), values: &values, budget }.judge(&got)
}

#[test]
fn an_element_may_use_its_bound_and_no_more() {
    assert_eq!(verdict(&[4.0, 8.0], Allowance::bound(0.5), &[3.5, 8.5]), Pass);
    let judgement = judge(&[4.0, 8.0], Allowance::bound(0.5), &[4.0, 9.0]);
    assert_eq!((judgement.verdict, judgement.metrics.budget_used), (Fail, 2.0));
    assert_eq!((judgement.metrics.max_abs_err, judgement.metrics.nmse), (Some(1.0), Some(1.0 / 80.0)));
    assert_eq!(judgement.witness.map(|witness| (witness.index, witness.got)), Some(([1, 0, 0, 0], 9.0)));
}

#[test]
fn an_exact_budget_compares_bits() {
    let values = &[0.0, 1.0, NAN];
    let expectation = Expectation { shape: [3, 1, 1, 1], format: Some(Float::F32), values, budget: &Budget::Exact };
    assert_eq!(expectation.judge(&[0.0, 1.0, NAN]).verdict, Pass);
    assert_eq!(expectation.judge(&[-0.0, 1.0, NAN]).verdict, Fail);
    assert_eq!(expectation.judge(&[0.0, 1f32.next_up().into(), NAN]).verdict, Fail);
}

#[test]
fn masks_of_nan_and_infinity_must_match() {
    let values = [1.0, NAN, INF, -INF];
    for (index, expected) in values.into_iter().enumerate() {
        for (other, got) in values.into_iter().enumerate() {
            let Judgement { verdict, metrics, .. } = judge(&[expected, 1.0], Allowance::bound(0.1), &[got, 1.0]);
            let differ = index != other;
            assert_eq!(verdict, if differ { Fail } else { Pass }, "{got} for {expected}");
            assert_eq!(metrics.nan_mismatch, usize::from(expected.is_nan() != got.is_nan()));
            assert_eq!(metrics.inf_mismatch, usize::from(differ && (expected.is_infinite() || got.is_infinite())));
        }
    }
}

#[test]
fn a_result_beyond_its_own_type_is_infinite_with_its_sign() {
    assert_eq!(verdict(&[7e4], Allowance::bound(32.0), &[INF]), Pass);
    assert_eq!(verdict(&[7e4], Allowance::bound(32.0), &[-INF]), Fail);
    assert_eq!(verdict(&[6e4], Allowance::bound(32.0), &[INF]), Fail);
}

#[test]
fn an_allowance_that_is_not_a_number_passes_no_error() {
    assert_eq!(verdict(&[1.0], Allowance::bound(NAN), &[1.001]), Fail);
}

#[test]
fn a_budget_that_accepts_zeros_is_inconclusive() {
    assert_eq!(verdict(&[1.0, -2.0], Allowance::bound(2.0), &[1.0, -2.0]), Inconclusive);
    assert_eq!(verdict(&[1.0, -2.0], Allowance::bound(INF), &[1.0, -2.0]), Inconclusive);
    assert_eq!(verdict(&[1.0, -2.5], Allowance::bound(2.0), &[1.0, -2.5]), Pass);
    // Zeros are the answer here, once it is stored.
    assert_eq!(verdict(&[0.0, 1e-9], Allowance::bound(1e-7), &[0.0, 0.0]), Pass);
}

#[test]
fn fail_goes_before_range_and_range_before_inconclusive() {
    let loose = Allowance { overflows: true, ..Allowance::bound(2.0) };
    assert_eq!(verdict(&[1.0, 1.0], loose, &[1.0, 1.0]), Inconclusive);
    assert_eq!(verdict(&[1.0, 1.0], loose, &[NAN, 1.0]), Range);
    assert_eq!(verdict(&[1.0, 1.0], loose, &[NAN, 4.0]), Fail);
}

#[test]
fn underflow_may_take_its_bound_and_no_more() {
    let allowance = Allowance { loss: 1.0, ..Allowance::bound(0.01) };
    assert_eq!(verdict(&[4.0], allowance, &[4.0]), Pass);
    assert_eq!(verdict(&[4.0], allowance, &[3.0]), Range);
    assert_eq!(verdict(&[4.0], allowance, &[2.9]), Fail);
    assert_eq!(verdict(&[4.0], allowance, &[NAN]), Fail);
}

#[test]
fn errors_that_no_element_shows_fail_together() {
    assert_eq!(judge_matrix(|_, _, _| 1.0).verdict, Pass);
    assert_eq!(judge_matrix(|column, row, _| if (column, row) == (3, 5) { 7.0 } else { 0.0 }).verdict, Pass);
    for (judgement, reason) in [
        (judge_matrix(|_, _, _| 2.0), "the whole result"),
        (judge_matrix(|_, row, _| if row == 5 { 3.0 } else { 0.0 }), "[.., 5, 0, 0]"),
        (judge_matrix(|column, _, _| if column == 3 { 3.0 } else { 0.0 }), "[3, .., 0, 0]"),
        (judge_matrix(|_, _, value| value * 0.002), "scaled by 1.00200"),
    ] {
        assert_eq!(judgement.verdict, Fail, "{reason}");
        assert!(judgement.reason.contains(reason), "{}", judgement.reason);
    }
}
