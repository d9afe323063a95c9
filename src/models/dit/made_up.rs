//! Weights for a machine with no checkpoint. Only integer arithmetic is used, so every machine gets
//! the same values; seed 0 gives the model that `golden/dit` was recorded with.

use super::{Linear, TIME_CHANNELS};
use crate::models::linear::HeadLayout;
use crate::tensix::matrix::vectorised;
use crate::tensor::random::Stream;
use crate::tensor::{Tensor, round_to_bf16};

/// One output of a layer. Any of its weights can be made without the others.
#[derive(Clone, Copy)]
pub(super) struct Output {
    weights: Stream,
    gain: f32,
    bias: f32,
}

impl Output {
    const PADDING: Self = Self { weights: Stream::starting_at(0), gain: 0.0, bias: 0.0 };

    #[inline(always)]
    fn weight(weights: Stream, gain: f32, input: usize) -> f32 {
        // Adding zero keeps padding at +0.
        round_to_bf16(bell(weights, input) * gain + 0.0)
    }
}

pub(super) fn outputs(key: &str, [outputs, inputs]: [usize; 2], seed: u64) -> Vec<Output> {
    let counter = |suffix: &str| {
        let name = crc32fast::hash(format!("{key}{suffix}").as_bytes());
        // The counter has room for the seed's low byte. The rest of the seed is hashed into it.
        let high_bytes = Stream::starting_at(0).word(seed >> 8);
        (seed << 56 | u64::from(name) << 24) ^ high_bytes
    };
    let (values, [gains, biases]) =
        (counter(""), [".gain", ".bias"].map(counter).map(Stream::starting_at));
    // Powers of two that keep each layer's output near the size of its input.
    let divisor = match inputs {
        ..=TIME_CHANNELS => 8.0,
        4096.. => 128.0,
        _ => 64.0,
    };
    let output = |index: usize| Output {
        weights: Stream::starting_at(values.wrapping_add((index * inputs) as u64)),
        // About one row in 70 is four times as large, as in trained models.
        gain: if bell(gains, index).abs() > 2.7 { 4.0 } else { 1.0 } / divisor,
        bias: round_to_bf16(bell(biases, index) / 16.0),
    };
    (0..outputs).map(output).collect()
}

pub(super) fn linear(outputs: &[Output], inputs: usize) -> Linear {
    let weight = Tensor::from_rows([outputs.len(), inputs], |index, row| {
        let Output { weights, gain, .. } = outputs[index];
        vectorised(
            #[inline(always)]
            move || {
                for (input, value) in row.iter_mut().enumerate() {
                    *value = Output::weight(weights, gain, input);
                }
            },
        );
    });
    Linear { weight, bias: outputs.iter().map(|output| output.bias).collect() }
}

/// What [`Linear::side_by_side`] gives for the same layers. Making each weight where it belongs takes a
/// third of the time.
pub(super) fn side_by_side(
    outputs: &[Output],
    inputs: usize,
    [across, down]: [HeadLayout; 2],
) -> [Tensor; 2] {
    let columns =
        across.sources(outputs.len()).map(|at| at.map_or(Output::PADDING, |at| outputs[at]));
    let ((streams, gains), biases): ((Vec<_>, Vec<_>), Vec<_>) =
        columns.map(|own| ((own.weights, own.gain), own.bias)).unzip();
    let rows: Vec<_> = down.sources(inputs).collect();
    let weight = Tensor::from_rows([1, 1, rows.len(), biases.len()], |index, row| {
        let Some(input) = rows[index] else { return };
        vectorised(
            #[inline(always)]
            || {
                for (value, (&weights, &gain)) in row.iter_mut().zip(streams.iter().zip(&gains)) {
                    *value = Output::weight(weights, gain, input);
                }
            },
        );
    });
    [weight, Tensor::from_rows([1, 1, 1, biases.len()], |_, row| row.copy_from_slice(&biases))]
}

/// The sum of a word's four 16-bit parts, centred; its standard deviation is 1.15.
#[inline]
fn bell(stream: Stream, index: usize) -> f32 {
    const EVEN_PARTS: u64 = 0x0000_ffff_0000_ffff;
    let word = stream.word(index as u64);
    let pairs = (word & EVEN_PARTS) + (word >> 16 & EVEN_PARTS);
    ((pairs >> 32) as i32 + pairs as i32 - 2 * 0xffff) as f32 / 32768.0
}
