//! The id of an exported op, as upstream spells it:
//! `ROPE(name=Qcur-0,type=f32,ne=[64,8,2,1],op_params=[1:64,5:1176256512],sources=f32[64,8,2,1]nb[4,256,4096,8192],i32[2,1,1,1])`.

use std::fmt;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use super::{Export, OP_PARAMS};
use crate::graph::strided;
use crate::tensor::{Layout, Shape};
use crate::util::text::split_list;

static PARAMS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"^(?:name=([^,]*),)?type=([^,]*),ne=\[([^\]]*)\],op_params=\[([^\]]*)\],sources=([^=]*)(,[a-z_]+=.*)?$";
    Regex::new(pattern).expect("the pattern is valid")
});

fn four(text: &str) -> Result<Shape> {
    let numbers = text.split(',').map(|number| number.parse().ok()).collect::<Option<Vec<usize>>>();
    numbers.and_then(|numbers| numbers.try_into().ok()).with_context(|| format!("[{text}] is not four sizes"))
}

fn source(text: &str) -> Result<Layout> {
    let parts = text.strip_suffix(']').and_then(|rest| rest.split_once('['));
    let (ty, rest) = parts.with_context(|| format!("`{text}` is not a source such as f32[8,4,1,1]nb[4,64,256,256]"))?;
    let (ne, nb) = rest.split_once("]nb[").unwrap_or((rest, "0,0,0,0"));
    let (layout, nb) = (Layout::contiguous(ty.parse()?, four(ne)?)?, four(nb)?);
    Ok(if nb[0] == 0 { layout } else { Layout { nb, ..layout } })
}

impl Export {
    /// Whether these are the parameters of an exported op, and not those of an ordinary case.
    pub fn is_meant_by(params: &str) -> bool {
        params.contains("op_params=")
    }

    pub fn parse(op: &'static str, params: &str) -> Result<Self> {
        let params: String = params.split_whitespace().collect();
        let found = PARAMS.captures(&params).context("expected [name=..,]type=..,ne=[..],op_params=[..],sources=..")?;
        let part = |number| found.get(number).map_or("", |part| part.as_str());
        let mut op_params = [0; OP_PARAMS];
        for item in split_list(part(4)) {
            let entry = item.split_once(':').and_then(|(slot, value)| Some((slot.parse().ok()?, value.parse().ok()?)));
            let entry = entry.filter(|(slot, _): &(usize, i32)| *slot < OP_PARAMS);
            let (slot, value) = entry.with_context(|| format!("`{item}` is not a slot of op_params with its value"))?;
            op_params[slot] = value;
        }
        let is_ours = |item: &str| item.starts_with("amax=") || item.starts_with("dist=");
        ensure!(split_list(part(6)).all(is_ours), "only `amax` and `dist` can follow the sources");
        let result = Layout::contiguous(part(2).parse()?, four(part(3))?)?;
        Ok(Self {
            op,
            name: Self::plain_name(part(1)),
            ty: result.ty,
            ne: result.ne,
            op_params,
            sources: split_list(part(5)).map(source).collect::<Result<_>>()?,
            extras: part(6).to_owned(),
        })
    }

    /// A node's name without the characters that have a meaning in an id.
    pub fn plain_name(name: &str) -> String {
        name.replace(|character: char| !character.is_ascii_alphanumeric() && !"-._".contains(character), "_")
    }
}

fn list(numbers: Shape) -> String {
    format!("{numbers:?}").replace(' ', "")
}

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { op, ty, extras, .. } = self;
        let name = if self.name.is_empty() { String::new() } else { format!("name={},", self.name) };
        let set = self.op_params.iter().enumerate().filter(|(_, value)| **value != 0);
        let op_params = set.map(|(slot, value)| format!("{slot}:{value}")).collect::<Vec<_>>().join(",");
        let source = |layout: &Layout| {
            let strides = if strided::is_plain(layout) { String::new() } else { format!("nb{}", list(layout.nb)) };
            format!("{}{}{strides}", layout.ty, list(layout.ne))
        };
        let sources = self.sources.iter().map(source).collect::<Vec<_>>().join(",");
        write!(f, "{op}({name}type={ty},ne={},op_params=[{op_params}],sources={sources}{extras})", list(self.ne))
    }
}
