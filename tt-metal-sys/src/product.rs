//! Matrix products.

use std::ptr::null_mut;

use crate::config::Config;
use crate::error::handle;
use crate::ops::{op, optional};
use crate::{
    ComputeConfig, CoreGrid, DType, Error, Format, FusedActivation, Memory, MemoryConfig,
    ProgramConfig, Result, Tensor, ffi,
};

/// The settings of [`Tensor::matmul`] and [`Tensor::minimal_matmul`].
#[derive(Debug)]
pub struct Matmul {
    /// ttnn chooses when there is none.
    pub program: Option<ProgramConfig>,
    pub compute: ComputeConfig,
    pub dtype: DType,
    pub memory: Memory,
}

impl Matmul {
    fn configs(&self) -> [*mut ffi::ttm_config; 2] {
        [self.program.as_ref().map_or(null_mut(), |program| program.0.raw), self.compute.0.raw]
    }
}

/// The settings of [`Tensor::linear`] and [`Tensor::minimal_linear`].
///
/// ```no_run
/// # use tt_metal_sys::*;
/// # fn example(runtime: &Runtime, compute: ComputeConfig, a: &Tensor, w: &Tensor) -> Result<()> {
/// let mut settings = Linear::new(compute, Format::Bfloat8B);
/// settings.memory = Some(MemoryConfig::interleaved(runtime, Memory::L1)?);
/// let product = a.linear(w, None, &settings)?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Linear {
    pub compute: ComputeConfig,
    pub format: Format,
    /// ttnn chooses when there is none.
    pub program: Option<ProgramConfig>,
    pub memory: Option<MemoryConfig>,
    /// [`Tensor::linear`] fuses this only with a `core_grid`, and otherwise runs it afterwards.
    /// A program config fuses its own.
    pub activation: Option<FusedActivation>,
    pub core_grid: Option<CoreGrid>,
}

impl Linear {
    pub fn new(compute: ComputeConfig, format: Format) -> Self {
        Self { compute, format, program: None, memory: None, activation: None, core_grid: None }
    }

    fn configs(&self) -> [*mut ffi::ttm_config; 5] {
        [
            Config::raw_or_null(self.program.as_ref().map(|program| &program.0)),
            self.compute.0.raw,
            FusedActivation::raw(self.activation.as_ref()),
            Config::raw_or_null(self.core_grid.as_ref().map(|grid| &grid.0)),
            MemoryConfig::raw(self.memory.as_ref()),
        ]
    }
}

impl Tensor {
    /// `ttnn.matmul`, or `ttnn.linear` with a bias.
    pub fn matmul(&self, w: &Self, bias: Option<&Self>, settings: &Matmul) -> Result<Self> {
        let [program, compute] = settings.configs();
        let (dtype, memory) = (settings.dtype as _, settings.memory as _);
        op!(self, ttm_matmul, w.raw, optional(bias), program, compute, dtype, memory)
    }

    pub fn minimal_matmul(&self, w: &Self, bias: Option<&Self>, settings: &Matmul) -> Result<Self> {
        let [program, compute] = settings.configs();
        let (dtype, memory) = (settings.dtype as _, settings.memory as _);
        op!(self, ttm_minimal_matmul, w.raw, optional(bias), program, compute, dtype, memory)
    }

    /// As [`Tensor::matmul`], with more settings.
    pub fn linear(&self, w: &Self, bias: Option<&Self>, settings: &Linear) -> Result<Self> {
        let [program, compute, activation, grid, memory] = settings.configs();
        let (bias, format) = (optional(bias), settings.format as _);
        op!(self, ttm_linear, w.raw, bias, program, compute, activation, grid, format, memory)
    }

    /// As [`Tensor::minimal_matmul`], with more settings. Its grid is in its program config.
    pub fn minimal_linear(&self, w: &Self, bias: Option<&Self>, settings: &Linear) -> Result<Self> {
        if settings.core_grid.is_some() {
            return Err(Error::misuse("minimal_matmul takes no core grid"));
        }
        let [program, compute, activation, _, memory] = settings.configs();
        let (bias, format) = (optional(bias), settings.format as _);
        op!(self, ttm_minimal_linear, w.raw, bias, program, compute, activation, format, memory)
    }
}
