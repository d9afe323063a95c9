//! The flags that replace a sweep's axes.

use serde::Serialize;

use crate::hardware::{DType, Fidelity, MatmulFamily, Placement, Preset};
use crate::names::{self, List};
use crate::sweep::axes::axis_of;
use crate::sweep::file::{Axis, GridSize, Size, distinct};
use crate::tensor::distribution::Distribution;
use crate::workload::matmul::{Fused, MatmulAxes};

/// Makes an axis of a list flag's values, however often the flag was given.
pub fn axis<'a, T: Clone + 'a>(lists: impl IntoIterator<Item = &'a List<T>>) -> Option<Axis<T>> {
    axis_of(lists.into_iter().flat_map(|List(values)| values.clone()))
}

/// Parses a list of `true` and `false` in any of the usual spellings, or `both`.
pub fn switches(text: &str) -> Result<List<bool>, String> {
    let switch = |word: &String| match word.as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(names::unknown("value", word, ["true", "false", "both"])),
    };
    let List(words) = text.to_lowercase().replace("both", "false,true").parse()?;
    Ok(List(distinct(words.iter().map(switch).collect::<Result<Vec<_>, _>>()?)))
}

#[derive(clap::Args, Serialize)]
pub struct ComputeFlags {
    /// Math fidelities: LoFi, HiFi2, HiFi3, HiFi4
    #[arg(long, alias = "fidelity", value_name = "LIST")]
    pub fidelities: Option<List<Fidelity>>,

    /// 32-bit accumulation: true, false or both
    #[arg(long, value_name = "LIST", value_parser = switches)]
    pub fp32_acc: Option<List<bool>>,

    /// Accumulation by the packer in L1: true, false or both
    #[arg(long, value_name = "LIST", value_parser = switches)]
    pub packer_l1_acc: Option<List<bool>>,

    /// Named compute configs: hifi2_fp32acc, hifi4_fp32acc, hifi4_fp32acc_noapprox, lofi_fp32acc,
    /// sdpa_hifi2, sdpa_hifi4
    ///
    /// Each has the fidelity that it names. Those with fp32acc accumulate in 32 bits, and
    /// hifi4_fp32acc_noapprox also sets packer_l1_acc.
    #[arg(long, alias = "preset", value_name = "LIST")]
    pub presets: Option<List<Preset>>,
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
    math_approx: Option<List<bool>>,

    /// How many matrices of activations share the one weight [default: 1]
    #[arg(long, value_name = "LIST")]
    batch: Option<List<Size>>,

    /// A core_grid for the family auto; may be repeated
    #[arg(long, value_name = "COLSxROWS")]
    core_grid: Vec<GridSize>,

    /// Config families: auto, mcast2d, mcast1d, minimal, dram_sharded, reuse
    ///
    /// The flag drops any explicit configs of the sweep file.
    #[arg(long, value_name = "LIST")]
    families: Option<List<MatmulFamily>>,

    /// Made-up inputs: normal, uniform, ones, outliers, integers [default: normal]
    ///
    /// normal has a standard deviation of 0.5 for activations and K^-0.5 for weights. outliers
    /// makes one activation channel in 128 fifty times as large. uniform is from 0 up to 1, and
    /// integers are from -20 to 19.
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
    /// `--memory`, if it is `stated`, places each tensor that has no flag of its own.
    pub fn axes(&self, stated: Option<Placement>) -> MatmulAxes {
        let memory = |flag| axis(flag).or(axis_of(stated));
        MatmulAxes {
            w_dtype: axis(&self.dtypes),
            a_dtype: axis(&self.a_dtypes),
            out_dtype: axis(&self.out_dtypes),
            distribution: axis(&self.distributions),
            batch: axis(&self.batch),
            fused_activation: axis(&self.fused_activations),
            a_memory: memory(&self.a_memory),
            a_shard: None,
            w_memory: memory(&self.w_memory),
            out_memory: memory(&self.out_memory),
            l1_taken: axis_of(self.l1_taken),
            family: axis(&self.families),
            config: None,
            core_grid: axis_of(self.core_grid.clone()),
            preset: axis(&self.compute.presets),
            fidelity: axis(&self.compute.fidelities),
            fp32_acc: axis(&self.compute.fp32_acc),
            packer_l1_acc: axis(&self.compute.packer_l1_acc),
            math_approx_mode: axis(&self.math_approx),
        }
    }
}
