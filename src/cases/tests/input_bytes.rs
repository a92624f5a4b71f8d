//! The id and the seed alone fix the input bytes.

use rayon::ThreadPoolBuilder;
use xxhash_rust::xxh3::xxh3_64;

use super::case;
use crate::graph::inputs::Inputs;

/// Changing one of these makes old baselines and output hashes useless, so it must be a choice.
const PINNED: &[(&str, u64, u64)] = &[
    ("MUL_MAT()", 0, 0xd4fb5d7e2cdf660a),
    ("MUL_MAT()", u64::MAX, 0x5e3dba81228b8527),
    ("MUL_MAT(type_a=q4_K,m=300,amax=1000,dist=outliers)", 0, 0xa7a5129290f81dfa),
    ("MUL_MAT(type_a=q8_0,dist=probe)", 0, 0x1056f6149cbbc226),
    ("MUL_MAT(type_a=bf16,dist=probe)", 0, 0x6223e56842a4e916),
    ("MUL_MAT(type_a=q5_1,type_b=f16,amax=1e5,dist=positive)", 0, 0xf53dbecaa1d1af14),
    ("MUL_MAT_ID(type_a=f16,amax=2100,dist=burst)", 0, 0xe5b1d09dd58c683c),
    ("FLASH_ATTN_EXT(nh=2,sinks=1,type_K=q4_0,type_V=q8_0)", 0, 0x70c5442b1d62e5c9),
    ("FLASH_ATTN_EXT(nh=2,dist=dominant,causal=1)", 0, 0x85a321b1d6e11dd8),
    ("NORM(amax=1000,dist=offset)", 0, 0xcc3db237ada83609),
];

fn inputs(id: &str, seed: u64) -> Vec<Vec<u8>> {
    let case = case(id);
    Inputs::generate(&case.graph(), case.id(), seed).0.into_iter().filter(|bytes| !bytes.is_empty()).collect()
}

#[test]
fn inputs_have_their_pinned_hashes_on_any_number_of_threads() {
    for threads in [1, 5] {
        let changed = |&(id, seed, pinned): &(&str, u64, u64)| {
            let hash = xxh3_64(&inputs(id, seed).concat());
            (hash != pinned).then(|| format!("{id}, seed {seed}: {hash:#018x}"))
        };
        let pool = ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let changes: Vec<String> = pool.install(|| PINNED.iter().filter_map(changed).collect());
        assert!(changes.is_empty(), "on {threads} threads the hashes are:\n{}", changes.join("\n"));
    }
}

#[test]
fn the_spelling_of_an_id_changes_no_byte() {
    assert!(inputs("scale(amax=1e2,type=F32)", 7) == inputs("SCALE(amax=100.0000001)", 7));
}

#[test]
fn ids_seeds_inputs_and_chunks_have_streams_of_their_own() {
    let [a, b] = &inputs("ADD(ne=[32768,2,1,1])", 0)[..] else { panic!("ADD has two inputs") };
    let (first_row, second_row) = a.split_at(a.len() / 2);
    assert!(a != b && first_row != second_row);
    assert!(*a != inputs("ADD(ne=[32768,2,1,1])", 1)[0]);
    assert!(*a != inputs("MUL(ne=[32768,2,1,1])", 0)[0]);
}
