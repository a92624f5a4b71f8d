//! Reduces a result whose tiles should be alike to the few that differ.
//!
//! A correct backend gives a handful of distinct tiles, since kernels for tails and for other threads round
//! differently. Where there are more, those that are farthest from the first are kept.

use crate::graph::Tiling;
use crate::tensor::Type;

const SAMPLES: usize = 16;

/// A piece for each slab, which together have the shape of one tile.
#[derive(PartialEq)]
pub struct Sample {
    pub bytes: Vec<u8>,
    /// The tile in which each piece was first seen.
    pub tiles: Vec<usize>,
}

struct Piece {
    bytes: Vec<u8>,
    tile: usize,
    distance: f64,
}

pub struct DistinctTiles {
    ty: Type,
    tiling: Tiling,
    slabs: Vec<Vec<Piece>>,
    pieces_seen: usize,
}

/// The length of what [`DistinctTiles::finish`] gives.
pub fn bytes(tiling: &Tiling) -> usize {
    SAMPLES * tiling.slabs * (size_of::<u64>() + tiling.piece)
}

/// The distinct samples of what [`DistinctTiles::finish`] gives.
pub fn read(tiling: &Tiling, distinct: &[u8]) -> Vec<Sample> {
    let sample = |entries: &[u8]| {
        let entries = entries.chunks(size_of::<u64>() + tiling.piece).filter_map(<[u8]>::split_first_chunk);
        let (tiles, pieces): (Vec<usize>, Vec<&[u8]>) =
            entries.map(|(tile, piece)| ((u64::from_le_bytes(*tile) as usize).min(tiling.count - 1), piece)).unzip();
        Sample { bytes: pieces.concat(), tiles }
    };
    let mut samples: Vec<Sample> = distinct.chunks(distinct.len() / SAMPLES).map(sample).collect();
    samples.dedup();
    samples
}

fn distance(ty: Type, pieces: [&[u8]; 2]) -> f64 {
    let [first, other] = pieces.map(|piece| {
        let mut values = vec![0.0; piece.len() / ty.block_bytes() * ty.block_len()];
        ty.decode(piece, &mut values);
        values
    });
    let gap = |(a, b): (&f64, &f64)| match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap,
    };
    first.iter().zip(&other).map(gap).fold(0.0, f64::max)
}

impl DistinctTiles {
    pub fn new(ty: Type, tiling: Tiling) -> Self {
        Self { ty, tiling, slabs: (0..tiling.slabs).map(|_| Vec::new()).collect(), pieces_seen: 0 }
    }

    /// Takes the next whole pieces of the result.
    pub fn take(&mut self, part: &[u8]) {
        for piece in part.chunks(self.tiling.piece) {
            let (slab, tile) = (self.pieces_seen / self.tiling.count, self.pieces_seen % self.tiling.count);
            self.pieces_seen += 1;
            let kept = &mut self.slabs[slab];
            if kept.iter().any(|known| known.bytes == piece) {
                continue;
            }
            let distance = kept.first().map_or(f64::INFINITY, |first| distance(self.ty, [&first.bytes, piece]));
            let place = kept.partition_point(|known| known.distance >= distance);
            if place < SAMPLES {
                kept.insert(place, Piece { bytes: piece.to_vec(), tile, distance });
                kept.truncate(SAMPLES);
            }
        }
    }

    pub fn finish(self) -> Vec<u8> {
        let mut distinct = Vec::with_capacity(bytes(&self.tiling));
        for sample in 0..SAMPLES {
            for known in self.slabs.iter().map(|kept| kept.get(sample).unwrap_or(&kept[0])) {
                distinct.extend((known.tile as u64).to_le_bytes());
                distinct.extend(&known.bytes);
            }
        }
        distinct
    }
}
