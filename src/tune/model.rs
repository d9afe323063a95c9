//! A model's matrices as problems to tune.

use anyhow::Result;

use crate::models::shapes::Shapes;
use crate::sweep::check_case_count;
use crate::workload::matmul::MatmulProblem;

/// Returns the matrices of the model at `source` at each of `rows`, and how often the model runs
/// each if that is known.
pub fn counted_problems(
    source: &str,
    rows: &[usize],
) -> Result<Vec<(MatmulProblem, Option<usize>)>> {
    let shapes = Shapes::of(source)?;
    shapes.notes.iter().for_each(|note| log::info!("note: {note}"));
    check_case_count(&[shapes.list.len(), rows.len()])?;
    let at_rows = rows.iter().flat_map(|&m| shapes.list.iter().map(move |shape| (m, shape)));
    let problems = at_rows.map(|(m, shape)| {
        let problem = MatmulProblem::new(&shape.tower, &shape.name, [m, shape.k, shape.n]);
        (MatmulProblem { bias: shape.bias, ..problem }, shape.count)
    });
    Ok(problems.collect())
}
