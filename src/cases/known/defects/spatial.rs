//! Defects of pooling, resampling and the ops that cut up images.

use super::{Defect, each};
use crate::graph::Evaluated;
use crate::numerics::budget::{Allowance, Budget};
use crate::ops;
use crate::ops::spatial::resample::{Filter, Resampler};
use crate::ops::spatial::upscale::Upscale;
use crate::tensor::formats::Float;
use crate::tensor::{Operand, Type};

/// `source` as the flawed kernel sees it, with infinity where it reads some other element.
fn as_seen(defect: Defect, source: &Operand) -> Vec<f64> {
    let ([width, height, ..], mut values) = (source.shape(), source.values().into_owned());
    if defect == Defect::ReadsBf16AsF16 && source.ty().float() == Some(Float::Bf16) {
        let mut bytes = vec![0; source.ty().bytes_for(values.len())];
        source.ty().encode(&values, &mut bytes);
        Type::F16.decode(&bytes, &mut values);
    }
    let rows = matches!(defect, Defect::IgnoresRowStride | Defect::IgnoresStrides);
    let planes = matches!(defect, Defect::IgnoresPlaneStride | Defect::IgnoresStrides);
    let is_misplaced = |row: usize| (rows && !row.is_multiple_of(height)) || (planes && row >= height);
    let misplaced = values.chunks_mut(width).enumerate().filter(|(row, _)| is_misplaced(*row));
    misplaced.for_each(|(_, row)| row.fill(f64::INFINITY));
    values
}

/// Excuses only the results that depend on a misread element of the last source.
pub fn misreads_image(defect: Defect, node: &Evaluated, right: Budget) -> Budget {
    let (image, others) = node.context.sources.split_last().expect("the op has an image");
    let seen = as_seen(defect, image);
    let peak = seen.iter().filter(|value| value.is_finite()).fold(0.0, |peak: f64, value| peak.max(value.abs()));
    let sources = [others, &[Operand::computed(image.layout(), &seen)]].concat();
    let flawed = node.op.reference(&sources, &node.layout()).values;
    each(node, &right, |index, allowance| {
        let (wrong, exact) = (flawed[index], node.context.result[index]);
        if !wrong.is_finite() {
            return Allowance::ANYTHING;
        }
        let loss = if wrong == exact { 0.0 } else { (wrong - exact).abs() + Float::F16.half_ulp(peak) };
        allowance.plus(Allowance { loss, ..Allowance::default() })
    })
}

/// Each gradient goes to some other pixel of its window.
pub fn wrong_maximum(node: &Evaluated, right: Budget) -> Budget {
    let (mut raw, sources) = (node.raw(), node.context.sources);
    let [statistic, width, height] = raw.integers(0);
    if statistic != 0 {
        return right;
    }
    // The gradient of the mean gives each pixel its share of every window that covers it.
    raw.op_params.0[0] = 1;
    let mean = ops::read(&raw).expect("a window that has a maximum has a mean");
    let most: Vec<f64> = sources[0].values().iter().map(|value| value.abs() * f64::from(width * height)).collect();
    let most = mean.reference(&[Operand::computed(sources[0].layout(), &most), sources[1]], &raw.result);
    let rounding = (most.model)(node.context);
    each(node, &right, |pixel, allowance| Allowance {
        loss: most.values[pixel] + rounding.at(pixel).reach(),
        ..allowance
    })
}

/// The antialias filter lacks the last sample of its triangle.
pub fn short_antialias_filter(node: &Evaluated, right: Budget) -> Budget {
    let Some(upscale) = node.op_as::<Upscale>() else { return right };
    upscale.budget(node.context, &|resampler: &Resampler, error| {
        if resampler.filter != Filter::Antialiased {
            return resampler.taps(error);
        }
        resampler.coordinates(error).map(|x| resampler.triangle(x, (x + resampler.radius()) as usize)).collect()
    })
}

/// The results of the other images are left at zero.
pub fn only_first_image(node: &Evaluated, right: Budget) -> Budget {
    let image: usize = node.layout().ne[..3].iter().product();
    let loss = |index: usize| if index < image { 0.0 } else { node.context.result[index].abs() };
    each(node, &right, |index, allowance| Allowance { loss: allowance.loss + loss(index), ..allowance })
}

/// Whether a convolution has no padding, and its dilated kernel is longer than its input on some axis.
pub fn overhangs_unpadded_input(node: &Evaluated) -> bool {
    let (raw, axes) = (node.raw(), if node.op.name() == "CONV_3D" { 3 } else { 2 });
    let [paddings, dilations] = [1, 2].map(|group| &raw.op_params.0[group * axes..][..axes]);
    let overhangs = |axis: usize| (raw.shape(0)[axis] - 1) * dilations[axis] as usize >= raw.shape(1)[axis];
    paddings.iter().all(|padding| *padding == 0) && (0..axes).any(overhangs)
}
