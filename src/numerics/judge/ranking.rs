//! Checks a result that holds positions for validity, where ties allow more than one answer.

use std::collections::HashMap;

use super::{Expectation, Judgement, Verdict, pattern};
use crate::numerics::budget::Ranking;

#[derive(Clone, Copy)]
pub enum Flaw {
    OutOfRange,
    Repeated,
    OutOfOrder,
    NoMember,
}

/// The flaw of each pick of one row.
fn flaws(keys: &[f64], ordered: bool, expected: &[f64], got: &[f64]) -> Vec<Option<Flaw>> {
    // Adding zero makes -0 and 0 one key.
    let key = |position: f64| (keys[position as usize] + 0.0).to_bits();
    let mut wanted: HashMap<u64, usize> = HashMap::new();
    expected.iter().for_each(|&position| *wanted.entry(key(position)).or_default() += 1);
    let mut taken = vec![false; keys.len()];
    let flaw = |(&expected, &got): (&f64, &f64)| {
        if !(0.0..keys.len() as f64).contains(&got) || got.fract() != 0.0 {
            return Some(Flaw::OutOfRange);
        }
        if std::mem::replace(&mut taken[got as usize], true) {
            return Some(Flaw::Repeated);
        }
        match wanted.get_mut(&key(got)) {
            None | Some(0) => Some(Flaw::NoMember),
            Some(_) if ordered => (key(got) != key(expected)).then_some(Flaw::OutOfOrder),
            Some(count) => {
                *count -= 1;
                None
            }
        }
    };
    expected.iter().zip(got).map(flaw).collect()
}

pub fn all_flaws(expectation: &Expectation, ranking: &Ranking, got: &[f64]) -> Vec<Option<Flaw>> {
    let Ranking { ref keys, candidates, picks, ordered } = *ranking;
    let of_row = |((keys, expected), got): ((&[f64], &[f64]), &[f64])| {
        if expected == got { vec![None; picks] } else { flaws(keys, ordered, expected, got) }
    };
    let rows = keys.chunks(candidates).zip(expectation.values.chunks(picks)).zip(got.chunks(picks));
    rows.flat_map(of_row).collect()
}

pub fn judge(expectation: &Expectation, ranking: &Ranking, got: &[f64]) -> Judgement {
    let (Ranking { keys, candidates, picks, .. }, flaws) = (ranking, all_flaws(expectation, ranking, got));
    let Some((first, flaw)) = flaws.iter().enumerate().find_map(|(index, flaw)| Some((index, (*flaw)?))) else {
        let metrics = expectation.metrics(expectation.values, 0.0);
        return Judgement { verdict: Verdict::Pass, metrics, reason: String::new(), witness: None };
    };

    let key = |position: f64| keys[first / picks * candidates + position as usize];
    let what = match flaw {
        Flaw::OutOfRange => format!("is not in 0..{candidates}"),
        Flaw::Repeated => "occurs twice".to_owned(),
        Flaw::OutOfOrder => {
            format!("holds {:.8e}, where {:.8e} belongs", key(got[first]), key(expectation.values[first]))
        }
        Flaw::NoMember => format!("holds {:.8e}, which is not among the {picks} to be picked", key(got[first])),
    };
    let wrong: Vec<bool> = flaws.iter().map(Option::is_some).collect();
    let (count, place) = (flaws.iter().flatten().count(), pattern::describe(expectation.shape, &wrong));
    // A valid pick is no error, however far it is from the reference's.
    let settled: Vec<f64> =
        (0..got.len()).map(|index| if wrong[index] { got[index] } else { expectation.values[index] }).collect();
    Judgement {
        verdict: Verdict::Fail,
        metrics: expectation.metrics(&settled, f64::INFINITY),
        reason: format!("{count} of {} positions wrong: {place}; position {} {what}", got.len(), got[first]),
        witness: Some(expectation.witness(got, first)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numerics::budget::Budget;

    /// Judges `picks` as the top four of the second of two rows.
    fn top_four(ordered: bool, picks: [i32; 4]) -> Judgement {
        let keys = [[6.0, 5.0, 4.0, 3.0, 2.0, 1.0], [0.0, 9.0, 5.0, 5.0, -0.0, -1.0]].concat();
        let budget = Budget::Ranked(Ranking { keys, candidates: 6, picks: 4, ordered });
        let values = [0.0, 1.0, 2.0, 3.0, 1.0, 2.0, 3.0, 0.0];
        let got = [&values[..4], &picks.map(f64::from)].concat();
        Expectation { shape: [4, 2, 1, 1], format: None, values: &values, budget: &budget }.judge(&got)
    }

    #[track_caller]
    fn assert_fails(ordered: bool, picks: [i32; 4], reason: &str) {
        let judgement = top_four(ordered, picks);
        assert_eq!(judgement.verdict, Verdict::Fail);
        assert!(judgement.reason.contains(reason), "{}", judgement.reason);
        assert_eq!(judgement.witness.map(|witness| witness.index[1]), Some(1));
    }

    #[test]
    fn ties_may_fall_either_way() {
        for picks in [[1, 2, 3, 0], [1, 3, 2, 0], [1, 3, 2, 4]] {
            let judgement = top_four(true, picks);
            assert_eq!((judgement.verdict, judgement.metrics.nmse), (Verdict::Pass, Some(0.0)));
        }
    }

    #[test]
    fn order_counts_only_where_it_is_asked_for() {
        assert_eq!(top_four(false, [4, 2, 1, 3]).verdict, Verdict::Pass);
        assert_fails(true, [2, 1, 3, 0], "position 2 holds 5.00000000e0, where 9.00000000e0 belongs");
    }

    #[test]
    fn invalid_picks_fail_in_any_order() {
        for ordered in [true, false] {
            assert_fails(ordered, [1, 2, 2, 0], "position 2 occurs twice");
            assert_fails(ordered, [1, 2, 3, 6], "position 6 is not in 0..6");
            assert_fails(ordered, [1, 2, 3, -1], "position -1 is not in 0..6");
            assert_fails(ordered, [1, 2, 3, 5], "position 5 holds -1.00000000e0, which is not among the 4");
        }
    }

    #[test]
    fn a_tie_for_the_last_place_cannot_push_out_a_larger_key() {
        assert_fails(false, [1, 2, 0, 4], "position 4 holds");
    }
}
