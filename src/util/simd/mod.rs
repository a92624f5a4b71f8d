//! Loops that the compiler vectorises for the processor that they run on.
//!
//! But for the matrix products, they use no fused multiply-add and a fixed number of lanes, so every processor gets the
//! same bits.

mod exp;
mod gemm;

pub use exp::{exp, tanh};
pub use gemm::{mix_rows, mix_rows_in_parts, multiply_rows, multiply_rows_in_parts};

/// Independent accumulators: enough to fill two AVX2 registers with f64.
pub const LANES: usize = 8;

pub type Lanes = [f64; LANES];

/// Compiles an expression once for each instruction set, and runs the best. What it calls must be
/// `#[inline(always)]` to gain from that.
macro_rules! tuned {
    ($body:expr) => {
        $crate::util::simd::dispatch(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use tuned;

/// The bound makes the closure one that is only called once. Any other is reached through a shim, which is compiled
/// for the baseline instruction set.
#[inline(always)]
pub fn dispatch<R>(body: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(body)
}

/// Like `std::array::from_fn`, which is too often not inlined.
#[inline(always)]
pub fn array<T: Copy + Default, const N: usize>(element: impl Fn(usize) -> T) -> [T; N] {
    let mut elements = [T::default(); N];
    for (index, slot) in elements.iter_mut().enumerate() {
        *slot = element(index);
    }
    elements
}

/// The larger one, or `b` if either is NaN. Unlike `f64::max`, it is one instruction.
#[inline(always)]
pub fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// Up to [`LANES`] values, followed by `padding`.
#[inline(always)]
pub fn padded(values: &[f64], padding: f64) -> Lanes {
    match values.first_chunk() {
        Some(whole) => *whole,
        None => array(|lane| values.get(lane).copied().unwrap_or(padding)),
    }
}

/// Folds each lane of `values` by itself. `start` must be neutral.
#[inline(always)]
fn fold(values: &[f64], start: f64, term: impl Fn(f64) -> f64, join: impl Fn(f64, f64) -> f64) -> f64 {
    let (chunks, tail) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = join(term(chunk[lane]), lanes[lane]);
        }
    }
    let tail = tail.iter().fold(start, |all, &value| join(term(value), all));
    lanes.into_iter().fold(tail, |all, lane| join(lane, all))
}

#[inline(always)]
pub fn sum(values: &[f64]) -> f64 {
    fold(values, 0.0, |value| value, |a, b| a + b)
}

#[inline(always)]
pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    let ((left, left_tail), (right, right_tail)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        lanes = array(|lane| lanes[lane] + left[lane] * right[lane]);
    }
    left_tail.iter().zip(right_tail).map(|(left, right)| left * right).chain(lanes).sum()
}

/// NaN is passed over, here and in the next two.
#[inline(always)]
pub fn highest(values: &[f64]) -> f64 {
    fold(values, f64::NEG_INFINITY, |value| value, larger)
}

#[inline(always)]
pub fn lowest(values: &[f64]) -> f64 {
    -fold(values, f64::NEG_INFINITY, |value| -value, larger)
}

/// The largest magnitude.
#[inline(always)]
pub fn peak(values: &[f64]) -> f64 {
    fold(values, 0.0, f64::abs, larger)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn reductions_agree_with_plain_loops(whole in prop::collection::vec(-99..99, 0..40), nan in 0..60usize) {
            let mut values: Vec<f64> = whole.into_iter().map(f64::from).collect();
            prop_assert_eq!(tuned!(super::sum(&values)), values.iter().sum::<f64>());
            prop_assert_eq!(tuned!(super::dot(&values, &values)), values.iter().map(|value| value * value).sum::<f64>());
            values.iter_mut().skip(nan).take(1).for_each(|value| *value = f64::NAN);
            prop_assert_eq!(tuned!(super::highest(&values)), values.iter().copied().fold(f64::NEG_INFINITY, f64::max));
            prop_assert_eq!(tuned!(super::lowest(&values)), values.iter().copied().fold(f64::INFINITY, f64::min));
            prop_assert_eq!(tuned!(super::peak(&values)), values.iter().map(|value| value.abs()).fold(0.0, f64::max));
        }
    }
}
