//! A norm's time. It cannot scale a row before it has read and reduced all of it.

use super::{Norm, RESIDUAL, VECTORS, vectors};
use crate::hardware::{Card, Grid, Spec, TILE, tiles};
use crate::ops::Signature;
use crate::ops::cost::{Jobs, Regime, Transfer, Work, product_cycles};
use crate::ops::matmul::overlap;
use crate::tensix::ops::{NormKernel, NormMethod};

/// The time in which each core fetches `width` tiles of the weight and the bias, from so many `banks`
/// at once. A row-major one has no padding, but the core waits for each tile's row in turn.
fn vectors_us(
    types: &Signature,
    jobs: Jobs,
    [width, per_wait, banks]: [f64; 3],
    card: &Card,
) -> f64 {
    let read = |spec| {
        let &Spec { row_major, .. } = spec;
        let (size, waits) =
            if row_major { (width / TILE as f64, width) } else { (width, width / per_wait) };
        Transfer::new(spec, jobs.cores * size, size, waits).in_banks(banks, card)
    };
    jobs.fetching_us(vectors(&types.inputs).map(read).collect(), card)
}

impl<const RMS: bool> Norm<RMS> {
    /// One tile's cycles: while its row arrives, until the row's statistics are known, and after that.
    /// Each pass also spends `handing` on it.
    fn tile_cycles(&self, types: &Signature, handing: f64, card: &Card) -> [f64; 3] {
        let timing = &card.op_timing;
        let pass = timing.norm_pass_cycles * timing.width_factor(self.compute.fp32_acc) + handing;
        let product = pass + product_cycles(self.compute);
        let [weight, bias, residual] = [VECTORS[0], VECTORS[1], RESIDUAL]
            .map(|role| f64::from(types.inputs.optional(role).is_some()));
        // A layer norm first finds and subtracts the mean. Both kinds then square and reduce.
        let [first, middle] = if RMS { [product, pass] } else { [pass, 2.0 * pass + product] };
        [first + residual * pass, middle, (1.0 + weight) * product + bias * pass]
    }

    pub(super) fn us(&self, types: &Signature, grid: Grid, card: &Card) -> f64 {
        match Jobs::of_shards(&types.inputs[0]).zip(types.inputs[0].memory.shard) {
            Some(((jobs, _), shard)) => self.sharded_us(types, jobs, shard.shape, card),
            None => self.interleaved_us(types, grid, card),
        }
    }

    /// The cores that share some rows gather each statistic, and share out the rows to finish.
    fn sharded_us(&self, types: &Signature, jobs: Jobs, shard: [usize; 2], card: &Card) -> f64 {
        let (timing, [height, width]) = (&card.op_timing, shard.map(|side| side as f64));
        let sharers = (tiles(types.inputs[0].cols()) as f64 / width).ceil();
        let [first, middle, last] =
            self.tile_cycles(types, 0.0, card).map(|own| own * height * width / card.clock_mhz);
        let gather = timing.norm_gather_us + timing.norm_sharer_us * sharers;
        let finish = (height / sharers).ceil() * timing.norm_row_cycles / card.clock_mhz;
        let statistics = (gather + finish) * if RMS { 1.0 } else { 2.0 };
        let fetching = vectors_us(types, jobs, [width, width, card.dram_banks as f64], card);
        Work::new(jobs, Vec::new(), Vec::new()).start_us(card)
            + timing.compute_start_us
            + overlap([fetching, first + middle + statistics])
            + last
    }

    fn interleaved_us(&self, types: &Signature, grid: Grid, card: &Card) -> f64 {
        let (x, timing) = (&types.inputs[0], &card.op_timing);
        let width = tiles(x.cols()) as f64;
        let jobs = Jobs::new(x.tiles() as f64 / width, grid);
        // A block of tiles fills the registers.
        let per_wait = width / (width / self.compute.register_tiles() as f64).ceil();
        let transfer = |spec| jobs.transfer(spec, width, per_wait);
        let [first, middle, last] = self
            .tile_cycles(types, timing.norm_block_cycles / per_wait, card)
            .map(|own| own * width);
        let middle = middle + timing.norm_row_cycles;
        let terms = [x].into_iter().chain(types.inputs.optional(RESIDUAL));
        let work = |reads| Work {
            compute_cycles: jobs.rounds * (first + middle + last),
            ..Work::new(jobs, reads, vec![transfer(&types.outputs[0])])
        };
        // A row that L1 cannot hold is fetched for each statistic, and again with the vectors.
        if let Ok((NormKernel { method: NormMethod::Streamed, .. }, _)) = self.kernel(types, grid) {
            let rounds = if RMS { 2 } else { 3 };
            let terms = std::iter::repeat_n(terms, rounds).flatten();
            let work = work(terms.chain(vectors(&types.inputs)).map(transfer).collect());
            return Work { steps: jobs.rounds * rounds as f64, ..work }.us(card);
        }

        // The vectors are fetched once, after the first row. Later rows overlap with one another.
        let work = work(terms.map(transfer).collect());
        let [read, write, side_by_side] = work.stages_us(card).map(|us| us / jobs.rounds);
        // All cores ask for the same block of them at once.
        let fetching = vectors_us(types, jobs, [width, per_wait, per_wait], card);
        let [first, middle, last] = [first, middle, last].map(|cycles| cycles / card.clock_mhz);
        work.start_us(card)
            + overlap([read, first])
            + overlap([fetching, middle + overlap([last, write])])
            + (jobs.rounds - 1.0) * side_by_side
    }

    pub(super) fn settings(types: &Signature) -> Regime {
        let (x, residual) = (&types.inputs[0], types.inputs.optional(RESIDUAL));
        let of = |kernel| Regime::new(kernel, [x].into_iter().chain(residual), &types.outputs[0]);
        let regime = match Jobs::of_shards(x) {
            Some((_, own)) => {
                of("sharded norm").with(true, x.memory.placement).sized("shard tiles", own as usize)
            }
            None => of("norm").sized("width", x.cols()),
        };
        regime.with(residual.is_some(), "a residual").sized("tiles", x.tiles())
    }
}
