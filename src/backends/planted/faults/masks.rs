//! Attention's masks and options.

use super::{Call, Fault, only_if};
use crate::tensor::{row_index, row_number};

const KEYS: usize = 1;
const VALUES: usize = 2;
const MASK: usize = 3;
const SINKS: usize = 4;
const HIDDEN: f64 = f64::NEG_INFINITY;

fn is_all_hidden(cells: &[f64]) -> bool {
    cells.iter().all(|cell| *cell == HIDDEN)
}

fn blind_rows_are_nan(call: &mut Call) -> Option<()> {
    let (mask, ne) = (call.source(MASK)?, call.result.layout.ne);
    let blind: Vec<bool> = call.values(&mask)?.chunks(mask.layout.ne[0]).map(is_all_hidden).collect();
    call.spoil_rows(|number, row| {
        let [_, query, sequence] = row_index(ne, number);
        if blind[row_number(mask.layout.ne, [query, 0, sequence % mask.layout.ne[3]])] {
            row.fill(f64::NAN);
        }
    })
}

/// Tiles are 8 queries by 32 keys.
fn skip_tiles_by_first_query(call: &mut Call) -> Option<()> {
    let (queries, mut skipped) = (call.source(MASK)?.layout.ne[1], Vec::new());
    call.misread_rows(MASK, |number, row| {
        if (number % queries).is_multiple_of(8) {
            skipped = row.chunks(32).map(is_all_hidden).collect();
        }
        row.chunks_mut(32).zip(&skipped).filter(|(_, skipped)| **skipped).for_each(|(tile, _)| tile.fill(HIDDEN));
    })
}

/// Where the keys are split in two, the second part starts one key early, and ends one early.
fn repeat_key_at_split(call: &mut Call) -> Option<()> {
    for position in [KEYS, VALUES] {
        let cache = call.source(position).filter(|cache| cache.layout.ne[1] >= 8192)?;
        let (mut bytes, row, keys) = (call.bytes(&cache)?, cache.layout.row_bytes(), cache.layout.ne[1]);
        for head in bytes.chunks_mut(row * keys) {
            head.copy_within((keys / 2 - 1) * row..keys / 2 * row, (keys - 1) * row);
        }
        call.set_bytes(&cache, &bytes)?;
    }
    Some(())
}

/// Heads past the last power of two get the first heads' base, which is the square of theirs.
fn one_alibi_base(call: &mut Call) -> Option<()> {
    let (ne, max_bias) = (call.result.layout.ne, call.real_param(1));
    only_if(max_bias > 0.0)?;
    call.misread_real_param(1, 2.0 * max_bias)?;
    let steeper = call.preview()?;
    call.spoil(|at, value| if row_index(ne, at / ne[0])[1] >> ne[2].ilog2() > 0 { steeper[at] } else { value })
}

pub const FAULTS: &[Fault] = &[
    Fault::new("finite-mask", "FLASH_ATTN_EXT", "-Inf in the mask is read as -10,000", |call| {
        call.misread(MASK, |cell| cell.max(-10_000.0))
    }),
    Fault::new(
        "blind-query-nan",
        "FLASH_ATTN_EXT",
        "a query that sees no key divides zero by zero",
        blind_rows_are_nan,
    ),
    Fault::new(
        "last-key-off-tile",
        "FLASH_ATTN_EXT",
        "the last key is hidden if it is in a partial tile of 32",
        |call| {
            only_if(!call.source(KEYS)?.layout.ne[1].is_multiple_of(32))?;
            call.misread_rows(MASK, |_, row| row[row.len() - 1] = HIDDEN)
        },
    ),
    Fault::new(
        "one-key-of-8192",
        "FLASH_ATTN_EXT",
        "from 8,192 keys on, one counts twice and one not at all",
        repeat_key_at_split,
    ),
    Fault::new(
        "tile-skipped-by-first-query",
        "FLASH_ATTN_EXT",
        "a tile is skipped if its first query sees none of it",
        skip_tiles_by_first_query,
    ),
    Fault::new("first-sequence-mask", "FLASH_ATTN_EXT", "every sequence gets the first one's mask", |call| {
        let mask = call.source(MASK)?;
        let cells = mask.layout.elements() / mask.layout.ne[3];
        call.edit(&mask, |values| (cells..values.len()).for_each(|at| values[at] = values[at % cells]))
    }),
    Fault::new("softcap-forgets-sinks", "FLASH_ATTN_EXT", "the kernel with a softcap ignores sinks", |call| {
        only_if(call.real_param(2) != 0.0)?;
        call.misread(SINKS, |_| -1e30)
    }),
    Fault::new(
        "one-alibi-base",
        "SOFT_MAX",
        "ALiBi slopes are wrong past the last power of two of heads",
        one_alibi_base,
    ),
    Fault::new("diagonal-off-by-one", "DIAG_MASK_INF", "each query sees one key of the future", |call| {
        call.misread_param(0, call.result.params[0] + 1)
    }),
];
