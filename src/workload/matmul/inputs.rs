//! A shape and the values that go into it.

use anyhow::Result;

use super::layers::Layer;
use crate::tensor::Tensor;
use crate::tensor::distribution::Distribution;

/// The user's own tensors where there are any, and made-up values for the rest.
#[derive(Clone, Default)]
pub struct Inputs {
    pub distribution: Distribution,
    pub weights: Option<Layer>,
    pub activations: Option<Layer>,
}

impl Inputs {
    pub fn makes_up_weights(&self) -> bool {
        self.weights.is_none()
    }

    pub fn makes_up_activations(&self) -> bool {
        self.activations.is_none()
    }

    /// Made-up values are alike everywhere, so a sample stands for them. The user's may hold padding
    /// or a few large channels, which a sample would miss.
    pub fn can_be_sampled(&self) -> bool {
        self.makes_up_weights() && self.makes_up_activations()
    }

    /// Changes when the files' contents do.
    pub fn fingerprint(&self) -> String {
        [&self.weights, &self.activations].into_iter().flatten().map(Layer::fingerprint).collect()
    }

    pub(super) fn activations(&self, seed: u64, rows: &[usize], k: usize) -> Result<Tensor> {
        match &self.activations {
            Some(layer) => layer.gather(rows, &(0..k).collect::<Vec<_>>()),
            None => Ok(self.distribution.activations(seed, rows, k)),
        }
    }

    pub(super) fn weights(&self, seed: u64, k: usize, columns: &[usize]) -> Result<Tensor> {
        match &self.weights {
            Some(layer) => layer.gather(&(0..k).collect::<Vec<_>>(), columns),
            None => Ok(self.distribution.weights(seed, k, columns)),
        }
    }
}

/// One shape with its values. All settings tried on it share one reference and one winner.
#[derive(Clone)]
pub struct Problem {
    pub group: String,
    pub name: String,
    /// M, K and N.
    pub dims: [usize; 3],
    pub bias: bool,
    pub inputs: Inputs,
}

impl Problem {
    /// With made-up normal values and no bias.
    pub fn new(group: &str, name: &str, dims: [usize; 3]) -> Self {
        Self {
            group: group.into(),
            name: name.into(),
            dims,
            bias: false,
            inputs: Inputs::default(),
        }
    }
}
