//! The backends under test, behind one trait. Their code runs only in worker processes.

#![allow(unsafe_code)]

pub mod cuda;
pub mod ggml;
pub mod planted;
pub mod program;

use std::fmt;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::ggml::{Device, Source};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, NodeId};

/// Repeated, this is NaN in every float type.
pub const NAN_BYTE: u8 = 0xff;

/// How the reason starts when a graph was made and `supports_op` refused it. Saved rows keep only the reason.
pub const DECLINED: &str = "the backend declines";

/// What a source has on this machine.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    /// How well a plugin suits this processor or card, against others of its kind. 0 means that it cannot run.
    pub score: i32,
    pub devices: Vec<Device>,
}

impl Source {
    pub fn probe(&self) -> Result<Offer> {
        match self {
            Self::Kernels => Ok(Offer { score: 1, devices: cuda::devices()? }),
            _ => ggml::probe(self),
        }
    }
}

impl Device {
    pub fn open(&self, threads: usize) -> Result<Box<dyn Target>> {
        match self.source {
            Source::Kernels => cuda::open(self.index),
            _ => ggml::open(self, threads),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Support {
    Yes,
    /// The build lacks something, or the backend declines. With the reason.
    No(String),
    /// The build has the functions, and they make another graph than the one meant.
    WrongGraph(String),
}

/// Where a graph's tensors go, other than each between guards in memory of its own.
#[derive(Clone, Copy)]
pub enum Placement<'a> {
    /// At the addresses that the next load, of `successor`, gives its nodes and their data, as when a model's graph is
    /// built again for the next token. With `moves_inputs`, the data of the inputs lie elsewhere.
    Before { successor: &'a Graph, moves_inputs: bool },
    /// As in a model: the f32 inputs are results of earlier ops, and ggml's graph allocator reuses their memory.
    Allocator,
}

pub trait Target {
    fn supports(&mut self, graph: &Graph) -> Support;

    /// Gives memory to every node of a supported graph that owns some.
    fn load<'a>(&'a mut self, graph: &'a Graph) -> Result<Box<dyn Loaded + 'a>>;

    /// From now on, `hook` computes every graph in the backend's place.
    fn intercept(&mut self, _hook: ggml::Hook) -> Result<()> {
        bail!("faults can be planted only in a backend of ggml")
    }

    fn can_catch_aborts(&self) -> bool {
        false
    }

    /// From now on, a call that aborts fails with [`Aborted`] where it can. No later result is to be trusted.
    fn catch_aborts(&mut self) {}

    /// `None` if the target does not support the graph, or has no such placement.
    fn load_as<'a>(&'a mut self, _graph: &'a Graph, _placement: Placement) -> Result<Option<Box<dyn Loaded + 'a>>> {
        Ok(None)
    }

    /// The inputs of a supported graph that get a layout of the backend's own. They cannot be read back.
    fn repacked(&mut self, _graph: &Graph) -> Vec<NodeId> {
        Vec::new()
    }

    /// The f32 inputs by which a supported graph can be differentiated. An error says why there are none.
    fn differentiable(&mut self, _graph: &Graph) -> Result<Vec<NodeId>> {
        bail!("the target has no backward pass")
    }

    /// Differentiates the sum of the result times `weights`, which are f32 in logical order, `by` those inputs.
    fn backward(&mut self, _graph: &Graph, _by: &[NodeId], _inputs: &Inputs, _weights: &[u8]) -> Result<Gradients> {
        bail!("the target has no backward pass")
    }
}

pub struct Gradients {
    /// Each in the layout of its input, one after the other.
    pub bytes: Vec<u8>,
    /// Memory that was touched but is not the graph's.
    pub violation: Option<String>,
}

/// A graph in a device's memory. Nodes are owners of storage, and bytes are all of that storage.
pub trait Loaded {
    fn write(&mut self, node: NodeId, bytes: &[u8]) -> Result<()>;

    fn read(&mut self, node: NodeId) -> Result<Vec<u8>>;

    /// Writes `length` bytes, which `make` gives for any offset. A target that can takes them a part at a time.
    fn write_in_parts(&mut self, node: NodeId, length: usize, make: &dyn Fn(usize, &mut [u8])) -> Result<()> {
        write_at_once(self, node, length, make)
    }

    /// Shows `take` each `part` bytes in turn, with their offset.
    fn read_in_parts(&mut self, node: NodeId, part: usize, take: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        read_at_once(self, node, part, take)
    }

    /// Runs the graph and waits for it.
    fn compute(&mut self) -> Result<()>;

    /// Makes each later call run the graph up to `times` times, and returns how often it will.
    fn repeat(&mut self, _times: usize) -> Result<usize> {
        Ok(1)
    }

    /// Runs the graph in a work buffer full of NaN, and counts the bytes that it wrote past the end of that.
    /// `None` if the target cannot, or the graph needs no work buffer. `threads` replace the backend's own.
    fn compute_in_dirty_scratch(&mut self, _threads: Option<u16>) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Says where the memory around the tensors was written to, if it was.
    fn damaged_guard(&mut self) -> Result<Option<String>>;

    /// Whether all of that damage lies just after the end of a tensor.
    fn is_damage_short(&mut self) -> bool {
        false
    }

    /// Whether the graph can be captured and replayed, if the target tells.
    fn can_capture(&self) -> Option<bool>;
}

/// How much of a huge tensor is moved at a time.
pub const PART_BYTES: usize = 1 << 20;

fn write_at_once(
    loaded: &mut (impl Loaded + ?Sized),
    node: NodeId,
    length: usize,
    make: &dyn Fn(usize, &mut [u8]),
) -> Result<()> {
    let mut bytes = vec![0; length];
    make(0, &mut bytes);
    loaded.write(node, &bytes)
}

fn read_at_once(
    loaded: &mut (impl Loaded + ?Sized),
    node: NodeId,
    part: usize,
    take: &mut dyn FnMut(usize, &[u8]),
) -> Result<()> {
    loaded.read(node)?.chunks(part).enumerate().for_each(|(number, bytes)| take(number * part, bytes));
    Ok(())
}

/// An error that makes a case `inconclusive`. Any other makes it a `crash`.
#[derive(Debug)]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the device is out of memory")
    }
}

impl std::error::Error for OutOfMemory {}

/// An error of a constructor that makes another node or layout than the one meant.
#[derive(Debug)]
pub struct WrongGraph(pub String);

impl fmt::Display for WrongGraph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongGraph {}

/// The backend aborted, and its device still works.
#[derive(Debug)]
pub struct Aborted;

impl fmt::Display for Aborted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("aborted")
    }
}

impl std::error::Error for Aborted {}
