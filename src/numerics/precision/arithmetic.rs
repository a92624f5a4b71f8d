//! The number formats that a backend may compute in. Ops turn these into budgets.

use std::borrow::Cow;

use serde::Deserialize;

use super::{Condition, Ignored, Precision, Requests};
use crate::tensor::Type;
use crate::tensor::formats::Float;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Accumulator {
    pub format: Float,
    /// Terms added for each rounding: a tensor-core tile's depth, or the number of parallel lanes.
    pub terms: std::num::NonZeroU32,
    pub truncates: bool,
    /// The kernel clamps what has overflowed, which leaves a finite but wrong value.
    pub saturates: bool,
}

impl Default for Accumulator {
    fn default() -> Self {
        Self { format: Float::F32, terms: std::num::NonZeroU32::MIN, truncates: false, saturates: false }
    }
}

/// Activations quantised to 8 bits in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Int8 {
    pub block: std::num::NonZeroUsize,
    pub scale: Float,
    /// The format of the block sum that removes the weights' offset, if one is kept.
    pub block_sum: Option<Float>,
    /// The block sum is taken before quantising, so errors meet the weights' unsigned codes.
    #[serde(default)]
    pub unquantised_sum: bool,
    /// The format in which the two operands' scales are multiplied.
    #[serde(default)]
    pub scale_product: Float,
    /// Each block's integer sum is cut to a whole multiple of the product of the two blocks' scales.
    #[serde(default)]
    pub truncates_sums: bool,
}

/// How one kernel computes a dot product. The default is plain f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dot {
    pub weights: Float,
    pub activations: Float,
    pub int8: Option<Int8>,
    /// Activations become 4-bit floats, this many to a scale.
    pub fp4_block: Option<std::num::NonZeroUsize>,
    /// Activations become E4M3 floats, under one scale.
    pub fp8: bool,
    /// Each row of weights, and each column of activations, is quantised anew to 8 bits under one scale.
    pub int8_rows: bool,
    pub truncates_operands: bool,
    pub flushes_subnormals: bool,
    pub accumulator: Accumulator,
}

impl Dot {
    pub(super) fn is_quantised(&self) -> bool {
        self.int8.is_some() || self.fp8 || self.int8_rows || self.fp4_block.is_some()
    }
}

/// How one attention kernel weights and sums the values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mix {
    /// The format in which queries are scaled.
    pub query_scale: Float,
    pub probabilities: Float,
    pub values: Float,
    /// The powers of two by which probabilities may be kept below 1, which brings underflow nearer.
    pub headroom_bits: u8,
    /// The offset for those bits is rounded with the logits, so that equal logits give no power of two.
    pub rounds_headroom: bool,
    pub accumulator: Accumulator,
}

/// One way in which a backend may compute a product, or attention.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Path {
    pub name: String,
    /// The ops that can take this path, as `ggml_op_desc` names them.
    #[serde(default)]
    pub ops: Vec<String>,
    /// The weight types, or attention's K types, that can take this path.
    #[serde(default)]
    pub types: Vec<Type>,
    /// A product's activation types that can take this path.
    #[serde(default)]
    pub activation_types: Vec<Type>,
    /// Attention's V types that can take this path.
    #[serde(default)]
    pub value_types: Vec<Type>,
    /// Only a node with this request for its sums takes the path.
    pub prec_acc: Option<Precision>,
    /// The path exists if any of these holds, or if there are none.
    #[serde(default)]
    pub when: Vec<Condition>,
    #[serde(default)]
    pub unless: Vec<Condition>,
    #[serde(default)]
    pub dot: Dot,
    #[serde(default)]
    pub mix: Mix,
    /// Set by a known finding, never by a profile.
    #[serde(skip)]
    pub ignores: Ignored,
}

/// An empty list stands for all types.
fn lists(types: &[Type], ty: Type) -> bool {
    types.is_empty() || types.contains(&ty)
}

impl Path {
    fn serves(&self, ty: Type, requests: Requests) -> bool {
        let sums = [self.dot.accumulator, self.mix.accumulator];
        lists(&self.types, ty)
            && self.prec_acc.is_none_or(|request| request == requests.accumulator)
            && (self.ignores.accumulator || sums.iter().all(|sums| requests.accumulator.permits_sums(sums.format)))
            && (self.ignores.activations || requests.activations.permits_activations(&self.dot))
    }
}

/// The accuracy of f32 library functions.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Functions {
    /// Of a division, a square root or its reciprocal.
    pub divide_ulps: f64,
    /// `exp(x)` is within `exp_ulps + exp_ulps_per_unit · |x|`.
    pub exp_ulps: f64,
    pub exp_ulps_per_unit: f64,
    /// Absolute error of the logarithm inside `pow`; 0 where `pow` is correctly rounded.
    pub log_error: f64,
    /// Relative error of `tanh`.
    pub tanh_error: f64,
    /// Absolute error of `sin` and `cos` in [-π, π].
    pub sin_error: f64,
    /// Activation functions that are looked up in a table from f16 to f16.
    #[serde(default)]
    pub f16_tables: Vec<String>,
}

/// A profile as it applies to one device under one variant.
#[derive(Clone, Debug, PartialEq)]
pub struct Arithmetic {
    pub products: Vec<Path>,
    pub attention: Vec<Path>,
    pub functions: Functions,
    /// Of the sums in norms and softmax.
    pub reduction: Accumulator,
    pub promises: Vec<super::Promise>,
}

impl Arithmetic {
    /// Without the products that only other ops have.
    pub fn of_op(&self, op: &str) -> Cow<'_, Self> {
        let takes = |path: &Path| path.ops.is_empty() || path.ops.iter().any(|name| name.eq_ignore_ascii_case(op));
        let mut own = Cow::Borrowed(self);
        if !self.products.iter().all(takes) {
            own.to_mut().products.retain(takes);
        }
        own
    }

    /// The dot products permitted for these weights and f32 activations.
    pub fn dots(&self, weights: Type, requests: Requests) -> Vec<Dot> {
        self.dots_between(weights, Type::F32, requests)
    }

    /// The dot products permitted for these operands. Plain f32 always is.
    pub fn dots_between(&self, weights: Type, activations: Type, requests: Requests) -> Vec<Dot> {
        let permits = |path: &&Path| {
            // A request forbids narrowing the activations, not keeping the format in which they are stored.
            let narrows = path.dot.is_quantised() || activations.float() != Some(path.dot.activations);
            let requests = if narrows { requests } else { Requests { activations: Precision::Def, ..requests } };
            path.serves(weights, requests) && lists(&path.activation_types, activations)
        };
        self.products.iter().filter(permits).map(|path| path.dot).chain([Dot::default()]).collect()
    }

    pub fn attention_paths(&self, keys: Type, values: Type, requests: Requests) -> Vec<(Dot, Mix)> {
        let declared =
            self.attention.iter().filter(|path| path.serves(keys, requests) && lists(&path.value_types, values));
        declared.map(|path| (path.dot, path.mix)).chain([Default::default()]).collect()
    }
}
