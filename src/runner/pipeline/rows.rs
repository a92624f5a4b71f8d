//! From the outcomes of a case to its rows.

use std::sync::Arc;

use anyhow::Result;

use super::assess::Reference;
use super::call_plan::CallPlan;
use super::earlier_passes::pass_hash;
use super::evidence::{Evidence, Observation};
use super::outcomes::ArmOutcomes;
use super::trial::Trial;
use crate::cases::{Case, Finding};
use crate::numerics::judge::Verdict;
use crate::results::Row;
use crate::runner::Runner;
use crate::runner::arm::{Arm, Output};
use crate::runner::stop::{Outcome, Stop};

impl Runner {
    pub(in crate::runner) fn blank_row(&self, arm: &Arm, case: &Case) -> Row {
        let examples = arm.findings.iter().filter(|finding| finding.example == case.id());
        // What was never seen on this backend cannot have been mended there.
        let examples = examples.filter(|finding| !finding.is_inherited_by(&arm.device));
        let examples = examples.filter(|finding| arm.exposes(finding, case, self.settings.seed));
        Row {
            example_of: examples.map(|finding| finding.name.clone()).collect(),
            threads: arm.variant.threads,
            ..Row::new(case, &arm.device, &arm.variant.name, &arm.profile.name)
        }
    }

    pub(in crate::runner) fn stopped_row(&self, arm: &Arm, case: &Case, stop: &Stop) -> Row {
        let mut alike = if stop.verdict >= Verdict::Crash { arm.suspects(case, &case.graph()) } else { Vec::new() };
        alike.retain(|suspect| stop.is_explained_by(suspect.finding));
        let known = alike.iter().map(|suspect| suspect.finding).find(|finding| self.excuses(arm, finding, case));
        let mut reason = stop.reason.clone();
        reason.extend(known.map(Finding::fix));
        reason.extend(alike.first().filter(|_| known.is_none()).map(|suspect| suspect.finding.why_no_excuse()));
        Row {
            verdict: stop.verdict,
            reason,
            untested: stop.why_untested(),
            known: known.map(|finding| finding.name.clone()),
            ..self.blank_row(arm, case)
        }
    }

    pub(in crate::runner) fn with_command(&self, row: Row, variants: &str) -> Row {
        Row { command: self.settings.command(&row.device, &row.case_id(), variants), ..row }
    }

    /// For an outcome that is not compared with those of other arms.
    pub(super) fn lone_observation(&self, arm: &Arm, case: &Case, outcome: Outcome<(Row, Evidence)>) -> Observation {
        let (row, evidence) = match outcome {
            Ok((row, evidence)) => (row, Some(evidence)),
            Err(stop) => (self.stopped_row(arm, case, &stop), None),
        };
        let row = Row { effect: ArmOutcomes::default().effect(arm, None), ..row };
        Observation { row: self.with_command(row, &arm.variant.name), evidence }
    }

    /// For the arm at `index` among `all`, which ran under `plan`.
    pub(super) fn observation<'a>(
        &self,
        (all, index): (ArmOutcomes<'a>, usize),
        trial: &Trial,
        plan: CallPlan,
        reference: &mut Reference<'a, '_>,
    ) -> Result<Observation> {
        let (arm, own) = (all.arms[index], &all.outcomes[index]);
        let output = match all.outcome(arm, own) {
            Ok(output) => output,
            Err(stop) => return Ok(self.lone_observation(arm, &trial.case, Err(stop.clone()))),
        };
        let (judgement, known) = match self.earlier_passes.find(arm, trial, output) {
            Some(pass) => (pass, None),
            None => self.assess(arm, &trial.case, reference.assessor(), output),
        };
        let mut row = self.blank_row(arm, &trial.case).judged(judgement, known, &output.bytes);
        (row.trace, row.effect) = (output.observed.trace.clone(), all.effect(arm, Some(output)));
        if own.is_ok() {
            if row.fails_run(false) && row.witness.is_some() {
                row.reason
                    .extend(arm.effect_of_earlier_calls(trial, plan, output)?.map(|effect| format!("; {effect}")));
            }
            row.batch_variance = arm.batch_variance(trial, output)?;
        }
        let mut variants = arm.variant.name.clone();
        if let Some((reason, partner)) = all.disagreement(arm, trial, output).filter(|_| !may_vary(arm, output, &row)) {
            (row.verdict, row.known, row.witness, row.reason) = (Verdict::Fail, None, None, reason);
            variants.extend(partner.map(|partner| format!(",{partner}")));
        }
        let pass = row.output_hash.zip(row.metrics).filter(|_| row.verdict == Verdict::Pass);
        row.pass_hash = pass.map(|(output_hash, metrics)| pass_hash(arm, trial, output_hash, &metrics));
        let (graph, inputs, bytes) = (Arc::clone(&trial.graph), Arc::clone(&trial.inputs), Arc::clone(&output.bytes));
        let evidence = Some(Evidence { graph, inputs, bytes, scope: None });
        Ok(Observation { row: self.with_command(row, &variants), evidence })
    }
}

/// Whether the row already has a fault that explains differing bits. Stray reads and writes race with the proper ones.
fn may_vary(arm: &Arm, output: &Output, row: &Row) -> bool {
    let is_defect = |name: &String| arm.findings.iter().any(|finding| finding.name == *name && finding.is_defect());
    output.observed.violation.is_some() || (row.verdict == Verdict::Fail && row.known.as_ref().is_none_or(is_defect))
}
