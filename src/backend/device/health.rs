//! The probe that tells whether a device can be trusted with the next case.

use super::connection::Connection;
use crate::backend::BackendError;
use crate::graph::{Graph, Operand};
use crate::hardware::{DType, TILE};
use crate::ops::Add;
use crate::tensor::Tensor;

/// Adds small whole numbers, which is exact, with a tile for every core to work on.
pub fn probe(connection: &mut Connection) -> Result<(), BackendError> {
    let [columns, rows] = connection.platform.grid;
    let x = Tensor::from_rows([rows * TILE, columns * TILE], |row, values| {
        for (column, value) in values.iter_mut().enumerate() {
            *value = (1 + (row * 7 + column) % 101) as f32;
        }
    });
    let expected = x.map(|value| 2.0 * value);
    let mut graph = Graph::default();
    let x = graph.input(&Operand::new(x, DType::Bf16));
    let sum = graph.apply(Add::default(), [x, x])?;
    graph.output(sum);

    let outputs = connection.execute(&graph, None)?.outputs;
    if connection.platform.computes() && outputs != [expected] {
        return Err(BackendError::Failed("the health probe's sum came back wrong".into()));
    }
    Ok(())
}
