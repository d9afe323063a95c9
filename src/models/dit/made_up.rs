//! Weights for a machine with no checkpoint. Only integer arithmetic is used, so every machine gets
//! the same values; seed 0 gives the model that `golden/dit` was recorded with.

use anyhow::Result;

use super::layers::TIME_CHANNELS;
use crate::graph::{HeadLayout, MadeUpOutput, StoredTensor, Weight};
use crate::tensor::random::{Stream, bell};
use crate::tensor::{Tensor, round_to_bf16};

/// Each output of a layer, and its bias.
fn outputs(
    StoredTensor { name, shape, .. }: &StoredTensor,
    seed: u64,
) -> (Vec<MadeUpOutput>, Vec<f32>) {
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
    let output = |index: u64| {
        let weights = Stream::starting_at(values.wrapping_add(index * inputs as u64));
        // About one row in 70 is four times as large, as in trained models.
        let gain = if bell(gains.word(index)).abs() > 2.7 { 4.0 } else { 1.0 } / divisor;
        (MadeUpOutput { weights, gain }, round_to_bf16(bell(biases.word(index)) / 16.0))
    };
    (0..outputs as u64).map(output).unzip()
}

/// A layer's weight or its bias, as a checkpoint would hold it.
pub fn tensor(stored: &StoredTensor, seed: u64) -> Result<Tensor> {
    let (outputs, biases) = outputs(stored, seed);
    match stored.shape[..] {
        [_, inputs] => Ok(MadeUpOutput::as_rows(&outputs, inputs)),
        _ => Tensor::new([biases.len()], biases),
    }
}

/// A matrix as the device takes it. Making each weight where it belongs takes a third of the time of
/// laying out whole tensors.
pub fn laid_out(weight: &Weight, seed: u64) -> Tensor {
    let outputs: Vec<_> = weight.tensors.iter().flat_map(|own| outputs(own, seed).0).collect();
    let columns = HeadLayout::sources(weight.output_heads, outputs.len()).into_iter();
    let columns =
        Vec::from_iter(columns.map(|at| at.map_or(MadeUpOutput::PADDING, |at| outputs[at])));
    let inputs = HeadLayout::sources(weight.input_heads, weight.tensors[0].shape[1]);
    MadeUpOutput::as_columns(&columns, &inputs)
}
