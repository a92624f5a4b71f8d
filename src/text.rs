//! Text that people type or save, and messages about it.

use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// An error for a name that is not one of `choices`, with the closest of them.
pub fn unknown(kind: &str, name: &str, choices: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Error {
    let choices: Vec<String> = choices.into_iter().map(|choice| choice.as_ref().to_owned()).collect();
    let similarity = |choice: &&String| strsim::jaro_winkler(&choice.to_lowercase(), &name.to_lowercase());
    let closest = choices
        .iter()
        .filter(|choice| similarity(choice) > 0.85)
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    let hint = closest.map(|choice| format!(" (did you mean `{choice}`?)")).unwrap_or_default();
    anyhow!("unknown {kind} `{name}`{hint}; the choices are: {}", choices.join(", "))
}

/// Splits at the commas outside any brackets, and drops empty items.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0i32;
    text.split(move |character| {
        match character {
            '(' | '[' => depth += 1,
            ')' | ']' => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0
    })
    .map(str::trim)
    .filter(|item| !item.is_empty())
}

/// Reads a file in UTF-8, or in UTF-16 with a byte order mark as PowerShell writes it.
pub fn read(path: &Path) -> Result<String> {
    read_with(path, |bytes| String::from_utf8(bytes.to_vec()).ok())
}

/// Like [`read`], for files such as logs, whose ASCII is all that matters.
pub fn read_leniently(path: &Path) -> Result<String> {
    read_with(path, |bytes| Some(String::from_utf8_lossy(bytes).into_owned()))
}

fn read_with(path: &Path, decode: fn(&[u8]) -> Option<String>) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => decode(rest),
    };
    let text = text.filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("{} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Quotes `word` for a POSIX shell where it needs it.
pub fn shell_word(word: &str) -> String {
    let plain = |character: char| character.is_ascii_alphanumeric() || "-_./,=+:".contains(character);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_split_outside_brackets_only() {
        assert_eq!(split_list("ADD(ne=[1,2],nf=1), MUL,").collect::<Vec<_>>(), ["ADD(ne=[1,2],nf=1)", "MUL"]);
    }

    #[test]
    fn shell_words_keep_quotes_literal() {
        assert_eq!(shell_word("CUDA0"), "CUDA0");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }
}
