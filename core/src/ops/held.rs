//! The values of the emulator.

use std::sync::Arc;

use crate::tensor::Tensor;

/// A tensor's values as the device would hold them.
#[derive(Clone)]
pub struct Held {
    pub tensor: Arc<Tensor>,
    /// Where each tile column stands in the whole weight, if this is a sample of one.
    pub tile_columns: Option<Vec<usize>>,
}

impl std::ops::Deref for Held {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}
