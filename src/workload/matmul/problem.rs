//! A shape and the values that go into it.

use anyhow::{Result, ensure};

use super::layers::StoredMatrix;
use crate::tensor::distribution::Distribution;

/// The longest K that is run. Even a sample holds all of K.
const MAX_K: usize = 1 << 18;
/// The most values in one operand or output that is held whole: 4 GiB as f32.
const MAX_VALUES: usize = 1 << 30;

/// Refuses a product whose operands are too large to make.
pub fn check_size([m, k, n]: [usize; 3], batch: usize, sampled: bool) -> Result<()> {
    ensure!(k <= MAX_K, "K is {k}; the limit for a case that is run is {MAX_K}");
    let largest = (m * k).max(k * n).max(m * n).saturating_mul(batch);
    ensure!(
        sampled || largest <= MAX_VALUES,
        "{m}x{k}x{n} has a tensor of {largest} values; the limit is {MAX_VALUES}, unless the emulator samples it"
    );
    Ok(())
}

#[derive(Clone, Default)]
pub struct MatmulProblem {
    pub group: String,
    pub name: String,
    /// M, K and N.
    pub dims: [usize; 3],
    pub bias: bool,
    /// This gives the values of each tensor that is not the user's own.
    pub distribution: Distribution,
    pub weights: Option<StoredMatrix>,
    pub activations: Option<StoredMatrix>,
}

impl MatmulProblem {
    /// With made-up normal values and no bias.
    pub fn new(group: &str, name: &str, dims: [usize; 3]) -> Self {
        Self { group: group.into(), name: name.into(), dims, ..Self::default() }
    }

    /// Returns a problem for each of the user's weights at each of `rows`. With no `rows`, their
    /// activations are used whole.
    pub fn of_layers(
        layers: &[(StoredMatrix, Option<StoredMatrix>)],
        rows: &[usize],
    ) -> Result<Vec<Self>> {
        /// Real weights meet this many rows of made-up activations, unless the user says.
        const DEFAULT_ROWS: usize = 256;
        let mut problems = Vec::new();
        for (weights, activations) in layers {
            let whole = [activations.as_ref().map_or(DEFAULT_ROWS, |layer| layer.size[0])];
            for &m in if rows.is_empty() { &whole } else { rows } {
                activations.iter().try_for_each(|layer| layer.check_fit(weights, m))?;
                let [k, n] = weights.size;
                problems.push(Self {
                    weights: Some(weights.clone()),
                    activations: activations.clone(),
                    ..Self::new("weights", &weights.key, [m, k, n])
                });
            }
        }
        Ok(problems)
    }

    /// Made-up values are alike everywhere, so a sample stands for them. The user's may hold padding
    /// or a few large channels, which a sample would miss.
    pub fn is_made_up(&self) -> bool {
        self.weights.is_none() && self.activations.is_none()
    }

    /// Changes when the files' contents do.
    pub fn fingerprint(&self) -> String {
        [&self.weights, &self.activations]
            .into_iter()
            .flatten()
            .map(StoredMatrix::fingerprint)
            .collect()
    }

    /// Returns a key such as `llm/qkv/128x2048x4096`. What is at its default is left out, so that a
    /// new axis changes no old id.
    pub fn key(&self) -> String {
        let [m, k, n] = self.dims;
        let mut key = format!("{}/{}/{m}x{k}x{n}", self.group, self.name);
        if self.bias {
            key += "/bias";
        }
        if self.distribution != Distribution::Normal {
            key += &format!("/{}", self.distribution);
        }
        key
    }
}
