//! Random matmul cases. Most are near to legal, so that the later rules get their turn.

use gr00t_bench::tensor::random::Stream;
use serde_json::{Value, json};

pub const FAMILIES: [&str; 6] = ["auto", "mcast2d", "mcast1d", "minimal", "dram_sharded", "reuse"];

const WIDTH: &str = "l1_width_sharded";
const HEIGHT: &str = "l1_height_sharded";
const BLOCK: &str = "l1_block_sharded";
const BANKS: &str = "dram_width_sharded";

pub struct Dice(Stream, u64);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Stream::new(seed, "legality"), 0)
    }

    /// A roll is from 1 to `most`.
    pub fn roll(&mut self, most: usize) -> usize {
        self.1 += 1;
        1 + self.0.below(self.1, most)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.roll(count) == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(choices.len()) - 1]
    }

    /// The part nearly always divides `whole`.
    pub fn part(&mut self, whole: usize, most: usize) -> usize {
        let divisors: Vec<usize> = (1..=most).filter(|part| whole.is_multiple_of(*part)).collect();
        if self.one_in(40) { self.roll(most) } else { self.pick(&divisors) }
    }

    /// The share is mostly an even one.
    fn share(&mut self, tiles: usize, cores: usize) -> usize {
        let even = tiles.div_ceil(cores);
        if self.one_in(10) { self.roll(2 * even + 2) } else { even }
    }

    pub fn grid(&mut self) -> [usize; 2] {
        let any = [self.roll(12), self.roll(11)];
        self.pick(&[[11, 10], [11, 10], [8, 8], [8, 1], [1, 8], any, any, any])
    }

    /// A tensor is mostly interleaved or in the shards that its kernel `prefers`.
    fn placement(&mut self, prefers: &'static str, one_in: usize) -> &'static str {
        match (self.one_in(15), self.one_in(one_in)) {
            (true, _) => self.pick(&["dram", "l1", WIDTH, HEIGHT, BLOCK]),
            (_, true) => prefers,
            _ => self.pick(&["dram", "dram", "l1"]),
        }
    }

    pub fn shard(
        &mut self,
        placement: &str,
        [rows, cols]: [usize; 2],
        [x, y]: [usize; 2],
        turned: bool,
    ) -> Value {
        let col_major = turned != self.one_in(20);
        let [down, across] = match placement {
            BLOCK if col_major => [x, y],
            BLOCK => [y, x],
            HEIGHT => [x * y, 1],
            _ => [1, x * y],
        };
        let shape = [self.share(rows, down), self.share(cols, across)];
        let used = [cols.div_ceil(shape[1]), rows.div_ceil(shape[0])];
        let grid = match placement {
            BLOCK if self.one_in(8) => [x, y],
            BLOCK if col_major => [used[1], used[0]],
            BLOCK => used,
            _ => [x, y],
        };
        json!({ "grid": grid, "shape": shape, "col_major": col_major })
    }

    /// The config mostly agrees with the activations' `shard`, if there is one.
    fn config(
        &mut self,
        family: &str,
        [mt, kt, nt]: [usize; 3],
        grid: [usize; 2],
        flag: bool,
        shard: &Value,
    ) -> Value {
        let grid = if self.one_in(10) { self.grid() } else { grid };
        let side = |side: usize| shard["shape"][side].as_u64().map(|tiles| tiles as usize);
        let width = side(1).unwrap_or(kt);
        let depth = if side(1).is_some() && (family == "reuse" || self.one_in(2)) {
            width
        } else {
            self.part(width, 32)
        };
        let (direction, [along_m, along_n]) = match (family, flag) {
            ("auto", true) => return json!({ "family": family, "core_grid": grid }),
            ("auto", false) => return json!({ "family": family }),
            ("minimal", _) => {
                let [m, k, n] = [12; 3].map(|most| self.roll(most));
                return json!({
                    "family": family, "grid": grid, "M_block": m, "K_block": k, "N_block": n,
                    "subblock": [self.part(m, 4), self.part(n, 4)],
                });
            }
            ("dram_sharded", _) => {
                return json!({
                    "family": family, "in0_block_w": depth * self.pick(&[1, 1, 1, 2, 4]),
                    "per_core_M": self.share(mt, 1), "per_core_N": self.share(nt, grid[0] * grid[1]),
                    "num_workers_per_dram_bank": ([1, 2, 1, 3, 2, 1, 4][(depth + grid[0] + nt) % 7]),
                });
            }
            ("reuse", _) => {
                let whole = if flag { mt.div_ceil(grid[0] * grid[1]) } else { self.part(mt, 24) };
                let [m, n] = [side(0).unwrap_or(whole), self.share(nt, 1)];
                return json!({
                    "family": family, "grid": grid, "in0_block_w": depth, "per_core_M": m,
                    "per_core_N": n, "out_subblock": [self.part(m, 2), self.part(n, 4)],
                });
            }
            ("mcast2d", true) => ("transpose_mcast", grid),
            ("mcast2d", false) => ("transpose_mcast", [grid[1], grid[0]]),
            (_, true) => ("mcast_in0", [1, grid[0] * grid[1]]),
            (_, false) => ("mcast_in0", [grid[0] * grid[1], 1]),
        };
        let height = side(0).filter(|_| !self.one_in(20)).unwrap_or(self.share(mt, along_m));
        let per_core = [height, self.share(nt, along_n)];
        let block = per_core.map(|side| if self.one_in(3) { self.part(side, 32) } else { side });
        let sub_height = if self.one_in(2) { 1 } else { self.part(block[0], 4) };
        json!({
            "family": family, "grid": grid, direction: flag, "in0_block_w": depth,
            "per_core_M": per_core[0], "per_core_N": per_core[1], "out_block": block,
            "out_subblock": [sub_height, self.part(block[1], 4)],
        })
    }

    pub fn case(&mut self, family: &str) -> Value {
        let sizes = [1, 2, 3, 4, 8, 11, 16, 22, 32, 33, 48, 64, 135, 176, 384];
        let most = if family == "reuse" { 8 } else { self.pick(&[8, 12, sizes.len()]) };
        let mut tiles = [(); 3].map(|()| self.pick(&sizes[..most]));
        let mut grid = self.grid();
        let decodes = family == "dram_sharded" && !self.one_in(20);
        if decodes {
            grid = [self.pick(&[1, 2, 4, 8, 8, 11]), self.pick(&[1, 1, 2, 4, 7, 8])];
            let depth = if self.one_in(8) { tiles[1] } else { grid[0] * grid[1] * self.roll(8) };
            tiles = [1, depth, self.pick(&sizes) * self.pick(&[1, 1, 3])];
        }
        let [m, k, n] = tiles.map(|count| 32 * count - self.pick(&[0, 0, 0, 5, 16]));
        let batched = self.one_in(if family == "reuse" {
            2
        } else if decodes {
            30
        } else {
            5
        });
        let batch = if batched { self.pick(&[2, 3, 8, 64]) } else { 1 };
        let broadcast = self.one_in(if family == "reuse" { 20 } else { 2 });
        let shared = if broadcast { Some("w") } else { self.one_in(4).then_some("a") };
        let fuse_batch = (broadcast || !batched) != self.one_in(if batched { 4 } else { 30 });

        let flag = self.one_in(2);
        let shards = match (family, flag) {
            ("mcast2d", false) if self.one_in(5) => HEIGHT,
            ("mcast2d", _) => BLOCK,
            ("mcast1d", true) | ("dram_sharded", _) => WIDTH,
            ("mcast1d" | "reuse", _) => HEIGHT,
            _ => self.pick(&[WIDTH, HEIGHT, BLOCK]),
        };
        let (a_odds, w_odds) = if family == "dram_sharded" { (1, 1) } else { (3, 8) };
        let w_shards = if family == "reuse" { HEIGHT } else { self.pick(&[BANKS, BANKS, WIDTH]) };
        let out_shards = if family == "mcast2d" { BLOCK } else { shards };
        let [a, w, out] = [(shards, a_odds), (w_shards, w_odds), (out_shards, a_odds)]
            .map(|(prefers, odds)| self.placement(prefers, odds));
        let formats =
            [(); 3].map(|()| self.pick(&["bf16", "bf16", "bfp8", "bfp8", "bfp4", "fp32"]));
        let mut case = json!({
            "M": m, "K": k, "N": n, "batch": batch, "broadcast": shared,
            "a_dtype": formats[0], "w_dtype": formats[1], "out_dtype": formats[2],
            "fidelity": self.pick(&["LoFi", "HiFi2", "HiFi4"]), "fp32_acc": self.one_in(2),
            "packer_l1_acc": self.one_in(2), "math_approx_mode": self.one_in(2),
            "bias": self.one_in(2), "memory": { "a": a, "w": w, "out": out },
        });
        if self.one_in(5) {
            case["fused_activation"] =
                self.pick(&["relu", "silu", "gelu", "gelu_approx", "gelu_tanh"]).into();
        }
        if self.one_in(4) {
            case["l1_taken"] = (2048 * self.roll(690)).into();
        }
        let [mt, kt, nt] = tiles;
        if family == "reuse" && [a, w].contains(&HEIGHT) && !self.one_in(4) {
            // This kernel needs equal shards on all of their grid.
            grid = [self.part(batch, 8), if w == HEIGHT { 1 } else { self.part(mt, 10) }];
        }
        if a.ends_with("sharded") {
            let column = a == HEIGHT && family == "mcast2d";
            let shard_grid = if column { [1, grid[1]] } else { grid };
            case["a_shard"] =
                self.shard(a, [batch * mt, kt], shard_grid, family == "mcast2d" && flag);
        }
        if w.starts_with("l1_") && !self.one_in(4) {
            let rows = if broadcast { kt } else { batch * kt };
            let shard_grid = if family == "mcast2d" { [grid[0], 1] } else { grid };
            case["w_shard"] = self.shard(w, [rows, nt], shard_grid, false);
        }
        let rows = if fuse_batch || family == "reuse" { batch * mt } else { mt };
        case["config"] = self.config(family, [rows, kt, nt], grid, flag, &case["a_shard"]);
        if family.starts_with("mcast") {
            case["config"]["fuse_batch"] = fuse_batch.into();
        }
        case
    }
}
