//! The ttnn calls of one batched GEMM: what they are, whether they fit, and their predicted time.

use std::collections::HashMap;

use super::{GemmCase, GemmShape, Layout, Method};
use crate::backend::{Graph, Op, Operand, Value};
use crate::hardware::{Card, DType, Grid, MatmulCase, tiles};
use crate::program;

/// Swaps the batch and row dimensions of `[1, b, m, *]`, in either direction.
pub(super) const SWAP_BATCH_AND_ROWS: [usize; 4] = [0, 2, 1, 3];

pub(super) struct Calls {
    /// The one batched call, or each entry's.
    pub matmul: MatmulCase,
    pub refusal: Option<String>,
    pub predicted_us: Option<f64>,
}

/// Plans every case. An entry's best config is searched for once, whatever the batch and layout.
pub(super) fn plan_all(cases: Vec<GemmCase>, grid: Grid, card: &Card) -> Vec<(GemmCase, Calls)> {
    let mut tuned = HashMap::new();
    let plan = |case: GemmCase| {
        let GemmShape { b, m, n, k, .. } = case.shape;
        let entry = MatmulCase {
            device_grid: grid,
            ..MatmulCase::new([m, k, n], case.dtype, case.compute)
        };
        let matmul = match case.method {
            Method::Batched => MatmulCase { batch: b, ..entry },
            Method::PerEntry => {
                let config =
                    *tuned.entry(entry).or_insert_with(|| program::fastest_config(&entry, card));
                MatmulCase { config, ..entry }
            }
        };
        (case, Calls::new(&case, matmul, card))
    };
    cases.into_iter().map(plan).collect()
}

/// The bytes of `count` tiled bf16 matrices.
fn stored(count: usize, rows: usize, cols: usize) -> f64 {
    count as f64 * (tiles(rows) * tiles(cols) * DType::Bf16.tile_bytes()) as f64
}

impl Calls {
    fn new(case: &GemmCase, matmul: MatmulCase, card: &Card) -> Self {
        let GemmShape { layout, b, m, n, k } = case.shape;
        let (x, y) = (stored(b, m, k), stored(b, m, n));
        // Each copy, as bytes read and written, and how many there are of it.
        let mut copies = Vec::new();
        let mut resident = x + y + MatmulCase { batch: b, ..matmul }.weight_bytes();
        if layout == Layout::Mbn {
            // Tiles pad the batch to 32 when it is the second-to-last dimension.
            let (x_mbn, y_mbn) = (stored(m, b, k), stored(m, b, n));
            copies.extend([(x_mbn, x, 1), (y, y_mbn, 1)]);
            resident += x_mbn + y_mbn;
        }
        if case.method == Method::PerEntry && b > 1 {
            copies.extend([(stored(1, m, k), stored(1, m, k), b), (y, y, 1)]);
            resident += stored(1, m, k) + y;
        }
        let copy_us: f64 = copies
            .into_iter()
            .map(|(read, written, count)| {
                count as f64 * program::predict_stream_us(read, written, card)
            })
            .sum();
        let too_large = (resident > card.dram_bytes as f64).then(|| {
            format!(
                "its tensors take {resident:.0} B, and the card's DRAM has {} B",
                card.dram_bytes
            )
        });
        let assessment = program::assess(&matmul, card);
        Self {
            matmul,
            refusal: too_large.or(assessment.error),
            predicted_us: assessment
                .predicted_us
                .map(|us| us * (b / matmul.batch) as f64 + copy_us),
        }
    }

    /// `x` is in the case's layout. `weights` is the whole batch's, or one for each entry.
    pub fn append(&self, graph: &mut Graph, case: &GemmCase, x: Value, weights: &[Operand]) {
        let change_layout = |graph: &mut Graph, x| match case.shape.layout {
            Layout::Bmn => x,
            Layout::Mbn => graph.push(Op::Permute { x, order: SWAP_BATCH_AND_ROWS.into() }),
        };
        let x = change_layout(graph, x);
        let products: Vec<_> = (weights.iter().enumerate())
            .map(|(entry, w)| {
                let is_whole = weights.len() == 1;
                let a = if is_whole {
                    x
                } else {
                    graph.push(Op::Slice { x, axis: 1, start: entry, end: entry + 1 })
                };
                let w = graph.input(w);
                graph.push(Op::Matmul { a, w, bias: None, case: self.matmul })
            })
            .collect();
        let y = match products[..] {
            [whole] => whole,
            _ => graph.push(Op::Concat { parts: products, axis: 1 }),
        };
        let y = change_layout(graph, y);
        graph.output(y);
    }
}
