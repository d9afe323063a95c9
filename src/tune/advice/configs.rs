//! Faster configs for attention and for norms. The result keeps its dtype and its place.

use anyhow::Result;
use serde_json::json;

use super::calls::{CallOutlook, FixableCall, GAP_US, plain_fix};
use super::search::{Freedom, MIN_GAIN};
use crate::backend::Executor;
use crate::backend::emulator::Emulator;
use crate::graph::{Graph, Operand, Program, Value};
use crate::hardware::{ComputeConfig, DType, Fidelity, Memory, Placement, ShardSpec, Spec, TILE};
use crate::metrics::Accuracy;
use crate::ops::{Norm, Op, Sdpa};
use crate::precision::{attention_cuts, norm_shards, norm_subblock};
use crate::record::profiler::OperationCall;
use crate::record::{CallFix, FixKind};
use crate::tensor::Tensor;
use crate::tensor::distribution::Distribution::Normal;
use crate::workload::Conditions;
use crate::workload::measurement::only_output;

/// The error is emulated on one head of at most this many queries and keys, or on two rows of tiles.
const SAMPLE_ROWS: usize = 1024;
/// A sample of more values than this is not emulated, so its call gets no advice.
const MOST_SAMPLE_VALUES: usize = 1 << 22;
/// Of the faster choices, this many are emulated before the search gives up.
const MOST_TRIALS: usize = 12;
/// A choice outside the measured times must be this much faster than one within them.
const GAIN_FOR_EXTRAPOLATING: f64 = 0.1;

#[derive(Clone)]
struct CallChoice {
    op: Op,
    /// A norm's input moves to these shards first, and its result moves back.
    shards: Option<Memory>,
}

pub(super) fn has_config(op: &Op) -> bool {
    matches!(op, Op::Sdpa(_) | Op::LayerNorm(_) | Op::RmsNorm(_))
}

pub(super) fn faster(
    current: &FixableCall,
    freedom: &Freedom,
    conditions: &Conditions,
) -> Option<CallFix> {
    let (call, card) = (&current.call, &conditions.card);
    let timed = |choice: CallChoice| {
        let program = choice.program(call).ok()?;
        let mut outlook = CallOutlook::of_program(&program, call, card)?;
        outlook.us += GAP_US * (program.steps.len() - 1) as f64;
        let is_verified = program.unverified().next().is_none();
        let is_faster = outlook.us <= (1.0 - MIN_GAIN) * current.outlook.us;
        (is_verified && is_faster && outlook.leaves(freedom.l1_reserve, &current.outlook))
            .then_some((choice, program, outlook))
    };
    let rank = |outlook: &CallOutlook| {
        outlook.us * (1.0 + GAIN_FOR_EXTRAPOLATING * f64::from(outlook.extrapolated.is_some()))
    };
    let mut found = Vec::new();
    for (number, setting) in settings(call, freedom.budget.is_some()).into_iter().enumerate() {
        let mut own = Vec::from_iter(setting.into_iter().filter_map(timed));
        own.sort_by(|a, b| rank(&a.2).total_cmp(&rank(&b.2)));
        own.truncate(if number == 0 { MOST_TRIALS } else { 1 });
        found.extend(own);
    }
    found.sort_by(|a, b| rank(&a.2).total_cmp(&rank(&b.2)));
    found.first()?;

    let sample = CallSample::new(call, conditions.seed).ok()?;
    let (old_values, old) = sample.run(&call.op, None).ok()?;
    found.into_iter().find_map(|(choice, program, outlook)| {
        let (values, new) = sample.run(&choice.op, choice.shards).ok()?;
        freedom.allows(&old, &new).then(|| {
            let kind = if let Op::Sdpa(_) = call.op { FixKind::Attention } else { FixKind::Norm };
            let changed = vec![current.changed(outlook.us)];
            CallFix {
                python: Some(python(&program, call)),
                added_moves: program.steps.len() - 1,
                changes_bits: values != old_values
                    || !(sample.is_whole || choice.only_moves_work(&call.op)),
                rel_l2: old.rel_l2.zip(new.rel_l2).map(Into::into),
                uncertain: current.is_uncertain(),
                extrapolated: outlook.extrapolated,
                ..plain_fix(kind, choice.words(call), current.tally.calls, changed)
            }
        })
    })
}

/// Returns the choices for each compute config, the call's own first. Only a budget allows others.
fn settings(call: &OperationCall, has_budget: bool) -> Vec<Vec<CallChoice>> {
    let computes = |own: ComputeConfig| {
        let each = move |&fidelity| {
            [true, false].map(|fp32_acc| ComputeConfig { fidelity, fp32_acc, ..own })
        };
        let others =
            Fidelity::ALL.iter().flat_map(each).filter(move |other| has_budget && *other != own);
        [own].into_iter().chain(others)
    };
    match call.op {
        Op::Sdpa(own) => {
            let modes =
                [Some(own.exp_approx_mode), (has_budget && !own.exp_approx_mode).then_some(true)];
            let in_modes = |compute| {
                modes.into_iter().flatten().map(move |exp_approx_mode| Sdpa {
                    compute,
                    exp_approx_mode,
                    ..own
                })
            };
            computes(own.compute).flat_map(in_modes).map(|own| attentions(own, call)).collect()
        }
        Op::LayerNorm(own) => {
            computes(own.compute).map(|compute| norms(Norm { compute, ..own }, call)).collect()
        }
        Op::RmsNorm(own) => {
            computes(own.compute).map(|compute| norms(Norm { compute, ..own }, call)).collect()
        }
        _ => Vec::new(),
    }
}

fn attentions(own: Sdpa, call: &OperationCall) -> Vec<CallChoice> {
    // Of choices that are as fast, the first changes least.
    let cuts = [own.grid, None].map(|grid| attention_cuts(Sdpa { grid, ..own }, &call.types));
    cuts.into_iter().flatten().map(|op| CallChoice { op: op.into(), shards: None }).collect()
}

fn norms<const RMS: bool>(own: Norm<RMS>, call: &OperationCall) -> Vec<CallChoice>
where
    Op: From<Norm<RMS>>,
{
    let x = &call.types.inputs[0];
    // The shards that a profile gives are too vague to write a sharded norm's call again.
    if x.row_major || !call.types.is_interleaved() {
        return Vec::new();
    }
    let sharded = |memory: Memory| {
        let subblock_w = memory.shard.map(|shard| norm_subblock(shard, own.compute));
        CallChoice { op: Norm { subblock_w, in_place: true, ..own }.into(), shards: Some(memory) }
    };
    let plain = CallChoice { op: own.into(), shards: None };
    [plain].into_iter().chain(norm_shards(x, call.grid).into_iter().map(sharded)).collect()
}

/// The place of a norm's residual among its inputs.
const RESIDUAL: usize = 3;

/// Applies `op` to the `inputs`, of which the first and any residual move to the `shards` before.
fn apply(
    graph: &mut Graph,
    op: &Op,
    mut inputs: Vec<Option<Value>>,
    shards: Option<Memory>,
) -> Result<Value> {
    for (role, input) in inputs.iter_mut().enumerate() {
        if let (0 | RESIDUAL, Some(value), Some(shards)) = (role, input, shards) {
            *value = graph.moved(*value, shards)?;
        }
    }
    graph.apply(op.clone(), inputs)
}

impl CallChoice {
    fn program(&self, call: &OperationCall) -> Result<Program> {
        let (mut graph, out) = (Graph::outline(), &call.types.outputs[0]);
        let inputs = call.types.inputs.try_map(|spec| anyhow::Ok(graph.declare(spec.clone())))?;
        let mut result = apply(&mut graph, &self.op, inputs.0, self.shards)?;
        match self.shards {
            Some(_) => result = graph.moved(result, out.memory)?,
            None => graph.program.steps[0].types.outputs[0].memory = out.memory,
        }
        graph.output(result);
        Ok(graph.program)
    }

    /// Attention's grid decides only which core does a job.
    fn only_moves_work(&self, old: &Op) -> bool {
        matches!((&self.op, old), (Op::Sdpa(new), Op::Sdpa(old)) if Sdpa { grid: old.grid, ..*new } == *old)
    }

    fn words(&self, call: &OperationCall) -> String {
        let [old, new] = [&call.op, &self.op].map(Op::keys);
        let changes = ["q_chunk", "k_chunk", "fidelity", "fp32_acc", "exp_approx_mode"].into_iter();
        let change = |key: &str| format!("{key} {} (now {})", new[key], old[key]).replace('"', "");
        let mut words =
            Vec::from_iter(changes.filter(|&key| new.get(key) != old.get(key)).map(change));
        if new.get("grid").is_none() && old.get("grid").is_some_and(|old| *old != json!(call.grid))
        {
            words.push(format!("the whole {}x{} grid", call.grid[0], call.grid[1]));
        }
        if let Some(Memory {
            placement,
            shard: Some(ShardSpec { grid: [x, y], shape: [h, w], .. }),
        }) = self.shards
        {
            words.push(format!("{placement} on {x}x{y} cores, in shards of {h}x{w} tiles"));
        }
        format!("use {}", words.join(", "))
    }
}

/// Writes the steps as Python, with the inputs named by their roles and the result as `y`.
fn python(program: &Program, call: &OperationCall) -> String {
    let roles = call.op.roles().all().into_iter().zip(&call.types.inputs.0);
    let given = Vec::from_iter(roles.filter(|(_, spec)| spec.is_some()).map(|(role, _)| role));
    let name = |value: Value| match value {
        Value::Input(index) => given[index].to_string(),
        Value::Result { step, .. } => match program.steps[step].inputs[0] {
            Value::Input(index) if matches!(program.steps[step].op, Op::ToMemory(_)) => {
                format!("sharded_{}", given[index])
            }
            _ => "y".into(),
        },
    };
    let mut lines = Vec::new();
    for (place, step) in program.steps.iter().enumerate() {
        let names =
            Vec::from_iter(step.inputs.0.iter().map(|value| value.map_or("None".into(), name)));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let source = step.op.call(&step.types, call.grid).python(&names, Some(""));
        lines.push(format!("{} = {source}", name(Value::Result { step: place, part: 0 })));
    }
    // Shards would otherwise hold their part of L1 for as long as their names live.
    let moved =
        program.steps.iter().enumerate().filter(|(_, step)| matches!(step.op, Op::ToMemory(_)));
    let moved = moved.map(|(step, _)| name(Value::Result { step, part: 0 }));
    lines.extend(moved.filter(|name| name != "y").map(|name| format!("ttnn.deallocate({name})")));
    lines.join("\n")
}

/// These are made-up inputs for a part of a call.
struct CallSample {
    operands: Vec<Option<Operand>>,
    reference: Vec<f64>,
    /// It has all of a head's queries and keys.
    is_whole: bool,
    grid: [usize; 2],
}

impl CallSample {
    fn new(call: &OperationCall, seed: u64) -> Result<Self> {
        let (inputs, is_attention) = (&call.types.inputs, matches!(call.op, Op::Sdpa(_)));
        let rows = |role: usize| inputs[role].matrices()[1];
        let operand = |(role, spec): (usize, &Option<Spec>)| -> Result<_> {
            let Some(spec) = spec else { return Ok(None) };
            let [height, width] = match (is_attention, role) {
                (true, 3) => [0, 1].map(|role| rows(role).min(SAMPLE_ROWS)),
                (true, _) => [rows(role).min(SAMPLE_ROWS), spec.cols()],
                (false, 0 | RESIDUAL) => [2 * TILE, spec.cols()],
                (false, _) => [1, inputs[0].cols()],
            };
            anyhow::ensure!(height * width <= MOST_SAMPLE_VALUES, "it is too large");
            let noise = Normal.activations(
                seed.wrapping_add(role as u64),
                &Vec::from_iter(0..height),
                width,
            );
            let values = call.op.typical_values(role, noise.reshape([1, 1, height, width])?);
            Ok(Some(Operand::new(values, if spec.row_major { DType::Bf16 } else { spec.format })))
        };
        let operands = inputs.0.iter().enumerate().map(operand).collect::<Result<_>>()?;
        let is_whole = is_attention && rows(0).max(rows(1)) <= SAMPLE_ROWS;
        let sample = Self { operands, reference: Vec::new(), is_whole, grid: call.grid };
        let (reference, _) = sample.graph(&call.op, None)?.reference()?.into_raw_vec_and_offset();
        Ok(Self { reference, ..sample })
    }

    fn graph(&self, op: &Op, shards: Option<Memory>) -> Result<Graph> {
        let mut graph = Graph::default();
        let inputs =
            Vec::from_iter(self.operands.iter().map(|own| Some(graph.input(own.as_ref()?))));
        // The sample's two rows of tiles are cut into the same columns as the whole.
        let narrowed = |Memory { placement, shard }: Memory| {
            let cut = |shard: ShardSpec| match (placement, shard.col_major) {
                (Placement::L1WidthSharded, _) => ShardSpec { shape: [2, shard.shape[1]], ..shard },
                (_, false) => {
                    ShardSpec { grid: [shard.grid[0], 2], shape: [1, shard.shape[1]], ..shard }
                }
                (_, true) => {
                    ShardSpec { grid: [2, shard.grid[1]], shape: [1, shard.shape[1]], ..shard }
                }
            };
            Memory { placement, shard: shard.map(cut) }
        };
        let result = apply(&mut graph, op, inputs, shards.map(narrowed))?;
        graph.output(result);
        Ok(graph)
    }

    fn run(&self, op: &Op, shards: Option<Memory>) -> Result<(Tensor, Accuracy)> {
        let outputs = Emulator::new(self.grid).run(&self.graph(op, shards)?)?;
        let output = only_output(&outputs, self.reference.len())?;
        Ok((output.clone(), Accuracy::of(output.data(), &self.reference, output.cols())))
    }
}
