//! What a policy is given.

use std::sync::Arc;

use crate::hardware::TILE;
use crate::models::Form;
use crate::tensor::Tensor;

/// What decides a policy's graphs. A port compiles those once, so all frames of a run share it.
#[derive(Debug, Clone, PartialEq)]
pub struct InputSizes {
    /// Each camera's patches, down and across.
    pub cameras: Vec<[usize; 2]>,
    /// The longest prompt, with its images. Shorter ones are padded at the end, and masked.
    pub tokens: usize,
    pub state_rows: usize,
    pub embodiment: usize,
}

impl InputSizes {
    pub fn padded_tokens(&self, form: Form) -> usize {
        form.padded(self.tokens, TILE)
    }
}

pub fn patch_count(cameras: &[[usize; 2]]) -> usize {
    cameras.iter().map(|[down, across]| down * across).sum()
}

/// One observation of the robot.
#[derive(Clone)]
pub struct Frame {
    /// Its place in its file.
    pub number: usize,
    /// The prompt, without padding.
    pub ids: Vec<usize>,
    /// `[1, patches, values]`. Those that merge into one token are neighbours.
    pub patches: Arc<Tensor>,
    pub state: Tensor,
    /// The first guess at the actions, if the observation has one.
    pub noise: Option<Tensor>,
}
