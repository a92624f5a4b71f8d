//! Puts MUL_MAT and the two paths of MUL_MAT_ID on the stream.

use anyhow::Result;

use super::blas::{Blas, Gemm};
use super::driver::{Address, Buffer, Gpu, Grid, Tensor};
use super::plan::{Format, Method};
use super::routing::Routing;
use crate::tensor::Layout;

/// The shape of a thread block of `single_token` in kernels/products.cu.
const SINGLE_TOKEN_THREADS: usize = 128;
const SINGLE_TOKEN_ROWS: usize = 16;

/// Of an f32 or an i32.
const WORD: usize = 4;

/// A node in the device's memory.
#[derive(Clone, Copy)]
pub struct Placed {
    pub storage: Address,
    pub layout: Layout,
}

impl Placed {
    pub fn tensor(&self) -> Tensor {
        Tensor::new(self.storage, &self.layout)
    }
}

/// The sizes of the scratch buffers that `method` needs, in the order in which it takes them.
pub fn scratch_bytes(method: &Method, sources: &[Placed], result: &Placed) -> Vec<usize> {
    match method {
        Method::Dense(format) => sources.iter().map(|source| source.layout.elements() * format.bytes()).collect(),
        Method::Sorted => {
            let ([k, m, ..], rows) = (sources[0].layout.ne, result.layout.rows());
            [k * m, k * rows, m * rows, rows, rows].map(|words| words * WORD).to_vec()
        }
        _ => Vec::new(),
    }
}

pub struct Product<'a> {
    pub gpu: &'a Gpu,
    pub blas: &'a Blas,
    /// The weights, the activations, and for MUL_MAT_ID the ids.
    pub sources: &'a [Placed],
    /// Dense, and f32.
    pub result: Address,
    pub scratch: &'a [Buffer],
}

impl Product<'_> {
    /// Decodes `rows` rows of `source` into `dense`: those that `picks` lists, or the first ones if it is null.
    fn unpack(&self, source: &Placed, picks: Address, rows: usize, dense: Address, format: Format) -> Result<()> {
        let Layout { ty, ne, .. } = source.layout;
        // A thread decodes 8 or more weights of a block.
        let grid = Grid::over(rows * ne[0] / ty.block_len().min(8));
        // SAFETY: these are the parameters of `unpack_*`.
        unsafe { self.gpu.launch(&format!("unpack_{ty}"), grid, &[&source.tensor(), &picks, &rows, &dense, &format]) }
    }

    pub fn dense(&self, format: Format) -> Result<()> {
        for (source, dense) in self.sources.iter().zip(self.scratch) {
            self.unpack(source, Address::NULL, source.layout.rows(), dense.start(), format)?;
        }
        let ([k, m, batch, samples], [_, n, channels, all_samples]) =
            (self.sources[0].layout.ne, self.sources[1].layout.ne);
        (0..all_samples).try_for_each(|sample| {
            let shared = sample / (all_samples / samples);
            self.blas.multiply(&Gemm {
                weights: self.scratch[0].start().plus(shared * batch * m * k * format.bytes()),
                activations: self.scratch[1].start().plus(sample * channels * n * k * format.bytes()),
                format,
                result: self.result.plus(sample * channels * n * m * WORD),
                m,
                // Matrices of activations that share their weights are consecutive, so they count as one.
                n: n * (channels / batch),
                k,
                batch,
            })
        })
    }

    pub fn single_token(&self) -> Result<()> {
        let [experts, activations, ids] = [0, 1, 2].map(|source| self.sources[source].tensor());
        let (Layout { ty, ne: [_, m, ..], .. }, used) = (self.sources[0].layout, self.sources[2].layout.ne[0]);
        let grid = Grid { blocks: [m.div_ceil(SINGLE_TOKEN_ROWS), used], threads: SINGLE_TOKEN_THREADS };
        // SAFETY: these are the parameters of `single_token_*`.
        unsafe { self.gpu.launch(&format!("single_token_{ty}"), grid, &[&experts, &activations, &ids, &self.result]) }
    }

    /// Waits for the device, since the host sorts the ids.
    pub fn sorted(&self) -> Result<()> {
        let [experts, activations, ids] = [0, 1, 2].map(|source| &self.sources[source]);
        let [weights, gathered, products, picks, positions] = [0, 1, 2, 3, 4].map(|index| self.scratch[index].start());
        let [k, m, count, _] = experts.layout.ne;

        let bytes = ids.layout.gather(&self.gpu.download(ids.storage, ids.layout.end())?);
        let chosen: Vec<i32> = bytes.as_chunks().0.iter().map(|id| i32::from_le_bytes(*id)).collect();
        let routing = Routing::new(&chosen, count, ids.layout.ne[0], activations.layout.ne[1]);
        let upload = |to, values: &[i32]| {
            self.gpu.upload(to, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
        };
        upload(positions, &routing.positions)?;
        if !routing.picks.is_empty() {
            upload(picks, &routing.picks)?;
            self.unpack(activations, picks, routing.picks.len(), gathered, Format::F32)?;
        }

        for (expert, span) in routing.groups {
            let matrix = Placed { storage: experts.storage.plus(expert * experts.layout.nb[2]), ..*experts };
            self.unpack(&matrix, Address::NULL, m, weights, Format::F32)?;
            let (activations, result) = (gathered.plus(span.start * k * WORD), products.plus(span.start * m * WORD));
            let gemm = Gemm { weights, activations, format: Format::F32, result, m, n: span.len(), k, batch: 1 };
            self.blas.multiply(&gemm)?;
        }
        let rows = chosen.len();
        // SAFETY: these are the parameters of `scatter`.
        unsafe { self.gpu.launch("scatter", Grid::over(rows * m), &[&products, &positions, &m, &rows, &self.result]) }
    }
}
