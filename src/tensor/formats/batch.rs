//! The tuned decoder of block formats. Each stage goes over a batch of blocks, so that the description of the format
//! is consulted once for all of them.

use std::slice::ChunksExact;

use super::bits::Field;
use super::block::{BlockFormat, Group, Minimum};
use super::scale::Scale;
use crate::util::simd;
use crate::util::simd::tuned;

/// Elements in a batch.
pub const BATCH: usize = 2048;
/// Every group is a multiple of this.
const LEAST_GROUP: usize = 16;
const GROUPS: usize = BATCH / LEAST_GROUP;

/// For each group, the block's factor times the group's integer factor.
#[inline(always)]
fn read_factors(blocks: &ChunksExact<u8>, scale: &Scale, field: Option<&Field>, unit: f64, factors: &mut [f64]) {
    let each = factors.len() / blocks.len();
    let Some(field) = field else {
        for (block, factors) in blocks.clone().zip(factors.chunks_exact_mut(each)) {
            factors.iter_mut().enumerate().for_each(|(group, factor)| *factor = scale.read(block, group) * unit);
        }
        return;
    };
    let mut stored = [0; GROUPS];
    field.read_all(blocks, &mut stored);
    for ((block, factors), stored) in blocks.clone().zip(factors.chunks_exact_mut(each)).zip(stored.chunks_exact(each))
    {
        let shared = scale.read(block, 0) * unit;
        factors.iter_mut().zip(stored).for_each(|(factor, &stored)| *factor = shared * f64::from(field.value(stored)));
    }
}

impl BlockFormat {
    /// Also appends each group's step and offset to `groups`.
    pub fn decode(&self, bytes: &[u8], values: &mut [f64], mut groups: Option<&mut Vec<Group>>) {
        let (mut levels, mut steps, mut minimums) = ([0; BATCH], [0.0; GROUPS], [0.0; GROUPS]);
        let (bytes, offset) = (&bytes[..values.len() / self.len * self.bytes], self.codes.offset());
        tuned!(for (bytes, values) in bytes.chunks(BATCH / self.len * self.bytes).zip(values.chunks_mut(BATCH)) {
            let (blocks, count) = (bytes.chunks_exact(self.bytes), values.len() / self.group);
            self.codes.read_all(&blocks, &mut levels[..values.len()]);
            read_factors(&blocks, &self.scale, self.group_scales.as_ref(), self.unit, &mut steps[..count]);
            if let Some(Minimum { at, sign, groups }) = &self.minimum {
                read_factors(&blocks, &Scale::Half(*at), groups.as_ref(), *sign, &mut minimums[..count]);
            }

            let pieces = values.as_chunks_mut::<LEAST_GROUP>().0.iter_mut().zip(levels.as_chunks::<LEAST_GROUP>().0);
            let halvings = (self.group / LEAST_GROUP).ilog2();
            for (index, (values, levels)) in pieces.enumerate() {
                let (step, minimum) = (steps[index >> halvings], minimums[index >> halvings]);
                *values = simd::array(|index| step * f64::from(levels[index] as i8) + minimum);
            }
            if let Some(groups) = groups.as_deref_mut() {
                let factors = steps[..count].iter().zip(&minimums);
                groups.extend(factors.map(|(&step, minimum)| Group { step, offset: step * offset - minimum }));
            }
        })
    }
}
