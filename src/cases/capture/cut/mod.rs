//! Cuts a graph with its data down, as far as a test accepts.

mod axes;
mod part;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::Result;

use super::draft::Draft;
use super::indices;
use crate::graph::Graph;
use crate::graph::inputs::Inputs;
use crate::ops;
use axes::Dimension;
use part::{Strides, part};

/// Says whether a smaller graph still has the fault. An error ends the search.
pub type Test<'a> = &'a mut dyn FnMut(&Graph, &Inputs) -> Result<bool>;

struct Search<'a> {
    test: Test<'a>,
    best: Draft<'a>,
    strides: Strides,
}

/// The last graph that `test` accepts is the smallest. Each is one that the ops' references are defined for.
pub fn cut_down(graph: &Graph, inputs: &Inputs, test: &mut dyn FnMut(&Graph, &Inputs) -> Result<bool>) -> Result<()> {
    let mut search = Search { test, best: Draft::of(graph, inputs), strides: Strides::Packed };
    let has_views = (0..graph.nodes.len()).any(|node| search.best.input_under(node).is_some_and(|input| input != node));
    if has_views && !search.accepts(part(&search.best, &[], Strides::Packed))? {
        search.strides = Strides::Kept;
    }
    // A cut of one dimension may allow another.
    while search.drop_unused_rows()? | search.cut_each_dimension()? {}
    Ok(())
}

impl<'a> Search<'a> {
    fn accepts(&mut self, draft: Result<Draft<'a>>) -> Result<bool> {
        let Ok(draft) = draft else { return Ok(false) };
        let Ok(graph) = ops::read_graph(&draft.graph) else { return Ok(false) };
        if indices::check(&graph, |node| &draft.bytes[node]).is_err()
            || !(self.test)(&graph, &Inputs(draft.bytes.iter().map(|bytes| bytes.to_vec()).collect()))?
        {
            return Ok(false);
        }
        self.best = draft;
        Ok(true)
    }

    /// Those of tables, such as the experts that no token is routed to.
    fn drop_unused_rows(&mut self) -> Result<bool> {
        let mut draft = self.best.clone();
        for node in 0..draft.bytes.len() {
            indices::keep_used_rows(&mut draft, node)?;
        }
        let (draft, size) = (draft.tidied(), |draft: &Draft| draft.input_bytes().map(<[u8]>::len).sum::<usize>());
        Ok(size(&draft) < size(&self.best) && self.accepts(Ok(draft))?)
    }

    fn cut_each_dimension(&mut self) -> Result<bool> {
        let whole = self.best.clone();
        let (dimensions, mut kept) = (axes::dimensions(&whole), Vec::new());
        for dimension in &dimensions {
            let range = narrow(dimension, |range| {
                let kept = [&kept[..], &[(dimension, range)]].concat();
                self.accepts(part(&whole, &kept, self.strides))
            })?;
            kept.push((dimension, range));
        }
        Ok(kept.iter().any(|(dimension, range)| range.len() < dimension.size))
    }
}

/// Takes powers of two off either end, the largest first, so that a fault at a vector's or a tile's edge survives.
fn narrow(dimension: &Dimension, mut accepts: impl FnMut(Range<usize>) -> Result<bool>) -> Result<Range<usize>> {
    let (&Dimension { size, unit, .. }, mut kept) = (dimension, 0..dimension.size);
    // Most faults show anywhere, and small graphs are quick to try.
    for short in [unit, 64 * unit].into_iter().filter(|short| *short < size) {
        if accepts(0..short)? {
            kept.end = short;
            break;
        }
    }
    let mut step = unit * (kept.len() / unit).next_power_of_two();
    while step >= unit {
        let Range { start, end } = kept;
        if step < kept.len() && accepts(start..end - step)? {
            kept.end -= step;
        } else if step < kept.len() && accepts(start + step..end)? {
            kept.start += step;
        } else {
            step /= 2;
        }
    }
    Ok(kept)
}
