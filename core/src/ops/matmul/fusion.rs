//! Which of the bias and the activation ttnn leaves to a second operation.

use crate::hardware::{Activation, Matmul, MatmulConfig, Placement};

/// What the matmul's own kernel does, and what follows it. The separate operations are `ttnn.add`
/// and then the unary one, each in the output's dtype and placement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fusion {
    pub fused_bias: bool,
    pub separate_bias: bool,
    pub fused_activation: Option<Activation>,
    pub separate_activation: Option<Activation>,
}

impl Fusion {
    /// The case must hold the config as the user gave it, since `auto` fuses less than the config
    /// that it stands for.
    pub fn of(case: &Matmul) -> Self {
        let (memory, one_weight) = (case.memory, case.w_batch() == 1);
        let takes_bias = match case.config {
            MatmulConfig::Reuse(_) => false,
            MatmulConfig::Auto => {
                let in_dram = memory.a == Placement::Dram && memory.w == Placement::Dram;
                one_weight && !memory.out.is_in_l1() && (memory.a.is_sharded() || in_dram)
            }
            _ => one_weight,
        };
        let separate_bias = case.bias && !takes_bias;
        let takes_activation = match case.config {
            MatmulConfig::Auto | MatmulConfig::Reuse(_) => false,
            MatmulConfig::AutoOnGrid(_) => !separate_bias,
            _ => true,
        };
        Self {
            fused_bias: case.bias && takes_bias,
            separate_bias,
            fused_activation: case.fused_activation.filter(|_| takes_activation),
            separate_activation: case.fused_activation.filter(|_| !takes_activation),
        }
    }
}
