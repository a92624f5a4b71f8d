//! Faults that are planted in a real backend, to measure what the suites catch.
//! Neither the judge nor the grids know of them.

pub mod call;
mod faults;
mod history;

use anyhow::Result;

use crate::backends::Target;
use crate::cases::Suite;
use crate::util::text::unknown;
use call::Call;
use history::History;

/// Spoils one call. It returns `None` as soon as it finds that the call is not one that the fault affects.
type Inject = fn(&mut Call) -> Option<()>;

pub struct Fault {
    pub name: &'static str,
    /// The op whose cases are run against it.
    pub op: &'static str,
    pub summary: &'static str,
    /// It is planted only for this suite and larger ones.
    pub suite: Suite,
    /// Nodes that a fused graph must hold. If there is none, the graph must be `op` alone.
    fuses: &'static [&'static str],
    inject: Inject,
}

impl Fault {
    const fn new(name: &'static str, op: &'static str, summary: &'static str, inject: Inject) -> Self {
        Self { name, op, summary, suite: Suite::Quick, fuses: &[], inject }
    }

    const fn fusing(self, fuses: &'static [&'static str]) -> Self {
        Self { fuses, ..self }
    }

    const fn needing_huge_tensors(self) -> Self {
        Self { suite: Suite::Nightly, ..self }
    }

    fn concerns(&self, nodes: &[&str]) -> bool {
        if self.fuses.is_empty() { nodes == [self.op] } else { self.fuses.iter().all(|op| nodes.contains(op)) }
    }

    /// Every fault, after the name of its kind.
    pub fn all() -> impl Iterator<Item = (&'static str, &'static Self)> {
        faults::KINDS.iter().flat_map(|(kind, faults)| faults.iter().map(move |fault| (*kind, fault)))
    }

    pub fn find(name: &str) -> Result<&'static Self> {
        let faults = || Self::all().map(|(_, fault)| fault);
        let found = faults().find(|fault| fault.name.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| unknown("fault", name, faults().map(|fault| fault.name)))
    }

    /// From now on, `target` has this fault.
    pub fn plant(&'static self, target: &mut dyn Target, threads: usize) -> Result<()> {
        let mut history = History::default();
        target.intercept(Box::new(move |submission| {
            history.enter(submission.key());
            let nodes = submission.nodes();
            if !self.concerns(&nodes.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>()) {
                return submission.compute();
            }
            let mut call = Call::new(submission, nodes, &mut history, threads);
            let was_injected = (self.inject)(&mut call).is_some();
            call.finish(was_injected)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_has_a_name_of_its_own_and_an_op_that_exists() {
        for (_, fault) in Fault::all() {
            assert!(std::ptr::eq(Fault::find(fault.name).unwrap(), fault), "{} is there twice", fault.name);
            assert!(faults::KINDS.iter().all(|(kind, _)| *kind != fault.name), "{} is a kind", fault.name);
            assert_eq!(crate::ops::find(fault.op).unwrap().name, fault.op);
        }
    }

    #[test]
    fn no_grid_or_finding_names_a_fault() {
        for file in crate::util::data::GRIDS.files().chain(crate::util::data::KNOWN.files()) {
            let words: Vec<&str> = file.contents_utf8().unwrap().split([' ', '"', '\n']).collect();
            assert!(Fault::all().all(|(_, fault)| !words.contains(&fault.name)), "{}", file.path().display());
        }
    }
}
