//! Finds the case ids in a file that is not TOML: a table, a console log, or a list written by hand.

use std::sync::LazyLock;

use regex::Regex;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far into a file without a header its first row is looked for.
const SNIFFED_LINES: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Table,
    Log,
    List,
}

/// What stands for a case, whether or not it is one.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub line: usize,
    pub id: String,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Also where a paste has lost or spelt out the escape character.
static COLOUR: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\x1b\[[0-9;?]*[A-Za-z]|(?:\^\[|␛|\\033|\\x1b|\\u001b|\x{fffd})?\[[0-9;]*m"));

/// An id, perhaps cut short. `ASSERT(a==b)` is none.
static ID: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?-u:\b)[A-Z][A-Z0-9_]*\([A-Za-z0-9_]+=[^=()\n][^()\n"']*\)?"#));

/// What only a program writes: a result after an id, a verdict or a time before it, or upstream's headings.
static LOGGED: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?mx)^[^\#\n]*(?:
            \)(?:: | \ on\ [[:alpha:]])
            | (?:FAIL|CRASH|TIMEOUT|RANGE|test|[0-9]:[0-9]{2}[^\ \n]*)\ +[A-Z][A-Z0-9_]*\(
            | Failing\ tests: | Backend\ [0-9]+/[0-9]+: )",
    )
});

pub fn entries(text: &str) -> (Kind, Vec<Entry>) {
    let text = COLOUR.replace_all(text, "");
    if let Some(entries) = table(&text) {
        return (Kind::Table, entries);
    }
    let lines = (1..).zip(text.lines());
    if LOGGED.is_match(&text) {
        let ids = lines.flat_map(|(line, text)| ID.find_iter(text).map(move |id| (line, id.as_str())));
        return (Kind::Log, ids.map(|(line, id)| Entry { line, id: id.to_owned() }).collect());
    }
    let is_padding = |character: char| character.is_whitespace() || "\"'`,;“”‘’\u{feff}\u{200b}".contains(character);
    let ids = lines.map(|(line, text)| (line, text.split('#').next().unwrap_or_default().trim_matches(is_padding)));
    (Kind::List, ids.filter(|(_, id)| !id.is_empty()).map(|(line, id)| Entry { line, id: id.to_owned() }).collect())
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn cells(line: &str, delimiter: u8) -> Vec<String> {
    rows(line, delimiter).next().map(|(_, cells)| cells).unwrap_or_default()
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, Vec<String>)> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    reader.into_records().flatten().map(move |record| {
        // A record's position is that of the blank lines before it.
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        let blank = text.as_bytes()[byte..].iter().take_while(|byte| **byte == b'\n').count();
        (line + blank, record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect())
    })
}

/// The columns of the op and its parameters, if `cells` name them.
fn header(cells: &[String]) -> Option<(usize, usize)> {
    // A log puts its time before the first cell.
    let column =
        |name: &str| cells.iter().position(|cell| cell.to_lowercase().replace([' ', '-'], "_").ends_with(name));
    column("op_name").zip(column("op_params"))
}

/// The same, for rows that were cut out of a table.
fn unnamed_columns(cells: &[String]) -> Option<(usize, usize)> {
    let is_params = |cell: &str| cell.split_once('=').is_some_and(|(name, _)| is_name(name)) && cell.contains(',');
    let is_op = |cell: &str| is_name(cell) && !cell.bytes().any(|byte| byte.is_ascii_lowercase());
    cells.windows(2).position(|pair| is_op(&pair[0]) && is_params(&pair[1])).map(|op| (op, op + 1))
}

fn table(text: &str) -> Option<Vec<Entry>> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| regex(r"(?mi)^.*op[_ -]params.*$"));
    let find = |line: &str, columns: fn(&[String]) -> Option<(usize, usize)>| {
        let start = line.as_ptr() as usize - text.as_ptr() as usize;
        DELIMITERS.into_iter().find_map(|delimiter| Some((start, delimiter, columns(&cells(line, delimiter))?)))
    };
    let headed = HEADER.find_iter(text).take(SNIFFED_LINES).find_map(|line| find(line.as_str(), header));
    let (start, delimiter, mut columns) =
        headed.or_else(|| text.lines().take(SNIFFED_LINES).find_map(|line| find(line, unnamed_columns)))?;

    let (skipped, mut entries) = (text[..start].matches('\n').count(), Vec::new());
    for (line, mut cells) in rows(&text[start..], delimiter) {
        let is_filler = |cell: &String| cell.chars().all(|character| "-: ".contains(character));
        if cells.iter().all(is_filler) || cells[0].starts_with('#') {
            continue;
        }
        // Tables that were joined have a header each.
        if let Some(named) = cells.iter().all(|cell| !cell.contains('=')).then(|| header(&cells)).flatten() {
            columns = named;
            continue;
        }
        let id = match (cells.get(columns.0), cells.get(columns.1)) {
            (Some(op), Some(params)) if is_name(op) && params.contains('=') && !spills(&cells, columns.1) => {
                format!("{op}({params})")
            }
            _ => {
                cells.retain(|cell| !cell.is_empty());
                cells.join(",")
            }
        };
        entries.push(Entry { line: skipped + line, id });
    }
    Some(entries)
}

/// Whether parameters that lost their quotes have run on into the next cell. The first alone would be another case.
fn spills(cells: &[String], params: usize) -> bool {
    let continues = |next: &String| next.split_once('=').is_some_and(|(name, _)| is_name(name));
    !cells[params].contains(',') && cells.get(params + 1).is_some_and(continues)
}
