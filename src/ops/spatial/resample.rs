//! Resampling along one axis: each new sample is a weighted sum of the old ones near its coordinate.

use crate::tensor::Shape;

/// The free parameter of Keys' cubic convolution kernel, as ggml and PyTorch set it.
const CUBIC_SLOPE: f64 = -0.75;

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    /// The sample at or before the coordinate.
    Nearest,
    Linear,
    Cubic,
    /// A triangle that widens to the step when shrinking, normalised over the samples that exist.
    Antialiased,
}

/// For each new sample, the old ones that it reads and their weights.
pub type Taps = Vec<Vec<(usize, f64)>>;

#[derive(Clone, Copy)]
pub struct Resampler {
    pub from: usize,
    pub to: usize,
    pub filter: Filter,
    /// The first and last samples keep their places. Otherwise the outer edges of their cells do.
    pub aligns_corners: bool,
}

fn cubic(distance: f64) -> f64 {
    let (a, x) = (CUBIC_SLOPE, distance.abs());
    if x <= 1.0 {
        (a + 2.0) * x.powi(3) - (a + 3.0) * x.powi(2) + 1.0
    } else {
        a * (x.powi(3) - 5.0 * x.powi(2) + 8.0 * x - 4.0)
    }
}

impl Resampler {
    /// One length, in old steps and in new ones.
    fn lengths(&self) -> (usize, usize) {
        if self.aligns_corners && self.from > 1 && self.to > 1 {
            (self.from - 1, self.to - 1)
        } else {
            (self.from, self.to)
        }
    }

    /// Whether coordinates leave no doubt: scaling by a power of two rounds nothing, and repeating each sample a whole
    /// number of times has one right answer.
    pub fn is_certain(&self) -> bool {
        let (old, new) = self.lengths();
        let (long, short) = (old.max(new), old.min(new));
        long.is_multiple_of(short)
            && ((long / short).is_power_of_two() || (self.filter == Filter::Nearest && new > old))
    }

    /// How far the filter reaches when it shrinks, in old steps.
    pub fn radius(&self) -> f64 {
        let (old, new) = self.lengths();
        if self.filter == Filter::Nearest { 0.0 } else { (old as f64 / new as f64).max(1.0) }
    }

    /// Where the new samples lie, if each is off by the share `error` of the numbers that it is computed from.
    pub fn coordinates(&self, error: f64) -> impl Iterator<Item = f64> {
        let ((old, new), radius) = (self.lengths(), self.radius());
        let centre = if self.aligns_corners || self.filter == Filter::Nearest { 0.0 } else { 0.5 };
        (0..self.to).map(move |sample| {
            let scaled = (sample as f64 + centre) * old as f64 / new as f64;
            scaled - centre + error * (scaled + radius)
        })
    }

    pub fn taps(&self, error: f64) -> Taps {
        self.coordinates(error).map(|x| self.taps_at(x)).collect()
    }

    /// Past an edge, the sample at the edge stands in.
    fn clamped(&self, sample: f64) -> usize {
        (sample.max(0.0) as usize).min(self.from - 1)
    }

    /// The antialias filter around `x`, over the samples before `end`.
    pub fn triangle(&self, x: f64, end: usize) -> Vec<(usize, f64)> {
        let radius = self.radius();
        let samples = self.clamped(x - radius)..end.min(self.from);
        let weight = |sample: usize| (1.0 - (sample as f64 - x).abs() / radius).max(0.0);
        let total = samples.clone().map(weight).sum::<f64>().max(f64::MIN_POSITIVE);
        samples.map(|sample| (sample, weight(sample) / total)).collect()
    }

    fn taps_at(&self, x: f64) -> Vec<(usize, f64)> {
        let around = |offsets: &[f64], kernel: fn(f64) -> f64| {
            offsets
                .iter()
                .map(|offset| x.floor() + offset)
                .map(|sample| (self.clamped(sample), kernel(sample - x)))
                .collect()
        };
        match self.filter {
            Filter::Nearest => around(&[0.0], |_| 1.0),
            Filter::Linear => around(&[0.0, 1.0], |distance| 1.0 - distance.abs()),
            Filter::Cubic => around(&[-1.0, 0.0, 1.0, 2.0], cubic),
            Filter::Antialiased => self.triangle(x, (x + self.radius()) as usize + 1),
        }
    }
}

/// Resamples a tensor of shape `shape` along all its axes.
pub fn apply(values: &[f64], mut shape: Shape, taps: [&Taps; 4]) -> Vec<f64> {
    // Axes that shrink go first, so that no step is larger than both the source and the result.
    let mut axes = [0, 1, 2, 3];
    axes.sort_by_key(|&axis| taps[axis].len() > shape[axis]);
    let mut values = values.to_vec();
    for axis in axes {
        let (inner, taps) = (shape[..axis].iter().product::<usize>(), taps[axis]);
        let mut resampled = vec![0.0; values.len() / shape[axis] * taps.len()];
        for (old, new) in values.chunks(inner * shape[axis]).zip(resampled.chunks_mut(inner * taps.len())) {
            for (sums, taps) in new.chunks_mut(inner).zip(taps) {
                for &(sample, weight) in taps {
                    sums.iter_mut().zip(&old[sample * inner..]).for_each(|(sum, value)| *sum += weight * value);
                }
            }
        }
        (values, shape[axis]) = (resampled, taps.len());
    }
    values
}
