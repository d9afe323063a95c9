//! The limits that a user states, as flags or in a sweep file's `[gate]` table.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize};

use super::file::Limit;
use crate::metrics::{Figure, Limits, Measure};
use crate::names;

/// A command's gate takes these measures, each with its default limit.
pub trait GateKind: Ord {
    const DEFAULTS: &'static [Figure];
}

/// Matmuls and the DiT have this gate.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StandardGate;

impl GateKind for StandardGate {
    const DEFAULTS: &'static [Figure] =
        &[(Measure::Pcc, Some(0.999)), (Measure::RelL2, Some(0.05)), (Measure::Gain, Some(0.03))];
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(transparent, bound = "")]
pub struct StatedGate<K = StandardGate>(pub Limits, #[serde(skip)] PhantomData<K>);

impl<K: GateKind> StatedGate<K> {
    pub fn new(limits: Limits) -> Self {
        Self(limits, PhantomData)
    }

    /// Takes each limit from these flags, else from the file's table, else from the defaults.
    pub fn over(&self, file: &StatedGate<impl GateKind>) -> anyhow::Result<Limits> {
        let stated = file.0.iter().chain(self.0.iter()).map(|(measure, to)| (measure, Some(to)));
        K::DEFAULTS.iter().copied().chain(stated).collect::<Limits>().attainable()
    }
}

/// A key is checked as it is read, so that an error gives its line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key<K>(Measure, PhantomData<K>);

impl<K: GateKind> std::str::FromStr for Key<K> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = || K::DEFAULTS.iter().map(|&(measure, _)| measure);
        let found = known().find(|measure| measure.name() == text);
        Ok(Self(found.ok_or_else(|| names::unknown("limit", text, known()))?, PhantomData))
    }
}

impl<'de, K: GateKind> Deserialize<'de> for Key<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        names::deserialize_parsed(deserializer)
    }
}

impl<'de, K: GateKind> Deserialize<'de> for StatedGate<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = BTreeMap::<Key<K>, Option<Limit>>::deserialize(deserializer)?;
        Ok(Self::new(table.iter().map(|(key, limit)| (key.0, limit.map(|to| to.0))).collect()))
    }
}
