//! Formats, and the configs that are made once and passed to many calls.

use crate::error::handle;
use crate::{Chunks, Mcast, Minimal, Result, Runtime, ffi};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum DType {
    Bfloat16 = ffi::TTM_BFLOAT16,
    Bfloat8B = ffi::TTM_BFLOAT8_B,
    Bfloat4B = ffi::TTM_BFLOAT4_B,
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
    fn new(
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

/// How an operation is cut into blocks and spread over the cores.
#[derive(Debug)]
pub struct ProgramConfig(pub(crate) Config);

impl ProgramConfig {
    pub fn mcast2d(runtime: &Runtime, blocks: &Mcast, transpose_mcast: bool) -> Result<Self> {
        // SAFETY: both pointers are valid for the call.
        let create = |result| unsafe { ffi::ttm_config_mcast2d(blocks, transpose_mcast, result) };
        Config::new(runtime, create).map(Self)
    }

    pub fn mcast1d(runtime: &Runtime, blocks: &Mcast, mcast_in0: bool) -> Result<Self> {
        // SAFETY: both pointers are valid for the call.
        let create = |result| unsafe { ffi::ttm_config_mcast1d(blocks, mcast_in0, result) };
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
