//! The captures that an audit writes: the whole run for `--save`, and the first wrong node.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytesize::ByteSize;

use super::Options;
use super::auditor::{Auditor, Visit};
use super::extract::Extract;
use super::label::Label;
use super::outcome::{Class, Trigger};
use super::record::Evidence;
use super::sampling;
use crate::backends::program::Snapshot;
use crate::cases::capture::{self, CaptureWriter};
use crate::commands::reproducer::{CONTENTS, Failure, Reproducer};
use crate::results::refuse_overwriting;
use crate::util::text::counted;

pub struct Saver {
    path: PathBuf,
    writer: CaptureWriter,
    /// The kinds of the chains that it has.
    chains: HashSet<u64>,
    /// How many entries could not be written, and why the first could not.
    lost: Option<(usize, anyhow::Error)>,
}

impl Label {
    fn in_capture(&self, position: usize) -> capture::Label {
        let phase = self.step.phase.map(|phase| phase.name().to_owned());
        capture::Label {
            name: self.result.name.clone(),
            layer: self.layer,
            phase,
            device: self.device.clone(),
            position,
        }
    }
}

impl Saver {
    pub fn create(path: &Path, options: &Options) -> Result<Self> {
        refuse_overwriting(path, &options.inputs())?;
        Ok(Self { path: path.to_owned(), writer: CaptureWriter::create(path)?, chains: HashSet::new(), lost: None })
    }

    pub fn add(&mut self, label: &Label, Evidence { extract, got }: &Evidence) {
        let label = label.in_capture(self.writer.entries());
        if let Err(error) = self.writer.add(label, &extract.graph, &extract.inputs, Some(got)) {
            self.lost.get_or_insert((0, error)).0 += 1;
        }
    }

    /// Returns a line for the report, and an error if the file is not whole.
    pub fn finish(self) -> (Option<String>, Option<String>) {
        let (entries, path) = (counted(self.writer.entries(), "case"), self.path.display());
        let lost = self.lost.map(|(count, error)| format!("{path} lacks {}: {error:#}", counted(count, "node")));
        match self.writer.finish() {
            Ok(size) => (Some(format!("Saved {path} ({}, {entries}). {CONTENTS}", ByteSize(size))), lost),
            Err(error) => (None, Some(format!("{error:#}"))),
        }
    }
}

impl Visit<'_, '_> {
    /// Saves one of each kind of the chains of nodes that a backend could fuse, whether or not this one does.
    pub fn save_chains(&mut self) -> Result<()> {
        let (graph, Some(saver)) = (self.graph.clone(), &mut self.auditor.saver) else { return Ok(()) };
        let chains = self.flow.segments().into_iter().flat_map(|segment| self.flow.chains(segment));
        let mut chains: Vec<_> =
            chains.filter(|it| saver.chains.insert(sampling::kind(&graph, it.iter().copied()))).collect();
        chains.sort_unstable();
        if !chains.is_empty() {
            self.start.restore(self.call)?;
        }
        let mut done = 0;
        for chain in chains {
            let nodes = chain[0]..chain[chain.len() - 1] + 1;
            self.compute_stepwise(std::mem::replace(&mut done, nodes.start)..nodes.start)?;
            let Ok(extract) = Extract::of(self.call, &chain, None)? else { continue };
            let before = Snapshot::of(self.call, &self.flow.writes[nodes.clone()])?;
            self.compute_stepwise(nodes)?;
            let (got, inputs) = (self.call.read(&extract.result)?, self.inputs_of(&extract));
            before.restore(self.call)?;
            // A chain whose composed budget does not hold even unfused would be a false alarm anywhere.
            let (judged, label) = (self.judge(extract, got, inputs.peak), self.label(&chain));
            let is_sound = judged.outcome.class == Class::Pass && !inputs.is_spoiled;
            if let Some(saver) = self.auditor.saver.as_mut().filter(|_| is_sound) {
                saver.add(&label, &judged.evidence);
            }
        }
        Ok(())
    }
}

/// Saves the first wrong node in the current folder, and returns lines for the report.
pub fn save_wrong_node(auditor: &Auditor) -> Vec<String> {
    let Some(first) = auditor.record.failures().next() else { return Vec::new() };
    let mut lines = Vec::new();
    if !matches!(first.first.trigger, Trigger::Alone | Trigger::Fused) {
        lines.push("It needs the nodes around it, so only the program repeats it.".to_owned());
    }
    match save_evidence(auditor) {
        Ok(saved) => lines.extend(saved),
        Err(error) => lines.push(format!("The node was not saved: {error:#}")),
    }
    lines
}

fn save_evidence(auditor: &Auditor) -> Result<Vec<String>> {
    let Some((group, Evidence { extract, got })) = &auditor.record.evidence else { return Ok(Vec::new()) };
    let group = &auditor.record.groups[*group];
    let settings =
        auditor.rulebook.settings(auditor.rulebook.named(&group.label.device), extract.has_repacked_source)?;

    let name = |number| match (group.label.plain_name(), number) {
        (name, 1) => PathBuf::from(format!("{name}.capture")),
        (name, number) => PathBuf::from(format!("{name}.{number}.capture")),
    };
    let path = (1..).map(name).find(|path| path.symlink_metadata().is_err()).expect("some name is free");
    let failure = Failure {
        label: group.label.in_capture(0),
        graph: &extract.graph,
        inputs: &extract.inputs,
        output: Some(&got[..]).filter(|got| !got.is_empty()),
        verdict: group.first.judgement.as_ref().map_or(group.first.verdict, |judgement| judgement.verdict),
    };
    Ok(Reproducer::save(&path, &settings, &failure)?.lines())
}
