//! Tensors on disk: safetensors and PyTorch files, sharded checkpoints and the Hugging Face Hub.

mod checkpoint;
mod element;
mod file;
mod headers;
mod hub;
mod keys;
mod place;
mod quantized;
mod safetensors;
mod saved;
mod stored;
mod torch;

use anyhow::{Result, bail, ensure};

pub use self::safetensors::write_safetensors;
pub use checkpoint::Checkpoint;
pub use file::TensorFile;
pub use headers::Headers;
pub use place::{Place, model_config};
pub use saved::{SAVED_BY, SAVED_OUTPUTS};

use super::Tensor;

/// The values of a tensor of ids or sizes.
pub fn whole_numbers(tensor: &Tensor, name: &str) -> Result<Vec<usize>> {
    let is_whole = |&value: &f32| value >= 0.0 && value.fract() == 0.0;
    ensure!(tensor.data().iter().all(is_whole), "{name} must be whole numbers from 0");
    Ok(tensor.data().iter().map(|&value| value as usize).collect())
}

/// Refuses NaN and infinity, giving the position of the first.
pub fn ensure_finite(tensor: &Tensor, what: impl std::fmt::Display) -> Result<()> {
    let data = tensor.data();
    if tensor.is_finite() {
        return Ok(());
    }
    let first = data.iter().position(|value| !value.is_finite()).unwrap_or_default();
    let count = data.iter().filter(|value| !value.is_finite()).count();
    let mut position = vec![0; tensor.shape().len()];
    let mut rest = first;
    for (index, size) in position.iter_mut().zip(tensor.shape()).rev() {
        (*index, rest) = (rest % size, rest / size);
    }
    bail!("{what} holds {} at {position:?} (non-finite values in all: {count})", data[first])
}
