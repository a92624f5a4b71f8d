//! A tensor that is a smaller one, repeated along one axis.

use anyhow::{Result, ensure};

use crate::tensor::Layout;

/// The larger tensor's bytes are `slabs` runs of `count` pieces. The smaller one has one piece for each slab.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    pub axis: usize,
    pub slabs: usize,
    pub count: usize,
    /// In bytes.
    pub piece: usize,
}

impl Tiling {
    /// Both tensors own their storage.
    pub fn between(tile: &Layout, whole: &Layout) -> Result<Self> {
        let differs = |axis: &usize| tile.ne[*axis] != whole.ne[*axis];
        let axis = (0..4).find(differs).unwrap_or(3);
        ensure!(
            (0..4).filter(differs).count() <= 1 && whole.ne[axis].is_multiple_of(tile.ne[axis]),
            "a tensor of shape {:?} does not repeat one of {:?} along one axis",
            whole.ne,
            tile.ne
        );
        let slabs = tile.ne[axis + 1..].iter().product();
        Ok(Self { axis, slabs, count: whole.ne[axis] / tile.ne[axis], piece: tile.end() / slabs })
    }

    pub fn bytes(&self) -> usize {
        self.slabs * self.count * self.piece
    }

    /// The parts of `tile` that make up `length` bytes of the larger tensor, from `offset` on.
    pub fn runs<'a>(
        &self,
        tile: &'a [u8],
        mut offset: usize,
        length: usize,
    ) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (Self { count, piece, .. }, end) = (*self, offset + length);
        std::iter::from_fn(move || {
            let (slab, within) = (offset / piece / count, offset % piece);
            let run = (piece - within).min(end - offset);
            offset += run;
            (run > 0).then(|| &tile[slab * piece + within..][..run])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tiling(tile: [usize; 4], whole: [usize; 4]) -> Result<Tiling> {
        let [tile, whole] = [tile, whole].map(|ne| Layout::contiguous("i8".parse().unwrap(), ne).unwrap());
        Tiling::between(&tile, &whole)
    }

    #[test]
    fn any_stretch_of_the_larger_tensor_comes_from_the_tile() {
        let tiling = tiling([3, 1, 2, 1], [3, 2, 2, 1]).unwrap();
        let bytes = |offset, length| tiling.runs(b"abcdef", offset, length).collect::<Vec<_>>().concat();
        assert_eq!(bytes(0, tiling.bytes()), b"abcabcdefdef");
        assert_eq!(bytes(4, 6), b"bcdefd");
    }

    #[test]
    fn only_whole_repeats_along_one_axis_are_tilings() {
        assert!(tiling([3, 1, 2, 1], [6, 2, 2, 1]).is_err() && tiling([3, 1, 1, 1], [7, 1, 1, 1]).is_err());
    }
}
