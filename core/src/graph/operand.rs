//! The tensors that a graph starts from.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use crate::hardware::{DType, Spec};
use crate::tensor::Tensor;

/// A host tensor and the format it takes on the device. A backend uploads it on first use and keeps
/// it resident until the last clone is dropped.
#[derive(Debug, Clone)]
pub struct Operand(Arc<Resident>);

#[derive(Debug)]
struct Resident {
    id: u64,
    tensor: Arc<Tensor>,
    dtype: DType,
    tile_columns: Option<Vec<usize>>,
}

/// Tells a backend when an operand's copy can be freed.
#[derive(Debug)]
pub struct WeakOperand(Weak<Resident>);

impl WeakOperand {
    pub fn is_live(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Operand {
    pub fn new(tensor: impl Into<Arc<Tensor>>, dtype: DType) -> Self {
        Self::sampled(tensor, dtype, None)
    }

    /// An operand that starts with these values, and has zeros for any that they lack.
    pub fn filling(spec: &Spec, mut values: Vec<f32>) -> anyhow::Result<Self> {
        values.resize(spec.values(), 0.0);
        Ok(Self::new(Tensor::new(spec.shape.clone(), values)?, spec.format))
    }

    /// Some tile columns of a weight, given where each stands in the whole. Only the emulator can
    /// stand a sample in for the whole.
    pub fn sampled(
        tensor: impl Into<Arc<Tensor>>,
        dtype: DType,
        tile_columns: Option<Vec<usize>>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Resident { id, tensor: tensor.into(), dtype, tile_columns }))
    }

    pub fn tile_columns(&self) -> Option<&[usize]> {
        self.0.tile_columns.as_deref()
    }

    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn tensor(&self) -> &Arc<Tensor> {
        &self.0.tensor
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn spec(&self) -> Spec {
        Spec::new(self.tensor().shape(), self.0.dtype)
    }

    /// Whether anything but one graph holds it, so that it may be used again.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn downgrade(&self) -> WeakOperand {
        WeakOperand(Arc::downgrade(&self.0))
    }
}
