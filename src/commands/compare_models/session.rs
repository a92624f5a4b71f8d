//! Requests to one arm. Its server starts at the first that the record lacks, and stops when the session is dropped.

use std::fmt;

use anyhow::{Result, ensure};

use super::plan::{Prompt, ServerArm};
use super::record::{ArmResults, Entry, Event, Journal, Record};
use super::server::{Failure, Server};
use crate::results::log;
use crate::runner;

/// A fault of the plan that only a server can show. It ends the comparison, while other errors only fail one arm.
#[derive(Debug)]
pub struct BadPlan(pub String);

impl fmt::Display for BadPlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Session<'a> {
    journal: &'a mut Journal,
    arm: &'a ServerArm,
    server: Option<Server>,
}

impl<'a> Session<'a> {
    pub fn new(journal: &'a mut Journal, arm: &'a ServerArm) -> Self {
        Self { journal, arm, server: None }
    }

    pub fn record(&self) -> &Record {
        &self.journal.record
    }

    pub fn run(&self) -> &ArmResults {
        self.record().run(self.arm)
    }

    fn add(&mut self, event: Event) -> Result<()> {
        self.journal.add(Entry::Run(self.arm.name().to_owned(), event))
    }

    fn fail(&mut self, failure: Failure) -> Result<()> {
        // Ctrl-C is not the server's fault.
        ensure!(!runner::interrupted(), "interrupted");
        self.add(Event::Failed(failure))?;
        // The record's copy has no secrets.
        self.run().failure.iter().for_each(|failure| log(format!("{} failed: {}\n", self.arm.name(), failure.reason)));
        Ok(())
    }

    /// What the server has loaded, if that is more than the record says.
    fn newly_loaded(&self, server: &Server) -> Result<Option<Event>> {
        let (mapped, known) = (server.mapped()?, self.journal.provenance(self.arm));
        let mut all = known.cloned().unwrap_or_default();
        all.merge(mapped);
        if known.is_some_and(|known| known.libraries.len() == all.libraries.len()) {
            return Ok(None);
        }
        let program = self.arm.setup.build.as_deref().filter(|_| !self.record().inputs.dry_run);
        if let Some(program) = program.and_then(|program| program.canonicalize().ok()) {
            all = all.within(program.parent().unwrap_or(&program));
        }
        self.arm.setup.check(&all)?;
        Ok(Some(Event::Loaded(server.describe(self.arm, all)?)))
    }

    /// Records what `work` gives, or the arm's failure. An arm that failed gets no more requests.
    pub fn ask(&mut self, work: impl FnOnce(&Server) -> Result<Event>) -> Result<()> {
        if self.run().failure.is_some() {
            return Ok(());
        }
        let started = self.server.take().map(Ok).unwrap_or_else(|| {
            log(format!("starting {}\n", self.arm.name()));
            Server::start(self.arm, &self.journal.inputs, None)
        });
        let server = match started {
            Ok(server) => server,
            Err(failure) => return self.fail(failure),
        };
        let event = match work(&server) {
            Ok(event) => event,
            Err(error) if error.is::<BadPlan>() => return Err(error),
            Err(error) => return self.fail(server.fail(&error, true)),
        };
        match self.newly_loaded(&server) {
            Ok(loaded) => {
                self.server = Some(server);
                loaded.into_iter().chain([event]).try_for_each(|event| self.add(event))
            }
            Err(error) => self.fail(server.fail(&error, false)),
        }
    }

    pub fn answer(&mut self, prompt: &Prompt, tokens: usize) -> Result<()> {
        if self.run().answers.contains_key(&prompt.name) {
            return Ok(());
        }
        let top = self.record().plan().top;
        self.ask(|server| {
            let generation = server.generate(&prompt.text, tokens, top);
            let generation = generation.map_err(|error| error.context(format!("at prompt {}", prompt.name)))?;
            Ok(Event::Answer { prompt: prompt.name.clone(), generation })
        })
    }
}
