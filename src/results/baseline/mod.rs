//! `--baseline`: what has changed since an earlier run.

mod change;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;

pub use change::{Change, Kind};

use super::outcome::Outcome;
use super::regression::{Rule, Variability};
use super::{Mode, Row, RunInfo, Saved, log};
use crate::cases::Case;
use crate::numerics::precision::Profile;
use crate::util::text::counted;
use crate::util::{escape, redact};

/// The console lists so many cases of each kind, unless it is verbose.
const LISTED_ENTRIES: usize = 5;

/// A case on a device that changed alike under some variants.
#[derive(Serialize)]
pub struct ChangedCase {
    pub case: String,
    pub device: String,
    pub variants: Vec<String>,
    pub detail: String,
    /// Of a missing case, under the first of those variants.
    #[serde(skip)]
    pub before: Option<Outcome>,
}

impl ChangedCase {
    pub fn place(&self) -> String {
        format!("on {} under {}", self.device, self.variants.join(", "))
    }
}

#[derive(Default)]
pub struct Baseline {
    pub name: String,
    mode: Mode,
    info: RunInfo,
    rows: Vec<Row>,
    /// What its files lack.
    gaps: Vec<String>,
    /// By device.
    variability: HashMap<String, Variability>,
    /// Whether each row has had its counterpart in this run.
    is_matched: Vec<bool>,
    by_key: HashMap<String, usize>,
    /// The same under today's spelling of each id. Parsing them all is put off until a row finds no counterpart.
    by_current_key: OnceCell<HashMap<String, usize>>,
    /// The rows come with their changes, and there is nothing to compare them with.
    is_saved: bool,
    pub rows_by_kind: BTreeMap<Kind, usize>,
    /// Each by its most serious change.
    cases_by_kind: BTreeMap<Kind, usize>,
    /// Without the kinds that say nothing changed.
    pub entries: BTreeMap<Kind, Vec<ChangedCase>>,
    /// The baseline's cases that this run did not ask for, and the same of its devices and variants.
    unselected_cases: usize,
    unselected_arms: BTreeSet<String>,
}

impl Baseline {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let Saved { mode, info, rows, gaps } = Saved::read_all(paths).context("--baseline")?;
        let name =
            paths.iter().map(|path| redact::paths(&path.to_string_lossy()).into_owned()).collect::<Vec<_>>().join(", ");
        let by_key = rows.iter().map(Row::key).zip(0..).collect();
        Ok(Self { name, mode, info, is_matched: vec![false; rows.len()], rows, gaps, by_key, ..Self::default() })
    }

    /// Stands for the baseline with which `rows` were compared before they were saved, if they were.
    pub fn saved(info: &RunInfo, rows: &[Row]) -> Option<Self> {
        let name = info.baseline.clone().unwrap_or_else(|| "the baseline".to_owned());
        rows.iter().any(|row| row.change.is_some()).then(|| Self { name, is_saved: true, ..Self::default() })
    }

    /// Refuses a baseline against which no regression could show, and adds to `info` what the baseline lacks.
    pub fn attach(&mut self, mode: Mode, info: &mut RunInfo) -> Result<()> {
        if self.is_saved {
            return Ok(());
        }
        info.baseline = Some(self.name.clone());
        let judges_forward = |mode| matches!(mode, Mode::Test | Mode::Perf);
        ensure!(
            mode == self.mode || (judges_forward(mode) && judges_forward(self.mode)),
            "the baseline {} is from `{}`, and these results are from `{}`",
            self.name,
            self.mode.name(),
            mode.name()
        );
        let arms =
            |info: &RunInfo| info.arms().map(|(device, variant)| format!("{device}/{variant}")).collect::<Vec<_>>();
        let (old, new) = (arms(&self.info), arms(info));
        ensure!(
            old.iter().any(|old| new.iter().any(|new| new.eq_ignore_ascii_case(old))),
            "the baseline {} has no device and variant in common with these results: it has {}, and they have {}",
            self.name,
            old.join(", "),
            new.join(", ")
        );
        if self.info.seed != info.seed {
            log(format!("warning: the baseline has seed {}, so only verdicts are compared\n", self.info.seed));
        }
        for subject in &info.subjects {
            let variability = Variability::new(Profile::for_backend(&subject.device.backend)?, &[])?;
            self.variability.insert(subject.device.name.clone(), variability);
        }
        info.file_gaps.extend(self.gaps.iter().map(|gap| format!("in the baseline, {}", redact::paths(gap))));
        Ok(())
    }

    /// The backend's thread count, if the files tell it. Results under another may differ for that reason alone.
    pub fn threads(&self) -> Option<u16> {
        Some(self.info.threads).filter(|&threads| threads > 0)
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    fn counterpart(&self, row: &Row) -> Option<usize> {
        let respell = || {
            let waiting =
                self.rows.par_iter().enumerate().zip(&self.is_matched).filter(|(_, is_matched)| !**is_matched);
            waiting
                .filter_map(|((index, row), _)| Some((row.key_as(Case::parse(&row.case_id()).ok()?.id()), index)))
                .collect()
        };
        let key = row.key();
        self.by_key.get(&key).or_else(|| self.by_current_key.get_or_init(respell).get(&key)).copied()
    }

    /// Gives each row of one case its change, and counts them.
    pub fn compare(&mut self, rows: &mut [Row], info: &RunInfo) {
        for row in rows.iter_mut() {
            if !self.is_saved {
                row.change = Some(self.change(row, info));
            }
            if let Some(change) = &row.change {
                self.record(change.kind, row, || change.detail(row));
            }
        }
        if let Some(kind) = rows.iter().filter_map(|row| Some(row.change.as_ref()?.kind)).min() {
            *self.cases_by_kind.entry(kind).or_default() += 1;
        }
    }

    fn change(&mut self, row: &Row, info: &RunInfo) -> Change {
        let counterpart = self.counterpart(row).inspect(|&index| self.is_matched[index] = true);
        let old = counterpart.map(|index| &self.rows[index]);
        let rule = Rule { same_inputs: self.info.seed == info.seed, ..Rule::new(info.strict) };
        let mut change = Change::between(old, row, rule);
        // Only a growing error depends on the case itself, which is slow to parse.
        if change.kind == Kind::Grew
            && let Some(variability) = self.variability.get(&row.device)
        {
            change = Change::between(old, row, variability.refine_by_id(rule, &row.case_id(), old));
        }
        change
    }

    fn record(&mut self, kind: Kind, row: &Row, detail: impl FnOnce() -> String) {
        *self.rows_by_kind.entry(kind).or_default() += 1;
        if kind > Kind::Missing {
            return;
        }
        let detail = detail();
        let (entries, case, variant) = (self.entries.entry(kind).or_default(), row.case_id(), row.variant.clone());
        match entries.last_mut().filter(|last| last.case == case && last.device == row.device && last.detail == detail)
        {
            Some(last) => last.variants.push(variant),
            None => {
                entries.push(ChangedCase {
                    case,
                    device: row.device.clone(),
                    variants: vec![variant],
                    detail,
                    before: (kind == Kind::Missing).then(|| Outcome::of(row)),
                });
            }
        }
    }

    /// Sorts the rows that found no counterpart. Unless the run `is_whole`, they may be in another part of it.
    pub fn finish(&mut self, info: &RunInfo, is_whole: bool) {
        let earlier = self.info.scope.clone();
        let expects_case = info.scope.expects(&earlier);
        let expects_arm =
            |row: &Row| match info.subjects.iter().find(|it| it.device.name.eq_ignore_ascii_case(&row.device)) {
                None => !info.scope.chose_devices,
                Some(it) => {
                    !info.scope.chose_variants || it.variants.iter().any(|name| name.eq_ignore_ascii_case(&row.variant))
                }
            };
        let by_key = std::mem::take(&mut self.by_key);
        let is_matched = std::mem::take(&mut self.is_matched);
        let (mut missing, mut unselected) = (HashSet::new(), HashSet::new());
        // A file may repeat a row, and then the key leads to its last copy.
        for row in std::mem::take(&mut self.rows).into_iter().filter(|row| !is_matched[by_key[&row.key()]]) {
            if !expects_arm(&row) {
                self.unselected_arms.insert(format!("{}/{}", row.device, row.variant));
            } else if is_whole && expects_case(&row.op, &row.params) {
                self.record(Kind::Missing, &row, || format!("was {}", row.label()));
                missing.insert(row.case_id());
            } else {
                unselected.insert(row.case_id());
            }
        }
        self.cases_by_kind.extend((!missing.is_empty()).then_some((Kind::Missing, missing.len())));
        self.unselected_cases = unselected.len();
    }

    pub fn missing(&self) -> &[ChangedCase] {
        self.entries.get(&Kind::Missing).map_or(&[], Vec::as_slice)
    }

    /// The changes, for a terminal. Regressions are failures, and have a listing of their own.
    pub fn listing(&self, verbose: bool) -> String {
        let mut lines = vec![String::new(), format!("cases against {}: {}", self.name, self.headline())];
        for (kind, entries) in self.entries.iter().filter(|(kind, _)| !kind.is_regression()) {
            let (listed, rest) =
                entries.split_at(if verbose { entries.len() } else { entries.len().min(LISTED_ENTRIES) });
            lines.push(format!("  {}", kind.name()));
            for entry in listed {
                lines.extend([format!("    {}", entry.case), format!("      {}, {}", entry.detail, entry.place())]);
            }
            lines.extend((!rest.is_empty()).then(|| "    and more, which -v lists".to_owned()));
        }
        lines.iter().map(|line| format!("{}\n", escape::line(line))).collect()
    }

    /// The counts in a sentence.
    pub fn headline(&self) -> String {
        let counts = self.cases_by_kind.iter().map(|(kind, count)| match kind {
            Kind::NewFailure | Kind::NewCase => counted(*count, kind.name()),
            Kind::Grew => format!("{} grew", counted(*count, "error")),
            Kind::Same => format!("{count} unchanged"),
            _ => format!("{count} {}", kind.name()),
        });
        let cases = (self.unselected_cases > 0).then(|| counted(self.unselected_cases, "case"));
        let unselected = Vec::from_iter(cases.into_iter().chain(self.unselected_arms.iter().cloned()));
        let unselected = match unselected.is_empty() {
            true => String::new(),
            false => format!("; this run leaves out {} of the baseline", unselected.join(", ")),
        };
        format!("{}{unselected}", counts.collect::<Vec<_>>().join(", "))
    }
}
