//! A toy model whose tokens are bytes, and whose logits are hashes of the tokens before.
//!
//! As in real builds, its low bits depend on the build only where flash attention gets a large batch.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What it can generate. The last two are the bytes of `é`.
const VOCABULARY: &[u8] = b" abcdefghijklmnopqrstuvwxyz.\xc3\xa9";
const LARGE_BATCH: usize = 32;
/// The logit of every other byte.
const UNLIKELY: f32 = -12.0;

pub struct Model {
    /// Each is the name of a source of error, and its size.
    errors: Vec<(String, f32)>,
    /// The build's error, if flash attention is on and batches can be large.
    large_batch_error: Option<(String, f32)>,
}

/// From -0.5 to 0.5.
fn noise(source: &str, context: &[u8], token: u8) -> f32 {
    let seed = xxh3_64_with_seed(source.as_bytes(), token.into());
    (xxh3_64_with_seed(context, seed) >> 40) as f32 / (1 << 24) as f32 - 0.5
}

impl Model {
    pub fn new(mut errors: Vec<(String, f32)>, build: &str, has_flash_attention: bool, batch: usize) -> Self {
        errors.extend((!has_flash_attention).then(|| ("plain attention".to_owned(), 0.1)));
        let large_batch_error = (has_flash_attention && batch >= LARGE_BATCH).then(|| (format!("tiles {build}"), 0.1));
        Self { errors, large_batch_error }
    }

    /// Every token with its log-probability, in falling order. The first `batch` tokens were evaluated together.
    pub fn next(&self, context: &[u8], batch: usize) -> Vec<(u8, f32)> {
        let recent = &context[context.len().saturating_sub(4)..];
        let errors = || self.errors.iter().chain(self.large_batch_error.iter().filter(|_| batch >= LARGE_BATCH));
        let logit = |token: u8| {
            let is_legal = (token == 0xa9) == (context.last() == Some(&0xc3));
            if !is_legal || !VOCABULARY.contains(&token) {
                return UNLIKELY - f32::from(token) / 256.0;
            }
            errors().map(|(source, size)| size * noise(source, recent, token)).sum()
        };
        let mut logits: Vec<(u8, f32)> = (0..=u8::MAX).map(|token| (token, logit(token))).collect();
        let total = logits.iter().map(|(_, logit)| logit.exp()).sum::<f32>().ln();
        logits.sort_by(|a, b| b.1.total_cmp(&a.1));
        logits.into_iter().map(|(token, logit)| (token, logit - total)).collect()
    }
}
