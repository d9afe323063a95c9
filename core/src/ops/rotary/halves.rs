//! `ttnn.experimental.rotary_embedding`: each head's two halves, turned by the angles of its position.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tables::typical_table;
use crate::hardware::{Card, ComputeConfig, DType, Fidelity, Grid, Spec, TILE, l1, tiles};
use crate::ops::cost::{Jobs, Regime, Work, product_cycles};
use crate::ops::{Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes};
use crate::tensix::ops::{Angles, HalfRotation};
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rotary {
    #[serde(flatten)]
    pub compute: ComputeConfig,
    /// In a decoding step, the one position by which every row is turned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_index: Option<usize>,
}

impl Rotary {
    fn angles(&self) -> Angles {
        self.token_index.map_or(Angles::ByPosition, Angles::Token)
    }

    /// Calls `visit` with the place of each input value, and the two places in the result that it
    /// reaches, each with its factor.
    fn for_each_value(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        mut visit: impl FnMut([usize; 2], [([usize; 2], f64); 2]),
    ) {
        let [heads, seq, width] = types.inputs[0].matrices();
        for (head, position) in ndarray::indices((heads, seq)) {
            let at = self.angles().row(&types.inputs[1].shape, head, position);
            let [cos, sin] = [1, 2].map(|role| inputs[role].rows(at, 1));
            let row = head * seq.next_multiple_of(TILE) + position;
            for col in 0..width {
                let partner = (col + width / 2) % width;
                let sign = if partner < col { -1.0 } else { 1.0 };
                let reaches =
                    [([row, col], cos[[0, col]]), ([row, partner], sign * sin[[0, partner]])];
                visit([head * seq + position, col], reaches);
            }
        }
    }
}

fn is_sharded(types: &Signature) -> bool {
    [&types.inputs[0], &types.outputs[0]].iter().any(|spec| spec.memory.placement.is_sharded())
}

impl Operation for Rotary {
    fn name(&self) -> &'static str {
        "rotary_embedding"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["x", "cos", "sin"], optional: &[] }
    }

    fn defaults(_: &Spec) -> Value {
        json!({"fidelity": "HiFi4", "fp32_acc": false})
    }

    fn typical_inputs(&self, x: &Spec) -> Vec<Spec> {
        let [_, seq, width] = x.matrices();
        let rows = self.token_index.map_or(seq, |index| index.saturating_add(1));
        let table = Spec::new([1, 1, rows, width], DType::Bf16);
        vec![x.clone(), table.clone(), table]
    }

    fn typical_values(&self, role: usize, noise: Tensor) -> Tensor {
        let half = noise.cols() / 2;
        typical_table(role, noise, |col| col % half)
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    /// The result's rows are padded to whole tiles.
    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let [x, cos, sin] = [0, 1, 2].map(|role| &inputs[role].shape);
        let &[batch, heads, seq, width] = &x[..] else {
            bail!("rotary takes [batch, heads, seq, head_dim], not {x:?}");
        };
        ensure!(
            width == TILE || width.is_multiple_of(2 * TILE),
            "rotary needs a head_dim of 32 or a multiple of 64, but x is {x:?}"
        );
        ensure!(
            batch == 1 || self.token_index.is_none(),
            "with a `token_index`, x must start with 1, but is {x:?}"
        );
        let needed = self.token_index.map_or(seq, |index| index.saturating_add(1));
        ensure!(
            cos == sin && matches!(cos[..], [1, 1, rows, cols] if rows >= needed && cols == width),
            "cos of {cos:?} and sin of {sin:?} must both be [1, 1, {needed} or more, {width}]"
        );
        ensure!(
            width > TILE || inputs[0].format != DType::Fp32,
            "ttnn garbles fp32 heads of {TILE}"
        );
        Ok(vec![inputs[0].reshaped([batch, heads, seq.next_multiple_of(TILE), width])])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call =
            Call::on("experimental.rotary_embedding", 3).with_some("token_index", self.token_index);
        types.placing(call.with("compute_kernel_config", self.compute))
    }

    /// A core holds two tile rows of each tensor, and three tiles on their way to the sum. It turns the
    /// halves of a wide head in a buffer, and those of a single tile by a product with a matrix.
    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        let [x, cos, sin] = [0, 1, 2].map(|role| types.inputs[role].format.tile_bytes());
        let bf16 = DType::Bf16.tile_bytes();
        l1::buffers_end(match tiles(types.inputs[0].cols()) {
            1 => {
                7 * x
                    + 2 * (cos + sin)
                    + if types.inputs[0].format == DType::Bfp8 { x } else { bf16 }
            }
            width => (6 * width + 1) * x + (2 * width + 1) * (cos + sin) + bf16,
        })
    }

    /// Shards and a token's row of the tables need other buffers.
    fn knows_l1(&self, types: &Signature) -> bool {
        self.token_index.is_none() && !is_sharded(types)
    }

    /// Each job is a row of tiles. Each tile takes itself, its partner and both tables, for two
    /// products, a sum, and in one half a negation.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let width = tiles(types.inputs[0].cols());
        let partner = (width > 1).then_some(&types.inputs[0]);
        let tables = if self.token_index.is_some() { 0 } else { 2 };
        let sources = types.inputs.present().take(1 + tables).chain(partner);
        // ttnn leaves the compute config off the busiest cores, unless a head is one tile.
        let compute =
            if width > 1 { ComputeConfig::new(Fidelity::HiFi4, false) } else { self.compute };
        let tile_cycles = 2.0 * card.op_timing.tile_cycles
            + 1.5 * card.op_timing.function_cycles()
            + 2.5 * product_cycles(compute);
        let mut work = Work::by_tile(types, sources, width as f64, tile_cycles, grid);
        // Three of a tile's four reads go to one bank, and the tables of a few rows lie in only some.
        for read in &mut work.reads {
            *read = read.in_banks(read.spec.tiles() as f64, card);
            read.bank_reads = 3.0;
        }
        // For one token, each core fetches both tables' tiles at once, and picks their row before all else.
        if self.token_index.is_some() {
            let (jobs, tiles) = (Jobs::new(work.cores, grid), 2.0 * width as f64);
            let reads = vec![jobs.transfer(&types.inputs[1], tiles, tiles)];
            let compute_cycles = 2.0 * tiles * card.op_timing.tile_cycles;
            work.serial_us = jobs.fetching_us(reads, card) + compute_cycles / card.clock_mhz;
        }
        Some(work.us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        Some(Regime::of(self.name(), types).with(self.token_index.is_some(), "`token_index`"))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        (types.inputs[1].format == DType::Bfp4).then(|| "tables in bfp4".into())
    }

    fn unknown_rows(&self, types: &Signature, _: &Inputs<Held>) -> Vec<usize> {
        let ([_, seq, _], [count, padded, _]) =
            (types.inputs[0].matrices(), types.outputs[0].matrices());
        (0..count * padded).filter(|row| row % padded >= seq).collect()
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, grid: Grid) -> Result<Vec<Tensor>> {
        let kernel = HalfRotation {
            angles: self.angles(),
            dtype: types.inputs[0].format,
            table_dtype: types.inputs[1].format,
            compute: self.compute,
            grid: (!is_sharded(types)).then_some(grid),
        };
        Ok(vec![kernel.compute(&inputs[0], [&inputs[1], &inputs[2]])])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let (x, mut result) = (inputs[0].matrix(), Matrix::zeros(types.outputs[0].stacked()));
        self.for_each_value(types, inputs, |from, reaches| {
            reaches.into_iter().for_each(|(to, factor)| result[to] += factor * x[from]);
        });
        Ok(vec![result])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let mut gradient = Matrix::zeros(types.inputs[0].stacked());
        self.for_each_value(types, inputs, |from, reaches| {
            gradient[from] = reaches.into_iter().map(|(to, factor)| factor * at[0][to]).sum();
        });
        Ok(vec![gradient])
    }
}
