//! Puts files together: the shards of one run, or separate runs that share no row.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};

use super::Saved;
use super::file::{File, SavedRow};
use crate::cases::{Scope, Shard};
use crate::results::{Mode, RunInfo, log};
use crate::util::text::counted;

pub fn join(files: Vec<File>) -> Result<Saved> {
    let first = files.first().context("no file of results is given")?;
    let mode = first.mode;
    if let Some(other) = files.iter().find(|file| file.mode != mode) {
        bail!("{} is from `{}`, and {} from `{}`", first.name, mode.name(), other.name, other.mode.name());
    }
    let mut gaps: Vec<String> = files.iter().flat_map(|file| file.gaps.clone()).collect();
    let is_sharded = files.iter().flat_map(|file| &file.entries).any(|entry| entry.shard.is_some());
    let mut info = if is_sharded { of_shards(&files, &mut gaps) } else { of_runs(&files, &mut gaps) }?;
    info.time = files.iter().filter_map(|file| file.modified).max();
    refuse_doubles(&files, is_sharded)?;

    let mut rows: Vec<_> = files.into_iter().flat_map(|file| file.entries).map(|entry| entry.row).collect();
    rows.sort_by_key(|row| row.position);
    if info.shard.is_none() {
        rows.iter_mut().for_each(|row| row.position = None);
    }
    Ok(Saved { mode, info, rows, gaps })
}

/// `test-backend-ops` runs some ids twice, so one file may repeat a row if it does not contradict itself.
fn refuse_doubles(files: &[File], is_sharded: bool) -> Result<()> {
    let mut seen: HashMap<String, (&File, &SavedRow)> = HashMap::new();
    for (file, entry) in files.iter().flat_map(|file| file.entries.iter().map(move |entry| (file, entry))) {
        let Some((other_file, other)) = seen.insert(entry.row.key(), (file, entry)) else { continue };
        let is_harmless = !is_sharded && std::ptr::eq(file, other_file) && entry.row.verdict == other.row.verdict;
        ensure!(
            is_harmless,
            "{} on {} under {} is there twice: in {} as {}, and in {} as {}",
            entry.row.case_id(),
            entry.row.device,
            entry.row.variant,
            other_file.place(other.line),
            other.row.verdict.name(),
            file.place(entry.line),
            entry.row.verdict.name()
        );
    }
    Ok(())
}

fn of_runs(files: &[File], gaps: &mut Vec<String>) -> Result<RunInfo> {
    let mut info = RunInfo { rows: 0, ..files[0].info() };
    for file in files {
        let (own, found) = (file.info(), file.entries.len());
        info.strict |= own.strict;
        ensure!(
            file.mode == Mode::Support || (own.seed, own.threads) == (info.seed, info.threads),
            "{} and {} ran with different seeds or thread counts; report them apart, or one as the --baseline",
            files[0].name,
            file.name
        );
        let planned = file.infos.iter().map(|info| info.rows).fold(0, usize::saturating_add);
        if found < planned {
            gaps.push(format!("{} holds {}, and its run has at least {planned}", file.name, counted(found, "row")));
        }
        // A row that is known to be lost stays in the count, so what is written from here cannot pass for whole.
        info.rows = info.rows.saturating_add(planned.max(found + usize::from(!file.gaps.is_empty())));
        info.merge(&own);
    }
    if files.iter().flat_map(|file| &file.infos).any(|other| other.scope != info.scope) {
        let mut ops: Vec<_> = files.iter().flat_map(|file| &file.entries).map(|entry| entry.row.op.clone()).collect();
        ops.sort();
        ops.dedup();
        info.scope = Scope { ops: Some(ops), chose_devices: true, chose_variants: true, ..Scope::default() };
    }
    Ok(info)
}

/// The info of each shard, with its file, once all are known to be of one run.
fn shard_infos(files: &[File]) -> Result<BTreeMap<u16, (&File, &RunInfo)>> {
    let mut infos: BTreeMap<u16, (&File, &RunInfo)> = BTreeMap::new();
    for file in files {
        if let Some(entry) = file.entries.iter().find(|entry| entry.shard.is_none() || entry.row.position.is_none()) {
            bail!("{}: this row is from no shard, so it cannot be merged with shards", file.place(entry.line));
        }
        for info in &file.infos {
            let shard = info.shard.with_context(|| format!("{} is no shard", file.name))?;
            if let Some((first_file, first)) = infos.values().next() {
                let (one, other) = (&first_file.name, &file.name);
                if let Some(difference) = first.difference(info) {
                    bail!("{one} and {other} are shards of different runs: they differ in {difference}");
                }
                if !first.is_on_like_devices(info) {
                    log(format!(
                        "warning: {one} and {other} differ in their devices, GGML_ variables, drivers or libraries\n"
                    ));
                }
            }
            if let Some((other, _)) = infos.insert(shard.index, (file, info)) {
                bail!("shard {shard} is given twice: in {} and in {}", other.name, file.name);
            }
        }
    }
    Ok(infos)
}

fn of_shards(files: &[File], gaps: &mut Vec<String>) -> Result<RunInfo> {
    let (infos, mut found) = (shard_infos(files)?, HashMap::<Shard, usize>::new());
    for (file, entry) in files.iter().flat_map(|file| file.entries.iter().map(move |entry| (file, entry))) {
        let shard = entry.shard.expect("`shard_infos` has checked");
        ensure!(
            infos.get(&shard.index).is_some_and(|(_, info)| info.shard == Some(shard)),
            "{}: this row is from shard {shard}, whose first row, with the `run` cell, is lost or truncated",
            file.place(entry.line)
        );
        *found.entry(shard).or_default() += 1;
    }
    for (file, info) in infos.values() {
        let (shard, planned) = (info.shard.expect("`shard_infos` has checked"), info.rows);
        let (name, found) = (&file.name, found.get(&shard).copied().unwrap_or(0));
        ensure!(found <= planned, "{name} holds {} of shard {shard}, which has {planned}", counted(found, "row"));
        if found < planned {
            gaps.push(format!("{name} is truncated: it holds {found} of the {planned} rows of shard {shard}"));
        }
    }

    let (_, first) = infos.values().next().expect("a row has a shard, and that its info");
    let count = first.shard.map_or(0, |shard| shard.count);
    let missing: Vec<String> = (1..=count).filter(|it| !infos.contains_key(it)).map(|it| it.to_string()).collect();
    match missing.as_slice() {
        [] => {}
        [one] => gaps.push(format!("shard {one} of {count} is missing")),
        several => gaps.push(format!("shards {} of {count} are missing", several.join(", "))),
    }
    // A lone shard stays one, so that it can still be merged after a change of format.
    let is_lone = infos.len() == 1 && count > 1;
    let total = |of: fn(&RunInfo) -> usize| infos.values().map(|(_, info)| of(info)).fold(0, usize::saturating_add);
    // Each case of a missing shard has a row at least, so the merge cannot pass for a whole run when it is read again.
    let lacking = first.scope.cases.saturating_sub(total(|info| info.cases));
    let whole = RunInfo { shard: None, rows: total(|info| info.rows).saturating_add(lacking), ..RunInfo::clone(first) };
    let mut info = if is_lone { RunInfo::clone(first) } else { whole };
    files.iter().for_each(|file| info.merge(&file.info()));
    Ok(info)
}
