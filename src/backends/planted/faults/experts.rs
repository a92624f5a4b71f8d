//! The routing of tokens to experts.

use std::collections::HashMap;

use super::{Call, Fault, only_if};
use crate::tensor::Layout;

const IDS: usize = 2;

/// Each expert has room for 64 tokens. Those that come later get zeros.
fn drop_tokens_past_capacity(call: &mut Call) -> Option<()> {
    let (ids, mut loads) = (call.values(&call.source(IDS)?)?, HashMap::new());
    call.spoil_rows(|slot, row| {
        let load = loads.entry(ids[slot] as i64).or_insert(0);
        *load += 1;
        if *load > 64 {
            row.fill(0.0);
        }
    })
}

pub const FAULTS: &[Fault] = &[
    Fault::new("expert-id-8-bits", "MUL_MAT_ID", "expert ids are cut to 8 bits", |call| {
        call.misread(IDS, |id| id % 256.0)
    }),
    Fault::new(
        "expert-capacity",
        "MUL_MAT_ID",
        "an expert's tokens past the 64th get zeros",
        drop_tokens_past_capacity,
    ),
    Fault::new("last-expert-skipped", "MUL_MAT_ID", "for batches, the loop over the experts stops one early", |call| {
        let ([width, _, tokens, _], experts) = (call.result.layout.ne, call.source(0)?.layout.ne[2]);
        only_if(tokens > 8)?;
        let ids = call.values(&call.source(IDS)?)?;
        call.leave_unwritten(|at, _| ids[at / width] as usize + 1 == experts)
    }),
    Fault::new(
        "first-slot-for-all",
        "MUL_MAT_ID",
        "for one token, every expert gets the first one's activations",
        |call| {
            let activations = call.source(1).filter(|activations| activations.layout.ne[2] == 1)?;
            let depth = activations.layout.ne[0];
            call.edit(&activations, |values| (depth..values.len()).for_each(|at| values[at] = values[at % depth]))
        },
    ),
    Fault::new("bias-ids-packed", "ADD_ID", "ids that are the start of a ranking are taken as packed", |call| {
        let ids = call.source(IDS)?;
        let mut packed = ids;
        packed.layout = Layout::contiguous(ids.layout.ty, ids.layout.ne).ok()?;
        call.set_bytes(&ids, &call.bytes(&packed)?)
    }),
    Fault::new("fused-bias-of-first-expert", "MUL_MAT_VEC_FUSION", "the fused kernel adds expert 0's bias", |call| {
        let biases = call.source_of("ADD_ID", 1)?;
        let width = biases.layout.ne[0];
        call.edit(&biases, |values| (width..values.len()).for_each(|at| values[at] = values[at % width]))
    })
    .fusing(&["MUL_MAT_ID", "ADD_ID"]),
];
