//! The bytes of a grown input, made from its tile a stretch at a time.

use std::borrow::Cow;

use anyhow::Result;

use crate::graph::inputs::Inputs;
use crate::graph::{Graph, NodeId, Tiling};
use crate::ops::lookups;
use crate::tensor::Operand;

pub struct Repeated<'a> {
    tile: Cow<'a, [u8]>,
    tiling: Tiling,
}

impl<'a> Repeated<'a> {
    pub fn input(tile: &Graph, whole: &Graph, inputs: &'a Inputs, node: NodeId) -> Result<Self> {
        let layout = whole.layout(node);
        let plain = Self { tile: inputs.bytes(node).into(), tiling: Tiling::between(&tile.layout(node), &layout)? };
        let Some(lookup) = lookups::grown(tile, whole).into_iter().find(|lookup| lookup.indices == node) else {
            return Ok(plain);
        };

        // Any whole number of periods further, a table has the same data. So the indices are spread over all of it,
        // starting at its end. Where they repeat as often as the table, each of its tiles is reached once by each.
        let mut bytes = plain.to_vec();
        let mut indices = Operand::stored(&layout, &bytes).values().into_owned();
        let (Tiling { slabs, count, .. }, tables) = (plain.tiling, lookup.count);
        let piece = indices.len() / slabs / count;
        for (position, index) in indices.iter_mut().enumerate() {
            let (own_tile, twin) = (position / piece % count, position / piece / count * piece + position % piece);
            // Every other one stays near the end, where offsets are largest.
            let back = if twin % 2 == 0 { twin % 3 } else { twin * tables / (piece * slabs) };
            *index += (lookup.period * (tables - 1 - (own_tile + back) % tables)) as f64;
        }
        layout.ty.encode(&indices, &mut bytes);
        Ok(Self { tile: bytes.into(), tiling: Tiling::between(&layout, &layout)? })
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.tiling.bytes()];
        self.fill(0, &mut bytes);
        bytes
    }

    pub fn fill(&self, offset: usize, mut part: &mut [u8]) {
        for run in self.tiling.runs(&self.tile, offset, part.len()) {
            part.split_off_mut(..run.len()).expect("the runs add up to the part").copy_from_slice(run);
        }
    }

    /// The number of bytes in which `part` differs from what belongs at `offset`.
    pub fn differences(&self, offset: usize, mut part: &[u8]) -> usize {
        let runs = self.tiling.runs(&self.tile, offset, part.len());
        let count = |run: &[u8]| {
            let found = part.split_off(..run.len()).expect("the runs add up to the part");
            if found == run { 0 } else { found.iter().zip(run).filter(|(found, wanted)| found != wanted).count() }
        };
        runs.map(count).sum()
    }
}
