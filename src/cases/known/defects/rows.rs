//! Defects of norms, sorts and sums.

use super::each;
use crate::graph::Evaluated;
use crate::numerics::budget::{Allowance, Budget};
use crate::ops::rows::norm::Norm;
use crate::tensor::formats::Float;
use crate::util::simd;

/// The variance is computed as E[x²] - E[x]².
pub fn one_pass_variance(node: &Evaluated, right: Budget) -> Budget {
    let Some(norm) = node.op_as::<Norm>() else { return right };
    let (context, source, mut allowances) = (node.context, node.context.sources[0].values(), Vec::new());
    for range in norm.spans(node.layout().ne) {
        let span = &source[range.clone()];
        let (mean, variance) = norm.statistics(span, span.len());
        let shift = Norm::mean_error(context, span.iter().copied());
        let cancelled = (Norm::mean_error(context, span.iter().map(|x| x * x)) + 2.0 * mean.abs() * shift) / variance;
        allowances.extend(range.map(|index| {
            let allowance = right.at(index);
            if cancelled >= 1.0 {
                return Allowance { loss: f64::INFINITY, overflows: true, ..allowance };
            }
            let stretch = (context.result[index].abs() + allowance.bias) * ((1.0 - cancelled).sqrt().recip() - 1.0);
            Allowance { loss: allowance.loss + stretch, ..allowance }
        }));
    }
    Budget::Each(allowances.into())
}

/// Groups of one length are cut from the whole tensor, and a short one is averaged as if it were full. If the kernel
/// `overruns`, the last one has what lies past the tensor's end.
pub fn equal_groups(node: &Evaluated, overruns: bool, right: Budget) -> Budget {
    let Some(norm) = node.op_as::<Norm>() else { return right };
    let length = norm.spans(node.layout().ne).next().map_or(1, |span| span.len());
    let mut flawed = node.context.sources[0].values().into_owned();
    flawed.chunks_mut(length).for_each(|span| norm.normalise(span, length));
    each(node, &right, |index, allowance| {
        if overruns && index >= flawed.len() / length * length {
            return Allowance::ANYTHING;
        }
        Allowance { loss: allowance.loss + 2.0 * (flawed[index] - node.context.result[index]).abs(), ..allowance }
    })
}

/// A kernel that steps wrongly along axes 2 and 3 compares only the first matrix rightly.
pub fn counts_first_matrix(node: &Evaluated) -> Budget {
    let [ne0, ne1, ne2, ne3] = node.context.sources[0].shape();
    Budget::Each(vec![Allowance { loss: (ne0 * ne1 * (ne2 * ne3 - 1)) as f64, ..Allowance::default() }].into())
}

/// A kernel that steps wrongly along axes 2 and 3 finds only the first matrix, and sorts others in some order.
pub fn sorts_first_matrix(node: &Evaluated, mut budget: Budget) -> Budget {
    if let Budget::Ranked(ranking) = &mut budget {
        let [width, rows, ..] = node.context.sources[0].shape();
        ranking.keys[width * rows..].fill(0.0);
    }
    budget
}

/// A search whose range ends below +Inf picks anything from a row that has it.
pub fn misses_infinity(mut budget: Budget) -> Budget {
    if let Budget::Ranked(ranking) = &mut budget {
        let rows = ranking.keys.chunks_mut(ranking.candidates);
        rows.filter(|row| row.contains(&f64::INFINITY)).for_each(|row| row.fill(0.0));
    }
    budget
}

/// A kernel that takes no notice of the strides finds only the rows that no gap has moved.
pub fn reads_packed_rows(node: &Evaluated, right: Budget) -> Budget {
    let (source, width) = (&node.context.sources[0], node.layout().ne[0]);
    each(
        node,
        &right,
        |index, allowance| if source.has_packed_place(index / width) { allowance } else { Allowance::ANYTHING },
    )
}

/// A workgroup of 512 threads is started for every 1,024 elements of a row.
pub fn half_of_each_row(node: &Evaluated, right: Budget) -> Budget {
    let width = node.layout().ne[0];
    let written = width.div_ceil(1024) * 512;
    each(node, &right, |index, allowance| if index % width < written { allowance } else { Allowance::ANYTHING })
}

/// A softmax that subtracts the maximum of some block of 512 overflows if the row's own is far above that.
pub fn maximum_of_one_block(node: &Evaluated, right: Budget) -> Budget {
    let width = node.layout().ne[0];
    let is_lost = |row: &[f64]| row.chunks(512).any(|block| simd::peak(block) * Float::F32.max() < 2.0);
    let is_lost: Vec<bool> = node.context.result.chunks(width).map(is_lost).collect();
    each(node, &right, |index, allowance| if is_lost[index / width] { Allowance::ANYTHING } else { allowance })
}

/// Two bf16 keep 14 bits of an operand, and the product of the two low parts is left out. A result passes through four such
/// products, whose errors go by the size of all outputs, or of all states.
pub fn pairs_of_bf16(node: &Evaluated, right: Budget) -> Budget {
    const ERROR: f64 = 4.0 * 3.0 / (1 << 14) as f64;
    let outputs = node.context.sources[2].layout().elements();
    let peaks = <[_; 2]>::from(node.context.result.split_at(outputs)).map(simd::peak);
    let loss = |index: usize| ERROR * peaks[usize::from(index >= outputs)];
    each(node, &right, |index, allowance| Allowance { loss: allowance.loss + loss(index), ..allowance })
}
