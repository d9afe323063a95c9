//! Weights that mean something only together with the scales stored beside them.

use anyhow::{Context, Result, ensure};

use super::checkpoint::Checkpoint;
use super::element::{is_fp8, is_wide_float};
use crate::tensor::Tensor;

/// GPTQ, AWQ, compressed-tensors and MXFP4 give these endings to the names of packed integers.
const PACKED_ENDINGS: [&str; 4] = ["qweight", "qzeros", "_packed", "_blocks"];
/// A tensor with one of these in its name shows that the integers beside it are codes.
const CODE_BOOKS: [&str; 5] = ["scale", "zeros", "absmax", "quant_", "SCB"];

impl Checkpoint {
    /// The tensor that multiplies an fp8 weight. Despite its name, `weight_scale_inv` multiplies too.
    pub fn scale_of(&self, name: &str) -> Option<String> {
        let beside = ["scale_weight", "scale"].map(|leaf| format!("{}{leaf}", module_of(name)));
        let after = ["_scale_inv", "_scale"].map(|ending| format!("{name}{ending}"));
        after.into_iter().chain(beside).find(|scale| scale != name && self.contains(scale))
    }

    /// As [`Self::scale_of`], but only if the tensor is stored in fp8.
    pub(super) fn fp8_scale_of(&self, name: &str) -> Option<String> {
        let element = self.holder(name).ok()?.element(name).ok()?;
        self.scale_of(name).filter(|_| is_fp8(element))
    }

    /// The values that the `stored` ones stand for.
    pub(super) fn dequantized(&self, name: &str, stored: Tensor) -> Result<Tensor> {
        let element = self.holder(name)?.element(name)?;
        if !is_fp8(element) && !is_wide_float(element) {
            let is_code_book = |other: &String| {
                let leaf = other.strip_prefix(module_of(name)).filter(|_| other != name);
                leaf.is_some_and(|leaf| CODE_BOOKS.iter().any(|word| leaf.contains(word)))
            };
            ensure!(
                !PACKED_ENDINGS.iter().any(|ending| name.ends_with(ending))
                    && !self.names().iter().any(is_code_book),
                "{name} holds quantized or packed {element:?} integers, not the weights themselves; \
                 dequantize it, or use the model's bf16 or fp8 checkpoint"
            );
        }
        let Some(scale) = self.fp8_scale_of(name) else {
            return Ok(stored);
        };
        let kind = self.holder(&scale)?.element(&scale)?;
        ensure!(is_wide_float(kind), "the {kind:?} scales of {scale} are not supported");
        let scales = self.read(&scale)?;
        scaled(&stored, &scales).with_context(|| {
            format!("{scale} of {:?} does not tile {name} of {:?}", scales.shape(), stored.shape())
        })
    }
}

/// The name up to and with its last dot.
fn module_of(name: &str) -> &str {
    name.trim_end_matches(|c| c != '.')
}

/// `scales` has one value for the whole matrix, for each row, or for each block.
fn scaled(weights: &Tensor, scales: &Tensor) -> Option<Tensor> {
    let scale_cols = if scales.shape().len() < 2 { 1 } else { scales.cols() };
    // The last block may be cut short, and then only a power of two tells the blocks' size.
    let block = |size: usize, count: usize| {
        let even = size.div_ceil(count.max(1)).max(1);
        [even.next_power_of_two(), even].into_iter().find(|&block| size.div_ceil(block) == count)
    };
    let width = block(weights.cols(), scale_cols)?;
    let rows = weights.data().len().checked_div(weights.cols())?;
    let height = block(rows, scales.data().len() / scale_cols)?;
    Some(Tensor::from_rows(weights.shape(), |index, row| {
        let factors = &scales.data()[index / height * scale_cols..];
        for (col, (value, code)) in row.iter_mut().zip(weights.row(index)).enumerate() {
            *value = code * factors[col / width];
        }
    }))
}
