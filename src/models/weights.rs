//! A weight as the device takes it, made from the tensors that a checkpoint holds.

use anyhow::{Result, ensure};

use super::network::Form;
use crate::graph::{HeadLayout, StoredTensor, Weight, as_columns, spread};
use crate::precision::Stage;
use crate::tensor::Tensor;
use crate::tensor::files::{Checkpoint, ensure_finite};

pub fn check_shape(checkpoint: &Checkpoint, name: &str, shape: &[usize]) -> Result<()> {
    let stored = checkpoint.shape(name)?;
    ensure!(stored == shape, "{name} has shape {stored:?}, where the config calls for {shape:?}");
    Ok(())
}

/// Refuses a checkpoint with a bias that the stage would leave out.
pub fn check_biases(checkpoint: &Checkpoint, stage: &Stage) -> Result<()> {
    let names = Vec::from_iter(stage.graph.stored_tensors().map(|tensor| &*tensor.name));
    for module in names.iter().filter_map(|name| name.strip_suffix(".weight")) {
        let bias = format!("{module}.bias");
        ensure!(
            names.contains(&&*bias) || !checkpoint.contains(&bias),
            "the checkpoint holds {bias}, which its config does not call for"
        );
    }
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
        parts.push(
            weight
                .input_heads
                .filter(|heads| heads.size != heads.padded)
                .map(|heads| spread(heads, &part))
                .unwrap_or(part),
        );
    }
    let mut columns: Vec<Option<&[f32]>> = Vec::new();
    for part in &parts {
        let rows = HeadLayout::sources(weight.output_heads, part.rows());
        columns.extend(rows.into_iter().map(|row| Some(part.row(row?))));
    }
    columns.resize(cols, None);
    Ok(as_columns(&columns, form == Form::Card))
}
