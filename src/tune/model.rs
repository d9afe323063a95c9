//! A model's matrices as problems to tune.

use anyhow::Result;
use serde_json::Value;

use crate::models::Config;
use crate::models::shapes::{LM_HEAD, Shape, Shapes, from_config};
use crate::sweep::check_case_count;
use crate::workload::matmul::Problem;

/// Returns the projections of the layers of each transformer in `config`, at each of `rows`. Q, K and V are
/// fused, and so are gate and up.
pub fn problems(config: &Value, rows: &[usize]) -> Result<Vec<Problem>> {
    let mut shapes = from_config(&Config::new(config)?)?.list;
    shapes.retain(|shape| shape.name != LM_HEAD);
    at_rows(&shapes, rows)
}

/// Returns the matrices of the model at `source`, each with how often the model runs it if that is known.
pub fn counted_problems(source: &str, rows: &[usize]) -> Result<Vec<(Problem, Option<usize>)>> {
    let shapes = Shapes::of(source)?;
    shapes.notes.iter().for_each(|note| log::info!("note: {note}"));
    let counts = shapes.list.iter().map(|shape| shape.count).cycle();
    Ok(at_rows(&shapes.list, rows)?.into_iter().zip(counts).collect())
}

/// Returns all the shapes at the first of `rows`, then all at the next.
fn at_rows(shapes: &[Shape], rows: &[usize]) -> Result<Vec<Problem>> {
    check_case_count(&[shapes.len(), rows.len()])?;
    let problem = |Shape { tower, name, k, n, bias, .. }: &Shape, m| Problem {
        bias: *bias,
        ..Problem::new(tower, name, [m, *k, *n])
    };
    Ok(rows.iter().flat_map(|&m| shapes.iter().map(move |shape| problem(shape, m))).collect())
}
