//! Typed forms of the most common formats and configs. Any other is a [`Call`] of its constructor.

use crate::{Argument, Call, Object, Result, Runtime};

/// `Format` is another name for this.
///
/// ```
/// # use tt_metal_sys::{DType, Format};
/// assert_eq!(Format::from(DType::Bfloat8B), Format::Bfloat8B);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DType {
    Bfloat16,
    Bfloat8B,
    Bfloat4B,
    Float32,
}

impl From<DType> for Argument {
    fn from(dtype: DType) -> Self {
        Self::member(["bfloat16", "bfloat8_b", "bfloat4_b", "float32"][dtype as usize])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Relu,
    Silu,
    Gelu,
    GeluApprox,
    GeluTanh,
}

impl Activation {
    /// The call that applies it to the first input.
    pub fn call(self) -> Call {
        let variant = match self {
            Self::Relu => return Call::on("relu", 1),
            Self::Silu => return Call::on("silu", 1),
            Self::Gelu => "GeluVariant.Accurate",
            Self::GeluApprox => "GeluVariant.FastLut",
            Self::GeluTanh => "GeluVariant.Tanh",
        };
        Call::on("gelu", 1).with("variant", Argument::member(variant))
    }

    /// The form in which another operation applies it.
    pub fn fused(self) -> Call {
        let name = ["RELU", "SILU", "GELU", "GELU", "GELU_TANH"][self as usize];
        let call = Call::new("UnaryWithParam").arg(Argument::member(format!("UnaryOpType.{name}")));
        if name == "GELU" { call.arg(f64::from(self == Self::GeluApprox)) } else { call }
    }
}

/// A core's column and row, or the size of a grid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Xy {
    pub x: u32,
    pub y: u32,
}

impl From<Xy> for Argument {
    fn from(Xy { x, y }: Xy) -> Self {
        Call::new("CoreCoord").arg(x).arg(y).into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Dram,
    L1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharding {
    Width,
    Height,
    Block,
}

/// ttnn's shard spec.
///
/// ```
/// # use tt_metal_sys::{Shard, Xy};
/// let mut shard = Shard::new(Xy { x: 4, y: 2 }, [64, 128]);
/// shard.col_major = true;
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shard {
    /// The cores or DRAM banks, counted from the first.
    pub grid: Xy,
    /// One shard's height and width, in elements.
    pub shape: [u32; 2],
    pub col_major: bool,
}

impl Shard {
    pub fn new(grid: Xy, shape: [u32; 2]) -> Self {
        Self { grid, shape, col_major: false }
    }
}

impl Memory {
    fn name(self) -> &'static str {
        ["DRAM", "L1"][self as usize]
    }

    pub fn interleaved(self) -> Argument {
        Argument::member(format!("{}_MEMORY_CONFIG", self.name()))
    }

    /// Without a `shard`, the operation that makes the tensor chooses one.
    pub fn sharded(self, sharding: Sharding, shard: Option<Shard>) -> Call {
        let layout = ["WIDTH", "HEIGHT", "BLOCK"][sharding as usize];
        let config = Call::new("MemoryConfig")
            .arg(Argument::member(format!("TensorMemoryLayout.{layout}_SHARDED")))
            .arg(Argument::member(format!("BufferType.{}", self.name())));
        let Some(Shard { grid, shape, col_major }) = shard else { return config };
        let last = Call::new("CoreCoord").arg(i64::from(grid.x) - 1).arg(i64::from(grid.y) - 1);
        let range = Call::new("CoreRange").arg(Xy { x: 0, y: 0 }).arg(last);
        let order = ["ShardOrientation.ROW_MAJOR", "ShardOrientation.COL_MAJOR"];
        let spec = Call::new("ShardSpec").arg(Call::new("CoreRangeSet").arg([range])).arg(shape);
        config.arg(spec.arg(Argument::member(order[usize::from(col_major)])))
    }
}

/// A placement in DRAM or L1, interleaved or in shards.
///
/// ```no_run
/// # use tt_metal_sys::*;
/// # fn example(runtime: &Runtime, x: &Tensor) -> Result<()> {
/// let shard = Shard::new(Xy { x: 8, y: 1 }, [32, 256]);
/// let memory = MemoryConfig::sharded(runtime, Memory::L1, Sharding::Width, Some(shard))?;
/// let moved = x.to_memory_config(&memory)?;
/// println!("{}", moved.memory_config()?.describe()?);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct MemoryConfig(pub Object);

impl MemoryConfig {
    pub fn interleaved(runtime: &Runtime, memory: Memory) -> Result<Self> {
        Object::find(runtime, None, &format!("{}_MEMORY_CONFIG", memory.name())).map(Self)
    }

    pub fn sharded(
        runtime: &Runtime,
        memory: Memory,
        sharding: Sharding,
        shard: Option<Shard>,
    ) -> Result<Self> {
        runtime.call(&memory.sharded(sharding, shard), &[]).map(Self)
    }

    pub fn describe(&self) -> Result<String> {
        self.0.describe()
    }
}

/// What `WormholeComputeKernelConfig` returns. Blackhole shares that class.
#[derive(Debug)]
pub struct ComputeConfig(pub Object);

/// An activation for a matmul to apply to its result.
///
/// ```no_run
/// # use tt_metal_sys::*;
/// # fn example(runtime: &Runtime, blocks: &Mcast) -> Result<()> {
/// let gelu = FusedActivation::new(runtime, Activation::GeluTanh)?;
/// let program = ProgramConfig::mcast2d_fused(runtime, blocks, false, Some(&gelu))?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct FusedActivation(pub Object);

impl FusedActivation {
    pub fn new(runtime: &Runtime, activation: Activation) -> Result<Self> {
        runtime.call(&activation.fused(), &[]).map(Self)
    }
}

/// The cores for which ttnn chooses a matmul's program.
#[derive(Debug)]
pub struct CoreGrid(pub Object);

impl CoreGrid {
    pub fn new(runtime: &Runtime, Xy { x, y }: Xy) -> Result<Self> {
        runtime.call(&Call::new("CoreGrid").with("x", x).with("y", y), &[]).map(Self)
    }
}

/// The blocking of a multicast matmul, in tiles.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Mcast {
    pub grid: Xy,
    pub in0_block_w: u32,
    pub out_subblock_h: u32,
    pub out_subblock_w: u32,
    pub out_block_h: u32,
    pub out_block_w: u32,
    pub per_core_m: u32,
    pub per_core_n: u32,
    pub fuse_batch: bool,
}

/// How an operation is cut into blocks and spread over the cores.
#[derive(Debug)]
pub struct ProgramConfig(pub Object);

impl ProgramConfig {
    pub fn mcast2d_fused(
        runtime: &Runtime,
        blocks: &Mcast,
        transpose_mcast: bool,
        activation: Option<&FusedActivation>,
    ) -> Result<Self> {
        let call = Call::new("MatmulMultiCoreReuseMultiCastProgramConfig")
            .with("compute_with_storage_grid_size", blocks.grid)
            .with("in0_block_w", blocks.in0_block_w)
            .with("out_subblock_h", blocks.out_subblock_h)
            .with("out_subblock_w", blocks.out_subblock_w)
            .with("out_block_h", blocks.out_block_h)
            .with("out_block_w", blocks.out_block_w)
            .with("per_core_M", blocks.per_core_m)
            .with("per_core_N", blocks.per_core_n)
            .with("transpose_mcast", transpose_mcast)
            .with("fuse_batch", blocks.fuse_batch)
            .with("fused_activation", Argument::Input(0));
        runtime.call(&call, activation.map(|fused| &fused.0).as_slice()).map(Self)
    }
}
