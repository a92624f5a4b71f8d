//! What each op's `op_params` and sources mean, in the parameters of its ordinary cases.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};

use super::adjusted::{Adjustment, Meaning};
use super::{Export, OP_PARAMS};
use crate::ggml::PRECISION_F32;
use crate::ops;
use crate::tensor::{Layout, Shape};
use crate::util::text::split_list;

const HINT_HADAMARD: i32 = 1;
const ROPE_MULTI: i32 = 8;
const ROPE_VISION: i32 = 24;
const ROPE_INTERLEAVED: i32 = 40;

/// An ordinary case, and how the export may differ from it besides in strides.
#[derive(Clone, Default)]
pub struct Template {
    /// The case's name, where it is not the op's.
    pub case: Option<&'static str>,
    pub params: String,
    /// The export's sources in the order of the case's, where that is not ggml's.
    pub(super) sources: Option<Vec<Layout>>,
    /// The source that may have more rows than are read.
    pub(super) padded_mask: Option<usize>,
    pub(super) mixes_floats: bool,
    pub(super) result_shape: Option<Shape>,
    pub(super) adjustment: Adjustment,
}

impl From<String> for Template {
    fn from(params: String) -> Self {
        Self { params, ..Self::default() }
    }
}

/// Reads an export, and remembers which slots of `op_params` were given a meaning.
struct Reader<'a> {
    export: &'a Export,
    understood: [Cell<bool>; OP_PARAMS],
}

fn ratio(whole: Shape, part: Shape) -> Shape {
    std::array::from_fn(|axis| (whole[axis] / part[axis]).max(1))
}

impl Reader<'_> {
    fn integer(&self, slot: usize) -> i32 {
        self.understood[slot].set(true);
        self.export.op_params[slot]
    }

    fn real(&self, slot: usize) -> f32 {
        f32::from_bits(self.integer(slot) as u32)
    }

    fn precision(&self, slot: usize) -> Result<&'static str> {
        match self.integer(slot) {
            0 => Ok("def"),
            PRECISION_F32 => Ok("f32"),
            other => bail!("it requests precision {other}, and only F32 can be kept"),
        }
    }

    fn source(&self, position: usize) -> Result<Layout> {
        self.export.sources.get(position).copied().with_context(|| format!("it lacks source {position}"))
    }

    fn has(&self, position: usize) -> bool {
        position < self.export.sources.len()
    }

    /// `name=value` for whole numbers in consecutive slots.
    fn integers(&self, names: &str) -> String {
        let assign = |(slot, name)| format!("{name}={}", self.integer(slot));
        names.split(',').enumerate().map(assign).collect::<Vec<_>>().join(",")
    }

    fn template(&self) -> Result<Template> {
        let (op, result) = (self.export.op, self.export.ne);
        let Layout { ty, ne, .. } = self.source(0)?;
        let params = match op {
            "MUL_MAT" | "MUL_MAT_ID" => return self.product(),
            "FLASH_ATTN_EXT" => return self.attention(),
            "SOFT_MAX" => return self.soft_max(),
            "ROPE" => return self.rope(),
            "SET_ROWS" => return self.set_rows(),
            "CLAMP" => return self.clamp(),
            "CONT" => return self.cont(),
            "RWKV_WKV6" => return self.rwkv(&[2, 4, 0, 1, 5, 3]),
            "RWKV_WKV7" => return self.rwkv(&[0, 1, 2, 3, 6, 4, 5]),
            "ADD" | "SUB" | "MUL" | "DIV" => {
                let b = self.source(1)?.ne;
                let params = format!("type={ty},ne={b:?},nr={:?}", ratio(ne, b));
                return Ok(Template { mixes_floats: true, ..params.into() });
            }
            "REGLU" | "GEGLU" | "SWIGLU" | "GEGLU_ERF" | "GEGLU_QUICK" | "SWIGLU_OAI" | "SWIGLU_CLAMP" => {
                // The first slot holds the op's number, which its name has replaced.
                self.integer(0);
                let rest = match op {
                    "SWIGLU_OAI" => format!("alpha={},limit={}", self.real(2), self.real(3)),
                    "SWIGLU_CLAMP" => format!("limit={}", self.real(3)),
                    _ if self.has(1) => "split".to_owned(),
                    _ => format!("swapped={}", self.integer(1)),
                };
                format!("type={ty},ne_a={ne:?},{rest}")
            }
            "SCALE" => format!("type={ty},ne={ne:?},scale={},bias={}", self.real(0), self.real(1)),
            "LEAKY_RELU" => format!("type={ty},ne_a={ne:?},negative_slope={},inplace=0", self.real(0)),
            "NORM" | "RMS_NORM" | "L2_NORM" => format!("type={ty},ne={ne:?},eps={}", self.real(0)),
            "GROUP_NORM" => format!("type={ty},ne={ne:?},num_groups={},eps={}", self.integer(0), self.real(1)),
            "ADD_ID" => {
                let (biases, [width, used, tokens, _]) = (self.source(1)?, ne);
                let sizes = format!("n_embd={width},n_experts={},n_experts_used={used},n_token={tokens}", biases.ne[1]);
                format!("type_a={ty},type_b={},{sizes}", biases.ty)
            }
            "GET_ROWS" => format!("type={ty},n={},m={},r={},be1={},be2={}", ne[0], ne[1], result[1], ne[2], ne[3]),
            "CPY" => format!("type_src={ty},type_dst={},ne_src={ne:?},ne_dst={result:?}", self.export.ty),
            "REPEAT" => format!("type={ty},ne={ne:?},nr={:?}", ratio(result, ne)),
            "CONCAT" => {
                let axis = self.integer(0);
                let size = *self.source(1)?.ne.get(axis as usize).context("its axis is not one of the four")?;
                format!("type={ty},ne_a={ne:?},ne_b_d={size},dim={axis},v=0")
            }
            "PAD" => format!("type={ty},ne_a={ne:?},{}", self.integers("lp0,rp0,lp1,rp1,lp2,rp2,lp3,rp3,circular")),
            "FILL" => format!("type={ty},ne={ne:?},c={}", self.real(0)),
            "TRI" => format!("type={ty},ne={ne:?},{}", self.integers("tri_type")),
            "DIAG_MASK_INF" => format!("type={ty},ne={ne:?},{}", self.integers("n_past")),
            "ARGSORT" => format!("type={ty},ne={ne:?},{}", self.integers("order")),
            "TOP_K" => format!("type={ty},ne={ne:?},k={},ties=0", result[0]),
            "SOLVE_TRI" => format!("type={ty},ne_lhs={ne:?},ne_rhs={:?}", self.source(1)?.ne),
            "SSM_CONV" => format!("type={ty},ne_a={ne:?},ne_b={:?}", self.source(1)?.ne),
            "SSM_SCAN" => {
                let ([head_dim, heads, tokens, sequences], groups) = (self.source(1)?.ne, self.source(4)?.ne[1]);
                let sizes = format!("d_state={},head_dim={head_dim},n_head={heads},n_group={groups}", ne[0]);
                format!("type={ty},{sizes},n_seq_tokens={tokens},n_seqs={sequences},K={}", self.integer(0).max(1))
            }
            "GATED_DELTA_NET" => {
                let ([size, heads, tokens, sequences], value_heads) = (ne, self.source(2)?.ne[1]);
                let sizes = format!("head_count={heads},head_size={size},n_seq_tokens={tokens},n_seqs={sequences}");
                let (repeat, per_channel) = (value_heads / heads, self.source(3)?.ne[0] > 1);
                format!("type={ty},{sizes},v_repeat={repeat},kda={per_channel},K={}", self.integer(0).max(1))
            }
            "IM2COL" => {
                let input = self.source(1)?;
                let types = format!("type_input={},type_kernel={ty},dst_type={}", input.ty, self.export.ty);
                format!("{types},ne_input={:?},ne_kernel={ne:?},{}", input.ne, self.integers("s0,s1,p0,p1,d0,d1,is_2D"))
            }
            _ => self.without_parameters()?,
        };
        Ok(params.into())
    }

    /// An op of one source whose cases have nothing but a type, a shape and a layout: unary ops, sums and the like.
    fn without_parameters(&self) -> Result<String> {
        let form = ops::find(self.export.op)?.forms[0];
        let names: Vec<&str> = split_list(form).map(|item| item.split('=').next().unwrap_or(item)).collect();
        let is_bare = names.iter().all(|name| ["type", "ne", "ne_a", "v", "permute", "slice"].contains(name));
        // XIELU alone keeps numbers in op_params that its cases do not show.
        ensure!(is_bare && !self.has(1) && self.export.op != "XIELU", "exports of this op cannot be expressed");
        // A unary op's number.
        self.integer(0);
        let Layout { ty, ne, .. } = self.source(0)?;
        Ok(format!("type={ty},{}={ne:?}", if names.contains(&"ne_a") { "ne_a" } else { "ne" }))
    }

    fn product(&self) -> Result<Template> {
        let (a, b) = (self.source(0)?, self.source(1)?);
        let [k, m, batch2, batch3] = a.ne;
        let requests = match [self.precision(0)?, self.precision(3)?] {
            ["def", "def"] => String::new(),
            [accumulator, activations] => format!("prec_acc={accumulator},prec_src={activations}"),
        };
        let common = format!("type_a={},type_b={},m={m},k={k},{requests}", a.ty, b.ty);
        if self.export.op == "MUL_MAT_ID" {
            let ([used, tokens, ..], is_shared) = (self.source(2)?.ne, b.ne[1] == 1);
            return Ok(format!("{common},n_mats={batch2},n_used={used},b={is_shared},n={tokens}").into());
        }
        let [_, _, repeat2, repeat3] = ratio(b.ne, a.ne);
        let params = format!("{common},n={},bs=[{batch2},{batch3}],nr=[{repeat2},{repeat3}]", b.ne[1]);
        let is_hadamard = self.export.op_params[1] == HINT_HADAMARD && self.integer(1) != 0;
        Ok(Template { case: is_hadamard.then_some("MUL_MAT_HADAMARD"), ..params.into() })
    }

    fn attention(&self) -> Result<Template> {
        let (k, v, [head_size, queries, heads, sequences]) = (self.source(1)?, self.source(2)?, self.source(0)?.ne);
        let params = [
            format!("hsk={head_size},hsv={},nh={},kv={},nb={queries}", v.ne[0], k.ne[2], k.ne[1]),
            format!("nr23=[{},{sequences}],mask={},sinks={}", heads / k.ne[2], self.has(3), self.has(4)),
            format!("max_bias={},logit_softcap={},prec={}", self.real(1), self.real(2), self.precision(3)?),
            format!("type_K={},type_V={},kv_view=0,v_is_view_of_k=0", k.ty, v.ty),
        ];
        let (scale, usual) = (self.real(0), 1.0 / (head_size as f32).sqrt());
        ensure!(scale.is_finite(), "its scale is {scale}");
        let mut template = Template { padded_mask: Some(3), ..params.join(",").into() };
        if scale != usual {
            let meaning = Meaning::Scaled(f64::from(scale) / f64::from(usual));
            template.adjustment = Adjustment { op_params: vec![(0, self.integer(0))], meaning };
        }
        Ok(template)
    }

    fn soft_max(&self) -> Result<Template> {
        let a = self.source(0)?;
        let mask = self.source(1).unwrap_or(a);
        let (shape, [_, _, repeat2, repeat3]) = ([a.ne[0], a.ne[1], mask.ne[2], mask.ne[3]], ratio(a.ne, mask.ne));
        let params = [
            format!("type={},ne={shape:?},nr23=[{repeat2},{repeat3}],m_prec={}", a.ty, mask.ty),
            format!("mask={},sinks={},scale={},max_bias={}", self.has(1), self.has(2), self.real(0), self.real(1)),
        ];
        Ok(Template { padded_mask: Some(1), ..params.join(",").into() })
    }

    fn rope(&self) -> Result<Template> {
        let (Layout { ty, ne, .. }, mode) = (self.source(0)?, self.integer(2));
        let size = |slot| usize::try_from(self.integer(slot)).context("op_params has a negative size");
        let (channels, first_channel) = (size(1)? * if mode == ROPE_VISION { 2 } else { 1 }, size(15)?);
        let [base, scale, extrapolation, magnitude, fast, slow] = [5, 6, 7, 8, 9, 10].map(|slot| self.real(slot));
        let params = [
            format!("type={ty},ne_a={ne:?},n_dims={channels},mode={mode},n_offs={first_channel},ff={}", self.has(2)),
            format!("fs={scale},ef={extrapolation},af={magnitude},freq_base={base},n_ctx_orig={}", self.integer(4)),
            format!("beta_fast={fast},beta_slow={slow}"),
        ];
        let (params, pairs) = (params.join(","), [size(11)?, size(12)?, size(13)?, size(14)?]);
        match mode {
            ROPE_MULTI | ROPE_INTERLEAVED => {
                ensure!(pairs != [0; 4], "its sections do not fit");
                Ok(format!("{params},sections={pairs:?}").into())
            }
            ROPE_VISION => {
                ensure!(pairs[..2] == [channels / 4; 2], "its sections are not two equal halves");
                let op_params = (11..15).map(|slot| (slot, self.integer(slot))).collect();
                Ok(Template { adjustment: Adjustment { op_params, ..Adjustment::default() }, ..params.into() })
            }
            _ => Ok(params.into()),
        }
    }

    /// ggml keeps the table as the last source, and did not before September 2025.
    fn set_rows(&self) -> Result<Template> {
        let (rows, indices) = (self.source(0)?, self.source(1)?);
        let table = self.source(2).or_else(|_| Layout::contiguous(self.export.ty, self.export.ne))?;
        let shape = [table.ne[0], table.ne[1], indices.ne[1], indices.ne[2]];
        let [_, _, repeat2, repeat3] = ratio(table.ne, shape);
        let types = format!("type_src={},type_dst={},type_idx={}", rows.ty, table.ty, indices.ty);
        let params = format!("{types},ne={shape:?},nr23=[{repeat2},{repeat3}],r={}", rows.ne[1]);
        Ok(Template { sources: Some(vec![table, rows, indices]), ..params.into() })
    }

    /// `order` has ggml's positions of r, w, k, v, the state and the rest.
    fn rwkv(&self, order: &[usize]) -> Result<Template> {
        let sources = order.iter().map(|&position| self.source(position)).collect::<Result<Vec<_>>>()?;
        let (Layout { ty, ne: [size, heads, tokens, _], .. }, sequences) = (sources[0], sources[4].ne[1]);
        let sizes =
            format!("head_count={heads},head_size={size},n_seq_tokens={},n_seqs={sequences}", tokens / sequences);
        Ok(Template { sources: Some(sources), ..format!("type={ty},{sizes}").into() })
    }

    /// An id has no infinities, and the largest numbers clamp finite inputs alike.
    fn clamp(&self) -> Result<Template> {
        let (Layout { ty, ne, .. }, [least, most]) = (self.source(0)?, [0, 1].map(|slot| self.real(slot)));
        let [low, high] = [least, most].map(|bound| bound.clamp(f32::MIN, f32::MAX));
        let mut template = Template::from(format!("type={ty},ne={ne:?},min={low:e},max={high:e}"));
        if (low, high) != (least, most) {
            template.adjustment.op_params = vec![(0, self.integer(0)), (1, self.integer(1))];
        }
        Ok(template)
    }

    fn cont(&self) -> Result<Template> {
        let (source, result) = (self.source(0)?, self.export.ne);
        let mut template = Template::from(format!("type={},ne={:?},permute=[0,1,2,3]", source.ty, source.ne));
        if result != source.ne && result.iter().product::<usize>() == source.elements() {
            (template.result_shape, template.adjustment.meaning) = (Some(result), Meaning::Reshaped(result));
        }
        Ok(template)
    }
}

impl Export {
    pub fn template(&self) -> Result<Template> {
        let reader = Reader { export: self, understood: Default::default() };
        let template = reader.template()?;
        match (0..OP_PARAMS).find(|&slot| self.op_params[slot] != 0 && !reader.understood[slot].get()) {
            Some(slot) => bail!("op_params[{slot}] is {}, which cannot be kept", self.op_params[slot]),
            None => Ok(template),
        }
    }
}
