//! Flags that several subcommands share.

use serde::Serialize;

use crate::hardware::{DType, MatmulFamily, Placement};
use crate::metrics::Limits;
use crate::names::{self, List};
use crate::notes;
use crate::sweep::axes::{ComputeFlags, Switch, axis_of, flag_axis, switch_axis, switches};
use crate::sweep::file::{GridSize, Size};
use crate::workload::Conditions;
use crate::workload::matmul::{Check, Distribution, Fused, MatmulAxes};

#[derive(Debug, Clone, clap::Args, Serialize)]
pub struct CheckOptions {
    /// What the emulator scores: sample (64 whole tiles), full or none. A device scores everything
    #[arg(long, value_name = "HOW", default_value = "sample")]
    check: Check,

    /// Do not score accuracy: the same as --check none
    #[arg(long, conflicts_with = "check")]
    no_check: bool,
}

impl CheckOptions {
    /// Warns of each `stated` limit if nothing is scored.
    pub fn check(&self, stated: &Limits) -> Check {
        let check = if self.no_check { Check::None } else { self.check };
        for (measure, _) in stated.iter().filter(|_| check == Check::None) {
            notes::no_effect(measure.flag(), "when accuracy is not checked");
        }
        check
    }
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Axes")]
pub struct MatmulFlags {
    /// Weight dtypes: bf16, bfp8, bfp4
    #[arg(long, value_name = "LIST")]
    dtypes: Option<List<DType>>,

    /// Activation dtypes [default: bf16]
    #[arg(long, value_name = "LIST")]
    a_dtypes: Option<List<DType>>,

    /// Output dtypes: bf16, bfp8, fp32 [default: bf16]
    #[arg(long, alias = "out-dtype", value_name = "LIST")]
    out_dtypes: Option<List<DType>>,

    /// Where the activations lie: dram, l1, l1_width_sharded, l1_height_sharded, l1_block_sharded,
    /// or all [default: as --memory]
    #[arg(long, value_name = "LIST", value_parser = |text: &str| placements(text, false))]
    a_memory: Option<List<Placement>>,

    /// Where the weights lie: the same, or dram_width_sharded
    #[arg(long, value_name = "LIST", value_parser = |text: &str| placements(text, true))]
    w_memory: Option<List<Placement>>,

    /// Where the output goes
    #[arg(long, value_name = "LIST", value_parser = |text: &str| placements(text, false))]
    out_memory: Option<List<Placement>>,

    /// Bytes of each core's L1 that other tensors already hold [default: 0]
    #[arg(long, value_name = "BYTES")]
    l1_taken: Option<u32>,

    /// Activations to apply: none, relu, silu, gelu, gelu_approx, gelu_tanh [default: none]
    #[arg(long, alias = "fused-activation", value_name = "LIST")]
    fused_activations: Option<List<Fused>>,

    /// ttnn's math_approx_mode: true, false or both [default: false]
    #[arg(long, value_name = "LIST", value_parser = switches, num_args = 0..=1, default_missing_value = "true")]
    math_approx: Option<List<Switch>>,

    /// How many matrices of activations share the one weight [default: 1]
    #[arg(long, value_name = "LIST")]
    batch: Option<List<Size>>,

    /// A core_grid for the family auto; may be repeated
    #[arg(long, value_name = "COLSxROWS")]
    core_grid: Vec<GridSize>,

    /// Config families: auto, mcast2d, mcast1d, minimal, dram_sharded, reuse
    #[arg(long, value_name = "LIST")]
    families: Option<List<MatmulFamily>>,

    /// Made-up inputs: normal, uniform, ones, outliers, integers [default: normal]
    #[arg(
        long,
        visible_alias = "distribution",
        value_name = "LIST",
        conflicts_with = "activations"
    )]
    distributions: Option<List<Distribution>>,

    #[command(flatten)]
    #[serde(flatten)]
    compute: ComputeFlags,
}

/// Parses a list of placements. Only weights can be sharded across the DRAM banks.
fn placements(text: &str, of_weights: bool) -> Result<List<Placement>, String> {
    let is_valid = |placement: &Placement| of_weights || *placement != Placement::DramWidthSharded;
    if names::same(text, "all") {
        return Ok(List(Placement::ALL.iter().copied().filter(is_valid).collect()));
    }
    let list: List<Placement> = text.parse()?;
    let is_possible = list.0.iter().all(is_valid);
    is_possible.then_some(list).ok_or_else(|| "only weights can be dram_width_sharded".into())
}

impl MatmulFlags {
    pub fn axes(&self, conditions: &Conditions) -> MatmulAxes {
        let preset = Some(conditions.memory).filter(|&memory| memory != Placement::Dram);
        let memory = |flag| flag_axis(flag).or(axis_of(preset));
        MatmulAxes {
            w_dtype: flag_axis(&self.dtypes),
            a_dtype: flag_axis(&self.a_dtypes),
            out_dtype: flag_axis(&self.out_dtypes),
            distribution: flag_axis(&self.distributions),
            batch: flag_axis(&self.batch),
            fused_activation: flag_axis(&self.fused_activations),
            a_memory: memory(&self.a_memory),
            a_shard: None,
            w_memory: memory(&self.w_memory),
            out_memory: memory(&self.out_memory),
            l1_taken: axis_of(self.l1_taken),
            family: flag_axis(&self.families),
            config: None,
            core_grid: axis_of(self.core_grid.clone()),
            preset: flag_axis(&self.compute.presets),
            fidelity: flag_axis(&self.compute.fidelities),
            fp32_acc: switch_axis(&self.compute.fp32_acc),
            packer_l1_acc: switch_axis(&self.compute.packer_l1_acc),
            math_approx_mode: switch_axis(&self.math_approx),
        }
    }
}
