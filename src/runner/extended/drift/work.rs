//! A series of steps inside a worker. The state stays in the device's memory throughout.

use anyhow::Result;

use super::checked_steps;
use crate::backends::Loaded;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, NodeId};

/// Returns the cache before and after each checked step. An input has the bytes of one step, or those of all.
pub fn run(loaded: &mut dyn Loaded, graph: &Graph, state: NodeId, steps: usize, inputs: &Inputs) -> Result<Vec<u8>> {
    loaded.write(state, inputs.bytes(state))?;
    let others = graph.inputs().map(|(node, _)| node).filter(|node| *node != state);
    let mut others: Vec<_> =
        others.map(|node| (node, inputs.bytes(node).chunks(graph.layout(node).end()).cycle())).collect();
    let (checked, mut record) = (checked_steps(steps), Vec::new());
    for step in 1..=steps {
        others.iter_mut().try_for_each(|(node, parts)| loaded.write(*node, parts.next().unwrap_or_default()))?;
        if checked.binary_search(&step).is_ok() {
            record.extend(loaded.read(state)?);
            loaded.compute()?;
            record.extend(loaded.read(state)?);
        } else {
            loaded.compute()?;
        }
    }
    Ok(record)
}
