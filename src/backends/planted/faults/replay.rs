//! A graph that is run again keeps something of an earlier call.

use super::{Call, Fault, only_if};
use crate::backends::ggml::{Description, TensorInfo};

/// A source is read once, at the graph's first call.
fn keep_data(call: &mut Call, position: usize) -> Option<()> {
    let source = call.source(position)?;
    let now = call.bytes(&source)?;
    let first = call.history.bytes.get_or_insert_with(|| now.clone()).clone();
    only_if(first.len() == now.len())?;
    call.set_bytes(&source, &first)
}

/// The sources stay as they were described at the first call, if the result did and `is_overlooked` holds for each.
fn keep_descriptions(call: &mut Call, is_overlooked: fn(&Description, &Description) -> bool) -> Option<()> {
    let now: Vec<TensorInfo> = [call.result].into_iter().chain(call.sources()).collect();
    let first = call.history.tensors.get_or_insert_with(|| now.iter().map(|tensor| **tensor).collect()).clone();
    only_if(first.len() == now.len() && first[0].layout == now[0].layout)?;
    let pairs = || now.iter().zip(&first).skip(1);
    only_if(pairs().all(|(now, first)| now.layout.ty == first.layout.ty && is_overlooked(now, first)))?;
    pairs().try_for_each(|(now, first)| call.mistake(now, first))
}

pub const FAULTS: &[Fault] = &[
    Fault::new("replay-does-nothing", "SCALE", "from a graph's third call on, no kernel runs", |call| {
        only_if(call.history.repeats >= 2)?;
        call.leave_unwritten(|_, _| true)
    }),
    Fault::new("cached-activations", "MUL_MAT", "activations are quantised once for each graph", |call| {
        only_if(call.source(0)?.layout.ty.block_len() > 1)?;
        keep_data(call, 1)
    }),
    Fault::new("captured-routing", "MUL_MAT_ID", "expert ids are read when the graph is captured", |call| {
        keep_data(call, 2)
    }),
    Fault::new("captured-positions", "ROPE", "the table of angles is that of the first call", |call| {
        keep_data(call, 1)
    }),
    Fault::new("captured-address", "CPY", "a replay misses that a source has moved", |call| {
        keep_descriptions(call, |now, first| now.layout == first.layout)
    }),
    Fault::new("captured-view-offset", "CONT", "a replay misses that a view has another offset", |call| {
        keep_descriptions(call, |now, first| {
            now.layout == first.layout && now.address - now.view_offset == first.address - first.view_offset
        })
    }),
    Fault::new("captured-key-count", "FLASH_ATTN_EXT", "a replay misses that the cache has another length", |call| {
        let keys = call.source(1)?.layout.ne[1];
        let first = call.history.tensors.as_ref().map(|tensors| tensors[2].layout.ne[1]);
        only_if(first != Some(keys))?;
        keep_descriptions(call, |_, _| true)
    }),
];
