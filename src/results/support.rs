//! `--output support`: a table in Markdown of the ops that each device accepts.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::columns::is_supported;
use super::{Mode, Row, RunInfo, Summary, Table, Writer, markdown};

const LEGEND: &str =
    "Of each op's cases, the device accepts all (✅), some (🟡) or none (❌). A dash: it was not asked.";

#[derive(Default)]
struct Share {
    accepted: usize,
    asked: usize,
}

pub struct Support<'a> {
    mode: Mode,
    info: &'a RunInfo,
    /// By op and device.
    shares: BTreeMap<String, HashMap<String, Share>>,
}

impl<'a> Support<'a> {
    pub fn new(mode: Mode, info: &'a RunInfo) -> Self {
        Self { mode, info, shares: BTreeMap::new() }
    }
}

fn cell(share: Option<&Share>) -> String {
    match share {
        None => "–".to_owned(),
        Some(Share { accepted: 0, asked }) => format!("❌ 0/{asked}"),
        Some(Share { accepted, asked }) if accepted == asked => format!("✅ {accepted}/{asked}"),
        Some(Share { accepted, asked }) => format!("🟡 {accepted}/{asked}"),
    }
}

impl Writer for Support<'_> {
    /// A device's first variant answers for it.
    fn case(&mut self, rows: &[Row]) -> Result<String> {
        if let Some(row) = rows.first() {
            let share = self.shares.entry(row.op.clone()).or_default().entry(row.device.clone()).or_default();
            share.accepted += usize::from(is_supported(row, self.mode));
            share.asked += 1;
        }
        Ok(String::new())
    }

    fn tail(&mut self, summary: &Summary) -> Result<String> {
        let devices = || self.info.subjects.iter().map(|subject| subject.device.name.as_str());
        let row = |(op, shares): (&String, &HashMap<String, Share>)| {
            [op.clone()].into_iter().chain(devices().map(|name| cell(shares.get(name)))).collect()
        };
        let table = Table::new(["op"].into_iter().chain(devices()), self.shares.iter().map(row)).markdown();
        let (warnings, provenance) = (markdown::warnings(summary), markdown::provenance(self.info));
        Ok(format!("{warnings}{table}\n{LEGEND}\n\nResult: {}.\n\n{provenance}", summary.result()))
    }
}
