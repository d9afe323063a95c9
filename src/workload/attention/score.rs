//! Whether an attention's output is close enough to its reference.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::metrics::{Accuracy, Gate};
use crate::sweep::file::Limit;
use crate::workload::measurement::GatedAccuracy;

const DEFAULT_MIN_COSINE: f64 = 0.999;

/// How far the baseline may be from the reference.
const BASELINE_MAX_ABS: f64 = 1e-3;

/// The accuracy gate, as flags or as the sweep file's `[gate]` table.
#[derive(Debug, Clone, Copy, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Accuracy gate", about = None, long_about = None)]
pub struct GateLimits {
    /// The least cosine with the reference [default: 0.999]
    #[arg(long, value_name = "COSINE")]
    pub min_cosine: Option<Limit>,

    /// The largest error norm over the reference's norm [default: no limit]
    #[arg(long, value_name = "RATIO")]
    pub max_rel_l2: Option<Limit>,

    /// How far the output's slope against the reference may be from 1 [default: no limit]
    #[arg(long, value_name = "RATIO")]
    pub max_gain_error: Option<Limit>,
}

impl GateLimits {
    /// These limits, then the file's, then the defaults.
    pub fn over(self, file: Self) -> Result<Self> {
        let Limit(cosine) =
            self.min_cosine.or(file.min_cosine).unwrap_or(Limit(DEFAULT_MIN_COSINE));
        ensure!(cosine <= 1.0, "a least cosine of {cosine} cannot be met: a cosine is at most 1");
        Ok(Self {
            min_cosine: Some(Limit(cosine)),
            max_rel_l2: self.max_rel_l2.or(file.max_rel_l2),
            max_gain_error: self.max_gain_error.or(file.max_gain_error),
        })
    }

    pub fn judge(&self, accuracy: Accuracy, cosine: Option<f64>) -> GatedAccuracy {
        let or_none = |limit: Option<Limit>| limit.map_or(f64::INFINITY, |Limit(limit)| limit);
        let gate = Gate {
            min_pcc: -1.0,
            max_rel_l2: or_none(self.max_rel_l2),
            max_gain_error: or_none(self.max_gain_error),
        };
        let least = self.min_cosine.map_or(DEFAULT_MIN_COSINE, |Limit(limit)| limit);
        let too_low = match cosine {
            Some(cosine) if cosine < least => Some(format!("cosine {cosine:.6} is below {least}")),
            None if accuracy.gain == Some(0.0) => Some("the output is all zero".into()),
            _ => None,
        };
        let reasons: Vec<String> = too_low.into_iter().chain(gate.failure(&accuracy)).collect();
        GatedAccuracy { accuracy, failure: (!reasons.is_empty()).then(|| reasons.join("; ")) }
    }
}

/// Why the baseline fails, if it does.
pub fn baseline_failure(accuracy: &Accuracy) -> Option<String> {
    match (accuracy.non_finite, accuracy.max_abs) {
        (Some(count @ 1..), _) => Some(format!("{count} values are not finite")),
        (_, Some(error)) if error > BASELINE_MAX_ABS => {
            Some(format!("max_abs {error:.3e} is above the baseline's limit of {BASELINE_MAX_ABS}"))
        }
        _ => None,
    }
}

/// `None` if either side is all zero or not finite.
pub fn cosine(output: &[f32], reference: &[f64]) -> Option<f64> {
    let [mut dot, mut output_energy, mut reference_energy] = [0.0; 3];
    for (&got, &want) in output.iter().zip(reference) {
        let got = f64::from(got);
        dot += got * want;
        output_energy += got * got;
        reference_energy += want * want;
    }
    let cosine = dot / (output_energy.sqrt() * reference_energy.sqrt());
    cosine.is_finite().then(|| cosine.clamp(-1.0, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(gate: GateLimits, output: [f32; 2], reference: [f64; 2]) -> Option<String> {
        gate.judge(Accuracy::of(&output, &reference, 2), cosine(&output, &reference)).failure
    }

    #[test]
    fn an_undefined_cosine_passes_only_if_the_output_is_right() {
        let gate = GateLimits::default();
        assert_eq!(failure(gate, [0.0; 2], [0.0; 2]), None);
        assert!(failure(gate, [0.0; 2], [1.0, 2.0]).is_some());
        assert!(failure(gate, [1.0, 2.0], [0.0; 2]).is_some());
        assert!(failure(gate, [1.0, f32::NAN], [1.0, 2.0]).is_some());
    }

    #[test]
    fn a_doubled_output_is_caught_by_its_gain() {
        let gate = GateLimits { max_gain_error: Some(Limit(0.03)), ..GateLimits::default() };
        assert!(failure(gate, [2.0, 4.0], [1.0, 2.0]).unwrap().contains("gain"));
    }
}
