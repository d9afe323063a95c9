//! The config that ttnn 0.81.1 chooses when it is given none.

mod fit;

use super::divisors::{divisors, gcd, largest_divisor};
use super::subblocks::{largest, subblocks};
use super::{Fusion, shards};
use crate::hardware::rule::require;
use crate::hardware::{Grid, Matmul, MatmulConfig, Mcast, Placement, ShardSpec};
use fit::BufferEstimate;

/// An output whose sides differ by more than this factor goes to the 1D kernel.
const NARROW_RATIO: usize = 8;

/// The case's config, with `auto` made explicit. It stays `auto` where ttnn finds none, and where
/// it falls back on the `multi_core` kernel.
pub fn resolve(case: &Matmul) -> MatmulConfig {
    choose(case).unwrap_or(case.config)
}

/// The error says why ttnn gives up.
pub(super) fn choose(case: &Matmul) -> Result<MatmulConfig, String> {
    let core_grid = match case.config {
        MatmulConfig::Auto => None,
        MatmulConfig::AutoOnGrid(grid) => Some(grid),
        stated => return Ok(stated),
    };
    // ttnn passes over a grid that is larger than the device.
    let within_device = |grid: &Grid| (0..2).all(|side| grid[side] <= case.device_grid[side]);
    let grid = core_grid.filter(within_device).unwrap_or(case.device_grid);
    let choice = AutoChoice { case, estimate: BufferEstimate::of(case), grid };
    match (shards::a_shard(case), core_grid) {
        (Some(shard), _) => choice.following_shards(shard),
        (None, Some(_)) => choice.on_core_grid(),
        (None, None) => Ok(choice.interleaved()),
    }
}

/// The 1D kernel's two configs over the whole device.
pub(super) fn one_dimensional(case: &Matmul) -> [MatmulConfig; 2] {
    let choice = AutoChoice { case, estimate: BufferEstimate::of(case), grid: case.device_grid };
    [false, true].map(|mcast_in0| choice.one_dimensional(mcast_in0))
}

fn is_narrow(rows: usize, cols: usize) -> bool {
    rows.max(cols) / rows.min(cols) > NARROW_RATIO
}

struct AutoChoice<'a> {
    case: &'a Matmul,
    estimate: BufferEstimate<'a>,
    grid: Grid,
}

impl AutoChoice<'_> {
    /// The choice without a `core_grid`, for interleaved activations.
    fn interleaved(&self) -> MatmulConfig {
        let (memory, [columns, rows]) = (self.case.memory, self.grid);
        let [mt, kt, nt] = self.case.tiles();
        let in_dram = memory.all().iter().all(|placement| !placement.is_in_l1());
        let interleaved = !memory.any_sharded();
        let narrow = interleaved && (is_narrow(mt, nt) || (in_dram && mt.min(nt) == 1));
        let shared_a = interleaved && self.case.a_batch() < self.case.batch;
        if in_dram && interleaved {
            let depths = divisors(if kt % columns == 0 { kt / columns } else { 1 });
            let per_core = [mt.div_ceil(rows), nt.div_ceil(columns)];
            return match narrow || shared_a {
                true => self.one_dimensional(nt > mt && !shared_a),
                false => self.two_dimensional(self.estimate.blocks(self.grid, per_core, &depths)),
            };
        }

        let (per_core, [down, across]) = self.squares();
        let several = down * across > 1;
        if down * across > columns * rows || !(kt % 2 == 0 || several || memory.out.is_sharded()) {
            return self.case.config;
        }
        let on_grid = several && down <= rows && across <= columns;
        let only_out_decides = |placement| !on_grid && memory.out == placement;
        if shared_a {
            self.one_dimensional(false)
        } else if (on_grid && down == 1)
            || (narrow && nt > mt)
            || only_out_decides(Placement::L1WidthSharded)
        {
            self.one_dimensional(true)
        } else if (on_grid && across == 1) || narrow || only_out_decides(Placement::L1HeightSharded)
        {
            self.one_dimensional(false)
        } else if on_grid || memory.out == Placement::L1BlockSharded {
            let whole_rows = |&[h, w]: &[usize; 2]| h == 1 || w == per_core[1];
            self.two_dimensional(Mcast {
                grid: self.grid,
                in0_block_w: largest_divisor(kt, 2),
                per_core_m: per_core[0],
                per_core_n: per_core[1],
                out_subblock: largest(self.subblocks(per_core).filter(whole_rows)),
                out_block: Some(per_core),
            })
        } else {
            self.case.config
        }
    }

    /// Outside DRAM, ttnn gives each core the largest square of a power of two that fits. This is
    /// that square's part of the output, and how many there are down and across.
    fn squares(&self) -> ([usize; 2], [usize; 2]) {
        let [mt, _, nt] = self.case.tiles();
        let side = [16, 8, 4, 2].into_iter().find(|&side| self.estimate.fits([side; 2], 2));
        let per_core = [mt, nt].map(|tiles| tiles.min(side.unwrap_or(1)));
        (per_core, [mt.div_ceil(per_core[0]), nt.div_ceil(per_core[1])])
    }

    fn one_dimensional(&self, mcast_in0: bool) -> MatmulConfig {
        let ([mt, kt, nt], grid) = (self.case.tiles(), self.case.device_grid);
        let cores = grid[0] * grid[1];
        let per_core = if mcast_in0 { [mt, nt.div_ceil(cores)] } else { [mt.div_ceil(cores), nt] };
        let mut blocks = self.estimate.blocks(grid, per_core, &[largest_divisor(kt, 2)]);
        if !self.estimate.fits([1, 1], blocks.in0_block_w) {
            blocks.in0_block_w = 1;
        }
        MatmulConfig::Mcast1d { blocks, mcast_in0, fuse_batch: self.unfused() }
    }

    fn two_dimensional(&self, blocks: Mcast) -> MatmulConfig {
        let fuse_batch = self.unfused().filter(|_| !self.case.memory.out.is_sharded());
        MatmulConfig::Mcast2d { blocks, transpose_mcast: false, fuse_batch }
    }

    /// Only a batch on one weight has to say that it is not fused.
    fn unfused(&self) -> Option<bool> {
        (self.case.batch > self.case.w_batch()).then_some(false)
    }

    /// The choice with a `core_grid`, for interleaved activations or a single line of blocks.
    fn on_core_grid(&self) -> Result<MatmulConfig, String> {
        let (case, [columns, rows]) = (self.case, self.grid);
        let [mt, kt, nt] = case.tiles();
        // These rules prefer the wider of two subblocks.
        let wide = |[h, w]: [usize; 2]| {
            let [w, h] = largest(self.subblocks([w, h]));
            [h, w]
        };
        if case.w_batch() > 1 {
            require!(
                Fusion::of(case).fused_activation.is_none(),
                "auto with a core_grid takes no activation where each product has its own weight"
            );
            let width = shards::w_shard(case).map_or(nt, |shard| shard.shape[1]);
            if !case.memory.w.is_sharded() && !self.estimate.fits([mt, nt], 1) {
                return Ok(self.interleaved());
            }
            return Ok(reuse(self.grid, [mt, width], 1, wide([mt, width])));
        }

        let (height, shard) = (case.batch * mt, shards::a_shard(case));
        if shard.is_none() && (is_narrow(height, nt) || [mt, kt, nt].contains(&1)) {
            let (cores, tall) = (columns * rows, height > nt);
            let per_core =
                if tall { [height.div_ceil(cores), nt] } else { [height, nt.div_ceil(cores)] };
            let depth = largest_divisor(kt, kt.div_ceil(cores));
            let blocks = self.estimate.blocks(self.grid, per_core, &[depth]);
            let blocks = Mcast { out_subblock: wide(blocks.out_block()), ..blocks };
            return Ok(MatmulConfig::mcast1d(blocks, !tall));
        }
        let (per_core, depth) = match shard.map(|shard| shard.shape) {
            None => ([height.div_ceil(rows), nt.div_ceil(columns)], largest_divisor(kt, 4)),
            Some([height, width]) => ([height, (nt * width / kt).max(1)], gcd(width, kt)),
        };
        let blocks = self.estimate.blocks(self.grid, per_core, &[depth]);
        let [h, w] = wide(blocks.out_block());
        let blocks = Mcast { out_subblock: [if w == per_core[1] { h } else { 1 }, w], ..blocks };
        Ok(MatmulConfig::mcast2d(blocks, shard.is_some_and(|shard| shard.col_major)))
    }

    /// Sharded activations set the grid and the K block.
    fn following_shards(&self, shard: ShardSpec) -> Result<MatmulConfig, String> {
        let (case, ShardSpec { grid, shape: [height, width], col_major }) = (self.case, shard);
        let [mt, kt, nt] = case.tiles();
        let (rows, sharded_out) = (case.batch * mt, case.memory.out.is_sharded());
        // For a sharded output ttnn tries only a subblock that is one whole row.
        let subblock = |block: [usize; 2]| {
            largest(self.subblocks(block).filter(|&choice| !sharded_out || choice == [1, block[1]]))
        };
        if case.w_batch() > 1 {
            return Ok(reuse(grid, [height, nt], width, subblock([height, nt])));
        }
        require!(
            !case.memory.w.is_sharded(),
            "with sharded activations auto needs interleaved weights; give a config, such as \
             dram_sharded"
        );
        if case.memory.a != Placement::L1BlockSharded {
            let mcast_in0 = case.memory.a == Placement::L1WidthSharded;
            let (per_core, depth) = match mcast_in0 {
                true => ([rows, nt.div_ceil(grid[0] * grid[1])], gcd(width, kt)),
                false => ([height, nt], kt),
            };
            let blocks = self.estimate.blocks(grid, per_core, &[depth]);
            let [h, w] = blocks.out_block();
            let block = [if sharded_out && w != per_core[1] { 1 } else { h }, w];
            let blocks = Mcast { out_block: Some(block), out_subblock: subblock(block), ..blocks };
            return Ok(MatmulConfig::mcast1d(blocks, mcast_in0));
        }
        if grid.contains(&1) {
            return self.on_core_grid();
        }
        let [across, down] = if col_major { [grid[1], grid[0]] } else { grid };
        require!(
            down == rows.div_ceil(height) && across == kt.div_ceil(width),
            "auto needs a block shard on every core of the shards' grid ({}, {})",
            grid[0],
            grid[1]
        );
        let depth = if across == kt / width { gcd(width, kt) } else { 1 };
        let blocks =
            self.estimate.blocks(grid, [rows.div_ceil(down), nt.div_ceil(across)], &[depth]);
        let blocks = Mcast { out_subblock: subblock(blocks.out_block()), ..blocks };
        Ok(MatmulConfig::mcast2d(blocks, col_major))
    }

    fn subblocks(&self, block: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
        subblocks(block, self.case.compute.register_tiles())
    }
}

fn reuse(
    grid: Grid,
    per_core: [usize; 2],
    in0_block_w: usize,
    out_subblock: [usize; 2],
) -> MatmulConfig {
    let [per_core_m, per_core_n] = per_core;
    MatmulConfig::Reuse(Mcast {
        grid,
        in0_block_w,
        per_core_m,
        per_core_n,
        out_subblock,
        out_block: None,
    })
}
