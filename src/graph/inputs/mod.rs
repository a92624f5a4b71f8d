//! Input bytes, fixed by the case id and the seed alone.
//!
//! Every chunk of rows has a ChaCha stream of its own and only exactly rounded arithmetic is used,
//! so neither the machine nor the thread count changes a byte.

mod distributions;
pub mod indices;
pub mod probes;

use std::sync::Arc;

use rand::{Rng as _, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

pub use distributions::{Distribution, Signal, uniform, unit_interval};

use crate::graph::{Graph, NodeId};
use crate::tensor::{Layout, row_index};

pub type Rng = ChaCha8Rng;

/// Part of the input format: changing it changes every case's bytes.
const CHUNK_ELEMENTS: usize = 1 << 15;

/// The row that a [`Fill`] is asked for.
pub struct Row<'a> {
    pub rng: &'a mut Rng,
    /// Indices on axes 1 to 3.
    pub index: [usize; 3],
    case_key: &'a [u8; 32],
}

impl Row<'_> {
    /// A stream that every input of the case can draw again, for inputs that must fit together.
    pub fn shared_rng(&self, stream: u64) -> Rng {
        let mut rng = Rng::from_seed(*self.case_key);
        rng.set_stream(stream);
        rng
    }
}

type RowWriter = dyn Fn(&mut Row, &mut [f64]) + Send + Sync;

/// How an input is made.
#[derive(Clone)]
pub enum Fill {
    /// Values, row by row, encoded in the tensor's type.
    Values(Arc<RowWriter>),
    /// Random payload bits, which reach every code, for quantised types. Other types take `otherwise`.
    Payload { on_grid: bool, otherwise: Arc<RowWriter> },
}

impl Fill {
    pub fn rows(write: impl Fn(&mut Row, &mut [f64]) + Send + Sync + 'static) -> Self {
        Self::Values(Arc::new(write))
    }

    pub fn uniform(low: f64, high: f64) -> Self {
        Self::rows(move |row, values| uniform(row.rng, low, high, values))
    }

    /// This fill's values, after `change` has gone over each row.
    pub fn then(self, change: impl Fn(&mut Row, &mut [f64]) + Send + Sync + 'static) -> Self {
        let (Self::Values(write) | Self::Payload { otherwise: write, .. }) = self;
        Self::rows(move |row, values| {
            write(row, values);
            change(row, values);
        })
    }

    /// Weights in [-1, 1], centred on zero.
    pub fn weights() -> Self {
        Self::Payload { on_grid: false, otherwise: Arc::new(|row, values| uniform(row.rng, -1.0, 1.0, values)) }
    }

    fn write(&self, layout: &Layout, first_row: usize, case_key: &[u8; 32], rng: &mut Rng, bytes: &mut [u8]) {
        match (self, layout.ty.block_format()) {
            (Self::Payload { on_grid, .. }, Some(format)) => {
                rng.fill_bytes(bytes);
                format.set_block_scales(bytes, || {
                    let mut size = || if *on_grid { 1.0 } else { 0.5 + unit_interval(rng) / 2.0 };
                    let (scale, minimum) = (size(), size());
                    // Quantisers give formats without a minimum scales of both signs.
                    let negative = !format.has_minimum() && rng.next_u32() & 1 == 1;
                    (if negative { -scale } else { scale }, minimum)
                });
            }
            (Self::Values(write) | Self::Payload { otherwise: write, .. }, _) => {
                let mut values = vec![0.0; layout.ne[0]];
                for (row, bytes) in (first_row..).zip(bytes.chunks_exact_mut(layout.row_bytes())) {
                    write(&mut Row { rng, index: row_index(layout.ne, row), case_key }, &mut values);
                    layout.ty.encode(&values, bytes);
                }
            }
        }
    }
}

/// The bytes of a graph's inputs, by node. Other nodes have none.
pub struct Inputs(pub Vec<Vec<u8>>);

impl Inputs {
    pub fn generate(graph: &Graph, case_id: &str, seed: u64) -> Self {
        let case_key: [u8; 32] = Sha256::new().chain_update(case_id).chain_update(seed.to_le_bytes()).finalize().into();
        let mut tensors = vec![Vec::new(); graph.nodes.len()];
        for (ordinal, (node, input)) in (0u64..).zip(graph.inputs()) {
            if let Some((_, tensor)) = graph.stored.as_ref().filter(|(stored, _)| *stored == node) {
                tensors[node] = tensor.bytes().into_owned();
                continue;
            }
            let key = Sha256::new().chain_update(case_key).chain_update(ordinal.to_le_bytes()).finalize().into();
            let layout = graph.layout(node);
            let rows = CHUNK_ELEMENTS.div_ceil(layout.ne[0]);
            tensors[node] = vec![0; layout.end()];
            tensors[node].par_chunks_mut(rows * layout.row_bytes()).enumerate().for_each(|(chunk, bytes)| {
                let mut rng = Rng::from_seed(key);
                rng.set_stream(chunk as u64);
                input.fill.write(&layout, chunk * rows, &case_key, &mut rng, bytes);
            });
        }
        Self(tensors)
    }

    pub fn bytes(&self, node: NodeId) -> &[u8] {
        &self.0[node]
    }
}
