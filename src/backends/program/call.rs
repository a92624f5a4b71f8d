//! A graph that the program is about to compute, and what can be asked of the program meanwhile.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::Connection;
use super::wire::{GraphInfo, Request, Span, Wire};

/// One transfer from a GPU takes as long as this many more bytes do.
const BYTES_PER_TRANSFER: usize = 2048;

/// The program ended, with the nodes that it was computing if it was.
#[derive(Debug)]
pub struct Lost(pub Option<Range<usize>>);

/// The backend returned this `ggml_status`, as it does when the program cancels a graph.
#[derive(Debug)]
pub struct Failed(pub i32);

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the program ended")
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the backend returned status {}", self.0)
    }
}

impl std::error::Error for Lost {}

impl std::error::Error for Failed {}

/// The program goes on when this is dropped.
pub struct Call<'a> {
    connection: &'a mut Connection,
    process: usize,
    pub graph: Arc<GraphInfo>,
}

impl<'a> Call<'a> {
    pub(super) fn new(connection: &'a mut Connection, process: usize, graph: GraphInfo) -> Self {
        Self { connection, process, graph: Arc::new(graph) }
    }

    fn ask<T: Wire>(&mut self, request: &Request) -> Result<T, Lost> {
        let channel = &mut self.connection.channel;
        channel.send(request).and_then(|()| channel.receive()).map_err(|_| Lost(None))
    }

    pub fn can_read(&self, tensor: usize) -> bool {
        let owner = &self.graph.tensors[self.graph.tensors[tensor].owner];
        !owner.is_repacked || self.connection.uploads.lock().expect("no holder panics").has(self.process, owner)
    }

    /// The bytes of `spans`, one after the other. They must be of one tensor that [`Self::can_read`].
    pub fn read(&mut self, spans: &[Span]) -> Result<Vec<u8>> {
        let Some(&Span { owner, .. }) = spans.first() else { return Ok(Vec::new()) };
        let (start, end, total) = spans.iter().fold((usize::MAX, 0, 0), |(start, end, total), span| {
            (span.offset.min(start), (span.offset + span.len).max(end), total + span.len)
        });
        let mut bytes = Vec::new();
        if spans.len() > 1 && end - start <= total + spans.len() * BYTES_PER_TRANSFER {
            let all = self.read(&[Span { owner, offset: start, len: end - start }])?;
            spans.iter().for_each(|span| bytes.extend_from_slice(&all[span.offset - start..][..span.len]));
        } else if self.graph.tensors[owner].is_repacked {
            let uploads = self.connection.uploads.lock().expect("no holder panics");
            for span in spans {
                let done = bytes.len();
                bytes.resize(done + span.len, 0);
                uploads.read(self.process, &self.graph.tensors[owner], span.offset, &mut bytes[done..])?;
            }
        } else {
            bytes = self.ask(&Request::Read { spans: spans.to_vec() })?;
        }
        Ok(bytes)
    }

    pub fn write(&mut self, spans: Vec<Span>, bytes: Vec<u8>) -> Result<()> {
        Ok(self.connection.channel.send(&Request::Write { spans, bytes }).map_err(|_| Lost(None))?)
    }

    fn run(&mut self, request: &Request, nodes: Range<usize>) -> Result<i32> {
        Ok(self.ask(request).map_err(|_| Lost(Some(nodes)))?)
    }

    /// Computes some nodes as a graph of their own, in the program's memory.
    pub fn compute(&mut self, nodes: Range<usize>) -> Result<()> {
        match self.run(&Request::Compute { first: nodes.start, end: nodes.end }, nodes)? {
            0 => Ok(()),
            status => Err(Failed(status).into()),
        }
    }

    /// Makes the program's own call, whose status the program gets. Returns whether it succeeded.
    pub fn make(&mut self) -> Result<bool> {
        Ok(self.run(&Request::Call, 0..self.graph.nodes)? == 0)
    }

    /// `None` if the process has no GPU backend.
    pub fn gpu_supports(&mut self, node: usize) -> Result<Option<bool>> {
        Ok(self.ask(&Request::GpuSupports { node })?)
    }

    /// The extent of a node's result as the build's CPU backend computes it from the present memory, which it leaves
    /// as it is. `None` if that backend is missing or declines.
    pub fn compute_on_cpu(&mut self, node: usize) -> Result<Option<Vec<u8>>> {
        let graph = Arc::clone(&self.graph);
        let tensors = graph.tensors[node].all_sources().chain([node]);
        let data = tensors.map(|tensor| self.read(&[graph.extent(tensor)])).collect::<Result<_>>()?;
        Ok(self.ask(&Request::ComputeOnCpu { node, data })?)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let _ = self.connection.channel.send(&Request::Resume);
    }
}
