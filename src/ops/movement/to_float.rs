//! TO_FLOAT: the decoder in a build's type traits, which llama.cpp's tools call on the host. It is no op of ggml.

use anyhow::Result;
use rand::Rng as _;

use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Distribution, Fill};
use crate::graph::{Graph, Op, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] =
    &[Definition { name: "TO_FLOAT", forms: &["type=q4_0,ne=[1024,64,1,1]"], extras: "", read: Some(read), build }];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, shape, signal) = (params.real_type("type")?, params.shape("ne")?, params.signal()?);
    let fill = match ty.block_format() {
        _ if signal.dist != Distribution::Uniform || signal.amax != 1.0 => signal.fill(),
        Some(_) => Fill::weights(),
        None => any_bits(ty),
    };
    let source = graph.input("a", ty, shape, fill)?;
    graph.apply(ToFloat(ty), &[source], Type::F32, shape).map(drop)
}

/// Numbers of every exponent, with subnormals, infinities and NaN.
fn any_bits(ty: Type) -> Fill {
    Fill::rows(move |row, values| {
        let mut bytes = vec![0; ty.bytes_for(values.len())];
        row.rng.fill_bytes(&mut bytes);
        ty.decode(&bytes, values);
    })
}

struct ToFloat(Type);

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.fits(!a.ty.is_integer() && a.is_packed())?;
    node.gives(Type::F32, a.ne)?;
    Ok(Box::new(ToFloat(a.ty)))
}

impl Op for ToFloat {
    fn name(&self) -> &'static str {
        "TO_FLOAT"
    }

    fn name_in_ggml(&self) -> &'static str {
        "CUSTOM"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.decoded(sources[0], self.0)
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let is_exact = self.0.block_format().is_none();
        Reference::new(sources[0].values().into_owned(), move |context| match is_exact {
            true => Budget::Exact,
            false => context.result.iter().map(|value| Allowance::bound(F32_ROUNDING * value.abs())).collect(),
        })
    }
}
