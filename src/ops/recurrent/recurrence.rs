//! What the recurrent ops share: each head of each sequence updates a state token by token.
//!
//! The result holds the outputs, by sequence, token and head, and then `slots` copies of all states. Slot 0 has the
//! final states, and slot s those of s tokens earlier. Slots from before the first token are not written.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::graph::inputs::{Fill, uniform, unit_interval};
use crate::graph::{Graph, NodeId, Op, RawNode};
use crate::numerics::budget::SIGMAS;
use crate::numerics::budget::rounded::{Rounded, RoundedLanes};
use crate::ops::check_work;
use crate::ops::movement::cont::Cont;
use crate::ops::movement::cpy::Cpy;
use crate::tensor::Type;
use crate::util::simd::LANES;

#[derive(Clone, Copy)]
pub struct Recurrence {
    pub sequences: usize,
    pub tokens: usize,
    pub heads: usize,
    /// The outputs of one head for one token.
    pub outputs: usize,
    /// A head's state is a matrix of `outputs` by `depth`.
    pub depth: usize,
    pub slots: usize,
}

/// One step of one head.
#[derive(Clone, Copy)]
pub struct Step {
    /// Counted through all sequences.
    pub token: usize,
    pub head: usize,
    /// The row of an input that has one for each token and head.
    pub row: usize,
}

impl Recurrence {
    pub fn state_len(&self) -> usize {
        self.outputs * self.depth
    }

    fn outputs_len(&self) -> usize {
        self.sequences * self.tokens * self.heads * self.outputs
    }

    fn result_len(&self, slots: usize) -> usize {
        (self.sequences * self.heads * self.state_len()).saturating_mul(slots).saturating_add(self.outputs_len())
    }

    /// Fails unless `node` has the result of this recurrence.
    pub fn check(&self, node: &RawNode) -> Result<()> {
        node.fits(node.result.ty == Type::F32 && node.result.elements() == self.result_len(self.slots))
    }

    /// Adds the op, whose result has rows of `width` or is one row. The case ends in the part that it must write.
    pub fn apply(&self, graph: &mut Graph, op: impl Op, sources: &[NodeId], width: Option<usize>) -> Result<()> {
        ensure!(self.slots >= 1, "`K` must be at least 1");
        let shape = |len: usize| width.map_or([len, 1, 1, 1], |width| [width, len / width, 1, 1]);
        let result = graph.apply(op, sources, Type::F32, shape(self.result_len(self.slots)))?;
        check_work([self.sequences, self.heads, self.tokens, self.state_len()])?;
        if self.slots > self.tokens {
            graph.window(result, shape(self.result_len(self.tokens)), 0)?;
        }
        Ok(())
    }

    /// Follows [`Self::apply`], and ends the case in the outputs and the final states.
    pub fn drop_snapshots(&self, graph: &mut Graph, width: usize) -> Result<()> {
        graph.window(graph.nodes.len() - 1, [width, self.result_len(1) / width, 1, 1], 0).map(drop)
    }

    /// Follows [`Self::apply`] with a copy of the snapshots into a cache, which backends fuse with the op. Each slot of
    /// the cache has `margin` rows before and after those of the sequences.
    pub fn copy_to_cache(&self, graph: &mut Graph, margin: usize) -> Result<()> {
        let (result, width, written) =
            (graph.result().storage, self.heads * self.state_len(), self.slots.min(self.tokens));
        let (shape, row, rows) =
            ([width, self.sequences, written, 1], Type::F32.bytes_for(width), self.sequences + 2 * margin);
        let strides = |rows: usize| [row, row * rows, row * rows * written];
        let states = graph.strided(result, shape, strides(self.sequences), Type::F32.bytes_for(self.outputs_len()))?;
        let cache = graph.input("cache", Type::F32, [width, rows * written, 1, 1], Fill::weights())?;
        let place = graph.strided(cache, shape, strides(rows), margin * row)?;
        let copied = graph.apply_onto(Cpy::Onto, &[states, place], place);
        // A copy that is the graph's last node is not fused.
        Cont::apply(graph, copied).map(drop)
    }

    /// Which head, counted through all sequences, an element of the result belongs to.
    pub fn owner(&self, element: usize) -> usize {
        match element.checked_sub(self.outputs_len()) {
            Some(in_states) => in_states / self.state_len() % (self.sequences * self.heads),
            None => {
                let row = element / self.outputs;
                row / (self.tokens * self.heads) * self.heads + row % self.heads
            }
        }
    }

    pub fn steps(&self, owner: usize) -> impl Iterator<Item = Step> + use<> {
        let (heads, first, head) = (self.heads, owner / self.heads * self.tokens, owner % self.heads);
        (first..first + self.tokens).map(move |token| Step { token, head, row: token * heads + head })
    }

    /// A library function may err the same way at every token, so that the errors of computed decays pile up.
    pub fn compounded(&self, decay: Rounded) -> Rounded {
        decay.off_by(decay.deviation() * (self.tokens as f64).sqrt() / SIGMAS)
    }

    /// `initial` has a state for each head and sequence. `step` updates a state, and gives the outputs.
    pub fn run(&self, initial: &[f64], step: impl Fn(Step, &mut [Rounded], &mut [Rounded]) + Sync) -> Vec<Rounded> {
        self.run_on(initial, |initial| initial.iter().map(|&value| value.into()).collect(), <[_]>::to_vec, step)
    }

    /// The same with each [`LANES`] rows of a state side by side, so that `depth` items hold them. The last are padded.
    pub fn run_in_lanes(
        &self,
        initial: &[f64],
        step: impl Fn(Step, &mut [RoundedLanes], &mut [Rounded]) + Sync,
    ) -> Vec<Rounded> {
        let depth = self.depth;
        let pack = |initial: &[f64]| {
            let value = |rows: &[f64], at: usize| rows.get(at).copied().unwrap_or_default().into();
            let column = |rows, column| RoundedLanes::from_fn(|lane| value(rows, lane * depth + column));
            initial.chunks(LANES * depth).flat_map(|rows| (0..depth).map(move |index| column(rows, index))).collect()
        };
        let unpack = |state: &[RoundedLanes]| {
            let row = |row: usize| state[row / LANES * depth..][..depth].iter().map(move |it| it.at(row % LANES));
            (0..self.outputs).flat_map(row).collect()
        };
        self.run_on(initial, pack, unpack, step)
    }

    fn run_on<T>(
        &self,
        initial: &[f64],
        pack: impl Fn(&[f64]) -> Vec<T> + Sync,
        unpack: impl Fn(&[T]) -> Vec<Rounded> + Sync,
        step: impl Fn(Step, &mut [T], &mut [Rounded]) + Sync,
    ) -> Vec<Rounded> {
        let run_head = |(owner, initial): (usize, &[f64])| {
            let mut state = pack(initial);
            let mut outputs = vec![Rounded::default(); self.tokens * self.outputs];
            let mut snapshots = Vec::new();
            for (done, (at, outputs)) in self.steps(owner).zip(outputs.chunks_mut(self.outputs)).enumerate() {
                step(at, &mut state, outputs);
                if self.tokens - done <= self.slots {
                    snapshots.push(unpack(&state));
                }
            }
            (outputs, snapshots)
        };
        let heads: Vec<_> = initial.par_chunks(self.state_len()).enumerate().map(run_head).collect();

        let mut result = vec![Rounded::default(); self.result_len(self.slots)];
        for (owner, (outputs, snapshots)) in heads.into_iter().enumerate() {
            for (at, outputs) in self.steps(owner).zip(outputs.chunks(self.outputs)) {
                result[at.row * self.outputs..][..self.outputs].copy_from_slice(outputs);
            }
            for (slot, state) in snapshots.iter().rev().enumerate() {
                result[self.result_len(slot) + owner * state.len()..][..state.len()].copy_from_slice(state);
            }
        }
        result
    }
}

/// Values from `near` to `far`, most of them close to `near`. As decays they give both long and short memories.
pub fn mostly_near(near: f64, far: f64) -> Fill {
    Fill::rows(move |row, values| {
        values.fill_with(|| {
            let share = unit_interval(row.rng);
            near + (far - near) * (share * share) * (share * share)
        });
    })
}

/// Rows of length 1, as models make them to keep a state from growing.
pub fn unit_rows() -> Fill {
    Fill::rows(|row, values| {
        uniform(row.rng, -1.0, 1.0, values);
        let length = values.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
        values.iter_mut().for_each(|value| *value /= length);
    })
}
