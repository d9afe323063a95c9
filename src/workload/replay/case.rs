//! One case of a vector file, and the graph that runs it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::backend::{Graph, Op, Operand, Value};
use crate::hardware::{ComputeConfig, DType, Grid, LayerNormConfig, MatmulCase, SdpaConfig, TILE};
use crate::report::fields;
use crate::tensor::files::TensorFile;
use crate::{case_keys, names};

#[derive(Deserialize)]
pub(super) struct Case {
    pub id: String,
    /// Role to tensor name.
    inputs: BTreeMap<String, String>,
    #[serde(flatten)]
    operation: Operation,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Operation {
    Upload {
        dtype: DType,
    },
    Typecast {
        dtype: DType,
    },
    /// The keys of a matmul case, less the sizes, which the tensors give.
    Matmul(serde_json::Map<String, serde_json::Value>),
    Add,
    GeluTanh,
    LayerNorm {
        eps: f32,
        #[serde(flatten)]
        compute: ComputeConfig,
    },
    Sdpa {
        scale: f32,
        q_chunk: usize,
        k_chunk: usize,
        #[serde(default)]
        kv_dtype: DType,
        #[serde(flatten)]
        compute: ComputeConfig,
    },
}

impl Case {
    pub fn parse(json: &serde_json::Value, tensors: &TensorFile, grid: Grid) -> Result<Self> {
        let case = Self::deserialize(json)?;
        let (_, required, optional) = case.signature();
        let roles = [required, optional].concat();
        for (role, name) in &case.inputs {
            ensure!(roles.contains(&role.as_str()), names::unknown("role", role, &roles));
            let shape = tensors.shape(name)?;
            ensure!(!shape.is_empty() && !shape.contains(&0), "its {role} has the shape {shape:?}");
        }
        required.iter().try_for_each(|role| case.name(role).map(drop))?;
        let read = match &case.operation {
            Operation::Matmul(keys) => {
                case_keys::of_matmul(&case.matmul_case(keys, tensors, grid)?)
            }
            operation => fields(operation),
        };
        case_keys::labels(json, &read)?;
        Ok(case)
    }

    /// The operation's name, and its required and optional roles.
    fn signature(&self) -> (&'static str, &'static [&'static str], &'static [&'static str]) {
        match self.operation {
            Operation::Upload { .. } => ("upload", &["x"], &[]),
            Operation::Typecast { .. } => ("typecast", &["x"], &[]),
            Operation::Matmul(_) => ("matmul", &["a", "w"], &["bias"]),
            Operation::Add => ("add", &["a", "b"], &[]),
            Operation::GeluTanh => ("gelu_tanh", &["x"], &[]),
            Operation::LayerNorm { .. } => ("layer_norm", &["x"], &["weight", "bias"]),
            Operation::Sdpa { .. } => ("sdpa", &["q", "k", "v"], &["mask"]),
        }
    }

    pub fn op_name(&self) -> &'static str {
        self.signature().0
    }

    fn name(&self, role: &str) -> Result<&str> {
        self.inputs
            .get(role)
            .map(String::as_str)
            .ok_or_else(|| anyhow!("its `inputs` has no `{role}`"))
    }

    fn matmul_case(
        &self,
        keys: &serde_json::Map<String, serde_json::Value>,
        tensors: &TensorFile,
        grid: Grid,
    ) -> Result<MatmulCase> {
        let (a, w) = (tensors.shape(self.name("a")?)?, tensors.shape(self.name("w")?)?);
        let mismatch = || format!("cannot multiply {a:?} by {w:?}");
        let ((a_leading, &[rows, k]), (w_leading, &[w_rows, n])) =
            a.split_last_chunk().zip(w.split_last_chunk()).with_context(mismatch)?;
        let (a_batch, batch): (usize, usize) =
            (a_leading.iter().product(), w_leading.iter().product());
        ensure!(k == w_rows && [1, a_batch].contains(&batch), mismatch());
        // Matrices that share one weight are stacked, each padded to whole tiles.
        let m = if a_batch == batch { rows } else { a_batch * rows.next_multiple_of(TILE) };
        let sizes = json!({
            "M": m, "K": k, "N": n, "batch": batch, "bias": self.inputs.contains_key("bias"), "device_grid": grid,
        });
        let mut keys = keys.clone();
        for (key, found) in fields(sizes) {
            if keys.insert(key.clone(), found.clone()).is_some_and(|stated| stated != found) {
                let id = &self.id;
                case_keys::warn_once(format!(
                    "case {id:?} runs with `{key}` {found}, not as it states"
                ));
            }
        }
        MatmulCase::from_json(&keys.into())
    }

    pub fn graph(&self, tensors: &TensorFile, grid: Grid) -> Result<Graph> {
        let mut graph = Graph::default();
        let mut input = |role: &str, dtype| -> Result<Value> {
            Ok(graph.input(&Operand::new(tensors.read(self.name(role)?)?, dtype)))
        };
        let mut optional = |role: &str| {
            self.inputs.contains_key(role).then(|| input(role, DType::Bf16)).transpose()
        };
        let (weight, bias, mask) = (optional("weight")?, optional("bias")?, optional("mask")?);
        let op = match self.operation {
            Operation::Upload { dtype } => {
                let uploaded = input("x", dtype)?;
                graph.output(uploaded);
                return Ok(graph);
            }
            Operation::Typecast { dtype } => Op::Typecast { x: input("x", DType::Bf16)?, dtype },
            Operation::Matmul(ref keys) => {
                let case = self.matmul_case(keys, tensors, grid)?;
                Op::Matmul {
                    a: input("a", case.a_dtype)?,
                    w: input("w", case.w_dtype)?,
                    bias,
                    case,
                }
            }
            Operation::Add => Op::Add { a: input("a", DType::Bf16)?, b: input("b", DType::Bf16)? },
            Operation::GeluTanh => Op::GeluTanh { x: input("x", DType::Bf16)? },
            Operation::LayerNorm { eps, compute } => Op::LayerNorm {
                x: input("x", DType::Bf16)?,
                weight,
                bias,
                config: LayerNormConfig { eps, compute },
            },
            Operation::Sdpa { scale, q_chunk, k_chunk, kv_dtype, compute } => Op::Sdpa {
                q: input("q", DType::Bf16)?,
                k: input("k", kv_dtype)?,
                v: input("v", kv_dtype)?,
                mask,
                config: SdpaConfig { scale, q_chunk, k_chunk, compute },
            },
        };
        let result = graph.push(op);
        graph.output(result);
        Ok(graph)
    }
}
