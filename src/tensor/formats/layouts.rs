//! Where each block format keeps its fields. `references/golden/codecs/` pins these tables.

use super::bits::{Field, Run, Trits};
use super::block::{BlockFormat, Minimum, Sums};
use super::codebook::{Codebook, Signs, Vectors};
use super::codes::{Codes, Table};
use super::scale::Scale;

/// The 4-bit float E2M1, doubled to make it whole.
const E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The levels of iq4_nl and iq4_xs: constants of the formats, from ggml.
const IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// A block with one f16 scale, at its start.
fn plain(len: usize, bytes: usize, codes: Codes) -> BlockFormat {
    let scale = Scale::Half(0);
    BlockFormat { len, bytes, group: len, scale, unit: 1.0, group_scales: None, minimum: None, sums: None, codes }
}

fn single_group(bytes: usize, codes: Field) -> BlockFormat {
    plain(codes.len(), bytes, Codes::Linear(codes))
}

/// A block of 256 in as many groups as there are `group_scales`.
fn grouped(bytes: usize, scale: Scale, group_scales: Field, codes: Codes) -> BlockFormat {
    BlockFormat { group: 256 / group_scales.len(), scale, group_scales: Some(group_scales), ..plain(256, bytes, codes) }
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

pub fn q8_1() -> BlockFormat {
    BlockFormat { sums: Some(Sums::OfValues { at: 2 }), ..single_group(36, Field::signed_bytes(32, 4)) }
}

pub fn q1_0() -> BlockFormat {
    plain(128, 18, Codes::Table(Field::new(128).plane(2, 1, 1), Table::new(&[-1, 1])))
}

pub fn q2_0() -> BlockFormat {
    single_group(18, Field::new(64).plane(2, 2, 1).zero_at(1))
}

pub fn q2_k() -> BlockFormat {
    let nibbles = |bit| Field::new(16).run(Run { first: 0, count: 16, byte: 0, bit, width: 4, shift: 0 });
    let codes = Codes::Linear(Field::new(256).plane(16, 2, 32));
    BlockFormat { minimum: subtracted_minimum(82, nibbles(4)), ..grouped(84, Scale::Half(80), nibbles(0), codes) }
}

pub fn q3_k() -> BlockFormat {
    let scales = Field::new(16).plane(96, 4, 8).plane(104, 2, 4).zero_at(32);
    grouped(110, Scale::Half(108), scales, Codes::Linear(Field::new(256).plane(32, 2, 32).plane(0, 1, 32).zero_at(4)))
}

/// q4_K and q5_K pack eight 6-bit scales and eight 6-bit minimums into bytes 4 to 15.
fn six_bit_groups(bytes: usize, codes: Field) -> BlockFormat {
    let six_bits = |byte, nibble| {
        Field::new(8)
            .run(Run { first: 0, count: 4, byte, bit: 0, width: 6, shift: 0 })
            .run(Run { first: 4, count: 4, byte: 12, bit: nibble, width: 4, shift: 0 })
            .run(Run { first: 4, count: 4, byte, bit: 6, width: 2, shift: 4 })
    };
    let format = grouped(bytes, Scale::Half(0), six_bits(4, 0), Codes::Linear(codes));
    BlockFormat { minimum: subtracted_minimum(2, six_bits(8, 4)), ..format }
}

pub fn q4_k() -> BlockFormat {
    six_bit_groups(144, Field::new(256).plane(16, 4, 32))
}

pub fn q5_k() -> BlockFormat {
    six_bit_groups(176, Field::new(256).plane(48, 4, 32).plane(16, 1, 32))
}

pub fn q6_k() -> BlockFormat {
    let codes = Codes::Linear(Field::new(256).plane(0, 4, 64).plane(128, 2, 32).zero_at(32));
    grouped(210, Scale::Half(208), Field::signed_bytes(16, 192), codes)
}

pub fn q8_k() -> BlockFormat {
    let sums = Some(Sums::OfCodes { at: 260, each: 16 });
    BlockFormat { scale: Scale::Single(0), sums, ..single_group(292, Field::signed_bytes(256, 4)) }
}

pub fn tq1_0() -> BlockFormat {
    let trits = vec![
        Trits { first: 0, count: 32, byte: 0, digits: 5 },
        Trits { first: 160, count: 16, byte: 32, digits: 5 },
        Trits { first: 240, count: 4, byte: 48, digits: 4 },
    ];
    BlockFormat { scale: Scale::Half(52), ..plain(256, 54, Codes::Ternary(trits)) }
}

pub fn tq2_0() -> BlockFormat {
    BlockFormat { scale: Scale::Half(64), ..single_group(66, Field::new(256).plane(0, 2, 32).zero_at(1)) }
}

pub fn mxfp4() -> BlockFormat {
    let codes = Codes::Table(Field::new(32).plane(1, 4, 16), Table::new(&E2M1));
    BlockFormat { scale: Scale::E8M0(0), unit: 0.5, ..plain(32, 17, codes) }
}

pub fn nvfp4() -> BlockFormat {
    let codes = Codes::Table(Field::new(64).plane(4, 4, 8), Table::new(&E2M1));
    BlockFormat { group: 16, scale: Scale::E4M3(0), unit: 0.5, ..plain(64, 36, codes) }
}

pub fn iq4_nl() -> BlockFormat {
    plain(32, 18, Codes::Table(Field::new(32).plane(2, 4, 16), Table::new(&IQ4)))
}

pub fn iq4_xs() -> BlockFormat {
    let scales = Field::new(8).plane(4, 4, 1).plane(2, 2, 1).zero_at(32);
    grouped(136, Scale::Half(0), scales, Codes::Table(Field::new(256).plane(8, 4, 16), Table::new(&IQ4)))
}

macro_rules! codebook {
    ($name:literal) => {
        Codebook::parse(include_str!(concat!("../../../references/codebooks/", $name, ".txt")))
    };
}

fn whole_bytes(len: usize, byte: usize) -> Field {
    Field::new(len).plane(byte, 8, len)
}

/// The group scales of the codebook formats are odd multiples of `unit`.
fn indexed(bytes: usize, unit: f64, group_scales: Field, vectors: Vectors) -> BlockFormat {
    BlockFormat { unit, ..grouped(bytes, Scale::Half(0), group_scales.odd(), Codes::Vectors(Box::new(vectors))) }
}

/// iq2_xxs and iq3_xxs keep four 7-bit signs and a 4-bit scale in one 32-bit word for each group.
fn signs_and_scales(byte: usize, word_bytes: usize) -> (Signs, Field) {
    let signs = Field::new(32).words(byte, word_bytes, &[0, 7, 14, 21], 7);
    (Signs::Even(signs), Field::new(8).words(byte, word_bytes, &[28], 4))
}

pub fn iq2_xxs() -> BlockFormat {
    let (signs, scales) = signs_and_scales(6, 8);
    let low = Field::new(32).words(2, 8, &[0, 8, 16, 24], 8);
    indexed(66, 0.125, scales, Vectors { book: codebook!("iq2_xxs"), low, high: Field::new(32), signs })
}

pub fn iq2_xs() -> BlockFormat {
    let part = |bit, width| Field::new(32).words(2, 2, &[bit], width);
    let vectors =
        Vectors { book: codebook!("iq2_xs"), low: part(0, 8), high: part(8, 1), signs: Signs::Even(part(9, 7)) };
    indexed(74, 0.125, Field::new(16).plane(66, 4, 1), vectors)
}

pub fn iq2_s() -> BlockFormat {
    let (low, high, signs) = (whole_bytes(32, 2), Field::new(32).plane(66, 2, 1), Signs::Free(whole_bytes(32, 34)));
    indexed(82, 0.125, Field::new(16).plane(74, 4, 1), Vectors { book: codebook!("iq2_s"), low, high, signs })
}

pub fn iq3_xxs() -> BlockFormat {
    let (signs, scales) = signs_and_scales(66, 4);
    let (low, high) = (whole_bytes(64, 2), Field::new(64));
    indexed(98, 0.25, scales, Vectors { book: codebook!("iq3_xxs"), low, high, signs })
}

pub fn iq3_s() -> BlockFormat {
    let (low, high, signs) = (whole_bytes(64, 2), Field::new(64).plane(66, 1, 1), Signs::Free(whole_bytes(32, 74)));
    indexed(110, 1.0, Field::new(8).plane(106, 4, 1), Vectors { book: codebook!("iq3_s"), low, high, signs })
}

pub fn iq1_s() -> BlockFormat {
    let part = |len, bits, width| Field::new(len).words(34, 2, bits, width);
    let (low, high, signs) = (whole_bytes(32, 2), part(32, &[0, 3, 6, 9], 3), Signs::OfShift(part(8, &[15], 1)));
    indexed(50, 0.125, part(8, &[12], 3), Vectors { book: codebook!("iq1"), low, high, signs })
}

pub fn iq1_m() -> BlockFormat {
    let part = |bits, width| Field::new(32).words(32, 1, bits, width);
    let (low, high, signs) = (whole_bytes(32, 0), part(&[0, 4], 3), Signs::OfShift(part(&[3, 7], 1)));
    let scales = Field::new(16).words(48, 2, &[0, 3, 6, 9], 3);
    // The top nibbles of the four words of group scales make the block's scale.
    let scale = Scale::SplitHalf(Field::new(2).words(48, 4, &[12], 4).words(50, 4, &[12], 4));
    BlockFormat { scale, ..indexed(56, 0.125, scales, Vectors { book: codebook!("iq1"), low, high, signs }) }
}
