//! A stride, an offset or an axis is ignored.

use super::{Call, Fault, only_if};
use crate::tensor::{Layout, row_index, row_number};

/// The kernel finds the elements of a source by other strides.
fn read_by(call: &mut Call, position: usize, change: impl FnOnce(&mut Layout)) -> Option<()> {
    let source = call.source(position)?;
    let mut wrong = source;
    change(&mut wrong.layout);
    only_if(wrong != source)?;
    call.set_bytes(&source, &call.bytes(&wrong)?)
}

/// The stride of `axis` is worked out from the one before it.
fn assume_packed(call: &mut Call, position: usize, axis: usize) -> Option<()> {
    read_by(call, position, |layout| {
        layout.nb[axis] = match axis {
            0 => layout.ty.block_bytes(),
            1 => layout.row_bytes(),
            _ => layout.nb[axis - 1] * layout.ne[axis - 1],
        }
    })
}

/// Matrix `i` of the activations meets matrix `i % count` of the weights, where `i / repeats` is right.
fn broadcast_by_remainder(call: &mut Call) -> Option<()> {
    let (count, b, ne) = (call.source(0)?.layout.ne[2], call.source(1)?, call.result.layout.ne);
    let (repeats, depth) = (ne[2] / count, b.layout.ne[0]);
    only_if(count > 1 && repeats > 1)?;
    let moved = |row| {
        let [i1, i2, i3] = row_index(ne, row);
        row_number(ne, [i1, i2 % count * repeats + i2 / count, i3])
    };
    let columns = call.values(&b)?;
    call.edit(&b, |values| {
        for (row, column) in columns.chunks(depth).enumerate() {
            values[moved(row) * depth..][..depth].copy_from_slice(column);
        }
    })?;
    let products = call.preview()?;
    call.spoil_rows(|row, values| values.copy_from_slice(&products[moved(row) * ne[0]..][..ne[0]]))
}

pub const FAULTS: &[Fault] = &[
    Fault::new("weight-row-stride", "MUL_MAT", "rows of quantised weights are taken as packed", |call| {
        only_if(call.source(0)?.layout.ty.block_len() > 1)?;
        assume_packed(call, 0, 1)
    }),
    Fault::new("activation-batch-stride", "MUL_MAT", "the activations' last stride is ignored", |call| {
        assume_packed(call, 1, 3)
    }),
    Fault::new(
        "broadcast-by-remainder",
        "MUL_MAT",
        "shared weights are chosen by % in place of /",
        broadcast_by_remainder,
    ),
    Fault::new("addend-element-stride", "ADD", "a transposed second operand is read along its memory", |call| {
        assume_packed(call, 1, 0)
    }),
    Fault::new("row-number-stride", "GET_ROWS", "rows of row numbers are taken as packed", |call| {
        assume_packed(call, 1, 1)
    }),
    Fault::new("concat-plane-stride", "CONCAT", "the second operand's plane stride is ignored", |call| {
        assume_packed(call, 1, 2)
    }),
    Fault::new("rope-batch-stride", "ROPE", "the last stride is ignored", |call| assume_packed(call, 0, 3)),
    Fault::new("scan-token-stride", "SSM_SCAN", "C's stride from token to token is ignored", |call| {
        assume_packed(call, 5, 2)
    }),
    Fault::new(
        "values-by-key-strides",
        "FLASH_ATTN_EXT",
        "values shaped like the keys get the keys' strides",
        |call| {
            let (keys, values) = (call.source(1)?.layout, call.source(2)?.layout);
            only_if((keys.ty, keys.ne) == (values.ty, values.ne))?;
            read_by(call, 2, |layout| layout.nb = keys.nb)
        },
    ),
    Fault::new("view-offset-ignored", "GELU", "a view is read from the start of what it views", |call| {
        let source = call.source(0)?;
        let storage = call.peek(&source, -(source.view_offset as isize), source.layout.end())?;
        call.set_bytes(&source, &source.layout.gather(&storage))
    }),
    Fault::new("one-dilation-for-both", "CONV_2D", "the first axis's dilation is used on the second too", |call| {
        call.misread_param(5, call.result.params[4])
    }),
];
