//! Tables of cases as spreadsheets, shells and logs leave them: any delimiter, a title above, empty rows between.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use csv_core::ReadFieldResult;
use regex::Regex;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many lines are tried as a table's first.
const SNIFFED_LINES: usize = 50;
/// No spreadsheet has more.
const MAX_COLUMNS: usize = 1 << 14;

/// A text from the first line of its table on.
pub struct Table<'a> {
    text: &'a str,
    lines_before: usize,
    pub delimiter: u8,
}

/// A header's cell as we would spell it.
pub fn column_name(cell: &str) -> String {
    bare(cell).to_lowercase().replace([' ', '-'], "_")
}

/// A cell without its padding.
pub fn bare(cell: &str) -> &str {
    cell.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}').trim_matches('"')
}

/// The columns of the op and its parameters, if `cells` are a header.
pub fn case_columns(cells: &[String]) -> Option<(usize, usize)> {
    // A log puts its time before the first cell.
    let column = |name: &str| cells.iter().position(|cell| column_name(cell).ends_with(name));
    // Other columns may hold a `=`, as those of a variant in a matrix do.
    let is_name = |column: &usize| !cells[*column].contains('=');
    column("op_name").filter(is_name).zip(column("op_params").filter(is_name))
}

/// The byte at which a row first passes [`MAX_COLUMNS`]. It keeps no cell, since the `csv` crate holds a whole row.
fn first_excess_cell(text: &str, delimiter: u8) -> Option<usize> {
    let (mut reader, mut scratch) = (csv_core::ReaderBuilder::new().delimiter(delimiter).build(), [0; 1024]);
    let (mut position, mut cells) = (0, 0);
    while cells < MAX_COLUMNS {
        let (result, read, _) = reader.read_field(&text.as_bytes()[position..], &mut scratch);
        position += read;
        match result {
            ReadFieldResult::Field { record_end } => cells = if record_end { 0 } else { cells + 1 },
            ReadFieldResult::End => return None,
            ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
        }
    }
    Some(position)
}

impl<'a> Table<'a> {
    /// The table whose first row is a header with `op_name` and `op_params`.
    pub fn headed(text: &'a str) -> Result<Option<Self>> {
        static HEADER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?mi)^.*op[_ -]params.*$").expect("the pattern is valid"));
        let lines = HEADER.find_iter(text).map(|line| line.as_str());
        Self::starting_among(text, lines, |cells| case_columns(cells).is_some())
    }

    /// The table that starts at the first of `lines`, which are slices of `text`, whose cells suit `is_first`.
    pub fn starting_among(
        text: &'a str,
        lines: impl Iterator<Item = &'a str>,
        is_first: impl Fn(&[String]) -> bool,
    ) -> Result<Option<Self>> {
        let table = lines.take(SNIFFED_LINES).find_map(|line| {
            let suits = |&delimiter: &u8| {
                let alone = Self { text: line, lines_before: 0, delimiter };
                // A line that is too wide is taken, to be refused below.
                first_excess_cell(line, delimiter).is_some()
                    || alone.rows().next().is_some_and(|(_, cells)| is_first(&cells))
            };
            let delimiter = DELIMITERS.into_iter().find(suits)?;
            let (before, text) = text.split_at(line.as_ptr() as usize - text.as_ptr() as usize);
            Some(Self { text, lines_before: before.matches('\n').count(), delimiter })
        });
        if let Some(Self { text, lines_before, delimiter }) = table
            && let Some(byte) = first_excess_cell(text, delimiter)
        {
            let line = lines_before + 1 + text[..byte].matches('\n').count();
            bail!("line {line}: the row has more cells than the limit of {MAX_COLUMNS}");
        }
        Ok(table)
    }

    /// Each row with its line in the whole text. Empty rows, rules and comments are left out.
    pub fn rows(&self) -> impl Iterator<Item = (usize, Vec<String>)> + use<'a> {
        let Self { text, lines_before, delimiter } = *self;
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
        let is_filler = |cell: &str| bare(cell).chars().all(|character| "-:` ".contains(character));
        let has_content =
            move |record: &csv::StringRecord| !record.iter().all(is_filler) && !bare(&record[0]).starts_with('#');
        reader.into_records().flatten().filter(has_content).map(move |record| {
            // A record's position is that of the blank lines before it.
            let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
            let blank = text.as_bytes()[byte..].iter().take_while(|byte| **byte == b'\n').count();
            (lines_before + line + blank, record.iter().map(str::to_owned).collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_with_too_many_cells_is_refused_before_it_is_read() {
        let (most, header) = (",".repeat(MAX_COLUMNS - 1), "title\nop_name,op_params");
        for row in [format!("a{most}"), format!("a,\"{most}{most}\"")] {
            assert_eq!(Table::headed(&format!("{header}\n{row}\n{row}")).unwrap().unwrap().rows().count(), 3);
        }
        for (text, line) in [
            (format!("{header}{most}"), 2),
            (format!("{header}\n\na{most},"), 4),
            (format!("{header}\n{}", "\"\n\",".repeat(MAX_COLUMNS + 1)), 3 + MAX_COLUMNS),
            (format!("{header}\n{}", ",".repeat(20_000_000)), 3),
        ] {
            let error = Table::headed(&text).err().unwrap().to_string();
            assert_eq!(error, format!("line {line}: the row has more cells than the limit of 16384"));
        }
        let headless = format!("a;{}", most.replace(',', ";a"));
        assert!(Table::starting_among(&headless, headless.lines(), |_| false).is_err());
    }
}
