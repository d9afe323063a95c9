//! What every operation says of itself.

use anyhow::{Result, bail};
use serde_json::Value;

use super::cost::{Regime, Work};
use super::{CacheUpdate, Call, Exact, Held, Inputs, Matrix, Roles, Signature};
use crate::hardware::{Card, Grid, Spec};
use crate::tensor::Tensor;

/// The kinds of tensor on which an operation is modelled, beside interleaved tiles of floats.
pub struct Takes {
    pub shards: bool,
    /// Row-major tensors.
    pub rows: bool,
    /// As inputs or as results. They are held as floats.
    pub integers: bool,
}

impl Takes {
    pub const PLAIN: Self = Self { shards: false, rows: false, integers: false };
    pub const ALL: Self = Self { shards: true, rows: true, integers: true };
}

/// One ttnn call. The methods after `outputs` may assume inputs that it has accepted.
pub trait Operation {
    /// ttnn's name for the call.
    fn name(&self) -> &'static str;

    /// The keys that ttnn fills in if a call on `x` leaves them out.
    fn defaults(_x: &Spec) -> Value
    where
        Self: Sized,
    {
        Value::Null
    }

    /// The names that vector files give its inputs.
    fn roles(&self) -> Roles {
        Roles::ONLY_X
    }

    /// The inputs of a typical call whose first is `x`.
    fn typical_inputs(&self, x: &Spec) -> Vec<Spec> {
        vec![x.clone(); self.roles().required.len()]
    }

    /// Turns standard normal `noise` into typical values of the input at `role`.
    fn typical_values(&self, _role: usize, noise: Tensor) -> Tensor {
        noise
    }

    fn takes(&self) -> Takes {
        Takes::PLAIN
    }

    /// What it returns for these inputs, or how they do not fit together.
    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>>;

    /// The call that a device makes and an export prints. It numbers its inputs by their roles.
    fn call(&self, types: &Signature, grid: Grid) -> Call;

    /// How many tensors that call returns. Any beyond its outputs are empty.
    fn returned_tensors(&self, types: &Signature) -> usize {
        types.outputs.len()
    }

    /// The role of the input that it overwrites, which is then its one result.
    fn in_place(&self) -> Option<usize> {
        None
    }

    /// Whether its result lies in an input's buffer, and so takes no room.
    fn shares_buffer(&self, _types: &Signature) -> bool {
        self.in_place().is_some()
    }

    /// The L1 address at which a core's circular buffers end, or why ttnn refuses the call.
    fn check(&self, types: &Signature, _grid: Grid) -> Result<u64, String> {
        types.streaming_buffers_end()
    }

    /// Whether `check` gives the very address, and not only an estimate for its verdict.
    fn knows_l1(&self, _types: &Signature) -> bool {
        true
    }

    /// Its predicted time, by default that of the cheapest function of one value. A call that makes no sense
    /// has none.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        Some(Work::elementwise(types, card.op_timing.function_cycles(), grid).us(card))
    }

    /// What measurements must cover for that time to hold. A call that runs no kernel has none.
    fn regime(&self, types: &Signature, _grid: Grid) -> Option<Regime> {
        Some(Regime::of(self.name(), types))
    }

    /// How the call lies outside the measurements that its time was fitted to.
    fn extrapolated(&self, types: &Signature, grid: Grid, card: &Card) -> Option<String> {
        self.regime(types, grid)?.gap(card)
    }

    /// How the call lies outside what was compared with the simulator.
    fn unverified(&self, _types: &Signature) -> Option<String> {
        None
    }

    /// The rows of its result that come from padding or that it leaves unwritten. `emulate` gives zeros
    /// there, and a device may hold anything.
    fn unknown_rows(&self, _types: &Signature, _inputs: &Inputs<Held>) -> Vec<usize> {
        Vec::new()
    }

    /// For a write to a cache, the rows that change. Those who own the cache then need not copy it.
    fn cache_update(&self, _: &Signature, _: &Inputs<Held>) -> Option<Result<CacheUpdate>> {
        None
    }

    /// The bits that the device returns.
    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, grid: Grid) -> Result<Vec<Tensor>>;

    /// A hash of the settings that decide its bits, if many settings share the same bits.
    fn arithmetic_key(&self) -> Option<u64> {
        None
    }

    /// The results in f64.
    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>>;

    /// Carries gradients from its outputs back to its first inputs. The rest are parameters.
    fn backward(
        &self,
        _types: &Signature,
        _inputs: &Inputs<Exact>,
        _at_outputs: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        bail!("gradients are not carried back through {}", self.name())
    }
}
