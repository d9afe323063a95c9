//! How much of a variant the timing model chooses.

use serde::{Deserialize, Deserializer, Serializer};

use crate::named_enum;
use crate::ops::Op;

named_enum! {
    #[derive(Default)]
    pub enum TuningScope as "kind of tuning" {
        #[default]
        Off = "false",
        /// Only each matmul's program config.
        Matmuls = "matmuls",
        /// All that a layer leaves open, among the forms whose times were measured.
        Layers = "layers" | "true",
        /// The same among all forms.
        Unmeasured = "unmeasured",
    }
}

impl TuningScope {
    pub fn is_off(&self) -> bool {
        *self == Self::Off
    }

    pub fn covers_layers(self) -> bool {
        self >= Self::Layers
    }

    /// Files say `true` and `false` for the usual two.
    pub fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Off | Self::Layers => serializer.serialize_bool(!self.is_off()),
            _ => serializer.collect_str(self),
        }
    }

    pub fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        value
            .as_str()
            .map_or(value.to_string(), str::to_owned)
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

/// Whether `x_memory` places the call: it is a norm, an activation, a sum or a product.
pub(super) fn takes_x_memory(op: &Op) -> bool {
    matches!(op, Op::LayerNorm(_) | Op::RmsNorm(_) | Op::Activate(_) | Op::Add(_) | Op::Mul(_))
}
