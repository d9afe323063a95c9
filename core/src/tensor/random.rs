//! Seeded values that can be drawn in any order, so that a sample of a tensor needs no more than
//! itself. Only integer arithmetic is used: every machine gets the same bits.

use super::Tensor;
use crate::names::stable_hash;

const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// An endless indexed sequence of random words (SplitMix64).
#[derive(Debug, Clone, Copy)]
pub struct Stream(u64);

impl Stream {
    /// The stream for one named use of a seed.
    pub fn new(seed: u64, name: &str) -> Self {
        Self(Self(seed).word(0) ^ stable_hash(name))
    }

    /// The stream that starts at a given SplitMix64 counter.
    pub const fn starting_at(counter: u64) -> Self {
        Self(counter)
    }

    #[inline]
    pub fn word(self, index: u64) -> u64 {
        Self::word_at(self.0.wrapping_add(index).wrapping_mul(GAMMA), 0)
    }

    /// A loop that takes this and [`Self::offset`] out of it saves a third of a word's multiplications.
    pub(crate) fn start(self) -> u64 {
        Self::offset(self.0)
    }

    pub(crate) fn offset(index: u64) -> u64 {
        index.wrapping_mul(GAMMA)
    }

    #[inline]
    pub(crate) fn word_at(start: u64, offset: u64) -> u64 {
        let mut word = start.wrapping_add(offset);
        word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }

    /// Uniform in [0, 1).
    #[inline]
    pub fn uniform(self, index: u64) -> f32 {
        (self.word(index) >> 40) as f32 / (1 << 24) as f32
    }

    /// A whole number in `0..bound`.
    #[inline]
    pub fn below(self, index: u64, bound: usize) -> usize {
        ((u128::from(self.word(index)) * bound as u128) >> 64) as usize
    }

    /// Mean 0 and variance 1: a sum of twelve uniform values, with tails to six deviations.
    #[inline]
    pub fn normal(self, index: u64) -> f32 {
        let parts =
            |word: u64| (0..4).map(|part| (word >> (16 * part) & 0xffff) as i32).sum::<i32>();
        let total: i32 =
            (0..3).map(|draw| parts(self.word(index.wrapping_mul(3).wrapping_add(draw)))).sum();
        (total - 6 * 0xffff) as f32 / 65536.0
    }

    /// A tensor of [`Self::normal`] values in row-major order, each times `deviation`.
    pub fn normal_tensor(self, shape: &[usize], deviation: f32) -> Tensor {
        Tensor::from_rows(shape, |index, row| {
            for (place, value) in (index * row.len()..).zip(row) {
                *value = deviation * self.normal(place as u64);
            }
        })
    }

    /// Up to `count` different numbers from `0..bound`, in rising order.
    pub fn choose(self, count: usize, bound: usize) -> Vec<usize> {
        let mut numbers: Vec<usize> = (0..bound).collect();
        numbers.sort_by_cached_key(|&number| self.word(number as u64));
        numbers.truncate(count);
        numbers.sort_unstable();
        numbers
    }
}

/// The sum of a word's four 16-bit parts, centred; its standard deviation is 1.15.
#[inline]
pub fn bell(word: u64) -> f32 {
    const EVEN_PARTS: u64 = 0x0000_ffff_0000_ffff;
    // Nothing wraps, but a check that it does not would keep loops from vectorising.
    let pairs = (word & EVEN_PARTS).wrapping_add(word >> 16 & EVEN_PARTS);
    (pairs.wrapping_add(pairs >> 32) as i32).wrapping_sub(2 * 0xffff) as f32 / 32768.0
}

/// A hash of the tensors' values, so that a run is not resumed on other inputs.
pub fn fingerprint<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> u64 {
    let values = tensors.into_iter().flat_map(Tensor::data);
    values.fold(0, |hash, value| Stream::starting_at(hash).word(u64::from(value.to_bits()) + 1))
}
