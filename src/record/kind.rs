//! The kinds of report, and the types that each one holds. A new kind is added here.

use enum_dispatch::enum_dispatch;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    AdviceKeys, AttentionKeys, DitKeys, DitResults, Frontier, GemmKeys, LineKeys, Lossless,
    MatmulKeys, ModelKeys, ModelResults, OpKeys, ProfileResults, ProgramResults, SourceLine,
    Suggestion, TimedOperation, Times,
};
use crate::hardware::{ComputeConfig, DType, Grid};
use crate::metrics::Accuracy;
use crate::named_enum;
use crate::precision::Findings;

named_enum! {
    /// The kind names the subcommand that wrote a report.
    pub enum Kind as "report kind" {
        PrefillMatmul = "prefill-matmul",
        DitBlock = "dit-block",
        BatchedGemm = "batched-gemm",
        Attention = "attention",
        Tune = "tune",
        Model = "model",
        Op = "op",
        Advise = "advise",
        Run = "run",
    }
}

impl Kind {
    /// Says whether the rows are the variants of one network, which all have one shape.
    pub fn has_variants(self) -> bool {
        matches!(self, Self::DitBlock | Self::Model)
    }

    pub fn read_keys(self, stored: &Map<String, Value>) -> AnyKeys {
        let keys = match self {
            Self::PrefillMatmul | Self::Tune => MatmulKeys::deserialize(stored).map(AnyKeys::from),
            Self::DitBlock => DitKeys::deserialize(stored).map(AnyKeys::from),
            Self::Model => ModelKeys::deserialize(stored).map(AnyKeys::from),
            Self::BatchedGemm => GemmKeys::deserialize(stored).map(AnyKeys::from),
            Self::Op => OpKeys::deserialize(stored).map(AnyKeys::from),
            Self::Advise => AdviceKeys::deserialize(stored).map(AnyKeys::from),
            Self::Run => LineKeys::deserialize(stored).map(AnyKeys::from),
            Self::Attention => AttentionKeys::deserialize(stored).map(AnyKeys::from),
        };
        keys.unwrap_or_else(|error| UnreadKeys::of(stored, error.to_string()).into())
    }

    pub fn read_results(self, stored: Map<String, Value>) -> Lossless<Results> {
        Lossless::read(stored, |stored| match self {
            Self::DitBlock => Box::deserialize(stored).map(Results::Dit).unwrap_or_default(),
            Self::Model => Box::deserialize(stored).map(Results::Model).unwrap_or_default(),
            Self::Tune => Results::Tune(super::keys::entries(stored, |_| true)),
            Self::Advise => Box::deserialize(stored).map(Results::Advise).unwrap_or_default(),
            Self::Run => Box::deserialize(stored).map(Results::Run).unwrap_or_default(),
            _ => Results::None,
        })
    }
}

/// The views that serve every kind of report ask a row's keys these questions.
#[enum_dispatch]
pub trait Keys {
    /// A baseline is there only for comparison, and cannot win.
    fn is_baseline(&self) -> bool {
        false
    }

    /// A hazard is a case that ttnn accepts, although its kernel reads or writes the wrong place. The
    /// emulator's score says nothing of that, so it cannot win.
    fn is_hazard(&self) -> bool {
        false
    }

    /// Says whether a search chose the case as its shape's winner, which need not be the fastest.
    fn is_chosen(&self) -> bool {
        false
    }

    /// Returns the predicted time of bringing the inputs to where the case needs them.
    fn conversion_us(&self) -> f64 {
        0.0
    }

    /// Returns the dtype that the sweep varies and the compute config, if the case has one of each.
    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        None
    }

    /// Returns the operation that was timed on a card with this grid, if it was only one.
    fn operation(&self, _grid: Grid) -> Option<TimedOperation> {
        None
    }

    /// Returns the place in the user's program that the case stands for.
    fn source_line(&self) -> Option<&SourceLine> {
        None
    }

    /// Returns the time that a profile gives for the case, which `compare` then judges.
    fn profiled_us(&self) -> Option<f64> {
        None
    }

    /// Returns the case to use in place of this one.
    fn suggestion(&self) -> Option<&Suggestion> {
        None
    }

    /// Returns the settings that a user would copy to run the case again.
    fn settings(&self) -> Value {
        Map::new().into()
    }

    /// Says whether the predicted time lies outside the data that the model was fitted to.
    fn is_extrapolated(&self) -> bool {
        false
    }

    /// Returns a reason to doubt the case, beginning with a label such as `warning:`.
    fn caution(&self) -> Option<String> {
        None
    }

    /// Returns the measures of error that only this kind has. For each, lower is better.
    fn losses(&self) -> Vec<(String, f64)> {
        Vec::new()
    }

    /// Returns the accuracy at each point inside the case, under names such as `block0_cross.out`.
    fn taps(&self) -> Vec<(String, Accuracy)> {
        Vec::new()
    }

    /// Returns the times of each stage of the case.
    fn stage_times(&self) -> Vec<(String, Times)> {
        Vec::new()
    }
}

#[enum_dispatch(Keys)]
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum AnyKeys {
    Matmul(MatmulKeys),
    Dit(DitKeys),
    Gemm(GemmKeys),
    Attention(AttentionKeys),
    Model(ModelKeys),
    Op(OpKeys),
    Advice(AdviceKeys),
    Line(LineKeys),
    Unread(UnreadKeys),
}

impl AnyKeys {
    pub fn action_groups(&self) -> &[super::GroupError] {
        if let Self::Model(keys) = self { &keys.action_groups } else { &[] }
    }
}

/// A row has these when its keys are not those of its kind, as when a later release wrote a dtype
/// that this one lacks. Its common figures can still be shown, compared and exported.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UnreadKeys {
    #[serde(skip)]
    pub reason: String,
    #[serde(default, skip_serializing)]
    baseline: bool,
}

impl UnreadKeys {
    pub fn of(stored: &Map<String, Value>, reason: String) -> Self {
        Self { reason, ..Self::deserialize(stored).unwrap_or_default() }
    }
}

impl Keys for UnreadKeys {
    fn is_baseline(&self) -> bool {
        self.baseline
    }
}

/// Results are the findings that belong to no one case.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(untagged)]
pub enum Results {
    #[default]
    None,
    /// Each shape has a frontier.
    Tune(IndexMap<String, Frontier>),
    Dit(Box<DitResults>),
    Model(Box<ModelResults>),
    Advise(Box<ProfileResults>),
    Run(Box<ProgramResults>),
}

impl Results {
    /// A plan's report has this, and the plan as its first row.
    pub fn plan(&self) -> Option<&Findings> {
        match self {
            Self::Dit(results) => results.plan.as_ref(),
            Self::Model(results) => results.plan.as_ref(),
            _ => None,
        }
    }
}
