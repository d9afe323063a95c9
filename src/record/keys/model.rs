//! The keys and results of `model`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
#[cfg(test)]
use serde_json::Map;
use serde_json::Value;

use super::actions::{ActionFigures, GroupError};
use super::network::{NetworkKeys, ProjectionConfigs, VariantKeys, variant};
use crate::hardware::{ComputeConfig, DType, Matmul};
use crate::metrics::{Accuracy, Figure, Measure};
use crate::precision::{Findings, Stage, Variant};
use crate::record::{AfterTiming, Keys, Lossless, Times};

/// A time in microseconds under each name.
pub type Breakdown = IndexMap<String, f64>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ModelKeys {
    /// The variant's name.
    pub variant: String,
    /// The variant's keys, as in a sweep file.
    #[serde(default, deserialize_with = "variant")]
    #[cfg_attr(test, schemars(with = "Map<String, Value>"))]
    pub settings: Lossless<Option<Variant>>,
    /// The mean over positions of the KL divergence from the reference, in nats. A classifier with
    /// one label has none.
    pub kl: Option<f64>,
    /// The share of positions that have the reference's likeliest token or class. A classifier with
    /// one label has none.
    pub top1_agreement: Option<f64>,
    /// The text's perplexity, to compare with `results.reference.perplexity`.
    pub perplexity: Option<f64>,
    /// A classifier's choice for each image, to compare with `results.reference.top_classes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub top_classes: Vec<usize>,
    /// A robot policy's error in each action group. The row's own figures are the worst that any
    /// group has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub action_groups: Vec<GroupError>,
    #[serde(flatten)]
    pub network: NetworkKeys,
    /// How many inferences a robot policy is predicted to make in a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted_inferences_per_s: Option<f64>,
    /// How many inferences a robot policy makes in a second, measured on silicon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inferences_per_s: Option<f64>,
    /// The predicted time of each part of the model.
    pub predicted_us_by_part: Breakdown,
    /// The predicted time of each kind of operation.
    pub predicted_us_by_operation: Breakdown,
    /// Each layer's times and accuracy.
    pub layers: Vec<LayerFigures>,
    /// Each distinct matmul in full, with the names of the layers that run it.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<Map<String, Value>>"))]
    pub matmuls: Vec<NamedMatmul>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NamedMatmul {
    pub names: Vec<String>,
    pub case: Matmul,
}

/// A layer's times are for one call. Its accuracy is that of its output, with all earlier errors,
/// and with every token scaled to the same norm.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LayerFigures {
    /// A name such as `block0` or `head`.
    pub name: String,
    /// The part of the model that the layer belongs to.
    pub part: String,
    /// How often one inference runs the layer.
    pub calls: usize,
    /// Whether the layer's activations lie in L1.
    pub in_l1: bool,
    #[serde(flatten)]
    pub times: Times,
    /// The predicted time of each kind of operation in one call of the layer.
    pub predicted_us_by_operation: Breakdown,
    /// The program configs that ttnn is given.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub configs: ProjectionConfigs,
    #[serde(flatten)]
    pub accuracy: Accuracy,
    #[serde(flatten)]
    pub after_timing: AfterTiming,
}

/// Adds up the times that share a name, in order of first appearance.
pub fn added_up<'a>(times: impl IntoIterator<Item = (&'a str, f64)>) -> Breakdown {
    let mut sums = Breakdown::new();
    times.into_iter().for_each(|(name, us)| *sums.entry(name.into()).or_default() += us);
    sums
}

impl LayerFigures {
    /// Returns the predicted time of each kind of operation, over all of the layer's calls.
    pub fn operations(&self) -> impl Iterator<Item = (&str, f64)> {
        self.predicted_us_by_operation.iter().map(|(name, us)| (&**name, us * self.calls as f64))
    }
}

impl ModelKeys {
    /// Records the accuracy of a stage's output.
    pub fn score_layer(&mut self, stage: &Stage, accuracy: Accuracy) {
        let is_its =
            |layer: &&mut LayerFigures| layer.part == stage.part && layer.name == stage.name();
        if let Some(layer) = self.layers.iter_mut().find(is_its) {
            layer.accuracy = accuracy;
        }
    }
}

impl VariantKeys for ModelKeys {
    fn set_variant(&mut self, variant: &Variant) {
        (self.variant, self.settings) = (variant.name.clone(), Some(variant.clone()).into());
    }

    fn network(&mut self) -> &mut NetworkKeys {
        &mut self.network
    }

    fn figures(&self) -> Vec<Figure> {
        vec![
            (Measure::Kl, self.kl),
            (Measure::Top1Agreement, self.top1_agreement),
            (Measure::Perplexity, self.perplexity),
        ]
    }
}

impl Keys for ModelKeys {
    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        self.settings.as_ref()?.uniform_precision()
    }

    fn settings(&self) -> Value {
        crate::record::fields(&self.settings).into()
    }

    fn is_extrapolated(&self) -> bool {
        self.network.extrapolated.is_some()
    }

    fn caution(&self) -> Option<String> {
        self.network.verification.as_ref()?.caution()
    }

    fn losses(&self) -> Vec<(String, f64)> {
        let disagreement = self.top1_agreement.map(|share| 1.0 - share);
        let all =
            [("kl", self.kl), ("top1_disagreement", disagreement), ("perplexity", self.perplexity)];
        all.into_iter().filter_map(|(name, loss)| Some((name.into(), loss?))).collect()
    }

    fn taps(&self) -> Vec<(String, Accuracy)> {
        let scored = self.layers.iter().filter(|layer| layer.accuracy.is_scored());
        // A policy's parts each have a `block0`.
        let name =
            |LayerFigures { part, name, .. }: &LayerFigures| match self.action_groups.is_empty() {
                true => name.clone(),
                false => format!("{part}.{name}"),
            };
        scored.map(|layer| (name(layer), layer.accuracy.clone())).collect()
    }

    fn stage_times(&self) -> Vec<(String, Times)> {
        let times =
            |layer: &LayerFigures| (format!("{} {}", layer.part, layer.name), layer.times.clone());
        self.layers.iter().map(times).collect()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ModelResults {
    /// The figures of the f64 reference, or null if accuracy was not checked.
    pub reference: Option<ReferenceFigures>,
    /// A robot policy's embodiment and action groups, with the reference's actions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<ActionFigures>,
    /// What the times do not cover.
    pub left_out: Vec<String>,
    /// What the search of `plan` tried and chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<Map<String, Value>>"))]
    pub plan: Option<Findings>,
}

/// The reference runs in f64, on the weights as they are stored.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ReferenceFigures {
    pub output_shape: Vec<usize>,
    /// The text's perplexity.
    pub perplexity: Option<f64>,
    /// A classifier's choice for each image.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_classes: Vec<usize>,
    /// The names that the model's config gives to those classes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_labels: Vec<String>,
}
