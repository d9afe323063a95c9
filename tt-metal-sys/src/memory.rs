//! Where a tensor lives.

use std::ptr;

use crate::config::Config;
use crate::error::{check, copy_text};
use crate::{Memory, Result, Runtime, Xy, ffi};

/// Which way a tensor is cut into shards. [`MemoryConfig`] has an example.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Sharding {
    Width = ffi::TTM_WIDTH_SHARDED,
    Height = ffi::TTM_HEIGHT_SHARDED,
    Block = ffi::TTM_BLOCK_SHARDED,
}

/// ttnn's shard spec.
///
/// ```
/// # use tt_metal_sys::{Shard, Xy};
/// let mut shard = Shard::new(Xy { x: 4, y: 2 }, [64, 128]);
/// shard.col_major = true;
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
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
pub struct MemoryConfig(pub(crate) Config);

impl MemoryConfig {
    pub fn interleaved(runtime: &Runtime, memory: Memory) -> Result<Self> {
        // SAFETY: the pointer is valid for the call.
        let create = |result| unsafe { ffi::ttm_config_interleaved(memory as _, result) };
        Config::new(runtime, create).map(Self)
    }

    /// Without a `shard`, the operation that makes the tensor chooses one.
    pub fn sharded(
        runtime: &Runtime,
        memory: Memory,
        sharding: Sharding,
        shard: Option<Shard>,
    ) -> Result<Self> {
        let grid = shard.as_ref().map_or(ptr::null(), |shard| &shard.grid);
        let ([height, width], col_major) =
            shard.map(|shard| (shard.shape, shard.col_major)).unwrap_or_default();
        // SAFETY: each pointer is valid for the call, or null where the header allows it.
        let create = |result| unsafe {
            ffi::ttm_config_sharded(
                memory as _,
                sharding as _,
                grid,
                height,
                width,
                col_major,
                result,
            )
        };
        Config::new(runtime, create).map(Self)
    }

    /// The config as ttnn prints it.
    pub fn describe(&self) -> Result<String> {
        let mut text = [0; 4096];
        // SAFETY: the config is live, and `text` has the room that is passed.
        check(unsafe { ffi::ttm_config_describe(self.0.raw, text.as_mut_ptr(), text.len()) })?;
        // SAFETY: the API ends the text with a zero.
        Ok(unsafe { copy_text(text.as_ptr()) })
    }

    pub(crate) fn raw(memory: Option<&Self>) -> *mut ffi::ttm_config {
        Config::raw_or_null(memory.map(|memory| &memory.0))
    }
}
