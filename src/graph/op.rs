//! What every op provides: its ggml call, its f64 reference and its error model.

use std::any::Any;

use anyhow::Result;

use crate::ggml::{Builder, Tensor};
use crate::numerics::budget::Budget;
use crate::numerics::precision::Arithmetic;
use crate::tensor::{Layout, Operand};

/// One node of a graph.
pub trait Op: Any + Send + Sync {
    /// As `ggml_op_desc` gives it.
    fn name(&self) -> &'static str;

    /// Makes the node in ggml. An error means that the build lacks something.
    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor>;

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

    /// Names a defect that reads the wrong memory, and so explains any value in any element.
    pub fn void_under(self, defect: &'static str) -> Self {
        Self::new(self.values, move |context| {
            if context.arithmetic.has_defect(defect) {
                Budget::anything(context.result.len())
            } else {
                (self.model)(context)
            }
        })
    }
}
