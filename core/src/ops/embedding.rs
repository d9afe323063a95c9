//! `ttnn.embedding`: for each of the `ids`, that row of the table `weight`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::cost::{Jobs, Regime, Work};
use super::{Argument, Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes};
use crate::hardware::rule::require;
use crate::hardware::{Card, DType, Grid, Spec, TILE, l1, layout, tiles};
use crate::tensix::formats::pack;
use crate::tensor::Tensor;

const TABLE: usize = 0;
const IDS: usize = 1;
/// How many ids a typical call has.
const TYPICAL_IDS: usize = 512;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Embedding {
    /// The result is row-major, and not in tiles.
    #[serde(default)]
    pub row_major: bool,
}

fn table_rows(ids: &Tensor, table: &Spec) -> Result<Vec<usize>> {
    let rows = table.stacked().0;
    let row = |&id: &f32| {
        ensure!((0.0..rows as f32).contains(&id), "id {id} is outside a table of {rows} rows");
        Ok(id as usize)
    };
    ids.data().iter().map(row).collect()
}

impl Operation for Embedding {
    fn name(&self) -> &'static str {
        "embedding"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["weight", "ids"], optional: &[] }
    }

    fn typical_inputs(&self, table: &Spec) -> Vec<Spec> {
        let ids = Spec::new([1, TYPICAL_IDS.min(table.stacked().0)], DType::Uint32);
        vec![table.clone(), Spec { row_major: true, ..ids }]
    }

    fn typical_values(&self, role: usize, noise: Tensor) -> Tensor {
        let count = noise.cols() as u32;
        if role == IDS { noise.map(|value| (value.to_bits() % count) as f32) } else { noise }
    }

    fn takes(&self) -> Takes {
        Takes { shards: false, rows: true, integers: true }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (ids, table) = (&inputs[IDS], &inputs[TABLE]);
        ensure!(table.matrices()[0] == 1, "the table is {:?}, not one matrix", table.shape);
        let shape = match ids.shape[..] {
            [length] => vec![length, table.cols()],
            _ => vec![ids.shape[0], ids.cols(), table.cols()],
        };
        ensure!(
            shape.iter().product::<usize>() == ids.values() * table.cols(),
            "the ids are {:?}, not [batch, seq]",
            ids.shape
        );
        Ok(vec![Spec {
            row_major: self.row_major,
            ..Spec::new(shape, DType::Bf16).placed(ids.memory)
        }])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call = Call::new("embedding").arg(Argument::Input(IDS)).arg(Argument::Input(TABLE));
        types.placing(call.with("layout", layout(self.row_major)))
    }

    /// A core holds two tile rows of the table's rows, and two of the result.
    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        const WIDEST_RUN: usize = 64;
        let (table, ids) = (&types.inputs[TABLE], types.inputs[IDS].format);
        require!(table.format == DType::Bf16, "the table must be bf16, not {}", table.format);
        require!(
            [DType::Uint32, DType::Bf16].contains(&ids),
            "the ids must be uint32 or bf16, not {ids}"
        );
        l1::buffers_end(4 * tiles(table.cols()).min(WIDEST_RUN) * DType::Bf16.tile_bytes())
    }

    /// ttnn chooses among several kernels, and may tile the result in a second one.
    fn knows_l1(&self, _: &Signature) -> bool {
        false
    }

    /// A job fetches its ids and then their rows: one at a time, or a row of tiles at once.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (table, out) = (&types.inputs[TABLE], &types.outputs[0]);
        let rows = Spec { row_major: true, ..table.clone() };
        let untiling =
            if table.row_major { 0.0 } else { Work::relayout(table, &rows, grid, card).us(card) };
        let (width, job_rows) =
            (tiles(out.cols()) as f64, if self.row_major { TILE / 2 } else { TILE });
        let jobs = Jobs::new(out.stacked().0.div_ceil(job_rows) as f64, grid);
        let work = if self.row_major {
            let transfer = |spec| vec![jobs.transfer(spec, width / 2.0, width / TILE as f64)];
            let work = Work::new(jobs, transfer(&rows), transfer(out));
            Work { steps: jobs.rounds * job_rows as f64, ..work }
        } else {
            let read = jobs.transfer(&rows, width, width).in_banks(table.stacked().0 as f64, card);
            let work = Work::new(jobs, vec![read], vec![jobs.transfer(out, width, 1.0)]);
            Work { compute_cycles: jobs.rounds * width * card.op_timing.tile_cycles, ..work }
        };
        Some(
            untiling
                + Work { reader_us: jobs.rounds * card.op_timing.dram_wait_us, ..work }.us(card),
        )
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        let (table, out) = (&types.inputs[TABLE], &types.outputs[0]);
        let regime = Regime::new(self.name(), [table], out).with(!table.row_major, "a tiled table");
        Some(regime.sized("tiles", out.tiles()).sized("width", out.cols()))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let format = types.inputs[TABLE].format;
        (format != DType::Bf16).then(|| format!("a table in {format}"))
    }

    /// Rows pass through the packer on their way into tiles, or out of them.
    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let rows = table_rows(&inputs[IDS], &types.inputs[TABLE])?;
        let is_packed = !(self.row_major && types.inputs[TABLE].row_major);
        Ok(vec![Tensor::from_rows(types.outputs[0].shape.clone(), |index, row| {
            row.copy_from_slice(inputs[TABLE].row(rows[index]));
            if is_packed {
                pack(row, DType::Bf16);
            }
        })])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![inputs[TABLE].picked(&table_rows(&inputs[IDS].tensor(), &types.inputs[TABLE])?)])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let (table, ids) = (&types.inputs[TABLE], inputs[IDS].tensor());
        let mut at_table = Matrix::zeros(table.stacked());
        for (row, gradient) in table_rows(&ids, table)?.into_iter().zip(at[0].rows()) {
            at_table.row_mut(row).scaled_add(1.0, &gradient);
        }
        Ok(vec![at_table])
    }
}
