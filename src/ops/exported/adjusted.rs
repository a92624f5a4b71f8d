//! Ops with parameters that no ordinary case can spell. Their references are built from those of the template.

use anyhow::Result;

use crate::ggml::{Builder, Tensor};
use crate::graph::{Context, Op, Reference};
use crate::symbol;
use crate::tensor::{Layout, Operand, Shape};

#[derive(Clone, Default)]
pub struct Adjustment {
    /// Slots of `op_params` that are set after the constructor has run.
    pub op_params: Vec<(usize, i32)>,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Meaning {
    #[default]
    Same,
    /// That of the template on a first source times this factor, as for attention with another scale.
    Scaled(f64),
    /// CONT into another shape.
    Reshaped(Shape),
}

impl Adjustment {
    pub fn apply(&self, op: Box<dyn Op>) -> Box<dyn Op> {
        let is_needed = !self.op_params.is_empty() || self.meaning != Meaning::Same;
        if is_needed { Box::new(Adjusted { op, adjustment: self.clone() }) } else { op }
    }
}

struct Adjusted {
    op: Box<dyn Op>,
    adjustment: Adjustment,
}

/// A source with other values.
struct Substitute {
    position: usize,
    layout: Layout,
    values: Vec<f64>,
}

impl Substitute {
    fn among<'a>(&'a self, sources: &[Operand<'a>]) -> Vec<Operand<'a>> {
        let mut sources = sources.to_vec();
        sources[self.position] = Operand::computed(&self.layout, &self.values);
        sources
    }
}

impl Adjusted {
    /// The template's reference, with `values` for the source at `position`.
    fn reference_with(&self, sources: &[Operand], result: &Layout, position: usize, values: Vec<f64>) -> Reference {
        let layout = Layout::contiguous(sources[position].ty(), sources[position].shape()).expect("the source exists");
        let substitute = Substitute { position, layout, values };
        let Reference { values, model } = self.op.reference(&substitute.among(sources), result);
        let own = values.clone();
        Reference::new(values, move |context| {
            model(&Context { result: &own, sources: &substitute.among(context.sources), ..*context })
        })
    }
}

impl Op for Adjusted {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        if let Meaning::Reshaped(shape) = self.adjustment.meaning {
            let [ne0, ne1, ne2, ne3] = shape.map(|size| size as i64);
            return ggml.node(symbol!(ggml_cont_4d), (sources[0], ne0, ne1, ne2, ne3));
        }
        let node = self.op.emit(ggml, sources)?;
        self.adjustment.op_params.iter().for_each(|&(slot, value)| ggml.set_op_param(node, slot, value));
        Ok(node)
    }

    fn flops(&self, sources: &[Layout], result: &Layout) -> f64 {
        self.op.flops(sources, result)
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        match self.adjustment.meaning {
            Meaning::Same | Meaning::Reshaped(_) => self.op.reference(sources, result),
            Meaning::Scaled(factor) => {
                self.reference_with(sources, result, 0, sources[0].values().iter().map(|x| x * factor).collect())
            }
        }
    }

    fn share_read(&self, sources: &[Layout]) -> f64 {
        self.op.share_read(sources)
    }
}
