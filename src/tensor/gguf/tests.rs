#[path = "../../../tests/fixtures/gguf.rs"]
pub mod fixture;

use anyhow::Result;
use proptest::prelude::*;

use super::{Header, Model, Storage};
use crate::testing::{assert_refused, damaged, seeded};
use fixture::{F16, F32, Q8_0, Weights, file, small_model, weights};

/// Opens the first of `files`.
fn open(files: &[(&str, Vec<u8>)]) -> Result<Model> {
    let folder = tempfile::tempdir()?;
    files.iter().try_for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes))?;
    Model::open(&folder.path().join(files[0].0))
}

#[track_caller]
fn assert_holds(model: &Model, written: &[Weights]) {
    assert_eq!(model.tensors.len(), written.len());
    for (tensor, written) in model.tensors.iter().zip(written) {
        assert_eq!((&tensor.name, &*tensor.bytes()), (&written.name, &written.bytes[..]));
        assert_eq!(tensor.layout.ty.ggml_id() as u32, written.ty);
        assert!(written.shape.iter().zip(tensor.layout.ne).all(|(written, size)| *written == size as u64));
    }
}

fn part(number: u32, tensors: &[Weights]) -> Vec<u8> {
    file(&[("split.no", number - 1), ("split.count", 2), ("split.tensors.count", 10)], tensors)
}

#[test]
fn a_split_model_opens_by_any_part_and_only_whole() {
    let (tensors, [one, two]) = (small_model(), ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]);
    let (first, second) = (part(1, &tensors[..4]), part(2, &tensors[4..]));
    assert_holds(&open(&[(one, first.clone()), (two, second.clone())]).unwrap(), &tensors);
    assert_holds(&open(&[(two, second), (one, first.clone())]).unwrap(), &tensors);

    assert_refused(open(&[(one, first.clone())]), "part 2 of the model's 2: cannot read");
    assert_refused(open(&[("m.gguf", first.clone())]), "must be named NAME-00001-of-00002.gguf");
    assert_refused(open(&[(one, first.clone()), (two, first.clone())]), "is named as part 2 of 2, but holds another");
    assert_refused(open(&[(one, first.clone()), (two, part(2, &tensors[5..]))]), "its parts hold 9");
    assert_refused(open(&[(one, first), (two, part(2, &tensors[3..9]))]), "two tensors are named");
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let (tensor, whole) = (weights("w", Q8_0, &[32, 2]), file(&[], &small_model()));
    let patched = |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let shaped = |shape: &[u64]| file(&[], &[Weights { shape: shape.to_vec(), ..tensor.clone() }]);
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (b"version https://git-lfs".to_vec(), "Git LFS pointer"),
        (b"<!doctype html>".to_vec(), "web page"),
        (patched(4, &[0, 0, 0, 3]), "big-endian"),
        (patched(4, &[4]), "version 4"),
        (patched(8, &[0xff; 8]), "it claims 18446744073709551615 tensors, and the limit is 65536"),
        (whole[..60].to_vec(), "cut short: key `tokenizer.ggml.tokens`"),
        (whole[..whole.len() - 1].to_vec(), "cut short: tensor `blk.2.ffn_up_exps.weight` ends at byte"),
        (file(&[("general.alignment", 0)], &[]), "no power of two"),
        (file(&[], &[Weights { ty: 999, bytes: Vec::new(), ..tensor.clone() }]), "tensor `w` starts at byte"),
        (file(&[], &[Weights { bytes: vec![0; 32], ..tensor.clone() }, weights("v", F32, &[64])]), "overlap"),
        (shaped(&[1 << 32, 1 << 32]), "more than 2^40 elements"),
        (shaped(&[33]), "multiple of 32"),
        (shaped(&[32, 1, 1, 1, 1]), "5 axes"),
    ] {
        assert_refused(open(&[("m.gguf", bytes)]), cause);
    }
}

#[test]
fn tensors_of_unknown_types_and_empty_ones_are_skipped() {
    let mut tensors = small_model();
    tensors[2].ty = 999;
    tensors[9] = weights("empty", Q8_0, &[32, 0]);
    let files = [("m-00001-of-00002.gguf", part(1, &tensors[..4])), ("m-00002-of-00002.gguf", part(2, &tensors[4..]))];
    let model = open(&files).unwrap();
    let unreadable: Vec<_> = model.unreadable.iter().map(|(tensor, id)| (tensor.name.as_str(), *id)).collect();
    assert_eq!((unreadable, &model.empty), (vec![("blk.0.attn_v.weight", 999)], &vec!["empty".to_owned()]));
    assert_holds(&model, &[&tensors[..2], &tensors[3..9]].concat());
}

#[test]
fn ollamas_mxfp4_is_read_in_ggmls_order() {
    // The codes count up from 0 to 15, then down again.
    let ollama = [127, 0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe, 0xef, 0xcd, 0xab, 0x89, 0x67, 0x45, 0x23, 0x01];
    let ggml = [127, 0xf0, 0xe1, 0xd2, 0xc3, 0xb4, 0xa5, 0x96, 0x87, 0x78, 0x69, 0x5a, 0x4b, 0x3c, 0x2d, 0x1e, 0x0f];
    let tensor = |ty, block: [u8; 17]| Weights { name: "w".into(), ty, shape: vec![32, 2], bytes: block.repeat(2) };
    for stored in [tensor(4, ollama), tensor(39, ggml)] {
        assert_holds(&open(&[("m.gguf", file(&[], &[stored]))]).unwrap(), &[tensor(39, ggml)]);
    }
}

#[test]
fn names_cannot_upset_an_id_or_a_terminal() {
    let model = open(&[("m.gguf", file(&[], &[weights("a,b) \x1b%", F32, &[1])]))]).unwrap();
    assert_eq!(model.tensors[0].name, "a%2Cb%29%20%1B%25");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_was_written_is_read(tensors in prop::collection::vec((0..3usize, prop::collection::vec(1..3u64, 0..4)), 0..4)) {
        let make = |(index, (ty, axes)): (usize, (usize, Vec<u64>))| {
            weights(&format!("t{index}"), [F32, F16, Q8_0][ty], &[vec![32], axes].concat())
        };
        let tensors: Vec<Weights> = tensors.into_iter().enumerate().map(make).collect();
        let model = open(&[("m.gguf", file(&[("llama.expert_used_count", 3)], &tensors))]).unwrap();
        assert_holds(&model, &tensors);
        prop_assert_eq!(model.hyperparameter("expert_used_count"), Some(3));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20 * seeded().cases, ..seeded() })]

    #[test]
    fn no_damage_leads_outside_the_file(
        bytes in damaged(file(&[("general.alignment", 32)], &[weights("a", F16, &[2, 8]), weights("b", Q8_0, &[32])])),
    ) {
        for tensor in Header::parse(&bytes).map(|header| header.tensors).unwrap_or_default() {
            let size = if let Storage::UnknownType(_) = tensor.storage { 0 } else { tensor.layout.end() };
            prop_assert_eq!(bytes.get(tensor.span).map(<[u8]>::len), Some(size));
        }
    }
}
