//! One setting on one shape: its id and its row.

use std::sync::Arc;

use super::{Distribution, Problem};
use crate::hardware::{Card, Matmul, MatmulCase, MatmulConfig, Mcast, ProgramConfig, tiles};
use crate::ops::matmul;
use crate::program::Candidate;
use crate::record::{ListedCase, MatmulKeys, Row, Status, case_id};
use crate::workload::measurement::rounded;

#[derive(Clone)]
pub struct Trial {
    /// Trials that share this allocation share operands and a reference.
    pub problem: Arc<Problem>,
    pub case: MatmulCase,
    /// This names the config, as in `mcast2d:full:ibw8`.
    pub variant: String,
    /// This names a candidate's arrangement of cores.
    pub layout: Option<String>,
    pub cores_used: Option<usize>,
}

impl Trial {
    /// Gives `case` the candidate's config.
    pub fn of_candidate(problem: &Arc<Problem>, case: MatmulCase, candidate: Candidate) -> Self {
        let Candidate { variant, config, layout, cores_used } = candidate;
        Self {
            problem: Arc::clone(problem),
            case: MatmulCase { config, ..case },
            variant,
            layout,
            cores_used,
        }
    }

    /// Takes `case` as it is, and names it after its config.
    pub fn explicit(problem: &Arc<Problem>, case: MatmulCase) -> Self {
        let variant = config_label(&case.config);
        Self { problem: Arc::clone(problem), case, variant, layout: None, cores_used: None }
    }

    pub fn id(&self) -> String {
        case_id(&shape_key(&self.problem), &self.case.into(), &self.variant)
    }

    pub(super) fn planned(&self, card: &Card, validate: bool) -> Row<MatmulKeys> {
        let (problem, matmul) = (&self.problem, Matmul::from(self.case));
        let assessment = matmul::assess(&matmul, card);
        let (layout, cores_used) = (self.layout.clone(), self.cores_used);
        let keys = MatmulKeys {
            group: problem.group.clone(),
            name: problem.name.clone(),
            case: ListedCase { matmul, layout, cores_used, config_error: None },
            variant: self.variant.clone(),
            resolved_config: (matmul.config == MatmulConfig::Auto).then_some(assessment.config),
            distribution: (problem.inputs.makes_up_activations())
                .then_some(problem.inputs.distribution),
            gflop: Some(rounded(matmul.flop() / 1e9, 2)),
            weight_mb: Some(rounded(matmul.weight_bytes() / 1e6, 2)),
            l1_bytes: assessment.l1_bytes,
            bound: assessment.bound,
            extrapolated: assessment.extrapolated,
            warning: assessment.warning,
            tiles_scored: None,
            tiles_total: Some(tiles(matmul.m) * tiles(matmul.n)),
            tune: None,
            zero_reference: false,
            after_timing: Default::default(),
            rates: Default::default(),
            speedups: None,
            count: None,
        };
        let mut row = Row::planned(self.id(), shape_key(problem), keys);
        row.times.predicted_us = assessment.predicted_us;
        if let Some(reason) = assessment.error.filter(|_| validate) {
            row.fail(Status::Illegal, reason);
        }
        row
    }
}

/// Returns a key such as `llm/qkv/128x2048x4096`. What is at its default is left out, so that a new
/// axis changes no old id.
pub fn shape_key(problem: &Problem) -> String {
    let [m, k, n] = problem.dims;
    let mut key = format!("{}/{}/{m}x{k}x{n}", problem.group, problem.name);
    if problem.bias {
        key += "/bias";
    }
    if problem.inputs.distribution != Distribution::Normal {
        key += &format!("/{}", problem.inputs.distribution);
    }
    key
}

/// Spells out a whole config, as in `mcast2d:11x10:ibw8:core1x12:sub1x4`.
pub fn config_label(config: &ProgramConfig) -> String {
    let pair = |[first, second]: [usize; 2]| format!("{first}x{second}");
    let mcast = |blocks: &Mcast, direction: &str| {
        let out_block =
            blocks.out_block.map(|block| format!(":out{}", pair(block))).unwrap_or_default();
        format!(
            ":{}{direction}:ibw{}:core{}{out_block}:sub{}",
            pair(blocks.grid),
            blocks.in0_block_w,
            pair([blocks.per_core_m, blocks.per_core_n]),
            pair(blocks.out_subblock)
        )
    };
    let details = match config {
        ProgramConfig::Auto => String::new(),
        ProgramConfig::Mcast2d { blocks, transpose_mcast } => {
            mcast(blocks, if *transpose_mcast { "_T" } else { "" })
        }
        ProgramConfig::Mcast1d { blocks, mcast_in0 } => {
            mcast(blocks, if *mcast_in0 { "_in0" } else { "_in1" })
        }
        ProgramConfig::Minimal(minimal) => format!(
            "{}:block{}x{}x{}:sub{}",
            minimal.grid.map(|grid| format!(":{}", pair(grid))).unwrap_or_default(),
            minimal.m_block,
            minimal.k_block,
            minimal.n_block,
            pair(minimal.subblock)
        ),
    };
    format!("{}{details}", config.family())
}
