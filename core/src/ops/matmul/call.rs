//! A matmul as a call of ttnn.

use crate::hardware::{Matmul, MatmulConfig, Mcast, Memory, core_coord};
use crate::ops::{Argument, Call};

const GRID: &str = "compute_with_storage_grid_size";

impl Matmul {
    /// Its inputs are the activations, the weights and the bias.
    pub fn ttnn_call(&self) -> Call {
        let [name, bias, config, activation] = match self.config {
            MatmulConfig::Minimal(_) => {
                ["experimental.minimal_matmul", "bias_tensor", "config", "fused_activation"]
            }
            _ => [
                if self.bias { "linear" } else { "matmul" },
                "bias",
                "program_config",
                "activation",
            ],
        };
        let program = self.program_config();
        let is_held = program.as_ref().is_some_and(|own| own.keyword("fused_activation").is_some());
        let core_grid = match self.config {
            MatmulConfig::AutoOnGrid([x, y]) => {
                Some(Call::new("CoreGrid").with("x", x).with("y", y))
            }
            _ => None,
        };
        Call::on(name, 2)
            .with_some(bias, self.bias.then_some(Argument::Input(2)))
            .with_some(config, program)
            .with("compute_kernel_config", self.compute)
            .with_some(activation, self.fused_activation.filter(|_| !is_held))
            .with_some("core_grid", core_grid)
            .with("dtype", self.out_dtype)
            // ttnn derives the shards of an output itself.
            .with("memory_config", Memory::from(self.memory.out))
    }

    /// `auto` has none. The configs that can hold the activation do.
    pub fn program_config(&self) -> Option<Call> {
        let class = Call::new(self.config.family().ttnn_class()?);
        let subblocks = |blocks: Mcast| {
            (class.clone().with(GRID, core_coord(blocks.grid)))
                .with("in0_block_w", blocks.in0_block_w)
                .with("out_subblock_h", blocks.out_subblock[0])
                .with("out_subblock_w", blocks.out_subblock[1])
        };
        let per_core =
            |call: Call, m: usize, n: usize| call.with("per_core_M", m).with("per_core_N", n);
        let multicast = |blocks: Mcast, direction, chosen: bool| {
            let [height, width] = blocks.out_block();
            let call = subblocks(blocks).with("out_block_h", height).with("out_block_w", width);
            per_core(call, blocks.per_core_m, blocks.per_core_n)
                .with(direction, chosen)
                .with("fuse_batch", self.config.fuses_batch(self.w_batch()))
                .with("fused_activation", self.fused_activation)
        };
        Some(match self.config {
            MatmulConfig::Auto | MatmulConfig::AutoOnGrid(_) => return None,
            MatmulConfig::Mcast2d { blocks, transpose_mcast, .. } => {
                multicast(blocks, "transpose_mcast", transpose_mcast)
            }
            MatmulConfig::Mcast1d { blocks, mcast_in0, .. } => {
                multicast(blocks, "mcast_in0", mcast_in0)
            }
            MatmulConfig::DramSharded { in0_block_w, per_core_m, per_core_n, workers } => {
                per_core(class.with("in0_block_w", in0_block_w), per_core_m, per_core_n)
                    .with("fused_activation", self.fused_activation)
                    // Older releases of ttnn lack the key.
                    .with_some("num_workers_per_dram_bank", (workers > 1).then_some(workers))
            }
            MatmulConfig::Reuse(blocks) => {
                per_core(subblocks(blocks), blocks.per_core_m, blocks.per_core_n)
            }
            MatmulConfig::Minimal(blocks) => class
                .with("M_block_size", blocks.m_block)
                .with("K_block_size", blocks.k_block)
                .with("N_block_size", blocks.n_block)
                .with("subblock_h", blocks.subblock[0])
                .with("subblock_w", blocks.subblock[1])
                .with(GRID, core_coord(blocks.grid.unwrap_or(self.device_grid))),
        })
    }
}
