//! The names of the taps, and how closely the reference must match them: `golden/tap-map.json`.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::models::dit::{Architecture, DitStage};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tap {
    Context,
    ValidMask,
    ImageMask,
    Input,
    Temb,
    Adanorm1,
    Attention,
    Norm3,
    Ff,
    /// A block's output.
    Out,
    /// The output head's.
    Output,
}

#[derive(Deserialize)]
pub struct TapMap {
    taps: HashMap<Tap, TapName>,
    pub thresholds: Thresholds,
}

#[derive(Deserialize)]
struct TapName {
    name: String,
}

#[derive(Deserialize)]
pub struct Thresholds {
    pub reference_min_pcc: f64,
    pub reference_max_rel_l2: f64,
}

pub static TAP_MAP: LazyLock<TapMap> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../golden/tap-map.json"))
        .expect("the built-in tap map is valid")
});

impl Tap {
    /// The tap that holds a stage's result.
    pub fn result_of(stage: DitStage) -> Self {
        if stage == DitStage::Head { Self::Output } else { Self::Out }
    }

    /// The name of a tap that belongs to no block.
    pub fn name(self, step: usize) -> String {
        TAP_MAP.taps[&self].name.replace("{step}", &step.to_string())
    }

    pub fn name_in(self, step: usize, stage: DitStage, architecture: &Architecture) -> String {
        let DitStage::Block(block) = stage else { return self.name(step) };
        self.name(step)
            .replace("{block}", &format!("{block:02}"))
            .replace("{attention}", Self::Attention.label(stage, architecture))
    }

    /// The tap's word in report keys.
    pub fn label(self, stage: DitStage, architecture: &Architecture) -> &'static str {
        match self {
            Self::Adanorm1 => "adanorm1",
            Self::Attention if architecture.is_cross(stage) => "crossattn",
            Self::Attention => "selfattn",
            Self::Norm3 => "norm3",
            Self::Ff => "ff",
            _ => "out",
        }
    }
}
