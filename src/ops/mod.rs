//! One file per op or family: its parameters, its f64 reference with an error model, and its ggml call.

pub mod attention;
pub mod elementwise;
pub mod exported;
pub mod formula;
pub mod lookups;
pub mod movement;
pub mod products;
pub mod recurrent;
pub mod rows;
pub mod spatial;
pub mod sweep;
pub mod training;
pub mod weights;

#[cfg(test)]
mod golden;

use std::any::Any;

use anyhow::{Result, ensure};

use crate::budget::Budget;
use crate::case::Params;
use crate::graph::{Graph, Layout, Operand};
use crate::precision::Arithmetic;
use crate::targets::ggml::{Builder, Tensor};

/// The `CASES` of each file in a folder.
type Family = &'static [&'static [Definition]];

const REGISTRY: &[Family] = &[
    attention::FAMILY,
    elementwise::FAMILY,
    movement::FAMILY,
    products::FAMILY,
    recurrent::FAMILY,
    rows::FAMILY,
    spatial::FAMILY,
    training::FAMILY,
];

/// A name that `-o` accepts, and how its parameters become a graph.
pub struct Definition {
    pub name: &'static str,
    /// Upstream's parameters with defaults, in upstream's order. An id takes the first form that has
    /// all its parameters. The spelling of a default gives the parameter's kind.
    pub forms: &'static [&'static str],
    /// Our parameters besides `amax`, `dist` and those of [`sweep`], which every op has.
    pub extras: &'static str,
    pub build: fn(&Params, &mut Graph) -> Result<()>,
}

fn definitions() -> impl Iterator<Item = &'static Definition> {
    REGISTRY.iter().copied().flatten().copied().flatten()
}

pub fn all() -> Vec<&'static Definition> {
    let mut definitions: Vec<_> = definitions().collect();
    definitions.sort_by_key(|definition| definition.name);
    definitions
}

pub fn find(name: &str) -> Result<&'static Definition> {
    let found = definitions().find(|definition| definition.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| crate::text::unknown("op", name, all().iter().map(|definition| definition.name)))
}

/// Small tensors can ask for hours of work, which no limit on memory would refuse. `loops` are the lengths of a
/// reference's nested loops.
fn check_work<const N: usize>(loops: [usize; N]) -> Result<()> {
    let steps = loops.into_iter().fold(1, usize::saturating_mul);
    ensure!(steps <= 1 << 34, "the case is too large: its reference would take more than 2^34 steps");
    Ok(())
}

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
