//! Operations. Each queues one call of ttnn and returns a new tensor.

use std::ptr::null_mut;

use crate::error::{check, handle};
use crate::tensor::dims;
use crate::{ComputeConfig, DType, Error, Memory, ProgramConfig, Result, Tensor, ffi};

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

fn optional(tensor: Option<&Tensor>) -> *mut ffi::ttm_tensor {
    tensor.map_or(null_mut(), |tensor| tensor.raw)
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

impl Tensor {
    fn sibling(&self, raw: *mut ffi::ttm_tensor) -> Self {
        Self { raw, device: self.device.clone() }
    }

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

    pub fn layer_norm(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f32,
        compute: &ComputeConfig,
    ) -> Result<Self> {
        op!(self, ttm_layer_norm, optional(weight), optional(bias), epsilon, compute.0.raw)
    }

    pub fn add(&self, other: &Self) -> Result<Self> {
        op!(self, ttm_add, other.raw)
    }

    pub fn gelu_tanh(&self) -> Result<Self> {
        op!(self, ttm_gelu_tanh)
    }

    pub fn typecast(&self, dtype: DType) -> Result<Self> {
        op!(self, ttm_typecast, dtype as _)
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
        let mut raws = [null_mut(); 3];
        // SAFETY: the tensor is live, and `raws` has room for three handles.
        check(unsafe { ffi::ttm_create_qkv_heads(self.raw, heads, raws.as_mut_ptr()) })?;
        Ok(raws.map(|raw| self.sibling(raw)))
    }

    /// `[batch, heads, seq, head_dim]` to `[batch, 1, seq, heads x head_dim]`.
    pub fn concat_heads(&self) -> Result<Self> {
        op!(self, ttm_concat_heads)
    }
}
