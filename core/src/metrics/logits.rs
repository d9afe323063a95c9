//! What a model's logits predict, and how far that is from the reference's prediction.

use std::f64::consts::{LN_2, PI};
use std::sync::Arc;

use rayon::prelude::*;

use super::accuracy::mean;
use crate::tensor::Tensor;

/// Each row of logits stands for a distribution over classes or next tokens.
pub struct Predictions {
    logits: Arc<Tensor>,
    /// Each row's log-probabilities are its logits less this.
    log_sums: Vec<f64>,
    /// This is each row's likeliest class, and the first among equals.
    pub tops: Vec<usize>,
}

impl Predictions {
    pub fn of(logits: Arc<Tensor>) -> Self {
        let summarise = |row: &[f32]| {
            let top = (1..row.len()).fold(0, |top, at| if row[at] > row[top] { at } else { top });
            let largest = f64::from(row[top]);
            let sum: f64 = row.iter().map(|&logit| (f64::from(logit) - largest).exp()).sum();
            (largest + sum.ln(), top)
        };
        let (log_sums, tops) = logits.data().par_chunks(logits.cols()).map(summarise).unzip();
        Self { logits, log_sums, tops }
    }

    fn log_probabilities(&self, row: usize) -> impl Iterator<Item = f64> {
        self.logits.row(row).iter().map(move |&logit| f64::from(logit) - self.log_sums[row])
    }

    /// Returns the mean over the rows of KL(reference, self), in nats.
    pub fn kl_from(&self, reference: &Self) -> Option<f64> {
        let of_row = |row| {
            let pairs = reference.log_probabilities(row).zip(self.log_probabilities(row));
            pairs.map(|(wanted, got)| wanted.exp() * (wanted - got)).sum()
        };
        let each: Vec<f64> = (0..self.tops.len()).into_par_iter().map(of_row).collect();
        mean(each).map(|kl| kl.max(0.0))
    }

    /// Returns the share of rows that have the reference's likeliest class.
    pub fn agreement_with(&self, reference: &Self) -> Option<f64> {
        let agrees = |(own, theirs)| f64::from(own == theirs);
        mean(self.tops.iter().zip(&reference.tops).map(agrees))
    }

    /// Noise of KL divergence `d` changes the first choice in about this share of rows times √`d`.
    /// The first choices' margins over the second are taken to be exponentially distributed.
    pub fn change_rate(&self) -> f64 {
        let of_row = |(row, &top): (usize, &usize)| {
            let others = self.log_probabilities(row).enumerate().filter(|&(at, _)| at != top);
            let second = others.fold(f64::MIN, |most, (_, own)| most.max(own));
            let first = f64::from(self.logits.row(row)[top]) - self.log_sums[row];
            (first - second, 1.0 - (2.0 * first).exp() - (2.0 * second).exp())
        };
        let (mut margins, spreads): (Vec<_>, Vec<_>) =
            self.tops.iter().enumerate().map(of_row).unzip();
        margins.sort_by(f64::total_cmp);
        let ties_per_nat = LN_2 / margins[margins.len() / 2].max(1e-6);
        // The divergence is half the noise's variance times the spread of the probabilities.
        ties_per_nat * (2.0 / PI / mean(spreads).unwrap_or(1.0).max(1e-9)).sqrt()
    }

    /// Returns the perplexity of the text whose `ids` gave the rows. One token alone has none.
    pub fn perplexity(&self, ids: &[usize]) -> Option<f64> {
        let loss = |(row, &next): (usize, &usize)| {
            self.log_sums[row] - f64::from(self.logits.row(row)[next])
        };
        mean(ids.iter().skip(1).enumerate().map(loss)).map(|loss| loss.exp().min(f64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_are_those_worked_out_from_the_probabilities() {
        let logits = |odds: [f32; 4]| Tensor::new([2, 2], odds.map(f32::ln).into()).unwrap();
        let (reference, output) = (logits([3.0, 1.0, 1.0, 4.0]), logits([1.0, 3.0, 2.0, 8.0]));
        let (reference, output) =
            (Predictions::of(reference.into()), Predictions::of(output.into()));
        // The first row has 3/4 ln 3 + 1/4 ln 1/3, and the second has nothing.
        assert!((output.kl_from(&reference).unwrap() - 3f64.ln() / 4.0).abs() < 1e-6);
        assert_eq!(output.agreement_with(&reference), Some(0.5));
        assert!((reference.perplexity(&[0, 1]).unwrap() - 4.0).abs() < 1e-6);
        assert_eq!(reference.perplexity(&[0]), None);
    }
}
