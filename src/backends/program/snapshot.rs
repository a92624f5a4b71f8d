//! Saves some of a program's memory, to put it back later.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use super::{Call, Span};

/// The allocator gives one address to many tensors in turn, and each byte is saved only once.
#[derive(Default)]
pub struct Snapshot {
    saved: Vec<(Vec<Span>, Vec<u8>)>,
    /// By buffer.
    covered: BTreeMap<usize, Covered>,
}

/// Ranges that neither overlap nor touch: the end of each by its start.
#[derive(Default)]
struct Covered(BTreeMap<usize, usize>);

impl Covered {
    /// Returns the parts that are new.
    fn add(&mut self, range: Range<usize>) -> Vec<Range<usize>> {
        let met = self.0.range(..=range.end).rev().take_while(|(_, end)| **end >= range.start);
        let met: Vec<_> = met.map(|(start, end)| *start..*end).collect();
        let (mut new, mut joined) = (Vec::new(), range.start..range.start);
        for old in met.into_iter().rev() {
            self.0.remove(&old.start);
            new.push(joined.end..old.start);
            joined = joined.start.min(old.start)..old.end;
        }
        new.push(joined.end..range.end);
        self.0.insert(joined.start, joined.end.max(range.end));
        new.retain(|part| !part.is_empty());
        new
    }
}

impl Snapshot {
    pub fn of<'a>(call: &mut Call, spans: impl IntoIterator<Item = &'a Vec<Span>>) -> Result<Self> {
        let mut snapshot = Self::default();
        spans.into_iter().try_for_each(|spans| snapshot.add(call, spans))?;
        Ok(snapshot)
    }

    /// Saves those bytes of `spans` that are not saved yet.
    pub fn add(&mut self, call: &mut Call, spans: &[Span]) -> Result<()> {
        for spans in spans.chunk_by(|a, b| a.owner == b.owner) {
            let (owner, tensor) = (spans[0].owner, &call.graph.tensors[spans[0].owner]);
            let (covered, base) = (self.covered.entry(tensor.buffer).or_default(), tensor.address);
            let parts = spans.iter().flat_map(|span| covered.add(base + span.offset..base + span.offset + span.len));
            let new: Vec<_> = parts.map(|part| Span { owner, offset: part.start - base, len: part.len() }).collect();
            if !new.is_empty() {
                let bytes = call.read(&new)?;
                self.saved.push((new, bytes));
            }
        }
        Ok(())
    }

    pub fn restore(&self, call: &mut Call) -> Result<()> {
        self.saved.iter().try_for_each(|(spans, bytes)| call.write(spans.clone(), bytes.clone()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Covered;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_byte_is_new_once(ranges in prop::collection::vec((0..40usize, 1..12usize), 1..10)) {
            let (mut covered, mut seen) = (Covered::default(), [false; 52]);
            for (start, len) in ranges {
                let expected: Vec<_> = (start..start + len).filter(|&at| !std::mem::replace(&mut seen[at], true)).collect();
                prop_assert_eq!(covered.add(start..start + len).into_iter().flatten().collect::<Vec<_>>(), expected);
            }
        }
    }
}
