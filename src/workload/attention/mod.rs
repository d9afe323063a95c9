//! Attention as a DiT or an LLM runs it: head-major q, k and v in, token-major out.

mod host;
mod inputs;
mod operands;
mod score;
pub mod sweep_file;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

pub use crate::record::AttentionShape as Shape;
pub use inputs::Inputs;
pub use sweep_file::AttentionGate;

use self::operands::{Operands, graph};
use self::sweep_file::{AttentionCase, AttentionSetting};
use super::Check;
use super::measurement::{GatedAccuracy, rounded, run_and_time, same_bits};
use super::{Conditions, Job, Overview};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::{BackendKind, Platform};
use crate::metrics::{Accuracy, Measure};
use crate::record::{
    AttentionKeys, AttentionProblem, CheckedPart, Kind, Row, Status, Verification,
};
use crate::tensor::Tensor;
use crate::tensor::files::write_safetensors;

/// The emulator scores a sample of any shape with more scores than this.
const MAX_UNSAMPLED_SCORES: usize = 1 << 20;
const SAMPLED_HEADS: usize = 2;
const SAMPLED_QUERIES: usize = 128;

pub struct Attention {
    cases: Vec<AttentionCase>,
    conditions: Conditions,
    /// These are the user's q, k and v, whose shape every case then has.
    inputs: Option<Arc<Inputs>>,
    save_outputs: Option<PathBuf>,
    current: Option<Operands>,
}

impl Attention {
    pub fn of(
        cases: Vec<AttentionCase>,
        conditions: Conditions,
        inputs: Option<Arc<Inputs>>,
        save_outputs: Option<PathBuf>,
    ) -> Self {
        Self { cases, conditions, inputs, save_outputs, current: None }
    }

    /// Says whether the emulator may score a sample of a large made-up shape.
    fn may_sample(&self) -> bool {
        self.conditions.check == Check::Sample && self.save_outputs.is_none()
    }

    fn planned(
        &self,
        AttentionCase { group, problem, setting }: &AttentionCase,
    ) -> Row<AttentionKeys> {
        let name = setting.map_or("host_flash".into(), |setting| setting.label());
        let keys = AttentionKeys {
            shape: problem.shape,
            kv_heads: Some(problem.kv_heads),
            causal: Some(problem.causal),
            group: group.clone(),
            baseline: setting.is_none(),
            kv_dtype: setting.map(|setting| setting.kv_dtype),
            fidelity: setting.map(|setting| setting.fidelity),
            fp32_acc: setting.map(|setting| setting.fp32_acc),
            q_chunk: setting.map(|setting| setting.q_chunk),
            k_chunk: setting.map(|setting| setting.k_chunk),
            math_approx_mode: setting.map(|setting| setting.math_approx_mode),
            exp_approx_mode: setting.map(|setting| setting.exp_approx_mode),
            cosine: None,
            repeatable: None,
            verification: None,
            after_timing: Default::default(),
            checked: None,
            tflops: None,
            predicted_tflops: None,
        };
        let mut row = Row::planned(format!("{problem}/{name}"), problem.to_string(), keys);
        let Some(setting) = setting else { return row };

        let Conditions { grid, card, validate, memory, .. } = &self.conditions;
        let assessment =
            graph(*problem, setting, *memory, None).map(|graph| graph.program.assess(*grid, card));
        match assessment.map(|found| (found.refusal, found.predicted_us)) {
            Ok((None, us)) => row.times.predicted_us = us.map(|us| rounded(us, 2)),
            Ok((Some(refusal), _)) if *validate => row.fail(Status::Illegal, refusal.reason),
            Ok(_) => {}
            Err(error) => row.fail(Status::Illegal, format!("{error:#}")),
        }
        row
    }

    /// Returns the part of a case that is computed: whole query chunks of whole heads, against every key.
    /// Those outputs have the same bits as in a full run.
    fn scored_part(&self, index: usize, platform: &Platform) -> AttentionProblem {
        let AttentionCase { problem, setting, .. } = self.cases[index];
        let AttentionProblem { shape, kv_heads, causal } = problem;
        let samples = is_emulator(platform) && self.may_sample() && self.inputs.is_none();
        if !samples || shape.scores() <= MAX_UNSAMPLED_SCORES {
            return problem;
        }
        // The first causal queries see few keys, so they cannot stand for the rest.
        let queries = match causal {
            true => shape.seq,
            false => SAMPLED_QUERIES.next_multiple_of(setting.map_or(1, |setting| setting.q_chunk)),
        };
        let heads = shape.heads.min(SAMPLED_HEADS);
        let kv_heads = heads.div_ceil(shape.heads / kv_heads);
        AttentionProblem {
            shape: Shape { heads, seq: shape.seq.min(queries), ..shape },
            kv_heads,
            causal,
        }
    }

    fn operands(&mut self, index: usize, platform: &Platform) -> Result<&mut Operands> {
        let part = self.scored_part(index, platform);
        let made_up =
            || Arc::new(Inputs::with_kv_heads(part.shape, part.kv_heads, self.conditions.seed));
        let operands = match self.current.take().filter(|kept| kept.problem == part) {
            Some(kept) => kept,
            None => Operands::new(self.inputs.clone().unwrap_or_else(made_up), part.causal)?,
        };
        Ok(self.current.insert(operands))
    }

    /// Lists the files that `save_outputs` asks for.
    pub fn output_paths(&self) -> impl Iterator<Item = PathBuf> {
        let rows = if self.save_outputs.is_some() { Job::plan(self) } else { Vec::new() };
        rows.into_iter().filter_map(|row| self.output_path(&row))
    }

    fn output_path(&self, row: &Row<AttentionKeys>) -> Option<PathBuf> {
        let folder = self.save_outputs.as_ref()?;
        Some(folder.join(format!("{}.safetensors", row.id.replace('/', "_"))))
    }

    /// A failure ends the run, because a disk that is full for this case is full for the next.
    fn save(&self, row: &Row<AttentionKeys>, output: &Tensor) -> Result<(), BackendError> {
        let Some(path) = self.output_path(row) else { return Ok(()) };
        write_safetensors(&path, &[("out".into(), output)], &[("id", &row.id)])
            .map_err(|error| BackendError::Unusable(format!("{error:#}")))
    }
}

impl Job for Attention {
    type Keys = AttentionKeys;

    fn describe(&self) -> Overview {
        let (gate, sample, inputs) = (&self.conditions.gate, self.may_sample(), &self.inputs);
        let fingerprint = inputs.as_deref().map(Inputs::fingerprint);
        Overview {
            kind: Kind::Attention,
            identity: json!({ "gate": gate, "sample": sample, "inputs": fingerprint }),
            made_up: if inputs.is_some() { vec![] } else { vec!["inputs".into()] },
            notes: Vec::new(),
        }
    }

    fn plan(&self) -> Vec<Row<AttentionKeys>> {
        self.cases.iter().map(|case| self.planned(case)).collect()
    }

    fn run(
        &mut self,
        row: &mut Row<AttentionKeys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let AttentionCase { problem, setting, .. } = self.cases[row.index];
        let conditions = self.conditions.clone();
        if let Some(setting) = setting.filter(|_| is_emulator(executor.platform())) {
            let unverified =
                graph(problem, &setting, conditions.memory, None)?.program.unverified().next();
            row.keys.verification = Some(Verification::new(unverified));
        }
        let operands = self.operands(row.index, executor.platform())?;
        let output = match setting {
            None => Some(run_baseline(row, operands)?),
            Some(setting) => run_setting(row, operands, &setting, &conditions, executor, timing)?,
        };
        let Some(output) = output else { return Ok(()) };
        let Shape { heads, seq, .. } = operands.inputs.shape;
        row.keys.checked = Some(CheckedPart { checked_heads: heads, checked_seq: seq });
        self.save(row, &output)
    }

    fn graph(&mut self, index: usize, platform: &Platform) -> Result<Option<Graph>, BackendError> {
        let Some(setting) = self.cases[index].setting else { return Ok(None) };
        let memory = self.conditions.memory;
        let operands = self.operands(index, platform)?;
        Ok(Some(graph(operands.problem, &setting, memory, Some(operands))?))
    }

    fn derive_rates(&self, row: &mut Row<AttentionKeys>) {
        let flop = self.cases[row.index].problem.flop();
        let tflops = |us: Option<f64>| us.map(|us| rounded(flop / us / 1e6, 4));
        row.keys.tflops = tflops(row.times.measured_us());
        row.keys.predicted_tflops = tflops(row.times.predicted_us);
    }
}

fn is_emulator(platform: &Platform) -> bool {
    platform.backend() == BackendKind::Emulator
}

fn run_baseline(row: &mut Row<AttentionKeys>, operands: &Operands) -> Result<Tensor> {
    let Shape { heads, seq, head_dim, .. } = operands.inputs.shape;
    let run = || {
        Tensor::new([seq, heads * head_dim], host::flash(&operands.inputs, operands.problem.causal))
    };
    let first = [run()?];
    row.keys.repeatable = Some(same_bits(&first, &[run()?]));
    let [output] = first;
    row.keys.cosine = score::cosine(output.data(), &operands.reference);
    row.accuracy = Accuracy::of(output.data(), &operands.reference, output.cols());
    if let Some(reason) = score::baseline_failure(&row.accuracy) {
        row.fail(Status::Inaccurate, reason);
    }
    Ok(output)
}

/// Returns the output, unless the backend computes none.
fn run_setting(
    row: &mut Row<AttentionKeys>,
    operands: &mut Operands,
    setting: &AttentionSetting,
    conditions: &Conditions,
    executor: &mut dyn Executor,
    timing: TimingPlan,
) -> Result<Option<Tensor>, BackendError> {
    let graph = graph(operands.problem, setting, conditions.memory, Some(operands))?;
    let mut reported = None;
    let outputs = run_and_time(row, executor, &graph, timing, |outputs| {
        let (output, reference) = (operands.unpadded(outputs)?, &operands.reference);
        let cosine = score::cosine(output.data(), reference);
        let accuracy = Accuracy::of(output.data(), reference, output.cols());
        let gated = GatedAccuracy::judged(accuracy, &[(Measure::Cosine, cosine)], &conditions.gate);
        // The row keeps the first score, unless the one after timing fails.
        if reported.is_none() || gated.failure.is_some() {
            reported = Some(cosine);
        }
        Ok(gated)
    })?;
    let Some(cosine) = reported else { return Ok(None) };
    row.keys.cosine = cosine;
    let repeatable = same_bits(&outputs, &executor.run(&graph)?);
    row.keys.repeatable = Some(repeatable);
    if !repeatable && row.status == Status::Ok {
        row.fail(Status::Inaccurate, "a second run on the same buffers gave other bits");
    }
    Ok(Some(operands.unpadded(&outputs)?))
}
