//! One setting on one attention problem, or the problem's baseline.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;

use super::inputs::{ROLES, made_up};
use super::{OwnQkv, host};
use crate::graph::{Graph, Program};
use crate::hardware::{BackendKind, ComputeConfig, DType, Fidelity, Placement, Spec};
use crate::metrics::{Figure, Measure};
use crate::ops::{ConcatHeads, Sdpa};
use crate::record::{
    AttentionKeys, AttentionProblem, AttentionShape, CheckedPart, Kind, Row, Status, Verification,
};
use crate::sweep::file::distinct;
use crate::tensor::Tensor;
use crate::tensor::random::fingerprint;
use crate::workload::graph_sweep::{CaseFindings, GraphCase, GraphSweep};
use crate::workload::measurement::rounded;
use crate::workload::{Check, Conditions, Overview};

/// The emulator scores a sample of any shape with more scores than this.
const MAX_UNSAMPLED_SCORES: usize = 1 << 20;
const SAMPLED_HEADS: usize = 2;
const SAMPLED_QUERIES: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AttentionSetting {
    pub kv_dtype: DType,
    pub compute: ComputeConfig,
    /// A chunk holds this many queries, and this many keys.
    pub chunks: [usize; 2],
    pub exp_approx_mode: bool,
}

impl AttentionSetting {
    /// A baseline has the operands and the reference of any setting, such as this.
    const ANY: Self = Self {
        kv_dtype: DType::Bf16,
        compute: ComputeConfig::new(Fidelity::HiFi2, false),
        chunks: [32; 2],
        exp_approx_mode: false,
    };

    fn label(self) -> String {
        let Self { kv_dtype, compute, chunks: [q_chunk, k_chunk], .. } = self;
        let math = if compute.math_approx_mode { "_math_approx" } else { "" };
        let exp = if self.exp_approx_mode { "_exp_approx" } else { "" };
        format!("{kv_dtype}_{}_q{q_chunk}_k{k_chunk}{math}{exp}", compute.label())
    }
}

pub struct AttentionCase {
    pub group: String,
    pub problem: AttentionProblem,
    /// The baseline on the host has no setting.
    pub setting: Option<AttentionSetting>,
    pub inputs: Option<Arc<OwnQkv>>,
}

impl AttentionCase {
    pub fn sweep(cases: Vec<Self>, conditions: Conditions) -> Result<GraphSweep<Self>> {
        let own = cases.first().and_then(|case| case.inputs.as_deref());
        let inputs = own.map(|own| fingerprint(own.tensors.iter().map(|tensor| &**tensor)));
        let sample = conditions.check == Check::Sample;
        let identity = json!({ "gate": conditions.gate, "sample": sample, "inputs": inputs });
        let overview = Overview::new(Kind::Attention, identity, own.is_none().then_some("inputs"));
        GraphSweep::new(overview, cases, conditions)
    }

    /// Returns the part that is computed: whole query chunks of whole heads, against every key.
    /// Those outputs have the same bits as in a full run.
    fn part(&self, conditions: &Conditions) -> AttentionProblem {
        let AttentionProblem { shape, kv_heads, causal } = self.problem;
        if !conditions.samples() || self.inputs.is_some() || shape.scores() <= MAX_UNSAMPLED_SCORES
        {
            return self.problem;
        }
        let queries = SAMPLED_QUERIES.next_multiple_of(self.setting.map_or(1, |own| own.chunks[0]));
        // The first causal queries see few keys, so they cannot stand for the rest.
        let seq = if causal { shape.seq } else { shape.seq.min(queries) };
        let heads = shape.heads.min(SAMPLED_HEADS);
        let kv_heads = heads.div_ceil(shape.heads / kv_heads);
        AttentionProblem { shape: AttentionShape { heads, seq, ..shape }, kv_heads, causal }
    }

    /// Returns the attention, and the change to token-major order.
    fn calls(&self, problem: AttentionProblem, memory: Placement) -> Result<Program> {
        let AttentionSetting { kv_dtype, compute, chunks, exp_approx_mode } =
            self.setting.unwrap_or(AttentionSetting::ANY);
        let mut graph = Graph::outline();
        let inputs = problem.input_shapes().into_iter().zip([DType::Bf16, kv_dtype, kv_dtype]);
        let declare = |(shape, dtype)| graph.declare(Spec::new(shape, dtype).placed(memory));
        let inputs = Vec::from_iter(inputs.map(declare));
        let (scale, is_causal) = (problem.shape.scale(), problem.causal);
        let attention = Sdpa { is_causal, exp_approx_mode, ..Sdpa::new(scale, chunks, compute) };
        let by_head = graph.apply(attention, inputs)?;
        let by_token = graph.apply(ConcatHeads {}, [by_head])?;
        graph.output(by_token);
        Ok(graph.program)
    }

    fn without_padding<T: Copy>(&self, values: &[T]) -> Vec<T> {
        let shape = self.problem.shape;
        let heads = values.chunks_exact(shape.padded_head_dim());
        heads.flat_map(|head| &head[..shape.head_dim]).copied().collect()
    }
}

impl GraphCase for AttentionCase {
    type Keys = AttentionKeys;
    type Exact = f64;

    const IS_REPEATED: bool = true;

    fn planned(&self, conditions: &Conditions) -> Result<Row<AttentionKeys>> {
        let Self { problem, setting, .. } = *self;
        let keys = AttentionKeys {
            shape: problem.shape,
            kv_heads: Some(problem.kv_heads),
            causal: Some(problem.causal),
            group: self.group.clone(),
            baseline: setting.is_none(),
            kv_dtype: setting.map(|setting| setting.kv_dtype.as_operand()).transpose()?,
            fidelity: setting.map(|setting| setting.compute.fidelity),
            fp32_acc: setting.map(|setting| setting.compute.fp32_acc),
            q_chunk: setting.map(|setting| setting.chunks[0]),
            k_chunk: setting.map(|setting| setting.chunks[1]),
            math_approx_mode: setting.map(|setting| setting.compute.math_approx_mode),
            exp_approx_mode: setting.map(|setting| setting.exp_approx_mode),
            ..AttentionKeys::default()
        };
        let name = setting.map_or("host_flash".into(), AttentionSetting::label);
        let mut row = Row::planned(format!("{problem}/{name}"), problem.to_string(), keys);
        if setting.is_some() {
            let found =
                self.calls(problem, conditions.memory)?.assess(conditions.grid, &conditions.card);
            match found.refusal {
                None => row.times.predicted_us = found.predicted_us.map(|us| rounded(us, 2)),
                Some(refusal) => row.fail(Status::Illegal, refusal.reason),
            }
        }
        Ok(row)
    }

    fn peak_bytes(cases: &[&Self], conditions: &Conditions) -> Result<usize> {
        let formats = distinct(cases.iter().filter_map(|case| Some(case.setting?.kv_dtype))).len();
        let of_case = |case: &&Self| {
            let [q, k, v] =
                case.part(conditions).input_shapes().map(|shape| shape.iter().product::<usize>());
            // Each format is another f32 copy. The reference widens one head's keys and values in
            // each thread, and an output has q's size in each of its f32 and f64 forms.
            let heads = rayon::current_num_threads().min(case.problem.shape.heads);
            let widened = 8 * heads * (k + v) / case.part(conditions).kv_heads;
            4 * (k + v) * (1 + formats) + widened + 48 * q
        };
        Ok(cases.iter().map(of_case).max().unwrap_or(0))
    }

    fn program(&self, conditions: &Conditions) -> Result<Program> {
        self.calls(self.part(conditions), conditions.memory)
    }

    fn tensor(&self, input: usize, conditions: &Conditions) -> Result<Arc<Tensor>> {
        let (shape, head_dim) =
            (self.part(conditions).input_shapes()[input], self.problem.shape.head_dim);
        Ok(match &self.inputs {
            Some(own) => Arc::clone(&own.tensors[input]),
            None => made_up(ROLES[input], shape, head_dim, conditions.seed).into(),
        })
    }

    fn on_host(&self, graph: &Graph) -> Option<Tensor> {
        let inputs = [0, 1, 2].map(|input| &**graph.operands[input].tensor());
        let AttentionProblem { shape, causal, .. } = self.problem;
        self.setting.is_none().then(|| host::flash(inputs, shape.scale() as f32, causal))
    }

    fn reference(&self, graph: &Graph, _: &Conditions) -> Result<Vec<f64>> {
        Ok(self.without_padding(&graph.reference()?.into_raw_vec_and_offset().0))
    }

    /// Returns `[seq, heads x head_dim]`.
    fn comparable<'a>(&self, outputs: &'a [Tensor]) -> Result<Cow<'a, Tensor>> {
        let output = outputs.first().context("there is no output")?;
        let values = self.without_padding(output.data());
        Tensor::new([output.rows(), values.len() / output.rows()], values).map(Cow::Owned)
    }

    /// The cosine is undefined if either side is all zero or not finite.
    fn own_figure(output: &[f32], reference: &[f64]) -> Option<Figure> {
        let [mut dot, mut output_energy, mut reference_energy] = [0.0; 3];
        for (got, want) in output.iter().map(|&got| f64::from(got)).zip(reference) {
            dot += got * want;
            output_energy += got * got;
            reference_energy += want * want;
        }
        let cosine = dot / (output_energy.sqrt() * reference_energy.sqrt());
        Some((Measure::Cosine, cosine.is_finite().then(|| cosine.clamp(-1.0, 1.0))))
    }

    fn record(&self, keys: &mut AttentionKeys, found: CaseFindings, conditions: &Conditions) {
        let AttentionShape { heads, seq, .. } = self.part(conditions).shape;
        (keys.cosine, keys.repeatable) = (found.own_figure, found.repeatable);
        keys.checked =
            found.is_scored.then_some(CheckedPart { checked_heads: heads, checked_seq: seq });
        if self.setting.is_some() && conditions.backend == BackendKind::Emulator {
            keys.verification = self
                .calls(self.problem, conditions.memory)
                .ok()
                .map(|calls| Verification::of([&calls]));
        }
    }

    fn derive_rates(&self, row: &mut Row<AttentionKeys>, _: f64) {
        let tflops = |us: Option<f64>| us.map(|us| rounded(self.problem.flop() / us / 1e6, 4));
        row.keys.tflops = tflops(row.times.measured_us());
        row.keys.predicted_tflops = tflops(row.times.predicted_us);
    }
}
