//! Formats, and the configs that are made once and passed to many calls.

use std::ptr::null_mut;

use crate::error::handle;
use crate::{Chunks, Mcast, Minimal, Result, Runtime, Xy, ffi};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum DType {
    Bfloat16 = ffi::TTM_BFLOAT16,
    Bfloat8B = ffi::TTM_BFLOAT8_B,
    Bfloat4B = ffi::TTM_BFLOAT4_B,
}

/// Each [`DType`], and more.
///
/// ```
/// # use tt_metal_sys::{DType, Format};
/// assert_eq!(Format::from(DType::Bfloat8B), Format::Bfloat8B);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Format {
    Bfloat16 = ffi::TTM_FORMAT_BFLOAT16,
    Bfloat8B = ffi::TTM_FORMAT_BFLOAT8_B,
    Bfloat4B = ffi::TTM_FORMAT_BFLOAT4_B,
    Float32 = ffi::TTM_FORMAT_FLOAT32,
}

impl From<DType> for Format {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::Bfloat16 => Self::Bfloat16,
            DType::Bfloat8B => Self::Bfloat8B,
            DType::Bfloat4B => Self::Bfloat4B,
        }
    }
}

/// A function of each element.
///
/// ```no_run
/// # use tt_metal_sys::*;
/// # fn example(x: &Tensor) -> Result<()> {
/// let y = x.activate(Activation::Silu, None)?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Activation {
    Relu = ffi::TTM_RELU,
    Silu = ffi::TTM_SILU,
    Gelu = ffi::TTM_GELU,
    GeluApprox = ffi::TTM_GELU_APPROX,
    GeluTanh = ffi::TTM_GELU_TANH,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Memory {
    Dram = ffi::TTM_DRAM,
    L1 = ffi::TTM_L1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Fidelity {
    LoFi = ffi::TTM_LOFI,
    HiFi2 = ffi::TTM_HIFI2,
    HiFi3 = ffi::TTM_HIFI3,
    HiFi4 = ffi::TTM_HIFI4,
}

#[derive(Debug)]
pub(crate) struct Config {
    pub raw: *mut ffi::ttm_config,
    _runtime: Runtime,
}

impl Config {
    /// The handle, or null for none.
    pub fn raw_or_null(config: Option<&Self>) -> *mut ffi::ttm_config {
        config.map_or(null_mut(), |config| config.raw)
    }

    pub fn new(
        runtime: &Runtime,
        create: impl FnOnce(*mut *mut ffi::ttm_config) -> ffi::ttm_status,
    ) -> Result<Self> {
        Ok(Self { raw: handle(create)?, _runtime: runtime.clone() })
    }
}

impl Drop for Config {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { ffi::ttm_config_free(self.raw) }
    }
}

/// A compute kernel config. Every field is given, since ttnn's defaults vary with the call.
#[derive(Debug)]
pub struct ComputeConfig(pub(crate) Config);

impl ComputeConfig {
    pub fn new(
        runtime: &Runtime,
        fidelity: Fidelity,
        math_approx_mode: bool,
        fp32_dest_acc_en: bool,
        packer_l1_acc: bool,
    ) -> Result<Self> {
        let fidelity = fidelity as _;
        let fields =
            ffi::ttm_compute { fidelity, math_approx_mode, fp32_dest_acc_en, packer_l1_acc };
        // SAFETY: both pointers are valid for the call.
        Config::new(runtime, |result| unsafe { ffi::ttm_config_compute(&fields, result) }).map(Self)
    }
}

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
pub struct FusedActivation(Config);

impl FusedActivation {
    pub fn new(runtime: &Runtime, activation: Activation) -> Result<Self> {
        // SAFETY: the pointer is valid for the call.
        let create = |result| unsafe { ffi::ttm_config_activation(activation as _, result) };
        Config::new(runtime, create).map(Self)
    }

    pub(crate) fn raw(activation: Option<&Self>) -> *mut ffi::ttm_config {
        Config::raw_or_null(activation.map(|activation| &activation.0))
    }
}

/// The cores for which ttnn chooses a matmul's program.
///
/// ```no_run
/// # use tt_metal_sys::*;
/// # fn example(runtime: &Runtime, settings: &mut Linear) -> Result<()> {
/// settings.core_grid = Some(CoreGrid::new(runtime, Xy { x: 8, y: 8 })?);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct CoreGrid(pub(crate) Config);

impl CoreGrid {
    pub fn new(runtime: &Runtime, grid: Xy) -> Result<Self> {
        // SAFETY: the pointer is valid for the call.
        Config::new(runtime, |result| unsafe { ffi::ttm_config_core_grid(grid, result) }).map(Self)
    }
}

/// How an operation is cut into blocks and spread over the cores.
#[derive(Debug)]
pub struct ProgramConfig(pub(crate) Config);

impl ProgramConfig {
    pub fn mcast2d(runtime: &Runtime, blocks: &Mcast, transpose_mcast: bool) -> Result<Self> {
        Self::mcast2d_fused(runtime, blocks, transpose_mcast, None)
    }

    pub fn mcast1d(runtime: &Runtime, blocks: &Mcast, mcast_in0: bool) -> Result<Self> {
        Self::mcast1d_fused(runtime, blocks, mcast_in0, None)
    }

    pub fn mcast2d_fused(
        runtime: &Runtime,
        blocks: &Mcast,
        transpose_mcast: bool,
        activation: Option<&FusedActivation>,
    ) -> Result<Self> {
        let activation = FusedActivation::raw(activation);
        // SAFETY: each pointer is valid for the call, or null where the header allows it.
        let create = |result| unsafe {
            ffi::ttm_config_mcast2d_fused(blocks, transpose_mcast, activation, result)
        };
        Config::new(runtime, create).map(Self)
    }

    pub fn mcast1d_fused(
        runtime: &Runtime,
        blocks: &Mcast,
        mcast_in0: bool,
        activation: Option<&FusedActivation>,
    ) -> Result<Self> {
        let activation = FusedActivation::raw(activation);
        // SAFETY: each pointer is valid for the call, or null where the header allows it.
        let create = |result| unsafe {
            ffi::ttm_config_mcast1d_fused(blocks, mcast_in0, activation, result)
        };
        Config::new(runtime, create).map(Self)
    }

    /// The program for weights that are sharded across the DRAM banks. Sizes are in tiles.
    pub fn dram_sharded(
        runtime: &Runtime,
        in0_block_w: u32,
        [per_core_m, per_core_n]: [u32; 2],
        activation: Option<&FusedActivation>,
    ) -> Result<Self> {
        let activation = FusedActivation::raw(activation);
        // SAFETY: each pointer is valid for the call, or null where the header allows it.
        let create = |result| unsafe {
            ffi::ttm_config_dram_sharded(in0_block_w, per_core_m, per_core_n, activation, result)
        };
        Config::new(runtime, create).map(Self)
    }

    /// The program in which each core reads its own operands. Sizes are in tiles.
    pub fn reuse(
        runtime: &Runtime,
        grid: Xy,
        in0_block_w: u32,
        [subblock_h, subblock_w]: [u32; 2],
        [per_core_m, per_core_n]: [u32; 2],
    ) -> Result<Self> {
        // SAFETY: the pointer is valid for the call.
        let create = |result| unsafe {
            ffi::ttm_config_reuse(
                grid,
                in0_block_w,
                subblock_h,
                subblock_w,
                per_core_m,
                per_core_n,
                result,
            )
        };
        Config::new(runtime, create).map(Self)
    }

    pub fn minimal(runtime: &Runtime, blocks: &Minimal) -> Result<Self> {
        // SAFETY: both pointers are valid for the call.
        Config::new(runtime, |result| unsafe { ffi::ttm_config_minimal(blocks, result) }).map(Self)
    }

    pub fn sdpa(runtime: &Runtime, chunks: &Chunks) -> Result<Self> {
        // SAFETY: both pointers are valid for the call.
        Config::new(runtime, |result| unsafe { ffi::ttm_config_sdpa(chunks, result) }).map(Self)
    }
}
