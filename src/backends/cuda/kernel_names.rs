//! Kernel symbols as a report shows them.

use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, Symbol};
use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

const LONGEST: usize = 100;

/// Parts of the names of cuBLAS's kernels.
const CUBLAS_MARKS: &[&str] = &["cublas", "nvjet", "_xmma_", "cutlass_", "_sgemm_", "gemv2", "gemmk1", "gemmSN"];

/// nvcc puts static functions in a namespace whose name holds a hash, which differs from build to build.
static PRIVATE_SCOPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\(anonymous namespace\)::|\b_INTERNAL_\w+::").expect("the pattern is valid"));

/// The name with its template arguments, and without its parameters. A long one is cut, and ends in a hash of the whole.
pub fn shorten(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    // A plain name such as `f` would be read as a type.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    let name = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok());
    let name = PRIVATE_SCOPE.replace_all(name.as_deref().unwrap_or(symbol), "");
    let name = name.replace(", ", ",").replace(" >", ">");
    match name.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}..{:06x}", &name[..end], xxh3_64(name.as_bytes()) >> 40),
        None => name,
    }
}

pub fn is_from_cublas(symbol: &str) -> bool {
    CUBLAS_MARKS.iter().any(|mark| symbol.contains(mark))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn template_arguments_stay_and_parameters_go() {
        assert_eq!(shorten("_Z13mul_mat_vec_qIL9ggml_type8ELi1ELb0EEvPKvPf"), "mul_mat_vec_q<8,1,false>");
        assert_eq!(shorten("_ZL9scale_f32PKfPfffl"), "scale_f32");
        assert_eq!(shorten("_ZN12_GLOBAL__N_14fillIfEEvPT_"), "fill<float>");
    }

    #[test]
    fn a_kernel_has_one_name_in_every_build() {
        let symbol = "_Z15unary_op_kernelIXadL_ZN38_INTERNAL_97062097_8_unary_cu_eb6d53666op_absEfEEfEvPKT0_PS1_i";
        assert_eq!(shorten(symbol), "unary_op_kernel<&op_abs(float),float>");
    }

    #[test]
    fn plain_names_are_kept() {
        for name in ["add", "f", "nvjet_hsh_64x8_64x16_1x1_h_bz_TNT", "_Znot a symbol"] {
            assert_eq!(shorten(name), name);
        }
    }

    #[test]
    fn long_names_stay_distinct() {
        let [first, second] = ["a", "b"].map(|end| shorten(&("x".repeat(300) + end)));
        assert_ne!(first, second);
        assert_eq!(first.len(), LONGEST + 8);
    }

    #[test]
    fn cublas_is_told_from_ggml() {
        assert!(is_from_cublas("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32"));
        assert!(!is_from_cublas("_Z13mul_mat_vec_qIL9ggml_type8ELi1ELb0EEvPKvPf"));
    }
}
