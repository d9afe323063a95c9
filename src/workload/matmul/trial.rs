//! One setting on one shape: its id and its row.

use std::sync::Arc;

use serde_json::json;

use super::{Distribution, Problem};
use crate::hardware::{Card, DType, MatmulCase, Mcast, ProgramConfig, tiles};
use crate::program::{self, Candidate};
use crate::report::{Row, Status, fields};
use crate::workload::measure::rounded;

#[derive(Clone)]
pub struct Trial {
    /// Trials that share this allocation share operands and a reference.
    pub problem: Arc<Problem>,
    pub case: MatmulCase,
    /// The config's name, such as `mcast2d:full:ibw8`.
    pub variant: String,
    /// The name of a candidate's arrangement of cores.
    pub layout: Option<String>,
    pub cores_used: Option<usize>,
}

impl Trial {
    /// `case` with the candidate's config.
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

    /// `case` as it is, named after its config.
    pub fn explicit(problem: &Arc<Problem>, case: MatmulCase) -> Self {
        let variant = config_label(&case.config);
        Self { problem: Arc::clone(problem), case, variant, layout: None, cores_used: None }
    }

    pub fn id(&self) -> String {
        case_id(&shape_key(&self.problem), &self.case, &self.variant)
    }

    pub(super) fn planned(&self, card: &Card, validate: bool) -> Row {
        let (problem, case) = (&self.problem, &self.case);
        let mut row = Row::planned(
            self.id(),
            shape_key(problem),
            json!({ "group": problem.group, "name": problem.name }),
        );
        row.detail.extend(fields(case));

        // In a row, `family` stands beside the config.
        let mut config = fields(json!({ "layout": self.layout }));
        config.extend(fields(case.config));
        config.insert("cores_used".into(), json!(self.cores_used));
        config.retain(|key, value| key != "family" && !value.is_null());

        let assessment = program::assess(case, card);
        row.detail.extend(fields(json!({
            "config": config,
            "family": case.config.family(),
            "variant": self.variant,
            "resolved_config": (case.config == ProgramConfig::Auto).then_some(assessment.config),
            "distribution": (problem.inputs.makes_up_activations()).then_some(problem.inputs.distribution),
            "gflop": rounded(case.flop() / 1e9, 2),
            "weight_MB": rounded(case.weight_bytes() / 1e6, 2),
            "l1_bytes": assessment.l1_bytes,
            "bound": assessment.bound,
            "extrapolated": assessment.extrapolated,
            "warning": assessment.warning,
            "tiles_scored": null,
            "tiles_total": tiles(case.m) * tiles(case.n),
        })));
        row.times.predicted_us = assessment.predicted_us;
        if let Some(reason) = assessment.error.filter(|_| validate) {
            row.fail(Status::Illegal, reason);
        }
        row
    }
}

/// Such as `llm/qkv/128x2048x4096`. What is at its default is left out, here and in ids, so that a
/// new axis changes no old id.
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

/// Such as `llm/qkv/128x2048x4096/bfp8/HiFi2_fp32acc/mcast2d:full:ibw8`.
pub fn case_id(shape_key: &str, case: &MatmulCase, variant: &str) -> String {
    let activations =
        if case.a_dtype == DType::Bf16 { String::new() } else { format!("_a-{}", case.a_dtype) };
    format!("{shape_key}/{}{activations}/{}/{variant}", case.w_dtype, case.compute.label())
}

/// A name that spells out a whole config, such as `mcast2d:11x10:ibw8:core1x12:sub1x4`.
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
