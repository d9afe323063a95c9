//! What the emulator keeps while operands live: their device form, and the products of them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use crate::backend::{Operand, WeakOperand};
use crate::hardware::DType;
use crate::tensix::formats;
use crate::tensix::matmul::Arithmetic;
use crate::tensor::{Tensor, round_to_bf16};

/// Products are kept up to this many values in all (256 MiB).
const MAX_PRODUCT_VALUES: usize = 64 << 20;

/// The ids of `a`, `w` and the bias, and how they are multiplied.
pub(super) type ProductKey = (Vec<u64>, Arithmetic);

#[derive(Default)]
pub(super) struct Cache {
    uploads: HashMap<u64, (WeakOperand, Arc<Tensor>)>,
    products: HashMap<ProductKey, Arc<Tensor>>,
}

impl Cache {
    pub fn forget_dropped(&mut self) {
        self.uploads.retain(|_, (operand, _)| operand.is_live());
        self.products.retain(|(ids, _), _| ids.iter().all(|id| self.uploads.contains_key(id)));
    }

    pub fn upload(&mut self, operand: &Operand) -> Arc<Tensor> {
        let convert = || {
            let host = operand.tensor();
            // Checkpoints are mostly bf16 already, and then need no second copy.
            let changed_bits = |values: &[f32]| {
                values.iter().fold(0, |bits, value| {
                    bits | (round_to_bf16(*value).to_bits() ^ value.to_bits())
                })
            };
            if operand.dtype() == DType::Bf16
                && host.data().par_chunks(1 << 14).all(|values| changed_bits(values) == 0)
            {
                return Arc::clone(host);
            }
            Arc::new(formats::upload(host, operand.dtype()))
        };
        Arc::clone(
            &self.uploads.entry(operand.id()).or_insert_with(|| (operand.downgrade(), convert())).1,
        )
    }

    /// Many configs are numerically one case; it is computed once.
    pub fn product(
        &mut self,
        key: ProductKey,
        compute: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Arc<Tensor>> {
        if let Some(known) = self.products.get(&key) {
            return Ok(Arc::clone(known));
        }
        let product = Arc::new(compute()?);
        if self.products.values().map(|kept| kept.data().len()).sum::<usize>() > MAX_PRODUCT_VALUES
        {
            self.products.clear();
        }
        self.products.insert(key, Arc::clone(&product));
        Ok(product)
    }
}
