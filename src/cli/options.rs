//! Flags that several subcommands share.

use serde::Serialize;

use crate::console;
use crate::hardware::{DType, MatmulFamily};
use crate::metrics::Limits;
use crate::names::List;
use crate::sweep::axes::{ComputeFlags, flag_axis, switch_axis};
use crate::workload::matmul::{Check, Distribution, MatmulAxes};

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
            let flag = format!("--{}", measure.name().replace('_', "-"));
            console::no_effect(flag, "when accuracy is not checked");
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

    /// Config families: auto, mcast2d, mcast1d, minimal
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

impl MatmulFlags {
    pub fn axes(&self) -> MatmulAxes {
        MatmulAxes {
            w_dtype: flag_axis(&self.dtypes),
            a_dtype: flag_axis(&self.a_dtypes),
            distribution: flag_axis(&self.distributions),
            family: flag_axis(&self.families),
            config: None,
            preset: flag_axis(&self.compute.presets),
            fidelity: flag_axis(&self.compute.fidelities),
            fp32_acc: switch_axis(&self.compute.fp32_acc),
            packer_l1_acc: switch_axis(&self.compute.packer_l1_acc),
        }
    }
}
