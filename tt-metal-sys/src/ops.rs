//! Operations. Each queues one call of ttnn and returns a new tensor. Where one takes a
//! `memory`, that places the result, and `None` leaves it to ttnn.

use std::ptr::{null, null_mut};

use crate::error::{check, handle};
use crate::tensor::dims;
use crate::{
    Activation, ComputeConfig, DType, Error, Format, Memory, MemoryConfig, ProgramConfig, Result,
    Tensor, ffi,
};

/// The settings of [`Tensor::attention`].
///
/// ```no_run
/// # use tt_metal_sys::*;
/// # fn example(chunks: ProgramConfig, compute: ComputeConfig, [q, k, v]: [&Tensor; 3]) -> Result<()> {
/// let mut settings = Attention::new(0.125, chunks, compute);
/// settings.is_causal = true;
/// let heads = q.attention([k, v], None, &settings)?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Attention {
    pub scale: f32,
    pub program: ProgramConfig,
    pub compute: ComputeConfig,
    pub is_causal: bool,
    pub memory: Option<MemoryConfig>,
}

impl Attention {
    pub fn new(scale: f32, program: ProgramConfig, compute: ComputeConfig) -> Self {
        Self { scale, program, compute, is_causal: false, memory: None }
    }
}

pub(crate) fn optional(tensor: Option<&Tensor>) -> *mut ffi::ttm_tensor {
    tensor.map_or(null_mut(), |tensor| tensor.raw)
}

fn pointer<T>(value: &Option<T>) -> *const T {
    value.as_ref().map_or(null(), |value| value)
}

/// Calls `function` with the tensor's handle, the other arguments and a place for the result.
macro_rules! op {
    ($tensor:expr, $function:ident $(, $argument:expr)*) => {
        // SAFETY: each handle comes from a live wrapper, or is null where the header allows it, and
        // each other pointer from a reference.
        handle(|result| unsafe { ffi::$function($tensor.raw, $($argument,)* result) })
            .map(|raw| $tensor.sibling(raw))
    };
}
pub(crate) use op;

impl Tensor {
    pub(crate) fn sibling(&self, raw: *mut ffi::ttm_tensor) -> Self {
        Self { raw, device: self.device.clone() }
    }

    /// Non-causal attention of these queries, over `[batch, heads, seq, head_dim]`.
    pub fn sdpa(
        &self,
        [k, v]: [&Self; 2],
        mask: Option<&Self>,
        scale: f32,
        program: &ProgramConfig,
        compute: &ComputeConfig,
        memory: Memory,
    ) -> Result<Self> {
        let (program, compute) = (program.0.raw, compute.0.raw);
        op!(self, ttm_sdpa, k.raw, v.raw, optional(mask), scale, program, compute, memory as _)
    }

    /// As [`Tensor::sdpa`], with more settings. `k` and `v` may have fewer heads than the queries.
    pub fn attention(
        &self,
        [k, v]: [&Self; 2],
        mask: Option<&Self>,
        settings: &Attention,
    ) -> Result<Self> {
        let &Attention { scale, is_causal, .. } = settings;
        let (program, compute) = (settings.program.0.raw, settings.compute.0.raw);
        let (mask, memory) = (optional(mask), MemoryConfig::raw(settings.memory.as_ref()));
        op!(self, ttm_attention, k.raw, v.raw, mask, is_causal, scale, program, compute, memory)
    }

    pub fn layer_norm(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f32,
        compute: &ComputeConfig,
    ) -> Result<Self> {
        self.layer_norm_into(weight, bias, epsilon, compute, None)
    }

    pub fn layer_norm_into(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f32,
        compute: &ComputeConfig,
        memory: Option<&MemoryConfig>,
    ) -> Result<Self> {
        let (weight, bias, memory) = (optional(weight), optional(bias), MemoryConfig::raw(memory));
        op!(self, ttm_layer_norm_into, weight, bias, epsilon, compute.0.raw, memory)
    }

    pub fn rms_norm(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f32,
        compute: &ComputeConfig,
        memory: Option<&MemoryConfig>,
    ) -> Result<Self> {
        let (weight, bias, memory) = (optional(weight), optional(bias), MemoryConfig::raw(memory));
        op!(self, ttm_rms_norm, weight, bias, epsilon, compute.0.raw, memory)
    }

    /// Rotates the halves of each head by `cos` and `sin`, of `[1, 1, seq, head_dim]`.
    pub fn rotary_embedding(
        &self,
        [cos, sin]: [&Self; 2],
        compute: &ComputeConfig,
        memory: Option<&MemoryConfig>,
    ) -> Result<Self> {
        op!(self, ttm_rotary_embedding, cos.raw, sin.raw, compute.0.raw, MemoryConfig::raw(memory))
    }

    pub fn add(&self, other: &Self) -> Result<Self> {
        self.add_into(other, None, None)
    }

    pub fn add_into(
        &self,
        other: &Self,
        format: Option<Format>,
        memory: Option<&MemoryConfig>,
    ) -> Result<Self> {
        let format = format.map(|format| format as _);
        op!(self, ttm_add_into, other.raw, pointer(&format), MemoryConfig::raw(memory))
    }

    pub fn mul(
        &self,
        other: &Self,
        format: Option<Format>,
        memory: Option<&MemoryConfig>,
    ) -> Result<Self> {
        let format = format.map(|format| format as _);
        op!(self, ttm_mul, other.raw, pointer(&format), MemoryConfig::raw(memory))
    }

    pub fn gelu_tanh(&self) -> Result<Self> {
        self.activate(Activation::GeluTanh, None)
    }

    pub fn activate(&self, activation: Activation, memory: Option<&MemoryConfig>) -> Result<Self> {
        op!(self, ttm_activate, activation as _, MemoryConfig::raw(memory))
    }

    pub fn typecast(&self, dtype: DType) -> Result<Self> {
        self.typecast_into(dtype.into(), None)
    }

    pub fn typecast_into(&self, format: Format, memory: Option<&MemoryConfig>) -> Result<Self> {
        op!(self, ttm_typecast_into, format as _, MemoryConfig::raw(memory))
    }

    /// The result shares this tensor's buffer if that is already in place.
    pub fn to_memory_config(&self, memory: &MemoryConfig) -> Result<Self> {
        op!(self, ttm_to_memory_config, memory.0.raw)
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let shape = dims(shape)?;
        op!(self, ttm_reshape, &shape)
    }

    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        let order = dims(order)?;
        op!(self, ttm_permute, &order)
    }

    pub fn slice(&self, start: &[usize], end: &[usize]) -> Result<Self> {
        let (start, end) = (dims(start)?, dims(end)?);
        op!(self, ttm_slice, &start, &end)
    }

    pub fn concat(parts: &[&Self], axis: u32) -> Result<Self> {
        let first = parts.first().ok_or_else(|| Error::misuse("there is nothing to join"))?;
        let raws: Vec<_> = parts.iter().map(|part| part.raw).collect();
        // SAFETY: `raws` holds as many live handles as is passed.
        let raw =
            handle(|result| unsafe { ffi::ttm_concat(raws.as_ptr(), raws.len(), axis, result) })?;
        Ok(first.sibling(raw))
    }

    /// Splits `[batch, 1, seq, 3 x heads x head_dim]` into head-major q, k and v.
    pub fn create_qkv_heads(&self, heads: u32) -> Result<[Self; 3]> {
        self.create_qkv_heads_into(heads, heads, None)
    }

    /// Splits `[batch, 1, seq, (heads + 2 x kv_heads) x head_dim]` into head-major q, k and v.
    pub fn create_qkv_heads_into(
        &self,
        heads: u32,
        kv_heads: u32,
        memory: Option<&MemoryConfig>,
    ) -> Result<[Self; 3]> {
        let (mut raws, memory) = ([null_mut(); 3], MemoryConfig::raw(memory));
        // SAFETY: the tensor is live, and `raws` has room for three handles.
        check(unsafe {
            ffi::ttm_create_qkv_heads_into(self.raw, heads, kv_heads, memory, raws.as_mut_ptr())
        })?;
        Ok(raws.map(|raw| self.sibling(raw)))
    }

    /// `[batch, heads, seq, head_dim]` to `[batch, 1, seq, heads x head_dim]`.
    pub fn concat_heads(&self) -> Result<Self> {
        self.concat_heads_into(None)
    }

    pub fn concat_heads_into(&self, memory: Option<&MemoryConfig>) -> Result<Self> {
        op!(self, ttm_concat_heads_into, MemoryConfig::raw(memory))
    }
}
