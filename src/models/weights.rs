//! A weight as the device takes it, made from the tensors that a checkpoint holds.

use anyhow::{Result, ensure};

use super::network::Form;
use crate::graph::{HeadLayout, StoredTensor, Weight};
use crate::tensor::files::{Checkpoint, ensure_finite};
use crate::tensor::{Tensor, round_to_bf16};

pub fn check_shape(checkpoint: &Checkpoint, name: &str, shape: &[usize]) -> Result<()> {
    let stored = checkpoint.shape(name)?;
    ensure!(stored == shape, "{name} has shape {stored:?}, where the config calls for {shape:?}");
    Ok(())
}

/// Reads what is used of one of a checkpoint's tensors.
pub fn read_stored(checkpoint: &Checkpoint, stored: &StoredTensor) -> Result<Tensor> {
    let (name, rows) = (&stored.name, stored.range());
    check_shape(checkpoint, name, &stored.shape)?;
    let tensor = checkpoint.read_rows(name, rows.clone())?;
    ensure_finite(&tensor, format_args!("{name}, from row {},", rows.start))?;
    stored.regrouped(tensor)
}

/// Follows the weight's description, and fills it with zeros to `cols` columns.
pub fn laid_out(
    weight: &Weight,
    cols: usize,
    form: Form,
    read: impl Fn(&StoredTensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut parts = Vec::new();
    for stored in &weight.tensors {
        let mut part = read(stored)?;
        if let Some(scale) = weight.scale {
            part = part.map(|value| (f64::from(value) * scale) as f32);
        }
        if let [count] = *part.shape() {
            part = part.reshape([count, 1])?;
        }
        parts.push(weight.input_heads.map(|heads| spread(heads, &part)).unwrap_or(part));
    }
    let mut columns: Vec<Option<&[f32]>> = Vec::new();
    for part in &parts {
        let rows = HeadLayout::sources(weight.output_heads, part.rows());
        columns.extend(rows.into_iter().map(|row| Some(part.row(row?))));
    }
    columns.resize(cols, None);
    Ok(match form {
        Form::Card => as_columns(&columns, round_to_bf16),
        Form::Exact => as_columns(&columns, |value| value),
    })
}

/// Pads the heads that lie side by side in each row.
pub fn spread(heads: HeadLayout, matrix: &Tensor) -> Tensor {
    let sources = HeadLayout::sources(Some(heads), matrix.cols());
    Tensor::from_rows([matrix.rows(), sources.len()], |index, row| {
        let values = matrix.row(index);
        row.iter_mut().zip(&sources).for_each(|(to, from)| *to = from.map_or(0.0, |at| values[at]));
    })
}

/// This touches every weight of a model, so it transposes, pads and converts in one pass.
fn as_columns(sources: &[Option<&[f32]>], convert: impl Fn(f32) -> f32 + Sync) -> Tensor {
    // A square is one cache line each way.
    const SIDE: usize = 16;
    let (depth, width) =
        (sources.iter().flatten().next().map_or(0, |row| row.len()), sources.len());
    Tensor::from_chunks([1, 1, depth, width], SIDE * width, |band, rows| {
        let height = rows.len() / width;
        for (first, sources) in (0..).step_by(SIDE).zip(sources.chunks(SIDE)) {
            let mut square = [[0.0; SIDE]; SIDE];
            for (line, source) in square.iter_mut().zip(sources) {
                let values = source.map_or(&[][..], |source| &source[band * SIDE..][..height]);
                line.iter_mut().zip(values).for_each(|(to, &from)| *to = convert(from));
            }
            for (offset, row) in rows.chunks_mut(width).enumerate() {
                for (to, line) in row[first..].iter_mut().zip(&square) {
                    *to = line[offset];
                }
            }
        }
    })
}
