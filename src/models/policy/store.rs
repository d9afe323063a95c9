//! A policy's tensors. Both code bases cast them to bf16 as they load them, and so does this.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};

use crate::graph::{StoredTensor, Weight};
use crate::models::dit::made_up;
use crate::models::network::Form;
use crate::models::weights::{check_biases, check_shape, laid_out, read_stored};
use crate::precision::Stage;
use crate::tensor::files::Checkpoint;
use crate::tensor::{Tensor, round_to_bf16};

const MADE_UP_SEED: u64 = 0;

/// Without a checkpoint, the values are made up.
pub struct Store(pub Option<Checkpoint>);

impl Store {
    /// Refuses stages whose tensors are missing or have other shapes, or that leave out a stored bias.
    pub fn check(&self, stages: &[Stage]) -> Result<()> {
        let Some(checkpoint) = &self.0 else { return Ok(()) };
        for stage in stages {
            for tensor in stage.graph.stored_tensors() {
                check_shape(checkpoint, &tensor.name, &tensor.shape)?;
            }
            check_biases(checkpoint, stage)?;
        }
        Ok(())
    }

    pub fn weight(&self, weight: &Weight, cols: usize, form: Form) -> Result<Tensor> {
        let is_matrix = weight.tensors[0].used_shape().len() == 2;
        match &self.0 {
            // The card's form rounds as it lays out, which saves a pass over the matrix.
            Some(checkpoint) if is_matrix => {
                laid_out(weight, cols, Form::Card, |own| read_stored(checkpoint, own))
            }
            None if is_matrix => {
                let tensors = weight.tensors.iter().map(on_its_own).collect();
                Ok(made_up::laid_out(&Weight { tensors, ..*weight }, MADE_UP_SEED))
            }
            _ => laid_out(weight, cols, form, |own| self.read(own)),
        }
    }

    /// Some rows of a table of `shape`.
    pub fn rows(&self, name: &str, shape: [usize; 2], rows: Range<usize>) -> Result<Tensor> {
        self.read(&StoredTensor::new(name.into(), &shape).with_rows(rows))
    }

    fn read(&self, stored: &StoredTensor) -> Result<Tensor> {
        let Some(checkpoint) = &self.0 else {
            let values = made_up::tensor(&on_its_own(stored), MADE_UP_SEED)?;
            let is_gain = values.shape().len() == 1 && stored.name.ends_with(".weight");
            let near_one = |value| round_to_bf16(1.0 + value);
            return Ok(if is_gain { values.map(near_one) } else { values });
        };
        Ok(read_stored(checkpoint, stored)?.rounded_to_bf16())
    }

    /// Tells the tensors that have been asked for from any others.
    pub fn identity(&self) -> Value {
        json!(self.0.as_ref().map(Checkpoint::fingerprint))
    }
}

/// The part of a tensor that is used, as a tensor with a name of its own.
fn on_its_own(stored: &StoredTensor) -> StoredTensor {
    let first = stored.rows.map(|[first, _]| format!("{first}.")).unwrap_or_default();
    StoredTensor::new(first + &stored.name, &stored.used_shape())
}
