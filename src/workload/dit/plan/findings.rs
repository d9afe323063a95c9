//! A report's `results.plan`.

use serde_json::{Value, json};

use super::mix::Saving;
use super::search::Trial;
use super::sensitivity::Sensitivity;
use crate::metrics::Gate;
use crate::workload::dit::Variant;

pub struct Findings<'a> {
    pub budget: Gate,
    pub chosen: &'a Trial,
    pub best_uniform: Option<&'a Trial>,
    pub trials: &'a [Trial],
}

impl Findings<'_> {
    /// Takes each uniform variant with its estimated `rel_l2`, and each saving with whether it was taken.
    pub fn to_json<'v>(
        &self,
        estimates: impl Iterator<Item = (&'v Variant, f64)>,
        ranking: impl Iterator<Item = (&'v Saving, bool)>,
        matmuls: &[Sensitivity],
    ) -> Value {
        let trials = self.trials.iter().map(|trial| {
            json!({
                "name": trial.variant.name,
                "predicted_us": trial.row.times.predicted_us,
                "within_budget": trial.passed(),
                "rel_l2": trial.row.accuracy.rel_l2,
                "pcc": trial.row.accuracy.pcc,
                "gain": trial.row.accuracy.gain,
            })
        });
        let estimates = estimates
            .map(|(variant, error)| json!({ "name": variant.name, "estimated_rel_l2": error }));
        let ranking = ranking.map(|(saving, taken)| {
            let mut entry = json!(saving);
            entry["taken"] = taken.into();
            entry
        });
        let sensitivity = matmuls.iter().map(|matmul| {
            json!({
                "stage": matmul.stage.to_string(),
                "projection": matmul.projection,
                "planned": self.chosen.variant.setting(matmul.stage, matmul.projection).label(),
                "settings": matmul.choices,
            })
        });
        json!({
            "budget": self.budget,
            "met": self.chosen.passed(),
            "chosen_trial": self.chosen.variant.name,
            "best_uniform": self.best_uniform.map(|trial| &trial.variant.name),
            "trials": Value::from_iter(trials),
            "uniform_estimates": Value::from_iter(estimates),
            "ranking": Value::from_iter(ranking),
            "sensitivity": Value::from_iter(sensitivity),
        })
    }
}
