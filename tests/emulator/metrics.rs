//! Accuracy figures against values worked out by hand, and the errors that PCC alone misses.

use gr00t_bench::metrics::{Accuracy, Limits, Measure, Samples};

fn failure(accuracy: &Accuracy) -> Option<String> {
    let limits = [(Measure::Pcc, 0.999), (Measure::RelL2, 0.05), (Measure::Gain, 0.03)];
    Limits::from_iter(limits.map(|(measure, limit)| (measure, Some(limit)))).failure(accuracy, &[])
}

fn ramp() -> Vec<f32> {
    (0..64).map(|index| index as f32 / 8.0 - 4.0).collect()
}

#[track_caller]
fn assert_near(value: Option<f64>, expected: f64) {
    assert!((value.unwrap() - expected).abs() < 1e-9, "{value:?} is not {expected}");
}

#[test]
fn figures_match_their_definitions() {
    let accuracy = Accuracy::of(&[1.0, 2.0, 5.0, 4.0], &[1.0f64, 2.0, 3.0, 4.0], 2);
    assert_near(accuracy.pcc, 6.0 / 50f64.sqrt());
    assert_near(accuracy.max_abs, 2.0);
    assert_near(accuracy.rel_l2, 2.0 / 30f64.sqrt());
    assert_near(accuracy.gain, 1.2);
    assert_eq!((accuracy.worst_at, accuracy.non_finite), (Some([1, 0]), Some(0)));
}

#[test]
fn a_scaled_or_shifted_output_fails_at_a_pcc_of_one() {
    for (scale, shift, reason) in [(2.0, 0.0, "gain"), (0.96875, 0.0, "gain"), (1.0, 1.0, "rel_l2")]
    {
        let output: Vec<f32> = ramp().iter().map(|value| value * scale + shift).collect();
        let accuracy = Accuracy::of(&output, &ramp(), 8);
        assert_near(accuracy.pcc, 1.0);
        assert!(failure(&accuracy).unwrap().contains(reason));
    }
}

#[test]
fn constants_have_no_pcc_and_are_judged_by_the_error() {
    for (output, reference, passes) in
        [(4.0, 3.0, false), (0.1001, 0.1, true), (0.0, 0.0, true), (1.0, 0.0, false)]
    {
        let accuracy = Accuracy::of(&[output; 1000], &[reference; 1000], 10);
        assert_eq!(accuracy.pcc, None);
        assert_eq!(failure(&accuracy).is_none(), passes, "{output} against {reference}");
    }
}

#[test]
fn one_value_that_is_not_finite_fails_and_is_located() {
    let mut output = ramp();
    output[21] = f32::NAN;
    let accuracy = Accuracy::of(&output, &ramp(), 8);
    assert_eq!((accuracy.non_finite, accuracy.worst_at), (Some(1), Some([2, 5])));
    assert!(failure(&accuracy).unwrap().contains("not finite"));
}

#[test]
fn one_disturbed_sample_moves_neither_median_nor_spread() {
    let samples = Samples::new(vec![11.0, 500.0, 10.0, 13.0, 12.0]).unwrap();
    assert_eq!((samples.median(), samples.spread_us), (Some(12.0), 2.0));
    assert!(samples.ties_with(&Samples::new(vec![12.0, 13.0, 14.0]).unwrap()));
    assert!(!samples.ties_with(&Samples::new(vec![14.0, 15.0, 16.0]).unwrap()));
}
