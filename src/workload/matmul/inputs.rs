//! A shape and the values that go into it.

use anyhow::Result;

use super::layers::Layer;
use crate::named_enum;
use crate::tensor::Tensor;
use crate::tensor::random::Stream;

named_enum! {
    /// Made-up values. Low precision suffers more on all the others than on `normal`.
    #[derive(Default)]
    pub enum Distribution as "distribution" {
        /// Activations of deviation 0.5, and weights of deviation K^-0.5.
        #[default]
        Normal = "normal" | "randn" | "gaussian",
        /// Both in [0, 1), so that the sum only grows.
        Uniform = "uniform" | "rand",
        Ones = "ones",
        /// As `normal`, with one input channel in 128 fifty times as large.
        Outliers = "outliers",
        /// Whole numbers in [-20, 20).
        Integers = "integers",
    }
}

impl Distribution {
    fn value(self, stream: Stream, index: usize, deviation: f32) -> f32 {
        match self {
            Self::Normal | Self::Outliers => stream.normal(index as u64) * deviation,
            Self::Uniform => stream.uniform(index as u64),
            Self::Ones => 1.0,
            Self::Integers => stream.below(index as u64, 40) as f32 - 20.0,
        }
    }

    /// Some rows of an endless matrix of activations with `k` columns, as `[1, 1, rows, k]`.
    pub fn activations(self, seed: u64, rows: &[usize], k: usize) -> Tensor {
        let (stream, channels) =
            (Stream::new(seed, "activations"), Stream::new(seed, "outlier channels"));
        let is_outlier =
            |col: usize| self == Self::Outliers && channels.below(col as u64, 128) == 0;
        Tensor::from_rows([1, 1, rows.len(), k], |index, row| {
            for (col, value) in row.iter_mut().enumerate() {
                *value = self.value(
                    stream,
                    rows[index] * k + col,
                    if is_outlier(col) { 25.0 } else { 0.5 },
                );
            }
        })
    }

    /// Some columns of an endless matrix of weights with `k` rows, as `[1, 1, k, columns]`.
    pub fn weights(self, seed: u64, k: usize, columns: &[usize]) -> Tensor {
        let (stream, deviation) = (Stream::new(seed, "weights"), 1.0 / (k as f32).sqrt());
        Tensor::from_rows([1, 1, k, columns.len()], |index, row| {
            for (value, col) in row.iter_mut().zip(columns) {
                *value = self.value(stream, col * k + index, deviation);
            }
        })
    }

    /// Some columns of an endless bias, as `[1, 1, 1, columns]`.
    pub fn bias(self, seed: u64, columns: &[usize]) -> Tensor {
        let stream = Stream::new(seed, "bias");
        Tensor::from_rows([1, 1, 1, columns.len()], |_, row| {
            row.iter_mut()
                .zip(columns)
                .for_each(|(value, &col)| *value = self.value(stream, col, 0.1));
        })
    }
}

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
    pub(crate) fn can_be_sampled(&self) -> bool {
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
