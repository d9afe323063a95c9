//! The released forms of the accuracy gate. They have the same keys as their successor.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::converted;
use crate::metrics::{Accuracy, Limits, Measure};
use crate::sweep::file::Limit;
use crate::sweep::gate::{StandardGate, StatedGate};
use crate::workload::GatedAccuracy;
use crate::workload::attention::AttentionGate;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub min_pcc: f64,
    pub max_rel_l2: f64,
    pub max_gain_error: f64,
}

impl From<Gate> for Limits {
    fn from(Gate { min_pcc, max_rel_l2, max_gain_error }: Gate) -> Self {
        let limits = [min_pcc, max_rel_l2, max_gain_error].map(Some);
        [Measure::Pcc, Measure::RelL2, Measure::Gain].into_iter().zip(limits).collect()
    }
}

impl Gate {
    pub const DEFAULT: Self = Self { min_pcc: 0.999, max_rel_l2: 0.05, max_gain_error: 0.03 };

    pub fn failure(&self, accuracy: &Accuracy) -> Option<String> {
        Limits::from(*self).failure(accuracy, &[])
    }
}

impl GatedAccuracy {
    pub fn new(accuracy: Accuracy, gate: &Gate) -> Self {
        Self::judged(accuracy, &[], &(*gate).into())
    }
}

macro_rules! stated_limits {
    ($($name:ident: $least:ident),+) => {$(
        #[derive(Debug, Clone, Copy, Default, clap::Args, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            #[arg(long)] pub $least: Option<Limit>,
            #[arg(long)] pub max_rel_l2: Option<Limit>,
            #[arg(long)] pub max_gain_error: Option<Limit>,
        }
    )+};
}

stated_limits!(GateOptions: min_pcc, GateLimits: min_cosine);

impl GateOptions {
    pub fn over(&self, gate: Gate) -> Result<Gate> {
        let base = StatedGate::<StandardGate>::new(gate.into());
        let limits = converted::<StatedGate>(self)?.over(&base)?;
        let limit = |measure| limits.0[&measure].unwrap_or_default();
        let [min_pcc, max_rel_l2, max_gain_error] =
            [Measure::Pcc, Measure::RelL2, Measure::Gain].map(limit);
        Ok(Gate { min_pcc, max_rel_l2, max_gain_error })
    }
}

impl GateLimits {
    pub fn over(self, file: Self) -> Result<Self> {
        converted(self.stated().over(&file.stated())?)
    }

    pub fn judge(&self, accuracy: Accuracy, cosine: Option<f64>) -> GatedAccuracy {
        GatedAccuracy::judged(accuracy, &[(Measure::Cosine, cosine)], &self.limits())
    }

    pub(super) fn limits(&self) -> Limits {
        self.stated().over(&Self::default().stated()).unwrap_or_else(|_| self.stated().0)
    }

    fn stated(&self) -> StatedGate<AttentionGate> {
        converted(self).unwrap_or_default()
    }
}
