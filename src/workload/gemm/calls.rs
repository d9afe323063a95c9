//! The ttnn calls of one batched GEMM.

use std::collections::HashMap;

use anyhow::Result;

use super::{GemmCase, GemmShape, Layout, Method};
use crate::graph::{Graph, Value};
use crate::hardware::{DType, Matmul, Placements, Spec};
use crate::ops::matmul::fastest_config;
use crate::ops::{Concat, Permute, Slice};
use crate::workload::Conditions;

/// This swaps the batch and row dimensions of `[1, b, m, *]`, in either direction.
pub(super) const SWAP_BATCH_AND_ROWS: [usize; 4] = [0, 2, 1, 3];

pub(super) struct Calls {
    /// The one batched call, or each entry's.
    pub matmul: Matmul,
    pub refusal: Option<String>,
    pub predicted_us: Option<f64>,
}

/// Plans every case. An entry's best config is searched for once, whatever the batch and layout.
pub(super) fn plan_all(
    cases: Vec<GemmCase>,
    &Conditions { grid, ref card, memory, .. }: &Conditions,
) -> Result<Vec<(GemmCase, Calls)>> {
    let mut tuned = HashMap::new();
    let plan = |case: GemmCase| {
        let GemmShape { layout, b, m, n, k } = case.shape;
        let entry = Matmul {
            device_grid: grid,
            memory: Placements { a: memory, w: memory, out: memory },
            ..Matmul::new([m, k, n], case.dtype, case.compute)
        };
        let matmul = match case.method {
            Method::Batched => Matmul { batch: b, ..entry },
            Method::PerEntry => {
                let config = *tuned.entry(entry).or_insert_with(|| fastest_config(&entry, card));
                Matmul { config, ..entry }
            }
        };
        let mut graph = Graph::outline();
        let shape = if layout == Layout::Mbn { [1, m, b, k] } else { [1, b, m, k] };
        let x = graph.declare(Spec::new(shape, DType::Bf16).placed(memory));
        let weight = Spec::new([1, matmul.batch, k, n], case.dtype).placed(memory);
        let weights = (0..b / matmul.batch.max(1)).map(|_| graph.declare(weight.clone())).collect();
        append(&mut graph, layout, matmul, x, weights)?;
        let assessment = graph.program.assess(grid, card);
        let refusal = assessment.refusal.map(|refusal| refusal.reason);
        Ok((case, Calls { matmul, refusal, predicted_us: assessment.predicted_us }))
    };
    cases.into_iter().map(plan).collect()
}

/// Goes between `[1, b, m, *]` and the layout's order, in either direction.
pub(super) fn change_layout(graph: &mut Graph, layout: Layout, x: Value) -> Result<Value> {
    match layout {
        Layout::Bmn => Ok(x),
        Layout::Mbn => graph.apply(Permute { order: SWAP_BATCH_AND_ROWS.into() }, [x]),
    }
}

/// `x` is in `layout`. `weights` holds the whole batch's, or one for each entry.
pub(super) fn append(
    graph: &mut Graph,
    layout: Layout,
    matmul: Matmul,
    x: Value,
    weights: Vec<Value>,
) -> Result<()> {
    let x = change_layout(graph, layout, x)?;
    let y = if let [w] = weights[..] {
        graph.apply(matmul, [x, w])?
    } else {
        let product = |(start, w)| {
            let entry = graph.apply(Slice { axis: 1, start, end: start + 1 }, [x])?;
            graph.apply(matmul, [entry, w])
        };
        let products = weights.into_iter().enumerate().map(product).collect::<Result<Vec<_>>>()?;
        graph.apply(Concat { axis: 1 }, products)?
    };
    let y = change_layout(graph, layout, y)?;
    graph.output(y);
    Ok(())
}
