//! One arm's turn. Its server starts when something is wanted that the record lacks, and stops when this is dropped.

use std::fmt;

use anyhow::{Result, ensure};

use super::plan::{Arm, Prompt};
use super::record::{Entry, Fact, Journal, Record, Run};
use super::server::{Loss, Server};
use crate::results::log;
use crate::runner;

/// A fault of the plan that only a server can show. It ends the comparison, where other errors cost an arm.
#[derive(Debug)]
pub struct BadPlan(pub String);

impl fmt::Display for BadPlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Session<'a> {
    journal: &'a mut Journal,
    arm: &'a Arm,
    server: Option<Server>,
}

impl<'a> Session<'a> {
    pub fn new(journal: &'a mut Journal, arm: &'a Arm) -> Self {
        Self { journal, arm, server: None }
    }

    pub fn record(&self) -> &Record {
        &self.journal.record
    }

    pub fn run(&self) -> &Run {
        self.record().run(self.arm)
    }

    fn add(&mut self, fact: Fact) -> Result<()> {
        self.journal.add(Entry::Run(self.arm.name().to_owned(), fact))
    }

    fn lose(&mut self, loss: Loss) -> Result<()> {
        // Ctrl-C is not the server's fault.
        ensure!(!runner::interrupted(), "interrupted");
        log(format!("{} is lost: {}\n", self.arm.name(), loss.reason));
        self.add(Fact::Lost(loss))
    }

    /// What the server has loaded, if that is more than the record says.
    fn news(&self, server: &Server) -> Result<Option<Fact>> {
        let (mapped, known) = (server.mapped()?, self.run().loaded.as_ref().map(|loaded| &loaded.provenance));
        let mut all = known.cloned().unwrap_or_default();
        all.merge(mapped);
        if known.is_some_and(|known| known.libraries.len() == all.libraries.len()) {
            return Ok(None);
        }
        let program = self.arm.setup.build.as_deref().filter(|_| !self.record().sealed.dry_run);
        if let Some(program) = program.and_then(|program| program.canonicalize().ok()) {
            all = all.within(program.parent().unwrap_or(&program));
        }
        self.arm.setup.check(&all)?;
        Ok(Some(Fact::Loaded(server.describe(self.arm, all)?)))
    }

    /// Records what `work` gives, or the arm's loss. A lost arm is asked nothing more.
    pub fn ask(&mut self, work: impl FnOnce(&Server) -> Result<Fact>) -> Result<()> {
        if self.run().loss.is_some() {
            return Ok(());
        }
        let started = self.server.take().map(Ok).unwrap_or_else(|| {
            log(format!("starting {}\n", self.arm.name()));
            Server::start(self.arm, &self.record().sealed)
        });
        let server = match started {
            Ok(server) => server,
            Err(loss) => return self.lose(loss),
        };
        let fact = match work(&server) {
            Ok(fact) => fact,
            Err(error) if error.is::<BadPlan>() => return Err(error),
            Err(error) => return self.lose(server.lose(&error, true)),
        };
        match self.news(&server) {
            Ok(news) => {
                self.server = Some(server);
                news.into_iter().chain([fact]).try_for_each(|fact| self.add(fact))
            }
            Err(error) => self.lose(server.lose(&error, false)),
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
            Ok(Fact::Answer { prompt: prompt.name.clone(), generation })
        })
    }
}
