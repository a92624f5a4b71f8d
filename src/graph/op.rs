//! What every op provides: its ggml node, its f64 reference and its error model.

use std::any::Any;

use anyhow::Result;

use super::inputs::{Fill, Signal};
use super::{OpParams, RawNode};
use crate::ggml::{Builder, Tensor};
use crate::numerics::budget::Budget;
use crate::numerics::precision::Arithmetic;
use crate::tensor::{Layout, Operand};

/// What a node computes. Its sources are those of ggml's node, in ggml's order, less the empty slots.
pub trait Op: Any + Send + Sync {
    /// As `ggml_op_desc` gives it.
    fn name(&self) -> &'static str;

    /// Differs from the name where a node of ggml only carries something that is no op of ggml.
    fn name_in_ggml(&self) -> &'static str {
        self.name()
    }

    /// As ggml stores them, but for the slot that [`Self::is_unary_or_glu`] tells of.
    fn op_params(&self) -> OpParams {
        OpParams::default()
    }

    /// The first of such a node's `op_params` says which op it is, by a number that differs between builds.
    fn is_unary_or_glu(&self) -> bool {
        false
    }

    /// ggml's slot for the source at `position`.
    fn slot(&self, position: usize) -> usize {
        position
    }

    /// The source that ggml's constructor itself puts the result into.
    fn destination(&self) -> Option<usize> {
        None
    }

    /// Makes the node in ggml. An error means that the build lacks something.
    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor>;

    /// The same, with the result in the place of `target`, which is one of the sources.
    fn emit_onto(&self, ggml: &Builder, sources: &[Tensor], target: Tensor) -> Result<Tensor> {
        self.emit(ggml, sources).inspect(|&node| ggml.overwrite(node, target))
    }

    fn legacy_padding(&self) -> Option<LegacyPadding> {
        None
    }

    /// Data that suit the source in `slot`, for a node that comes without any.
    fn fill(&self, slot: usize, _node: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { signal.fill() } else { Fill::uniform(-1.0, 1.0) }
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference;

    /// The share of its first source that the op must read.
    fn share_read(&self, _sources: &[Layout]) -> f64 {
        1.0
    }

    /// The multiplications and additions of its products, or 0 if its speed is better told in bytes.
    fn flops(&self, _sources: &[Layout], _result: &Layout) -> f64 {
        0.0
    }
}

/// Builds whose base library contains `marker` need the rows of a source padded to a multiple of `rows`.
#[derive(Clone, Copy)]
pub struct LegacyPadding {
    pub source: usize,
    pub marker: &'static str,
    pub rows: usize,
}

/// What an error model is given.
pub struct Context<'a> {
    pub arithmetic: &'a Arithmetic,
    pub result: &'a [f64],
    pub sources: &'a [Operand<'a>],
    /// The errors that the sources already have.
    pub budgets: &'a [&'a Budget],
}

type ErrorModel = dyn Fn(&Context) -> Budget + Send + Sync;

/// An op's exact result in logical order, and the errors that it may have before it is stored.
pub struct Reference {
    pub values: Vec<f64>,
    pub model: Box<ErrorModel>,
}

impl Reference {
    pub fn new(values: Vec<f64>, model: impl Fn(&Context) -> Budget + Send + Sync + 'static) -> Self {
        Self { values, model: Box::new(model) }
    }
}
