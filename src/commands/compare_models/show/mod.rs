//! An analysis as a page, and as CSV.

mod tables;

use anyhow::Result;

use super::analysis::{Analysis, Verdict};
use super::plan::ServerArm;
use crate::commands::compare::Require;
use crate::numerics::precision::Environment;
use crate::results::page::Page;
use crate::util::text::counted;
use crate::util::{escape, redact};

const DRY_RUN: &str = "DRY RUN against a built-in mock server";

impl Analysis<'_> {
    /// A row for each pair and prompt.
    pub fn csv(&self) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let names = tables::PROMPT_HEADER.map(crate::util::table::column_name);
        writer.write_record(["first_arm", "second_arm", "dry_run"].map(String::from).iter().chain(&names))?;
        for pair in [&self.control].into_iter().chain(&self.pairs) {
            for row in tables::prompts(pair) {
                let cells = pair.arms.iter().cloned().chain([self.dry_run.to_string()]).chain(row);
                writer.write_record(cells.map(|cell| escape::spreadsheet(&cell).into_owned()))?;
            }
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    /// `verbose` adds the prompts of every pair, and every library.
    pub fn page(&self, verbose: bool) -> Page {
        let mut page = Page::default();
        self.add_plan(&mut page);
        page.heading("Arms");
        let plan = self.record.plan();
        plan.arms.iter().chain(&plan.reference_arm).for_each(|arm| self.add_setup(&mut page, arm, verbose));
        page.heading("Answers");
        page.table(&tables::ARM_HEADER, self.arms.iter().map(tables::arm).collect());
        page.heading("Pairs");
        page.table(&tables::PAIR_HEADER, [&self.control].into_iter().chain(&self.pairs).map(tables::pair).collect());
        let shown = if verbose { self.pairs.len() } else { plan.candidates().len() };
        for pair in
            [&self.control].into_iter().chain(&self.pairs[..shown]).filter(|pair| pair.different().next().is_some())
        {
            page.heading(format!("{} against {}", pair.arms[1], pair.arms[0]));
            page.table(&tables::PROMPT_HEADER, tables::prompts(pair));
        }
        let quality: Vec<_> =
            self.arms.iter().enumerate().flat_map(|(index, arm)| tables::quality(arm, index > 0)).collect();
        if !quality.is_empty() {
            page.heading(format!("Teacher-forced, KLD against {}, with 95 % intervals", self.kld_reference));
            page.table(&tables::QUALITY_HEADER, quality);
        }
        self.add_causes(&mut page);
        self.add_failures(&mut page);
        if !self.warnings.is_empty() {
            page.heading("Warnings");
            self.warnings.iter().for_each(|warning| page.item(warning));
        }
        self.add_verdict(&mut page);
        page
    }

    fn add_plan(&self, page: &mut Page) {
        let (inputs, plan, rule) = (&self.record.inputs, self.record.plan(), self.rule);
        let label = if self.dry_run { format!(": {DRY_RUN}") } else { String::new() };
        page.heading(format!("compare-models of ggml-conform {}{label}", inputs.version));
        let prompts = counted(plan.prompts.len(), "prompt");
        page.item(format!("plan {:.12}: {prompts}, {} greedy tokens, top {}", self.sha256, plan.tokens, plan.top));
        page.item(format!(
            "rule: KLD +{}, perplexity +{:.1} %, fork gap {}, p99 of |dlogprob| {}, {}{}",
            rule.kld,
            100.0 * rule.perplexity,
            rule.fork_gap,
            rule.dlogprob,
            counted(rule.task_failures, "new task failure"),
            if rule.require == Require::Identical { "; must be identical" } else { "" },
        ));
        inputs
            .models
            .iter()
            .for_each(|(file, sha256)| page.item(format!("model sha256 {sha256:.12}  {}", file.display())));
        if !inputs.inherited.is_empty() {
            page.item(format!("inherited: {}", assignments(&inputs.inherited).collect::<Vec<_>>().join(" ")));
        }
    }

    fn add_setup(&self, page: &mut Page, arm: &ServerArm, verbose: bool) {
        let variables = assignments(&arm.setup.env);
        let server = arm.url.clone().into_iter().chain(arm.setup.build.iter().map(|path| path.display().to_string()));
        let options = arm.options.iter().map(|(name, value)| format!("{name}={value}"));
        let model = arm.model.iter().filter_map(|model| Some(format!("on {}", model.file_name()?.display())));
        let words: Vec<_> = variables
            .chain(server)
            .chain(arm.args.iter().map(|word| redact::quoted(word)))
            .chain(options)
            .chain(model)
            .collect();
        page.item(format!("{}: {}", arm.name(), words.join(" ")));
        let provenance = |arm| self.record.run(arm).loaded.as_ref().map(|loaded| &loaded.provenance);
        let (own, baseline) = (provenance(arm), self.record.plan().baseline());
        let is_repeated = arm.name() != baseline.name()
            && own.map(ToString::to_string) == provenance(baseline).map(ToString::to_string);
        match own {
            Some(provenance) if verbose => page.verbatim(indented(&format!("{provenance:#}"))),
            Some(provenance) if !is_repeated => page.verbatim(indented(&provenance.to_string())),
            _ => {}
        }
    }

    fn add_causes(&self, page: &mut Page) {
        for cause in &self.causes {
            page.heading(format!("Why {} differs", cause.arm));
            cause.findings.iter().for_each(|finding| page.item(finding));
            if let Some(search) = &cause.op_search {
                search.findings.iter().for_each(|finding| page.item(finding));
            }
            if cause.is_searchable {
                if cause.op_search.is_none() {
                    page.item("to find the op, run the same compare-models command with --find-op");
                }
            } else if let (Some(capture), Some(compare)) = (&cause.capture_command, &cause.command) {
                page.item(if cause.plan.is_some() {
                    "to find the op, save this as arms.toml:"
                } else {
                    "to find the op:"
                });
                let commands = match &cause.plan {
                    Some(plan) => format!("{plan}\n# Then run:\n# {capture}\n# {compare}"),
                    None => format!("{capture}\n{compare}"),
                };
                page.verbatim(indented(&indented(&commands)));
            }
        }
    }

    fn add_failures(&self, page: &mut Page) {
        let (plan, control) = (self.record.plan(), self.record.plan().control());
        for arm in plan.arms.iter().chain([&control]).chain(&plan.reference_arm) {
            if let Some(failure) = &self.record.run(arm).failure {
                page.heading(format!("{} failed", arm.name()));
                page.item(&failure.reason);
                page.verbatim(indented(&indented(&failure.log.join("\n"))));
            }
        }
    }

    fn add_verdict(&self, page: &mut Page) {
        page.heading(self.headline());
        for judgement in &self.judgements {
            page.item(format!("{}: {}", judgement.arm, judgement.verdict.name()));
            page.verbatim(indented(&indented(&judgement.reasons.join("\n"))));
        }
        self.caveats.iter().for_each(|caveat| page.item(format!("caveat: {caveat}")));
    }

    fn headline(&self) -> String {
        let unmet =
            if self.verdict == Verdict::Eligible && !self.is_accepted() { ", but identical is required" } else { "" };
        let label = if self.dry_run { format!(" ({DRY_RUN})") } else { String::new() };
        format!("Verdict: {}{unmet}{label}", self.verdict.name())
    }
}

fn assignments(variables: &Environment) -> impl Iterator<Item = String> {
    variables.iter().map(|(name, value)| format!("{name}={}", redact::quoted(value)))
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect()
}
