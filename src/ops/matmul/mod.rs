//! The matmul: ttnn's automatic choice, candidates, legality and L1 use, and the timing model.

mod auto;
mod blocking;
pub mod calibrate;
mod candidates;
mod coverage;
mod l1;
mod legality;
mod lines;
mod op;
mod space;
mod timing;

use serde::Serialize;

pub(crate) use auto::resolve;
pub(crate) use blocking::{Blocking, cores_used};
pub(crate) use candidates::{Candidate, candidates};
pub(crate) use legality::refusal;
pub use lines::parse_lines;
pub(crate) use space::{fastest_at_each_depth, fastest_config, fastest_in};
pub use timing::{Bound, predict_sdpa_us, predict_stream_us};

pub(crate) use crate::hardware::Matmul;
use crate::hardware::{Card, MatmulConfig};

/// What can be said of a case without running it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Assessment {
    /// The case's config, with `auto` made explicit.
    pub config: MatmulConfig,
    /// The figure that ttnn compares with the L1 size; `None` if it refuses before it gets there.
    pub l1_bytes: Option<u64>,
    /// Why ttnn 0.81.1 refuses the case.
    pub error: Option<String>,
    /// A hazard in a config that ttnn accepts.
    pub warning: Option<String>,
    /// A case that breaks a rule has no time; one that only lacks memory has.
    pub predicted_us: Option<f64>,
    pub bound: Option<Bound>,
    /// How the case lies outside the measurements that the model was fitted to.
    pub extrapolated: Option<String>,
}

pub(crate) fn assess(case: &Matmul, card: &Card) -> Assessment {
    let case = &Matmul { config: resolve(case), ..*case };
    let mut assessment = Assessment {
        config: case.config,
        l1_bytes: None,
        error: legality::broken_rule(case),
        warning: None,
        predicted_us: None,
        bound: None,
        extrapolated: None,
    };
    if assessment.error.is_none() {
        let blocking = Blocking::of(case);
        let l1_bytes = l1::bytes(case, &blocking);
        assessment.l1_bytes = Some(l1_bytes);
        assessment.error = legality::dram_overflow(case, card).or_else(|| l1::overflow(l1_bytes));
        assessment.warning = legality::hazard(case);
        assessment.predicted_us = Some(timing::predict_us(case, &blocking, card));
        assessment.bound = Some(timing::bound(case, &blocking, card));
        assessment.extrapolated = coverage::gap(case, &blocking, &card.fitted);
    }
    assessment
}
