//! Every attribute of ttnn's matmuls that is no part of a case, and what it means for the advice.

use anyhow::{Result, bail, ensure};

use super::attributes::Attributes;
use super::config::{FLAGS, GRID, SIZES};
use crate::hardware::TILE;

/// Each of these, if set, makes the call another kernel than those that are modelled.
const OTHER_KERNELS: [(&str, &str); 10] = [
    ("gather_in0", "it gathers its activations round a ring"),
    ("global_cb", "its weights are prefetched (global_cb)"),
    ("prefetcher_pipes", "its weights are prefetched (prefetcher_pipes)"),
    ("stream_in1", "its weights are prefetched (stream_in1)"),
    ("fuse_swiglu", "it fuses SwiGLU"),
    ("fused_ternary_scalar", "it fuses addcmul"),
    ("throttle_level", "it sets throttle_level"),
    ("dst_full_sync_en", "it sets dst_full_sync_en"),
    ("balance_per_core_N", "it sets balance_per_core_N"),
    ("in0_column_offset", "it reads only some columns (in0_column_offset)"),
];

/// Each of these leaves the time much as it is, but another config might not take it.
const OBSTACLES: [(&str, &str); 4] = [
    ("transpose_a", "it transposes an operand"),
    ("transpose_b", "it transposes an operand"),
    ("untilize_out", "its output is row-major"),
    ("sub_device_id", "it runs on a sub-device"),
];

/// These are read elsewhere, follow from the shapes, or matter only with one of the above.
const ACCOUNTED_FOR: &str = "program_config config compute_kernel_config math_fidelity \
    math_approx_mode fp32_dest_acc_en packer_l1_acc output_dtype output_mem_config output_tile \
    fused_activation user_fused_activation user_core_coord allowed_worker_cores chunks dim \
    bcast_batch user_run_batched hop_cores num_global_cb_receivers";

/// These are the attributes of a call, and those of its two configs.
pub(super) struct MatmulAttributes<'a> {
    pub call: Attributes<'a>,
    /// This is empty where ttnn chose.
    pub config: Attributes<'a>,
    pub compute: Option<Attributes<'a>>,
}

impl<'a> MatmulAttributes<'a> {
    pub fn parse(text: &'a str) -> Self {
        let call = Attributes::parse(text);
        let config = call.nested("program_config").or_else(|| call.nested("config"));
        Self {
            config: config.unwrap_or_default(),
            compute: call.nested("compute_kernel_config"),
            call,
        }
    }

    fn keys_in_use(&self) -> impl Iterator<Item = &'a str> {
        [&self.call, &self.config]
            .into_iter()
            .chain(&self.compute)
            .flat_map(Attributes::keys_in_use)
    }

    fn first_in_use(&self, table: &[(&str, &'static str)]) -> Option<&'static str> {
        let is_in_use = |key| self.keys_in_use().any(|own| own == key);
        table.iter().find(|(key, _)| is_in_use(*key)).map(|(_, words)| *words)
    }

    pub fn check_kernel(&self) -> Result<()> {
        let is_plain_tile = self.call.pair("output_tile").is_none_or(|tile| tile == [TILE; 2]);
        ensure!(is_plain_tile, "its tiles are not 32x32");
        if let Some(why) = self.first_in_use(&OTHER_KERNELS) {
            bail!(why);
        }
        Ok(())
    }

    pub fn obstacle(&self) -> Option<&'static str> {
        let corners = self.config.numbers("allowed_worker_cores");
        let is_whole_grid = match (&corners[..], self.config.pair(GRID)) {
            ([], _) | ([0, 0, _, _], None) => true,
            (&[0, 0, x, y], Some(grid)) => [x, y].map(|last| last.saturating_add(1)) == grid,
            _ => false,
        };
        let is_split = self.call.numbers("chunks").first() > Some(&1);
        (self.first_in_use(&OBSTACLES))
            .or(is_split.then_some("it splits its output"))
            .or((!is_whole_grid).then_some("it runs on a sub-device (allowed_worker_cores)"))
    }

    /// Names the attributes that a later release of ttnn has added.
    pub fn unknown(&self) -> Vec<String> {
        let listed = OTHER_KERNELS.iter().chain(&OBSTACLES).map(|(key, _)| *key);
        let known =
            listed.chain(ACCOUNTED_FOR.split_whitespace()).chain(SIZES).chain(FLAGS).chain([GRID]);
        self.keys_in_use()
            .filter(|key| !known.clone().any(|own| own == *key))
            .map(Into::into)
            .collect()
    }
}
