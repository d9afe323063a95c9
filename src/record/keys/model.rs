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

/// This holds a time in microseconds under each name.
pub type Breakdown = IndexMap<String, f64>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ModelKeys {
    /// This is the variant's name.
    pub variant: String,
    /// The variant is written as in a sweep file.
    #[serde(default, deserialize_with = "variant")]
    #[cfg_attr(test, schemars(with = "Map<String, Value>"))]
    pub settings: Lossless<Option<Variant>>,
    /// This is the mean over positions of the KL divergence from the reference, in nats.
    pub kl: Option<f64>,
    /// This share of positions has the reference's likeliest token or class.
    pub top1_agreement: Option<f64>,
    pub perplexity: Option<f64>,
    /// A classifier gives each image one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub top_classes: Vec<usize>,
    /// A robot policy has these, and the row's accuracy is then the worst of theirs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub action_groups: Vec<GroupError>,
    #[serde(flatten)]
    pub network: NetworkKeys,
    /// A robot policy has these. Only silicon has the second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted_inferences_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inferences_per_s: Option<f64>,
    pub predicted_us_by_part: Breakdown,
    pub predicted_us_by_operation: Breakdown,
    /// These give the time by layer and the error by depth.
    pub layers: Vec<LayerFigures>,
    /// Each distinct matmul is here in full, with the names of the layers that run it.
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
    /// The name is one such as `block0` or `head`.
    pub name: String,
    pub part: String,
    /// One inference runs the layer this often.
    pub calls: usize,
    /// This says whether its activations lie in L1.
    pub in_l1: bool,
    #[serde(flatten)]
    pub times: Times,
    pub predicted_us_by_operation: Breakdown,
    /// These are the program configs that ttnn is given.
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
        self.layers
            .iter_mut()
            .find(is_its)
            .into_iter()
            .for_each(|layer| layer.accuracy = accuracy.clone());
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
        Some(format!("not verified: {}", self.network.unverified()?))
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
    /// This is null if accuracy was not checked.
    pub reference: Option<ReferenceFigures>,
    /// A robot policy has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<ActionFigures>,
    /// The times do not cover these.
    pub left_out: Vec<String>,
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
    pub perplexity: Option<f64>,
    /// A classifier gives each image one of these, and its config may have a label for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_classes: Vec<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_labels: Vec<String>,
}
