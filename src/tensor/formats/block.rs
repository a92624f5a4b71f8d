//! Block-quantised formats: `value = scale · unit · group_scale · level ± minimum · group_minimum`.

use super::bits::Field;
use super::codes::Codes;
use super::scale::{Range, Scale};
use crate::util::simd;
use crate::util::simd::tuned;

pub(super) const MAX_LEN: usize = 256;
const MAX_GROUPS: usize = 16;

#[derive(Debug)]
pub struct BlockFormat {
    /// Elements in a block.
    pub len: usize,
    pub bytes: usize,
    /// Elements that share a group scale.
    pub group: usize,
    /// A power of two, which lets group scales and levels be whole numbers.
    pub unit: f64,
    pub(super) scale: Scale,
    pub(super) group_scales: Option<Field>,
    pub(super) minimum: Option<Minimum>,
    pub(super) sums: Option<Sums>,
    pub(super) codes: Codes,
}

#[derive(Debug)]
pub(super) struct Minimum {
    /// Byte offset of the block's f16 minimum.
    pub at: usize,
    pub sign: f64,
    pub groups: Option<Field>,
}

/// Sums that a block keeps for dot products. They say nothing new, so decoding skips them.
#[derive(Debug)]
pub(super) enum Sums {
    /// One f16 for the block.
    OfValues { at: usize },
    /// An i16 for `each` elements.
    OfCodes { at: usize, each: usize },
}

/// A group's elements are `step · code - offset`, for the codes that a kernel multiplies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Group {
    pub step: f64,
    pub offset: f64,
}

/// The block's factor, times each group's integer factor.
fn read_factors(block: &[u8], scale: &Scale, groups: Option<&Field>, unit: f64, factors: &mut [f64]) {
    if scale.is_per_group() {
        factors.iter_mut().enumerate().for_each(|(group, factor)| *factor = scale.read(block, group) * unit);
        return;
    }
    let shared = scale.read(block, 0) * unit;
    let Some(field) = groups else { return factors.fill(shared) };
    let mut stored = [0; MAX_GROUPS];
    field.read(block, &mut stored);
    factors.iter_mut().zip(stored).for_each(|(factor, stored)| *factor = shared * f64::from(field.value(stored)));
}

/// Stores the nearest factors that are no smaller than `wanted`, so that no element is clipped.
fn write_factors(block: &mut [u8], scale: &Scale, groups: Option<&Field>, wanted: &[f64]) {
    let Some(field) = groups else {
        wanted.iter().enumerate().for_each(|(group, &wanted)| scale.write(block, group, wanted));
        return;
    };
    scale.write(block, 0, wanted.iter().copied().fold(0.0, f64::max) / field.highest());
    let shared = scale.read(block, 0);
    let mut stored = [0; MAX_GROUPS];
    for (stored, wanted) in stored.iter_mut().zip(wanted) {
        *stored = field.at_least(if shared > 0.0 { wanted / shared } else { 0.0 });
    }
    field.write(&stored, block);
}

impl BlockFormat {
    pub fn has_minimum(&self) -> bool {
        self.minimum.is_some()
    }

    pub fn has_codebook(&self) -> bool {
        matches!(self.codes, Codes::Vectors(_))
    }

    /// Whether the elements are 4-bit floats, under an 8-bit scale.
    pub fn has_float_codes(&self) -> bool {
        matches!(self.scale, Scale::E8M0(_) | Scale::E4M3(_))
    }

    /// How many distinct codes an element can take.
    pub fn levels(&self) -> f64 {
        self.codes.count()
    }

    /// The lowest and the highest level.
    pub fn level_limits(&self) -> (f64, f64) {
        self.codes.limits()
    }

    /// The level that is nearest to `value`. A codebook may lack it in the company of its neighbours.
    pub fn nearest_level(&self, value: f64) -> f64 {
        if let Codes::Table(_, table) = &self.codes {
            return table.level(table.nearest_code(value)).into();
        }
        let (lowest, highest) = self.level_limits();
        value.round().clamp(lowest, highest)
    }

    pub fn scale_range(&self) -> Range {
        self.scale.range()
    }

    /// The largest integer factor between the block's scale and a group's step.
    pub fn largest_group_scale(&self) -> f64 {
        self.group_scales.as_ref().map_or(1.0, |field| field.highest().max(-field.lowest()))
    }

    fn group_count(&self) -> usize {
        self.len / self.group
    }

    /// Each group's step, and what is added to its elements.
    fn read_groups(&self, block: &[u8], steps: &mut [f64], minimums: &mut [f64]) {
        read_factors(block, &self.scale, self.group_scales.as_ref(), self.unit, steps);
        if let Some(Minimum { at, sign, groups }) = &self.minimum {
            read_factors(block, &Scale::Half(*at), groups.as_ref(), *sign, minimums);
        }
    }

    pub fn groups(&self, block: &[u8]) -> impl Iterator<Item = Group> + use<> {
        let (mut steps, mut minimums, count) = ([0.0; MAX_GROUPS], [0.0; MAX_GROUPS], self.group_count());
        self.read_groups(block, &mut steps[..count], &mut minimums[..count]);
        let offset = self.codes.offset();
        (0..count).map(move |index| Group { step: steps[index], offset: steps[index] * offset - minimums[index] })
    }

    /// A plain round-to-nearest quantiser. It only makes inputs: the reference decodes its bytes.
    pub fn encode(&self, values: &[f64], bytes: &mut [u8]) {
        let mut codes = [0.0; MAX_LEN];
        tuned!(for (block, values) in bytes.chunks_exact_mut(self.bytes).zip(values.chunks_exact(self.len)) {
            block.fill(0);
            self.write_scales_for(values, block);
            let elements = values.chunks_exact(self.group).zip(codes.chunks_exact_mut(self.group));
            for ((values, codes), group) in elements.zip(self.groups(block)) {
                let per_step = if group.step == 0.0 { 0.0 } else { group.step.recip() };
                for (value, code) in values.iter().zip(codes) {
                    *code = (value + group.offset) * per_step;
                }
            }
            self.codes.write(&codes[..self.len], block);
            self.write_sums(block);
        })
    }

    /// The step of a group without a minimum. It takes the peak to the largest level that exists with both
    /// signs, or, where only signs are stored, is the mean magnitude.
    #[inline(always)]
    pub fn plain_step(&self, values: &[f64]) -> f64 {
        let (lowest, highest) = self.level_limits();
        if !self.has_codebook() && self.levels() == 2.0 {
            values.iter().map(|value| value.abs()).sum::<f64>() / values.len() as f64
        } else {
            simd::peak(values) / highest.min(-lowest)
        }
    }

    #[inline(always)]
    fn write_scales_for(&self, values: &[f64], block: &mut [u8]) {
        let (mut steps, mut minimums, count) = ([0.0; MAX_GROUPS], [0.0; MAX_GROUPS], self.group_count());
        for (index, values) in values.chunks_exact(self.group).enumerate() {
            let Some(minimum) = &self.minimum else {
                steps[index] = self.plain_step(values) / self.unit;
                continue;
            };
            let (low, high) = (simd::lowest(values).min(0.0), simd::highest(values).max(0.0));
            (steps[index], minimums[index]) = ((high - low) / self.level_limits().1, minimum.sign * low);
        }
        write_factors(block, &self.scale, self.group_scales.as_ref(), &steps[..count]);
        if let Some(minimum) = &self.minimum {
            write_factors(block, &Scale::Half(minimum.at), minimum.groups.as_ref(), &minimums[..count]);
        }
    }

    #[inline(always)]
    fn write_sums(&self, block: &mut [u8]) {
        self.sums.iter().for_each(|sums| self.write_these_sums(sums, block));
    }

    fn write_these_sums(&self, sums: &Sums, block: &mut [u8]) {
        let mut levels = [0; MAX_LEN];
        self.codes.read_all(&block.chunks_exact(self.bytes), &mut levels[..self.len]);
        let sum = |levels: &[u8]| levels.iter().map(|&level| i16::from(level as i8)).sum::<i16>();
        match *sums {
            Sums::OfValues { at } => {
                let total = self.scale.read(block, 0) * f64::from(sum(&levels));
                Scale::Half(at).write(block, 0, total);
            }
            Sums::OfCodes { at, each } => {
                for (bytes, levels) in block[at..].as_chunks_mut().0.iter_mut().zip(levels.chunks(each)) {
                    *bytes = sum(levels).to_le_bytes();
                }
            }
        }
    }

    /// Turns blocks of random bits into weights centred on zero. For each, `scales` gives about the largest magnitude,
    /// and the scale of the minimum. Powers of two give weights on a binary grid.
    pub fn set_block_scales(&self, bytes: &mut [u8], mut scales: impl FnMut() -> (f64, f64)) {
        let (lowest, highest) = self.level_limits();
        let widest = (highest.max(-lowest) * self.largest_group_scale()) as u32;
        let step = 1.0 / f64::from(widest.next_power_of_two());
        let (per_scale, per_minimum) = (step / self.unit, step * self.levels() / 2.0);
        let scale_count = if self.scale.is_per_group() { self.group_count() } else { 1 };
        for block in bytes.chunks_exact_mut(self.bytes) {
            let (scale, minimum_scale) = scales();
            (0..scale_count).for_each(|group| self.scale.set_within(block, group, scale * per_scale));
            if let Some(minimum) = &self.minimum {
                Scale::Half(minimum.at).write(block, 0, -minimum.sign * minimum_scale * per_minimum);
            }
            self.write_sums(block);
        }
    }
}
