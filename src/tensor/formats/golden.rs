//! The block codecs against independent decoders, and against themselves.

use std::collections::BTreeMap;

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::BlockFormat;
use super::codes::Codes;
use crate::tensor::Type;
use crate::util::simd;

#[derive(Deserialize)]
struct Vector {
    id: i32,
    blocks: usize,
    sha256: String,
    first: Vec<f32>,
}

fn block_types() -> impl Iterator<Item = (Type, &'static BlockFormat)> {
    Type::all().filter_map(|ty| Some((ty, ty.block_format()?)))
}

/// The bytes that `references/golden/codecs/generate.py` decodes.
fn payload(ty: Type, blocks: usize) -> Vec<u8> {
    let digest = |counter: u32| Sha256::new().chain_update(ty.name()).chain_update(counter.to_le_bytes()).finalize();
    (0..).flat_map(digest).take(blocks * ty.block_bytes()).collect()
}

fn decoded(ty: Type, bytes: &[u8]) -> Vec<f64> {
    let mut values = vec![0.0; bytes.len() / ty.block_bytes() * ty.block_len()];
    ty.decode(bytes, &mut values);
    values
}

#[test]
fn decoders_match_the_golden_vectors() {
    let vectors: BTreeMap<String, Vector> =
        toml::from_str(include_str!("../../../references/golden/codecs/vectors.toml")).unwrap();
    assert_eq!(vectors.len(), block_types().count());
    for (ty, format) in block_types() {
        let vector = &vectors[ty.name()];
        let canonical = |value: f64| if (value as f32).is_finite() { value as f32 + 0.0 } else { f32::INFINITY };
        let values: Vec<f32> = decoded(ty, &payload(ty, vector.blocks)).into_iter().map(canonical).collect();
        assert_eq!(ty.ggml_id(), vector.id, "{ty}");
        assert_eq!(values[..format.len], vector.first, "{ty}");
        let digest = Sha256::digest(values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>());
        assert_eq!(digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), vector.sha256, "{ty}");
    }
}

#[test]
fn the_tuned_decoder_agrees_with_the_plain_readers() {
    for (ty, format) in block_types() {
        // More than a batch, and not a whole number of them.
        let mut bytes = payload(ty, 75);
        format.set_block_scales(&mut bytes, || (0.7, 0.9));
        let (mut values, mut groups) = (vec![0.0; 75 * format.len], Vec::new());
        format.decode(&bytes, &mut values, Some(&mut groups));
        let blocks = bytes.chunks_exact(format.bytes);
        assert_eq!(values, blocks.clone().flat_map(|block| decoded(ty, block)).collect::<Vec<_>>(), "{ty}");
        assert_eq!(groups, blocks.clone().flat_map(|block| format.groups(block)).collect::<Vec<_>>(), "{ty}");

        let fields = match &format.codes {
            Codes::Linear(field) | Codes::Table(field, _) => vec![field],
            Codes::Vectors(vectors) => vec![&vectors.low, &vectors.high],
            Codes::Ternary(_) => vec![],
        };
        for field in fields {
            let (mut tuned, mut plain) = (vec![0; 75 * field.len()], vec![0; 75 * field.len()]);
            field.read_all(&blocks, &mut tuned);
            blocks.clone().zip(plain.chunks_mut(field.len())).for_each(|(block, stored)| field.read(block, stored));
            assert_eq!(tuned, plain, "{ty}");
        }
    }
}

#[test]
fn unit_block_scales_give_moderate_values_on_a_binary_grid() {
    for (ty, format) in block_types() {
        let mut bytes = payload(ty, 64);
        format.set_block_scales(&mut bytes, || (1.0, 1.0));
        let values = decoded(ty, &bytes);
        let peak = simd::peak(&values);
        assert!((0.4..=1.0).contains(&peak), "{ty} reaches {peak}");
        assert!(values.iter().all(|value| (value * 4096.0).fract() == 0.0), "{ty}");
    }
}

#[test]
fn codebook_encoders_keep_most_of_the_signal() {
    let values: Vec<f64> = payload(Type::F32, 1024).into_iter().map(|byte| f64::from(byte) / 127.5 - 1.0).collect();
    for (ty, format) in block_types().filter(|(_, format)| format.has_codebook()) {
        let mut bytes = vec![0; ty.bytes_for(values.len())];
        ty.encode(&values, &mut bytes);
        let errors: Vec<f64> = decoded(ty, &bytes).iter().zip(&values).map(|(got, value)| got - value).collect();
        let [error, signal] = [&errors, &values].map(|values| values.iter().map(|value| value * value).sum::<f64>());
        let nmse = error / signal;
        // Even steps would leave 1 / levels² of a uniform signal. The codebooks are made for bell-shaped ones.
        assert!(nmse < 4.0 / format.levels().powi(2), "{ty}: {nmse}");
    }
}

#[test]
fn stored_sums_agree_with_the_codes() {
    let values: Vec<f64> = (0..256).map(|index| if index % 32 == 0 { -127.0 } else { 2.0 }).collect();
    let encoded = |name: &str| {
        let ty: Type = name.parse().unwrap();
        let mut bytes = vec![0; ty.bytes_for(values.len())];
        ty.encode(&values, &mut bytes);
        bytes
    };
    assert_eq!(encoded("q8_1")[2..4], half::f16::from_f32(-65.0).to_le_bytes());
    assert_eq!(encoded("q8_K")[260..], [(-97i16).to_le_bytes(), 32i16.to_le_bytes()].concat().repeat(8));
}
