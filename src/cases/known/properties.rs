//! What a selector can ask of a node, by ggml's names. Every answer is a number.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};

use crate::graph::{self, Graph, NodeId, RawNode, View};
use crate::numerics::precision::Precision;
use crate::ops;
use crate::tensor::{Layout, Shape, Type};
use crate::util::text::unknown;

/// ggml has room for this many sources.
const SLOTS: usize = 10;

/// A node as it is about to be computed.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub graph: &'a Graph,
    pub id: NodeId,
    pub threads: usize,
}

/// From one node to another.
#[derive(Clone, Copy)]
pub enum Step {
    Stay,
    Source(usize),
    FirstReader,
}

/// What ggml has in the place of an op for an input, and for each kind of view.
const NO_OPS: [&str; 4] = ["NONE", "VIEW", "PERMUTE", "RESHAPE"];

static OPS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    NO_OPS.into_iter().chain(ops::all().into_iter().filter(|op| op.read.is_some()).map(|op| op.name)).collect()
});

impl Step {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "dst" => Some(Self::Stay),
            "reader" => Some(Self::FirstReader),
            _ => source_slot(name).map(Self::Source),
        }
    }
}

impl Facts<'_> {
    fn node(&self) -> Option<RawNode> {
        self.graph.raw_node(self.id)
    }

    fn op(&self) -> &'static str {
        match &self.graph.nodes[self.id].kind {
            graph::Kind::Input(_) => NO_OPS[0],
            graph::Kind::View { how: View::Window { .. }, .. } => NO_OPS[1],
            graph::Kind::View { how: View::Permute(_), .. } => NO_OPS[2],
            graph::Kind::View { how: View::Reshape, .. } => NO_OPS[3],
            graph::Kind::Op { op, .. } => op.name(),
        }
    }

    fn after(self, step: Step) -> Option<Self> {
        let id = match (step, &self.graph.nodes[self.id].kind) {
            (Step::Stay, _) => self.id,
            (Step::FirstReader, _) => self.graph.readers(self.id).next()?,
            (Step::Source(slot), graph::Kind::Op { op, sources }) => {
                sources[(0..sources.len()).find(|&position| op.slot(position) == slot)?]
            }
            (Step::Source(slot), _) => *self.graph.sources(self.id).get(slot)?,
        };
        Some(Self { id, ..self })
    }
}

/// How the values of a property are spelt.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Number,
    Flag,
    Type,
    Op,
    Precision,
    Word(&'static [(&'static str, i32)]),
}

/// The layouts that `ggml_is_contiguous` and its relatives test for, and that a flawed kernel may take for granted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Packing(&'static [usize]);

/// Each with the axes whose stride follows from the axis before.
pub const PACKINGS: &[(&str, Packing)] = &[
    ("contiguous", Packing(&[0, 1, 2, 3])),
    ("contiguous_1", Packing(&[0, 2, 3])),
    ("contiguous_2", Packing(&[0, 3])),
    ("contiguous_rows", Packing(&[0])),
    ("contiguous_to_2", Packing(&[0, 1])),
];

impl Packing {
    /// The strides that `layout` would have if it were packed in this way.
    pub fn strides(self, mut layout: Layout) -> Shape {
        for &axis in self.0 {
            layout.nb[axis] = match axis {
                0 => layout.ty.block_bytes(),
                1 => layout.row_bytes(),
                _ => layout.nb[axis - 1] * layout.ne[axis - 1],
            };
        }
        layout.nb
    }

    fn holds(self, layout: Layout) -> bool {
        let is_single = |axis: usize| layout.ne[axis] == if axis == 0 { layout.ty.block_len() } else { 1 };
        self.strides(layout).into_iter().enumerate().all(|(axis, stride)| is_single(axis) || layout.nb[axis] == stride)
    }
}

const SCALE_MODES: Kind = Kind::Word(&[
    ("nearest", 0),
    ("bilinear", 1),
    ("bicubic", 2),
    ("nearest|align_corners", 0x100),
    ("bilinear|align_corners", 0x101),
    ("bicubic|align_corners", 0x102),
    ("bilinear|antialias", 0x201),
    ("bilinear|align_corners|antialias", 0x301),
]);

const PRODUCTS: &[&str] = &["MUL_MAT", "MUL_MAT_ID"];
const ROPES: &[&str] = &["ROPE", "ROPE_BACK"];

/// A slot of `op_params` that has a name.
struct Parameter {
    name: &'static str,
    ops: &'static [&'static str],
    slot: usize,
    kind: Kind,
    is_real: bool,
}

const fn integer(name: &'static str, ops: &'static [&'static str], slot: usize, kind: Kind) -> Parameter {
    Parameter { name, ops, slot, kind, is_real: false }
}

const fn real(name: &'static str, ops: &'static [&'static str], slot: usize) -> Parameter {
    Parameter { name, ops, slot, kind: Kind::Number, is_real: true }
}

const PARAMETERS: &[Parameter] = &[
    integer("prec_acc", PRODUCTS, 0, Kind::Precision),
    integer("prec_acc", &["FLASH_ATTN_EXT"], 3, Kind::Precision),
    integer("prec_src", PRODUCTS, 3, Kind::Precision),
    real("max_bias", &["FLASH_ATTN_EXT", "SOFT_MAX"], 1),
    real("logit_softcap", &["FLASH_ATTN_EXT"], 2),
    real("bias", &["SCALE"], 1),
    real("alpha", &["SWIGLU_OAI"], 2),
    real("limit", &["SWIGLU_OAI", "SWIGLU_CLAMP"], 3),
    real("upper_bound", &["CLAMP"], 1),
    integer("order", &["ARGSORT"], 0, Kind::Word(&[("asc", 0), ("desc", 1)])),
    integer("n_dims", ROPES, 1, Kind::Number),
    integer("mode", ROPES, 2, Kind::Number),
    integer("n_offs", ROPES, 15, Kind::Number),
    integer("scale_mode", &["UPSCALE"], 0, SCALE_MODES),
    integer("n_groups", &["GROUP_NORM"], 0, Kind::Number),
    integer("pool_type", &["POOL_1D", "POOL_2D", "POOL_2D_BACK"], 0, Kind::Word(&[("max", 0), ("avg", 1)])),
    integer("is_2D", &["IM2COL"], 6, Kind::Flag),
];

type Read<T> = Box<dyn Fn(&T) -> Option<f64> + Send + Sync>;
type ReadFacts = dyn Fn(&Facts) -> Option<f64> + Send + Sync;

pub struct Property {
    pub kind: Kind,
    read: Box<ReadFacts>,
}

fn flag(holds: bool) -> Option<f64> {
    Some(u8::from(holds).into())
}

/// What a tensor has.
fn of_tensor(name: &str) -> Result<(Kind, Read<Layout>)> {
    let number =
        |read: fn(&Layout, usize) -> usize, axis| -> Read<Layout> { Box::new(move |it| Some(read(it, axis) as f64)) };
    let mut all: Vec<(String, Kind, Read<Layout>)> = vec![
        ("type".into(), Kind::Type, Box::new(|it| Some(it.ty.ggml_id().into()))),
        ("nelements".into(), Kind::Number, number(|it, _| it.elements(), 0)),
        ("nrows".into(), Kind::Number, number(|it, _| it.rows(), 0)),
        ("nbytes".into(), Kind::Number, number(|it, _| it.end() - it.offset, 0)),
        ("offset".into(), Kind::Number, number(|it, _| it.offset, 0)),
        ("type_size".into(), Kind::Number, number(|it, _| it.ty.block_bytes(), 0)),
    ];
    all.extend((0..4).map(|axis| (format!("ne{axis}"), Kind::Number, number(|it, axis| it.ne[axis], axis))));
    all.extend((0..4).map(|axis| (format!("nb{axis}"), Kind::Number, number(|it, axis| it.nb[axis], axis))));
    for &(name, packing) in PACKINGS {
        all.push((name.into(), Kind::Flag, Box::new(move |it| flag(packing.holds(*it)))));
    }
    match all.iter().position(|(known, ..)| known == name) {
        Some(found) => Ok((all[found].1, all.swap_remove(found).2)),
        None => Err(unknown(
            "property of a tensor",
            name,
            all.iter().map(|(name, ..)| name.as_str()).chain(["present", "op", "readers", "storage"]),
        )),
    }
}

/// The slot that a name such as `src1` stands for.
pub fn source_slot(name: &str) -> Option<usize> {
    name.strip_prefix("src")?.parse().ok().filter(|slot| *slot < SLOTS)
}

impl Property {
    /// Reads a name, or a product of names, that each of `ops` must have.
    pub fn parse(text: &str, ops: &[&str]) -> Result<Self> {
        if let Some((first, rest)) = text.split_once('*') {
            let (first, rest) = (Self::parse(first, ops)?, Self::parse(rest, ops)?);
            ensure!(first.kind == Kind::Number && rest.kind == Kind::Number, "only numbers can be multiplied");
            return Ok(Self::new(Kind::Number, move |facts| Some(first.of(facts)? * rest.of(facts)?)));
        }
        let (mut steps, mut name) = (Vec::new(), text.trim());
        while let Some((tensor, rest)) = name.split_once('.').filter(|(first, _)| *first != "op_params") {
            let choices = "the choices are `dst`, `src0` to `src9` and `reader`";
            steps.push(Step::named(tensor).with_context(|| format!("unknown tensor `{tensor}`; {choices}"))?);
            name = rest;
        }
        let (is_presence, of_others) = (name == "present", PARAMETERS.iter().find(|it| it.name == name));
        let property = match (name.strip_prefix("op_params."), of_others) {
            (Some(slot), _) => {
                let slot = slot.parse().ok().filter(|slot| *slot < 16).context("op_params has the slots 0 to 15")?;
                Self::new(Kind::Number, move |facts| Some(facts.node()?.integers::<1>(slot)[0].into()))
            }
            _ if steps.is_empty() => Self::of_node(name, ops)?,
            (_, Some(parameter)) => Self::of_node(name, parameter.ops)?,
            _ => Self::of_tensor(name)?,
        };
        Ok(Self::new(property.kind, move |facts| match steps.iter().copied().try_fold(*facts, Facts::after) {
            None if is_presence => flag(false),
            reached => property.of(&reached?),
        }))
    }

    fn new(kind: Kind, read: impl Fn(&Facts) -> Option<f64> + Send + Sync + 'static) -> Self {
        Self { kind, read: Box::new(read) }
    }

    fn of_tensor(name: &str) -> Result<Self> {
        Ok(match name {
            "present" => Self::new(Kind::Flag, |_| flag(true)),
            "op" => Self::new(Kind::Op, |facts| Some(OPS.iter().position(|name| *name == facts.op())? as f64)),
            "storage" => Self::new(Kind::Number, |facts| Some(facts.graph.nodes[facts.id].storage as f64)),
            "readers" => Self::new(Kind::Number, |facts| Some(facts.graph.readers(facts.id).count() as f64)),
            _ => {
                let (kind, read) = of_tensor(name)?;
                Self::new(kind, move |facts| read(&facts.graph.layout(facts.id)))
            }
        })
    }

    fn of_node(name: &str, ops: &[&str]) -> Result<Self> {
        let find = |name: &str, op: &str| PARAMETERS.iter().find(|it| it.name == name && it.ops.contains(&op));
        match name {
            "in_place" => {
                return Ok(Self::new(Kind::Flag, |facts| flag(facts.graph.nodes[facts.id].storage != facts.id)));
            }
            "threads" => return Ok(Self::new(Kind::Number, |facts| Some(facts.threads as f64))),
            _ => {}
        }
        let of_op = |op: &&str| {
            let names = PARAMETERS.iter().filter(|it| it.ops.contains(op)).map(|it| it.name);
            let names = names.chain(["in_place", "threads", "dst.NAME", "srcN.NAME", "op_params.N"]);
            find(name, op).ok_or_else(|| unknown(&format!("property of {op}"), name, names))
        };
        let &Parameter { name, kind, .. } = ops.iter().map(of_op).collect::<Result<Vec<_>>>()?[0];
        Ok(Self::new(kind, move |facts| {
            let node = facts.node()?;
            let &Parameter { slot, is_real, .. } = find(name, &node.op)?;
            Some(if is_real { node.reals::<1>(slot)[0].into() } else { node.integers::<1>(slot)[0].into() })
        }))
    }

    /// `None` if it concerns a source that the node lacks.
    pub fn of(&self, facts: &Facts) -> Option<f64> {
        (self.read)(facts)
    }
}

impl Kind {
    /// The words for its values. One word may stand for several.
    pub fn words(self) -> Vec<(&'static str, i32)> {
        match self {
            Self::Number | Self::Flag => Vec::new(),
            Self::Word(words) => words.to_vec(),
            Self::Op => OPS.iter().copied().zip(0..).collect(),
            Self::Precision => Precision::FOR_ACTIVATIONS.iter().map(|&(name, value)| (name, value as i32)).collect(),
            Self::Type => {
                let quantised = Type::all().filter(|ty| ty.block_len() > 1).map(|ty| ("quantised", ty));
                let named = Type::all().map(|ty| (ty.name(), ty));
                named.chain(quantised).map(|(name, ty)| (name, ty.ggml_id())).collect()
            }
        }
    }
}
