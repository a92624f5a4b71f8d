//! Writes the lists of `docs/faults.md` from `references/known`, and tests that they are current.

use std::fs;

use super::entry::{self, Entry};

const PAGE: &str = "docs/faults.md";
const MARKER: &str = "<!-- `just faults` writes the rest of this page from references/known. -->\n";

/// How `seen_on` says that a fault was never observed.
const ONLY_READ: &str = ", read in source and not run";

impl Entry {
    fn was_run(&self) -> bool {
        !self.seen_on.iter().all(|build| build.ends_with(ONLY_READ))
    }

    /// Those that a model can meet come first.
    fn section(&self) -> (usize, String) {
        let stops = self.message.is_some() || self.hangs;
        let symptom = if stops { "crashes and hangs" } else { "wrong results" };
        match (self.in_models == Some(true), self.is_in_bundled_version()) {
            (true, true) => (0, format!("{}: met by models", self.backend)),
            (false, true) => (1 + usize::from(stops), format!("{}: {symptom}", self.backend)),
            (_, false) => (3, format!("{}: other versions and forks", self.backend)),
        }
    }

    fn is_in_bundled_version(&self) -> bool {
        self.seen_on.iter().any(|build| build.starts_with("ggml 0.26.0"))
    }

    fn command(&self) -> String {
        let is_bundled = self.backend == "CPU" && self.is_in_bundled_version();
        let device = if self.backend == "CPU" { self.backend.clone() } else { format!("{}0", self.backend) };
        let target = format!("{}-b {device} -o '{}'", if is_bundled { "" } else { "--ggml BUILD " }, self.example);
        let mode = self.name.starts_with("grad-").then_some("grad");
        let words = [Some("ggml-conform"), mode, Some(&target), self.flags.as_deref(), Some("--strict")];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn item(&self) -> String {
        let plain = |text: &str| text.replace('*', "\\*").replace('<', "&lt;");
        let (summary, cause, builds) = (plain(&self.summary), plain(&self.cause), self.seen_on.join("; "));
        let fix = self.fixed_in.as_ref().map(|version| format!("; fixed in {version}")).unwrap_or_default();
        let models = if self.in_models == Some(true) && !self.is_in_bundled_version() { "; met by models" } else { "" };
        format!("- **{summary}** (`{}`; {builds}{fix}{models}).\n  {cause}\\\n  `{}`\n", self.name, self.command())
    }
}

fn lists() -> String {
    let mut faults = entry::built_in().unwrap();
    faults.sort_by_key(|fault| (fault.section(), fault.name.clone()));
    let run = faults.iter().filter(|fault| fault.was_run()).count();
    let mut text = format!("\nOf the {} findings below, {run} were seen in a run.\n", faults.len());
    for section in faults.chunk_by(|a, b| a.section() == b.section()) {
        text += &format!("\n## {}\n\n", section[0].section().1);
        text.extend(section.iter().map(Entry::item));
    }
    text
}

#[test]
fn the_page_of_faults_is_current() {
    let page = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let (head, _) = page.split_once(MARKER).expect("the page has its marker");
    let current = format!("{head}{MARKER}{}", lists());
    if std::env::var_os("REWRITE_FAULTS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "{PAGE} is out of date: run `scripts/just faults`");
    }
}
