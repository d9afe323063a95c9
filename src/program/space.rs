//! The search for the fastest config.

use super::{assess, candidates};
use crate::hardware::{Card, Family, MatmulCase, ProgramConfig};

/// The legal config with the lowest predicted time.
pub fn fastest_config(case: &MatmulCase, card: &Card) -> ProgramConfig {
    Family::ALL
        .iter()
        .flat_map(|&family| candidates(family, case))
        .map(|candidate| assess(&MatmulCase { config: candidate.config, ..*case }, card))
        .filter(|assessment| assessment.error.is_none())
        .filter_map(|assessment| Some((assessment.predicted_us?, assessment.config)))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(ProgramConfig::Auto, |(_, config)| config)
}
