//! The ways in which a matmul's operands are made up.

use super::Tensor;
use super::random::Stream;
use crate::named_enum;

named_enum! {
    /// Low precision suffers more on all the others than on `normal`.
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

    /// Returns some rows of an endless matrix of activations with `k` columns, as `[1, 1, rows, k]`.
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

    /// Returns some columns of an endless matrix of weights with `k` rows, as `[1, 1, k, columns]`.
    pub fn weights(self, seed: u64, k: usize, columns: &[usize]) -> Tensor {
        let (stream, deviation) = (Stream::new(seed, "weights"), 1.0 / (k as f32).sqrt());
        Tensor::from_rows([1, 1, k, columns.len()], |index, row| {
            for (value, col) in row.iter_mut().zip(columns) {
                *value = self.value(stream, col * k + index, deviation);
            }
        })
    }

    /// Returns some columns of an endless bias, as `[1, 1, 1, columns]`.
    pub fn bias(self, seed: u64, columns: &[usize]) -> Tensor {
        let stream = Stream::new(seed, "bias");
        Tensor::from_rows([1, 1, 1, columns.len()], |_, row| {
            row.iter_mut()
                .zip(columns)
                .for_each(|(value, &col)| *value = self.value(stream, col, 0.1));
        })
    }
}
