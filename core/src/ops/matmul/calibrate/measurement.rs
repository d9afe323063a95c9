//! Measured times, as the fit sees them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::hardware::{Card, Matmul, MatmulConfig};
use crate::ops::matmul::{Blocking, Kernel, legality, on_card, timing};

/// A measured time of any operation, as the fit sees it.
pub trait TimedCase: Clone + Sync {
    /// The places among [`Card::constants`] of those that such times decide.
    const CONSTANTS: Range<usize>;
    /// The pull towards the starting values, which holds constants that the data leave open.
    const PRIOR: f64;
    /// Rows of one shape share their weight, and are held out together.
    type Shape: Ord + Sync;

    fn shape(&self) -> Self::Shape;

    fn us(&self) -> f64;

    fn predicted_us(&self, card: &Card) -> f64;

    /// Who measured it, if it says.
    fn source(&self) -> Option<&str> {
        None
    }

    /// The operation under which its error is listed, if such rows are of several.
    fn operation(&self) -> Option<&'static str> {
        None
    }

    fn regret(_rows: &[Self], _predicted: &[f64]) -> Option<Regret> {
        None
    }
}

/// A time from a real card.
#[derive(Debug, Clone, Copy)]
pub struct Measurement {
    pub(super) case: Matmul,
    blocking: Blocking,
    us: f64,
}

impl Measurement {
    /// Fails with the broken rule if the model has no time for the case.
    pub fn of(case: Matmul, us: f64) -> Result<Self, String> {
        match legality::broken_rule(&case) {
            Some(rule) => Err(rule),
            None => Ok(Self { case, blocking: Blocking::of(&case), us }),
        }
    }
}

impl TimedCase for Measurement {
    const CONSTANTS: Range<usize> = Card::MATMUL_CONSTANTS;
    const PRIOR: f64 = 0.03;
    type Shape = [usize; 4];

    fn us(&self) -> f64 {
        self.us
    }

    fn regret(rows: &[Self], predicted: &[f64]) -> Option<Regret> {
        Regret::of(rows, predicted)
    }

    fn shape(&self) -> [usize; 4] {
        [self.case.m, self.case.k, self.case.n, self.case.batch]
    }

    fn predicted_us(&self, card: &Card) -> f64 {
        let case = &on_card(&self.case, card);
        // Only this kernel's blocking depends on the card's banks.
        let by_bank = self.blocking.kernel == Kernel::DramSharded;
        timing::predict_us(case, &if by_bank { Blocking::of(case) } else { self.blocking }, card)
    }
}

/// How many measurements each shape has.
pub fn shape_counts<T: TimedCase>(measurements: &[T]) -> BTreeMap<T::Shape, usize> {
    let mut counts = BTreeMap::new();
    for measurement in measurements {
        *counts.entry(measurement.shape()).or_default() += 1;
    }
    counts
}

/// How much slower the model's first choice ran than the best, over the cases that were measured
/// with several configs.
#[derive(Debug, Clone, Copy)]
pub struct Regret {
    pub cases: usize,
    pub mean: f64,
    pub worst: f64,
}

impl Regret {
    fn of(measurements: &[Measurement], predicted: &[f64]) -> Option<Self> {
        let mut rivals: HashMap<Matmul, Vec<(&Measurement, f64)>> = HashMap::new();
        for (row, &us) in measurements.iter().zip(predicted) {
            let case = Matmul { config: MatmulConfig::Auto, ..row.case };
            rivals.entry(case).or_default().push((row, us));
        }
        let regrets: Vec<f64> = (rivals.values())
            .filter(|rows| rows.iter().any(|(row, _)| row.blocking != rows[0].0.blocking))
            .filter_map(|rows| {
                let (chosen, _) = rows.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
                let best = rows.iter().map(|(row, _)| row.us).fold(f64::INFINITY, f64::min);
                Some(chosen.us / best - 1.0)
            })
            .collect();
        (!regrets.is_empty()).then(|| Self {
            cases: regrets.len(),
            mean: regrets.iter().sum::<f64>() / regrets.len() as f64,
            worst: regrets.iter().copied().fold(0.0, f64::max),
        })
    }
}
