//! How the first column alone differs from itself within its batch.

use anyhow::Result;

use super::call_plan::{CallPlan, is_small};
use super::trial::{Trial, corner};
use crate::runner::arm::{Arm, Output};
use crate::tensor::Layout;

/// The squared difference over the larger sum of squares, of the elements that are finite in both.
fn difference(layout: &Layout, results: [&[u8]; 2]) -> Option<f64> {
    let [one, other] = results.map(|bytes| {
        let mut values = vec![0.0; layout.elements()];
        layout.ty.decode(bytes, &mut values);
        values
    });
    let pairs = one.into_iter().zip(other).filter(|(a, b)| a.is_finite() && b.is_finite());
    let [error, one, other] = pairs
        .map(|(a, b)| [(a - b).powi(2), a * a, b * b])
        .reduce(|sums, terms| std::array::from_fn(|index| sums[index] + terms[index]))?;
    Some(if error == 0.0 { 0.0 } else { error / one.max(other) })
}

impl Arm {
    /// A fault in the run of the one column is not this case's, and only leaves the variance unknown.
    pub(super) fn batch_variance(&self, trial: &Trial, batched: &Output) -> Result<Option<f64>> {
        let is_measured =
            is_small(&trial.graph, &self.variant) && !batched.has_ended_early && !self.pool.is_sanitized();
        let column = is_measured.then(|| trial.first_column()).flatten();
        let Some(column) = column.filter(|column| self.may_run(&column.case).is_ok()) else { return Ok(None) };
        let alone = self.call(column, CallPlan::default())?.ok();
        let Some(alone) = alone.filter(|alone| alone.observed.violation.is_none()) else { return Ok(None) };
        let (whole, part) = (trial.graph.result().layout, column.graph.result().layout);
        let within = corner(Layout::contiguous(whole.ty, whole.ne)?, part, &batched.bytes);
        Ok(difference(&part, [&alone.bytes, &within]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cases::{Case, Selection};
    use crate::graph::Oracle;
    use crate::runner::arm::tensor_bytes;
    use crate::tensor::Type;

    #[test]
    fn the_reference_has_no_batch_variance() {
        let (mut ops, mut differing) = (std::collections::BTreeSet::new(), Vec::new());
        let fusions = ["MUL_MAT_VEC_FUSION(m=3,with_bias=1)", "MUL_MAT_VEC_FUSION(m=3,n=8,use_id=1,n_mats=4,n_used=2)"];
        for case in Selection::default().cases().unwrap().into_iter().chain(fusions.map(|id| Case::parse(id).unwrap()))
        {
            let graph = case.graph();
            if tensor_bytes(&graph) >= 1 << 18 || case.first_column(&graph).is_none() {
                continue;
            }
            let trial = Trial::new(case, graph, 0);
            let (Trial { case, graph, inputs, .. }, alone) = (&trial, trial.first_column().unwrap());
            let (batched, single) = (Oracle::evaluate(graph, inputs), Oracle::evaluate(&alone.graph, &alone.inputs));
            let places = Layout::contiguous("i8".parse().unwrap(), graph.result().layout.ne).unwrap();
            let places = Layout { ne: alone.graph.result().layout.ne, ..places };
            let scale = single.values().iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
            let is_same = |(place, value): (usize, &f64)| {
                let other = batched.values()[place];
                value.to_bits() == other.to_bits() || (value - other).abs() <= 1e-6 * scale
            };
            differing
                .extend((!places.spans().flatten().zip(single.values()).all(is_same)).then(|| case.id().to_owned()));
            ops.insert(case.op());
        }
        let listed = crate::util::data::BATCHES.lines().filter_map(|line| Some(line.split_once(" = ")?.0));
        assert_eq!((ops, differing), (listed.collect(), Vec::new()));
    }

    #[test]
    fn the_difference_is_relative_and_skips_what_is_not_finite() {
        let layout = Layout::contiguous(Type::F32, [2, 1, 1, 1]).unwrap();
        let of = |a: [f32; 2], b: [f32; 2]| difference(&layout, [bytemuck::cast_slice(&a), bytemuck::cast_slice(&b)]);
        assert_eq!(of([0.0, 0.0], [0.0, -0.0]), Some(0.0));
        assert_eq!(of([3.0, f32::NAN], [4.0, 1.0]), Some(1.0 / 16.0));
        assert_eq!(of([f32::INFINITY, 1.0], [1.0, f32::NAN]), None);
    }
}
