//! `--output junit`: a suite per device and op, and a test case per row. Only what fails the run is a failure.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Row, RunInfo, Summary, Writer, console};
use crate::numerics::judge::Verdict;
use crate::util::escape;

/// The element within a test case that did not pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Element {
    Failure,
    Error,
    Skipped,
}

#[derive(Default)]
struct Suite {
    cases: String,
    tests: usize,
    elements: BTreeMap<Element, usize>,
}

fn attribute(text: &str) -> String {
    escape::xml(&escape::line(text))
}

fn counts<'a>(suites: impl Iterator<Item = &'a Suite> + Clone) -> String {
    let of = |element| suites.clone().filter_map(|suite| suite.elements.get(&element)).sum::<usize>();
    let [failures, errors, skipped] = [Element::Failure, Element::Error, Element::Skipped].map(of);
    let tests: usize = suites.map(|suite| suite.tests).sum();
    format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}""#)
}

pub struct Junit<'a> {
    info: &'a RunInfo,
    suites: BTreeMap<String, Suite>,
}

impl<'a> Junit<'a> {
    pub fn new(info: &'a RunInfo) -> Self {
        Self { info, suites: BTreeMap::new() }
    }

    /// `problem` is the element with its message and its details.
    fn add(&mut self, class: String, name: &str, seconds: f64, problem: Option<(Element, &str, &str)>) {
        let start = format!(
            r#"    <testcase classname="{}" name="{}" time="{seconds:.6}""#,
            attribute(&class),
            attribute(name)
        );
        let suite = self.suites.entry(class).or_default();
        suite.tests += 1;
        let Some((element, message, details)) = problem else { return suite.cases += &format!("{start}/>\n") };
        *suite.elements.entry(element).or_default() += 1;
        let tag = match element {
            Element::Failure => "failure",
            Element::Error => "error",
            Element::Skipped => "skipped",
        };
        let (message, details) = (attribute(message), escape::xml(details));
        suite.cases += &format!("{start}>\n      <{tag} message=\"{message}\">{details}</{tag}>\n    </testcase>\n");
    }
}

impl Writer for Junit<'_> {
    fn case(&mut self, rows: &[Row]) -> Result<String> {
        for row in rows {
            let element = match row.verdict {
                Verdict::Pass if !row.fails_run(self.info.strict) => None,
                _ if !row.fails_run(self.info.strict) => Some(Element::Skipped),
                Verdict::Crash | Verdict::Timeout => Some(Element::Error),
                _ => Some(Element::Failure),
            };
            let has_details = row.fails_run(self.info.strict) || row.is_fault();
            let details = if has_details { console::failures([row].into_iter()) } else { String::new() };
            let message = format!("{}: {}", row.label(), row.reason);
            let (class, name) = (format!("{}.{}", row.device, row.op), format!("{} [{}]", row.case_id(), row.variant));
            let seconds = row.timing.map_or(0.0, |timing| timing.seconds);
            self.add(class, &name, seconds, element.map(|element| (element, message.as_str(), details.as_str())));
        }
        Ok(String::new())
    }

    fn tail(&mut self, summary: &Summary) -> Result<String> {
        let program = env!("CARGO_PKG_NAME");
        let gaps = summary.gaps();
        if !gaps.is_empty() {
            let element = if summary.accepts_gaps { Element::Skipped } else { Element::Error };
            let problem = (element, &*summary.result(), &*gaps.join("\n"));
            self.add(program.to_owned(), "the run is complete", 0.0, Some(problem));
        }
        let suite = |(name, suite): (&String, &Suite)| {
            let (name, counts) = (attribute(name), counts([suite].into_iter()));
            format!("  <testsuite name=\"{name}\" {counts}>\n{}  </testsuite>\n", suite.cases)
        };
        let (counts, suites) = (counts(self.suites.values()), self.suites.iter().map(suite).collect::<String>());
        let details = escape::xml(&format!("{:#}{}", self.info, summary.closing(false)));
        let about = format!(
            "  <testsuite name=\"about this run\" tests=\"0\">\n    <system-out>{details}</system-out>\n  </testsuite>\n"
        );
        Ok(format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"{program}\" {counts}>\n{about}{suites}</testsuites>\n"
        ))
    }
}
