//! What llama.cpp does with each tensor of a model, told from its name and shape, and the case that does the same.

use crate::graph::Params;
use crate::tensor::gguf::{Model, Tensor};

/// Matrices whose rows are looked up, by the ends of their names.
const TABLES: &str = "token_embd position_embd token_types embed_tokens attn_rel_b compressor_ape tid2eid markov_w1 \
                      selector_predecessor selector_successor";
/// The kernels of convolutions and the coefficients of recurrences, which look like matrices.
const NO_PRODUCTS: &str = "conv conv1 conv2 conv1d conv1d_q conv1d_k conv1d_v conv_base dw ssm_a ssm_d \
                           time_mix_first time_mix_r_k embd_centroids";

/// A prompt needs the logits of few tokens, and those of all would fill the memory. This many leave the vector kernels.
const MAX_LOGIT_ROWS: usize = 32;
const DEFAULT_EXPERTS_USED: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Lookup,
    Product,
    /// The product that gives the logits.
    Head,
    Experts,
    Scale,
    Bias,
}

impl Use {
    /// Embeddings have two uses in a model that ties its head to them.
    pub fn of(tensor: &Tensor, model: &Model) -> &'static [Self] {
        let (name, ty, [_, rows, matrices, batches]) = (tensor.name.as_str(), tensor.layout.ty, tensor.layout.ne);
        let stem = name.strip_suffix(".weight").unwrap_or(name);
        let last = stem.rsplit('.').next().unwrap_or(stem);
        let is_among = |ends: &str| ends.split(' ').any(|end| last.ends_with(end));
        let is_vector = rows == 1 && matrices == 1;
        let is_head_tied = || {
            model.hyperparameter("attention.causal") != Some(0) && model.names().all(|other| other != "output.weight")
        };
        match last {
            _ if batches > 1 => &[],
            _ if stem == "token_embd" && matrices == 1 && is_head_tied() => &[Self::Lookup, Self::Head],
            _ if matrices == 1 && is_among(TABLES) => &[Self::Lookup],
            "bias" if is_vector && ty.float().is_some() => &[Self::Bias],
            _ if last.contains("norm") && is_vector && ty.float().is_some() => &[Self::Scale],
            _ if rows == 1 || ty.is_integer() || last.contains("norm") || is_among(NO_PRODUCTS) => &[],
            "bias" | "scale" => &[],
            _ if stem == "output" && matrices == 1 => &[Self::Head],
            _ if last.ends_with("exps") => &[Self::Experts],
            _ => &[Self::Product],
        }
    }

    pub fn is_product(self) -> bool {
        matches!(self, Self::Product | Self::Head | Self::Experts)
    }

    /// The op and the parameters of the case that uses `tensor` so, on `tokens` at once.
    pub fn case(self, tensor: &Tensor, model: &Model, tokens: usize) -> (&'static str, String) {
        let (ty, [k, m, matrices, _]) = (tensor.layout.ty, tensor.layout.ne);
        let elementwise = format!("type={ty},ne=[{k},1,1,1],nr=[1,{tokens},1,1]");
        match self {
            Self::Lookup => ("GET_ROWS", format!("type={ty},n={k},m={m},r={tokens}")),
            Self::Product => ("MUL_MAT", format!("type_a={ty},m={m},n={tokens},k={k},bs=[{matrices},1]")),
            Self::Head => Self::Product.case(tensor, model, tokens.min(MAX_LOGIT_ROWS)),
            Self::Experts => {
                let used = model.hyperparameter("expert_used_count").map_or(DEFAULT_EXPERTS_USED, |used| used as usize);
                // Each expert's last matrix gets that expert's own activations.
                let (used, shared) = (used.clamp(1, matrices), u8::from(!tensor.name.contains("down")));
                ("MUL_MAT_ID", format!("type_a={ty},n_mats={matrices},n_used={used},b={shared},m={m},n={tokens},k={k}"))
            }
            Self::Scale => ("MUL", elementwise),
            Self::Bias => ("ADD", elementwise),
        }
    }
}

/// Whether a case that [`Use::case`] made works on one token.
pub fn is_decode(params: &Params) -> bool {
    match ["r", "n"].into_iter().find(|name| params.has(name)) {
        Some(tokens) => params.size(tokens).is_ok_and(|tokens| tokens == 1),
        None => params.has("nr") && params.integers("nr").iter().all(|repeats| *repeats == 1),
    }
}

/// Whether the weights of such a case follow its activations, as in an elementwise op.
pub fn come_last(params: &Params) -> bool {
    params.has("ne")
}

/// A tensor's name, and its use where it may have two.
pub fn role(stem: &str, params: &Params) -> String {
    if stem == "token_embd" && params.has("type_a") { format!("{stem} as output") } else { stem.to_owned() }
}
