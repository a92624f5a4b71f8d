//! A result's errors by row and column, in characters.

use std::ops::Range;

use crate::tensor::{Shape, row_index};

const MAX_COLUMNS: usize = 64;
const MAX_BANDS: usize = 24;
/// Longer lists of wrong indices are cut.
const MAX_RUNS: usize = 6;

/// In rising order of severity. A cell shows the worst of its elements.
const MARKS: [(char, &str); 8] = [
    ('.', "under a tenth of its allowance"),
    (':', "within its allowance"),
    ('+', "up to 10 times it"),
    ('*', "up to 1000 times it"),
    ('#', "over 1000 times it"),
    ('x', "wrong where only one answer is right"),
    ('I', "Inf"),
    ('N', "NaN"),
];
const FIRST_WRONG_MARK: u8 = 2;

fn mark(got: f64, used: f64) -> u8 {
    match used {
        ..=1.0 => (used > 0.1).into(),
        _ if got.is_nan() => 7,
        _ if got.is_infinite() => 6,
        ..=10.0 => 2,
        ..=1000.0 => 3,
        _ => 4 + u8::from(used.is_infinite()),
    }
}

/// Neighbouring rows that look alike.
struct Band {
    rows: Range<usize>,
    cells: Vec<u8>,
    wrong: usize,
}

fn bands(width: usize, cell_width: usize, marks: &[u8]) -> Vec<Band> {
    let height = (marks.len() / width).div_ceil(MAX_BANDS);
    let mut bands: Vec<Band> = Vec::new();
    for (number, marks) in marks.chunks(width * height).enumerate() {
        let mut cells = vec![0; width.div_ceil(cell_width)];
        for (index, &mark) in marks.iter().enumerate() {
            let cell = &mut cells[index % width / cell_width];
            *cell = mark.max(*cell);
        }
        let rows = number * height..number * height + marks.len() / width;
        let wrong = marks.iter().filter(|mark| **mark >= FIRST_WRONG_MARK).count();
        match bands.last_mut().filter(|last| last.cells == cells) {
            Some(last) => (last.rows.end, last.wrong) = (rows.end, last.wrong + wrong),
            None => bands.push(Band { rows, cells, wrong }),
        }
    }
    bands
}

fn rows_label(shape: Shape, rows: &Range<usize>) -> String {
    let name = |row: usize| match row_index(shape, row) {
        _ if shape[2] * shape[3] == 1 => row.to_string(),
        [i1, i2, i3] => format!("[{i1},{i2},{i3}]"),
    };
    match rows.len() {
        1 => format!("row {}", name(rows.start)),
        _ => format!("rows {} to {}", name(rows.start), name(rows.end - 1)),
    }
}

/// The indices on one axis at which anything is wrong.
fn wrong_indices(is_hit: &[bool]) -> String {
    let hits: Vec<usize> = (0..is_hit.len()).filter(|&index| is_hit[index]).collect();
    if hits.len() == is_hit.len() {
        return format!("all {}", hits.len());
    }
    let gap = hits.get(1).map_or(1, |second| second - hits[0]);
    let list = if gap > 1 && hits.len() > 3 && hits.windows(2).all(|pair| pair[1] - pair[0] == gap) {
        format!("{} to {} in steps of {gap}", hits[0], hits[hits.len() - 1])
    } else {
        let spell = |run: &[usize]| match run {
            [first, .., last] => format!("{first} to {last}"),
            _ => run[0].to_string(),
        };
        let mut runs: Vec<String> = hits.chunk_by(|a, b| a + 1 == *b).take(MAX_RUNS + 1).map(spell).collect();
        runs.get_mut(MAX_RUNS).into_iter().for_each(|cut| "..".clone_into(cut));
        runs.join(", ")
    };
    format!("{list} ({} of {})", hits.len(), is_hit.len())
}

fn axes(shape: Shape, marks: &[u8]) -> impl Iterator<Item = String> {
    let mut is_hit = shape.map(|size| vec![false; size]);
    for index in (0..marks.len()).filter(|&index| marks[index] >= FIRST_WRONG_MARK) {
        let [i1, i2, i3] = row_index(shape, index / shape[0]);
        is_hit.iter_mut().zip([index % shape[0], i1, i2, i3]).for_each(|(axis, position)| axis[position] = true);
    }
    let names = ["columns (axis 0)", "rows (axis 1)", "planes (axis 2)", "batches (axis 3)"];
    let told = names.into_iter().zip(is_hit).filter(|(_, is_hit)| is_hit.len() > 1 && is_hit.contains(&true));
    told.map(|(name, is_hit)| format!("Wrong {name}: {}", wrong_indices(&is_hit)))
}

/// `used` is the share of its allowance that each element of `got` uses.
pub fn draw(shape: Shape, got: &[f64], used: &[f64]) -> Vec<String> {
    let marks: Vec<u8> = got.iter().zip(used).map(|(&got, &used)| mark(got, used)).collect();
    let cell_width = shape[0].div_ceil(MAX_COLUMNS);
    let bands = bands(shape[0], cell_width, &marks);
    let wrong: usize = bands.iter().map(|band| band.wrong).sum();
    let mut lines = vec![match wrong {
        0 => format!("Each element of the result, of shape {shape:?}, is within its allowance."),
        _ => format!("Wrong elements: {wrong} of {}, in a result of shape {shape:?}", got.len()),
    }];
    if wrong < got.len() {
        lines.extend(axes(shape, &marks));
    }

    let labels: Vec<String> = bands.iter().map(|band| rows_label(shape, &band.rows)).collect();
    let margin = labels.iter().map(String::len).fold("column".len(), usize::max);
    let ruler: String = (0..shape[0]).step_by(16 * cell_width).map(|column| format!("{column:<16}")).collect();
    lines.extend([String::new(), format!("{:>margin$}  {ruler}", "column")]);
    for (band, label) in bands.iter().zip(labels) {
        let cells: String = band.cells.iter().map(|&mark| MARKS[usize::from(mark)].0).collect();
        let count = if band.wrong > 0 { format!("{} wrong", band.wrong) } else { String::new() };
        lines.push(format!("{label:>margin$}  {cells}  {count}"));
    }

    let shown = (0u8..).zip(MARKS).filter(|(mark, _)| bands.iter().any(|band| band.cells.contains(mark)));
    let legend: Vec<String> = shown.map(|(_, (sign, meaning))| format!("`{sign}` {meaning}")).collect();
    let across = if cell_width > 1 { format!(", {cell_width} columns wide") } else { String::new() };
    let legend = legend.join(", ").replacen("times it", "times its allowance", 1);
    lines.extend([String::new(), format!("The worst error in each cell{across}: {legend}")]);
    lines
}
