//! The time of any operation but the matmul. Each core has a reader, a compute kernel and a writer,
//! which hand the work on in steps, and all cores share the NoC and DRAM.

use super::Signature;
use super::matmul::{bank_share, math_cycles, overlap};
use crate::hardware::{Card, ComputeConfig, Grid, Spec};

/// The tiles of one tensor that readers fetch or writers store.
pub(super) struct Transfer<'a> {
    pub spec: &'a Spec,
    /// The tiles that all cores move together.
    pub tiles: f64,
    /// The tiles that the busiest core moves.
    pub core_tiles: f64,
    /// How often that core waits for memory to answer.
    pub waits: f64,
}

/// ttnn deals equal jobs out to the cores of a grid.
#[derive(Clone, Copy)]
pub(super) struct Jobs {
    pub count: f64,
    /// The cores that get any.
    pub cores: f64,
    /// The jobs of the busiest core.
    pub rounds: f64,
}

impl Jobs {
    pub fn new(count: f64, [columns, rows]: Grid) -> Self {
        let (count, cores) = (count.max(1.0), (columns * rows).max(1) as f64);
        Self { count, cores: cores.min(count), rounds: (count / cores).ceil() }
    }

    /// Each job moves `tiles` of the tensor, and waits for memory after every `per_wait` of them.
    pub fn transfer(self, spec: &Spec, tiles: f64, per_wait: f64) -> Transfer<'_> {
        let (core_tiles, waits) = (self.rounds * tiles, self.rounds * tiles / per_wait);
        Transfer { spec, tiles: self.count * tiles, core_tiles, waits }
    }
}

/// One call as its program divides it. Cycles and steps are those of the busiest core.
pub(super) struct Work<'a> {
    pub cores: f64,
    pub reads: Vec<Transfer<'a>>,
    pub writes: Vec<Transfer<'a>>,
    /// The reader spends these on anything but transfers.
    pub reader_cycles: f64,
    pub compute_cycles: f64,
    /// Reading, computing and writing overlap in all steps but one.
    pub steps: f64,
}

impl<'a> Work<'a> {
    /// The work of a kernel that makes its results tile by tile, `job_tiles` to a job. It fetches a
    /// tile of each of `sources` for every one, and waits for each tile in turn.
    pub fn by_tile(
        types: &'a Signature,
        sources: impl IntoIterator<Item = &'a Spec>,
        job_tiles: f64,
        tile_cycles: f64,
        grid: Grid,
    ) -> Self {
        let jobs = Jobs::new(types.output_tiles() / job_tiles, grid);
        let transfer = |spec| jobs.transfer(spec, job_tiles, 1.0);
        Self {
            cores: jobs.cores,
            reads: sources.into_iter().map(transfer).collect(),
            writes: vec![transfer(&types.outputs[0])],
            reader_cycles: 0.0,
            compute_cycles: jobs.rounds * job_tiles * tile_cycles,
            steps: jobs.rounds * job_tiles,
        }
    }

    /// Elementwise kernels deal out single tiles, and wait once for a tile of every input.
    pub fn elementwise(types: &'a Signature, tile_cycles: f64, grid: Grid) -> Self {
        let mut work = Self::by_tile(types, types.inputs.present(), 1.0, tile_cycles, grid);
        work.reads.sort_by_key(|read| read.spec.memory.placement.is_in_l1());
        work.reads.iter_mut().skip(1).for_each(|read| read.waits = 0.0);
        work
    }

    pub fn us(&self, card: &Card) -> f64 {
        let timing = &card.op_timing;
        let banks = bank_share(card.dram_banks);
        // Sizes are in kilobytes, so that a rate in GB/s gives microseconds.
        let stage = |transfers: &[Transfer], mut core_us: f64, dram_gbs: f64| {
            let mut dram = 0.0;
            for Transfer { spec, tiles, core_tiles, waits } in transfers {
                let tile = spec.format.tile_bytes() as f64 / 1e3;
                let (wait_us, noc_gbs) = if spec.memory.placement.is_in_l1() {
                    (timing.l1_wait_us, timing.l1_queue_gbs)
                } else {
                    dram += tiles * tile / banks;
                    (timing.dram_wait_us, timing.dram_queue_gbs)
                };
                core_us +=
                    waits * wait_us + tile * (core_tiles / timing.core_gbs + tiles / noc_gbs);
            }
            (overlap([core_us, dram / dram_gbs]), dram)
        };
        let (read, dram_in) =
            stage(&self.reads, self.reader_cycles / card.clock_mhz, timing.reads_gbs);
        let (write, dram_out) = stage(&self.writes, 0.0, timing.writes_gbs);
        let compute = self.compute_cycles / card.clock_mhz;
        let side_by_side = overlap([read, compute, write, (dram_in + dram_out) / timing.mixed_gbs]);
        timing.start_us
            + timing.core_start_us * self.cores
            + (side_by_side * (self.steps - 1.0) + read + compute + write) / self.steps
    }
}

/// The matrix unit's elementwise product of two tiles, which takes half as long as their matmul.
pub(super) fn product_cycles(compute: ComputeConfig) -> f64 {
    math_cycles(compute) / 2.0
}
