//! Where each block format keeps its fields. `references/golden/codecs.json` pins these tables.

use super::bits::{Field, Run};
use super::block::{BlockFormat, Minimum};

fn single_group(bytes: usize, codes: Field) -> BlockFormat {
    BlockFormat { len: 32, bytes, group: 32, scale_at: 0, group_scales: None, minimum: None, codes }
}

fn with_added_minimum(format: BlockFormat) -> BlockFormat {
    BlockFormat { minimum: Some(Minimum { at: 2, sign: 1.0, groups: None }), ..format }
}

fn subtracted_minimum(at: usize, groups: Field) -> Option<Minimum> {
    Some(Minimum { at, sign: -1.0, groups: Some(groups) })
}

pub fn q4_0() -> BlockFormat {
    single_group(18, Field::new(32).plane(2, 4, 16).zero_at(8))
}

pub fn q4_1() -> BlockFormat {
    with_added_minimum(single_group(20, Field::new(32).plane(4, 4, 16)))
}

pub fn q5_0() -> BlockFormat {
    single_group(22, Field::new(32).plane(6, 4, 16).plane(2, 1, 1).zero_at(16))
}

pub fn q5_1() -> BlockFormat {
    with_added_minimum(single_group(24, Field::new(32).plane(8, 4, 16).plane(4, 1, 1)))
}

pub fn q8_0() -> BlockFormat {
    single_group(34, Field::signed_bytes(32, 2))
}

pub fn q2_k() -> BlockFormat {
    let nibbles = |bit| Field::new(16).run(Run { first: 0, count: 16, byte: 0, bit, width: 4, shift: 0 });
    BlockFormat {
        len: 256,
        bytes: 84,
        group: 16,
        scale_at: 80,
        group_scales: Some(nibbles(0)),
        minimum: subtracted_minimum(82, nibbles(4)),
        codes: Field::new(256).plane(16, 2, 32),
    }
}

pub fn q3_k() -> BlockFormat {
    BlockFormat {
        len: 256,
        bytes: 110,
        group: 16,
        scale_at: 108,
        group_scales: Some(Field::new(16).plane(96, 4, 8).plane(104, 2, 4).zero_at(32)),
        minimum: None,
        codes: Field::new(256).plane(32, 2, 32).plane(0, 1, 32).zero_at(4),
    }
}

/// q4_K and q5_K pack eight 6-bit scales and eight 6-bit minimums into bytes 4 to 15.
fn six_bit_groups(bytes: usize, codes: Field) -> BlockFormat {
    let six_bits = |byte, nibble| {
        Field::new(8)
            .run(Run { first: 0, count: 4, byte, bit: 0, width: 6, shift: 0 })
            .run(Run { first: 4, count: 4, byte: 12, bit: nibble, width: 4, shift: 0 })
            .run(Run { first: 4, count: 4, byte, bit: 6, width: 2, shift: 4 })
    };
    BlockFormat {
        len: 256,
        bytes,
        group: 32,
        scale_at: 0,
        group_scales: Some(six_bits(4, 0)),
        minimum: subtracted_minimum(2, six_bits(8, 4)),
        codes,
    }
}

pub fn q4_k() -> BlockFormat {
    six_bit_groups(144, Field::new(256).plane(16, 4, 32))
}

pub fn q5_k() -> BlockFormat {
    six_bit_groups(176, Field::new(256).plane(48, 4, 32).plane(16, 1, 32))
}

pub fn q6_k() -> BlockFormat {
    BlockFormat {
        len: 256,
        bytes: 210,
        group: 16,
        scale_at: 208,
        group_scales: Some(Field::signed_bytes(16, 192)),
        minimum: None,
        codes: Field::new(256).plane(0, 4, 64).plane(128, 2, 32).zero_at(32),
    }
}
