//! What the rows of `model` and `dit-block` share.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::Verification;
use crate::hardware::MatmulConfig;
use crate::metrics::Figure;
use crate::precision::Variant;
use crate::record::Lossless;

/// A stage's program configs by projection, where they are not ttnn's own choice.
pub type ProjectionConfigs = IndexMap<String, MatmulConfig>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NetworkKeys {
    /// The size of the weights in their dtypes.
    #[serde(rename = "weight_MB")]
    pub weight_mb: Option<f64>,
    /// Each way in which calls lie outside the data that the timing model was fitted to.
    pub extrapolated: Option<String>,
    #[serde(flatten)]
    pub verification: Option<Verification>,
    /// Every call with its site, settings and tensors, which `export` reads. `stages` lists each
    /// stage with its place in `programs`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub calls: Value,
}

/// The keys of a row that is one variant of a network.
pub trait VariantKeys: Default {
    fn set_variant(&mut self, variant: &Variant);

    fn network(&mut self) -> &mut NetworkKeys;

    /// The figures that a gate needs beside the row's accuracy.
    fn figures(&self) -> Vec<Figure> {
        Vec::new()
    }
}

/// A variant with settings that this release lacks still leaves the rest of its row readable.
pub(super) fn variant<'de, D: Deserializer<'de>>(
    keys: D,
) -> Result<Lossless<Option<Variant>>, D::Error> {
    Ok(Lossless::read(Map::deserialize(keys)?, |keys| Variant::deserialize(keys).ok()))
}
