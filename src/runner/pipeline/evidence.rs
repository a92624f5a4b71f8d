//! A row, with the tensors that its verdict rests on.

use std::sync::Arc;

use crate::graph::Graph;
use crate::graph::inputs::Inputs;
use crate::results::Row;

/// A graph, its inputs, and the result that a backend gave.
pub struct Evidence {
    pub graph: Arc<Graph>,
    pub inputs: Arc<Inputs>,
    /// In logical order.
    pub bytes: Arc<Vec<u8>>,
    /// Which part of the case this is, unless it is all of it.
    pub scope: Option<String>,
}

impl Evidence {
    pub fn values(&self) -> Vec<f64> {
        let layout = self.graph.result().layout;
        let mut values = vec![0.0; layout.elements()];
        layout.ty.decode(&self.bytes, &mut values);
        values
    }
}

pub struct Observation {
    pub row: Row,
    pub evidence: Option<Evidence>,
}
