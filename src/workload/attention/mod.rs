//! The joint, non-causal attention of a DiT: head-major q, k and v in, token-major out.

mod host;
mod inputs;
mod operands;
mod score;
mod shape;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

pub use inputs::Inputs;
pub use score::GateLimits;
pub use shape::Shape;

use self::operands::{Operands, graph};
use super::measure::{rounded, run_and_time, same_bits};
use super::{Description, Job};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::{BackendKind, Card, Grid, Platform};
use crate::metrics::Accuracy;
use crate::report::{Kind, Row, Status, fields};
use crate::sweep::attention::{Case, Setting};
use crate::tensor::Tensor;
use crate::tensor::files::write_safetensors;

/// The emulator scores a sample of any shape with more scores than this.
const MAX_UNSAMPLED_SCORES: usize = 1 << 20;
const SAMPLED_HEADS: usize = 2;
const SAMPLED_QUERIES: usize = 128;

pub struct Options {
    pub gate: GateLimits,
    pub seed: u64,
    pub grid: Grid,
    pub card: Card,
    pub validate: bool,
    /// Whether the emulator may score a sample of a large made-up shape.
    pub sample: bool,
    /// The user's q, k and v, which every case then has the shape of.
    pub inputs: Option<Arc<Inputs>>,
    pub save_outputs: Option<PathBuf>,
}

pub struct Attention {
    cases: Vec<Case>,
    options: Options,
    current: Option<Operands>,
}

impl Attention {
    pub fn new(cases: Vec<Case>, options: Options) -> Self {
        Self { cases, options, current: None }
    }

    fn planned(&self, Case { group, shape, setting }: &Case) -> Row {
        let name = setting.map_or("host_flash".into(), |setting| {
            let Setting { kv_dtype, q_chunk, k_chunk, .. } = setting;
            format!("{kv_dtype}_{}_q{q_chunk}_k{k_chunk}", setting.config(shape).compute.label())
        });
        let mut row = Row::planned(format!("{shape}/{name}"), shape.to_string(), shape);
        row.detail.extend(fields(json!({
            "group": group, "baseline": setting.is_none(), "kv_dtype": null, "fidelity": null,
            "fp32_acc": null, "q_chunk": null, "k_chunk": null, "cosine": null, "repeatable": null,
        })));
        let Some(setting) = setting else { return row };
        row.detail.extend(fields(setting));

        let Options { grid, card, validate, .. } = &self.options;
        let assessment =
            graph(*shape, setting, None).map(|graph| graph.program.assess(*grid, card));
        match assessment.map(|found| (found.refusal, found.predicted_us)) {
            Ok((None, us)) => row.times.predicted_us = us.map(|us| rounded(us, 2)),
            Ok((Some(refusal), _)) if *validate => row.fail(Status::Illegal, refusal.reason),
            Ok(_) => {}
            Err(error) => row.fail(Status::Illegal, format!("{error:#}")),
        }
        row
    }

    /// The part of a case that is computed: whole query chunks of whole heads, against every key.
    /// Those outputs have the same bits as in a full run.
    fn scored_part(&self, index: usize, platform: &Platform) -> Shape {
        let Case { shape, setting, .. } = self.cases[index];
        if !(is_emulator(platform) && self.options.sample && shape.scores() > MAX_UNSAMPLED_SCORES)
        {
            return shape;
        }
        let queries =
            SAMPLED_QUERIES.next_multiple_of(setting.map_or(1, |setting| setting.q_chunk));
        Shape { heads: shape.heads.min(SAMPLED_HEADS), seq: shape.seq.min(queries), ..shape }
    }

    fn operands(&mut self, index: usize, platform: &Platform) -> Result<&mut Operands> {
        let shape = self.options.inputs.as_ref().map(|inputs| inputs.shape);
        let shape = shape.unwrap_or_else(|| self.scored_part(index, platform));
        let made_up = || Arc::new(Inputs::made_up(shape, self.options.seed));
        let operands = match self.current.take().filter(|kept| kept.inputs.shape == shape) {
            Some(kept) => kept,
            None => Operands::new(self.options.inputs.clone().unwrap_or_else(made_up))?,
        };
        Ok(self.current.insert(operands))
    }

    /// The files that `save_outputs` asks for.
    pub(crate) fn output_paths(&self) -> impl Iterator<Item = PathBuf> {
        let rows = if self.options.save_outputs.is_some() { Job::plan(self) } else { Vec::new() };
        rows.into_iter().filter_map(|row| self.output_path(&row))
    }

    fn output_path(&self, row: &Row) -> Option<PathBuf> {
        let folder = self.options.save_outputs.as_ref()?;
        Some(folder.join(format!("{}.safetensors", row.id.replace('/', "_"))))
    }

    /// A failure ends the run, because a disk that is full for this case is full for the next.
    fn save(&self, row: &Row, output: &Tensor) -> Result<(), BackendError> {
        let Some(path) = self.output_path(row) else { return Ok(()) };
        write_safetensors(&path, &[("out".into(), output)], &[("id", &row.id)])
            .map_err(|error| BackendError::Unusable(format!("{error:#}")))
    }
}

impl Job for Attention {
    fn describe(&self) -> Description {
        let Options { gate, sample, inputs, .. } = &self.options;
        let fingerprint = inputs.as_deref().map(Inputs::fingerprint);
        Description {
            kind: Kind::Attention,
            identity: json!({ "gate": gate, "sample": sample, "inputs": fingerprint }),
            made_up: if inputs.is_some() { vec![] } else { vec!["inputs".into()] },
            notes: Vec::new(),
        }
    }

    fn plan(&self) -> Vec<Row> {
        self.cases.iter().map(|case| self.planned(case)).collect()
    }

    fn run(
        &mut self,
        row: &mut Row,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let (Case { shape, setting, .. }, gate) = (&self.cases[row.index], self.options.gate);
        let setting = *setting;
        if let Some(setting) = setting.filter(|_| is_emulator(backend.platform())) {
            let unverified = graph(*shape, &setting, None)?.program.unverified().next();
            row.set("verified", unverified.is_none());
            row.set("unverified", unverified);
        }
        let operands = self.operands(row.index, backend.platform())?;
        let output = match setting {
            None => Some(run_baseline(row, operands)?),
            Some(setting) => run_setting(row, operands, &setting, &gate, backend, timing)?,
        };
        let Some(output) = output else { return Ok(()) };
        row.set("checked_heads", operands.inputs.shape.heads);
        row.set("checked_seq", operands.inputs.shape.seq);
        self.save(row, &output)
    }

    fn graph(&mut self, index: usize, platform: &Platform) -> Result<Option<Graph>, BackendError> {
        let Some(setting) = self.cases[index].setting else { return Ok(None) };
        let operands = self.operands(index, platform)?;
        Ok(Some(graph(operands.inputs.shape, &setting, Some(operands))?))
    }

    fn derive(&self, row: &mut Row) {
        let flop = self.cases[row.index].shape.flop();
        let tflops = |us: Option<f64>| us.map(|us| rounded(flop / us / 1e6, 4));
        row.set("tflops", tflops(row.times.measured_us()));
        row.set("predicted_tflops", tflops(row.times.predicted_us));
    }
}

fn is_emulator(platform: &Platform) -> bool {
    platform.backend() == BackendKind::Emulator
}

fn run_baseline(row: &mut Row, operands: &Operands) -> Result<Tensor> {
    let Shape { heads, seq, head_dim, .. } = operands.inputs.shape;
    let run = || Tensor::new([seq, heads * head_dim], host::flash(&operands.inputs));
    let first = [run()?];
    row.set("repeatable", same_bits(&first, &[run()?]));
    let [output] = first;
    row.set("cosine", score::cosine(output.data(), &operands.reference));
    row.accuracy = Accuracy::of(output.data(), &operands.reference, output.cols());
    if let Some(reason) = score::baseline_failure(&row.accuracy) {
        row.fail(Status::Inaccurate, reason);
    }
    Ok(output)
}

/// Returns the output, unless the backend computes none.
fn run_setting(
    row: &mut Row,
    operands: &mut Operands,
    setting: &Setting,
    gate: &GateLimits,
    backend: &mut dyn Executor,
    timing: TimingPlan,
) -> Result<Option<Tensor>, BackendError> {
    let graph = graph(operands.inputs.shape, setting, Some(operands))?;
    let mut reported = None;
    let outputs = run_and_time(row, backend, &graph, timing, |outputs| {
        let (output, reference) = (operands.unpadded(outputs)?, &operands.reference);
        let cosine = score::cosine(output.data(), reference);
        let verdict = gate.judge(Accuracy::of(output.data(), reference, output.cols()), cosine);
        // The row keeps the first score, unless the one after timing fails.
        if reported.is_none() || verdict.failure.is_some() {
            reported = Some(cosine);
        }
        Ok(verdict)
    })?;
    let Some(cosine) = reported else { return Ok(None) };
    row.set("cosine", cosine);
    let repeatable = same_bits(&outputs, &backend.run(&graph)?);
    row.set("repeatable", repeatable);
    if !repeatable && row.status == Status::Ok {
        row.fail(Status::Inaccurate, "a second run on the same buffers gave other bits");
    }
    Ok(Some(operands.unpadded(&outputs)?))
}
