//! How much of a budget a run uses, or is expected to. Each share is put so that it grows as the
//! squared error does, since that is what the errors of separate matmuls add up in.

use super::findings::Trial;
use crate::metrics::{Limits, Measure};

/// A budget that leaves no room still has to rank the runs.
const LEAST_ROOM: f64 = 1e-12;

pub struct ErrorBudget {
    pub limits: Limits,
    /// With this the squared error is the KL divergence, and without it the square of `rel_l2`.
    pub outlook: Option<Outlook>,
}

/// These facts about the reference's predictions say what a KL divergence does to them.
pub struct Outlook {
    pub positions: usize,
    /// About this share of first choices changes, times the root of the KL divergence.
    pub change_rate: f64,
    pub perplexity: Option<f64>,
}

impl ErrorBudget {
    pub(super) fn squared_error(&self, trial: &Trial) -> f64 {
        let error = if self.outlook.is_some() { trial.kl } else { trial.rel_l2.map(|e| e.powi(2)) };
        error.unwrap_or(f64::INFINITY)
    }

    /// Returns the largest share of any limit that a run uses.
    pub(super) fn load(&self, trial: &Trial) -> f64 {
        use Measure::{Gain, Kl, Pcc, RelL2};
        let rel_l2 = trial.rel_l2.or(Some(f64::INFINITY));
        let figures = [(RelL2, rel_l2), (Pcc, trial.pcc), (Gain, trial.gain), (Kl, trial.kl)];
        let of_predictions = self.outlook.as_ref().map_or(0.0, |outlook| {
            let changed = (1.0 - trial.top1_agreement.unwrap_or(0.0)) * outlook.positions as f64;
            let ratio = trial.perplexity.zip(outlook.perplexity).map_or(1.0, |(own, of)| own / of);
            // The extra half keeps a run with no changed choice from seeming to have no error.
            self.prediction_load(outlook, changed + 0.5, ratio.ln())
        });
        self.limits.load(&figures).max(of_predictions)
    }

    /// Returns the load that each unit of squared error is expected to add.
    pub(super) fn slope(&self) -> f64 {
        let Some(outlook) = &self.outlook else {
            // A squared error of 1 takes half of the correlation.
            return self.limits.load(&[(Measure::RelL2, Some(1.0)), (Measure::Pcc, Some(0.5))]);
        };
        let changed = outlook.change_rate * outlook.positions as f64;
        self.limits
            .load(&[(Measure::Kl, Some(1.0))])
            .max(self.prediction_load(outlook, changed, 1.0))
    }

    /// Returns the load of a run with this squared error, if all else goes well.
    pub(super) fn least_load(&self, squared_error: f64) -> f64 {
        match &self.outlook {
            None => self.limits.load(&[(Measure::RelL2, Some(squared_error.sqrt()))]),
            Some(outlook) => {
                // By luck, two deviations fewer choices may change, and the perplexity may not rise.
                let share = (outlook.change_rate * squared_error.sqrt()).min(1.0);
                let changed = share * outlook.positions as f64;
                let fewest = (changed - 2.0 * changed.sqrt()).max(0.0);
                let of_kl = self.limits.load(&[(Measure::Kl, Some(squared_error))]);
                of_kl.max(self.prediction_load(outlook, fewest, 0.0))
            }
        }
    }

    /// The number of `changed` first choices grows as the error does, and the rise in the
    /// perplexity's logarithm as the squared error does.
    fn prediction_load(&self, outlook: &Outlook, changed: f64, log_rise: f64) -> f64 {
        let load = |(measure, limit): (Measure, f64)| match (measure, outlook.perplexity) {
            (Measure::Top1Agreement, _) => {
                let allowed = ((1.0 - limit) * outlook.positions as f64 + 1e-9).floor();
                (changed / (allowed + 1.0)).powi(2)
            }
            (Measure::Perplexity, Some(own)) => log_rise / (limit / own).ln().max(LEAST_ROOM),
            _ => 0.0,
        };
        self.limits.iter().map(load).fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_passes_one_with_the_first_changed_choice_too_many() {
        for (limit, positions, allowed) in [(0.9, 20, 2.0), (1.0, 1, 0.0), (0.95, 30, 1.0)] {
            let budget = ErrorBudget {
                limits: [(Measure::Top1Agreement, Some(limit))].into_iter().collect(),
                outlook: Some(Outlook { positions, change_rate: 0.5, perplexity: None }),
            };
            let load = |changed: f64| {
                let top1_agreement = Some(1.0 - changed / positions as f64);
                budget.load(&Trial { rel_l2: Some(0.1), top1_agreement, ..Trial::default() })
            };
            assert!(load(allowed) < 1.0 && load(allowed + 1.0) > 1.0, "{limit} of {positions}");
        }
    }
}
