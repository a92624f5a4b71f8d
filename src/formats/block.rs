//! Block-quantised formats: `value = scale · group_scale · code ± minimum · group_minimum`.

use half::f16;

use super::Float;
use super::bits::Field;

const MAX_LEN: usize = 256;
const MAX_GROUPS: usize = 16;

#[derive(Debug)]
pub struct BlockFormat {
    /// Elements in a block.
    pub len: usize,
    pub bytes: usize,
    /// Elements that share a group scale.
    pub group: usize,
    /// Byte offset of the block's f16 scale.
    pub(super) scale_at: usize,
    pub(super) group_scales: Option<Field>,
    pub(super) minimum: Option<Minimum>,
    pub(super) codes: Field,
}

#[derive(Debug)]
pub(super) struct Minimum {
    /// Byte offset of the block's f16 minimum.
    pub at: usize,
    pub sign: f64,
    pub groups: Option<Field>,
}

/// A group's elements are `step · unsigned_code - offset`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Group {
    pub step: f64,
    pub offset: f64,
}

fn read_half(block: &[u8], at: usize) -> f64 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f64()
}

/// Stores `value`, saturated so that inputs stay finite, and returns what was stored.
fn write_half(block: &mut [u8], at: usize, value: f64) -> f64 {
    let stored = f16::from_f32(value.clamp(-Float::F16.max(), Float::F16.max()) as f32);
    block[at..at + 2].copy_from_slice(&stored.to_le_bytes());
    stored.to_f64()
}

/// The block's f16 factor at `at`, times each group's integer factor.
fn read_factors(block: &[u8], at: usize, groups: Option<&Field>) -> [f64; MAX_GROUPS] {
    let shared = read_half(block, at);
    let Some(field) = groups else { return [shared; MAX_GROUPS] };
    let mut stored = [0; MAX_GROUPS];
    field.read(block, &mut stored);
    stored.map(|factor| shared * (f64::from(factor) + field.lowest()))
}

/// Stores the nearest factors that are no smaller than `wanted`, so that no element is clipped.
fn write_factors(block: &mut [u8], at: usize, groups: Option<&Field>, wanted: &[f64]) {
    let Some(field) = groups else {
        write_half(block, at, wanted[0]);
        return;
    };
    let largest = wanted.iter().copied().fold(0.0, f64::max);
    let shared = write_half(block, at, largest / field.highest());
    let mut stored = [0; MAX_GROUPS];
    for (stored, wanted) in stored.iter_mut().zip(wanted) {
        let factor = if shared > 0.0 { (wanted / shared).ceil() } else { 0.0 };
        *stored = (factor.clamp(0.0, field.highest()) - field.lowest()) as u8;
    }
    field.write(&stored, block);
}

impl BlockFormat {
    pub fn has_minimum(&self) -> bool {
        self.minimum.is_some()
    }

    /// How many distinct codes an element can take.
    pub fn levels(&self) -> f64 {
        self.codes.highest() - self.codes.lowest() + 1.0
    }

    /// The largest integer factor between the block's f16 scale and a group's step.
    pub fn largest_group_scale(&self) -> f64 {
        self.group_scales.as_ref().map_or(1.0, |field| field.highest().max(-field.lowest()))
    }

    pub fn groups(&self, block: &[u8]) -> impl Iterator<Item = Group> + use<> {
        let steps = read_factors(block, self.scale_at, self.group_scales.as_ref());
        let (sign, minimums) = match &self.minimum {
            Some(minimum) => (minimum.sign, read_factors(block, minimum.at, minimum.groups.as_ref())),
            None => (0.0, [0.0; MAX_GROUPS]),
        };
        let lowest = self.codes.lowest();
        (0..self.len / self.group)
            .map(move |index| Group { step: steps[index], offset: -steps[index] * lowest - sign * minimums[index] })
    }

    pub fn decode(&self, bytes: &[u8], values: &mut [f64]) {
        let mut codes = [0; MAX_LEN];
        for (block, values) in bytes.chunks_exact(self.bytes).zip(values.chunks_exact_mut(self.len)) {
            self.codes.read(block, &mut codes);
            let elements = values.chunks_exact_mut(self.group).zip(codes.chunks_exact(self.group));
            for ((values, codes), group) in elements.zip(self.groups(block)) {
                for (value, &code) in values.iter_mut().zip(codes) {
                    *value = group.step * f64::from(code) - group.offset;
                }
            }
        }
    }

    /// A plain round-to-nearest quantiser. It only makes inputs: the reference decodes its bytes.
    pub fn encode(&self, values: &[f64], bytes: &mut [u8]) {
        let mut codes = [0; MAX_LEN];
        for (block, values) in bytes.chunks_exact_mut(self.bytes).zip(values.chunks_exact(self.len)) {
            block.fill(0);
            self.write_scales_for(values, block);
            let elements = values.chunks_exact(self.group).zip(codes.chunks_exact_mut(self.group));
            for ((values, codes), group) in elements.zip(self.groups(block)) {
                let per_step = if group.step == 0.0 { 0.0 } else { group.step.recip() };
                for (value, code) in values.iter().zip(codes) {
                    *code = ((value + group.offset) * per_step + 0.5).min(self.levels() - 1.0) as u8;
                }
            }
            self.codes.write(&codes, block);
        }
    }

    fn write_scales_for(&self, values: &[f64], block: &mut [u8]) {
        let (mut steps, mut minimums) = ([0.0; MAX_GROUPS], [0.0; MAX_GROUPS]);
        for (index, values) in values.chunks_exact(self.group).enumerate() {
            let low = values.iter().copied().fold(0.0, f64::min);
            let high = values.iter().copied().fold(0.0, f64::max);
            let span = if self.has_minimum() { high - low } else { high.max(-low) };
            steps[index] = span / self.codes.highest();
            minimums[index] = self.minimum.as_ref().map_or(0.0, |minimum| minimum.sign * low);
        }
        let groups = self.len / self.group;
        write_factors(block, self.scale_at, self.group_scales.as_ref(), &steps[..groups]);
        if let Some(minimum) = &self.minimum {
            write_factors(block, minimum.at, minimum.groups.as_ref(), &minimums[..groups]);
        }
    }

    /// Turns a block of random bits into weights centred on zero, of magnitude up to `|scale|`.
    /// Powers of two for `scale` and `minimum_scale` give weights on a binary grid.
    pub fn tame(&self, block: &mut [u8], scale: f64, minimum_scale: f64) {
        let reach = |field: &Field| field.highest().max(-field.lowest());
        let widest = (reach(&self.codes) * self.largest_group_scale()) as u32;
        let unit = 1.0 / f64::from(widest.next_power_of_two());
        write_half(block, self.scale_at, scale * unit);
        if let Some(minimum) = &self.minimum {
            write_half(block, minimum.at, -minimum.sign * minimum_scale * unit * self.levels() / 2.0);
        }
    }
}
