//! The end of a run on a model: the verdicts by tensor, and the tensors whose op a device declines.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;

use super::{ByTensor, Row, Untested};
use crate::cases::{Case, Place};
use crate::numerics::judge::Verdict;
use crate::util::{escape, redact};

#[derive(Default)]
struct DeviceTensors {
    is_cpu: bool,
    /// If not, as under `support`, a tensor without a remark is supported and did not pass.
    has_run: bool,
    verdicts: ByTensor,
    /// Without F32 required, and with it. What was never asked is missing.
    declined: BTreeMap<bool, ByTensor>,
}

#[derive(Default)]
pub struct ModelSummary {
    /// By case id. Other ids describe their place themselves, but for the number of layers.
    places: HashMap<String, Place>,
    devices: BTreeMap<String, DeviceTensors>,
    /// Saved results do not tell it.
    pub file: Option<PathBuf>,
}

impl ModelSummary {
    pub fn new(cases: &[Case]) -> Self {
        let places = cases.iter().filter_map(|case| Some((case.id().to_owned(), case.place()?))).collect();
        Self { places, ..Self::default() }
    }

    /// Asks whether the devices would take each of the model's products with F32 required, which not every suite runs.
    pub fn survey(cases: &[Case], support: impl Fn(&Case) -> Result<Vec<Row>>) -> Result<Self> {
        let mut summary = Self::new(cases);
        let plain = cases.iter().filter(|case| case.place().is_some_and(|place| place.condition.is_empty()));
        for case in plain.filter_map(Case::requiring_f32) {
            if let Some(place) = case.place() {
                summary.add_support(&place, &support(&case)?);
            }
        }
        Ok(summary)
    }

    /// Takes the rows of one case.
    pub fn add(&mut self, rows: &[Row]) {
        let Some(id) = rows.first().filter(|row| row.has_model_weights()).map(Row::case_id) else { return };
        let Some(place) = self.places.remove(&id).or_else(|| Case::parse(&id).ok()?.place()) else { return };
        self.add_support(&place, rows);
        for rows in rows.chunk_by(|a, b| a.device == b.device) {
            let own = self.devices.entry(rows[0].device.clone()).or_default();
            own.has_run |= rows.iter().any(Row::ran);
            own.verdicts.add(&place, None);
            // A backend is free to decline that request, and `declined` tells of it once.
            let is_usual = |row: &Row| {
                row.verdict == Verdict::Pass || (row.verdict == Verdict::Unsupported && place.requires_f32())
            };
            // Some variants leave out large cases, or run on a sample.
            let is_left_out = |row: &Row| match row.untested {
                None => row.verdict == Verdict::Inconclusive && !row.ran() && rows.iter().any(Row::ran),
                Some(why) => why == Untested::NotSampled,
            };
            for remark in remarks(rows, |row| (!is_usual(row) && !is_left_out(row)).then(|| row.label())) {
                own.verdicts.add(&place, Some(&remark));
            }
        }
    }

    /// Takes from the rows of one case only whether each device declined it.
    pub fn add_support(&mut self, place: &Place, rows: &[Row]) {
        let refusal = |row: &Row| (row.verdict == Verdict::Unsupported).then(|| row.reason.clone());
        for rows in rows.chunk_by(|a, b| a.device == b.device) {
            let own = self.devices.entry(rows[0].device.clone()).or_default();
            own.is_cpu = rows[0].backend == "CPU";
            let declined = own.declined.entry(place.requires_f32()).or_default();
            // A variant's own refusal, as of a buffer type, is not the device's.
            let reason = rows.iter().map(refusal).collect::<Option<Vec<_>>>().map(|mut reasons| reasons.remove(0));
            declined.add(&Place { condition: String::new(), ..place.clone() }, reason.as_deref());
        }
    }

    /// Lines about the tensors whose op `device` declines, and one about those that it declines with F32 required.
    pub fn declined(&self, device: &str) -> Vec<String> {
        let Some(own) = self.devices.get(device) else { return Vec::new() };
        let tensors = own.declined.get(&false).map(|declined| declined.lines(None));
        let mut lines = Vec::from_iter(tensors.as_ref().map(|tensors| match tensors.is_empty() {
            true => format!("Declined by {device}: none"),
            false if own.is_cpu => format!("Declined by {device}:"),
            false => format!("Declined by {device}, and so run on the CPU even if all layers are offloaded:"),
        }));
        lines.extend(tensors.iter().flatten().map(|line| format!("  {line}")));
        let names = own.declined.get(&true).map(ByTensor::remarked).filter(|names| !names.is_empty());
        lines.extend(names.map(|names| {
            format!(
                "Not a fault: where a program requires F32 precision of a product, {device} declines it for {}",
                names.join(", ")
            )
        }));
        lines
    }
}

/// What there is to say of the rows of one device, with the variants where it does not hold under all.
fn remarks(rows: &[Row], remark: impl Fn(&Row) -> Option<String>) -> Vec<String> {
    let mut variants: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (row, remark) in rows.iter().filter_map(|row| Some((row, remark(row)?))) {
        variants.entry(remark).or_default().push(&row.variant);
    }
    let describe = |(remark, variants): (String, Vec<&str>)| {
        if variants.len() == rows.len() { remark } else { format!("{remark} under {}", variants.join(", ")) }
    };
    variants.into_iter().map(describe).collect()
}

impl fmt::Display for ModelSummary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (device, own) in &self.devices {
            let tensors = own.verdicts.lines(Some(if own.has_run { "pass" } else { "supported" }));
            writeln!(f, "\nBy tensor, on {}:", escape::line(device))?;
            tensors.iter().try_for_each(|line| writeln!(f, "  {}", escape::line(line)))?;
            self.declined(device).iter().try_for_each(|line| writeln!(f, "{}", escape::line(line)))?;
        }
        if self.devices.is_empty() {
            return Ok(());
        }
        let model =
            self.file.as_ref().map_or("MODEL.gguf".to_owned(), |file| redact::command_word(&file.to_string_lossy()));
        writeln!(
            f,
            "\nNot checked: the model's own activations, which may overflow, and the kernels that its graph \
             fuses. For those:\n  ggml-conform audit -- llama-completion -m {model} -p 'The capital of France is' -n 8 -no-cnv"
        )
    }
}
