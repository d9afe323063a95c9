//! `--weights` and `--activations`: matrices from the user's own files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::pairing;
use crate::groups::grouped;
use crate::tensor::Tensor;
use crate::tensor::files::{Checkpoint, ensure_finite};
use crate::{host_memory, named_enum};

named_enum! {
    #[derive(Default)]
    pub enum WeightLayout as "weight layout" {
        #[default]
        OutIn = "out-in" | "out_in",
        InOut = "in-out" | "in_out",
    }
}

/// One tensor of a checkpoint, seen as a matrix. It is read only when its shape's turn comes.
#[derive(Clone)]
pub struct StoredMatrix {
    checkpoint: Arc<Checkpoint>,
    /// `SOURCE:KEY`, for messages.
    label: String,
    pub(super) key: String,
    source_fingerprint: Arc<str>,
    /// Rows and columns after any transposition.
    pub(super) size: [usize; 2],
    transposed: bool,
}

impl StoredMatrix {
    pub(super) fn fingerprint(&self) -> String {
        format!("{}/{}/{};", self.source_fingerprint, self.key, self.transposed)
    }

    /// Refuses activations that cannot give `m` rows to `weights`.
    pub(super) fn check_fit(&self, weights: &Self, m: usize) -> Result<()> {
        let ([rows, width], [k, n], label) = (self.size, weights.size, &self.label);
        let hint = if width == n { "; see --weights-layout" } else { "" };
        ensure!(
            width == k,
            "{label} has {width} columns, but {} takes {k} inputs{hint}",
            weights.label
        );
        ensure!(m <= rows, "{label} has {rows} rows, fewer than the {m} asked for");
        Ok(())
    }

    fn read(&self) -> Result<Tensor> {
        host_memory::ensure_room(self.size[0].saturating_mul(4 * self.size[1]), &self.label)?;
        let tensor = self.checkpoint.read(&self.key)?;
        ensure_finite(&tensor, &self.label)?;
        Ok(tensor)
    }

    /// Some rows and columns, as `[1, 1, rows, columns]`.
    pub(super) fn gather(&self, rows: &[usize], columns: &[usize]) -> Result<Tensor> {
        let stored = self.read()?;
        let pick = |rows: &[usize], columns: &[usize]| {
            Tensor::from_rows([1, 1, rows.len(), columns.len()], |index, row| {
                let source = stored.row(rows[index]);
                row.iter_mut().zip(columns).for_each(|(value, &col)| *value = source[col]);
            })
        };
        Ok(if self.transposed { pick(columns, rows).transposed() } else { pick(rows, columns) })
    }
}

/// The tensors that `SOURCE:KEY` names, each with its shape. A source alone means all of them.
fn open(spec: &str) -> Result<Vec<(StoredMatrix, Vec<usize>)>> {
    let (source, pattern) =
        spec.rsplit_once(':').filter(|_| !Path::new(spec).exists()).unwrap_or((spec, ""));
    let checkpoint = Arc::new(Checkpoint::open(source)?);
    let mut keys =
        if pattern.is_empty() { checkpoint.names() } else { checkpoint.matching(pattern)? };
    let weights = keys.iter().filter(|key| key.ends_with("weight"));
    let scales: Vec<String> = weights.filter_map(|key| checkpoint.scale_of(key)).collect();
    keys.retain(|key| !scales.contains(key));
    let shapes = keys.iter().map(|key| checkpoint.shape(key)).collect::<Result<Vec<_>>>()?;
    let source_fingerprint: Arc<str> = checkpoint.fingerprint().into();
    let layer = |(key, shape): (String, Vec<usize>)| {
        let (&cols, leading) = shape.split_last().unwrap_or((&1, &[]));
        let layer = StoredMatrix {
            checkpoint: Arc::clone(&checkpoint),
            label: format!("{source}:{key}"),
            key,
            source_fingerprint: Arc::clone(&source_fingerprint),
            size: [leading.iter().product(), cols],
            transposed: false,
        };
        ensure!(!shape.contains(&0), "{} is empty: its shape is {shape:?}", layer.label);
        Ok((layer, shape))
    };
    keys.into_iter().zip(shapes).map(layer).collect()
}

/// Returns each layer that `weights` matches, with its `activations` if there are any.
pub fn paired(
    weights: &str,
    layout: WeightLayout,
    activations: Option<&str>,
) -> Result<Vec<(StoredMatrix, Option<StoredMatrix>)>> {
    let weights = matrices(weights, layout).context("--weights")?;
    let activations = activations.map_or(Ok(Vec::new()), |spec| activations_for(&weights, spec))?;
    // Bad values are bad input: they must stop the run now, not fail its cases one by one.
    let uses = grouped(weights.iter().chain(&activations), |layer| layer.label.clone());
    uses.iter().try_for_each(|same| same[0].read().map(drop))?;
    let mut activations = activations.into_iter();
    Ok(weights.into_iter().map(|layer| (layer, activations.next())).collect())
}

/// The matched tensors that are matrices, as `[in, out]`.
fn matrices(spec: &str, layout: WeightLayout) -> Result<Vec<StoredMatrix>> {
    let is_matrix = |(_, shape): &(StoredMatrix, Vec<usize>)| {
        shape.len() >= 2 && shape.iter().rev().skip(2).all(|&size| size == 1)
    };
    let (matrices, others): (Vec<_>, Vec<_>) = open(spec)?.into_iter().partition(is_matrix);
    match others.first() {
        Some((layer, shape)) if matrices.is_empty() => {
            bail!("{} is not a matrix: its shape is {shape:?}", layer.label)
        }
        Some((layer, _)) => {
            log::info!(
                "left out {} tensors that are not matrices, such as {}",
                others.len(),
                layer.key
            );
        }
        None => ensure!(!matrices.is_empty(), "{spec} holds no tensors"),
    }
    let as_in_out = |(layer, _): (StoredMatrix, _)| match layout {
        WeightLayout::InOut => layer,
        WeightLayout::OutIn => {
            StoredMatrix { size: [layer.size[1], layer.size[0]], transposed: true, ..layer }
        }
    };
    Ok(matrices.into_iter().map(as_in_out).collect())
}

/// The activations that `spec` holds for each of `weights`.
fn activations_for(weights: &[StoredMatrix], spec: &str) -> Result<Vec<StoredMatrix>> {
    let found = open(spec).context("--activations")?;
    let takes: Vec<_> = weights.iter().map(|layer| (&*layer.key, layer.size[0])).collect();
    let gives: Vec<_> = found.iter().map(|(layer, _)| (&*layer.key, layer.size[1])).collect();
    Ok(pairing::partners(&takes, &gives)?.into_iter().map(|place| found[place].0.clone()).collect())
}
