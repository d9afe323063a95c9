//! The accuracy gate: limits on named measures of an output.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Accuracy;
use crate::named_enum;

named_enum! {
    /// Each measure goes by the key of its limit, which also names its flag.
    pub enum Measure as "limit" {
        Cosine = "min_cosine",
        Pcc = "min_pcc",
        RelL2 = "max_rel_l2",
        Gain = "max_gain_error",
        Err = "max_err",
        Kl = "max_kl",
        Top1Agreement = "min_top1_agreement",
        Perplexity = "max_perplexity",
    }
}

/// A measure's scale says which values are good, and how it grows with an output's error.
#[derive(Clone, Copy, PartialEq)]
enum Scale {
    /// The best value is 1, and the shortfall grows as the squared error does.
    Similarity,
    /// The best value is 0, and the measure grows as the error does.
    Error,
    /// The best value is 0, and the measure grows as the squared error does.
    Loss,
    /// The best value is 1, and the limit is on the distance to either side.
    Ratio,
}

impl Measure {
    /// Returns the measure's key in a row, its scale, and the help of its flag.
    fn facts(self) -> (&'static str, Scale, &'static str) {
        use Scale::*;
        match self {
            Self::Cosine => ("cosine", Similarity, "The least cosine with the reference"),
            Self::Pcc => ("pcc", Similarity, "The least correlation with the reference"),
            Self::RelL2 => ("rel_l2", Error, "The largest error norm over the reference's norm"),
            Self::Gain => ("gain", Ratio, "How far the slope against the reference may be from 1"),
            Self::Err => ("err", Loss, "The largest share of elements outside rtol = atol = 0.01"),
            Self::Kl => ("kl", Loss, "The largest mean KL divergence from the reference, in nats"),
            Self::Top1Agreement => (
                "top1_agreement",
                Similarity,
                "The least share of positions with the reference's first choice",
            ),
            Self::Perplexity => ("perplexity", Loss, "The largest perplexity of the text"),
        }
    }

    pub fn flag(self) -> String {
        format!("--{}", self.name().replace('_', "-"))
    }

    pub fn help(self) -> &'static str {
        self.facts().2
    }

    /// Says how `value` breaks `limit`, if it does.
    fn breach(self, value: f64, limit: f64) -> Option<String> {
        let (name, scale, _) = self.facts();
        match scale {
            Scale::Similarity => {
                (value < limit).then(|| format!("{name} {value:.6} is below {limit}"))
            }
            Scale::Error | Scale::Loss => {
                (value > limit).then(|| format!("{name} {value:.5} is above {limit}"))
            }
            Scale::Ratio => ((value - 1.0).abs() > limit)
                .then(|| format!("{name} {value:.5} is more than {limit} from 1")),
        }
    }

    fn load(self, value: f64, limit: f64) -> f64 {
        // A limit that allows no error still has to rank the outputs.
        let share = |used: f64, allowed: f64| used / allowed.max(1e-12);
        match self.facts().1 {
            Scale::Similarity => share(1.0 - value, 1.0 - limit),
            Scale::Error => share(value, limit).powi(2),
            Scale::Loss => share(value, limit),
            Scale::Ratio => share(value - 1.0, limit).powi(2),
        }
    }
}

/// A measure and a number for it, if there is one: an output's value, or a limit.
pub type Figure = (Measure, Option<f64>);

/// A case that breaks one of these limits is inaccurate, and cannot win.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Limits(pub BTreeMap<Measure, Option<f64>>);

/// Where a measure is given twice, the later limit holds.
impl FromIterator<Figure> for Limits {
    fn from_iter<I: IntoIterator<Item = Figure>>(limits: I) -> Self {
        let mut map = BTreeMap::new();
        map.extend(limits);
        Self(map)
    }
}

impl Limits {
    /// Lists the measures that have a limit.
    pub fn iter(&self) -> impl Iterator<Item = (Measure, f64)> {
        self.0.iter().filter_map(|(&measure, &limit)| Some((measure, limit?)))
    }

    /// Refuses a lower limit above 1, which no output could meet.
    pub fn attainable(self) -> Result<Self> {
        for (measure, limit) in self.iter() {
            let (name, scale, _) = measure.facts();
            ensure!(
                scale != Scale::Similarity || limit <= 1.0,
                "a least {name} of {limit} cannot be met: {name} is at most 1"
            );
        }
        Ok(self)
    }

    /// Says why an output fails, unless it passes or was not scored. `others` holds the figures
    /// that an [`Accuracy`] lacks.
    pub fn failure(&self, accuracy: &Accuracy, others: &[Figure]) -> Option<String> {
        let mut reasons = Vec::new();
        if let Some(count @ 1..) = accuracy.non_finite {
            reasons.push(format!("{count} values are not finite"));
        }
        if others.contains(&(Measure::Cosine, None)) && accuracy.gain == Some(0.0) {
            reasons.push("the output is all zero".into());
        }
        if let (None, Some(error)) = (accuracy.rel_l2, accuracy.max_abs.filter(|&off| off > 0.0)) {
            reasons.push(format!("off by {error} where the reference is zero"));
        }
        let figures = [others, &accuracy.figures()].concat();
        reasons.extend(self.apply(&figures, Measure::breach).flatten());
        (!reasons.is_empty()).then(|| reasons.join("; "))
    }

    /// Returns the largest share of any limit that the figures use. It grows as the squared error
    /// does, and passes 1 where a limit is broken.
    pub fn load(&self, figures: &[Figure]) -> f64 {
        self.apply(figures, Measure::load).fold(0.0, f64::max)
    }

    /// Applies `rule` to each measure that has both a value and a limit.
    fn apply<T>(
        &self,
        figures: &[Figure],
        rule: fn(Measure, f64, f64) -> T,
    ) -> impl Iterator<Item = T> {
        self.iter().filter_map(move |(measure, limit)| {
            let (_, value) = figures.iter().find(|figure| figure.0 == measure)?;
            Some(rule(measure, (*value)?, limit))
        })
    }
}

impl Accuracy {
    pub fn figures(&self) -> [Figure; 3] {
        [(Measure::Pcc, self.pcc), (Measure::RelL2, self.rel_l2), (Measure::Gain, self.gain)]
    }
}
