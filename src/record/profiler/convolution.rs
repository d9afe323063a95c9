//! Finds the matmuls that `conv2d` runs for 1x1 kernels. It chooses their configs itself, and a
//! profile does not mark them, so they are known by their form and their neighbours.

use super::config::without_defaults;
use crate::hardware::{Matmul, MatmulConfig, Placement};
use crate::ops::matmul::resolve;

/// The last of these operations before a matmul tells what kind of network it is in.
const OF_CONVOLUTIONS: [&str; 3] = ["conv", "halo", "pool"];
const OF_TRANSFORMERS: [&str; 6] =
    ["layernorm", "rmsnorm", "softmax", "sdpa", "attention", "heads"];

#[derive(Default)]
pub(super) struct Surroundings {
    pub has_convolutions: bool,
    pub is_in_transformer: bool,
}

impl Surroundings {
    pub fn observe(&mut self, lowercase_code: &str) {
        let is_among = |names: &[&str]| names.iter().any(|name| lowercase_code.contains(name));
        self.has_convolutions |=
            ["conv2d", "optimizedconv"].iter().any(|name| lowercase_code.contains(name));
        if is_among(&OF_CONVOLUTIONS) || is_among(&OF_TRANSFORMERS) {
            self.is_in_transformer = is_among(&OF_TRANSFORMERS);
        }
    }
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
