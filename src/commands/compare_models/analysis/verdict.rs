//! Applies the rule to each candidate.

use serde::Serialize;

use super::pair::Pair;
use super::statistics::Estimate;
use super::summary::ArmSummary;
use crate::commands::compare::Require;
use crate::commands::compare_models::plan::Rule;
use crate::util::text::counted;

/// In rising order of concern. That of several candidates is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Identical,
    Eligible,
    Inconclusive,
    Worse,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Identical => "identical",
            Self::Eligible => "eligible",
            Self::Inconclusive => "inconclusive",
            Self::Worse => "worse",
        }
    }

    pub fn meets(self, requirement: Require) -> bool {
        self == Self::Identical || (self == Self::Eligible && requirement != Require::Identical)
    }
}

#[derive(Serialize)]
pub struct Judgement {
    pub arm: String,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
}

/// Each is something that speaks against a candidate, and the verdict that it leads to.
type Objections = Vec<(Verdict, String)>;

/// What is wrong with an arm's own data. A failure counts as `worse` only if the server had started.
fn faults(arm: &ArmSummary, rule: &Rule) -> Objections {
    let (name, mut faults) = (arm.name, Vec::new());
    match arm.failure {
        Some(failure) if failure.has_started => {
            faults.push((Verdict::Worse, format!("{name} failed: {}", failure.reason)))
        }
        Some(failure) => faults.push((Verdict::Inconclusive, format!("{name} did not start: {}", failure.reason))),
        None if !arm.is_complete => faults.push((Verdict::Inconclusive, format!("{name} has not finished"))),
        None => {}
    }
    if let Some(fallback) = &arm.fallback {
        let hint = "if the CPU is meant, pass -b CPU, or give the arm `device = \"CPU\"`";
        faults.push((Verdict::Inconclusive, format!("{fallback}; {hint}")));
    }
    // A record of 0.1.0 has no count, and shows drafts as tokens without probabilities.
    let drafted = arm.drafts.map_or(arm.without_probabilities, |[drafted, _]| drafted);
    if arm.should_draft && arm.tokens > 0 && drafted == 0 {
        let hint = "newer servers also need `--spec-type draft-simple`";
        let reason = format!("{name} drafted no token, so its speculative decoding was not tested; {hint}");
        faults.push((Verdict::Inconclusive, reason));
    }
    if arm.nan > 0 {
        faults.push((Verdict::Worse, format!("{name} gave NaN for {}", counted(arm.nan, "token"))));
    }
    if arm.without_probabilities > 0 && !rule.allow_missing_probabilities {
        let tokens = counted(arm.without_probabilities, "token");
        let hint = "speculative decoding can cause that, and the rule's `allow_missing_probabilities` permits it";
        faults.push((Verdict::Worse, format!("{name} gave no probabilities for {tokens}; {hint}")));
    }
    faults
}

/// Why nothing can be concluded from this baseline.
pub fn baseline_problems(baseline: &ArmSummary, control: &ArmSummary, repetition: &Pair, rule: &Rule) -> Vec<String> {
    let own = faults(baseline, rule);
    let mut baseline_problems: Vec<String> =
        if own.is_empty() { faults(control, rule) } else { own }.into_iter().map(|(_, reason)| reason).collect();
    if !repetition.is_identical() {
        let (prompts, batches) = (repetition.different().count(), repetition.different_batches);
        let prompts = counted(prompts, "prompt");
        baseline_problems.push(format!(
            "{} did not repeat itself: {prompts} and {batches} of the scored batches differ",
            baseline.name
        ));
    }
    baseline_problems
}

/// Worse takes the whole interval beyond the margin, and eligible the whole interval within it.
fn against_margin(change: Estimate, margin: f64, message: String) -> Option<(Verdict, String)> {
    if change.low() > margin {
        Some((Verdict::Worse, format!("{message}: beyond the margin")))
    } else if change.high() <= margin {
        None
    } else {
        Some((Verdict::Inconclusive, format!("{message}: the interval holds the margin, so score more positions")))
    }
}

fn quality_objections(arm: &ArmSummary, rule: &Rule, has_reference: bool) -> Objections {
    let mut objections: Objections =
        arm.unscored.iter().map(|reason| (Verdict::Inconclusive, reason.clone())).collect();
    for quality in &arm.quality {
        let (phase, kld, surprisal) = (quality.phase.name(), quality.kld_change, quality.surprisal_change);
        let message =
            format!("{phase} KLD changed by {:+.4} ± {:.4}, and {} is allowed", kld.mean, kld.half_width, rule.kld);
        objections.extend(against_margin(kld, rule.kld, message).map(|(verdict, message)| match verdict {
            // A better model is far from the baseline too.
            Verdict::Worse if !has_reference => {
                (Verdict::Inconclusive, format!("{message}; no reference tells which arm is right"))
            }
            _ => (verdict, message),
        }));
        let [low, high] = [surprisal.low(), surprisal.high()].map(|change| 100.0 * change.exp_m1());
        let message = format!(
            "{phase} perplexity changed by {low:+.1} to {high:+.1} %, and {:.1} % is allowed",
            100.0 * rule.perplexity
        );
        objections.extend(against_margin(surprisal, rule.perplexity.ln_1p(), message));
    }
    objections
}

/// A fork shows that two arms differ. Only the reference can say which of them is wrong.
fn fork_objections(pair: &Pair, rule: &Rule) -> Objections {
    let mut objections = Vec::new();
    for (prompt, fork) in pair.forks() {
        let place = format!("{} forks at token {}", prompt.name, fork.position + 1);
        let Some(gap) = fork.gap.or(fork.reference.as_ref().map(|(_, lead)| *lead)) else {
            objections.push((Verdict::Inconclusive, format!("{place}, where no gap could be measured")));
            continue;
        };
        let message = format!("{place} with a gap of {gap:.2} nats, and {} is allowed", rule.fork_gap);
        match &fork.reference {
            _ if gap <= rule.fork_gap => {}
            Some((side, _)) if *side == pair.arms[1] => {}
            Some((side, _)) => objections.push((Verdict::Worse, format!("{message}; the reference sides with {side}"))),
            None => {
                objections.push((Verdict::Inconclusive, format!("{message}; no reference tells which arm is right")))
            }
        }
    }
    objections
}

/// `has_reference` says whether KLD is measured against a model of its own.
pub fn judge(baseline: &ArmSummary, arm: &ArmSummary, pair: &Pair, rule: &Rule, has_reference: bool) -> Judgement {
    let mut objections = faults(arm, rule);
    let is_new = |(check, _): &(_, &str)| !baseline.failed_checks().any(|(theirs, _)| theirs == *check);
    objections.extend(arm.failed_checks().filter(is_new).map(|(_, reason)| (Verdict::Worse, reason.to_owned())));
    if !pair.is_identical() {
        let lost: Vec<_> =
            arm.failed_tasks.iter().filter(|task| !baseline.failed_tasks.contains(task)).copied().collect();
        if lost.len() > rule.task_failures {
            let (tasks, allowed) = (counted(lost.len(), "task"), rule.task_failures);
            let message =
                format!("it fails {tasks} that {} passes ({}), and may fail {allowed}", baseline.name, lost.join(", "));
            objections.push((Verdict::Worse, message));
        }
        if arm.is_complete {
            objections.extend(quality_objections(arm, rule, has_reference));
        }
        objections.extend(fork_objections(pair, rule));
        if let Some(p99) = pair.p99.filter(|p99| *p99 > rule.dlogprob && (!has_reference || arm.quality.is_empty())) {
            let message = format!("p99 of |dlogprob| is {p99:.2}, and {} is allowed", rule.dlogprob);
            objections
                .push((Verdict::Inconclusive, format!("{message}; no KLD against a reference tells which arm moved")));
        }
    }
    objections.sort_by_key(|(verdict, _)| std::cmp::Reverse(*verdict));
    let otherwise = if pair.is_identical() { Verdict::Identical } else { Verdict::Eligible };
    let verdict = objections.first().map_or(otherwise, |(verdict, _)| *verdict);
    // Only the reasons for the most severe verdict are shown.
    let reasons = objections.into_iter().filter(|(own, _)| *own == verdict).map(|(_, reason)| reason).collect();
    Judgement { arm: arm.name.to_owned(), verdict, reasons }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_interval_decides() {
        let verdict =
            |mean, half_width| against_margin(Estimate { mean, half_width }, 0.02, String::new()).map(|found| found.0);
        assert_eq!(verdict(0.01, 0.005), None);
        assert_eq!(verdict(0.0, 0.03), Some(Verdict::Inconclusive));
        assert_eq!(verdict(0.03, 0.02), Some(Verdict::Inconclusive));
        assert_eq!(verdict(0.03, 0.005), Some(Verdict::Worse));
        assert_eq!(verdict(f64::NAN, f64::NAN), Some(Verdict::Inconclusive));
    }
}
