//! A model as a list of stages, and the loading of their tensors.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::graph::{Graph, Operand, Origin, Site, StoredTensor, Weight};
use crate::hardware::Spec;
use crate::precision::Stage;
use crate::tensor::Tensor;

/// Whom a network's stages are for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Rows are padded as the card needs, and weights are rounded to bf16 before they are converted.
    Card,
    /// The reference takes the weights as they are stored, and pads no rows.
    Exact,
}

impl Form {
    /// The rows that a graph takes `rows` as, where the card needs a multiple of `step`.
    pub fn padded(self, rows: usize, step: usize) -> usize {
        if self == Self::Card { rows.next_multiple_of(step) } else { rows }
    }
}

pub trait Network {
    fn stages(&self, form: Form) -> Result<Vec<Stage>>;

    /// The exact stages on no more than the first `rows`, if later rows cannot change those.
    fn first_rows(&self, _rows: usize) -> Result<Vec<Stage>> {
        self.stages(Form::Exact)
    }

    /// Makes a weight of `cols` columns.
    fn weight(&self, weight: &Weight, cols: usize, form: Form) -> Result<Tensor>;

    /// Computes a stage's input of that `name`, for one of the network's `lanes`: the sequences or
    /// timesteps that go through the same weights.
    fn host_tensor(&self, stage: &Site, name: &str, lane: usize, spec: &Spec) -> Result<Tensor>;

    /// Tells these weights from any others.
    fn identity(&self) -> Result<Value>;
}

/// Gives stages their tensors. A weight stays on the device until its dtype changes or it is released.
pub struct Loader {
    form: Form,
    loaded: RefCell<HashMap<Vec<StoredTensor>, Operand>>,
}

impl Loader {
    pub fn new(form: Form) -> Self {
        Self { form, loaded: RefCell::default() }
    }

    /// One chunk of a stage, ready to run on `entry`.
    pub fn graph(
        &self,
        network: &dyn Network,
        stage: &Stage,
        [chunk, lane]: [usize; 2],
        entry: &[f32],
    ) -> Result<Graph> {
        self.bind(network, &stage.path, stage.chunk(chunk), lane, |_| Some(entry))
    }

    /// Gives its tensors to an `outline` from the stage at `path`. `fed` has what other calls computed.
    pub fn bind<'a>(
        &self,
        network: &dyn Network,
        path: &Site,
        outline: Graph,
        lane: usize,
        fed: impl Fn(&Origin) -> Option<&'a [f32]>,
    ) -> Result<Graph> {
        outline.bound(|origin, spec| match origin {
            Origin::Host { name } => {
                let tensor = network.host_tensor(path, name, lane, spec)?;
                Operand::filling(spec, tensor.into_data())
            }
            Origin::Weight(weight) => self.weight(network, weight, spec),
            _ => {
                let values = fed(origin).with_context(|| format!("{path} lacks an input"))?;
                Operand::filling(spec, values.into())
            }
        })
    }

    fn weight(&self, network: &dyn Network, weight: &Weight, spec: &Spec) -> Result<Operand> {
        let mut loaded = self.loaded.borrow_mut();
        let operand = match loaded.entry(weight.tensors.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let tensor = network.weight(weight, spec.cols(), self.form)?;
                entry.insert(Operand::new(tensor.reshape(spec.shape.clone())?, spec.format))
            }
        };
        if operand.dtype() != spec.format {
            *operand = Operand::new(operand.tensor().clone(), spec.format);
        }
        Ok(operand.clone())
    }

    pub fn release(&self) {
        self.loaded.borrow_mut().clear();
    }
}
