//! Trading error for time: a ranking of the savings on offer, and the mix that an allowance buys.

use super::findings::Choice;
use super::sensitivity::Sensitivity;
use crate::precision::{Override, Setting, Variant};

/// Less time than this is rounding in the timing model, not a saving.
const LEAST_SAVING_US: f64 = 1e-6;

/// One matmul's move to its next cheaper setting.
#[derive(Debug, Clone)]
pub(super) struct Saving {
    pub matmul: usize,
    pub from: Choice,
    pub to: Choice,
}

impl Saving {
    pub fn saved_us(&self) -> f64 {
        self.from.predicted_us - self.to.predicted_us
    }

    pub fn added_squared_error(&self) -> f64 {
        self.to.squared_error - self.from.squared_error
    }

    pub fn squared_error_per_us(&self) -> f64 {
        self.added_squared_error() / self.saved_us()
    }
}

pub(super) struct Ranking {
    /// Each matmul's most accurate setting.
    start: Vec<Choice>,
    /// From the least error added per microsecond saved to the most.
    pub savings: Vec<Saving>,
}

/// A setting for every matmul.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Mix {
    pub choices: Vec<Choice>,
    /// Which of the ranking's savings it took.
    pub taken: Vec<bool>,
    pub added_squared_error: f64,
}

impl Ranking {
    pub fn new(matmuls: &[Sensitivity]) -> Self {
        let mut ranking = Self { start: Vec::new(), savings: Vec::new() };
        for (matmul, Sensitivity { choices, .. }) in matmuls.iter().enumerate() {
            let most_accurate = choices.iter().min_by(by_error);
            let mut from = *most_accurate.expect("every matmul has a setting");
            ranking.start.push(from);
            // Taking the best rate each time walks the lower convex hull, so the rates only rise.
            loop {
                let cheaper = choices
                    .iter()
                    .filter(|to| to.predicted_us < from.predicted_us - LEAST_SAVING_US);
                let savings = cheaper.map(|&to| Saving { matmul, from, to });
                let Some(best) = savings.min_by(by_rate) else { break };
                from = best.to;
                ranking.savings.push(best);
            }
        }
        ranking.savings.sort_by(by_rate);
        ranking
    }

    /// Each matmul's most accurate setting of at most two phases, which emulates three times as fast.
    pub fn quick_mix(&self, matmuls: &[Sensitivity]) -> Mix {
        let quickest = |(matmul, start): (&Sensitivity, &Choice)| {
            let quick =
                matmul.choices.iter().filter(|own| own.setting.compute.fidelity.phases() <= 2);
            *quick.min_by(by_error).unwrap_or(start)
        };
        let choices: Vec<Choice> = matmuls.iter().zip(&self.start).map(quickest).collect();
        let added_squared_error = squared_error(&choices) - squared_error(&self.start);
        Mix { choices, taken: vec![false; self.savings.len()], added_squared_error }
    }

    /// Takes each saving in turn that still fits in `allowance` of squared error.
    pub fn mix(&self, allowance: f64) -> Mix {
        let mut mix =
            Mix { choices: self.start.clone(), taken: Vec::new(), added_squared_error: 0.0 };
        for saving in &self.savings {
            let total = mix.added_squared_error + saving.added_squared_error();
            let takes = total <= allowance && mix.choices[saving.matmul] == saving.from;
            if takes {
                (mix.choices[saving.matmul], mix.added_squared_error) = (saving.to, total);
            }
            mix.taken.push(takes);
        }
        mix
    }
}

pub(super) fn squared_error(choices: &[Choice]) -> f64 {
    choices.iter().map(|choice| choice.squared_error).sum()
}

pub(super) fn predicted_us(choices: &[Choice]) -> f64 {
    choices.iter().map(|choice| choice.predicted_us).sum()
}

/// Between settings that tie, the first has the fewest fidelity phases.
fn by_error(a: &&Choice, b: &&Choice) -> std::cmp::Ordering {
    a.squared_error.total_cmp(&b.squared_error).then(a.predicted_us.total_cmp(&b.predicted_us))
}

fn by_rate(a: &Saving, b: &Saving) -> std::cmp::Ordering {
    a.squared_error_per_us().total_cmp(&b.squared_error_per_us())
}

impl Mix {
    /// `base` with the mix's commonest setting as its own, and overrides for the rest.
    pub fn variant(&self, matmuls: &[Sensitivity], base: &Variant) -> Variant {
        let uses = |setting: &Setting| {
            self.choices.iter().filter(|choice| choice.setting == *setting).count()
        };
        let settings = self.choices.iter().map(|choice| choice.setting);
        let commonest = settings.clone().max_by_key(uses).expect("every model has a matmul");
        // A stage's output stays bf16, so only overrides narrow a result.
        let commonest = Setting { out_dtype: None, ..commonest };
        let sites = matmuls.iter().zip(settings).filter(|&(_, setting)| setting != commonest);
        let mut variant = Variant { overrides: Vec::new(), ..base.clone() }.stating(commonest);
        variant.override_sites(
            sites.map(|(matmul, setting)| (matmul.site.clone(), setting)),
            |setting| Override::default().stating(setting),
        );
        variant
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Site;
    use crate::hardware::DType;

    /// A matmul whose bf16, bfp8 and bfp4 settings have these times and squared errors.
    fn matmul(block: usize, costs: [(f64, f64); 3]) -> Sensitivity {
        let site = Site::new(format!("llm.block{block}.ff1"));
        let choice = |(&w_dtype, (predicted_us, squared_error))| Choice {
            setting: Variant { w_dtype, ..Variant::default() }.setting(&site),
            predicted_us,
            squared_error,
        };
        Sensitivity { choices: DType::OPERANDS.iter().zip(costs).map(choice).collect(), site }
    }

    #[test]
    fn an_allowance_goes_to_the_least_error_per_microsecond() {
        let matmuls = [
            matmul(0, [(100.0, 1.0), (60.0, 9.0), (40.0, 109.0)]),
            // bfp8 saves too little here to be worth a step of its own.
            matmul(1, [(100.0, 1.0), (99.0, 3.0), (40.0, 7.0)]),
            // Nothing is saved here, so nothing is given up.
            matmul(2, [(50.0, 1.0), (50.0, 2.0), (50.0, 3.0)]),
        ];
        let ranking = Ranking::new(&matmuls);
        let rates: Vec<f64> = ranking.savings.iter().map(Saving::squared_error_per_us).collect();
        assert_eq!(rates, [0.1, 0.2, 5.0]);
        use DType::{Bf16, Bfp4, Bfp8};
        for (allowance, expected) in [
            (5.0, [Bf16, Bf16, Bf16]),
            (13.0, [Bf16, Bfp4, Bf16]),
            (113.0, [Bfp8, Bfp4, Bf16]),
            (114.0, [Bfp4, Bfp4, Bf16]),
        ] {
            let variant = ranking.mix(allowance).variant(&matmuls, &Variant::default());
            let dtype = |block: usize| variant.setting(&matmuls[block].site).w_dtype;
            assert_eq!([0, 1, 2].map(dtype), expected, "allowance {allowance}");
        }
    }
}
