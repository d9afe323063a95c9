//! One case of a vector file, and the graph that runs it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::graph::{Graph, Operand};
use crate::hardware::{DType, Grid, Matmul};
use crate::ops::matmul::{a_spec, w_spec};
use crate::ops::{Op, Roles};
use crate::record::fields;
use crate::tensor::Tensor;
use crate::tensor::files::TensorFile;
use crate::{case_keys, names};

/// The one `op` that is no operation: a tensor goes to the device and comes back.
pub(super) const UPLOAD: &str = "upload";

#[derive(Deserialize)]
pub(super) struct Case {
    pub id: String,
    /// The name of each role's tensor.
    pub inputs: BTreeMap<String, String>,
    #[serde(flatten)]
    keys: Map<String, Value>,
}

fn roles(op: Option<&Op>) -> Roles {
    op.map_or(Roles::ONLY_X, |op| op.roles())
}

impl Case {
    pub fn parse(json: &Value, tensors: &TensorFile, grid: Grid) -> Result<Self> {
        let case = Self::deserialize(json)?;
        for (role, name) in &case.inputs {
            let shape = tensors.shape(name)?;
            ensure!(!shape.is_empty() && !shape.contains(&0), "its {role} has the shape {shape:?}");
        }
        let op = case.operation(tensors, grid)?;
        let Roles { required, optional } = roles(op.as_ref());
        let roles = [required, optional].concat();
        let mut read = match &op {
            Some(Op::Matmul(matmul)) => case_keys::of_matmul(matmul),
            op => fields(op),
        };
        for role in case.inputs.keys() {
            ensure!(roles.contains(&role.as_str()), names::unknown("role", role, &roles));
            let (key, dtype) = case.dtype(op.as_ref(), role)?;
            read.extend(key.map(|key| (key, json!(dtype))));
        }
        required.iter().try_for_each(|role| case.name(role).map(drop))?;
        case_keys::labels(json, &read)?;
        Ok(case)
    }

    fn name(&self, role: &str) -> Result<&str> {
        self.inputs
            .get(role)
            .map(String::as_str)
            .with_context(|| format!("its `inputs` has no `{role}`"))
    }

    /// An upload has no operation.
    pub fn operation(&self, tensors: &TensorFile, grid: Grid) -> Result<Option<Op>> {
        match self.keys.get("op").and_then(Value::as_str) {
            Some(UPLOAD) => self.keys.get("dtype").context("it has no `dtype`").map(|_| None),
            Some("matmul") => Ok(Some(self.matmul(tensors, grid)?.into())),
            _ => Ok(Some(Op::from_keys(&self.keys)?)),
        }
    }

    /// The key that may state a role's dtype, and that dtype.
    fn dtype(&self, op: Option<&Op>, role: &str) -> Result<(Option<String>, DType)> {
        let key = match (op, role) {
            (None, _) => "dtype".into(),
            (_, "k" | "v") => "kv_dtype".into(),
            (_, "a" | "b" | "q" | "w" | "x") => format!("{role}_dtype"),
            _ => return Ok((None, DType::Bf16)),
        };
        let stated = self.keys.get(&key).map(DType::deserialize).transpose();
        Ok((Some(key.clone()), stated.context(key)?.unwrap_or_default()))
    }

    /// The tensors give a matmul its sizes.
    fn matmul(&self, tensors: &TensorFile, grid: Grid) -> Result<Matmul> {
        let (a, w) = (tensors.shape(self.name("a")?)?, tensors.shape(self.name("w")?)?);
        let mismatch = || format!("cannot multiply {a:?} by {w:?}");
        let ((a_leading, &[rows, k]), (w_leading, &[w_rows, n])) =
            a.split_last_chunk().zip(w.split_last_chunk()).with_context(mismatch)?;
        let (a_batch, w_batch): (usize, usize) =
            (a_leading.iter().product(), w_leading.iter().product());
        ensure!(k == w_rows && (a_batch == w_batch || a_batch.min(w_batch) == 1), mismatch());
        let broadcast = (a_batch != w_batch).then_some(if w_batch == 1 { "w" } else { "a" });
        let sizes = json!({
            "M": rows, "K": k, "N": n, "batch": a_batch.max(w_batch), "broadcast": broadcast,
            "bias": self.inputs.contains_key("bias"), "device_grid": grid,
        });
        let mut keys = self.keys.clone();
        for (key, found) in fields(sizes) {
            if keys.insert(key.clone(), found.clone()).is_some_and(|stated| stated != found) {
                let id = &self.id;
                case_keys::warn_once(format!(
                    "case {id:?} runs with `{key}` {found}, not as it states"
                ));
            }
        }
        Matmul::from_json(&keys.into())
    }

    /// Reads the operands, in the order of the operation's roles.
    pub fn operands(&self, op: Option<&Op>, tensors: &TensorFile) -> Result<Vec<Option<Operand>>> {
        let Roles { required, optional } = roles(op);
        let read = |role: &&str| {
            let (_, dtype) = self.dtype(op, role)?;
            let tensor: Option<Tensor> =
                self.inputs.get(*role).map(|name| tensors.read(name)).transpose()?;
            Ok(tensor.map(|tensor| Operand::sampled(tensor, dtype, None)))
        };
        required.iter().chain(optional).map(read).collect()
    }
}

pub(super) fn graph(op: Option<Op>, operands: Vec<Option<Operand>>) -> Result<Graph> {
    let mut graph = Graph::default();
    let memories = match &op {
        Some(Op::Matmul(case)) => vec![a_spec(case).memory, w_spec(case).memory],
        _ => Vec::new(),
    };
    let input = |(role, operand): (usize, Option<Operand>)| {
        Some(graph.input_in(&operand?, memories.get(role).copied().unwrap_or_default()))
    };
    let inputs: Vec<_> = operands.into_iter().enumerate().map(input).collect();
    let result = op.map_or(Ok(crate::graph::Value::Input(0)), |op| graph.apply(op, inputs))?;
    let results = graph.program.steps.first().map_or(1, |step| step.types.outputs.len());
    ensure!(results == 1, "it has {results} results, and a vector file holds one for each case");
    graph.output(result);
    Ok(graph)
}
