//! A series of steps inside a worker. The state stays in the device's memory throughout.

use anyhow::Result;

use super::checked_steps;
use crate::backends::Loaded;
use crate::graph::NodeId;
use crate::graph::inputs::Inputs;
use crate::ops::recurrent::write_back::Series;

/// Returns the cache before and after each checked step.
pub fn run(loaded: &mut dyn Loaded, series: &Series, inputs: &Inputs) -> Result<Vec<u8>> {
    loaded.write(series.state, inputs.bytes(series.state))?;
    let others: Vec<NodeId> = series.step.inputs().map(|(node, _)| node).filter(|node| *node != series.state).collect();
    let (checked, mut record) = (checked_steps(series.steps), Vec::new());
    for step in 0..series.steps {
        others.iter().try_for_each(|&node| loaded.write(node, series.input(inputs, node, step)))?;
        if checked.binary_search(&(step + 1)).is_ok() {
            record.extend(loaded.read(series.state)?);
            loaded.compute()?;
            record.extend(loaded.read(series.state)?);
        } else {
            loaded.compute()?;
        }
    }
    Ok(record)
}
