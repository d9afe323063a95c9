//! Each core has a reader, a compute kernel and a writer, which hand the work on in steps, and all
//! cores share the NoC and DRAM.

use crate::hardware::{Card, ComputeConfig, Grid, Spec, tiles};
use crate::ops::Signature;
use crate::ops::matmul::{bank_share, gcd, math_cycles, overlap};

/// The tiles of one tensor that readers fetch or writers store.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Transfer<'a> {
    pub spec: &'a Spec,
    /// The tiles that all cores move together.
    pub tiles: f64,
    /// The tiles that the busiest core moves.
    pub core_tiles: f64,
    /// How often that core waits for memory to answer.
    pub waits: f64,
    /// The requests for less than a tile that all cores make, and those that hold the busiest one up.
    pub pieces: f64,
    pub core_pieces: f64,
    /// The jobs and the tiles of each, if every core walks through a run of tiles.
    pub runs: Option<(Jobs, f64)>,
    /// The share of the DRAM banks that hold the tiles.
    pub bank_share: f64,
    /// Whether something other than DRAM sets all cores one pace, so that they never drift apart.
    pub in_step: bool,
    /// How many of a step's reads go to the bank that this one does.
    pub bank_reads: f64,
}

impl<'a> Transfer<'a> {
    pub fn new(spec: &'a Spec, tiles: f64, core_tiles: f64, waits: f64) -> Self {
        let (pieces, core_pieces, runs) = Default::default();
        Self {
            spec,
            tiles,
            core_tiles,
            waits,
            pieces,
            core_pieces,
            runs,
            bank_share: 1.0,
            in_step: false,
            bank_reads: 1.0,
        }
    }

    /// The same transfer, of tiles that lie in at most `count` of the DRAM banks.
    pub fn in_banks(self, count: f64, card: &Card) -> Self {
        Self { bank_share: (count / card.dram_banks as f64).min(1.0), ..self }
    }

    /// How many times longer DRAM takes than at its best. Cores whose first tiles lie in the same bank
    /// queue for one bank after another, until they drift apart.
    fn crowding(&self, card: &Card) -> f64 {
        let Some((jobs, job_tiles)) = self.runs.filter(|_| !self.spec.row_major) else {
            return 1.0;
        };
        let clash = |rounds: f64| match (rounds * job_tiles).round() as usize {
            0 => 0.0,
            stride => (1.0 - 1.0 / gcd(stride, card.dram_banks) as f64).powi(2),
        };
        // Some cores get one job fewer than the busiest, and start at other distances.
        let busiest = (jobs.count / jobs.cores + 1.0 - jobs.rounds) * jobs.rounds * jobs.cores;
        let share = busiest / jobs.count;
        let clashing = share * clash(jobs.rounds) + (1.0 - share) * clash(jobs.rounds - 1.0);
        let timing = &card.op_timing;
        let growth = match self.in_step {
            true => timing.lockstep_share,
            false => timing.bank_clash_share / (1.0 + self.core_tiles / timing.drift_tiles),
        };
        1.0 + self.bank_reads * clashing * growth
    }
}

/// ttnn deals equal jobs out to the cores of a grid.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Jobs {
    pub count: f64,
    /// The cores that get any.
    pub cores: f64,
    /// The jobs of the busiest core.
    pub rounds: f64,
}

impl Jobs {
    pub fn new(count: f64, [columns, rows]: Grid) -> Self {
        let (count, cores) = (count.max(1.0), (columns as f64 * rows as f64).max(1.0));
        Self { count, cores: cores.min(count), rounds: (count / cores).ceil() }
    }

    /// One job for each shard of a tensor that is sharded in L1, and the tiles of a shard.
    pub fn of_shards(spec: &Spec) -> Option<(Self, f64)> {
        let shard = spec.memory.shard.filter(|_| spec.memory.placement.is_in_l1())?;
        let tiles = shard.shape[0] as f64 * shard.shape[1] as f64;
        let count = (spec.tiles() as f64 / tiles).max(1.0);
        Some((Self { count, cores: count, rounds: 1.0 }, tiles))
    }

    /// Each job moves `tiles` of the tensor, and waits for memory after every `per_wait` of them.
    pub fn transfer(self, spec: &Spec, tiles: f64, per_wait: f64) -> Transfer<'_> {
        let core_tiles = self.rounds * tiles;
        Transfer {
            runs: Some((self, tiles)),
            ..Transfer::new(spec, self.count * tiles, core_tiles, core_tiles / per_wait)
        }
    }

    /// The time of `reads` that nothing else runs beside.
    pub fn fetching_us(self, reads: Vec<Transfer>, card: &Card) -> f64 {
        let [read, ..] = Work::new(self, reads, Vec::new()).stages_us(card);
        read
    }

    /// Each job makes its transfer in so many requests.
    pub fn in_pieces(self, pieces: f64, transfer: Transfer) -> Transfer {
        Transfer { pieces: self.count * pieces, core_pieces: self.rounds * pieces, ..transfer }
    }
}

/// One call as its program divides it. Times, cycles and steps are those of the busiest core.
pub(in crate::ops) struct Work<'a> {
    pub cores: f64,
    pub reads: Vec<Transfer<'a>>,
    pub writes: Vec<Transfer<'a>>,
    /// The reader spends this on anything but transfers.
    pub reader_us: f64,
    pub compute_cycles: f64,
    /// Reading, computing and writing overlap in all steps but one.
    pub steps: f64,
    /// Nothing overlaps with this.
    pub serial_us: f64,
}

impl<'a> Work<'a> {
    /// The work of jobs that only move values, in one step each.
    pub fn new(jobs: Jobs, reads: Vec<Transfer<'a>>, writes: Vec<Transfer<'a>>) -> Self {
        let (cores, steps) = (jobs.cores, jobs.rounds);
        Self { cores, reads, writes, reader_us: 0.0, compute_cycles: 0.0, steps, serial_us: 0.0 }
    }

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
        let (reads, steps) = (sources.into_iter().map(transfer).collect(), jobs.rounds * job_tiles);
        let work = Self::new(jobs, reads, vec![transfer(&types.outputs[0])]);
        Self { compute_cycles: steps * tile_cycles, steps, ..work }
    }

    /// Elementwise kernels deal out single tiles, and wait once for a tile of every input. Only if all
    /// tensors have the same shards does each core work in place.
    pub fn elementwise(types: &'a Signature, tile_cycles: f64, grid: Grid) -> Self {
        let out = &types.outputs[0];
        let are_alike = types.inputs.present().all(|spec| spec.memory == out.memory);
        if let Some((jobs, tiles)) = Jobs::of_shards(out).filter(|_| are_alike) {
            let work = Self::new(jobs, Vec::new(), Vec::new());
            return Self { compute_cycles: tiles * tile_cycles, ..work };
        }
        let (columns, others): (Vec<_>, Vec<_>) =
            types.inputs.present().partition(|spec| spec.cols() < out.cols());
        let mut work = Self::by_tile(types, others, 1.0, tile_cycles, grid);
        work.reads.sort_by_key(|read| read.spec.memory.placement.is_in_l1());
        work.reads.iter_mut().skip(1).for_each(|read| read.waits = 0.0);
        let fetches = work.column_fetches(out);
        let column = |spec| Transfer::new(spec, fetches * work.cores, fetches, fetches);
        work.reads.extend(columns.into_iter().map(column));
        work
    }

    /// A repeated column is fetched once for each row of tiles that the busiest core makes of `out`.
    pub fn column_fetches(&self, out: &Spec) -> f64 {
        (self.steps / tiles(out.cols()) as f64).ceil()
    }

    /// The time of all reads, that of all writes, and that of both and the compute side by side.
    pub fn stages_us(&self, card: &Card) -> [f64; 3] {
        let timing = &card.op_timing;
        // Sizes are in kilobytes, so that a rate in GB/s gives microseconds.
        let stage = |transfers: &[Transfer],
                     mut core_us: f64,
                     waits_us: [f64; 2],
                     dram_gbs: f64,
                     occupied: &dyn Fn(f64, f64) -> f64| {
            let mut dram = 0.0;
            for transfer in transfers {
                let Transfer { spec, tiles, core_tiles, waits, pieces, core_pieces, .. } = transfer;
                let tile = spec.format.tile_bytes() as f64 / 1e3;
                core_us += tile * core_tiles / timing.core_gbs + core_pieces * timing.request_us;
                if spec.memory.placement.is_in_l1() {
                    core_us += waits * waits_us[1] + tile * tiles / timing.l1_queue_gbs;
                } else {
                    let size = tile * tiles * transfer.crowding(card);
                    core_us += waits * waits_us[0] + size / timing.dram_queue_gbs;
                    dram += occupied(size / transfer.bank_share, *pieces);
                }
            }
            let dram = dram / bank_share(card.dram_banks);
            (overlap([core_us, dram / dram_gbs]), dram)
        };
        // The kilobytes whose time DRAM spends on a transfer of this size, in so many pieces.
        let reading = |size: f64, pieces| size.max(pieces * timing.least_read_bytes / 1e3);
        let writing = |size, pieces| size + pieces * timing.request_bytes / 1e3;
        let answers = [timing.dram_wait_us, timing.l1_wait_us];
        let (read, dram_in) =
            stage(&self.reads, self.reader_us, answers, timing.reads_gbs, &reading);
        let (write, dram_out) =
            stage(&self.writes, 0.0, [timing.write_wait_us; 2], timing.writes_gbs, &writing);
        let weighted =
            2.0 * (dram_in + timing.write_factor * dram_out) / (1.0 + timing.write_factor);
        let mixed = weighted / timing.mixed_gbs;
        [read, write, overlap([read, self.compute_cycles / card.clock_mhz, write, mixed])]
    }

    pub fn start_us(&self, card: &Card) -> f64 {
        let timing = &card.op_timing;
        timing.start_us
            + if self.compute_cycles > 0.0 { timing.compute_start_us } else { 0.0 }
            + timing.core_start_us * self.cores
    }

    pub fn us(&self, card: &Card) -> f64 {
        let [read, write, side_by_side] = self.stages_us(card);
        let in_turn = read + self.compute_cycles / card.clock_mhz + write;
        self.start_us(card)
            + self.serial_us
            + (side_by_side * (self.steps - 1.0) + in_turn) / self.steps
    }
}

/// The matrix unit's elementwise product of two tiles, which takes half as long as their matmul.
pub(in crate::ops) fn product_cycles(compute: ComputeConfig) -> f64 {
    math_cycles(compute) / 2.0
}
