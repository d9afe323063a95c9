//! How often `compare` fails seeded, simulated nights. `docs/report.md` quotes the printed rates.

use gr00t_bench::metrics::Samples;
use gr00t_bench::record::{AnyKeys, Report, Row, UnreadKeys, store};
use gr00t_bench::tensor::random::Stream;
use gr00t_bench::views::compare::{Comparison, Rule};

use crate::{as_if_measured, committed};

const RULE: Rule = Rule { time_threshold: 0.05, error_threshold: 0.1, accuracy_only: false };
const NIGHTS: u64 = 200;

/// Standard deviations, as shares: of each sample, and of each case from night to night.
type Noise = (f64, f64);

struct Card {
    report: Report,
    noise: Noise,
}

impl Card {
    fn new(cases: usize, noise: Noise) -> Self {
        let mut report = store::from_json(as_if_measured(committed("prefill-matmul"))).unwrap();
        let keys = || AnyKeys::from(UnreadKeys::default());
        let row = |case: usize| Row::planned(case.to_string(), (case / 36).to_string(), keys());
        report.rows = (0..cases).map(row).collect();
        Self { report, noise }
    }

    /// Five samples of each case, which takes `slowdown(case)` times as long as it should.
    fn measure(&self, report: &mut Report, seed: u64, slowdown: impl Fn(usize) -> f64) {
        let noise = Stream::new(seed, "night").normal_tensor(&[report.rows.len(), 6], 1.0);
        for (case, row) in report.rows.iter_mut().enumerate() {
            let draw = |index, size| 1.0 + size * f64::from(noise.data()[6 * case + index]);
            let us = (50 + case) as f64 * slowdown(case) * draw(5, self.noise.1);
            let samples = Samples::new((0..5).map(|rep| us * draw(rep, self.noise.0)).collect());
            row.times.trace_us = samples.as_ref().and_then(Samples::median);
            row.times.trace_samples = samples;
        }
    }

    /// The percentage of nights that fail against a night of their own.
    fn failing(&self, slowdown: impl Fn(usize) -> f64) -> f64 {
        let (mut old, mut new) = (self.report.clone(), self.report.clone());
        let fails = |night: &u64| {
            self.measure(&mut old, 2 * night, |_| 1.0);
            self.measure(&mut new, 2 * night + 1, &slowdown);
            Comparison::of(&old, &new, RULE).unwrap().has_regression()
        };
        (100 * (0..NIGHTS).filter(fails).count()) as f64 / NIGHTS as f64
    }

    /// That percentage with no change, with one case 30% slower, and with all 6% slower.
    fn rates(&self) -> [f64; 3] {
        let one_slower = |case| if case == 0 { 1.3 } else { 1.0 };
        let rates = [self.failing(|_| 1.0), self.failing(one_slower), self.failing(|_| 1.06)];
        let line = format!("{} cases, noise {:?}: {rates:?}\n", self.report.rows.len(), self.noise);
        std::io::Write::write_all(&mut std::io::stdout(), line.as_bytes()).unwrap();
        rates
    }
}

#[test]
fn a_whole_sweep_fails_for_a_regression_and_rarely_for_noise() {
    for noise in [(0.03, 0.0), (0.01, 0.02)] {
        let [unchanged, one_slower, all_slower] = Card::new(1422, noise).rates();
        assert!(unchanged <= 5.0 && one_slower >= 99.0 && all_slower == 100.0);
    }
}

#[test]
fn the_rule_holds_for_any_number_of_cases() {
    for cases in [1, 2, 3, 5, 6, 10, 22, 100] {
        for noise in [(0.002, 0.0), (0.03, 0.0), (0.01, 0.02), (0.05, 0.0)] {
            let [unchanged, one_slower, all_slower] = Card::new(cases, noise).rates();
            assert!(unchanged <= 5.0 && one_slower >= 90.0);
            assert!(all_slower >= 95.0 || cases < 100);
        }
    }
}

#[test]
fn a_noisier_card_raises_no_more_alarms() {
    for (cases, noise) in
        [(5, (0.1, 0.0)), (200, (0.1, 0.0)), (22, (0.01, 0.04)), (200, (0.01, 0.06))]
    {
        assert!(Card::new(cases, noise).rates()[0] <= 5.0);
    }
}

#[test]
fn a_small_drift_of_all_cases_is_no_regression() {
    assert!(Card::new(200, (0.03, 0.0)).failing(|_| 1.03) <= 5.0);
}

#[test]
fn regressions_among_a_few_cases_are_not_taken_for_noise() {
    let subsets: [&[f64]; 4] =
        [&[1.3, 1.3, 1.0, 1.0], &[1.3, 1.6, 3.0], &[1.3; 8], &[1.0, 1.0, 1.0, 1.3, 1.4, 2.0, 5.0]];
    for slowdowns in subsets {
        assert_eq!(Card::new(slowdowns.len(), (0.01, 0.02)).failing(|case| slowdowns[case]), 100.0);
    }
}
