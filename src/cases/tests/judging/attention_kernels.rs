//! Correct attention in low precision: an online softmax over tiles of keys (Dao et al., "FlashAttention").

use std::f64::consts::LN_2;

use super::dot_kernels::{Conversion, DotKernel, EVERYWHERE, Legal, ON_CPU, ON_GPU, Offset, Row, TENSOR_CORE};
use crate::tensor::Operand;
use crate::tensor::formats::Float;
use crate::tensor::formats::Float::{Bf16, F16, F32};

#[derive(Clone, Copy)]
pub struct AttentionKernel {
    scores: DotKernel,
    /// The format in which queries are scaled, if it is they and not the scores that are.
    query_scale: Option<Float>,
    /// Of the probabilities, and of the values that they meet.
    operands: Float,
    /// Probabilities stay this many powers of two below 1.
    headroom_bits: f64,
    accumulator: Float,
    /// The keys that are added for each rounding.
    tile: usize,
}

impl AttentionKernel {
    pub const PLAIN: Self = Self {
        scores: DotKernel::PLAIN,
        query_scale: None,
        operands: F32,
        headroom_bits: 0.0,
        accumulator: F32,
        tile: 1,
    };

    /// The CPU's kernel for few queries, with f16 keys and values.
    pub const F16_SUM: Self = Self { scores: DotKernel::narrowing_to(F16), accumulator: F16, ..Self::PLAIN };

    fn logits(&self, query: &[f64], keys: &[Row], mask: Option<&[f64]>) -> Vec<f64> {
        let scale = f64::from(1.0 / (query.len() as f32).sqrt());
        let prescale = |&value: &f64| {
            self.query_scale.map_or(value, |format| format.round(format.round(value) * format.round(scale)))
        };
        let column = self.scores.column(&query.iter().map(prescale).collect::<Vec<_>>());
        let scale = if self.query_scale.is_some() { 1.0 } else { scale };
        let logit = |(index, key)| {
            F32.round(F32.round(scale * self.scores.dot(key, &column)) + mask.map_or(0.0, |mask| mask[index]))
        };
        keys.iter().enumerate().map(logit).collect()
    }

    fn mix(&self, logits: &[f64], values: &[f64]) -> Vec<f64> {
        let exp = |argument: f64| f64::from((argument as f32).exp());
        let width = values.len() / logits.len();
        let (mut top, mut denominator, mut sums) = (f64::from(f32::MIN), 0.0, vec![0.0; width]);
        for (logits, values) in logits.chunks(self.tile).zip(values.chunks(self.tile * width)) {
            let new_top = logits.iter().fold(top, |top, logit| top.max(F32.round(logit + self.headroom_bits * LN_2)));
            let rescale = exp(top - new_top);
            top = new_top;
            let weights: Vec<f64> = logits.iter().map(|logit| exp(logit - top)).collect();
            denominator = F32.round(denominator * rescale + weights.iter().sum::<f64>());

            let weights: Vec<f64> = weights.iter().map(|&weight| self.operands.round(weight)).collect();
            for (channel, sum) in sums.iter_mut().enumerate() {
                if rescale != 1.0 {
                    *sum = self.accumulator.round(*sum * self.operands.round(rescale));
                }
                let terms = weights.iter().zip(values.chunks(width)).map(|(weight, value)| weight * value[channel]);
                *sum = self.accumulator.round(*sum + terms.sum::<f64>());
            }
        }
        sums.iter().map(|sum| F32.round(sum / denominator)).collect()
    }

    /// The same with a sink and no mask. As in ggml, the sink follows the last tile, as a key whose value is zero.
    pub fn attend_with_sink(&self, operands: &[Operand]) -> Vec<f64> {
        let (keys, sink) = (self.scores.rows(&operands[1]), operands[3].values()[0]);
        let mut values: Vec<f64> = operands[2].values().iter().map(|&value| self.operands.round(value)).collect();
        let padded = keys.len().next_multiple_of(self.tile);
        values.resize((padded + 1) * operands[2].shape()[0], 0.0);
        let answer = |query: &[f64]| {
            let mut logits = self.logits(query, &keys, None);
            logits.resize(padded, f64::NEG_INFINITY);
            logits.push(sink);
            self.mix(&logits, &values)
        };
        operands[0].values().chunks(operands[0].shape()[0]).flat_map(answer).collect()
    }

    /// FLASH_ATTN_EXT of one head, with at most a mask. `tamper` gets each query's logits.
    pub fn attend(&self, operands: &[Operand], tamper: impl Fn(&mut [f64])) -> Vec<f64> {
        let (keys, mask) = (self.scores.rows(&operands[1]), operands.get(3).map(Operand::values));
        let values: Vec<f64> = operands[2].values().iter().map(|&value| self.operands.round(value)).collect();
        let answer = |(index, query): (usize, &[f64])| {
            let mut logits = self.logits(query, &keys, mask.as_ref().map(|mask| &mask[index * keys.len()..]));
            tamper(&mut logits);
            self.mix(&logits, &values)
        };
        operands[0].values().chunks(operands[0].shape()[0]).enumerate().flat_map(answer).collect()
    }
}

pub fn legal_attention() -> Vec<Legal<AttentionKernel>> {
    let legal = |name, kernel, types, backends| Legal { name, kernel, types, backends };
    let scoring = |scores| AttentionKernel { scores, ..AttentionKernel::PLAIN };
    let int8 = |offset| scoring(DotKernel::int8(32, F16, offset));
    let half = AttentionKernel {
        scores: DotKernel::floats(Conversion::Round(F16), TENSOR_CORE),
        query_scale: Some(F16),
        operands: F16,
        headroom_bits: 3.0,
        accumulator: F32,
        tile: 16,
    };
    vec![
        legal("f32", AttentionKernel::PLAIN, &["f32", "f16"], EVERYWHERE),
        legal("f16 queries", scoring(DotKernel::narrowing_to(F16)), &["f16"], EVERYWHERE),
        legal("bf16 queries", scoring(DotKernel::narrowing_to(Bf16)), &["bf16"], ON_CPU),
        legal("8-bit queries", int8(Offset::InIntegers), &["q4_0", "q8_0"], EVERYWHERE),
        legal("8-bit queries, quantised sums", int8(Offset::QuantisedSum), &["q4_1"], ON_CPU),
        legal("8-bit queries, unquantised sums", int8(Offset::UnquantisedSum), &["q4_0", "q4_1"], ON_GPU),
        legal("f16 queries and sums", AttentionKernel::F16_SUM, &["f16"], EVERYWHERE),
        legal("f16 probabilities", half, &[], ON_GPU),
        legal("f16 sums of tiles", AttentionKernel { accumulator: F16, ..half }, &[], ON_GPU),
        legal("f16 sums of keys", AttentionKernel { accumulator: F16, tile: 1, ..half }, &["f16"], ON_GPU),
    ]
}
