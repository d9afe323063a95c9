//! Weights for a machine with no checkpoint. Only integer arithmetic is used, so every machine gets
//! the same values; seed 0 gives the model that `golden/dit` was recorded with.

use super::{Linear, TIME_CHANNELS};
use crate::tensix::matrix::vectorised;
use crate::tensor::random::Stream;
use crate::tensor::{Tensor, round_to_bf16};

pub(super) fn linear(key: &str, [outputs, inputs]: [usize; 2], seed: u64) -> Linear {
    let stream = |suffix: &str| {
        let name = crc32fast::hash(format!("{key}{suffix}").as_bytes());
        // The counter has room for the seed's low byte. The rest of the seed is hashed into it.
        let high_bytes = Stream::starting_at(0).word(seed >> 8);
        Stream::starting_at((seed << 56 | u64::from(name) << 24) ^ high_bytes)
    };
    let (values, gains, biases) = (stream(""), stream(".gain"), stream(".bias"));
    // Powers of two that keep each layer's output near the size of its input.
    let divisor = match inputs {
        ..=TIME_CHANNELS => 8.0,
        4096.. => 128.0,
        _ => 64.0,
    };
    let weight = Tensor::from_rows([outputs, inputs], |output, row| {
        // About one row in 70 is four times as large, as in trained models.
        let gain = if bell(gains, output).abs() > 2.7 { 4.0 } else { 1.0 } / divisor;
        vectorised(
            #[inline(always)]
            move || {
                for (input, value) in row.iter_mut().enumerate() {
                    *value = round_to_bf16(bell(values, output * inputs + input) * gain);
                }
            },
        );
    });
    let bias = (0..outputs).map(|output| round_to_bf16(bell(biases, output) / 16.0)).collect();
    Linear { weight, bias }
}

/// The sum of a word's four 16-bit parts, centred; its standard deviation is 1.15.
#[inline]
fn bell(stream: Stream, index: usize) -> f32 {
    const EVEN_PARTS: u64 = 0x0000_ffff_0000_ffff;
    let word = stream.word(index as u64);
    let pairs = (word & EVEN_PARTS) + (word >> 16 & EVEN_PARTS);
    ((pairs >> 32) as i32 + pairs as i32 - 2 * 0xffff) as f32 / 32768.0
}
