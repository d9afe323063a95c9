//! What the writes to a cache share. Each says only which rows go where.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::hardware::{Card, ComputeConfig, DType, Fidelity, Grid, Spec, TILE, tiles};
use crate::ops::cost::{Jobs, Regime, Work};
use crate::ops::decoding::check_tiled;
use crate::ops::{
    CacheUpdate, Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes,
};
use crate::tensix::ops::CacheLayout;
use crate::tensor::Tensor;

pub const PAGES: usize = 2;
/// The role of a tensor of positions, or of a user's number.
pub const INDEX: usize = 3;

/// One row of the cache, and the row of `x` that it gets, unless that is padding.
pub struct RowWrite {
    pub to: usize,
    pub from: Option<usize>,
}

/// All that decides which rows are written, beside the call's keys.
pub struct WriteSite<'a> {
    pub specs: &'a Inputs<Spec>,
    pub layout: CacheLayout<'a>,
    pub index: Option<&'a Tensor>,
}

pub trait Writes {
    const NAME: &str;
    /// The roles after `cache` and `x`.
    const OPTIONAL: &[&str];

    /// The `x` of a typical call, on a cache of these sizes and this format.
    fn typical_x(cache: [usize; 4], format: DType) -> Spec;

    /// Refuses inputs that do not fit together. The cache and `x` have four dimensions and one width.
    fn fit(&self, inputs: &Inputs<Spec>) -> Result<()>;

    fn call(&self, types: &Signature) -> Call;

    /// As [`Operation::check`].
    fn check(&self, types: &Signature) -> Result<u64, String>;

    fn rows(&self, site: WriteSite) -> Result<Vec<RowWrite>>;

    /// Whether the rows pass through registers of 32 bits, or of 16. Whole tiles are only copied.
    fn fp32_acc(&self) -> Option<bool>;

    /// How many jobs the cores share, and the rows of tiles that each writes.
    fn jobs(inputs: &Inputs<Spec>) -> [usize; 2];
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CacheWrite<W>(pub W);

impl<W: Writes> CacheWrite<W> {
    fn update(&self, types: &Signature, indices: [Option<&Tensor>; 2]) -> Result<CacheUpdate> {
        let ([pages, index], specs) = (indices, &types.inputs);
        let layout = CacheLayout::new(&specs[0].shape, pages);
        let writes = self.0.rows(WriteSite { specs, layout, index })?;
        let (to, from) = writes.iter().filter_map(|write| Some((write.to, write.from?))).unzip();
        let padding = writes.iter().filter(|write| write.from.is_none()).map(|write| write.to);
        let (formats, fp32_acc) = ([specs[1].format, specs[0].format], self.0.fp32_acc());
        Ok(CacheUpdate { to, from, padding: padding.collect(), formats, fp32_acc })
    }
}

impl<W: Writes> Operation for CacheWrite<W> {
    fn name(&self) -> &'static str {
        W::NAME
    }

    fn roles(&self) -> Roles {
        Roles { required: &["cache", "x"], optional: W::OPTIONAL }
    }

    fn typical_inputs(&self, cache: &Spec) -> Vec<Spec> {
        let x = cache.shape[..].try_into().map(|sizes| W::typical_x(sizes, cache.format));
        vec![cache.clone(), x.unwrap_or(cache.clone())]
    }

    fn takes(&self) -> Takes {
        Takes::ALL
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (cache, x) = (&inputs[0].shape, &inputs[1].shape);
        let (&[_, _, _, width], &[1, _, _, x_width]) = (&cache[..], &x[..]) else {
            bail!(
                "it takes a cache and an x of four dimensions, x's first being 1, not {cache:?} and {x:?}"
            );
        };
        ensure!(width == x_width, "x of {x:?} does not fit a cache of {cache:?}");
        ensure!(width.is_multiple_of(TILE), "a head of {width} is not modelled; use whole tiles");
        check_tiled(inputs, 2)?;
        self.0.fit(inputs)?;
        Ok(vec![inputs[0].clone()])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        self.0.call(types)
    }

    fn in_place(&self) -> Option<usize> {
        Some(0)
    }

    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        self.0.check(types)
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let ([count, rows], width) = (W::jobs(&types.inputs), tiles(types.inputs[0].cols()) as f64);
        let (jobs, timing) = (Jobs::new(count as f64, grid), &card.op_timing);
        let moved = rows as f64 * width;
        let transfer = |role, per_wait| vec![jobs.transfer(&types.inputs[role], moved, per_wait)];
        let work = match self.0.fp32_acc() {
            // With pages, a core looks up each row of tiles, and moves it whole.
            None if types.inputs.optional(2).is_some() => Work {
                serial_us: timing.dram_wait_us,
                steps: jobs.rounds * rows as f64,
                ..Work::new(jobs, transfer(1, width), transfer(0, width))
            },
            None => Work {
                steps: jobs.rounds * moved,
                ..Work::new(jobs, transfer(1, 1.0), transfer(0, 1.0))
            },
            // A core looks up its position and its page. Each head's tiles are then read, untilized,
            // changed, tilized and written, with little overlap.
            Some(_) => Work {
                reader_us: 2.0 * timing.dram_wait_us,
                compute_cycles: 2.0 * jobs.rounds * moved * timing.tile_cycles,
                steps: 2.0,
                ..Work::new(jobs, transfer(0, width), transfer(0, width))
            },
        };
        Some(work.us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        let (x, cache, [count, rows]) =
            (&types.inputs[1], &types.inputs[0], W::jobs(&types.inputs));
        let kernel = if self.0.fp32_acc().is_some() { W::NAME } else { "copy" };
        Some(Regime::new(kernel, [x], cache).sized("tiles", count * rows * tiles(cache.cols())))
    }

    fn cache_update(
        &self,
        types: &Signature,
        inputs: &Inputs<Held>,
    ) -> Option<Result<CacheUpdate>> {
        Some(self.update(types, [PAGES, INDEX].map(|role| inputs.tensor(role))))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let update = self.update(types, [PAGES, INDEX].map(|role| inputs.tensor(role)))?;
        let mut cache = Tensor::clone(&inputs[0]);
        update.apply(&mut cache, &inputs[1]);
        Ok(vec![cache])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let indices = [PAGES, INDEX].map(|role| inputs.optional(role).map(Exact::tensor));
        let update = self.update(types, indices.each_ref().map(Option::as_ref))?;
        let mut cache = inputs[0].matrix().into_owned();
        update.apply_exactly(&mut cache, &inputs[1]);
        Ok(vec![cache])
    }
}

/// An update's compute config, of which only the width of the registers matters.
pub fn registers(fp32_acc: bool) -> ComputeConfig {
    ComputeConfig::new(Fidelity::HiFi4, fp32_acc)
}
