//! Whether an attention's output is close enough to its reference.

use crate::metrics::Accuracy;

/// The baseline may be this far from the reference.
const BASELINE_MAX_ABS: f64 = 1e-3;

/// Says why the baseline fails, if it does.
pub fn baseline_failure(accuracy: &Accuracy) -> Option<String> {
    match (accuracy.non_finite, accuracy.max_abs) {
        (Some(count @ 1..), _) => Some(format!("{count} values are not finite")),
        (_, Some(error)) if error > BASELINE_MAX_ABS => {
            Some(format!("max_abs {error:.3e} is above the baseline's limit of {BASELINE_MAX_ABS}"))
        }
        _ => None,
    }
}

/// Returns `None` if either side is all zero or not finite.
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
    use crate::metrics::{Limits, Measure};

    fn failure(gate: &Limits, output: [f32; 2], reference: [f64; 2]) -> Option<String> {
        let cosine = (Measure::Cosine, cosine(&output, &reference));
        gate.failure(&Accuracy::of(&output, &reference, 2), &[cosine])
    }

    #[test]
    fn an_undefined_cosine_passes_only_if_the_output_is_right() {
        let gate = &Limits::from_iter([(Measure::Cosine, Some(0.999))]);
        assert_eq!(failure(gate, [0.0; 2], [0.0; 2]), None);
        assert!(failure(gate, [0.0; 2], [1.0, 2.0]).is_some());
        assert!(failure(gate, [1.0, 2.0], [0.0; 2]).is_some());
        assert!(failure(gate, [1.0, f32::NAN], [1.0, 2.0]).is_some());
    }

    #[test]
    fn a_doubled_output_is_caught_by_its_gain() {
        let gate = &Limits::from_iter([(Measure::Gain, Some(0.03))]);
        assert!(failure(gate, [2.0, 4.0], [1.0, 2.0]).unwrap().contains("gain"));
    }
}
