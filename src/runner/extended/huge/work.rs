//! A grown case inside a worker. Its tensors exist only in the device's memory.

use anyhow::Result;

use super::repeated::Repeated;
use super::result_tiling;
use super::tiles::DistinctTiles;
use crate::backends::{Loaded, NAN_BYTE, PART_BYTES};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Kind, NodeId};

/// Returns the distinct tiles of the result, and adds the inputs that were changed to `violations`.
pub fn run(
    loaded: &mut dyn Loaded,
    tile: &Graph,
    whole: &Graph,
    inputs: &Inputs,
    repacked: &[NodeId],
    violations: &mut Vec<String>,
) -> Result<Vec<u8>> {
    for (id, node) in whole.owners() {
        if let Kind::Input(_) = node.kind {
            let input = Repeated::input(tile, whole, inputs, id)?;
            loaded.write_in_parts(id, node.layout.end(), &|offset, part| input.fill(offset, part))?;
        } else {
            loaded.write_in_parts(id, node.layout.end(), &|_, part| part.fill(NAN_BYTE))?;
        }
    }
    loaded.compute()?;

    let (result, tiling) = (whole.result(), result_tiling(tile, whole)?);
    let mut distinct = DistinctTiles::new(result.layout.ty, tiling);
    loaded
        .read_in_parts(result.storage, PART_BYTES.next_multiple_of(tiling.piece), &mut |_, part| distinct.take(part))?;

    let is_overwritten = |input| whole.ops().any(|(op, ..)| whole.nodes[op].storage == input);
    for (id, _) in whole.inputs().filter(|(id, _)| !is_overwritten(*id) && !repacked.contains(id)) {
        let (input, mut changed) = (Repeated::input(tile, whole, inputs, id)?, 0);
        loaded.read_in_parts(id, PART_BYTES, &mut |offset, part| changed += input.differences(offset, part))?;
        if changed > 0 {
            violations.push(format!("it changed {changed} bytes of {} that are not its result", whole.describe(id)));
        }
    }
    Ok(distinct.finish())
}
