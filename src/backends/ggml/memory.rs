//! A ggml graph in a device's memory, with a guard before and after every tensor.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};

use super::aborts::AbortCatcher;
use super::arrangement::{Allocator, Arrangement, Slot};
use super::buffers::{Buffer, Buffers};
use super::builder::Built;
use super::scratch::Scratch;
use super::staging::{STAGED_BYTES, Staging};
use crate::backends::{Loaded, NAN_BYTE, OutOfMemory, PART_BYTES, read_at_once, write_at_once};
use crate::ggml::Builder;
use crate::ggml::api::{Handle, STATUS_ALLOC_FAILED, Tensor, USAGE_ANY, USAGE_COMPUTE, USAGE_WEIGHTS};
use crate::graph::{Graph, NodeId};

const GUARD_BYTES: usize = 1024;
const SHORT_OVERRUN_BYTES: usize = 64;

/// NaN in every float type, so that reading a guard shows too. Each guard has another, or a loop that runs
/// over the end of its source and its result would copy one onto the other unseen.
fn guard_fill(number: usize, bytes: usize) -> Vec<u8> {
    let signalling = 0x81 + (number % 32) as u8;
    let mut fill = [signalling, NAN_BYTE].repeat(bytes.div_ceil(2));
    fill.truncate(bytes);
    fill
}

struct Guard {
    tensor: Tensor,
    fill: Vec<u8>,
    side: &'static str,
    beside: Tensor,
}

impl Guard {
    fn is_intact_beyond_short_overrun(&self, now: &[u8]) -> bool {
        let near = if self.side == "after" { SHORT_OVERRUN_BYTES } else { 0 };
        now[near..] == self.fill[near..]
    }
}

pub struct Placed<'a> {
    builder: Builder<'a>,
    built: Built,
    graph: &'a Graph,
    backend: Handle,
    pool: Rc<Buffers>,
    buffers: Vec<Buffer>,
    /// The tensors that have memory of their own, guards aside.
    owners: Vec<Tensor>,
    guards: Vec<Guard>,
    repacked: Vec<Tensor>,
    staging: Option<RefCell<Staging>>,
    allocator: Option<Allocator<'a>>,
    pub scratch: Option<Scratch>,
    pub abort_catcher: Option<AbortCatcher>,
}

impl<'a> Placed<'a> {
    pub fn new(
        builder: Builder<'a>,
        built: Built,
        graph: &'a Graph,
        backend: Handle,
        pool: Rc<Buffers>,
        arrangement: &Arrangement,
    ) -> Result<Self> {
        let (api, mut views) = (builder.api, builder.tensors());
        views.retain(|&tensor| builder.raw(tensor).view_src != Tensor::NONE);
        let mut placed = Self {
            builder,
            built,
            graph,
            backend,
            pool,
            buffers: Vec::new(),
            owners: Vec::new(),
            guards: Vec::new(),
            repacked: arrangement.repacked.iter().map(|(weights, _)| *weights).collect(),
            staging: None,
            allocator: None,
            scratch: None,
            abort_catcher: None,
        };
        placed.allocate(&arrangement.slots, None)?;
        placed.allocate(&arrangement.constants, Some(USAGE_WEIGHTS))?;
        for &(weights, kind) in &arrangement.repacked {
            placed.buffers.push(Buffers::for_weights(api, kind, weights)?);
        }
        if arrangement.uses_allocator {
            placed.allocator = Some(Allocator::place(api, placed.pool.kind, placed.built.graph)?);
            return Ok(placed);
        }
        for view in views {
            // SAFETY: the tensor that it views has memory by now.
            ensure!(unsafe { (api.ggml_backend_view_init)(view) } == 0, "the backend could not set up a view");
        }
        Ok(placed)
    }

    /// Guards start at a tensor's last byte. ggml's own allocator would leave the alignment gap unwatched.
    fn allocate(&mut self, slots: &[Slot], usage: Option<i32>) -> Result<()> {
        let tensors = || slots.iter().filter_map(|slot| slot.tensor);
        let (api, Some(first)) = (self.builder.api, tensors().next()) else { return Ok(()) };
        // SAFETY: the backend and the tensors are live, and every offset lies inside the buffer.
        unsafe {
            let kind = self.pool.kind;
            let alignment = (api.ggml_backend_buft_get_alignment)(kind).max(1);
            let mut end = GUARD_BYTES.next_multiple_of(alignment);
            let (mut places, mut gaps, mut zeroed) = (Vec::new(), vec![(0..end, "before", first)], Vec::new());
            for slot in slots {
                let (start, used) = (end, end + slot.bytes);
                end = (used + GUARD_BYTES).next_multiple_of(alignment);
                let Some(tensor) = slot.tensor else { continue };
                let filled = start + (api.ggml_nbytes)(tensor);
                places.push((tensor, start..filled));
                gaps.push((used..end, "after", tensor));
                // Kernels read whole tiles of quantised rows, and count on the zeros that ggml pads them with.
                if (api.ggml_is_quantized)(self.builder.raw(tensor).ty) {
                    zeroed.push(filled..used);
                }
            }

            // Some backends ask more room for any tensor than it fills, the last guard included.
            let taken = self.pool.take(api, end + GUARD_BYTES, usage)?;
            let buffer = taken.handle;
            self.buffers.push(taken);
            let base = (api.ggml_backend_buffer_get_base)(buffer);
            let place =
                |tensor, offset| (api.ggml_backend_tensor_alloc)(buffer, tensor, base.wrapping_byte_add(offset)) == 0;
            self.owners.extend(tensors());
            let first_guard = self.guards.len();
            for (gap, side, beside) in gaps {
                let tensor = self.builder.bytes(gap.len());
                self.guards.push(Guard { tensor, fill: guard_fill(self.guards.len(), gap.len()), side, beside });
                places.push((tensor, gap));
            }
            let is_staged = self.pool.is_plain && usage.is_none() && end <= STAGED_BYTES;
            // Outside a compute buffer, ggml-cuda zeroes the padding of a quantised tensor as it is placed. That costs a
            // change of context, and the staged image brings those zeros anyway.
            let use_as = |usage| is_staged.then(|| (api.ggml_backend_buffer_set_usage)(buffer, usage));
            use_as(USAGE_COMPUTE);
            let are_placed = places.iter().all(|(tensor, at)| place(*tensor, at.start));
            use_as(USAGE_ANY);
            ensure!(are_placed, "the backend could not place a tensor");
            if is_staged {
                let end = end.max(self.pool.least_staged_bytes());
                let whole = self.builder.bytes(end);
                ensure!(place(whole, 0), "the backend could not place a tensor");
                let staging = Staging::new(self.pool.take_host_memory(api), (whole, end), places, zeroed);
                self.staging = Some(RefCell::new(staging));
            }
            self.guards[first_guard..].iter().for_each(|guard| self.set(guard.tensor, &guard.fill));
        }
        Ok(())
    }

    /// So that what a graph leaves unwritten shows.
    pub(super) fn fill_with_nan(&self) {
        for &tensor in &self.owners {
            // SAFETY: the tensor is live.
            self.set(tensor, &vec![NAN_BYTE; unsafe { (self.builder.api.ggml_nbytes)(tensor) }]);
        }
    }

    pub(super) fn set(&self, tensor: Tensor, bytes: &[u8]) {
        if let Some(staging) = &self.staging
            && let Some(staged) = staging.borrow_mut().bytes(self.builder.api, tensor, true)
        {
            return staged[..bytes.len()].copy_from_slice(bytes);
        }
        // SAFETY: the tensor has memory, and ggml checks the length against it.
        unsafe { (self.builder.api.ggml_backend_tensor_set)(tensor, bytes.as_ptr(), 0, bytes.len()) }
    }

    pub(super) fn get(&self, tensor: Tensor, count: usize) -> Vec<u8> {
        if let Some(staging) = &self.staging
            && let Some(staged) = staging.borrow_mut().bytes(self.builder.api, tensor, false)
        {
            return staged[..count].to_vec();
        }
        let mut bytes = vec![0; count];
        // SAFETY: as in `set`.
        unsafe { (self.builder.api.ggml_backend_tensor_get)(tensor, bytes.as_mut_ptr(), 0, count) };
        bytes
    }

    /// The bytes of one matrix of a node, ours and ggml's. They differ where an old build needs padding rows.
    fn matrix_bytes(&self, node: NodeId) -> (usize, usize) {
        (self.graph.layout(node).nb[2], self.builder.raw(self.built.tensors[node]).nb[2])
    }

    /// The allocator gives none to a node that the result does not need.
    fn has_memory(&self, node: NodeId) -> bool {
        !self.builder.raw(self.built.tensors[node]).buffer.is_null()
    }

    /// Whether the device holds the node byte for byte as we do, so that any part of it can move alone.
    fn moves_in_parts(&self, node: NodeId) -> bool {
        let (ours, theirs) = self.matrix_bytes(node);
        self.pool.is_plain
            && self.staging.is_none()
            && ours == theirs
            && self.has_memory(node)
            && !self.repacked.contains(&self.built.tensors[node])
    }
}

impl Loaded for Placed<'_> {
    fn write(&mut self, node: NodeId, bytes: &[u8]) -> Result<()> {
        if !self.has_memory(node) {
            return Ok(());
        }
        let (ours, theirs) = self.matrix_bytes(node);
        let pad = |matrix: &[u8]| [matrix, &vec![0; theirs - ours]].concat();
        if ours == theirs {
            self.set(self.built.tensors[node], bytes);
        } else {
            self.set(self.built.tensors[node], &bytes.chunks(ours).flat_map(pad).collect::<Vec<_>>());
        }
        Ok(())
    }

    fn read(&mut self, node: NodeId) -> Result<Vec<u8>> {
        let (ours, theirs) = self.matrix_bytes(node);
        let bytes = self.get(self.built.tensors[node], self.graph.layout(node).end() / ours * theirs);
        Ok(if ours == theirs {
            bytes
        } else {
            bytes.chunks(theirs).flat_map(|matrix| &matrix[..ours]).copied().collect()
        })
    }

    fn write_in_parts(&mut self, node: NodeId, length: usize, make: &dyn Fn(usize, &mut [u8])) -> Result<()> {
        if !self.moves_in_parts(node) {
            return write_at_once(self, node, length, make);
        }
        let (tensor, buffer) = (self.built.tensors[node], self.pool.take_host_memory(self.builder.api));
        for offset in (0..length).step_by(PART_BYTES) {
            let part = &mut buffer[..PART_BYTES.min(length - offset)];
            make(offset, part);
            // SAFETY: as in `set`.
            unsafe { (self.builder.api.ggml_backend_tensor_set)(tensor, part.as_ptr(), offset, part.len()) };
        }
        self.pool.give_host_memory_back(buffer);
        Ok(())
    }

    fn read_in_parts(&mut self, node: NodeId, part: usize, take: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        if !self.moves_in_parts(node) {
            return read_at_once(self, node, part, take);
        }
        let (tensor, length) = (self.built.tensors[node], self.graph.layout(node).end());
        let memory = self.pool.take_host_memory(self.builder.api);
        let mut larger = vec![0; if part > memory.len() { part } else { 0 }];
        let buffer = if larger.is_empty() { &mut *memory } else { &mut larger[..] };
        for offset in (0..length).step_by(part) {
            let part = &mut buffer[..part.min(length - offset)];
            // SAFETY: as in `set`.
            unsafe { (self.builder.api.ggml_backend_tensor_get)(tensor, part.as_mut_ptr(), offset, part.len()) };
            take(offset, part);
        }
        self.pool.give_host_memory_back(memory);
        Ok(())
    }

    fn compute(&mut self) -> Result<()> {
        self.staging.iter().for_each(|staging| staging.borrow_mut().hand_over(self.builder.api));
        // SAFETY: every tensor of the graph has memory. What the backend then does is what is being tested.
        let status = unsafe {
            match self.abort_catcher {
                Some(catcher) => catcher.compute(self.backend, self.built.graph)?,
                None => (self.builder.api.ggml_backend_graph_compute)(self.backend, self.built.graph),
            }
        };
        match status {
            0 => Ok(()),
            STATUS_ALLOC_FAILED => bail!(OutOfMemory),
            status => bail!("ggml_backend_graph_compute returned status {status}"),
        }
    }

    fn repeat(&mut self, times: usize) -> Result<usize> {
        self.builder.repeat(self.built.graph, times)
    }

    fn compute_in_dirty_scratch(&mut self, threads: Option<u16>) -> Result<Option<usize>> {
        let Some(scratch) = self.scratch else { return Ok(None) };
        self.staging.iter().for_each(|staging| staging.borrow_mut().hand_over(self.builder.api));
        // SAFETY: every tensor of the graph has memory, and only the CPU backend has a `Scratch`.
        unsafe { scratch.compute(self.built.graph, threads) }
    }

    fn damaged_guard(&mut self) -> Result<Option<String>> {
        let damage = self.guards.iter().filter_map(|guard| {
            let changed = self
                .get(guard.tensor, guard.fill.len())
                .iter()
                .zip(&guard.fill)
                .filter(|(now, fill)| now != fill)
                .count();
            let node = self.built.tensors.iter().position(|&tensor| tensor == guard.beside);
            let beside = || node.map_or_else(|| "an intermediate tensor".to_owned(), |node| self.graph.describe(node));
            (changed > 0).then(|| format!("{changed} bytes {} {}", guard.side, beside()))
        });
        Ok(damage.reduce(|all, one| format!("{all}, {one}")))
    }

    fn is_damage_short(&mut self) -> bool {
        self.guards.iter().all(|guard| guard.is_intact_beyond_short_overrun(&self.get(guard.tensor, guard.fill.len())))
    }

    fn can_capture(&self) -> Option<bool> {
        None
    }
}

impl Drop for Placed<'_> {
    fn drop(&mut self) {
        if let Some(staging) = self.staging.take() {
            self.pool.give_host_memory_back(staging.into_inner().memory);
        }
        // SAFETY: the tensors in these buffers are not used again.
        self.buffers.drain(..).for_each(|buffer| unsafe { self.pool.give_back(self.builder.api, buffer) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overrun_is_short_only_just_after_a_tensor() {
        let is_short = |side, changed: usize| {
            let guard = Guard { tensor: Tensor::NONE, fill: guard_fill(0, GUARD_BYTES), side, beside: Tensor::NONE };
            let mut now = guard.fill.clone();
            now[changed] = 0;
            guard.is_intact_beyond_short_overrun(&now)
        };
        assert_eq!([0, 63, 64, GUARD_BYTES - 1].map(|at| is_short("after", at)), [true, true, false, false]);
        assert!(!is_short("before", 0));
    }
}
