//! `ttnn.experimental.rotary_embedding_llama`: x cos + (x T) sin, where the tile T turns each pair of
//! neighbours. It takes `[batch, heads, seq, head_dim]`, or `[1, users, heads, head_dim]` in a decoding step.

use anyhow::{Result, bail, ensure};
use ndarray::s;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tables::typical_table;
use crate::hardware::rule::require;
use crate::hardware::{Card, ComputeConfig, DType, Grid, Placement, Spec, TILE, l1, tiles};
use crate::ops::cost::{Jobs, Regime, Transfer, Work, product_cycles};
use crate::ops::decoding::{by_user, one_to_a_core};
use crate::ops::{Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes};
use crate::tensix::ops::{Angles, rotate_by_matrix};
use crate::tensor::Tensor;

/// A core with more rows of tiles than this fetches the tables again for each head.
const ROWS_THAT_SHARE_TABLES: f64 = 8.0;

const TURN: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RotaryLlama {
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(default)]
    pub is_decode_mode: bool,
}

impl RotaryLlama {
    fn angles(&self) -> Angles {
        if self.is_decode_mode { Angles::ByUser } else { Angles::ByPosition }
    }
}

/// ttnn deals out the heads too if rows of tiles would leave three cores in four idle.
fn heads_of_a_job(x: &Spec, [columns, rows]: Grid) -> usize {
    let heads = x.shape[1];
    let idle_ratio = columns.saturating_mul(rows) / (x.tile_extent()[0] / heads);
    if idle_ratio >= 4 { heads.div_ceil(idle_ratio) } else { heads }
}

impl Operation for RotaryLlama {
    fn name(&self) -> &'static str {
        "rotary_embedding_llama"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["x", "cos", "sin", "trans_mat"], optional: &[] }
    }

    fn defaults(_: &Spec) -> Value {
        json!({"fidelity": "HiFi4", "fp32_acc": false})
    }

    fn typical_inputs(&self, x: &Spec) -> Vec<Spec> {
        let [users, seq, width] = x.matrices();
        if !self.is_decode_mode {
            let table = Spec::new([1, 1, seq, width], DType::Bf16);
            return vec![
                x.clone(),
                table.clone(),
                table,
                Spec::new([1, 1, TILE, TILE], DType::Bf16),
            ];
        }
        let table = Spec::new([1, users, 1, width], DType::Bf16).placed(by_user(x));
        let turns = one_to_a_core(Placement::L1HeightSharded, users, [TILE; 2]);
        let turn = Spec::new([1, 1, users * TILE, TILE], DType::Bf16).placed(turns);
        vec![x.clone().placed(by_user(x)), table.clone(), table, turn]
    }

    fn typical_values(&self, role: usize, noise: Tensor) -> Tensor {
        match role {
            TURN => Tensor::from_rows(noise.shape(), |row, values| {
                values[(row % TILE) ^ 1] = if row.is_multiple_of(2) { 1.0 } else { -1.0 };
            }),
            _ => typical_table(role, noise, |col| col / 2),
        }
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let [x, cos, sin, turn] = [0, 1, 2, TURN].map(|role| &inputs[role].shape);
        let (&[batch, heads, seq, width], &[1, tables, rows, cols]) = (&x[..], &cos[..]) else {
            bail!("it takes x and tables of four dimensions, not {x:?} and {cos:?}");
        };
        let covers = match self.is_decode_mode {
            true => batch == 1 && tables == heads && seq.max(rows) <= TILE,
            false => [1, heads].contains(&tables) && rows >= seq,
        };
        ensure!(
            covers && cos == sin && cols == width,
            "cos of {cos:?} and sin of {sin:?} do not fit x of {x:?}"
        );
        ensure!(width.is_multiple_of(TILE), "a head of {width} is not modelled; use whole tiles");
        let turns = if self.is_decode_mode { heads } else { 1 };
        ensure!(
            matches!(turn[..], [1, 1, rows, TILE] if rows >= turns * TILE),
            "`trans_mat` is {turn:?}, not [1, 1, {}, {TILE}]",
            turns * TILE
        );
        Ok(vec![inputs[0].clone()])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call = Call::on("experimental.rotary_embedding_llama", 4)
            .with("is_decode_mode", self.is_decode_mode);
        types.placing(call.with("compute_kernel_config", self.compute))
    }

    /// A core holds a row of tiles for each of three steps, and two of each tensor that is not sharded.
    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        let (x, widest) = (&types.inputs[0], self.compute.register_tiles() * TILE);
        require!(
            types.inputs.present().all(|spec| spec.format == DType::Bf16),
            "all its inputs must be bf16"
        );
        require!(
            x.cols() <= widest,
            "at this accumulation a head may be {widest} wide, not {}",
            x.cols()
        );
        require!(
            x.memory.placement.is_sharded() == self.is_decode_mode,
            "x must be sharded in decode mode, and only then"
        );
        let held = if self.is_decode_mode { 3 * tiles(x.cols()) } else { 11 * tiles(x.cols()) + 1 };
        l1::buffers_end(held * DType::Bf16.tile_bytes())
    }

    /// With a long sequence, a core keeps several rows of the tables.
    fn knows_l1(&self, _: &Signature) -> bool {
        self.is_decode_mode
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (x, timing) = (&types.inputs[0], &card.op_timing);
        let width = tiles(x.cols()) as f64;
        let (jobs, job_tiles) = Jobs::of_shards(x).unwrap_or_else(|| {
            let own = heads_of_a_job(x, grid) as f64;
            (Jobs::new(x.tiles() as f64 / width / own, grid), own * width)
        });
        let mut work = Work::new(jobs, Vec::new(), Vec::new());
        if !x.memory.placement.is_sharded() {
            let keeps_tables = jobs.rounds * job_tiles <= ROWS_THAT_SHARE_TABLES * width;
            let table_tiles = if keeps_tables { width } else { job_tiles };
            // The tables arrive with the row that they turn.
            let table = |role| Transfer {
                waits: 0.0,
                ..jobs.transfer(&types.inputs[role], table_tiles, 1.0)
            };
            work.reads = vec![jobs.transfer(x, job_tiles, width), table(1), table(2)];
            // Every core first fetches the same tile.
            let matrix = Transfer::new(&types.inputs[TURN], jobs.cores, 1.0, 1.0);
            work.serial_us = jobs.fetching_us(vec![matrix.in_banks(1.0, card)], card);
            work.writes = vec![jobs.transfer(&types.outputs[0], job_tiles, width)];
            work.steps *= job_tiles / width;
        }
        let passes = 4.0 * jobs.rounds * job_tiles;
        work.compute_cycles = passes * (timing.tile_cycles + product_cycles(self.compute));
        Some(Work { serial_us: work.serial_us + timing.rotary_start_us, ..work }.us(card))
    }

    fn regime(&self, types: &Signature, grid: Grid) -> Option<Regime> {
        let x = &types.inputs[0];
        let is_spread = !self.is_decode_mode && heads_of_a_job(x, grid) < x.shape[1];
        Some(Regime::of(self.name(), types).with(is_spread, "`head_parallel`"))
    }

    fn emulate(&self, _: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let tables = [&*inputs[1], &*inputs[2]];
        Ok(vec![rotate_by_matrix(&inputs[0], tables, &inputs[TURN], self.angles(), self.compute)])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let ([_, seq, width], x) = (types.inputs[0].matrices(), inputs[0].matrix());
        let mut result = Matrix::zeros(x.dim());
        for (index, mut row) in result.rows_mut().into_iter().enumerate() {
            let (matrix, position) = (index / seq, index % seq);
            let turn = inputs[TURN].rows(self.angles().turn(matrix) * TILE, TILE);
            for first in (0..width).step_by(TILE) {
                let part = s![first..first + TILE];
                row.slice_mut(part).assign(&x.row(index).slice(part).dot(&turn));
            }
            let at = self.angles().row(&types.inputs[1].shape, matrix, position);
            row *= &inputs[2].rows(at, 1).row(0);
            row += &(&x.row(index) * &inputs[1].rows(at, 1).row(0));
        }
        Ok(vec![result])
    }
}
