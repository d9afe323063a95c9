//! The result of one case.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lossless::present;
use super::{AnyKeys, Keys, Kind, Lossless, Times, fields};
use crate::backend::BackendError;
use crate::metrics::Accuracy;
use crate::named_enum;

named_enum! {
    pub enum Status as "status" {
        Ok = "ok",
        Illegal = "illegal",
        Inaccurate = "inaccurate",
        Error = "error",
        Hang = "hang",
        Crash = "crash",
    }
}

impl Status {
    /// Says whether the case broke, as opposed to giving a finding.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Error | Self::Hang | Self::Crash)
    }
}

/// One case: the keys that every case has, and those of its kind of report.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "{K}Row"))]
#[serde(bound(deserialize = "Lossless<K>: Deserialize<'de>"))]
pub struct Row<K = AnyKeys> {
    /// The case's name, which is the same in every run that holds it.
    pub id: String,
    /// The case's place in the whole sweep, from 0.
    pub index: usize,
    /// Cases with the same shape share operands and a shard, and compete for one winner.
    pub shape: String,
    /// `ok` if the case passed the gate or ran unscored, `inaccurate` if it missed the gate, and
    /// `illegal` if ttnn refuses it. `error`, `hang` and `crash` are faults, which make the run
    /// exit with 1.
    pub status: Status,
    /// Why the case is not `ok`: by how much it missed the gate, the rule that it breaks, or its
    /// fault.
    pub error: Option<String>,
    #[serde(flatten)]
    pub times: Times,
    #[serde(flatten)]
    pub accuracy: Accuracy,
    #[serde(flatten)]
    pub keys: Lossless<K>,
    #[serde(flatten)]
    pub on_card: OnCard,
}

/// The runner adds these on silicon, to a row of any kind.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct OnCard {
    /// The lowest clock seen during timing, or null if the driver does not offer it.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub min_aiclk_mhz: Option<Option<f64>>,
    /// The first time of a case that was timed again as one of its shape's leaders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_pass_us: Option<f64>,
    /// The ids of the leaders whose times cannot be told from this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tied_with: Vec<String>,
}

impl<K> Row<K> {
    /// Makes the row of a case that has not run yet. The runner numbers it.
    pub fn planned(id: String, shape: String, keys: impl Into<Lossless<K>>) -> Self {
        Self {
            id,
            index: 0,
            shape,
            status: Status::Ok,
            error: None,
            times: Times::default(),
            accuracy: Accuracy::default(),
            keys: keys.into(),
            on_card: OnCard::default(),
        }
    }

    pub fn fail(&mut self, status: Status, reason: impl Into<String>) {
        self.status = status;
        self.error = Some(reason.into());
    }

    /// Turns an error into the case's status, unless it ends the run.
    pub fn record_error(&mut self, error: BackendError) -> Result<(), BackendError> {
        match error {
            BackendError::Illegal(reason) => self.fail(Status::Illegal, reason),
            BackendError::Failed(reason) => self.fail(Status::Error, reason),
            BackendError::Hang(reason) => self.fail(Status::Hang, reason),
            BackendError::Crash(reason) => self.fail(Status::Crash, reason),
            BackendError::Unusable(_) | BackendError::Interrupted => return Err(error),
        }
        Ok(())
    }

    /// Returns the name of a network's variant, which its id holds.
    pub fn variant_name(&self) -> &str {
        self.id.strip_prefix("variant_").unwrap_or(&self.id)
    }

    /// Says whether the case gave an output, however inaccurate.
    pub fn has_run(&self) -> bool {
        matches!(self.status, Status::Ok | Status::Inaccurate)
    }

    /// Returns `rel_l2` for ranking, where a case that was not scored comes last.
    pub fn rel_l2_or_infinity(&self) -> f64 {
        self.accuracy.rel_l2.unwrap_or(f64::INFINITY)
    }

    fn try_map<L, E>(
        self,
        convert: impl FnOnce(Lossless<K>) -> Result<Lossless<L>, E>,
    ) -> Result<Row<L>, E> {
        let Self { id, index, shape, status, error, times, accuracy, keys, on_card } = self;
        Ok(Row { id, index, shape, status, error, times, accuracy, keys: convert(keys)?, on_card })
    }

    /// Converts between the keys of one kind and [`AnyKeys`], in either direction.
    pub fn converted<L>(self) -> Result<Row<L>, K::Error>
    where
        K: TryInto<L>,
    {
        self.try_map(|keys| keys.try_map(K::try_into))
    }
}

impl<K: Serialize> Row<K> {
    /// Reads the row's keys as an `L`, and keeps any others.
    pub fn parsed<L: DeserializeOwned>(self) -> serde_json::Result<Row<L>> {
        self.try_map(|keys| {
            Lossless::read(fields(keys), |keys| L::deserialize(keys)).try_map(|keys| keys)
        })
    }
}

impl<K: Keys> Row<K> {
    pub fn may_win(&self) -> bool {
        self.status == Status::Ok && !self.keys.is_baseline() && !self.keys.is_hazard()
    }
}

impl Row {
    /// Reads a row of a report of this `kind`.
    pub fn read(kind: Kind, json: Value) -> serde_json::Result<Self> {
        let untyped: Row<()> = serde_json::from_value(json)?;
        untyped.try_map(|keys| Ok(keys.reread(|keys| kind.read_keys(keys))))
    }
}
