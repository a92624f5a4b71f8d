//! The order of a comparison: the baseline, its control, the candidates, the reference, then the ablations.

use anyhow::{Context, Result};

use super::ablation::ablate;
use super::plan::{ModelPlan, ServerArm};
use super::record::{Entry, Event, ForkSite, Journal};
use super::scoring;
use super::server::ServerInfo;
use super::session::Session;

/// Measures all that the record lacks.
pub fn measure(journal: &mut Journal) -> Result<()> {
    if journal.record.is_finished {
        return Ok(());
    }
    let plan = journal.inputs.plan.clone();
    let control = plan.control();
    for arm in [plan.baseline(), &control].into_iter().chain(plan.candidates()) {
        let mut session = Session::new(journal, arm);
        plan.prompts.iter().try_for_each(|prompt| session.answer(prompt, plan.tokens))?;
        score(&mut session, &plan)?;
        if arm.name() != control.name() {
            check(&mut session, &plan)?;
            let earlier = plan.pairs().filter(|(_, later)| later.name() == arm.name());
            probe_forks(&mut session, earlier, Forks::WithoutProbabilities)?;
        }
    }
    if let Some(reference) = &plan.reference_arm {
        let mut session = Session::new(journal, reference);
        // This also shows which API it has.
        session.answer(&plan.prompts[0], 1)?;
        score(&mut session, &plan)?;
        probe_forks(&mut session, plan.pairs(), Forks::All)?;
    }
    for candidate in plan.candidates().iter().filter(|_| plan.ablate) {
        if journal.record.ablation(candidate).is_none()
            && let Some(ablation) = ablate(journal, &plan, candidate)?
        {
            journal.add(Entry::Ablation(candidate.name().to_owned(), ablation))?;
        }
    }
    journal.add(Entry::Finished)
}

fn score(session: &mut Session, plan: &ModelPlan) -> Result<()> {
    for index in 0..plan.scoring.batches {
        let run = session.run();
        if run.loaded.as_ref().is_some_and(ServerInfo::supports_teacher_forcing) && !run.batches.contains_key(&index) {
            session.ask(|server| {
                let llama = server.llama().context("it is no longer llama-server")?;
                Ok(Event::Batch { index, batch: scoring::score(llama, &plan.scoring, index).context("at scoring")? })
            })?;
        }
    }
    Ok(())
}

fn check(session: &mut Session, plan: &ModelPlan) -> Result<()> {
    let prompt = &plan.prompts[0];
    let Some(answer) = session.run().answers.get(&prompt.name).cloned() else { return Ok(()) };
    for &check in &plan.checks {
        if !session.run().checks.contains_key(&check) {
            session.ask(|server| {
                let outcome = check.run(server, plan, &prompt.text, &answer);
                Ok(Event::Check { check, outcome: outcome.with_context(|| format!("at the {} check", check.name()))? })
            })?;
        }
    }
    Ok(())
}

#[derive(PartialEq)]
enum Forks {
    All,
    /// Those where neither answer has the probabilities that give the gap.
    WithoutProbabilities,
}

/// Asks the session's server what it would say at forks of `pairs`.
fn probe_forks<'a>(
    session: &mut Session,
    pairs: impl Iterator<Item = (&'a ServerArm, &'a ServerArm)>,
    forks: Forks,
) -> Result<()> {
    let mut wanted = Vec::new();
    for (a, b) in pairs {
        for (prompt, ours, theirs) in session.record().answers_of(a, b) {
            let Some(position) = ours.fork_from(theirs) else { continue };
            let mut steps = [ours, theirs].into_iter().filter_map(|answer| answer.steps.get(position));
            if forks == Forks::All || steps.all(|step| step.top().is_empty()) {
                let at = ForkSite { arm: a.name().to_owned(), prompt: prompt.name.clone(), position };
                wanted.push((at, prompt.text.clone(), ours.clone()));
            }
        }
    }
    for (at, prompt, answer) in wanted {
        if !session.run().probes.contains_key(&at) {
            session.ask(|server| Ok(Event::Probe { top: server.probe(&prompt, &answer, at.position)?, at }))?;
        }
    }
    Ok(())
}
