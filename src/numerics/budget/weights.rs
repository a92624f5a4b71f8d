//! Summaries of rows of weights, or of keys.

use bytemuck::{Pod, Zeroable};

use super::structure::Likeness;
use super::table::Table;
use super::{Moments, binary_grid};
use crate::tensor::formats::Group;
use crate::util::simd;

/// What the model needs to know of a row of weights, whatever the arithmetic.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct WeightRow {
    pub(super) values: Moments,
    /// What is subtracted from each weight's unsigned code.
    pub(super) offsets: Moments,
    pub(super) grid: f64,
    pub(super) least_step: f64,
    /// What [`Likeness`] makes of this row and those before it.
    likeness: f64,
}

pub type WeightRows = Table<WeightRow, { size_of::<WeightRow>() / size_of::<f64>() }>;

impl WeightRow {
    /// One for each row of `values`. Only quantised rows have `groups`.
    pub fn each(values: &[f64], groups: &[Group], depth: usize) -> Vec<Self> {
        let steps: Vec<f64> =
            groups.iter().map(|group| if group.step == 0.0 { f64::INFINITY } else { group.step.abs() }).collect();
        let offsets: Vec<f64> = groups.iter().map(|group| group.offset).collect();
        let each = groups.len() / (values.len() / depth);
        let mut likeness = Likeness::new(depth);
        let summarise = |(row, values)| Self {
            values: Moments::of(values),
            offsets: depth
                .checked_div(each)
                .map_or_else(Moments::default, |group| Moments::repeated(&offsets[row * each..][..each], group)),
            grid: binary_grid(values),
            least_step: simd::lowest(&steps[row * each..][..each]),
            likeness: likeness.next(values),
        };
        values.chunks(depth).enumerate().map(summarise).collect()
    }

    /// Whether `rows`, which are `depth` long, point more in one direction than random vectors do.
    pub fn are_alike(rows: &[Self], depth: usize) -> bool {
        Likeness::is_significant(rows.iter().map(|row| row.likeness), depth)
    }

    /// A row that is at least as hard as each of `rows`.
    pub fn worst(rows: &[Self]) -> Self {
        let or = |a: Self, b: Self| Self {
            values: a.values.or(b.values),
            offsets: a.offsets.or(b.offsets),
            grid: a.grid.min(b.grid),
            least_step: a.least_step.min(b.least_step),
            likeness: a.likeness.max(b.likeness),
        };
        rows.iter().copied().reduce(or).unwrap_or_default()
    }
}
