//! What a selector can ask of a node, by ggml's names. Every answer is a number.

use anyhow::{Context, Result, ensure};

use crate::graph::RawNode;
use crate::numerics::precision::Precision;
use crate::tensor::{Layout, Shape, Type};
use crate::util::text::unknown;

/// ggml has room for this many sources.
const SLOTS: usize = 10;

/// A node as it is about to be computed.
pub struct Facts {
    pub node: RawNode,
    pub in_place: bool,
    pub threads: usize,
}

/// How the values of a property are spelt.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Number,
    Flag,
    Type,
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
    integer("n_dims", ROPES, 1, Kind::Number),
    integer("mode", ROPES, 2, Kind::Number),
    integer("n_offs", ROPES, 15, Kind::Number),
    integer("scale_mode", &["UPSCALE"], 0, SCALE_MODES),
    integer("n_groups", &["GROUP_NORM"], 0, Kind::Number),
    integer("pool_type", &["POOL_1D", "POOL_2D", "POOL_2D_BACK"], 0, Kind::Word(&[("max", 0), ("avg", 1)])),
    integer("is_2D", &["IM2COL"], 6, Kind::Flag),
];

type Read<T> = Box<dyn Fn(&T) -> Option<f64> + Send + Sync>;

pub struct Property {
    pub kind: Kind,
    read: Read<Facts>,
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
        ("type_size".into(), Kind::Number, number(|it, _| it.ty.block_bytes(), 0)),
    ];
    all.extend((0..4).map(|axis| (format!("ne{axis}"), Kind::Number, number(|it, axis| it.ne[axis], axis))));
    all.extend((0..4).map(|axis| (format!("nb{axis}"), Kind::Number, number(|it, axis| it.nb[axis], axis))));
    for &(name, packing) in PACKINGS {
        all.push((name.into(), Kind::Flag, Box::new(move |it| flag(packing.holds(*it)))));
    }
    match all.iter().position(|(known, ..)| known == name) {
        Some(found) => Ok((all[found].1, all.swap_remove(found).2)),
        None => {
            Err(unknown("property of a tensor", name, all.iter().map(|(name, ..)| name.as_str()).chain(["present"])))
        }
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
        match text.trim().split_once('.') {
            Some(("op_params", slot)) => {
                let slot = slot.parse().ok().filter(|slot| *slot < 16).context("op_params has the slots 0 to 15")?;
                Ok(Self::new(Kind::Number, move |facts| Some(facts.node.integers::<1>(slot)[0].into())))
            }
            Some((tensor, name)) => Self::of_tensor(tensor, name),
            None => Self::of_node(text.trim(), ops),
        }
    }

    fn new(kind: Kind, read: impl Fn(&Facts) -> Option<f64> + Send + Sync + 'static) -> Self {
        Self { kind, read: Box::new(read) }
    }

    fn of_tensor(tensor: &str, name: &str) -> Result<Self> {
        let slot = source_slot(tensor);
        ensure!(
            slot.is_some() || tensor == "dst",
            "unknown tensor `{tensor}`; the choices are `dst` and `src0` to `src9`"
        );
        let layout = move |facts: &Facts| slot.map_or(Some(facts.node.result), |slot| facts.node.source(slot));
        if name == "present" {
            return Ok(Self::new(Kind::Flag, move |facts| flag(layout(facts).is_some())));
        }
        let (kind, read) = of_tensor(name)?;
        Ok(Self::new(kind, move |facts| read(&layout(facts)?)))
    }

    fn of_node(name: &str, ops: &[&str]) -> Result<Self> {
        let find = |name: &str, op: &str| PARAMETERS.iter().find(|it| it.name == name && it.ops.contains(&op));
        match name {
            "in_place" => return Ok(Self::new(Kind::Flag, |facts| flag(facts.in_place))),
            "threads" => return Ok(Self::new(Kind::Number, |facts| Some(facts.threads as f64))),
            _ => {}
        }
        let of_op = |op: &&str| {
            let names = PARAMETERS.iter().filter(|it| it.ops.contains(op)).map(|it| it.name);
            let names = names.chain(["in_place", "threads", "dst.NAME", "srcN.NAME", "op_params.N"]);
            find(name, op).ok_or_else(|| unknown(&format!("property of {op}"), name, names))
        };
        let &Parameter { name, kind, .. } = ops.iter().map(of_op).collect::<Result<Vec<_>>>()?[0];
        Ok(Self::new(kind, move |Facts { node, .. }| {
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
            Self::Precision => Precision::FOR_ACTIVATIONS.iter().map(|&(name, value)| (name, value as i32)).collect(),
            Self::Type => {
                let quantised = Type::all().filter(|ty| ty.block_len() > 1).map(|ty| ("quantised", ty));
                let named = Type::all().map(|ty| (ty.name(), ty));
                named.chain(quantised).map(|(name, ty)| (name, ty.ggml_id())).collect()
            }
        }
    }
}
