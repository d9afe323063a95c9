//! The keys that each kind of report adds to its rows. Fields stand in the order of the file.

mod actions;
mod advice;
mod attention;
mod attention_shape;
mod dit;
mod fixes;
mod gemm;
mod line;
mod matmul;
mod model;
mod network;
mod op;
mod tune;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use actions::*;
pub use advice::*;
pub use attention::*;
pub use attention_shape::AttentionShape;
pub use dit::*;
pub use fixes::*;
pub use gemm::*;
pub use line::*;
pub use matmul::*;
pub use model::*;
pub use network::{NetworkKeys, ProjectionConfigs, VariantKeys};
pub use op::*;
pub use tune::*;

use super::words::joined;
use crate::graph::Program;

/// The emulator adds these to a case that holds more than matmuls.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Verification {
    /// Whether the emulator has matched the simulator bit for bit at this setting.
    pub verified: bool,
    /// What has not been checked against the simulator.
    pub unverified: Option<String>,
}

impl Verification {
    pub fn new(unverified: Option<String>) -> Self {
        Self { verified: unverified.is_none(), unverified }
    }

    pub fn of<'a>(programs: impl IntoIterator<Item = &'a Program>) -> Self {
        let reasons: BTreeSet<_> = programs.into_iter().flat_map(Program::unverified).collect();
        Self::new(joined(reasons, "; "))
    }

    fn caution(&self) -> Option<String> {
        Some(format!("not verified: {}", self.unverified.as_ref()?))
    }
}

/// Reads the entries whose names are data, such as shapes. Unknown keys among them are passed over.
pub(super) fn entries<T: DeserializeOwned>(
    stored: &Map<String, Value>,
    is_entry: impl Fn(&str) -> bool,
) -> IndexMap<String, T> {
    let named = stored.iter().filter(|(name, _)| is_entry(name));
    named.filter_map(|(name, value)| Some((name.clone(), T::deserialize(value).ok()?))).collect()
}
