//! The inputs of attention that reads few of its keys: masks that keep `n_kv_max`, and lists of a cache's rows.

use crate::graph::inputs::{Fill, indices};

/// Hides keys at random, until each query sees no more than `most`. Some see a few less. 0 sets no limit.
pub fn limited(mask: Fill, most: usize) -> Fill {
    if most == 0 {
        return mask;
    }
    mask.then(move |row, values| {
        let mut visible: Vec<usize> = (0..values.len()).filter(|&key| values[key].is_finite()).collect();
        let kept = most - (row.index[0] % 8).min(most - 1);
        while visible.len() > kept {
            values[visible.swap_remove(indices::below(row.rng, visible.len()))] = f64::NEG_INFINITY;
        }
    })
}

/// The rows of a cache that each sequence attends to. The rest of its list is padding.
#[derive(Clone, Copy)]
pub struct Lists {
    pub cells: usize,
    pub len: usize,
}

impl Lists {
    /// Later lists are longer, so that the mask of an earlier sequence hides their padding too.
    fn used(self, sequence: usize) -> usize {
        (self.len - self.len / 3 / (sequence + 1)).min(self.cells)
    }

    pub fn rows(self) -> Fill {
        Fill::rows(move |row, values| {
            values.fill(-1.0);
            indices::draw_distinct(row.rng, self.cells, &mut values[..self.used(row.index[0])]);
        })
    }

    /// Hides the padding.
    pub fn mask(self, mask: Fill) -> Fill {
        mask.then(move |row, values| {
            let saw_any = values.iter().any(|value| value.is_finite());
            values[self.used(row.index[2])..].fill(f64::NEG_INFINITY);
            if saw_any && values.iter().all(|value| value.is_infinite()) {
                values[0] = 0.0;
            }
        })
    }
}
