//! A row as one run of a plan's search.

use crate::metrics::Accuracy;
use crate::precision::plan::Trial;
use crate::record::{Row, Status};

impl<K> Row<K> {
    /// The row's gate is the budget.
    pub(super) fn trial(&self, name: &str) -> Trial {
        let Accuracy { rel_l2, pcc, gain, .. } = self.accuracy;
        Trial {
            name: name.into(),
            predicted_us: self.times.predicted_us,
            within_budget: self.status == Status::Ok,
            rel_l2,
            pcc,
            gain,
            error: self.error.clone(),
            ..Trial::default()
        }
    }
}
