//! One batched shape's integer operands and their reference.

use std::collections::HashMap;

use anyhow::Result;

use super::calls::SWAP_BATCH_AND_ROWS;
use super::{GemmShape, Layout, Method};
use crate::backend::Operand;
use crate::hardware::DType;
use crate::metrics::Accuracy;
use crate::tensor::product::{product, view};
use crate::tensor::random::Stream;
use crate::tensor::{Tensor, round_to_bf16};
use crate::workload::matmul::{Distribution, TileSample};
use crate::workload::measure::only_output;

/// An element is wrong if it is off by more than this, plus this share of the reference.
const TOLERANCE: f64 = 1e-2;
const SAMPLED_ENTRIES: usize = 2;

pub(super) struct Operands {
    pub shape: GemmShape,
    entries: Vec<usize>,
    sample: TileSample,
    sampled: bool,
    seed: u64,
    x: Operand,
    weights: HashMap<(DType, Method), Vec<Operand>>,
    reference: Option<Vec<f32>>,
}

fn joined(parts: &[Tensor]) -> Result<Tensor> {
    Tensor::concat(&parts.iter().collect::<Vec<_>>(), 1)
}

/// Between `[1, b, m, *]` and the layout's order, in either direction.
fn reordered(tensor: Tensor, layout: Layout) -> Result<Tensor> {
    if layout == Layout::Mbn { tensor.permuted(&SWAP_BATCH_AND_ROWS) } else { Ok(tensor) }
}

fn entry_seed(seed: u64, entry: usize) -> u64 {
    Stream::new(seed, "batch entries").word(entry as u64)
}

impl Operands {
    pub fn new(shape: GemmShape, seed: u64, sampled: bool) -> Result<Self> {
        let entries = Stream::new(seed, "sampled entries")
            .choose(if sampled { SAMPLED_ENTRIES } else { shape.b }, shape.b);
        let sample = TileSample::new(shape.m, shape.n, sampled.then_some(seed));
        let inputs = |&entry: &usize| {
            Distribution::Integers.activations(entry_seed(seed, entry), &sample.rows, shape.k)
        };
        let x = joined(&entries.iter().map(inputs).collect::<Vec<_>>())?;
        let x = Operand::new(reordered(x, shape.layout)?, DType::Bf16);
        Ok(Self {
            shape,
            entries,
            sample,
            sampled,
            seed,
            x,
            weights: HashMap::new(),
            reference: None,
        })
    }

    pub fn tiles(&self) -> usize {
        self.entries.len() * self.sample.tiles()
    }

    /// As `[k, n]`: weights are constants, so they are transposed once, on the host.
    fn weight(&self, entry: usize) -> Tensor {
        Distribution::Integers.weights(
            entry_seed(self.seed, entry),
            self.shape.k,
            &self.sample.columns,
        )
    }

    /// The input, and the weights as `method` takes them.
    pub fn inputs(&mut self, dtype: DType, method: Method) -> Result<(Operand, Vec<Operand>)> {
        if !self.weights.contains_key(&(dtype, method)) {
            let apart: Vec<Tensor> = self.entries.iter().map(|&entry| self.weight(entry)).collect();
            let tensors = if method == Method::Batched { vec![joined(&apart)?] } else { apart };
            let operand = |w| {
                Operand::sampled(w, dtype, self.sampled.then(|| self.sample.tile_columns.clone()))
            };
            let operands = tensors.into_iter().map(operand).collect();
            self.weights.insert((dtype, method), operands);
        }
        Ok((self.x.clone(), self.weights[&(dtype, method)].clone()))
    }

    /// The exact products, rounded once to the output's bf16.
    fn compute_reference(&self) -> Vec<f32> {
        let entry_product = |&entry: &usize| {
            let x = Distribution::Integers.activations(
                entry_seed(self.seed, entry),
                &self.sample.rows,
                self.shape.k,
            );
            let w = self.weight(entry);
            product(view(x.data(), x.cols()), view(w.data(), w.cols()))
        };
        self.entries.iter().flat_map(entry_product).map(|sum| round_to_bf16(sum as f32)).collect()
    }

    /// The accuracy, with `worst_at` in the `[b x m, n]` output, and the share out of tolerance.
    pub fn score(&mut self, outputs: &[Tensor]) -> Result<(Accuracy, f64)> {
        let reference = self.reference.take().unwrap_or_else(|| self.compute_reference());
        let reference = self.reference.insert(reference);
        let output = reordered(only_output(outputs, reference.len())?.clone(), self.shape.layout)?;
        let (rows, columns) = (&self.sample.rows, &self.sample.columns);
        let mut accuracy = Accuracy::of(output.data(), reference, columns.len());
        let whole_row =
            |row: usize| self.entries[row / rows.len()] * self.shape.m + rows[row % rows.len()];
        accuracy.worst_at = accuracy.worst_at.map(|[row, col]| [whole_row(row), columns[col]]);
        let is_close = |(&got, &want): (&f32, &f32)| {
            f64::from(got - want).abs() <= TOLERANCE * (1.0 + f64::from(want.abs()))
        };
        let wrong = output.data().iter().zip(&*reference).filter(|&pair| !is_close(pair)).count();
        Ok((accuracy, wrong as f64 / reference.len() as f64))
    }
}
