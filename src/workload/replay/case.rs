//! One case of a vector file, and the graph that runs it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::case_keys::{self, KeyCheck};
use crate::graph::{Graph, Operand};
use crate::hardware::{DType, Grid, Matmul, Memory, Spec};
use crate::names;
use crate::ops::matmul::{a_spec, w_spec};
use crate::ops::{Call, Inputs, Op, Roles, Signature};
use crate::record::fields;
use crate::tensor::Tensor;
use crate::tensor::files::TensorFile;

/// The one `op` that is no operation: a tensor goes to the device and comes back.
pub(super) const UPLOAD: &str = "upload";

#[derive(Deserialize)]
pub(super) struct VectorCase {
    pub id: String,
    /// The name of each role's tensor.
    #[serde(default)]
    pub inputs: BTreeMap<String, String>,
    /// The tensors of these roles are row-major.
    #[serde(default)]
    row_major_inputs: Vec<String>,
    /// The tensors of these roles lie elsewhere than in DRAM.
    #[serde(default)]
    input_memories: BTreeMap<String, Memory>,
    #[serde(flatten)]
    keys: Map<String, Value>,
}

fn roles(op: Option<&Op>) -> Roles {
    op.map_or(Roles::ONLY_X, |op| op.roles())
}

impl VectorCase {
    pub fn parse(json: &Value, tensors: &TensorFile, grid: Grid, check: &KeyCheck) -> Result<Self> {
        let case = Self::deserialize(json)?;
        for (role, name) in &case.inputs {
            let shape = tensors.shape(name)?;
            ensure!(!shape.is_empty() && !shape.contains(&0), "its {role} has the shape {shape:?}");
        }
        let op = case.operation(tensors, grid)?;
        let (required, roles) = (roles(op.as_ref()).required, roles(op.as_ref()).all());
        let mut read = match &op {
            Some(Op::Matmul(matmul)) => case_keys::of_matmul(matmul),
            op => fields(op),
        };
        for role in case.inputs.keys() {
            ensure!(roles.contains(&role.as_str()), names::unknown("role", role, &roles));
            let (key, dtype) = case.dtype(op.as_ref(), role)?;
            read.extend(key.map(|key| (key, json!(dtype))));
        }
        for role in case.row_major_inputs.iter().chain(case.input_memories.keys()) {
            ensure!(roles.contains(&role.as_str()), names::unknown("role", role, &roles));
        }
        read.insert("row_major_inputs".into(), json!(case.row_major_inputs));
        if !matches!(op, Some(Op::Matmul(_))) {
            read.insert("input_memories".into(), json!(case.input_memories));
        }
        required.iter().try_for_each(|role| case.name(role).map(drop))?;
        if matches!(op, Some(Op::Matmul(_))) {
            let found = case.sizes(tensors, grid)?.into_iter();
            for (key, found) in
                found.filter(|(key, found)| json.get(key).is_some_and(|own| own != found))
            {
                check.warn(format!(
                    "case {:?} runs with `{key}` {found}, not as it states",
                    case.id
                ));
            }
        }
        let call = op.and_then(|op| case.call(&op, tensors, grid).ok());
        check.labels(json, &read, call.as_ref())?;
        Ok(case)
    }

    /// Inputs that do not fit each other make no call. They fail their case alone, when it runs.
    fn call(&self, op: &Op, tensors: &TensorFile, grid: Grid) -> Result<Call> {
        if let Op::Matmul(case) = op {
            return Ok(case.ttnn_call());
        }
        let spec = |role: &&str| {
            anyhow::Ok(Spec::new(tensors.shape(self.name(role)?)?, self.dtype(Some(op), role)?.1))
        };
        let inputs = Inputs(op.roles().all().iter().map(|role| spec(role).ok()).collect());
        Ok(op.call(&Signature::new(inputs.clone(), op.outputs(&inputs)?), grid))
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
            Some("matmul") => {
                let keys = self.keys.clone().into_iter().chain(self.sizes(tensors, grid)?);
                Ok(Some(Matmul::from_json(&keys.collect())?.into()))
            }
            _ => Ok(Some(Op::from_keys(&self.keys)?)),
        }
    }

    /// The key that may state a role's dtype, and that dtype.
    fn dtype(&self, op: Option<&Op>, role: &str) -> Result<(Option<String>, DType)> {
        let key = match (op, role) {
            (None, _) => "dtype".into(),
            (_, "k" | "v") => "kv_dtype".into(),
            (Some(Op::Matmul(_)), "bias") => return Ok((None, DType::Bf16)),
            _ => format!("{role}_dtype"),
        };
        let stated = self.keys.get(&key).map(DType::deserialize).transpose();
        Ok((Some(key.clone()), stated.context(key)?.unwrap_or_default()))
    }

    /// The tensors give a matmul its sizes.
    fn sizes(&self, tensors: &TensorFile, grid: Grid) -> Result<Map<String, Value>> {
        let (a, w) = (tensors.shape(self.name("a")?)?, tensors.shape(self.name("w")?)?);
        let mismatch = || format!("cannot multiply {a:?} by {w:?}");
        let ((a_leading, &[rows, k]), (w_leading, &[w_rows, n])) =
            a.split_last_chunk().zip(w.split_last_chunk()).with_context(mismatch)?;
        let (a_batch, w_batch): (usize, usize) =
            (a_leading.iter().product(), w_leading.iter().product());
        ensure!(k == w_rows && (a_batch == w_batch || a_batch.min(w_batch) == 1), mismatch());
        let broadcast = (a_batch != w_batch).then_some(if w_batch == 1 { "w" } else { "a" });
        Ok(fields(json!({
            "M": rows, "K": k, "N": n, "batch": a_batch.max(w_batch), "broadcast": broadcast,
            "bias": self.inputs.contains_key("bias"), "device_grid": grid,
        })))
    }

    /// Reads the operands, in the order of the operation's roles.
    pub fn operands(&self, op: Option<&Op>, tensors: &TensorFile) -> Result<Vec<Option<Operand>>> {
        let read = |role: &&str| {
            let (_, dtype) = self.dtype(op, role)?;
            let tensor: Option<Tensor> =
                self.inputs.get(*role).map(|name| tensors.read(name)).transpose()?;
            Ok(tensor.map(|tensor| Operand::sampled(tensor, dtype, None)))
        };
        roles(op).all().iter().map(read).collect()
    }
}

pub(super) fn graph(
    case: &VectorCase,
    op: Option<Op>,
    operands: Vec<Option<Operand>>,
) -> Result<Graph> {
    let mut graph = Graph::default();
    let names = roles(op.as_ref()).all();
    let stated = |role: &&str| case.input_memories.get(*role).copied().unwrap_or_default();
    let memories = match &op {
        Some(Op::Matmul(case)) => vec![a_spec(case).memory, w_spec(case).memory],
        _ => names.iter().map(stated).collect(),
    };
    let input = |(role, operand): (usize, Option<Operand>)| {
        let input = graph.input_in(&operand?, memories.get(role).copied().unwrap_or_default());
        graph.program.inputs.last_mut()?.row_major =
            case.row_major_inputs.iter().any(|own| own == names[role]);
        Some(input)
    };
    let inputs: Vec<_> = operands.into_iter().enumerate().map(input).collect();
    let result = op.map_or(Ok(crate::graph::Value::Input(0)), |op| graph.apply(op, inputs))?;
    let results = graph.program.steps.first().map_or(1, |step| step.types.outputs.len());
    ensure!(results == 1, "it has {results} results, and a vector file holds one for each case");
    graph.output(result);
    Ok(graph)
}
