//! The matmuls that `conv2d` may have run for 1x1 kernels. It chooses their configs itself, and nothing
//! in a profile tells them from a `linear` of the same form.

use super::config::without_defaults;
use crate::hardware::{Matmul, MatmulConfig, Placement};
use crate::ops::matmul::resolve;

pub(super) fn is_convolution(lowercase_code: &str) -> bool {
    ["conv2d", "optimizedconv"].iter().any(|name| lowercase_code.contains(name))
}

/// `conv2d` multiplies one matrix of pixels by weights in DRAM. It leaves the config to ttnn unless
/// the pixels are sharded, and then each core's output is one block.
pub(super) fn could_make(case: &Matmul) -> bool {
    let is_own_config = match (case.memory.a, without_defaults(case)) {
        (_, MatmulConfig::Auto) => !case.memory.a.is_sharded(),
        (Placement::L1HeightSharded, MatmulConfig::Mcast1d { blocks, .. }) => {
            blocks.out_block.is_none() && blocks.in0_block_w == case.tiles()[1]
        }
        (Placement::L1BlockSharded, MatmulConfig::Mcast2d { blocks, .. }) => {
            blocks.out_block.is_none()
        }
        // Recent profiles record what ttnn chose.
        (Placement::Dram | Placement::L1, config) => {
            let chosen = resolve(&Matmul { config: MatmulConfig::Auto, ..*case });
            config == without_defaults(&Matmul { config: chosen, ..*case })
        }
        _ => false,
    };
    case.batch == 1 && case.memory.w == Placement::Dram && is_own_config
}
