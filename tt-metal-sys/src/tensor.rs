//! Tensors on the device.

use crate::config::Config;
use crate::error::{check, handle};
use crate::{DType, Device, Error, Format, Memory, MemoryConfig, Result, ffi};

/// A tensor in tiles. Its buffer is released with the last tensor that shares it.
#[derive(Debug)]
pub struct Tensor {
    pub(crate) raw: *mut ffi::ttm_tensor,
    pub(crate) device: Device,
}

pub(crate) fn dims(sizes: &[usize]) -> Result<ffi::ttm_dims> {
    let too_large = || Error::misuse(format!("{sizes:?} has too many or too large dimensions"));
    let mut dims = ffi::ttm_dims::default();
    for (axis, &size) in sizes.iter().enumerate() {
        *dims.at.get_mut(axis).ok_or_else(too_large)? = size.try_into().map_err(|_| too_large())?;
        dims.rank += 1;
    }
    Ok(dims)
}

impl Tensor {
    /// Converts row-major `values` on the host and copies them to the device. Padding is zero.
    pub fn upload(
        device: &Device,
        values: &[f32],
        shape: &[usize],
        dtype: DType,
        memory: Memory,
    ) -> Result<Self> {
        let memory = MemoryConfig::interleaved(device.runtime(), memory)?;
        Self::upload_into(device, values, shape, dtype.into(), &memory)
    }

    /// As [`Tensor::upload`], into a memory config. A sharded one must have its [`crate::Shard`].
    pub fn upload_into(
        device: &Device,
        values: &[f32],
        shape: &[usize],
        format: Format,
        memory: &MemoryConfig,
    ) -> Result<Self> {
        let shape = dims(shape)?;
        let (start, count, format, memory) =
            (values.as_ptr(), values.len(), format as _, memory.0.raw);
        // SAFETY: the device is open, and `count` values can be read from `start`.
        let raw = handle(|result| unsafe {
            ffi::ttm_tensor_upload_into(device.raw(), start, count, &shape, format, memory, result)
        })?;
        Ok(Self { raw, device: device.clone() })
    }

    /// The values in row-major order, without padding.
    pub fn download(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.shape()?.iter().product()];
        // SAFETY: the tensor is live, and `values` has room for the count that is passed.
        check(unsafe { ffi::ttm_tensor_download(self.raw, values.as_mut_ptr(), values.len()) })?;
        Ok(values)
    }

    /// Overwrites every element, in place and from the host.
    pub fn fill(&self, value: f32) -> Result<()> {
        // SAFETY: the tensor is live.
        check(unsafe { ffi::ttm_tensor_fill(self.raw, value) })
    }

    pub fn shape(&self) -> Result<Vec<usize>> {
        let mut dims = ffi::ttm_dims::default();
        // SAFETY: the tensor is live, and `dims` is valid for the call.
        check(unsafe { ffi::ttm_tensor_shape(self.raw, &mut dims) })?;
        Ok(dims.at.iter().take(dims.rank as usize).map(|&size| size as usize).collect())
    }

    pub fn format(&self) -> Result<Format> {
        let mut format = 0;
        // SAFETY: the tensor is live, and `format` is valid for the call.
        check(unsafe { ffi::ttm_tensor_format(self.raw, &mut format) })?;
        // The header numbers the formats from 0.
        Ok([Format::Bfloat16, Format::Bfloat8B, Format::Bfloat4B, Format::Float32][format as usize])
    }

    /// Where the tensor lives, with any shards that ttnn chose.
    pub fn memory_config(&self) -> Result<MemoryConfig> {
        // SAFETY: the tensor is live, and `result` is valid for the call.
        let create = |result| unsafe { ffi::ttm_tensor_memory(self.raw, result) };
        Config::new(self.device.runtime(), create).map(MemoryConfig)
    }

    /// Where the buffer starts. An operation that moves nothing may share its input's buffer.
    pub fn address(&self) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the tensor is live, and `address` is valid for the call.
        check(unsafe { ffi::ttm_tensor_address(self.raw, &mut address) })?;
        Ok(address)
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { ffi::ttm_tensor_free(self.raw) }
    }
}
