//! The calls that a variant of a network ran, so that a view needs no model.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{AnyKeys, DitKeys, NamedMatmul, Report, Results, Row};
use crate::backend::device::Interleaving;
use crate::graph::{Origin, Site, StoredTensor, Value};
use crate::hardware::{Card, DType, Placement, Spec};
use crate::models::Form;
use crate::models::dit::{Architecture, DitModel, MAX_TOKENS};
use crate::ops::Op;
use crate::ops::matmul::{a_spec, out_spec, w_spec};
use crate::precision::{Lowering, Stage};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordedCall {
    /// The path of its stage. It is empty in a `model` report that lists only its matmuls.
    #[serde(skip)]
    pub stage: String,
    /// One inference runs its stage this often, if more than once.
    #[serde(skip)]
    pub repeats: Option<usize>,
    pub site: String,
    #[serde(rename = "call")]
    pub op: Op,
    /// It runs once for all of its stage's repeats.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hoisted: bool,
    /// These follow the operation's roles.
    pub inputs: Vec<Option<CallInput>>,
    pub outputs: Vec<Spec>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CallInput {
    #[serde(flatten)]
    pub spec: Spec,
    /// A `model` report that lists only its matmuls has none.
    pub origin: Option<Origin>,
}

/// A row's `calls`. Stages that differ only in their names share a program.
#[derive(Default, Serialize, Deserialize)]
pub struct CallRecord {
    stages: Vec<RecordedStage>,
    programs: Vec<Vec<RecordedCall>>,
}

/// The sites of its program follow `path`, and the names of its tensors follow `tensor_prefix`.
#[derive(Serialize, Deserialize)]
struct RecordedStage {
    path: Site,
    tensor_prefix: String,
    program: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    repeats: Option<usize>,
}

impl RecordedCall {
    fn rename(&mut self, site: impl Fn(&str) -> String, tensor: impl Fn(&str) -> String) {
        self.site = site(&self.site);
        for origin in self.inputs.iter_mut().flatten().flat_map(|input| &mut input.origin) {
            match origin {
                Origin::Call { site: own, .. } => *own = site(own),
                Origin::Weight(weight) => {
                    weight.tensors.iter_mut().for_each(|own| own.name = tensor(&own.name))
                }
                _ => {}
            }
        }
    }
}

impl CallRecord {
    pub fn of(lowered: &[Stage]) -> Self {
        let mut record = Self::default();
        for stage in lowered {
            let tensor_prefix = common_module(stage.graph.weights().flat_map(|own| &own.tensors));
            let mut calls = calls_in(stage);
            for call in &mut calls {
                call.rename(str::to_owned, |name| name[tensor_prefix.len()..].into());
            }
            let known = record.programs.iter().position(|program| *program == calls);
            let program = known.unwrap_or(record.programs.len());
            record.programs.extend(known.is_none().then_some(calls));
            let repeats = (stage.repeats > 1).then_some(stage.repeats);
            record.stages.push(RecordedStage {
                path: stage.path.clone(),
                tensor_prefix,
                program,
                repeats,
            });
        }
        record
    }

    fn expanded(&self) -> Result<Vec<RecordedCall>> {
        let mut all = Vec::new();
        for RecordedStage { path, tensor_prefix, program, repeats } in &self.stages {
            let calls =
                self.programs.get(*program).with_context(|| format!("{path} has no calls"))?;
            for mut call in calls.iter().cloned() {
                call.rename(
                    |site| format!("{path}.{site}"),
                    |name| format!("{tensor_prefix}{name}"),
                );
                all.push(RecordedCall { stage: path.to_string(), repeats: *repeats, ..call });
            }
        }
        Ok(all)
    }
}

/// The longest start of all the names that ends with a dot.
fn common_module<'a>(tensors: impl Iterator<Item = &'a StoredTensor>) -> String {
    let names: Vec<&str> = tensors.map(|tensor| &*tensor.name).collect();
    let first = names.first().unwrap_or(&"");
    let mut starts = first.rmatch_indices('.').map(|(dot, _)| &first[..=dot]);
    starts.find(|start| names.iter().all(|name| name.starts_with(start))).unwrap_or("").into()
}

/// The sites leave out the stage's path.
fn calls_in(Stage { path, graph, .. }: &Stage) -> Vec<RecordedCall> {
    let program = &graph.program;
    let site = |step: usize| program.steps[step].site.as_ref().map_or("", |own| own.below(path));
    let input = |value: &Option<Value>| {
        let origin = match (*value)? {
            Value::Result { step, part } => Some(Origin::Call { site: site(step).into(), part }),
            input => graph.origin(input).cloned(),
        };
        Some(CallInput { spec: program.spec((*value)?)?.clone(), origin })
    };
    let calls = program.steps.iter().enumerate().map(|(place, step)| RecordedCall {
        stage: String::new(),
        repeats: None,
        site: site(place).into(),
        op: step.op.clone(),
        hoisted: place < program.timed_from,
        inputs: step.inputs.0.iter().map(input).collect(),
        outputs: step.types.outputs.clone(),
    });
    calls.collect()
}

/// Every call of a `model` or `dit-block` row, in the order in which they ran.
pub fn calls_of(report: &Report, row: &Row) -> Result<Vec<RecordedCall>> {
    let calls = match &*row.keys {
        AnyKeys::Model(keys) if keys.network.calls.is_null() => {
            keys.matmuls.iter().flat_map(listed_matmuls).collect()
        }
        AnyKeys::Dit(keys) if keys.network.calls.is_null() => rebuilt(report, keys)?.expanded()?,
        AnyKeys::Model(keys) => CallRecord::deserialize(&keys.network.calls)?.expanded()?,
        AnyKeys::Dit(keys) => CallRecord::deserialize(&keys.network.calls)?.expanded()?,
        _ => Vec::new(),
    };
    ensure!(!calls.is_empty(), "its case {} does not say what it ran", row.id);
    for call in &calls {
        if let Op::Matmul(case) = &call.op {
            case.check_limits()?;
        }
    }
    Ok(calls)
}

fn listed_matmuls(NamedMatmul { names, case }: &NamedMatmul) -> impl Iterator<Item = RecordedCall> {
    names.iter().filter(|_| case.check_limits().is_ok()).map(|name| {
        let bias = case.bias.then(|| Spec::new([1, 1, 1, case.n], DType::Bf16));
        let specs = [Some(a_spec(case)), Some(w_spec(case)), bias];
        RecordedCall {
            stage: String::new(),
            repeats: None,
            site: name.clone(),
            op: (*case).into(),
            hoisted: false,
            inputs: specs.map(|spec| Some(CallInput { spec: spec?, origin: None })).into(),
            outputs: vec![out_spec(case)],
        }
    })
}

/// A stored `dit-block` row without `calls` still has all that they follow from.
fn rebuilt(report: &Report, keys: &DitKeys) -> Result<CallRecord> {
    let Results::Dit(results) = &*report.results else { bail!("it does not describe its model") };
    let stated = keys.variant.as_ref().zip(results.model.as_ref());
    let (variant, summary) = stated.context("it does not describe its model and its variant")?;
    let sizes: Architecture = serde_json::from_value(summary.architecture.clone().into())?;
    let model = DitModel::of_sizes(Architecture { usual_rows: summary.rows, ..sizes })?;
    ensure!(summary.context_tokens <= MAX_TOKENS, "its context has over {MAX_TOKENS} tokens");
    let home = report.flag("memory").map_or(Placement::Dram, Interleaving::placement);
    let lowering = Lowering::new(report.device.grid, Card::default(), home);
    let mut lowered = Vec::new();
    for which in model.all_stages() {
        let Some(ran) = keys.stages.get(&model.architecture.key(which)) else { continue };
        let stage = model.stage(which, [summary.rows, summary.context_tokens], Form::Card)?;
        // The row has the configs that ran, which another card description would not find again.
        let configs = ran.configs.iter().map(|(name, &config)| (stage.path.join(name), config));
        lowered.push(lowering.lower(&stage, &variant.with_configs(configs))?);
    }
    Ok(CallRecord::of(&lowered))
}
