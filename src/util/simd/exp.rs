//! The exponential without a branch or a call, so that loops over it are vectorised.

use std::f64::consts::{LN_2, LOG2_E};

/// Adding this rounds to a whole number, which then stands in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;

/// ln 2 in two parts. The first is short enough for its multiples to be exact.
const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0 << 20);
const LN_2_LOW: f64 = LN_2 - LN_2_HIGH + 2.319_046_813_846_299_6e-17;

/// 1 / n!, up to the last term that matters within ±ln 2 / 2.
const TAYLOR: [f64; 13] = {
    let (mut terms, mut n) = ([1.0; 13], 1);
    while n < terms.len() {
        terms[n] = terms[n - 1] / n as f64;
        n += 1;
    }
    terms
};

/// `e^x` within 1e-15 of itself, for `x` up to 709. What would be subnormal is 0.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let rounded = x * LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    let r = x - twos * LN_2_HIGH - twos * LN_2_LOW;
    let (r2, c) = (r * r, TAYLOR);
    let r4 = r2 * r2;
    let four = |n: usize| c[n] + c[n + 1] * r + (c[n + 2] + c[n + 3] * r) * r2;
    let series = 1.0 + r * (four(1) + r4 * (four(5) + r4 * four(9)));
    let power = f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    if x < -708.0 { 0.0 } else { series * power }
}

/// `tanh(x)` within 1e-15. Near 0 that is not its last place.
#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    let decay = exp(-2.0 * x.abs());
    ((1.0 - decay) / (1.0 + decay)).copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_agree_with_the_library() {
        for x in (-70_800..70_900).map(|step| f64::from(step) / 100.003) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-15, "exp({x})");
            assert!((tanh(x / 30.0) - (x / 30.0).tanh()).abs() < 1e-15, "tanh({x} / 30)");
        }
        assert_eq!([0.0, -1e300, f64::NEG_INFINITY].map(exp), [1.0, 0.0, 0.0]);
        assert_eq!([0.0, f64::INFINITY, -1e300].map(tanh), [0.0, 1.0, -1.0]);
        assert!(exp(f64::NAN).is_nan() && tanh(f64::NAN).is_nan());
    }
}
