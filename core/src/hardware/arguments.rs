//! The vocabulary as arguments of ttnn's calls.

use tt_metal_sys::{self as tt, Argument, Call};

use super::{Activation, ComputeConfig, DType, Grid, Memory, Placement, ShardSpec, Spec, TILE};

pub fn core_coord([x, y]: Grid) -> Call {
    Call::new("CoreCoord").arg(x).arg(y)
}

pub fn layout(row_major: bool) -> Argument {
    Argument::member(if row_major { "ROW_MAJOR_LAYOUT" } else { "TILE_LAYOUT" })
}

pub fn sdpa_config(grid: Grid, [q_chunk, k_chunk]: [usize; 2], exp_approx_mode: bool) -> Call {
    Call::new("SDPAProgramConfig")
        .with("compute_with_storage_grid_size", core_coord(grid))
        .with("q_chunk_size", q_chunk)
        .with("k_chunk_size", k_chunk)
        .with("exp_approx_mode", exp_approx_mode)
}

impl ShardSpec {
    /// The program config of this `class` for a norm or a softmax on these shards.
    pub fn program_config(self, class: &str, subblock_w: usize) -> Call {
        Call::new(class)
            .with("compute_with_storage_grid_size", core_coord(self.grid))
            .with("subblock_w", subblock_w)
            .with("block_h", self.shape[0])
            .with("block_w", self.shape[1])
    }
}

impl Spec {
    /// The dtype, the layout and the memory config that it is uploaded in.
    pub fn ttnn_form(&self) -> [Argument; 3] {
        [self.format.into(), layout(self.row_major), self.memory.into()]
    }
}

impl From<DType> for Argument {
    fn from(dtype: DType) -> Self {
        Self::member(dtype.ttnn_name())
    }
}

/// Every field is given, since ttnn's defaults vary with the call. Blackhole shares Wormhole's class.
impl From<ComputeConfig> for Argument {
    fn from(compute: ComputeConfig) -> Self {
        Call::new("WormholeComputeKernelConfig")
            .with("math_fidelity", Self::member(format!("MathFidelity.{}", compute.fidelity)))
            .with("math_approx_mode", compute.math_approx_mode)
            .with("fp32_dest_acc_en", compute.fp32_acc)
            .with("packer_l1_acc", compute.packer_l1_acc)
            .into()
    }
}

/// The form in which another operation applies it.
impl From<Activation> for Argument {
    fn from(function: Activation) -> Self {
        let (name, parameters) = function.ttnn_unary();
        let call = Call::new("UnaryWithParam").arg(Self::member(format!("UnaryOpType.{name}")));
        parameters.iter().fold(call, |call, &parameter| call.arg(parameter)).into()
    }
}

impl From<Memory> for Argument {
    fn from(Memory { placement, shard }: Memory) -> Self {
        let buffer = if placement.is_in_l1() { tt::Memory::L1 } else { tt::Memory::Dram };
        let sharding = match placement {
            Placement::Dram | Placement::L1 => return buffer.interleaved(),
            Placement::L1WidthSharded | Placement::DramWidthSharded => tt::Sharding::Width,
            Placement::L1HeightSharded => tt::Sharding::Height,
            Placement::L1BlockSharded => tt::Sharding::Block,
        };
        // A size beyond 32 bits stays too large, and so is refused by ttnn.
        let narrow = |size: usize| size.try_into().unwrap_or(u32::MAX);
        let shard = shard.map(|shard| {
            let ([x, y], col_major) = (shard.grid.map(narrow), shard.col_major);
            let shape = shard.shape.map(|tiles| narrow(tiles.saturating_mul(TILE)));
            tt::Shard { grid: tt::Xy { x, y }, shape, col_major }
        });
        buffer.sharded(sharding, shard).into()
    }
}
