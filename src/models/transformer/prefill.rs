//! A transformer's pass over one sequence.

use std::cell::OnceCell;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Model, Rows, Transformer};
use crate::graph::{Site, Weight};
use crate::hardware::{Spec, TILE};
use crate::models::network::{Form, Network};
use crate::models::weights::{check_biases, laid_out, read_stored};
use crate::precision::Stage;
use crate::tensor::Tensor;

pub struct Prefill {
    pub transformer: Transformer,
    pub rows: usize,
    /// Without weights, its stages cannot run.
    model: Option<Model>,
    /// The cosines and the sines, which every layer shares.
    tables: [OnceCell<Tensor>; 2],
}

impl Prefill {
    pub fn unloaded(transformer: Transformer, rows: usize) -> Self {
        Self { transformer, rows, model: None, tables: Default::default() }
    }

    pub fn of(model: Model, rows: usize) -> Result<Self> {
        let unloaded = Self::unloaded(model.transformer.clone(), rows);
        for stage in unloaded.stages(Form::Exact)? {
            check_biases(&model.checkpoint, &stage)?;
        }
        Ok(Self { model: Some(model), ..unloaded })
    }
}

impl Network for Prefill {
    /// Rotation pads a decoder's rows, and no causal row sees that. ttnn masks an encoder's padding.
    fn stages(&self, form: Form) -> Result<Vec<Stage>> {
        let padded = form.padded(self.rows, if self.transformer.causal { TILE } else { 1 });
        self.transformer.stages(Rows { padded, ..Rows::plain(self.rows) })
    }

    fn first_rows(&self, rows: usize) -> Result<Vec<Stage>> {
        let rows = if self.transformer.causal { rows.min(self.rows) } else { self.rows };
        self.transformer.stages(Rows::plain(rows))
    }

    fn weight(&self, weight: &Weight, cols: usize, form: Form) -> Result<Tensor> {
        let model = self.model.as_ref().context("the model was read without its weights")?;
        laid_out(weight, cols, form, |stored| read_stored(&model.checkpoint, stored))
    }

    /// Some scalings depend on the true length, so the padding's angles stay zero.
    fn host_tensor(&self, _: &Site, name: &str, _: usize, _: &Spec) -> Result<Tensor> {
        let table = &self.tables[usize::from(name == "sin")];
        if let Some(known) = table.get() {
            return Ok(known.clone());
        }
        let values = self.transformer.rotary_table(name, self.rows, |row, pair| [row, pair])?;
        Ok(table.get_or_init(|| values).clone())
    }

    fn identity(&self) -> Result<Value> {
        let weights = self.model.as_ref().map(Model::fingerprint).transpose()?;
        Ok(json!([format!("{:?}", self.transformer), weights]))
    }
}
