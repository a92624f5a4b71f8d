//! The allowances of a tensor's elements. Most ops only bound their errors, and then an element takes a quarter of the room.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use super::Allowance;
use crate::tensor::formats::{Float, binade};
use crate::util::simd::{larger, tuned};

/// Elements that stay in the nearest cache between two passes.
const BATCH: usize = 512;

#[derive(Clone, Debug)]
pub enum Allowances {
    /// Each stands for [`Allowance::bound`] of it.
    Bounds(Vec<f64>),
    Whole(Vec<Allowance>),
}

impl Default for Allowances {
    fn default() -> Self {
        Self::Bounds(Vec::new())
    }
}

impl From<Vec<Allowance>> for Allowances {
    fn from(allowances: Vec<Allowance>) -> Self {
        Self::Whole(allowances)
    }
}

impl Extend<Allowance> for Allowances {
    fn extend<I: IntoIterator<Item = Allowance>>(&mut self, allowances: I) {
        let allowances = allowances.into_iter();
        match self {
            Self::Whole(whole) => return whole.extend(allowances),
            Self::Bounds(bounds) => bounds.reserve(allowances.size_hint().0),
        }
        allowances.for_each(|allowance| self.push(allowance));
    }
}

impl FromIterator<Allowance> for Allowances {
    fn from_iter<I: IntoIterator<Item = Allowance>>(allowances: I) -> Self {
        let mut all = Self::default();
        all.extend(allowances);
        all
    }
}

impl FromParallelIterator<Allowance> for Allowances {
    fn from_par_iter<I: IntoParallelIterator<Item = Allowance>>(allowances: I) -> Self {
        let add = |mut run: Self, allowance| {
            run.push(allowance);
            run
        };
        let runs: Vec<Self> = allowances.into_par_iter().fold(Self::default, add).collect();
        let mut all = Self::Bounds(Vec::with_capacity(runs.iter().map(Self::len).sum()));
        runs.into_iter().for_each(|run| all.extend((0..run.len()).map(|index| run.at(index))));
        all
    }
}

impl Allowances {
    pub fn len(&self) -> usize {
        match self {
            Self::Bounds(bounds) => bounds.len(),
            Self::Whole(whole) => whole.len(),
        }
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> Allowance {
        match self {
            Self::Bounds(bounds) => Allowance::bound(bounds[index]),
            Self::Whole(whole) => whole[index],
        }
    }

    pub fn part(&self, range: Range<usize>) -> Cow<'_, [Allowance]> {
        match self {
            Self::Bounds(bounds) => bounds[range].iter().copied().map(Allowance::bound).collect(),
            Self::Whole(whole) => whole[range].into(),
        }
    }

    /// Gives every element room for any allowance.
    pub fn whole(&mut self) -> &mut Vec<Allowance> {
        if let Self::Bounds(bounds) = self {
            let mut whole = Vec::with_capacity(bounds.capacity());
            whole.extend(bounds.iter().copied().map(Allowance::bound));
            *self = Self::Whole(whole);
        }
        let Self::Whole(whole) = self else { unreachable!("bounds were just replaced") };
        whole
    }

    #[inline(always)]
    fn push(&mut self, allowance: Allowance) {
        let is_bound = (allowance.sigma == 0.0) & (allowance.loss == 0.0) & !allowance.overflows;
        match self {
            Self::Bounds(bounds) if is_bound => bounds.push(allowance.bias),
            Self::Whole(whole) => whole.push(allowance),
            Self::Bounds(_) => self.whole().push(allowance),
        }
    }

    pub(super) fn store_as(&mut self, format: Float, values: &[f64]) {
        let done = if let Self::Bounds(bounds) = self { store_bounds(bounds, format, values) } else { 0 };
        if done < values.len() {
            let whole = &mut self.whole()[done..];
            tuned!({
                let storage = Storage::of(format);
                for (allowance, &value) in whole.iter_mut().zip(&values[done..]) {
                    *allowance = storage.round(*allowance, value);
                }
            })
        }
    }
}

/// A format in plain numbers. A loop that asks a format for them is not vectorised.
#[derive(Clone, Copy)]
struct Storage {
    roundoff: f64,
    lacking_bits: u64,
    least_error: f64,
    min_normal: f64,
    overflow_threshold: f64,
}

impl Storage {
    fn of(format: Float) -> Self {
        Self {
            roundoff: format.unit_roundoff(),
            lacking_bits: format.lacking_bits(),
            // GPUs flush subnormals of the f32 range.
            least_error: format.subnormal_error().max(Float::F32.min_normal()),
            min_normal: format.min_normal(),
            overflow_threshold: format.overflow_threshold(),
        }
    }

    #[inline(always)]
    fn round(self, allowance: Allowance, value: f64) -> Allowance {
        let (has_no_error, largest) = (allowance.limit() == 0.0, value.abs() + allowance.limit());
        let fits = (value.to_bits() & self.lacking_bits == 0) & ((value == 0.0) | (largest >= self.min_normal));
        // The judge knows `ANYTHING` by its value.
        let is_void = (allowance.loss == f64::INFINITY) & allowance.overflows;
        let rounding = larger(binade(largest) * self.roundoff, self.least_error);
        Allowance {
            bias: allowance.bias + if has_no_error & (fits | is_void) { 0.0 } else { rounding },
            overflows: allowance.overflows | (largest >= self.overflow_threshold),
            ..allowance
        }
    }
}

/// Stops at the first batch in which an element may overflow, which no bound can say. Returns how many it has done.
fn store_bounds(bounds: &mut [f64], format: Float, values: &[f64]) -> usize {
    tuned!({
        let (storage, mut done, mut stored) = (Storage::of(format), 0, [0.0; BATCH]);
        for (bounds, values) in bounds.chunks_mut(BATCH).zip(values.chunks(BATCH)) {
            let mut overflows = false;
            for ((stored, &bound), &value) in stored.iter_mut().zip(&*bounds).zip(values) {
                let allowance = storage.round(Allowance::bound(bound), value);
                *stored = allowance.bias;
                overflows |= allowance.overflows;
            }
            if overflows {
                break;
            }
            bounds.copy_from_slice(&stored[..bounds.len()]);
            done += bounds.len();
        }
        done
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(allowances: &Allowances) -> Vec<Allowance> {
        allowances.part(0..allowances.len()).into_owned()
    }

    #[test]
    fn only_bounds_are_kept_short() {
        let bounds: Vec<_> = (0..3000).map(|index| Allowance::bound(index.into())).collect();
        assert!(matches!(bounds.par_iter().copied().collect(), Allowances::Bounds(_)));
        let bound = Allowance::bound(1.0);
        for other in [
            Allowance { sigma: 1.0, ..bound },
            Allowance { loss: 1.0, ..bound },
            Allowance { overflows: true, ..bound },
        ] {
            let mixed = [&bounds[..], &[other], &bounds[..]].concat();
            assert_eq!(listed(&mixed.iter().copied().collect()), mixed);
            assert_eq!(listed(&mixed.par_iter().copied().collect()), mixed);
        }
    }

    #[test]
    fn bounds_are_stored_as_whole_allowances_are() {
        // The larger step passes the range of f16 in the third batch.
        for (step, stays_short) in [(0.3, true), (50.1, false)] {
            let values: Vec<f64> = (0..1500).map(|index| f64::from(index) * step).collect();
            let plain: Vec<_> = (0..1500).map(|index| Allowance::bound(f64::from(index % 3) / 64.0)).collect();
            let (mut short, mut whole) = (plain.iter().copied().collect::<Allowances>(), Allowances::from(plain));
            short.store_as(Float::F16, &values);
            whole.store_as(Float::F16, &values);
            assert_eq!(listed(&short), listed(&whole));
            assert_eq!(matches!(short, Allowances::Bounds(_)), stays_short);
        }
    }
}
