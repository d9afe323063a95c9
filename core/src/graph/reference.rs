//! A graph in f64, forwards and backwards.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Graph, Program, Site, Step, Value};
use crate::ops::{Exact, Inputs, Matrix};

/// Every value of a graph, computed in f64 from the operands before they were rounded.
pub struct Trace {
    pub program: Program,
    values: HashMap<Value, Exact>,
}

impl Graph {
    /// The f64 reference of the first output.
    pub fn reference(&self) -> Result<Matrix> {
        Trace::of(self, None)?.into_output()
    }
}

impl Step {
    pub fn in_f64(&self, inputs: &Inputs<Exact>) -> Result<Vec<Exact>> {
        let results = self.op.reference(&self.types, inputs)?;
        Ok(results.into_iter().map(|matrix| Exact::Computed(matrix.into())).collect())
    }
}

impl Trace {
    /// `entry` stands in for the graph's entry, so that a chain of stages stays in f64.
    pub fn of(graph: &Graph, entry: Option<Matrix>) -> Result<Self> {
        let operands = graph.operands.iter().map(|operand| Exact::Given(operand.tensor().clone()));
        let mut inputs = Vec::from_iter(operands);
        if let Some((Value::Input(place), matrix)) = graph.entry().zip(entry) {
            inputs[place] = Exact::Computed(matrix.into());
        }
        let values = graph.program.walk(inputs, false, Step::in_f64)?;
        Ok(Self { program: graph.program.clone(), values })
    }

    pub fn get(&self, value: Value) -> Result<&Exact> {
        self.values.get(&value).with_context(|| format!("the graph has no value {value:?}"))
    }

    pub fn inputs(&self, step: &Step) -> Result<Inputs<Exact>> {
        step.inputs.try_map(|&value| self.get(value).cloned())
    }

    pub fn result_at(&self, site: &Site) -> Result<&Exact> {
        let step = self.program.steps.iter().position(|step| step.site.as_ref() == Some(site));
        self.get(Value::Result {
            step: step.with_context(|| format!("the graph has no {site}"))?,
            part: 0,
        })
    }

    pub fn output(&self) -> Result<&Exact> {
        self.get(*self.program.outputs.first().context("the graph has no output")?)
    }

    pub fn into_output(self) -> Result<Matrix> {
        let output = self.output()?.clone();
        drop(self);
        Ok(match output {
            Exact::Computed(matrix) => Arc::unwrap_or_clone(matrix),
            given => given.matrix().into_owned(),
        })
    }

    /// The gradient of one scalar at every value that it depends on, given that at the first output.
    pub fn backward(&self, at_output: Matrix) -> Result<HashMap<Value, Matrix>> {
        let program = &self.program;
        let mut gradients: HashMap<_, _> =
            program.outputs.iter().copied().zip([at_output]).collect();
        for (place, step) in program.steps.iter().enumerate().rev() {
            let at_results = step.types.outputs.iter().enumerate().map(|(part, spec)| {
                let known = gradients.get(&Value::Result { step: place, part }).cloned();
                known.unwrap_or_else(|| Matrix::zeros(spec.stacked()))
            });
            let at_results: Vec<Matrix> = at_results.collect();
            let at_inputs = step.op.backward(&step.types, &self.inputs(step)?, &at_results)?;
            for (&input, gradient) in step.inputs.present().zip(at_inputs) {
                gradients.entry(input).and_modify(|sum| *sum += &gradient).or_insert(gradient);
            }
        }
        Ok(gradients)
    }
}
