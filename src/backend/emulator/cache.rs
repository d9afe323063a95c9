//! What the emulator keeps while operands live: their device form, and the results made from them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use crate::graph::{Operand, WeakOperand};
use crate::hardware::DType;
use crate::ops::Held;
use crate::tensix::formats;

/// Results are kept up to this many values in all (256 MiB).
const MAX_KEPT_VALUES: usize = 64 << 20;

/// The ids of a step's operands, and its operation's arithmetic key.
pub(super) type ResultKey = (Vec<u64>, u64);

#[derive(Default)]
pub(super) struct Cache {
    uploads: HashMap<u64, (WeakOperand, Held)>,
    results: HashMap<ResultKey, Vec<Held>>,
}

impl Cache {
    pub fn forget_dropped(&mut self) {
        self.uploads.retain(|_, (operand, _)| operand.is_live());
        self.results.retain(|(ids, _), _| ids.iter().all(|id| self.uploads.contains_key(id)));
    }

    pub fn upload(&mut self, operand: &Operand) -> Held {
        let convert = || {
            let host = operand.tensor();
            let tensor = match operand.dtype() {
                DType::Fp32 => Arc::clone(host),
                // Checkpoints are mostly bf16 already, and then need no second copy.
                DType::Bf16 if host.is_bf16() => Arc::clone(host),
                dtype => formats::upload(host, dtype).into(),
            };
            Held { tensor, tile_columns: operand.tile_columns().map(Vec::from) }
        };
        self.uploads
            .entry(operand.id())
            .or_insert_with(|| (operand.downgrade(), convert()))
            .1
            .clone()
    }

    /// Many configs are numerically one case, which is computed once.
    pub fn results(
        &mut self,
        key: Option<ResultKey>,
        compute: impl FnOnce() -> Result<Vec<Held>>,
    ) -> Result<Vec<Held>> {
        let Some(key) = key else { return compute() };
        if let Some(known) = self.results.get(&key) {
            return Ok(known.clone());
        }
        let kept: usize = self.results.values().flatten().map(|kept| kept.data().len()).sum();
        if kept > MAX_KEPT_VALUES {
            self.results.clear();
        }
        Ok(self.results.entry(key).or_insert(compute()?).clone())
    }
}
