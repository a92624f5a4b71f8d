//! Prompts, their checked answers, and the text that is scored.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::cases::Setup;
use crate::util::{data, text};

const BUILT_IN: &str = include_str!("../../../../cases/models/prompts.toml");
pub const TEXT: &str = include_str!("../../../../cases/models/text.txt");

const FILLER_MARK: &str = "{filler}";
const MAX_FILLER_LINES: usize = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prompt {
    pub name: String,
    #[serde(default)]
    pub text: String,
    #[serde(default, skip_serializing)]
    file: Option<PathBuf>,
    /// Where `file` was found.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    /// So many numbered lines stand for each `{filler}` of the text.
    #[serde(default, skip_serializing)]
    filler: Option<usize>,
    /// A regular expression that the answer must contain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    prompt: Vec<Prompt>,
}

pub fn built_in() -> Result<Vec<Prompt>> {
    Ok(data::parse::<File>(BUILT_IN)?.prompt)
}

pub fn read(path: &Path) -> Result<Vec<Prompt>> {
    let mut prompts = data::parse_file::<File>(path)?.prompt;
    let folder = path.parent().unwrap_or(path);
    prompts.iter_mut().try_for_each(|prompt| prompt.resolve(folder)).with_context(|| path.display().to_string())?;
    Ok(prompts)
}

fn filler_line(number: usize) -> String {
    const GOODS: [&str; 7] = ["rope", "salt", "lamp oil", "nails", "wool", "barley", "paper"];
    const PLACES: [&str; 5] = ["the north shed", "the cellar", "the loft", "the quay", "the old mill"];
    let (goods, place) = (GOODS[number % GOODS.len()], PLACES[number % PLACES.len()]);
    format!("Entry {number}: {} crates of {goods} went to {place}.\n", 2 + number * 7 % 31)
}

impl Prompt {
    /// Makes `text` the whole prompt.
    pub fn resolve(&mut self, folder: &Path) -> Result<()> {
        let name = &self.name;
        if let Some(file) = self.file.take() {
            ensure!(self.text.is_empty(), "prompt `{name}` has both a text and a file");
            self.text = text::read(self.source.insert(Setup::locate(folder, &file)))?;
        }
        if let Some(lines) = self.filler.take() {
            ensure!(self.text.contains(FILLER_MARK), "prompt `{name}` has a filler, but no {FILLER_MARK} in its text");
            ensure!(lines <= MAX_FILLER_LINES, "prompt `{name}` has more than {MAX_FILLER_LINES} lines of filler");
            let mut numbers = 1..;
            while self.text.contains(FILLER_MARK) {
                let filler: String = numbers.by_ref().take(lines).map(filler_line).collect();
                self.text = self.text.replacen(FILLER_MARK, filler.trim_end(), 1);
            }
        }
        ensure!(!self.text.is_empty(), "prompt `{name}` has no text");
        if let Some(Err(error)) = self.expect.as_deref().map(Regex::new) {
            bail!("prompt `{name}` expects no valid regular expression: {error}");
        }
        Ok(())
    }

    pub fn is_answered_by(&self, answer: &str) -> bool {
        self.expect.as_deref().is_none_or(|pattern| Regex::new(pattern).is_ok_and(|regex| regex.is_match(answer)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_prompts_are_short_and_long_and_mostly_checked() {
        let mut prompts = built_in().unwrap();
        prompts.iter_mut().for_each(|prompt| prompt.resolve(Path::new("")).unwrap());
        let words = || prompts.iter().map(|prompt| prompt.text.split_whitespace().count());
        assert!(words().min().unwrap() == 1 && words().max().unwrap() > 350);
        assert!(prompts.iter().filter(|prompt| !prompt.text.is_ascii()).count() >= 3);
        let checked: Vec<_> = prompts.iter().filter(|prompt| prompt.expect.is_some()).collect();
        assert!(checked.len() * 4 >= prompts.len() * 3);
        assert!(checked.iter().all(|prompt| !prompt.is_answered_by("") && !prompt.is_answered_by("the the the the")));
    }
}
