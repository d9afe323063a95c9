//! One setting on one shape: its id and its row.

use std::sync::Arc;

use super::{Distribution, Problem};
use crate::hardware::{Matmul, MatmulConfig, MatmulFamily, Mcast, Placement, tiles};
use crate::ops::matmul::{self, Candidate};
use crate::record::{ListedCase, MatmulKeys, Row, Status, case_id};
use crate::workload::Conditions;
use crate::workload::measurement::rounded;

#[derive(Clone)]
pub struct MatmulTrial {
    /// Trials that share this allocation share operands and a reference.
    pub problem: Arc<Problem>,
    pub case: Matmul,
    /// This names the config, as in `mcast2d:full:ibw8`.
    pub variant: String,
    /// This names a candidate's arrangement of cores.
    pub layout: Option<String>,
    pub cores_used: Option<usize>,
}

impl MatmulTrial {
    /// Gives `case` the candidate's config.
    pub fn of_candidate(problem: &Arc<Problem>, case: Matmul, candidate: Candidate) -> Self {
        let Candidate { variant, config, layout, cores_used } = candidate;
        let case = Matmul { config, ..case };
        Self { problem: Arc::clone(problem), case, variant, layout, cores_used }
    }

    /// Takes `case` as it is, and names it after its config.
    pub fn explicit(problem: &Arc<Problem>, case: Matmul) -> Self {
        let variant = spelt_out(&case.config);
        Self { problem: Arc::clone(problem), case, variant, layout: None, cores_used: None }
    }

    /// A batch and an activation change what is computed, so they belong to the shape.
    pub fn shape_key(&self) -> String {
        let Matmul { batch, broadcast, fused_activation, .. } = self.case;
        let batch = broadcast.map(|_| format!("batch{batch}"));
        let parts =
            [Some(shape_key(&self.problem)), batch, fused_activation.map(|kind| kind.to_string())];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    /// Returns the id in a run whose tensors lie in DRAM by default.
    pub fn id(&self) -> String {
        case_id(&self.shape_key(), &self.case, &self.variant, Placement::Dram)
    }

    pub(super) fn planned(&self, conditions: &Conditions) -> Row<MatmulKeys> {
        let (problem, matmul) = (&self.problem, self.case);
        let assessment = matmul::assess(&matmul, &conditions.card);
        let (layout, cores_used) = (self.layout.clone(), self.cores_used);
        let keys = MatmulKeys {
            group: problem.group.clone(),
            name: problem.name.clone(),
            case: ListedCase { matmul, layout, cores_used, config_error: None },
            variant: self.variant.clone(),
            resolved_config: (matmul.config.family() == MatmulFamily::Auto)
                .then_some(assessment.config),
            distribution: (problem.inputs.makes_up_activations())
                .then_some(problem.inputs.distribution),
            gflop: Some(rounded(matmul.flop() / 1e9, 2)),
            weight_mb: Some(rounded(matmul.weight_bytes() / 1e6, 2)),
            l1_bytes: assessment.l1_bytes,
            l1_tensor_bytes: assessment.l1_tensor_bytes.filter(|&bytes| bytes > 0),
            resolved_a_shard: assessment.a_shard.filter(|_| matmul.a_shard.is_none()),
            bound: assessment.bound,
            extrapolated: assessment.extrapolated,
            warning: assessment.warning,
            tiles_scored: None,
            tiles_total: Some(matmul.batch * tiles(matmul.m) * tiles(matmul.n)),
            tune: None,
            zero_reference: false,
            after_timing: Default::default(),
            rates: Default::default(),
            speedups: None,
            count: None,
        };
        let id = case_id(&self.shape_key(), &matmul, &self.variant, conditions.memory);
        let mut row = Row::planned(id, self.shape_key(), keys);
        row.times.predicted_us = assessment.predicted_us;
        if let Some(reason) = assessment.error.filter(|_| conditions.validate) {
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
pub fn spelt_out(config: &MatmulConfig) -> String {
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
    let fusion = |fuse_batch: &Option<bool>| match fuse_batch {
        Some(true) => ":fused",
        Some(false) => ":unfused",
        None => "",
    };
    let details = match config {
        MatmulConfig::Auto => String::new(),
        MatmulConfig::AutoOnGrid(grid) => format!(":{}", pair(*grid)),
        MatmulConfig::Mcast2d { blocks, transpose_mcast, fuse_batch } => {
            mcast(blocks, if *transpose_mcast { "_T" } else { "" }) + fusion(fuse_batch)
        }
        MatmulConfig::Mcast1d { blocks, mcast_in0, fuse_batch } => {
            mcast(blocks, if *mcast_in0 { "_in0" } else { "_in1" }) + fusion(fuse_batch)
        }
        MatmulConfig::Reuse(blocks) => mcast(blocks, ""),
        &MatmulConfig::DramSharded { in0_block_w, per_core_m, per_core_n } => {
            format!(":ibw{in0_block_w}:core{}", pair([per_core_m, per_core_n]))
        }
        MatmulConfig::Minimal(minimal) => format!(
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
