//! Program configs: ttnn's automatic choice, candidates, legality and L1 use, and the timing model.

use serde::Serialize;

pub use super::op_times::{predict_sdpa_us, predict_stream_us};
pub use crate::hardware::l1::L1_BYTES;
use crate::hardware::{Card, Family, MatmulCase, MatmulConfig, MatmulFamily, ProgramConfig};
use crate::named_enum;
use crate::ops::matmul;
pub use crate::ops::matmul::{Bound, parse_lines};

/// Fitting the timing model's constants to measured times, and judging the fit.
pub mod calibrate {
    pub use crate::ops::matmul::calibrate::{
        Errors, Measurement, Regret, Score, calibrate, cross_validate, score,
    };

    impl Measurement {
        /// Fails with the broken rule if the model has no time for the case.
        pub fn new(case: super::MatmulCase, us: f64) -> Result<Self, String> {
            Self::of(case.into(), us)
        }
    }
}

fn released(config: MatmulConfig) -> ProgramConfig {
    config.try_into().expect("released cases and families give released configs")
}

fn successors(families: &[Family]) -> Vec<MatmulFamily> {
    families.iter().map(|&family| family.into()).collect()
}

/// The case's config, with `auto` made explicit.
pub fn resolve(case: &MatmulCase) -> ProgramConfig {
    released(matmul::resolve(&case.into()))
}

/// How many cores compute a part of the output.
pub fn cores_used(case: &MatmulCase) -> usize {
    matmul::cores_used(&case.into())
}

/// Why ttnn refuses the case, with the figures.
pub fn refusal(case: &MatmulCase) -> Option<String> {
    matmul::refusal(&case.into())
}

/// The legal config with the lowest predicted time.
pub fn fastest_config(case: &MatmulCase, card: &Card) -> ProgramConfig {
    fastest_in(Family::ALL, case, card).unwrap_or(ProgramConfig::Auto)
}

/// The fastest legal config of some families.
pub fn fastest_in(families: &[Family], case: &MatmulCase, card: &Card) -> Option<ProgramConfig> {
    matmul::fastest_in(&successors(families), &case.into(), card).map(released)
}

/// The fastest config for each K block, on which the result's bits can depend.
pub fn fastest_at_each_depth(
    families: &[Family],
    case: &MatmulCase,
    card: &Card,
) -> Vec<ProgramConfig> {
    let configs = matmul::fastest_at_each_depth(&successors(families), &case.into(), card);
    configs.into_iter().map(released).collect()
}

#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// The name in reports, such as `mcast2d:full:ibw8`.
    pub variant: String,
    pub config: ProgramConfig,
    pub layout: Option<String>,
    pub cores_used: Option<usize>,
}

/// The family's candidates for the case's shape, grid and accumulation. They need not fit L1.
pub fn candidates(family: Family, case: &MatmulCase) -> Vec<Candidate> {
    let convert = |matmul::Candidate { variant, config, layout, cores_used, .. }| Candidate {
        variant,
        config: released(config),
        layout,
        cores_used,
    };
    matmul::candidates(family.into(), &case.into()).into_iter().map(convert).collect()
}

/// What can be said of a case without running it. `docs/tuning.md` explains each field.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Assessment {
    pub config: ProgramConfig,
    pub l1_bytes: Option<u64>,
    pub error: Option<String>,
    pub warning: Option<String>,
    pub predicted_us: Option<f64>,
    pub bound: Option<Bound>,
    pub extrapolated: Option<String>,
}

pub fn assess(case: &MatmulCase, card: &Card) -> Assessment {
    let new = matmul::assess(&case.into(), card);
    let config = released(new.config);
    let matmul::Assessment { l1_bytes, error, warning, predicted_us, bound, extrapolated, .. } =
        new;
    Assessment { config, l1_bytes, error, warning, predicted_us, bound, extrapolated }
}

named_enum! {
    /// How operands reach the cores.
    pub enum Kernel as "kernel" {
        Mcast2d = "mcast2d",
        Mcast2dTransposed = "mcast2d_transposed",
        McastIn0 = "mcast1d_in0",
        McastIn1 = "mcast1d_in1",
        Minimal = "minimal",
    }
}

/// Sizes are in tiles; pairs are along M, then N.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Blocking {
    pub kernel: Kernel,
    pub cores: [usize; 2],
    pub per_core: [usize; 2],
    pub block: [usize; 2],
    pub subblock: [usize; 2],
    pub depth: usize,
    pub steps: usize,
}

impl Blocking {
    pub fn of(case: &MatmulCase) -> Self {
        let matmul::Blocking { kernel, cores, per_core, block, subblock, depth, steps, .. } =
            matmul::Blocking::of(&case.into());
        let kernel = kernel.name().parse().expect("released configs run on released kernels");
        Self { kernel, cores, per_core, block, subblock, depth, steps }
    }

    /// Whether the packer adds each step's partial sums in L1.
    pub fn packer_accumulates(&self, case: &MatmulCase) -> bool {
        self.successor().packer_accumulates(&case.into())
    }

    /// The bytes of one tile of partial sums.
    pub fn partial_tile_bytes(&self, case: &MatmulCase) -> usize {
        self.successor().partial_tile_bytes(&case.into())
    }

    fn successor(self) -> matmul::Blocking {
        let Self { kernel, cores, per_core, block, subblock, depth, steps } = self;
        let kernel = kernel.name().parse().expect("every released kernel has a successor");
        matmul::Blocking { kernel, cores, per_core, block, subblock, depth, steps, passes: 1 }
    }
}
