//! The values of the emulator.

use std::sync::Arc;

use super::Inputs;
use crate::tensor::Tensor;

/// A tensor's values as the device would hold them.
#[derive(Clone)]
pub struct Held {
    pub tensor: Arc<Tensor>,
    /// Where each tile column stands in the whole weight, if this is a sample of one.
    pub tile_columns: Option<Vec<usize>>,
}

impl Held {
    pub fn whole(tensor: Arc<Tensor>) -> Self {
        Self { tensor, tile_columns: None }
    }
}

impl std::ops::Deref for Held {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

impl Inputs<Held> {
    pub fn tensor(&self, role: usize) -> Option<&Tensor> {
        self.optional(role).map(|held| &**held)
    }
}
