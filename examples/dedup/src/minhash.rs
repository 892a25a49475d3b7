//! MinHash with banding: texts that share most of their shingles very likely share a bucket, and others do not.
//!
//! Two texts whose shingles overlap by the fraction `s` share one with the chance `1 - (1 - s^8)^14`. That is 5% at a half,
//! 56% at 0.7, and 99.9% at 0.9.

use std::sync::LazyLock;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const SHINGLE_WORDS: usize = 5;
const BANDS: usize = 14;
const HASHES_PER_BAND: usize = 8;
const HASHES: usize = BANDS * HASHES_PER_BAND;

/// An odd factor for each hash function. Multiplying by it permutes the shingles' own hashes.
static FACTORS: LazyLock<[u32; HASHES]> =
    LazyLock::new(|| std::array::from_fn(|index| xxh3_64(&[index as u8]) as u32 | 1));

/// A bucket for each band. Equal texts share them all. A text with no words has only one, for exact copies of it.
pub fn buckets(text: &str) -> impl Iterator<Item = u64> + use<> {
    let lowercase = text.to_lowercase();
    let words = lowercase.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let words: Vec<u64> = words.map(|word| xxh3_64(word.as_bytes())).collect();
    if words.is_empty() {
        return vec![xxh3_64(text.as_bytes())].into_iter();
    }
    let signature = signature(&words).map(u32::to_le_bytes);
    let bands = signature.chunks(HASHES_PER_BAND).zip(1..);
    Vec::from_iter(bands.map(|(hashes, band)| xxh3_64_with_seed(hashes.as_flattened(), band))).into_iter()
}

/// The least of the shingles under each hash function. A text that is too short for a shingle is one itself.
fn signature(words: &[u64]) -> [u32; HASHES] {
    let (mut least, factors) = ([u32::MAX; HASHES], &*FACTORS);
    for shingle in words.windows(SHINGLE_WORDS.min(words.len())) {
        let mix = |hash: u64, word: &u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (shingle.iter().fold(0, mix) >> 32) as u32;
        for (least, factor) in least.iter_mut().zip(factors) {
            *least = hash.wrapping_mul(*factor).min(*least);
        }
    }
    least
}
