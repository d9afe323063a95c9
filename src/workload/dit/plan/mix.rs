//! Trading error for time: a ranking of the savings on offer, and the mix that an allowance buys.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::sensitivity::{Choice, Sensitivity};
use crate::workload::dit::{Blocks, Override, Projection, Setting, Stage, Variant};

/// Less time than this is rounding in the timing model, not a saving.
const LEAST_SAVING_US: f64 = 1e-6;

/// One matmul's move to its next cheaper setting.
#[derive(Debug, Clone, Serialize)]
pub struct Saving {
    #[serde(skip)]
    matmul: usize,
    pub stage: String,
    pub projection: Projection,
    #[serde(serialize_with = "label")]
    pub from: Choice,
    #[serde(serialize_with = "label")]
    pub to: Choice,
    pub saved_us: f64,
    pub added_squared_error: f64,
    pub squared_error_per_us: f64,
}

fn label<S: serde::Serializer>(choice: &Choice, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&choice.setting.label())
}

pub struct Ranking {
    /// Each matmul's most accurate setting.
    start: Vec<Choice>,
    /// From the least error added per microsecond saved to the most.
    pub savings: Vec<Saving>,
}

/// A setting for every matmul.
#[derive(Debug, Clone, PartialEq)]
pub struct Mix {
    pub choices: Vec<Choice>,
    /// Which of the ranking's savings it took.
    pub taken: Vec<bool>,
    pub added_squared_error: f64,
}

impl Ranking {
    pub fn new(matmuls: &[Sensitivity]) -> Self {
        let mut ranking = Self { start: Vec::new(), savings: Vec::new() };
        for (matmul, Sensitivity { stage, projection, choices }) in matmuls.iter().enumerate() {
            // Between settings that give the same bits, the first has the fewest fidelity phases.
            let most_accurate = choices.iter().min_by(|a, b| {
                (a.squared_error.total_cmp(&b.squared_error))
                    .then(a.predicted_us.total_cmp(&b.predicted_us))
            });
            let mut from = *most_accurate.expect("every matmul has a setting");
            ranking.start.push(from);
            // Taking the best rate each time walks the lower convex hull, so the rates only rise.
            loop {
                let cheaper = choices
                    .iter()
                    .filter(|to| to.predicted_us < from.predicted_us - LEAST_SAVING_US);
                let savings = cheaper.map(|&to| {
                    let saved_us = from.predicted_us - to.predicted_us;
                    let added_squared_error = to.squared_error - from.squared_error;
                    Saving {
                        matmul,
                        stage: stage.to_string(),
                        projection: *projection,
                        from,
                        to,
                        saved_us,
                        added_squared_error,
                        squared_error_per_us: added_squared_error / saved_us,
                    }
                });
                let Some(best) = savings.min_by(by_rate) else { break };
                from = best.to;
                ranking.savings.push(best);
            }
        }
        ranking.savings.sort_by(by_rate);
        ranking
    }

    /// Takes each saving in turn that still fits in `allowance` of squared error.
    pub fn mix(&self, allowance: f64) -> Mix {
        let mut mix =
            Mix { choices: self.start.clone(), taken: Vec::new(), added_squared_error: 0.0 };
        for saving in &self.savings {
            let total = mix.added_squared_error + saving.added_squared_error;
            let takes = total <= allowance && mix.choices[saving.matmul] == saving.from;
            if takes {
                (mix.choices[saving.matmul], mix.added_squared_error) = (saving.to, total);
            }
            mix.taken.push(takes);
        }
        mix
    }
}

fn by_rate(a: &Saving, b: &Saving) -> std::cmp::Ordering {
    a.squared_error_per_us.total_cmp(&b.squared_error_per_us)
}

impl Mix {
    /// `base` with the mix's commonest setting as its own, and overrides for the rest.
    pub fn variant(&self, matmuls: &[Sensitivity], base: &Variant) -> Variant {
        let uses = |setting: &Setting| {
            self.choices.iter().filter(|choice| choice.setting == *setting).count()
        };
        let settings = self.choices.iter().map(|choice| choice.setting);
        let usual = settings.max_by_key(uses).expect("every model has a matmul");
        let mut groups: BTreeMap<(Projection, String), (Setting, BTreeSet<usize>)> =
            BTreeMap::new();
        for (matmul, choice) in
            matmuls.iter().zip(&self.choices).filter(|(_, choice)| choice.setting != usual)
        {
            let key = (matmul.projection, choice.setting.label());
            let (_, blocks) = groups.entry(key).or_insert((choice.setting, BTreeSet::new()));
            if let Stage::Block(block) = matmul.stage {
                blocks.insert(block);
            }
        }
        let overrides = groups.into_iter().map(|((projection, _), (setting, blocks))| Override {
            blocks: (!blocks.is_empty()).then_some(Blocks(blocks)),
            projections: Some(vec![projection]),
            w_dtype: Some(setting.w_dtype),
            fidelity: Some(setting.compute.fidelity),
            fp32_acc: Some(setting.compute.fp32_acc),
            packer_l1_acc: Some(setting.compute.packer_l1_acc),
            ..Override::default()
        });
        Variant {
            w_dtype: usual.w_dtype,
            fidelity: Some(usual.compute.fidelity),
            fp32_acc: Some(usual.compute.fp32_acc),
            packer_l1_acc: Some(usual.compute.packer_l1_acc),
            overrides: overrides.collect(),
            ..base.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::DType;

    /// A matmul whose bf16, bfp8 and bfp4 settings have these times and squared errors.
    fn matmul(block: usize, costs: [(f64, f64); 3]) -> Sensitivity {
        let stage = Stage::Block(block);
        let choice = |(&w_dtype, (predicted_us, squared_error))| Choice {
            setting: Variant { w_dtype, ..Variant::default() }.setting(stage, Projection::Ff1),
            predicted_us,
            squared_error,
        };
        let choices = DType::ALL.iter().zip(costs).map(choice).collect();
        Sensitivity { stage, projection: Projection::Ff1, choices }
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
        let rates: Vec<f64> =
            ranking.savings.iter().map(|saving| saving.squared_error_per_us).collect();
        assert_eq!(rates, [0.1, 0.2, 5.0]);
        use DType::{Bf16, Bfp4, Bfp8};
        for (allowance, expected) in [
            (5.0, [Bf16, Bf16, Bf16]),
            (13.0, [Bf16, Bfp4, Bf16]),
            (113.0, [Bfp8, Bfp4, Bf16]),
            (114.0, [Bfp4, Bfp4, Bf16]),
        ] {
            let variant = ranking.mix(allowance).variant(&matmuls, &Variant::default());
            let dtype = |block| variant.setting(Stage::Block(block), Projection::Ff1).w_dtype;
            assert_eq!([0, 1, 2].map(dtype), expected, "allowance {allowance}");
        }
    }
}
