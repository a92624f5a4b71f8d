//! The one table printer, for the console and for Markdown. Cells are plain text, and are escaped here.

use crate::util::escape;

pub struct Table {
    /// The first is the header. All have the same length.
    rows: Vec<Vec<String>>,
    aligns_numbers: bool,
}

impl Table {
    pub fn new(
        header: impl IntoIterator<Item = impl Into<String>>,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let header = header.into_iter().map(Into::into).collect();
        Self { rows: [header].into_iter().chain(rows).collect(), aligns_numbers: false }
    }

    /// On the console, columns of whole numbers end at the right.
    pub fn aligning_numbers(self) -> Self {
        Self { aligns_numbers: true, ..self }
    }

    pub fn without_empty_columns(mut self) -> Self {
        for column in (0..self.rows[0].len()).rev() {
            if self.rows[1..].iter().all(|row| row[column].is_empty()) {
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }

    pub fn console(&self, indent: &str) -> String {
        let measure = |column: usize| {
            let width = self.rows.iter().map(|row| escape::line(&row[column]).chars().count()).max().unwrap_or(0);
            (width, self.aligns_numbers && self.rows[1..].iter().all(|row| row[column].parse::<u64>().is_ok()))
        };
        let columns: Vec<_> = (0..self.rows[0].len()).map(measure).collect();
        let pad = |(cell, &(width, is_number)): (&String, &(usize, bool))| match escape::line(cell) {
            cell if is_number => format!("{cell:>width$}"),
            cell => format!("{cell:width$}"),
        };
        let line = |row: &Vec<String>| {
            format!("{indent}{}\n", row.iter().zip(&columns).map(pad).collect::<Vec<_>>().join("  ").trim_end())
        };
        self.rows.iter().map(line).collect()
    }

    pub fn markdown(&self) -> String {
        let (head, rows) = self.markdown_parts();
        head + &rows.concat()
    }

    /// The header with its rule, and each row, for a caller that may leave rows out.
    pub fn markdown_parts(&self) -> (String, Vec<String>) {
        let line = |row: &Vec<String>| {
            format!("| {} |\n", row.iter().map(|cell| escape::markdown(cell)).collect::<Vec<_>>().join(" | "))
        };
        let head = format!("{}{}|\n", line(&self.rows[0]), "|---".repeat(self.rows[0].len()));
        (head, self.rows[1..].iter().map(line).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_end_at_the_right_and_text_starts_at_the_left() {
        let rows = [["ADD", "7", "a"], ["MUL_MAT", "1200", ""]].map(|row| row.map(String::from).to_vec());
        let table = Table::new(["op", "n", "note"], rows).aligning_numbers();
        assert_eq!(table.console(""), "op          n  note\nADD         7  a\nMUL_MAT  1200\n");
    }
}
