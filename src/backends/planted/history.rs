//! What a faulty backend remembers from call to call.

use crate::backends::ggml::Description;

#[derive(Default)]
pub struct History {
    /// Calls of any graph, this one included.
    pub calls: usize,
    /// Calls of this graph in a row, before this one.
    pub repeats: usize,
    key: usize,
    /// What the fault kept of this graph's earlier calls.
    pub bytes: Option<Vec<u8>>,
    pub tensors: Option<Vec<Description>>,
}

impl History {
    pub fn enter(&mut self, key: usize) {
        if key == self.key {
            self.repeats += 1;
        } else {
            *self = Self { calls: self.calls, key, ..Self::default() };
        }
        self.calls += 1;
    }
}
