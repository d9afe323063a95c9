//! What a matmul's settings do to its bits, with nothing of how the work is spread over cores.

use std::ops::Range;

use crate::hardware::{Activation, ComputeConfig, DType, Fidelity};

/// All that a matmul's settings do to its bits. Cases with equal recipes give equal results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Recipe {
    pub sums: Arithmetic,
    /// A straight sum waits in L1 in the output's block format after every so many tiles of K, and
    /// before a fused bias.
    pub spill_every: Option<usize>,
    /// The finished sum passes through a source register, which keeps ten mantissa bits.
    pub rereads_sum: bool,
    /// The bias is added by an operation of its own, to the packed product.
    pub separate_bias: bool,
    pub activation: Option<Activation>,
    /// The activation is an operation of its own, which comes last.
    pub separate_activation: bool,
    pub out: DType,
}

impl From<Arithmetic> for Recipe {
    fn from(sums: Arithmetic) -> Self {
        Self {
            sums,
            spill_every: None,
            rereads_sum: false,
            separate_bias: false,
            activation: None,
            separate_activation: false,
            out: DType::Bf16,
        }
    }
}

impl Recipe {
    /// The kernel of every family but `minimal`, before any activation.
    pub fn blocked(
        compute: ComputeConfig,
        [k_tiles, k_block]: [usize; 2],
        fused_bias: bool,
        out: DType,
    ) -> Self {
        let blocks = k_tiles.div_ceil(k_block.max(1));
        let packer_sums = compute.packer_l1_acc && blocks > 1;
        let order = match (packer_sums, fused_bias, blocks) {
            (true, true, _) => Order::Packed { k_block },
            (true, false, 3..) => Order::PackedThenReloaded { k_block },
            _ => Order::Straight,
        };
        let spills = !packer_sums && !compute.fp32_acc && matches!(out, DType::Bfp8 | DType::Bfp4);
        Self { spill_every: spills.then_some(k_block), out, ..Self::summing(compute, order) }
    }

    /// The kernel of `minimal_matmul`, before any activation.
    pub fn minimal(
        compute: ComputeConfig,
        [k_tiles, k_block]: [usize; 2],
        [n_per_core, n_block]: [usize; 2],
        out: DType,
    ) -> Self {
        let order = match (k_block < k_tiles, n_block < n_per_core) {
            (true, true) => Order::Snake { k_block, n_block, n_per_core },
            (true, false) => Order::Packed { k_block },
            (false, _) => Order::Straight,
        };
        Self { rereads_sum: compute.fp32_acc, out, ..Self::summing(compute, order) }
    }

    fn summing(ComputeConfig { fidelity, fp32_acc, .. }: ComputeConfig, order: Order) -> Self {
        Arithmetic { fidelity, fp32_acc, order }.into()
    }
}

/// How the products are summed. It decides all the bits of a bf16 result with no activation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arithmetic {
    pub fidelity: Fidelity,
    pub fp32_acc: bool,
    pub order: Order,
}

/// The order in which K is summed. A block is `k_block` tiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Order {
    /// All in the accumulator. Parking it in L1 between blocks loses nothing, so their size is moot.
    Straight,
    /// Each block starts from zero and the packer adds it to the total in L1.
    Packed { k_block: usize },
    /// The same, except that the last block continues from the total.
    PackedThenReloaded { k_block: usize },
    /// As `Packed`, but a core takes the blocks backwards for every second `n_block` of its columns.
    Snake { k_block: usize, n_block: usize, n_per_core: usize },
}

impl Arithmetic {
    /// The K blocks of one tile column, in the order they are summed.
    pub(super) fn blocks(&self, k_tiles: usize, tile_column: usize) -> Vec<Range<usize>> {
        let (k_block, backwards) = match self.order {
            Order::Straight => (k_tiles, false),
            Order::Packed { k_block } | Order::PackedThenReloaded { k_block } => (k_block, false),
            Order::Snake { k_block, n_block, n_per_core } => {
                (k_block, tile_column % n_per_core / n_block % 2 == 1)
            }
        };
        let blocks = (0..k_tiles).step_by(k_block).map(|start| start..k_tiles.min(start + k_block));
        if backwards { blocks.rev().collect() } else { blocks.collect() }
    }
}
