//! Weights for a machine with no checkpoint. Only integer arithmetic is used, so every machine gets
//! the same values; seed 0 gives the model that `golden/dit` was recorded with.

use anyhow::Result;

use super::layers::TIME_CHANNELS;
use crate::graph::{HeadLayout, StoredTensor, Weight};
use crate::tensix::matrix::vectorised;
use crate::tensor::random::Stream;
use crate::tensor::{Tensor, round_to_bf16};

/// One output of a layer. Any of its weights can be made without the others.
#[derive(Clone, Copy)]
struct MadeUpRow {
    weights: Stream,
    gain: f32,
    bias: f32,
}

impl MadeUpRow {
    const PADDING: Self = Self { weights: Stream::starting_at(0), gain: 0.0, bias: 0.0 };

    #[inline(always)]
    fn weight(weights: Stream, gain: f32, input: usize) -> f32 {
        // Adding zero keeps padding at +0.
        round_to_bf16(bell(weights, input) * gain + 0.0)
    }
}

fn outputs(StoredTensor { name, shape, .. }: &StoredTensor, seed: u64) -> Vec<MadeUpRow> {
    let key = name.rsplit_once('.').map_or(&**name, |(module, _)| module);
    let (outputs, inputs) = (shape[0], shape[shape.len() - 1]);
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
    let output = |index: usize| MadeUpRow {
        weights: Stream::starting_at(values.wrapping_add((index * inputs) as u64)),
        // About one row in 70 is four times as large, as in trained models.
        gain: if bell(gains, index).abs() > 2.7 { 4.0 } else { 1.0 } / divisor,
        bias: round_to_bf16(bell(biases, index) / 16.0),
    };
    (0..outputs).map(output).collect()
}

/// A layer's weight or its bias, as a checkpoint would hold it.
pub fn tensor(stored: &StoredTensor, seed: u64) -> Result<Tensor> {
    let outputs = outputs(stored, seed);
    let [_, inputs] = stored.shape[..] else {
        return Tensor::new([outputs.len()], outputs.iter().map(|output| output.bias).collect());
    };
    Ok(Tensor::from_rows([outputs.len(), inputs], |index, row| {
        let MadeUpRow { weights, gain, .. } = outputs[index];
        vectorised(
            #[inline(always)]
            move || {
                for (input, value) in row.iter_mut().enumerate() {
                    *value = MadeUpRow::weight(weights, gain, input);
                }
            },
        );
    }))
}

/// A matrix as the device takes it. Making each weight where it belongs takes a third of the time of
/// laying out whole tensors.
pub fn laid_out(weight: &Weight, seed: u64) -> Tensor {
    let outputs: Vec<_> = weight.tensors.iter().flat_map(|own| outputs(own, seed)).collect();
    let columns = HeadLayout::sources(weight.output_heads, outputs.len()).into_iter();
    let columns = columns.map(|at| at.map_or(MadeUpRow::PADDING, |at| outputs[at]));
    let (streams, gains): (Vec<_>, Vec<_>) = columns.map(|own| (own.weights, own.gain)).unzip();
    let rows = HeadLayout::sources(weight.input_heads, weight.tensors[0].shape[1]);
    Tensor::from_rows([rows.len(), gains.len()], |index, row| {
        let Some(input) = rows[index] else { return };
        vectorised(
            #[inline(always)]
            || {
                for (value, (&weights, &gain)) in row.iter_mut().zip(streams.iter().zip(&gains)) {
                    *value = MadeUpRow::weight(weights, gain, input);
                }
            },
        );
    })
}

/// The sum of a word's four 16-bit parts, centred; its standard deviation is 1.15.
#[inline]
fn bell(stream: Stream, index: usize) -> f32 {
    const EVEN_PARTS: u64 = 0x0000_ffff_0000_ffff;
    let word = stream.word(index as u64);
    let pairs = (word & EVEN_PARTS) + (word >> 16 & EVEN_PARTS);
    ((pairs >> 32) as i32 + pairs as i32 - 2 * 0xffff) as f32 / 32768.0
}
