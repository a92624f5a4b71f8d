//! A comparison on a model's weights, told by tensor.

use anyhow::Result;

use super::change::Change;
use super::comparison::Entry;
use super::shared::ArmInfo;
use crate::cases::Case;
use crate::cases::Setup;
use crate::results::{ByTensor, ModelSummary, Row};
use crate::runner::MultiBuildRunner;

/// Lines such as `attn_v, f16, all 36 layers: differs in prefill`. There are none without a model.
pub fn changes(entries: &[Entry], arm: usize) -> Vec<String> {
    let mut tensors = ByTensor::default();
    for (entry, place) in entries.iter().filter_map(|entry| Some((entry, entry.case.place()?))) {
        let remark = match entry.change(arm) {
            Change::Identical => None,
            Change::Different => Some("differs"),
            other => Some(other.name()),
        };
        tensors.add(&place, remark);
    }
    tensors.lines(Some(Change::Identical.name()))
}

/// Arms often share their device.
fn label(device: &str, setup: &Setup) -> String {
    format!("{device} of {}", setup.name)
}

fn labelled(row: Row, setup: &Setup) -> Row {
    Row { device: label(&row.device, setup), ..row }
}

/// Asks the arms of `builds`, which are `setups`, what they would decline with F32 required.
pub fn survey(builds: &MultiBuildRunner, setups: &[Setup], cases: &[Case]) -> Result<ModelSummary> {
    ModelSummary::survey(cases, |case| {
        Ok(builds.support(case)?.into_iter().zip(setups).map(|(row, setup)| labelled(row, setup)).collect())
    })
}

/// Lines about the tensors whose op each arm declines.
pub fn declined(mut summary: ModelSummary, arms: &[ArmInfo], entries: &[Entry]) -> Vec<String> {
    for (entry, place) in entries.iter().filter_map(|entry| Some((entry, entry.case.place()?))) {
        let rows = entry.rows.iter().zip(arms).filter_map(|(row, arm)| Some(labelled(row.clone()?, &arm.setup)));
        summary.add_support(&place, &rows.collect::<Vec<_>>());
    }
    arms.iter().flat_map(|arm| summary.declined(&label(&arm.subject.device.name, &arm.setup))).collect()
}
