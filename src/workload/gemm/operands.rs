//! One batched shape's integer operands and their reference.

use std::borrow::Cow;

use anyhow::Result;
use half::bf16;

use super::calls::{SWAP_BATCH_AND_ROWS, change_layout};
use super::{GemmShape, Layout, Method};
use crate::graph::{Graph, Operand, Value};
use crate::hardware::{BackendKind, DType, Placement, TILE};
use crate::metrics::Accuracy;
use crate::ops::{Concat, Slice};
use crate::tensor::Tensor;
use crate::tensor::product::{product, view};
use crate::tensor::random::Stream;
use crate::workload::matmul::{Distribution, TileSample};
use crate::workload::measurement::only_output;

/// An element is wrong if it is off by more than this, plus this share of the reference.
const TOLERANCE: f64 = 1e-2;
const SAMPLED_ENTRIES: usize = 2;
/// An input of more values than this (256 MiB) is put together on the device.
const MAX_UPLOADED_VALUES: usize = 1 << 26;

pub(super) struct Operands {
    pub shape: GemmShape,
    entries: Vec<usize>,
    sample: TileSample,
    sampled: bool,
    seed: u64,
    x: Operand,
    /// Only the last case's weights are kept, because each form is another copy.
    weights: Option<((DType, Method), Vec<Operand>)>,
    reference: Option<Vec<bf16>>,
}

/// The entries of a large input are windows of one matrix, each a tile lower than the last, so that
/// the host never holds them all. This gives that matrix's rows.
fn shared_rows(GemmShape { b, m, k, .. }: GemmShape, sampled: bool) -> Option<usize> {
    let rows = m + (b - 1) * TILE;
    (!sampled && b * m * k > MAX_UPLOADED_VALUES && rows < b * m).then_some(rows)
}

/// About the most bytes that this process holds for a shape.
pub(super) fn peak_bytes(shape: GemmShape, backend: BackendKind, sampled: bool) -> usize {
    let sample = TileSample::new(shape.m, shape.n, sampled.then_some(0));
    let b = if sampled { shape.b.min(SAMPLED_ENTRIES) } else { shape.b };
    let (m, n, k) = (sample.rows.len(), sample.columns.len(), shape.k);
    let held = 8 * k * (shared_rows(shape, sampled).unwrap_or(b * m) + b * n) + 14 * b * m * n;
    // The emulator keeps the result of every step.
    let steps = if backend == BackendKind::Emulator { 16 * b * m * (k + n) } else { 0 };
    held + steps + 12 * m * (k + n)
}

fn joined(parts: &[Tensor]) -> Result<Tensor> {
    Tensor::concat(&parts.iter().collect::<Vec<_>>(), 1)
}

/// Between `[1, b, m, *]` and the layout's order, in either direction.
fn reordered(tensor: Cow<Tensor>, layout: Layout) -> Result<Cow<Tensor>> {
    Ok(if layout == Layout::Mbn {
        Cow::Owned(tensor.permuted(&SWAP_BATCH_AND_ROWS)?)
    } else {
        tensor
    })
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
        let x = match shared_rows(shape, sampled) {
            Some(rows) => {
                Distribution::Integers.activations(seed, &Vec::from_iter(0..rows), shape.k)
            }
            None => {
                let x = joined(&entries.iter().map(inputs).collect::<Vec<_>>())?;
                reordered(Cow::Owned(x), shape.layout)?.into_owned()
            }
        };
        let x = Operand::new(x, DType::Bf16);
        Ok(Self { shape, entries, sample, sampled, seed, x, weights: None, reference: None })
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

    /// Puts the input into `graph` in the shape's layout, before the timed part.
    pub fn input(&self, graph: &mut Graph, memory: Placement) -> Result<Value> {
        let mut x = graph.input_in(&self.x, memory);
        if shared_rows(self.shape, self.sampled).is_some() {
            let starts = self.entries.iter().map(|entry| entry * TILE);
            let window =
                |start| graph.apply(Slice { axis: 2, start, end: start + self.shape.m }, [x]);
            let windows = starts.map(window).collect::<Result<Vec<_>>>()?;
            x = graph.apply(Concat { axis: 1 }, windows)?;
            x = change_layout(graph, self.shape.layout, x)?;
            graph.start_timed_part();
        }
        Ok(x)
    }

    /// The weights as `method` takes them.
    pub fn weights(&mut self, dtype: DType, method: Method) -> Result<Vec<Operand>> {
        self.weights.take_if(|(form, _)| *form != (dtype, method));
        if let Some((_, kept)) = &self.weights {
            return Ok(kept.clone());
        }
        let apart: Vec<Tensor> = self.entries.iter().map(|&entry| self.weight(entry)).collect();
        let tensors = if method == Method::Batched { vec![joined(&apart)?] } else { apart };
        let operand =
            |w| Operand::sampled(w, dtype, self.sampled.then(|| self.sample.tile_columns.clone()));
        let operands: Vec<_> = tensors.into_iter().map(operand).collect();
        self.weights = Some(((dtype, method), operands.clone()));
        Ok(operands)
    }

    /// The exact products, rounded once to the output's bf16.
    fn compute_reference(&self) -> Vec<bf16> {
        let GemmShape { m, k, .. } = self.shape;
        let entry_product = |&entry: &usize| {
            let (seed, rows) = match shared_rows(self.shape, self.sampled) {
                Some(_) => (self.seed, Vec::from_iter(entry * TILE..entry * TILE + m)),
                None => (entry_seed(self.seed, entry), self.sample.rows.clone()),
            };
            let (x, w) = (Distribution::Integers.activations(seed, &rows, k), self.weight(entry));
            product(view(x.data(), k), view(w.data(), w.cols()))
        };
        self.entries.iter().flat_map(entry_product).map(|sum| bf16::from_f32(sum as f32)).collect()
    }

    /// The accuracy, with `worst_at` in the `[b x m, n]` output, and the share out of tolerance.
    pub fn score(&mut self, outputs: &[Tensor]) -> Result<(Accuracy, f64)> {
        let reference = self.reference.take().unwrap_or_else(|| self.compute_reference());
        let reference = self.reference.insert(reference);
        let output =
            reordered(Cow::Borrowed(only_output(outputs, reference.len())?), self.shape.layout)?;
        let (rows, columns) = (&self.sample.rows, &self.sample.columns);
        let mut accuracy = Accuracy::of(output.data(), reference, columns.len());
        let whole_row =
            |row: usize| self.entries[row / rows.len()] * self.shape.m + rows[row % rows.len()];
        accuracy.worst_at = accuracy.worst_at.map(|[row, col]| [whole_row(row), columns[col]]);
        let is_close = |(&got, &want): (&f32, &bf16)| {
            let want = want.to_f32();
            f64::from(got - want).abs() <= TOLERANCE * (1.0 + f64::from(want.abs()))
        };
        let wrong = output.data().iter().zip(&*reference).filter(|&pair| !is_close(pair)).count();
        Ok((accuracy, wrong as f64 / reference.len() as f64))
    }
}
