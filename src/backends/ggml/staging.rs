//! A host copy of a small buffer, which moves all its tensors and guards in one transfer. A GPU that several
//! workers share changes context for every transfer, and that takes longer than a small case.

use std::ops::Range;

use crate::backends::NAN_BYTE;
use crate::ggml::api::{Api, Tensor};

/// Above this, the extra copy costs more than the transfers that it saves.
pub const STAGED_BYTES: usize = 4 << 20;

/// Backends whose buffers hold tensors byte for byte. Others may rearrange them on the way in.
pub const PLAIN_BACKENDS: [&str; 3] = ["CPU", "CUDA", "Vulkan"];

#[derive(PartialEq)]
enum Newer {
    Host,
    Device,
    Neither,
}

pub struct Staging {
    /// A tensor of bytes that spans the buffer.
    whole: Tensor,
    places: Vec<(Tensor, Range<usize>)>,
    /// It starts with the image of the buffer, which is `bytes` long.
    pub memory: &'static mut [u8],
    bytes: usize,
    newer: Newer,
}

impl Staging {
    /// What no tensor covers is NaN, but for the `zeroed` ranges.
    pub fn new(
        memory: &'static mut [u8],
        (whole, bytes): (Tensor, usize),
        places: Vec<(Tensor, Range<usize>)>,
        zeroed: Vec<Range<usize>>,
    ) -> Self {
        memory[..bytes].fill(NAN_BYTE);
        zeroed.into_iter().for_each(|range| memory[range].fill(0));
        Self { whole, places, memory, bytes, newer: Newer::Host }
    }

    /// The tensor's bytes. For a tensor that is not staged or has moved, it hands the buffer over instead.
    pub fn bytes(&mut self, api: &Api, tensor: Tensor, will_change: bool) -> Option<&mut [u8]> {
        // Older ggml-cuda points the result of a fused chain at the memory of its first node.
        // SAFETY: both tensors are live.
        let is_at = |start| unsafe { (*tensor.0).data == (*self.whole.0).data.wrapping_byte_add(start) };
        let Some((_, place)) = self.places.iter().find(|(staged, place)| *staged == tensor && is_at(place.start))
        else {
            self.hand_over(api);
            return None;
        };
        if self.newer == Newer::Device {
            // SAFETY: `whole` has memory, and is as long as the image.
            unsafe { (api.ggml_backend_tensor_get)(self.whole, self.memory.as_mut_ptr(), 0, self.bytes) };
            self.newer = Newer::Neither;
        }
        if will_change {
            self.newer = Newer::Host;
        }
        Some(&mut self.memory[place.clone()])
    }

    /// Call this before the device reads or writes the buffer.
    pub fn hand_over(&mut self, api: &Api) {
        if self.newer == Newer::Host {
            // SAFETY: as in `bytes`.
            unsafe { (api.ggml_backend_tensor_set)(self.whole, self.memory.as_ptr(), 0, self.bytes) };
        }
        self.newer = Newer::Device;
    }
}
