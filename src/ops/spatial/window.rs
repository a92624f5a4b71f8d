//! A window that slides over an image of up to three dimensions: which tap meets which pixel.

use std::ops::Range;

use anyhow::{Result, ensure};

/// ggml takes these sizes as C ints.
const MAX_SIZE: usize = 1 << 29;

/// Along one axis, tap `t` of the window at place `o` meets pixel `o · stride + t · dilation - padding`.
#[derive(Clone, Copy)]
pub struct Axis {
    pub pixels: usize,
    pub places: usize,
    pub taps: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

fn check_sizes(sizes: [usize; 4], padding: usize) -> Result<()> {
    ensure!(!sizes.contains(&0), "sizes, strides and dilations must be at least 1");
    ensure!(sizes.iter().all(|&size| size.max(padding) <= MAX_SIZE), "a window's sizes cannot be above 2^29");
    Ok(())
}

impl Axis {
    pub const SINGLE: Self = Self { pixels: 1, places: 1, taps: 1, stride: 1, padding: 0, dilation: 1 };

    /// As ggml counts places, a window that overhangs the padded image by less than a stride still has one.
    pub fn over(pixels: usize, taps: usize, [stride, padding, dilation]: [usize; 3]) -> Result<Self> {
        check_sizes([pixels, taps, stride, dilation], padding)?;
        let (span, padded) = ((taps - 1) * dilation + 1, pixels + 2 * padding);
        ensure!(span < padded + stride, "a window that spans {span} does not fit in a padded input of {padded}");
        Ok(Self { pixels, places: padded.saturating_sub(span) / stride + 1, taps, stride, padding, dilation })
    }

    /// The axis whose padded image is just covered by the window at `places` places.
    pub fn covered(places: usize, taps: usize, stride: usize, padding: usize) -> Result<Self> {
        check_sizes([places, taps, stride, 1], padding)?;
        let padded = (places - 1) * stride + taps;
        ensure!(padded > 2 * padding, "a padding of {padding} leaves nothing of a result of {padded}");
        Ok(Self { pixels: padded - 2 * padding, places, taps, stride, padding, dilation: 1 })
    }

    fn pixel(&self, place: usize, tap: usize) -> Option<usize> {
        (place * self.stride + tap * self.dilation).checked_sub(self.padding).filter(|&pixel| pixel < self.pixels)
    }

    fn place(&self, pixel: usize, tap: usize) -> Option<usize> {
        let start = (pixel + self.padding).checked_sub(tap * self.dilation)?;
        Some(start / self.stride).filter(|&place| start.is_multiple_of(self.stride) && place < self.places)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// Each place reads the pixels under the window.
    Forward,
    /// Each pixel reads the places whose window covers it.
    Transposed,
}

/// Pixels, places and taps are each numbered with the first axis running fastest.
#[derive(Clone, Copy)]
pub struct Window(pub [Axis; 3]);

impl Window {
    pub fn new<const N: usize>(axes: [Axis; N]) -> Self {
        Self(std::array::from_fn(|index| axes.get(index).copied().unwrap_or(Axis::SINGLE)))
    }

    pub fn taps(&self) -> usize {
        self.0.iter().fold(1, |taps, axis| axis.taps.saturating_mul(taps))
    }

    pub fn pixels(&self) -> usize {
        self.0.iter().map(|axis| axis.pixels).product()
    }

    pub fn places(&self) -> usize {
        self.0.iter().map(|axis| axis.places).product()
    }

    /// The sizes of one channel of the source and of the result.
    pub fn planes(&self, direction: Direction) -> (usize, usize) {
        match direction {
            Direction::Forward => (self.pixels(), self.places()),
            Direction::Transposed => (self.places(), self.pixels()),
        }
    }

    /// Refuses a source of so many `elements` that the reference would not come to an end.
    pub fn check_work(&self, direction: Direction, elements: usize) -> Result<()> {
        let (plane, positions) = self.planes(direction);
        crate::ops::check_work([elements / plane, positions, self.taps()])
    }

    /// The taps, strides, paddings and dilations, as ggml's constructors take them.
    pub fn arguments(&self) -> [[i32; 3]; 4] {
        let fields: [fn(Axis) -> usize; 4] = [|a| a.taps, |a| a.stride, |a| a.padding, |a| a.dilation];
        fields.map(|field| self.0.map(|axis| field(axis) as i32))
    }

    /// Calls `visit(tap, source)` for each element of the source that `position` of the result reads.
    pub fn visit(&self, direction: Direction, position: usize, mut visit: impl FnMut(usize, usize)) {
        let is_forward = direction == Direction::Forward;
        let [x, y, z] = &self.0;
        let sizes = |axis: &Axis| if is_forward { (axis.pixels, axis.places) } else { (axis.places, axis.pixels) };
        let ((width, result_width), (height, result_height)) = (sizes(x), sizes(y));
        let links = |axis: Axis, at: usize| {
            let source = move |tap| if is_forward { axis.pixel(at, tap) } else { axis.place(at, tap) };
            (0..axis.taps).filter_map(move |tap| Some((tap, source(tap)?)))
        };
        let (column, row) = (position % result_width, position / result_width);
        for (tap_z, source_z) in links(*z, row / result_height) {
            for (tap_y, source_y) in links(*y, row % result_height) {
                let (first_tap, first) = ((tap_z * y.taps + tap_y) * x.taps, (source_z * height + source_y) * width);
                links(*x, column).for_each(|(tap, source)| visit(first_tap + tap, first + source));
            }
        }
    }

    /// For each of `positions`, what every tap reads from every channel of `source`. Padding reads as zero.
    pub fn patches(&self, direction: Direction, source: &[f64], positions: Range<usize>) -> Vec<f64> {
        let (taps, (plane, _)) = (self.taps(), self.planes(direction));
        let depth = taps * (source.len() / plane);
        let mut patches = vec![0.0; positions.len() * depth];
        let mut links = Vec::new();
        for (index, position) in positions.enumerate() {
            self.visit(direction, position, |tap, from| links.push((index * depth + tap, from)));
        }
        for (channel, plane) in source.chunks(plane).enumerate() {
            links.iter().for_each(|&(to, from)| patches[channel * taps + to] = plane[from]);
        }
        patches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn links(window: &Window, direction: Direction) -> Vec<[usize; 3]> {
        let mut links = Vec::new();
        for position in 0..window.planes(direction).1 {
            window.visit(direction, position, |tap, source| links.push([position, tap, source]));
        }
        links
    }

    #[test]
    fn the_transposed_window_has_the_same_links_reversed() {
        let axes = [(7, 3, [2, 1, 2]), (5, 2, [1, 2, 3]), (4, 2, [3, 0, 1])];
        let window = Window::new(axes.map(|(pixels, taps, steps)| Axis::over(pixels, taps, steps).unwrap()));
        let mut reversed = links(&window, Direction::Transposed);
        reversed.iter_mut().for_each(|link| link.reverse());
        reversed.sort_unstable();
        assert_eq!(reversed.len(), 7 * 8 * 2);
        assert_eq!(reversed, links(&window, Direction::Forward));
    }

    #[test]
    fn a_window_may_overhang_by_less_than_a_stride() {
        assert_eq!(Axis::over(3, 5, [3, 0, 1]).unwrap().places, 1);
        assert!(Axis::over(3, 5, [2, 0, 1]).is_err());
        assert!(Axis::over(3, 1, [0, 0, 1]).is_err());
    }
}
