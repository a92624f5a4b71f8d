//! ROLL: moves the elements along each axis. Those that leave at one end come back at the other.

use anyhow::{Result, ensure};

use super::{convert, rearrange};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape};

pub const CASES: &[Definition] = &[Definition {
    name: "ROLL",
    forms: &["shift0=3,shift1=-2,shift3=1,shift4=-1,permute=0"],
    extras: "type=f32,ne=[10,5,4,3]",
    read: Some(read),
    build,
}];

/// Upstream's names for the shifts along axes 0 to 3.
const SHIFTS: [&str; 4] = ["shift0", "shift1", "shift3", "shift4"];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    params.float_type("type")?;
    let stored = convert::source(params, graph, "ne")?;
    let a = graph.permute(stored, if params.flag("permute")? { [0, 2, 1, 3] } else { [0, 1, 2, 3] })?;
    for (name, size) in SHIFTS.into_iter().zip(graph.shape(a)) {
        let limit = size.min(i32::MAX as usize);
        ensure!(params.integer(name).unsigned_abs() < limit as u64, "`{name}` must be below {limit} in size");
    }
    graph.map(Roll { shifts: SHIFTS.map(|name| params.integer(name) as i32) }, &[a], false).map(drop)
}

struct Roll {
    shifts: [i32; 4],
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    Ok(Box::new(Roll { shifts: node.integers(0) }))
}

impl Op for Roll {
    fn name(&self) -> &'static str {
        "ROLL"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers(self.shifts)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let [shift0, shift1, shift2, shift3] = self.shifts;
        ggml.node(ggml_roll, (sources[0], shift0, shift1, shift2, shift3))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (shifts, shape) = (self.shifts.map(i64::from), result.ne);
        rearrange::reference(&sources[0], shape, 0.0, move |index: Shape| {
            Some(std::array::from_fn(|axis| {
                (index[axis] as i64 - shifts[axis]).rem_euclid(shape[axis] as i64) as usize
            }))
        })
    }
}
