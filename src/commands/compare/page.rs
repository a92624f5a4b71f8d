//! A report's text, for the console or as Markdown.

use crate::util::escape;

/// How a comparison, or what `inspect` found, is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Layout {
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
    /// The first row is the header.
    Table(Vec<Vec<String>>),
    Verbatim(String),
}

/// Takes plain text, and escapes it for each layout.
#[derive(Default)]
pub struct Page(Vec<Block>);

impl Page {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.0.push(Block::Heading(text.into()));
    }

    pub fn item(&mut self, text: impl Into<String>) {
        self.0.push(Block::Item(text.into()));
    }

    /// Nothing is added without rows. Columns without content are left out.
    pub fn table(&mut self, header: &[&str], rows: Vec<Vec<String>>) {
        let used: Vec<usize> = (0..header.len()).filter(|&at| rows.iter().any(|row| !row[at].is_empty())).collect();
        let header = used.iter().map(|&at| header[at].to_owned()).collect();
        let body = rows.iter().map(|row| used.iter().map(|&at| row[at].clone()).collect());
        if !rows.is_empty() {
            self.0.push(Block::Table([header].into_iter().chain(body).collect()));
        }
    }

    /// Lines that keep their indentation.
    pub fn verbatim(&mut self, text: impl Into<String>) {
        self.0.extend(Some(text.into()).filter(|text| !text.is_empty()).map(Block::Verbatim));
    }

    pub fn console(&self) -> String {
        let text = |block: &Block| match block {
            Block::Heading(text) => format!("\n{}\n", escape::line(text)),
            Block::Item(text) => format!("  {}\n", escape::line(text)),
            Block::Table(rows) => aligned(rows),
            Block::Verbatim(text) => format!("{}\n", escape::lines(text).trim_end()),
        };
        self.0.iter().map(text).collect::<String>().trim_start_matches('\n').to_owned()
    }

    pub fn markdown(&self) -> String {
        let line = |row: &Vec<String>| {
            format!("| {} |\n", row.iter().map(|cell| escape::markdown(cell)).collect::<Vec<_>>().join(" | "))
        };
        let text = |block: &Block| match block {
            Block::Heading(text) => format!("\n### {}\n\n", escape::markdown(text)),
            Block::Item(text) => format!("- {}\n", escape::markdown(text)),
            Block::Table(rows) => {
                let body: String = rows[1..].iter().map(line).collect();
                format!("\n{}{}|\n{body}\n", line(&rows[0]), "|---".repeat(rows[0].len()))
            }
            Block::Verbatim(text) => format!("\n{}\n", escape::markdown_block(text)),
        };
        self.0.iter().map(text).collect::<String>().replace("\n\n\n", "\n\n").trim_start().to_owned()
    }
}

fn aligned(rows: &[Vec<String>]) -> String {
    let width = |at: usize| rows.iter().map(|row| escape::line(&row[at]).chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {:width$}", escape::line(cell)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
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
    fn text_stays_text_in_both_layouts() {
        let mut page = Page::default();
        page.heading("<b>\x1b");
        page.table(&["op", "unused", "cases"], vec![vec!["a|bc".to_owned(), String::new(), "1".to_owned()]]);
        assert_eq!(page.console(), "<b>\\u{1b}\n  op    cases\n  a|bc  1\n");
        assert_eq!(page.markdown(), "### &lt;b&gt;\\\\u{1b}\n\n| op | cases |\n|---|---|\n| a\\|bc | 1 |\n\n");
    }
}
