//! The flawed algorithms that findings name. Each widens the right budget of a node by what the flaw explains.

mod attention;
mod elementwise;
mod rows;
mod spatial;
mod strides;

use std::str::FromStr;

use anyhow::Result;

use super::properties::Packing;
use crate::graph::{Evaluated, NodeId, Oracle};
use crate::numerics::budget::{Allowance, Budget};
use crate::numerics::precision::Arithmetic;
use crate::util::text::unknown;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// The source in this slot is taken to be packed in this way.
    Misreads(usize, Packing),
    MisreadsView,
    NanBecomesZero,
    BlindRowsAreNan,
    CancelsNearZero,
    EqualGroups,
    EqualGroupsPastTheEnd,
    FixedHeadSize,
    HiddenScoresOverflow,
    IgnoresAllStrides,
    IgnoresOuterStrides,
    IgnoresPlaneStride,
    IgnoresRowStride,
    IgnoresStrides,
    LargestNumberForInfinity,
    LostHeads,
    MissesInfinity,
    OnePassVariance,
    OuterStrides,
    PackedElements,
    PackedRows,
    ReadAsF32,
    ReadsBf16AsF16,
    RowsSpillIntoNextSlot,
    ShortAntialiasFilter,
    SlotsDoNotRepeat,
    VectorLoopOverrun,
    WrongMaximum,
}

const NAMES: &[(&str, Defect)] = &[
    ("misreads-view", Defect::MisreadsView),
    ("nan-becomes-zero", Defect::NanBecomesZero),
    ("blind-rows-are-nan", Defect::BlindRowsAreNan),
    ("cancels-near-zero", Defect::CancelsNearZero),
    ("equal-groups", Defect::EqualGroups),
    ("equal-groups-past-the-end", Defect::EqualGroupsPastTheEnd),
    ("fixed-head-size", Defect::FixedHeadSize),
    ("hidden-scores-overflow", Defect::HiddenScoresOverflow),
    ("ignores-all-strides", Defect::IgnoresAllStrides),
    ("ignores-outer-strides", Defect::IgnoresOuterStrides),
    ("ignores-plane-stride", Defect::IgnoresPlaneStride),
    ("ignores-row-stride", Defect::IgnoresRowStride),
    ("ignores-strides", Defect::IgnoresStrides),
    ("largest-number-for-infinity", Defect::LargestNumberForInfinity),
    ("lost-heads", Defect::LostHeads),
    ("misses-infinity", Defect::MissesInfinity),
    ("one-pass-variance", Defect::OnePassVariance),
    ("outer-strides", Defect::OuterStrides),
    ("packed-elements", Defect::PackedElements),
    ("packed-rows", Defect::PackedRows),
    ("read-as-f32", Defect::ReadAsF32),
    ("reads-bf16-as-f16", Defect::ReadsBf16AsF16),
    ("rows-spill-into-next-slot", Defect::RowsSpillIntoNextSlot),
    ("short-antialias-filter", Defect::ShortAntialiasFilter),
    ("slots-do-not-repeat", Defect::SlotsDoNotRepeat),
    ("vector-loop-overrun", Defect::VectorLoopOverrun),
    ("wrong-maximum", Defect::WrongMaximum),
];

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
}

impl GradientDefect {
    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("gradient as if ") {
            Some(change) => Some(Self::AsIf(change.to_owned())),
            None => (name == "gradient at evenly spaced rows").then_some(Self::EvenRows),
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
            (Self::SlotsDoNotRepeat, "MUL_MAT_ID") => slots_do_not_repeat(node, right),
            (Self::HiddenScoresOverflow, "FLASH_ATTN_EXT") => attention::hidden_scores_overflow(node, right),
            (Self::BlindRowsAreNan, "FLASH_ATTN_EXT") => attention::blind_rows_are_nan(node, right),
            (Self::RowsSpillIntoNextSlot, "MUL_MAT_ID") => rows_spill(node, right),
            (Self::CancelsNearZero, _) => elementwise::cancels_near_zero(node, right),
            (Self::IgnoresAllStrides, "CLAMP") => elementwise::clamps_other_elements(node, 1, right),
            (Self::IgnoresOuterStrides, "CLAMP") => elementwise::clamps_other_elements(node, 2, right),
            (Self::LargestNumberForInfinity, "DIAG_MASK_INF") => elementwise::finite_mask(node),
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
        if self.has(Defect::MisreadsView) {
            return Budget::anything(oracle.values().len());
        }
        oracle.widened_budget(&self.arithmetic, &|node, right| {
            self.defects
                .iter()
                .filter(|(id, _)| *id == node.id)
                .fold(right, |budget, (_, defect)| defect.widen(node, budget))
        })
    }

    /// Undoes what no budget can allow, since it concerns results that are not finite.
    pub fn restore(&self, exact: &[f64], got: &mut [f64]) {
        if self.has(Defect::NanBecomesZero) {
            let swallowed = got.iter_mut().zip(exact).filter(|(got, exact)| **got == 0.0 && exact.is_nan());
            swallowed.for_each(|(got, exact)| *got = *exact);
        }
    }
}
