//! Weights in the device's form: `[in, out]`, rounded to bf16, with each head padded to whole tiles.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use crate::backend::Operand;
use crate::hardware::DType;
use crate::tensor::{Tensor, round_to_bf16};
use crate::workload::dit::model::{Layer, Linear};
use crate::workload::dit::{Architecture, Model, Projection, Stage};

/// For each output column on the device, which part and which of its outputs; `None` for padding.
pub fn column_sources(
    architecture: &Architecture,
    stage: Stage,
    projection: Projection,
) -> Vec<Option<(Projection, usize)>> {
    if !projection.makes_heads() {
        let [outputs, _] = architecture.shape(stage, projection);
        return (0..outputs).map(|output| Some((projection, output))).collect();
    }
    let (size, padded) = (architecture.head_dim, architecture.padded_head_dim());
    let heads = |part| {
        (0..architecture.padded_width()).map(move |column| {
            (column % padded < size).then_some((part, column / padded * size + column % padded))
        })
    };
    projection.parts().into_iter().flat_map(heads).collect()
}

/// Pads each head in the rows of `x` with zeros.
pub fn pad_heads(architecture: &Architecture, x: &Tensor) -> Tensor {
    Tensor::from_rows([x.rows(), architecture.padded_width()], |index, row| {
        let heads = x.row(index).chunks(architecture.head_dim);
        for (padded, head) in row.chunks_mut(architecture.padded_head_dim()).zip(heads) {
            padded[..head.len()].copy_from_slice(head);
        }
    })
}

/// The weight and bias for the given output columns of a matmul.
pub fn lay_out(
    architecture: &Architecture,
    linears: &HashMap<Projection, Linear>,
    columns: &[Option<(Projection, usize)>],
) -> (Tensor, Tensor) {
    let parts: Vec<Projection> = columns.iter().flatten().map(|&(part, _)| part).take(1).collect();
    let padded_out = (parts == [Projection::Out])
        .then(|| pad_heads(architecture, &linears[&Projection::Out].weight));
    let source_row = |(part, output): (Projection, usize)| {
        padded_out.as_ref().unwrap_or(&linears[&part].weight).row(output)
    };
    let rows: Vec<Option<&[f32]>> = columns.iter().map(|column| column.map(source_row)).collect();
    let bias = Tensor::from_rows([1, 1, 1, columns.len()], |_, values| {
        for (value, column) in values.iter_mut().zip(columns) {
            *value =
                column.map_or(0.0, |(part, output)| round_to_bf16(linears[&part].bias[output]));
        }
    });
    (as_columns(&rows), bias)
}

/// Transposes, pads and rounds in one pass: this touches every weight of the model.
fn as_columns(sources: &[Option<&[f32]>]) -> Tensor {
    // One cache line each way.
    const SIDE: usize = 16;
    let (depth, width) =
        (sources.iter().flatten().next().map_or(0, |row| row.len()), sources.len());
    let mut result = Tensor::zeros([1, 1, depth, width]);
    result.data_mut().par_chunks_mut(SIDE * width).enumerate().for_each(|(band, rows)| {
        let height = rows.len() / width;
        for (first, sources) in (0..).step_by(SIDE).zip(sources.chunks(SIDE)) {
            let mut square = [[0.0; SIDE]; SIDE];
            for (line, source) in square.iter_mut().zip(sources) {
                let values = source.map_or(&[][..], |source| &source[band * SIDE..][..height]);
                line.iter_mut().zip(values).for_each(|(to, &from)| *to = round_to_bf16(from));
            }
            for (offset, row) in rows.chunks_mut(width).enumerate() {
                for (to, line) in row[first..].iter_mut().zip(&square) {
                    *to = line[offset];
                }
            }
        }
    });
    result
}

struct Held {
    values: Arc<Tensor>,
    weight: Operand,
    bias: Operand,
}

/// The weights that are on the device. Each stays there until its dtype changes or it is released.
#[derive(Default)]
pub struct Weights(HashMap<(Stage, Projection), Held>);

impl Weights {
    /// A matmul's weight and bias.
    pub fn get(
        &mut self,
        model: &Model,
        stage: Stage,
        projection: Projection,
        dtype: DType,
    ) -> Result<[Operand; 2]> {
        let mut held = match self.0.remove(&(stage, projection)) {
            Some(held) => held,
            None => {
                let load = |part| Ok((part, model.linear(Layer::Projection(stage, part))?));
                let linears = projection.parts().into_iter().map(load).collect::<Result<_>>()?;
                let columns = column_sources(&model.architecture, stage, projection);
                let (values, bias) = lay_out(&model.architecture, &linears, &columns);
                let values = Arc::new(values);
                let weight = Operand::new(values.clone(), dtype);
                Held { values, weight, bias: Operand::new(bias, DType::Bf16) }
            }
        };
        if held.weight.dtype() != dtype {
            held.weight = Operand::new(held.values.clone(), dtype);
        }
        let operands = [held.weight.clone(), held.bias.clone()];
        self.0.insert((stage, projection), held);
        Ok(operands)
    }

    pub fn release(&mut self) {
        self.0.clear();
    }
}
