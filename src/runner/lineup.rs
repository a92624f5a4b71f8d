//! Arms of several builds in one runner, so that the inputs and the reference of a case serve them all.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::arm::Arm;
use super::{Runner, Settings};
use crate::cases::{Case, Setup};
use crate::ggml::provenance;
use crate::ggml::provenance::Provenance;
use crate::results::{Row, Subject};

pub struct Lineup {
    runner: Runner,
    /// Each arm's device, and what its first process had loaded when it was ready.
    subjects: Vec<Subject>,
}

impl Arm {
    /// What its idle workers have loaded by now.
    pub(super) fn provenance(&self, settings: &Settings) -> Provenance {
        let mut loaded = Provenance::default();
        self.crew.processes().into_iter().flat_map(provenance::mapped_by).for_each(|other| loaded.merge(other));
        match settings.build().filter(|_| self.crew.device.source != crate::ggml::Source::Kernels) {
            Some(folder) => loaded.within(folder),
            None => loaded,
        }
    }
}

/// A runner with one arm: the first device that `setup` asks for.
fn start_alone(settings: &Settings, setup: &Setup, rivals: usize) -> Result<(Runner, Subject)> {
    let mut runner = Runner::start(&settings.of_arm(setup, rivals))?.without_gaps()?;
    runner.arms.truncate(1);
    let subject = runner.plan(0).subjects.pop().context("it has no device")?;
    setup.check(&subject.provenance)?;
    Ok((runner, subject))
}

impl Lineup {
    /// Starts the arms side by side, each in processes of its own.
    pub fn start(settings: &Settings, setups: &[Setup]) -> Result<Self> {
        let (lineup, failures) = Self::start_some(settings, setups);
        match failures.into_iter().zip(setups).find_map(|(failure, setup)| Some((failure?, setup))) {
            Some((failure, setup)) => Err(failure.context(format!("arm `{}`", setup.name))),
            None => lineup.context("there is no arm to run"),
        }
    }

    /// Leaves out the arms that do not start. The list has, for each set-up, why it did not.
    pub fn start_some(settings: &Settings, setups: &[Setup]) -> (Option<Self>, Vec<Option<anyhow::Error>>) {
        let started: Vec<_> = std::thread::scope(|scope| {
            let start = |setup| scope.spawn(move || start_alone(settings, setup, setups.len() - 1));
            let starts: Vec<_> = setups.iter().map(start).collect();
            starts.into_iter().map(|start| start.join().expect("starting an arm does not panic")).collect()
        });
        let mut lineup: Option<Self> = None;
        let admit = |(position, started): (usize, Result<(Runner, Subject)>)| {
            let (mut runner, subject) = started?;
            // A runner takes arms whose devices share a name for variants of one build, and lets one answer for all.
            runner.arms[0].crew.device.name += &format!(" of arm {position}");
            match &mut lineup {
                Some(lineup) => {
                    lineup.runner.arms.append(&mut runner.arms);
                    lineup.subjects.push(subject);
                }
                None => lineup = Some(Self { runner, subjects: vec![subject] }),
            }
            Ok(())
        };
        let failures = started.into_iter().enumerate().map(admit).map(Result::err).collect();
        (lineup, failures)
    }

    /// Each arm's device, with all that its processes have loaded so far. Some libraries load others on their first use.
    pub fn subjects(&self) -> Vec<Subject> {
        let mut subjects = self.subjects.clone();
        for (subject, arm) in subjects.iter_mut().zip(&self.runner.arms) {
            subject.provenance.merge(arm.provenance(&self.runner.settings));
        }
        subjects
    }

    /// Warnings of variants and of ggml's switches that mean nothing to an arm's build. `setups` are the arms'.
    pub fn idle_switches(&self, setups: &[Setup]) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for (arm, Setup { name, variant, env, .. }) in self.runner.arms.iter().zip(setups) {
            let variant = variant.iter().filter(|_| arm.ignores_variant);
            // Other variables are read by libraries that the build loads, so its own files say nothing of them.
            let unread = env.keys().filter(|name| name.starts_with("GGML_") && !arm.crew.device.mentions(name));
            warnings
                .extend(variant.chain(unread).map(|switch| format!("{switch} has no effect on the build of {name}")));
        }
        warnings
    }

    fn named(&self, row: Row, arm: usize) -> Row {
        Row { device: self.subjects[arm].device.name.clone(), command: String::new(), ..row }
    }

    /// One row per arm, with `pass` for support.
    pub fn support(&self, case: &Case) -> Result<Vec<Row>> {
        Ok(self.runner.support(case)?.into_iter().enumerate().map(|(arm, row)| self.named(row, arm)).collect())
    }

    /// One row per arm.
    pub fn test(&self, case: &Case) -> Result<Vec<Row>> {
        Ok(self.runner.test(case)?.into_iter().enumerate().map(|(arm, row)| self.named(row, arm)).collect())
    }

    /// One row per arm, with its time in each round. A round takes the arms in their order.
    pub fn time(&self, case: &Case, rounds: usize) -> Result<Vec<(Row, Vec<f64>)>> {
        let timed = self.runner.time(case, rounds)?.into_iter().enumerate();
        Ok(timed.map(|(arm, (row, times))| (self.named(row, arm), times)).collect())
    }
}
