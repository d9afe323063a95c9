//! The work of the kernels that only move values.

use super::{Jobs, Transfer, Work};
use crate::hardware::{Card, Grid, Spec, TILE, tiles};
use crate::ops::Signature;

const TILE_VALUES: f64 = (TILE * TILE) as f64;
/// A tile is four faces, so each of its rows lies in two pieces.
const FACE: usize = TILE / 2;
const TILE_FACES: f64 = 4.0;
const TILE_PIECES: f64 = (2 * TILE) as f64;
/// Zeroing a piece of padding takes this share of the time of a request.
const PADDING_SHARE: f64 = 0.5;

/// A tile takes this share of a core's usual time if it is one of a shard's, which are fetched unbroken.
const UNBROKEN_SHARE: f64 = 0.6;
/// The same for the requests of rows that fill whole tiles.
const WHOLE_ROWS_SHARE: f64 = 0.2;
/// Cores that all write their shards at once keep this share of the DRAM banks busy.
const BURST_BANK_SHARE: f64 = 0.8;
/// What a write costs DRAM grows by up to this share, and by half of it at a distance of so many tiles.
const FAR_WRITE_GROWTH: f64 = 2.0;
const FAR_TILES: f64 = 400.0;
/// Finding the sources of a shard takes as long as this many waits.
const RESHARD_WAITS: f64 = 1.5;
/// A row that fills only one face is assembled in this share of the time.
const ONE_FACE_SHARE: f64 = 2.0 / 3.0;
/// A shard's core answers requests so many times faster than one core makes them.
const ANSWERS_PER_REQUEST: f64 = 32.0;

/// A core copies within its own L1 at the width of the NoC.
const LOCAL_BYTES_PER_CYCLE: f64 = 64.0;

/// The mean number of rows in a tile that are not padding.
fn filled_rows(spec: &Spec) -> f64 {
    let rows = spec.matrices()[1];
    rows as f64 / tiles(rows) as f64
}

/// The same for the busiest core, which makes `count` tiles. A short run may meet only full ones.
fn busiest_rows(spec: &Spec, count: f64) -> f64 {
    let is_short = count <= tiles(spec.cols()) as f64;
    if is_short { spec.matrices()[1].min(TILE) as f64 } else { filled_rows(spec) }
}

impl<'a> Work<'a> {
    /// If the result stays in the shards of the input, each core spends `tile_cycles` on each of its tiles.
    fn in_shards(from: &Spec, to: &Spec, tile_cycles: f64) -> Option<Self> {
        let (jobs, own) = Jobs::of_shards(to).filter(|_| from.memory == to.memory)?;
        Some(Self { compute_cycles: own * tile_cycles, ..Self::new(jobs, Vec::new(), Vec::new()) })
    }

    /// Whole tiles are copied, `job_tiles` to a job. Each input supplies its share of them.
    pub fn copy(types: &'a Signature, job_tiles: f64, grid: Grid) -> Self {
        let mut work = Self::by_tile(types, [], job_tiles, 0.0, grid);
        let jobs = Jobs::new(types.output_tiles() / job_tiles, grid);
        let all: f64 = types.inputs.present().map(|spec| spec.tiles() as f64).sum();
        let share =
            |spec: &'a Spec| jobs.transfer(spec, job_tiles * spec.tiles() as f64 / all, 1.0);
        work.reads = types.inputs.present().map(share).collect();
        work
    }

    /// Heads are split or joined by rows of tiles, which are `width` wide. If those would leave cores
    /// idle, ttnn deals out each `head` of a row.
    pub fn heads(types: &'a Signature, width: usize, head: usize, grid: Grid) -> Self {
        let rows = Jobs::new(types.output_tiles() / width as f64, grid);
        let leaves_cores = rows.count < grid[0] as f64 * grid[1] as f64;
        Self::copy(types, if leaves_cores { head } else { width } as f64, grid)
    }

    /// A row-major tensor is copied row by row, with a wait after every `per_wait` rows.
    pub fn rows(from: &'a Spec, to: &'a Spec, per_wait: f64, grid: Grid) -> Self {
        let count = if from.values() == to.values() { from.stacked().0 } else { 0 };
        let jobs = Jobs::new(count.max(to.stacked().0) as f64, grid);
        let row = to.values() as f64 / TILE_VALUES / jobs.count;
        let transfer = |spec| jobs.transfer(spec, row, row * per_wait);
        let pieces = if count > 0 { count } else { to.stacked().0 } as f64;
        Self::new(jobs, vec![Transfer { pieces, ..transfer(from) }], vec![transfer(to)])
    }

    /// A copy to any placement. The cores that hold shards do it, and wait only once.
    pub fn placing(from: &'a Spec, to: &'a Spec, grid: Grid) -> Self {
        // Rows have no padding.
        let filled =
            if to.row_major { to.values() as f64 / TILE_VALUES / to.tiles() as f64 } else { 1.0 };
        let tile_cycles = filled * to.format.tile_bytes() as f64 / LOCAL_BYTES_PER_CYCLE;
        if let Some(work) = Self::in_shards(from, to, tile_cycles) {
            work
        } else if let Some((jobs, own)) = Jobs::of_shards(to) {
            // But they wait for each row of an interleaved row-major tensor.
            let width = to.memory.shard.map_or(own, |shard| shard.shape[1] as f64);
            let per_wait = if from.row_major && from.memory.shard.is_none() {
                width / TILE as f64
            } else {
                own
            };
            let mut read = jobs.transfer(from, own, per_wait);
            read.core_tiles *= UNBROKEN_SHARE;
            // From other shards, they first work out where each run of tiles lies.
            read.waits += if from.memory.shard.is_some() { RESHARD_WAITS } else { 0.0 };
            Self::new(jobs, vec![read], Vec::new())
        } else if let Some((jobs, own)) = Jobs::of_shards(from) {
            // Each row of a row-major shard is a request of its own.
            let height = from.memory.shard.map_or(0, |shard| shard.shape[0] * TILE);
            let rows = if from.row_major { height.min(from.stacked().0) } else { 0 };
            let all = jobs.transfer(to, own * filled, own * filled);
            let write = Transfer { bank_share: BURST_BANK_SHARE, ..all };
            Self::new(jobs, Vec::new(), vec![jobs.in_pieces(rows as f64, write)])
        } else if from.row_major {
            Self::rows(from, to, 1.0, grid)
        } else {
            let jobs = Jobs::new(from.tiles() as f64, grid);
            Self::new(jobs, vec![jobs.transfer(from, 1.0, 1.0)], vec![jobs.transfer(to, 1.0, 1.0)])
        }
    }

    /// A permutation that breaks tiles up. Each is read whole, and the rows of `pieced` are written
    /// one piece at a time. Without `pieced`, so are the rows of padding. The kernel that
    /// `swaps_heads` with rows zeroes its padding a face at a time.
    pub fn scatter(
        types: &'a Signature,
        pieced: Option<&Spec>,
        swaps_heads: bool,
        grid: Grid,
    ) -> Self {
        let (x, out) = (&types.inputs[0], &types.outputs[0]);
        let [read, written] = [x, out].map(|spec| spec.tiles() as f64);
        if x.row_major {
            let jobs = Jobs::new(read, grid);
            let write = jobs.in_pieces(TILE as f64, jobs.transfer(out, 1.0, 1.0));
            // A block of a wide tensor takes a part of each of its rows.
            let pieces = if x.cols() > TILE { TILE as f64 } else { 0.0 };
            let read = jobs.in_pieces(pieces, jobs.transfer(x, 1.0, 1.0));
            return Self::new(jobs, vec![read], vec![write]);
        }
        let jobs = Jobs::new(read.max(written), grid);
        let pieces = pieced.map_or(TILE_PIECES, |spec| {
            spec.stacked().0 as f64 * spec.cols().div_ceil(FACE) as f64 / jobs.count
        });
        let share = written / jobs.count;
        let mut write = jobs.in_pieces(pieces, jobs.transfer(out, share, share));
        if swaps_heads {
            // The cores that read a tile write its rows. The others only pad.
            write.core_pieces = Jobs::new(read, grid).rounds * write.pieces / read;
        }
        if pieced.is_some() {
            // Each row goes to another matrix, and DRAM is slower the further apart those lie.
            let distance = written / out.matrices()[0] as f64;
            write.pieces *= 1.0 + FAR_WRITE_GROWTH * distance / (distance + FAR_TILES);
        }
        let padding = 1.0 - filled_rows(out) / TILE as f64;
        let requests = if swaps_heads { TILE_FACES } else { TILE_PIECES * PADDING_SHARE };
        write.core_pieces += jobs.rounds * share * padding * requests;
        Self::new(jobs, vec![jobs.transfer(x, read / jobs.count, 1.0)], vec![write])
    }

    /// Each tile of the result is assembled from the rows of others, which a map lists.
    pub fn retile(types: &'a Signature, grid: Grid, card: &Card) -> Self {
        let (x, out) = (&types.inputs[0], &types.outputs[0]);
        let (jobs, rows) = (Jobs::new(out.tiles() as f64, grid), filled_rows(out));
        // Only a reshape to another width takes every row from another tile.
        let sources = match x.values() == out.values() {
            true if x.cols() != out.cols() => {
                (rows * out.cols().min(TILE) as f64 / TILE as f64).max(1.0)
            }
            true => (x.tiles() as f64 / jobs.count).max(1.0),
            false => 2.0,
        };
        // The sources of a core's tiles form no run.
        let read = Transfer { runs: None, ..jobs.transfer(x, sources, sources / (sources + 2.0)) };
        let faces = if out.cols() > FACE { 1.0 } else { ONE_FACE_SHARE };
        let cycles =
            jobs.rounds * card.op_timing.retile_cycles * faces * busiest_rows(out, jobs.rounds)
                / TILE as f64;
        let work = Self::new(jobs, vec![read], vec![jobs.transfer(out, 1.0, 1.0)]);
        Self { reader_us: cycles / card.clock_mhz, ..work }
    }

    /// Rows become tiles or tiles become rows, a row of tiles to a job. A wide tensor that would leave
    /// many cores idle is cut into square blocks. A core waits for every row of a block, and for every
    /// row that it frees of padding.
    pub fn relayout(from: &'a Spec, to: &'a Spec, grid: Grid, card: &Card) -> Self {
        if let Some(work) = Self::in_shards(from, to, card.op_timing.tile_cycles) {
            return work;
        }
        let ([_, rows, cols], cores) = (from.matrices(), grid[0] as f64 * grid[1] as f64);
        let (all, width) = (from.tiles() as f64, tiles(cols) as f64);
        let by_row = Jobs::new(all / width, grid);
        let in_blocks = width > TILE as f64 && by_row.count / by_row.rounds < 0.75 * cores;
        let height = if in_blocks { (all / cores).sqrt().ceil().min(by_row.count) } else { 1.0 };
        let job = if in_blocks { (all / cores / height).ceil() * height } else { width };
        let jobs = Jobs::new(all / job, grid);
        let job_rows = height * busiest_rows(from, jobs.rounds * width * height);
        let is_whole = rows.is_multiple_of(TILE) && cols.is_multiple_of(TILE);
        let is_plain = !in_blocks && (is_whole || !to.row_major);
        let per_wait = if is_plain { job } else { job / job_rows };
        // Rows have no padding.
        let filled = filled_rows(from) / TILE as f64;
        let of_rows = |spec| {
            let all = jobs.transfer(spec, job, per_wait);
            jobs.in_pieces(job_rows, Transfer { tiles: all.tiles * filled, ..all })
        };
        let of_tiles = |spec, per_wait| vec![jobs.transfer(spec, job, per_wait)];
        let work = if to.row_major {
            Self::new(jobs, of_tiles(from, if is_plain { job } else { 1.0 }), vec![of_rows(to)])
        } else {
            let padding_words = (rows.next_multiple_of(TILE) - rows) as f64 * job * FACE as f64;
            let mut read = of_rows(from);
            // Requests take no time between waits for single rows, nor on a core that mostly pads.
            let mostly_pads = rows > TILE && padding_words > 0.0 && jobs.rounds == 1.0;
            if in_blocks || mostly_pads {
                read.core_pieces = 0.0;
            } else if is_whole {
                read.core_pieces *= WHOLE_ROWS_SHARE;
            }
            let reader_us = padding_words * card.op_timing.pad_cycles / card.clock_mhz;
            Self { reader_us, ..Self::new(jobs, vec![read], of_tiles(to, 1.0)) }
        };
        let compute_cycles = jobs.rounds * job * card.op_timing.tile_cycles;
        Self { compute_cycles, steps: jobs.rounds * height, ..work }
    }

    /// Each of `cores` cores fetches one row out of `reads` tiles of `x`, and waits `waits` times.
    pub fn gather(x: &'a Spec, [cores, reads]: [usize; 2], waits: f64, grid: Grid) -> Self {
        let (jobs, size) = (Jobs::new(cores as f64, grid), reads as f64 / TILE as f64);
        // All cores ask the same shard at once.
        let askers = if x.memory.shard.is_some() { jobs.cores } else { 1.0 };
        let queue = (askers / ANSWERS_PER_REQUEST).max(1.0);
        let read = Transfer {
            core_pieces: jobs.rounds * reads as f64 * queue,
            ..Transfer::new(x, jobs.count * size, jobs.rounds * size, jobs.rounds * waits)
        };
        Self::new(jobs, vec![read], Vec::new())
    }
}
