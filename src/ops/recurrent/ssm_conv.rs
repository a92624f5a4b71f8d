//! SSM_CONV, Mamba's causal convolution of each channel: `y[c, t] = Σᵢ a[t + i, c] · b[i, c]`.
//! SSM_CONV_BIAS_SILU adds the bias and the activation that backends fuse with it.

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, Params, RawNode, Reference};
use crate::numerics::budget::rounded::Rounded;
use crate::ops::elementwise::activation::Activation;
use crate::ops::elementwise::binary::Binary;
use crate::ops::formula::{decode, row};
use crate::ops::{Definition, check_work, formula};
use crate::tensor::{Layout, Operand, Type, row_index};

pub const CASES: &[Definition] = &[
    Definition {
        name: "SSM_CONV",
        forms: &["type=f32,ne_a=[8,256,1,1],ne_b=[4,256,1,1]"],
        extras: "v=0",
        read: Some(read),
        build: |params, graph| convolve(params, graph).map(drop),
    },
    Definition {
        name: "SSM_CONV_BIAS_SILU",
        forms: &["type=f32,ne_a=[8,256,1,1],ne_b=[4,256,1,1],fuse_bias=1"],
        extras: "v=0",
        read: None,
        build: build_fusion,
    },
];

fn convolve(params: &Params, graph: &mut Graph) -> Result<NodeId> {
    let (ty, signal, shape, kernel) =
        (params.float_type("type")?, params.signal()?, params.shape("ne_a")?, params.shape("ne_b")?);
    let ([columns, channels, sequences, last], taps) = (shape, kernel[0]);
    ensure!(last == 1, "`ne_a` must end in 1");
    ensure!(kernel == [taps, channels, 1, 1], "`ne_b` must be [taps,{channels},1,1]");
    ensure!(taps <= columns, "the rows of `ne_b` cannot be longer than those of `ne_a`");
    // ggml allows a gap between sequences only.
    let whole = [columns, channels + if params.flag("v")? { 64 } else { 0 }, sequences, 1];
    let a = graph.input_within("a", ty, shape, whole, signal.fill())?;
    let b = graph.input("b", ty, kernel, signal.weights())?;
    let result = graph.apply(Convolution, &[a, b], Type::F32, [channels, columns - taps + 1, sequences, 1])?;
    check_work([graph.layout(result).elements(), taps])?;
    Ok(result)
}

fn build_fusion(params: &Params, graph: &mut Graph) -> Result<()> {
    let mut result = convolve(params, graph)?;
    if params.flag("fuse_bias")? {
        let bias =
            graph.input("bias", params.ty("type"), [graph.shape(result)[0], 1, 1, 1], Fill::uniform(-1.0, 1.0))?;
        result = Binary::Add.apply(graph, result, bias)?;
    }
    graph.map(Activation::Silu, &[result], false).map(drop)
}

struct Convolution;

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a, b] = node.all()?;
    let ([columns, channels, sequences, last], taps) = (a.ne, b.ne[0]);
    node.fits(last == 1 && b.ne == [taps, channels, 1, 1] && taps <= columns)?;
    node.gives(Type::F32, [channels, columns - taps + 1, sequences, 1])?;
    Ok(Box::new(Convolution))
}

impl Op for Convolution {
    fn name(&self) -> &'static str {
        "SSM_CONV"
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { signal.fill() } else { signal.weights() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_ssm_conv, (sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (result, columns, taps) = (*result, sources[0].shape()[0], sources[1].shape()[0]);
        formula::reference(sources, move |sources, _| {
            let ([a, b], channels) = (decode(sources), result.ne[0]);
            let element = |index: usize| {
                let (channel, [token, sequence, _]) = (index % channels, row_index(result.ne, index / channels));
                let window = &row(&a, columns, sequence * channels + channel)[token..];
                window.iter().zip(row(&b, taps, channel)).map(|(&a, &b)| Rounded::from(a) * b).sum()
            };
            (0..result.elements()).map(element).collect()
        })
    }
}
