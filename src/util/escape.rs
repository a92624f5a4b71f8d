//! Keeps text from a backend, a model or a user as text, in each place where it is shown.

use std::borrow::Cow;

/// What moves a terminal's cursor, reverses the direction of writing, or is illegal in XML.
fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

fn spell_out(text: &str, is_spelt: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&is_spelt) {
        return text.into();
    }
    let spell =
        |character: char| if is_spelt(character) { character.escape_default().to_string() } else { character.into() };
    text.chars().map(spell).collect::<String>().into()
}

/// One line for a terminal or a log, with control characters spelt out as in `\u{1b}`.
pub fn line(text: &str) -> Cow<'_, str> {
    spell_out(text, is_invisible)
}

/// Like [`line`], but line feeds and tabs stay.
pub fn lines(text: &str) -> Cow<'_, str> {
    spell_out(text, |character| is_invisible(character) && !matches!(character, '\n' | '\t'))
}

/// For an element or an attribute, of XML or HTML.
pub fn xml(text: &str) -> String {
    quick_xml::escape::escape(lines(text)).into_owned()
}

/// For a paragraph or a table's cell in GitHub's Markdown.
pub fn markdown(text: &str) -> String {
    // Any of these could start a list or a block of code.
    let after_number =
        text.strip_prefix(|c: char| c.is_ascii_digit()).map(|rest| rest.trim_start_matches(char::is_numeric));
    let is_numbered = after_number
        .and_then(|rest| rest.strip_prefix(['.', ')']))
        .is_some_and(|rest| !rest.starts_with(char::is_numeric));
    let mut escaped = if is_numbered || text.starts_with(['-', '+', '=', ' ']) { "&#8288;" } else { "" }.to_owned();
    let mut before = ' ';
    for character in line(text).chars() {
        match character {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // GitHub makes mentions and links after it has undone escapes. A word joiner breaks them up unseen.
            '@' | '#' => escaped += &format!("\\{character}&#8288;"),
            '/' if before == ':' => escaped += "&#8288;/",
            '.' if before == 'w' => escaped += "&#8288;.",
            '_' if before.is_alphanumeric() => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '!' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
        before = character;
    }
    escaped
}

/// More backticks than `text` has in a row.
fn fence(text: &str, at_least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

/// A fenced block of Markdown, which nothing in `text` can close.
pub fn markdown_block(text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}text\n{}\n{fence}\n", lines(text).trim_end())
}

/// A string literal of standard SQL, on one line.
pub fn sql(text: &str) -> String {
    format!("'{}'", line(text).replace('\'', "''"))
}

/// Apostrophes do not count, so that the guard of [`spreadsheet`] can be told from one that was there.
fn is_formula(text: &str) -> bool {
    let rest = text.trim_start_matches('\'');
    rest.starts_with('\t') || (rest.trim_start().starts_with(['=', '+', '-', '@']) && rest.parse::<f64>().is_err())
}

/// A cell that no spreadsheet takes for a formula. Numbers stay numbers.
pub fn spreadsheet(text: &str) -> Cow<'_, str> {
    let text = lines(text);
    if is_formula(&text) { format!("'{text}").into() } else { text }
}

/// Undoes the guard of [`spreadsheet`].
pub fn from_spreadsheet(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| is_formula(text)).unwrap_or(cell)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_guarded_and_come_back() {
        for text in ["=1+1", "+A1", "-cmd", "@SUM(1)", " =1", "\tx", "'=1", "''-x"] {
            assert_eq!(spreadsheet(text), format!("'{text}"));
            assert_eq!(from_spreadsheet(&spreadsheet(text)), text);
        }
        for text in ["-1.5e-3", "'quoted'", "a=b", "'-1", ""] {
            assert_eq!((spreadsheet(text).as_ref(), from_spreadsheet(text)), (text, text));
        }
    }

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(line("a\x1b[2J\r\n\u{202e}±"), r"a\u{1b}[2J\r\n\u{202e}±");
        assert_eq!(xml("<a b='\0'>\n"), "&lt;a b=&apos;\\u{0}&apos;&gt;\n");
        assert_eq!(sql("');\n.quit"), r"''');\n.quit'");
    }

    #[test]
    fn markdown_has_no_markup_left() {
        assert_eq!(markdown("<b>|[x](y) _a_ MUL_MAT"), r"&lt;b&gt;\|\[x\](y) \_a_ MUL_MAT");
        assert_eq!(markdown("1. a"), "&#8288;1. a");
        assert_eq!(markdown("@all"), r"\@&#8288;all");
        assert_eq!(markdown_block("a\n````\nb"), "`````text\na\n````\nb\n`````\n");
    }
}
