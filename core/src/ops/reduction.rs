//! `ttnn.sum`, `ttnn.mean` and `ttnn.max` over any dimensions.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::binary::{position_in, spread};
use super::cost::{Jobs, Regime, Work, product_cycles};
use super::{Call, Exact, Held, Inputs, Matrix, Operation, Signature, Takes};
use crate::hardware::rule::require;
use crate::hardware::{Card, ComputeConfig, DType, Grid, Spec};
use crate::tensix::ops::{ReductionKernel, Statistic};
use crate::tensor::Tensor;

/// A reader waits for at most this many tiles at once.
const MOST_FETCHED: usize = 8;

pub type Sum = Reduction<{ Statistic::Sum as u8 }>;
pub type Average = Reduction<{ Statistic::Mean as u8 }>;
pub type Max = Reduction<{ Statistic::Max as u8 }>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reduction<const STATISTIC: u8> {
    /// A negative one counts from the end. None at all means every dimension.
    #[serde(default)]
    pub dims: Vec<isize>,
    #[serde(default)]
    pub keepdim: bool,
    /// Multiplies the result.
    #[serde(default)]
    pub scalar: Option<f64>,
    #[serde(default)]
    pub fast_and_approximate_mode: bool,
    #[serde(flatten)]
    pub compute: ComputeConfig,
}

impl<const STATISTIC: u8> Reduction<STATISTIC> {
    const STATISTIC: Statistic =
        [Statistic::Sum, Statistic::Mean, Statistic::Max][STATISTIC as usize];

    /// The reduced dimensions of `x`, in ascending order.
    pub fn axes(&self, x: &Spec) -> Vec<usize> {
        let rank = x.shape.len() as isize;
        let is_named = |axis| self.dims.contains(&axis) || self.dims.contains(&(axis - rank));
        (0..x.shape.len()).filter(|&axis| self.dims.is_empty() || is_named(axis as isize)).collect()
    }

    /// Whether rows or columns are reduced, and not only whole tiles.
    fn is_in_tiles(&self, x: &Spec) -> bool {
        self.axes(x).iter().any(|axis| axis + 2 >= x.shape.len())
    }

    /// The result as it is with `keepdim`.
    fn kept(&self, x: &Spec) -> Spec {
        let mut kept = x.clone();
        self.axes(x).into_iter().for_each(|axis| kept.shape[axis] = 1);
        kept
    }

    /// ttnn scales the values before it takes the largest, so a negative scalar turns them over.
    fn sign(&self) -> f64 {
        if Self::STATISTIC == Statistic::Max { self.scalar.unwrap_or(1.0).signum() } else { 1.0 }
    }

    /// What multiplies the sum or the largest value.
    fn factor(&self, types: &Signature) -> f64 {
        let count = types.inputs[0].values() / types.outputs[0].values();
        self.scalar.unwrap_or(1.0)
            / if Self::STATISTIC == Statistic::Mean { count as f64 } else { 1.0 }
    }

    /// The sums or the largest values, in the shape of [`Self::kept`].
    fn totals(&self, x: &Spec, values: &Exact) -> Matrix {
        let (kept, is_max) = (self.kept(x), Self::STATISTIC == Statistic::Max);
        let mut totals =
            Matrix::from_elem(kept.stacked(), if is_max { f64::NEG_INFINITY } else { 0.0 });
        let sign = self.sign();
        for (position, &value) in values.matrix().indexed_iter() {
            let total = &mut totals[position_in(&kept, x, position)];
            *total = if is_max { total.max(sign * value) } else { *total + value };
        }
        totals * sign
    }
}

impl<const STATISTIC: u8> Operation for Reduction<STATISTIC> {
    fn name(&self) -> &'static str {
        ["sum", "mean", "max"][STATISTIC as usize]
    }

    fn defaults(_: &Spec) -> Value {
        json!({"fidelity": "HiFi4", "fp32_acc": true})
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (x, axes) = (&inputs[0], self.axes(&inputs[0]));
        ensure!(
            self.dims.is_empty() || axes.len() == self.dims.len(),
            "{:?} are not distinct dimensions of {:?}",
            self.dims,
            x.shape
        );
        let sizes = self.kept(x).shape.into_iter().enumerate();
        let left = sizes.filter(|(axis, _)| self.keepdim || !axes.contains(axis));
        let shape = Vec::from_iter(left.map(|(_, size)| size));
        // A single number counts as a row of one.
        Ok(vec![x.reshaped(if shape.is_empty() { vec![1] } else { shape })])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call = Call::on(self.name(), 1)
            .with("dim", self.axes(&types.inputs[0]))
            .with("keepdim", self.keepdim)
            .with_some("scalar", self.scalar)
            .with("fast_and_approximate_mode", self.fast_and_approximate_mode);
        types.placing(call.with("compute_kernel_config", self.compute))
    }

    fn check(&self, types: &Signature, grid: Grid) -> Result<u64, String> {
        types.refuse_bfp4()?;
        // ttnn transposes a leading dimension into the rows of a copy, unless it can add whole tiles.
        let x = &types.inputs[0];
        let adds_tiles =
            Self::STATISTIC == Statistic::Sum && self.scalar.is_none() && x.format != DType::Fp32;
        let rows = x.shape.len().saturating_sub(2);
        if let Some(axis) = self.axes(x).pop().filter(|&axis| axis < rows && !adds_tiles) {
            let mut copy = x.clone();
            copy.shape.swap(axis, rows);
            let (needed, room) = (x.l1_bytes(grid) + copy.l1_bytes(grid), types.l1_room);
            require!(
                needed <= room,
                "with ttnn's transposed copy, it needs {needed} B of each core's L1 and has {room} B"
            );
        }
        types.streaming_buffers_end()
    }

    fn knows_l1(&self, _: &Signature) -> bool {
        false
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let x = &types.inputs[0];
        let jobs = Jobs::new(self.kept(x).tiles() as f64, grid);
        let (tiles, write) =
            (x.tiles() as f64 / jobs.count, jobs.transfer(&types.outputs[0], 1.0, 1.0));
        // A sum of whole tiles fetches several at once.
        let is_batched = matches!(Self::STATISTIC, Statistic::Sum) && !self.is_in_tiles(x);
        let batch = (1..=MOST_FETCHED).rfind(|&batch| is_batched && tiles % batch as f64 == 0.0);
        let read = jobs.transfer(x, tiles, batch.unwrap_or(1) as f64);
        let work = Work::new(jobs, vec![read], vec![write]);
        let (steps, tile_cycles) =
            (jobs.rounds * tiles, card.op_timing.tile_cycles + product_cycles(self.compute));
        Some(Work { compute_cycles: steps * tile_cycles, steps, ..work }.us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        let is_in_tiles = self.is_in_tiles(&types.inputs[0]);
        let depth = types.inputs[0].tiles() / types.outputs[0].tiles().max(1);
        let regime = Regime::of(self.name(), types).sized("tiles to a result", depth);
        Some(regime.with(is_in_tiles, "rows or columns reduced"))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let format = types.inputs[0].format;
        (self.sign() < 0.0 && format != DType::Bf16)
            .then(|| format!("a negative scalar on {format}"))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, grid: Grid) -> Result<Vec<Tensor>> {
        let x = &types.inputs[0];
        let kernel = ReductionKernel {
            statistic: Self::STATISTIC,
            scalar: self.scalar.unwrap_or(1.0) as f32,
            compute: self.compute,
            fast: self.fast_and_approximate_mode,
            cores: if types.is_interleaved() { grid[0] * grid[1] } else { 1 },
        };
        Ok(vec![kernel.compute(&inputs[0], x.format, &self.axes(x), &types.outputs[0].shape)?])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let result = self.totals(&types.inputs[0], &inputs[0]) * self.factor(types);
        Ok(vec![result.into_shape_with_order(types.outputs[0].stacked())?])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let (x, kept) = (&types.inputs[0], self.kept(&types.inputs[0]));
        let at_totals = at[0].to_shape(kept.stacked())?.into_owned() * self.factor(types);
        let mut at_x = spread(at_totals, &kept, x);
        if Self::STATISTIC == Statistic::Max {
            let gaps = spread(self.totals(x, &inputs[0]), &kept, x) - &inputs[0].matrix();
            at_x *= &gaps.mapv(|gap| f64::from(gap == 0.0));
        }
        Ok(vec![at_x])
    }
}
