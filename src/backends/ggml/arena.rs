//! The host memory in which graphs are described.
//!
//! ggml-cuda knows a graph again by the address of its first node, and then updates what it captured there instead of
//! capturing afresh. So each load gets an address of its own, or a case's result would depend on its worker's past.

use crate::ggml::api::Tensor;

const UNIT_BYTES: usize = size_of::<u128>();
/// Room for one context. Also the number of loads before an address recurs, by which time ggml-cuda has forgotten it.
const CONTEXT_UNITS: usize = 1 << 16;

pub struct Arena {
    units: Vec<u128>,
    turn: usize,
}

/// Where a context starts.
#[derive(Clone, Copy)]
pub struct Spot(usize);

impl Spot {
    /// For a graph that is only looked at.
    pub const ANY: Self = Self(0);
}

impl Arena {
    pub fn new() -> Self {
        Self { units: vec![0; 3 * CONTEXT_UNITS], turn: 0 }
    }

    pub fn at(&mut self, spot: Spot) -> &mut [u128] {
        &mut self.units[spot.0..][..CONTEXT_UNITS]
    }

    /// Where to build the graph whose first node is `node` at [`Spot::ANY`], for that to get this turn's address.
    pub fn spot_for(&self, node: Tensor) -> Spot {
        let depth = (node.0.addr() - self.units.as_ptr().addr()) / UNIT_BYTES;
        Spot(self.turn + CONTEXT_UNITS - depth)
    }

    pub fn end_turn(&mut self) {
        self.turn = (self.turn + 1) % CONTEXT_UNITS;
    }
}
