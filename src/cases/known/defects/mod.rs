//! The flawed algorithms that findings name. Each widens the right budget of a node by what the flaw explains.

mod attention;
mod elementwise;
mod rows;
mod spatial;
mod strides;

use std::str::FromStr;

use anyhow::Result;

use super::properties::Packing;
use crate::graph::{Context, Evaluated, NodeId, Oracle};
use crate::numerics::budget::{Allowance, Budget};
use crate::numerics::precision::{Arithmetic, Promise};
use crate::ops::open;
use crate::tensor::formats::Float;
use crate::util::text::unknown;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// The source in this slot is taken to be packed in this way.
    Misreads(usize, Packing),
    DestroysResult,
    NanBecomesZero,
    AddsHalfInF32,
    BlindRowsAreNan,
    CancelsNearZero,
    EqualGroups,
    EqualGroupsPastTheEnd,
    ExpertsOverflow,
    FixedHeadSize,
    FourthPositionIsFirst,
    HalfOfEachRow,
    HiddenScoresOverflow,
    IgnoresAllStrides,
    IgnoresOuterStrides,
    IgnoresPlaneStride,
    IgnoresRowStride,
    IgnoresStrides,
    LargestNumberForInfinity,
    LostHeads,
    MaximumOfOneBlock,
    MissesInfinity,
    NanIsClamped,
    OnePassVariance,
    OnlyFirstImage,
    OperandsInF16,
    OuterStrides,
    OverhangReadsOn,
    PackedElements,
    PackedRows,
    PaddingGetsWeight,
    PairsOfBf16,
    ReadAsF32,
    ReadsBf16AsF16,
    RowsSpillIntoNextSlot,
    ShortAntialiasFilter,
    SlotsDoNotRepeat,
    VectorLoopOverrun,
    WrongMaximum,
}

const NAMES: &[(&str, Defect)] = &[
    ("destroys-result", Defect::DestroysResult),
    ("misreads-view", Defect::DestroysResult),
    ("nan-becomes-zero", Defect::NanBecomesZero),
    ("adds-half-in-f32", Defect::AddsHalfInF32),
    ("blind-rows-are-nan", Defect::BlindRowsAreNan),
    ("cancels-near-zero", Defect::CancelsNearZero),
    ("equal-groups", Defect::EqualGroups),
    ("equal-groups-past-the-end", Defect::EqualGroupsPastTheEnd),
    ("experts-overflow", Defect::ExpertsOverflow),
    ("fixed-head-size", Defect::FixedHeadSize),
    ("fourth-position-is-first", Defect::FourthPositionIsFirst),
    ("half-of-each-row", Defect::HalfOfEachRow),
    ("hidden-scores-overflow", Defect::HiddenScoresOverflow),
    ("ignores-all-strides", Defect::IgnoresAllStrides),
    ("ignores-outer-strides", Defect::IgnoresOuterStrides),
    ("ignores-plane-stride", Defect::IgnoresPlaneStride),
    ("ignores-row-stride", Defect::IgnoresRowStride),
    ("ignores-strides", Defect::IgnoresStrides),
    ("largest-number-for-infinity", Defect::LargestNumberForInfinity),
    ("lost-heads", Defect::LostHeads),
    ("maximum-of-one-block", Defect::MaximumOfOneBlock),
    ("misses-infinity", Defect::MissesInfinity),
    ("nan-is-clamped", Defect::NanIsClamped),
    ("one-pass-variance", Defect::OnePassVariance),
    ("only-first-image", Defect::OnlyFirstImage),
    ("operands-in-f16", Defect::OperandsInF16),
    ("outer-strides", Defect::OuterStrides),
    ("overhang-reads-on", Defect::OverhangReadsOn),
    ("packed-elements", Defect::PackedElements),
    ("packed-rows", Defect::PackedRows),
    ("padding-gets-weight", Defect::PaddingGetsWeight),
    ("pairs-of-bf16", Defect::PairsOfBf16),
    ("read-as-f32", Defect::ReadAsF32),
    ("reads-bf16-as-f16", Defect::ReadsBf16AsF16),
    ("rows-spill-into-next-slot", Defect::RowsSpillIntoNextSlot),
    ("short-antialias-filter", Defect::ShortAntialiasFilter),
    ("slots-do-not-repeat", Defect::SlotsDoNotRepeat),
    ("vector-loop-overrun", Defect::VectorLoopOverrun),
    ("wrong-maximum", Defect::WrongMaximum),
];

impl Defect {
    /// Whether the kernel takes other elements than it should, so that much of its result is excused.
    pub fn is_misreading(self) -> bool {
        use Defect::*;
        matches!(
            self,
            Misreads(..)
                | DestroysResult
                | IgnoresAllStrides
                | IgnoresOuterStrides
                | IgnoresPlaneStride
                | IgnoresRowStride
                | IgnoresStrides
                | OuterStrides
                | PackedElements
                | PackedRows
                | SlotsDoNotRepeat
        )
    }
}

impl FromStr for Defect {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(known, _)| *known == name).map(|(_, defect)| *defect);
        found.ok_or_else(|| unknown("defect", name, NAMES.iter().map(|(name, _)| *name)))
    }
}

/// A flaw of the backward pass.
#[derive(Clone, Debug, PartialEq)]
pub enum GradientDefect {
    /// The gradient is that of the case with this `NAME=VALUE`, on the same inputs.
    AsIf(String),
    /// The backward kernel ignores the strides of axes 2 and 3.
    EvenRows,
    /// It reads a view as one flat array, which spoils the gradient by the view's input and no other.
    FlatViews,
}

impl GradientDefect {
    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("gradient as if ") {
            Some(change) => Some(Self::AsIf(change.to_owned())),
            None if name == "gradient at evenly spaced rows" => Some(Self::EvenRows),
            None => (name == "any gradient by the viewed input").then_some(Self::FlatViews),
        }
    }
}

impl Defect {
    /// Leaves the budget of an op that cannot have the defect as it is.
    fn widen(self, node: &Evaluated, right: Budget) -> Budget {
        let anything = || Budget::anything(node.context.result.len());
        match (self, node.op.name()) {
            (Self::ReadAsF32, "CROSS_ENTROPY_LOSS_BACK")
            | (Self::PackedElements, "SUM" | "SUM_ROWS" | "MEAN")
            | (Self::VectorLoopOverrun | Self::FixedHeadSize, "RWKV_WKV6" | "RWKV_WKV7" | "GATED_LINEAR_ATTN") => {
                anything()
            }
            (Self::Misreads(slot, packing), _) => strides::misreads(node, slot, packing, right),
            // What is left unwritten reads as NaN.
            (Self::LostHeads, _) => each(node, &right, |_, allowance| Allowance { overflows: true, ..allowance }),
            (Self::ExpertsOverflow, "MUL_MAT_ID") if has_more_rows_than_tokens(node) => anything(),
            (Self::SlotsDoNotRepeat, "MUL_MAT_ID") => slots_do_not_repeat(node, right),
            (Self::HiddenScoresOverflow, "FLASH_ATTN_EXT") => attention::hidden_scores_overflow(node, right),
            (Self::FourthPositionIsFirst, "ROPE" | "ROPE_BACK") => attention::fourth_position_is_first(node, right),
            (Self::PaddingGetsWeight, "FLASH_ATTN_EXT") => attention::padding_gets_weight(node, right),
            (Self::OnlyFirstImage, _) => spatial::only_first_image(node, right),
            (Self::OperandsInF16, _) => operands_in_f16(node),
            (Self::RowsSpillIntoNextSlot, "MUL_MAT_ID") => rows_spill(node, right),
            (Self::AddsHalfInF32, "ROUND") => elementwise::adds_half_in_f32(node, right),
            (Self::HalfOfEachRow, "GET_ROWS") => rows::half_of_each_row(node, right),
            (Self::MaximumOfOneBlock, "SOFT_MAX") => rows::maximum_of_one_block(node, right),
            (Self::PairsOfBf16, "GATED_DELTA_NET") => rows::pairs_of_bf16(node, right),
            (Self::OverhangReadsOn, "CONV_2D" | "CONV_3D") if spatial::overhangs_unpadded_input(node) => anything(),
            (Self::CancelsNearZero, _) => elementwise::cancels_near_zero(node, right),
            (Self::IgnoresAllStrides, "CLAMP") => elementwise::clamps_other_elements(node, 1, right),
            (Self::IgnoresOuterStrides, "CLAMP") => elementwise::clamps_other_elements(node, 2, right),
            (Self::OnePassVariance, _) => rows::one_pass_variance(node, right),
            (Self::EqualGroups, "GROUP_NORM") => rows::equal_groups(node, false, right),
            (Self::EqualGroupsPastTheEnd, "GROUP_NORM") => rows::equal_groups(node, true, right),
            (Self::OuterStrides, "COUNT_EQUAL") => rows::counts_first_matrix(node),
            (Self::OuterStrides, _) => rows::sorts_first_matrix(node, right),
            (Self::MissesInfinity, _) => rows::misses_infinity(right),
            (Self::PackedRows, "CUMSUM") => rows::reads_packed_rows(node, right),
            (Self::ShortAntialiasFilter, _) => spatial::short_antialias_filter(node, right),
            (Self::WrongMaximum, "POOL_2D_BACK") => spatial::wrong_maximum(node, right),
            (
                Self::IgnoresRowStride | Self::IgnoresPlaneStride | Self::IgnoresStrides | Self::ReadsBf16AsF16,
                "POOL_1D" | "POOL_2D" | "IM2COL" | "IM2COL_3D" | "WIN_PART" | "WIN_UNPART" | "GET_REL_POS",
            ) => spatial::misreads_image(self, node, right),
            _ => right,
        }
    }
}

/// Changes each element's allowance, given its index.
fn each(node: &Evaluated, right: &Budget, widen: impl Fn(usize, Allowance) -> Allowance) -> Budget {
    (0..node.context.result.len()).map(|index| widen(index, right.at(index))).collect()
}

/// A kernel that computes four outputs at a time, and does not stop at the end of a slot, overwrites the start of the next.
fn rows_spill(node: &Evaluated, right: Budget) -> Budget {
    let width = node.layout().ne[0];
    let is_overwritten = |index: usize| index >= width && index % width < width.next_multiple_of(4) - width;
    each(node, &right, |index, allowance| if is_overwritten(index) { Allowance::ANYTHING } else { allowance })
}

/// A slot past the last row of a token's activations reads on in memory, where it should start again at the first.
fn slots_do_not_repeat(node: &Evaluated, right: Budget) -> Budget {
    let ([width, slots, ..], rows) = (node.layout().ne, node.context.sources[1].shape()[1]);
    each(node, &right, |index, allowance| if index / width % slots < rows { allowance } else { Allowance::ANYTHING })
}

/// Whether one expert is chosen more often than there are tokens.
fn has_more_rows_than_tokens(node: &Evaluated) -> bool {
    let (ids, tokens) = (node.context.sources[2].values(), node.layout().ne[2]);
    ids.iter().any(|expert| ids.iter().filter(|other| *other == expert).count() > tokens)
}

/// The op's products may also round both operands to f16, for tensor cores that sum in f32.
fn operands_in_f16(node: &Evaluated) -> Budget {
    let path =
        "name = ''\ndot = { weights = 'f16', activations = 'f16', accumulator = { terms = 4, truncates = true } }";
    let mut arithmetic = node.context.arithmetic.clone();
    arithmetic.products.push(toml::from_str(path).expect("the path is valid"));
    let model = node.op.reference(node.context.sources, &node.layout()).model;
    model(&Context { arithmetic: &arithmetic, ..*node.context })
}

/// What a backend really computes, by some known findings.
#[derive(Clone, Debug, PartialEq)]
pub struct FaultyArithmetic {
    pub arithmetic: Arithmetic,
    /// Each with the node that has it.
    pub defects: Vec<(NodeId, Defect)>,
}

impl From<Arithmetic> for FaultyArithmetic {
    fn from(arithmetic: Arithmetic) -> Self {
        Self { arithmetic, defects: Vec::new() }
    }
}

impl FaultyArithmetic {
    fn has(&self, defect: Defect) -> bool {
        self.defects.iter().any(|(_, own)| *own == defect)
    }

    pub fn budget(&self, oracle: &Oracle) -> Budget {
        if self.has(Defect::DestroysResult) {
            return Budget::anything(oracle.values().len());
        }
        oracle.widened_budget(&self.arithmetic, &|node, right| {
            self.defects
                .iter()
                .filter(|(id, _)| *id == node.id)
                .fold(right, |budget, (_, defect)| defect.widen(node, budget))
        })
    }

    /// Undoes what is permitted but fits no budget, since one side of it is not finite.
    pub fn restore(&self, oracle: &Oracle, got: &mut [f64]) {
        let is_broken = |promise| match promise {
            Promise::ZerosForMaskedRows => self.has(Defect::BlindRowsAreNan),
            Promise::InfiniteCausalMask => self.has(Defect::LargestNumberForInfinity),
            _ => false,
        };
        open::settle(oracle, |promise| self.arithmetic.promises.contains(&promise) && !is_broken(promise), got);
        if self.has(Defect::NanBecomesZero) {
            let swallowed = got.iter_mut().zip(oracle.values()).filter(|(got, exact)| **got == 0.0 && exact.is_nan());
            swallowed.for_each(|(got, exact)| *got = *exact);
        }
        if self.has(Defect::NanIsClamped) {
            // The other parts of a split sum are added to the clamped one.
            let is_clamped = |got: f64| got.is_finite() && got.abs() > Float::F16.max() / 2.0;
            let clamped =
                got.iter_mut().zip(oracle.values()).filter(|(got, exact)| is_clamped(**got) && !exact.is_finite());
            clamped.for_each(|(got, exact)| *got = *exact);
        }
    }
}
