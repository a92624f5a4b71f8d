//! A report's text, for the console or as Markdown.

use super::Table;
use crate::util::{escape, redact};

/// How a comparison, or what `inspect` found, is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum PageFormat {
    #[default]
    Console,
    /// The rows alone; the rest goes to standard error
    Csv,
    /// The console's text, to paste into a pull request
    #[value(alias = "md")]
    Markdown,
    /// Everything, with every library's hash
    Json,
}

enum Block {
    Heading(String),
    Item(String),
    Table(Table),
    Verbatim(String),
}

/// Takes plain text, keeps the user's name and secrets out of it, and escapes it for each format.
#[derive(Default)]
pub struct Page(Vec<Block>);

impl Page {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.0.push(Block::Heading(redact::text(&text.into()).into()));
    }

    pub fn item(&mut self, text: impl Into<String>) {
        self.0.push(Block::Item(redact::text(&text.into()).into()));
    }

    /// Nothing is added without rows. Columns without content are left out.
    pub fn table(&mut self, header: &[&str], rows: Vec<Vec<String>>) {
        let hide = |row: &Vec<String>| row.iter().map(|cell| redact::text(cell).into()).collect();
        if !rows.is_empty() {
            self.0
                .push(Block::Table(Table::new(header.iter().copied(), rows.iter().map(hide)).without_empty_columns()));
        }
    }

    /// Lines that keep their indentation.
    pub fn verbatim(&mut self, text: impl Into<String>) {
        let text = text.into();
        self.0.extend((!text.is_empty()).then(|| Block::Verbatim(redact::text(&text).into())));
    }

    pub fn console(&self) -> String {
        let text = |block: &Block| match block {
            Block::Heading(text) => format!("\n{}\n", escape::line(text)),
            Block::Item(text) => format!("  {}\n", escape::line(text)),
            Block::Table(table) => table.console("  "),
            Block::Verbatim(text) => format!("{}\n", escape::lines(text).trim_end()),
        };
        self.0.iter().map(text).collect::<String>().trim_start_matches('\n').to_owned()
    }

    pub fn markdown(&self) -> String {
        let text = |block: &Block| match block {
            Block::Heading(text) => format!("\n### {}\n\n", escape::markdown(text)),
            Block::Item(text) => format!("- {}\n", escape::markdown(text)),
            Block::Table(table) => format!("\n{}\n", table.markdown()),
            Block::Verbatim(text) => format!("\n{}\n", escape::markdown_block(text)),
        };
        self.0.iter().map(text).collect::<String>().replace("\n\n\n", "\n\n").trim_start().to_owned()
    }
}

/// The first `most` of `items`, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut items = items.into_iter();
    let listed: Vec<String> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_both_formats() {
        let mut page = Page::default();
        page.heading("<b>\x1b");
        page.table(&["op", "unused", "cases"], vec![vec!["a|bc".to_owned(), String::new(), "1".to_owned()]]);
        assert_eq!(page.console(), "<b>\\u{1b}\n  op    cases\n  a|bc  1\n");
        assert_eq!(page.markdown(), "### &lt;b&gt;\\\\u{1b}\n\n| op | cases |\n|---|---|\n| a\\|bc | 1 |\n\n");
    }
}
