//! How far an output is from its reference.

use serde::{Deserialize, Serialize};

use crate::tensor::Tensor;

/// A reference that varies by less than this share of itself is constant but for its own rounding.
const ROUNDING: f64 = 1e-12;

/// Each figure is `None` where it is undefined or was not obtained.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Accuracy {
    /// This is Pearson's correlation, which is undefined if either side is constant.
    pub pcc: Option<f64>,
    /// This is the largest absolute error of any element.
    pub max_abs: Option<f64>,
    /// This is the error's norm over the reference's.
    pub rel_l2: Option<f64>,
    /// This is the standard error of `rel_l2` as an estimate from these elements.
    pub rel_l2_noise: Option<f64>,
    /// This is the least-squares slope of the output against the reference.
    pub gain: Option<f64>,
    /// This is the row and column of the first non-finite element, or else of the largest error.
    pub worst_at: Option<[usize; 2]>,
    /// This many elements are NaN or infinite. The other figures leave them out.
    pub non_finite: Option<usize>,
}

/// Returns `None` if there are no values, or their mean is not finite.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let add = |(count, sum): (f64, f64), value| (count + 1.0, sum + value);
    let (count, sum) = values.into_iter().fold((0.0, 0.0), add);
    Some(sum / count).filter(|mean| mean.is_finite())
}

/// What a reference is made of. Through this, the loops are compiled with this crate and not the caller's.
pub trait ReferenceValue: Copy + Into<f64> {
    fn accuracy(output: &[f32], reference: &[Self], cols: usize) -> Accuracy;
}

macro_rules! reference_values {
    ($($value:ty),+) => {$(
        impl ReferenceValue for $value {
            fn accuracy(output: &[f32], reference: &[Self], cols: usize) -> Accuracy {
                Accuracy::against(output, reference, cols)
            }
        }
    )+};
}
reference_values!(half::bf16, f32, f64);

impl Accuracy {
    /// Scores a layer's output with every row scaled to the reference's norm. In a trained decoder the
    /// first token would otherwise hide all the others.
    pub fn by_token(state: &Tensor, reference: &Tensor) -> Self {
        let plain = Self::of(state.data(), reference.data(), state.cols());
        let [own, wanted] = [state, reference].map(|tensor| {
            Tensor::from_rows(tensor.shape(), |index, row| {
                let squares = reference.row(index).iter().map(|&value| f64::from(value).powi(2));
                let norm = Some(squares.sum::<f64>().sqrt() as f32).filter(|norm| norm.is_normal());
                row.iter_mut()
                    .zip(tensor.row(index))
                    .for_each(|(to, from)| *to = from / norm.unwrap_or(1.0));
            })
        });
        let even = Self::of(own.data(), wanted.data(), state.cols());
        Self { max_abs: plain.max_abs, worst_at: plain.worst_at, ..even }
    }

    /// Scores `output` against `reference`, both row-major with `cols` columns.
    pub fn of<R: ReferenceValue>(output: &[f32], reference: &[R], cols: usize) -> Self {
        R::accuracy(output, reference, cols)
    }

    fn against<R: Copy + Into<f64>>(output: &[f32], reference: &[R], cols: usize) -> Self {
        let pairs = || {
            output
                .iter()
                .zip(reference)
                .map(|(&got, &want)| (f64::from(got), want.into()))
                .enumerate()
        };
        let is_finite = |(got, want): (f64, f64)| got.is_finite() && want.is_finite();
        let finite = || pairs().filter(|&(_, pair)| is_finite(pair));
        let position = |index: usize| [index / cols.max(1), index % cols.max(1)];

        // Offsets from the first pair keep a constant tensor's variance at exactly zero.
        let (got_0, want_0) = finite().next().map_or((0.0, 0.0), |(_, pair)| pair);
        let (mut count, mut got_sum, mut want_sum) = (0usize, 0.0, 0.0);
        for (_, (got, want)) in finite() {
            count += 1;
            got_sum += got - got_0;
            want_sum += want - want_0;
        }
        let non_finite = output.len().max(reference.len()) - count;
        let first_bad =
            if non_finite > 0 { pairs().position(|(_, pair)| !is_finite(pair)) } else { None };
        let unscored = Self {
            worst_at: first_bad.map(position),
            non_finite: Some(non_finite),
            ..Self::default()
        };
        if count == 0 {
            return unscored;
        }

        let count = count as f64;
        let (got_mean, want_mean) = (got_0 + got_sum / count, want_0 + want_sum / count);
        let [mut covariance, mut got_variance, mut want_variance, mut dot, mut energy] = [0.0; 5];
        let [mut error_2, mut error_4, mut max_abs] = [0.0; 3];
        let mut worst = 0;
        for (index, (got, want)) in finite() {
            let (got_offset, want_offset, error) =
                (got - got_mean, want - want_mean, (got - want).abs());
            covariance += got_offset * want_offset;
            got_variance += got_offset * got_offset;
            want_variance += want_offset * want_offset;
            dot += got * want;
            energy += want * want;
            error_2 += error * error;
            error_4 += error * error * error * error;
            if error > max_abs {
                (max_abs, worst) = (error, index);
            }
        }
        let defined = |value: f64| value.is_finite().then_some(value);
        let rel_l2 = if error_2 == 0.0 { Some(0.0) } else { defined((error_2 / energy).sqrt()) };
        let relative_noise =
            defined(0.5 * (error_4 / (error_2 * error_2) - 1.0 / count).max(0.0).sqrt());
        Self {
            pcc: defined(covariance / (got_variance.sqrt() * want_variance.sqrt()))
                .filter(|_| want_variance > ROUNDING.powi(2) * energy)
                .map(|pcc| pcc.clamp(-1.0, 1.0)),
            max_abs: Some(max_abs),
            rel_l2,
            rel_l2_noise: rel_l2.map(|rel_l2| rel_l2 * relative_noise.unwrap_or(0.0)),
            gain: defined(dot / energy),
            worst_at: Some(position(first_bad.unwrap_or(worst))),
            ..unscored
        }
    }

    pub fn varies<R: Copy + Into<f64>>(reference: &[R]) -> bool {
        let differ = |a: f64, b: f64| (a - b).abs() > ROUNDING.sqrt() * a.abs();
        reference.iter().any(|&value| differ(reference[0].into(), value.into()))
    }

    /// Says whether an output was compared with its reference at all.
    pub fn is_scored(&self) -> bool {
        self.non_finite.is_some() || self.pcc.is_some()
    }
}
