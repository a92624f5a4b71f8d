//! Why a case has no output to judge.

use crate::cases::Finding;
use crate::numerics::judge::Verdict;
use crate::results::Untested;

#[derive(Clone, Debug)]
pub struct Stop {
    pub verdict: Verdict,
    pub reason: String,
    pub cause: Option<Cause>,
}

/// What the runner must know of a stop besides its verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Untested(Untested),
    /// The arm would compute what its variant without repacking does, so it did not.
    NotRepacked,
    /// The backend aborted on the host, and its device still works.
    CaughtAbort,
}

/// What became of a request. The `Result` around it is for what ends the whole run.
pub type Outcome<T> = Result<T, Stop>;

/// What ggml-cuda prints when its pool of scratch memory cannot grow, and what Rust prints when the worker's cannot.
const OUT_OF_MEMORY: [&str; 2] = ["error: out of memory", "memory allocation of"];

impl Stop {
    pub fn is_explained_by(&self, finding: &Finding) -> bool {
        match self.verdict {
            Verdict::Crash => finding.explains_crash(&self.reason),
            verdict => verdict == Verdict::Timeout && finding.is_hang(),
        }
    }

    pub fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: reason.into(), cause: None }
    }

    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Unsupported, reason)
    }

    pub fn untested(why: Untested, reason: impl Into<String>) -> Self {
        let verdict = if why == Untested::CannotMakeGraph { Verdict::Unsupported } else { Verdict::Inconclusive };
        Self { cause: Some(Cause::Untested(why)), ..Self::new(verdict, reason) }
    }

    pub fn why_untested(&self) -> Option<Untested> {
        if let Some(Cause::Untested(why)) = self.cause { Some(why) } else { None }
    }

    /// For a worker that has died, with what it printed.
    pub fn crash(reason: String) -> Self {
        match OUT_OF_MEMORY.iter().any(|sign| reason.contains(sign)) {
            true => Self::untested(Untested::OutOfMemory, reason),
            false => Self::new(Verdict::Crash, reason),
        }
    }

    /// For a worker that was only to make the graph. ggml's constructors assert before any backend is asked.
    pub fn while_making_graph(self) -> Self {
        match self.verdict {
            Verdict::Crash if self.reason.contains("ggml.c:") => Self::untested(
                Untested::CannotMakeGraph,
                format!("the build cannot make the graph; it {}", self.reason),
            ),
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_is_told_from_lack_of_memory_and_from_a_constructor_that_aborts() {
        let of = |printed: &str| {
            let stop = Stop::crash(format!("aborted: {printed}")).while_making_graph();
            (stop.verdict, stop.why_untested())
        };
        let out_of_memory = (Verdict::Inconclusive, Some(Untested::OutOfMemory));
        assert_eq!(of("CUDA error: out of memory"), out_of_memory);
        assert_eq!(of("memory allocation of 64 bytes failed"), out_of_memory);
        assert_eq!(of("ggml.c:9: GGML_ASSERT(n > 0) failed"), (Verdict::Unsupported, Some(Untested::CannotMakeGraph)));

        assert_eq!(of("norm.cu:9: fatal error"), (Verdict::Crash, None));
    }
}
