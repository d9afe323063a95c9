//! One setting on one shape: its id, its row and its operands.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{MatmulProblem, check_size};
use crate::graph::{Graph, Program};
use crate::hardware::{DType, Matmul, MatmulConfig, MatmulFamily, Mcast, Placement, Spec, tiles};
use crate::names::stable_hash;
use crate::ops::matmul::{self, Candidate, a_spec, w_spec};
use crate::record::{Kind, ListedCase, MatmulKeys, MatmulRates, Row, Status, case_id};
use crate::sweep::file::distinct;
use crate::tensor::Tensor;
use crate::workload::graph_sweep::{CaseFindings, GraphCase, GraphSweep, TileSample};
use crate::workload::measurement::rounded;
use crate::workload::{Check, Conditions, Overview};

#[derive(Clone)]
pub struct MatmulTrial {
    pub problem: Arc<MatmulProblem>,
    pub case: Matmul,
    /// This names the config, as in `mcast2d:full:ibw8`.
    pub variant: String,
    /// This names a candidate's arrangement of cores.
    layout: Option<String>,
    cores_used: Option<usize>,
}

impl MatmulTrial {
    /// Gives `case` the candidate's config.
    pub fn of_candidate(problem: &Arc<MatmulProblem>, case: Matmul, candidate: Candidate) -> Self {
        let Candidate { variant, config, layout, cores_used } = candidate;
        let case = Matmul { config, ..case };
        Self { problem: Arc::clone(problem), case, variant, layout, cores_used }
    }

    /// Takes `case` as it is, and names it after its config.
    pub fn explicit(problem: &Arc<MatmulProblem>, case: Matmul) -> Self {
        let variant = spelt_out(&case.config);
        Self { problem: Arc::clone(problem), case, variant, layout: None, cores_used: None }
    }

    /// A batch and an activation change what is computed, so they belong to the shape.
    pub fn shape_key(&self) -> String {
        let Matmul { batch, broadcast, fused_activation, .. } = self.case;
        let batch = broadcast.map(|_| format!("batch{batch}"));
        let parts =
            [Some(self.problem.key()), batch, fused_activation.map(|kind| kind.to_string())];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    /// Returns the id in a run whose tensors lie in DRAM by default.
    pub fn id(&self) -> String {
        case_id(&self.shape_key(), &self.case, &self.variant, Placement::Dram)
    }

    /// Refuses a case whose operands cannot be made.
    pub fn check_operands(&self, conditions: &Conditions) -> Result<()> {
        let Matmul { batch, m, k, n, .. } = self.case;
        self.case.check_limits()?;
        ensure!(
            batch == 1 || self.problem.activations.is_none(),
            "a batch needs made-up activations; --activations gives one matrix for each weight"
        );
        let may_sample = self.problem.is_made_up() || conditions.check == Check::None;
        check_size([batch * m, k, n], 1, may_sample && conditions.samples())
    }

    /// A sample comes from the first entry of a batch.
    pub fn part(&self, conditions: &Conditions) -> TileSample {
        let seed = (conditions.samples() && self.problem.is_made_up()).then_some(conditions.seed);
        let entries = 0..if seed.is_some() { 1 } else { self.case.batch };
        TileSample::new(entries.collect(), self.case.m, self.case.n, seed)
    }

    pub fn sweep(
        kind: Kind,
        trials: Vec<Self>,
        conditions: Conditions,
        clock_mhz: f64,
    ) -> Result<GraphSweep<Self>> {
        let any =
            |holds: fn(&MatmulProblem) -> bool| trials.iter().any(|each| holds(&each.problem));
        let made_up = [
            any(|problem| problem.weights.is_none()).then_some("weights"),
            any(|problem| problem.weights.is_some() && problem.bias).then_some("biases"),
            any(|problem| problem.activations.is_none()).then_some("inputs"),
        ];
        let mut sources = Vec::from_iter(trials.iter().map(|trial| trial.problem.fingerprint()));
        sources.dedup();
        // A candidate's name does not fix its config, which another grid or release may change.
        let configs = (trials.iter())
            .fold(0, |hash, trial| stable_hash(&json!([hash, trial.case.config]).to_string()));
        let identity = json!([conditions.gate, conditions.check, clock_mhz, sources, configs]);
        let overview = Overview::new(kind, identity, made_up.into_iter().flatten());
        let mut sweep = GraphSweep::new(overview, trials, conditions)?;
        sweep.clock_mhz = clock_mhz;
        Ok(sweep)
    }
}

impl GraphCase for MatmulTrial {
    type Keys = MatmulKeys;
    type Exact = f64;

    fn planned(&self, conditions: &Conditions) -> Result<Row<MatmulKeys>> {
        self.check_operands(conditions)?;
        let (problem, matmul) = (&self.problem, self.case);
        let assessment = matmul::assess(&matmul, &conditions.card);
        let (layout, cores_used) = (self.layout.clone(), self.cores_used);
        let keys = MatmulKeys {
            group: problem.group.clone(),
            name: problem.name.clone(),
            case: ListedCase { matmul, layout, cores_used, config_error: None },
            variant: self.variant.clone(),
            resolved_config: (matmul.config.family() == MatmulFamily::Auto)
                .then_some(assessment.config),
            distribution: problem.activations.is_none().then_some(problem.distribution),
            gflop: Some(rounded(matmul.flop() / 1e9, 2)),
            weight_mb: Some(rounded(matmul.weight_bytes() / 1e6, 2)),
            l1_bytes: assessment.l1_bytes,
            l1_tensor_bytes: assessment.l1_tensor_bytes.filter(|&bytes| bytes > 0),
            resolved_a_shard: assessment.a_shard.filter(|_| matmul.a_shard.is_none()),
            bound: assessment.bound,
            extrapolated: assessment.extrapolated,
            warning: assessment.warning,
            tiles_scored: None,
            tiles_total: Some(matmul.batch * tiles(matmul.m) * tiles(matmul.n)),
            tune: None,
            zero_reference: false,
            after_timing: Default::default(),
            rates: Default::default(),
            speedups: None,
            count: None,
        };
        let id = case_id(&self.shape_key(), &matmul, &self.variant, conditions.memory);
        let mut row = Row::planned(id, self.shape_key(), keys);
        row.times.predicted_us = assessment.predicted_us;
        assessment.error.into_iter().for_each(|reason| row.fail(Status::Illegal, reason));
        Ok(row)
    }

    fn peak_bytes(trials: &[&Self], conditions: &Conditions) -> Result<usize> {
        let formats =
            |of: fn(&Matmul) -> DType| distinct(trials.iter().map(|trial| of(&trial.case))).len();
        let (k, [entries, rows, columns]) = (trials[0].case.k, trials[0].part(conditions).sizes());
        let (rows, is_read) = (entries * rows, !trials[0].problem.is_made_up());
        // Each format is another f32 copy, and reading a weight from a file takes two.
        let a_copies = 1 + formats(|case| case.a_dtype);
        let w_copies = 1 + formats(|case| case.w_dtype).max(if is_read { 2 } else { 0 });
        let operands = 4 * k * (rows * a_copies + columns * w_copies);
        // The reference widens the activations to f64, and a strip of the weights in each thread.
        let widened = 8 * k * (rows + columns.min(128 * rayon::current_num_threads()));
        // An output is held up to three times beside its f64 reference, and the emulator keeps small ones.
        Ok(operands + widened + 20 * rows * columns + (256 * rows * columns).min(256 << 20))
    }

    fn program(&self, conditions: &Conditions) -> Result<Program> {
        let (case, [entries, rows, columns]) = (&self.case, self.part(conditions).sizes());
        let mut graph = Graph::outline();
        let a = graph.declare(a_spec(case).reshaped([1, entries, rows, case.k]));
        let w = graph.declare(w_spec(case).reshaped([1, 1, case.k, columns]));
        let bias = case.bias.then(|| graph.declare(Spec::new([1, 1, 1, columns], DType::Bf16)));
        let output = graph.apply(*case, [a, w].into_iter().chain(bias))?;
        graph.output(output);
        Ok(graph.program)
    }

    fn tensor(&self, input: usize, conditions: &Conditions) -> Result<Arc<Tensor>> {
        let MatmulProblem { distribution, weights, activations, .. } = &*self.problem;
        let (part, seed, k) = (self.part(conditions), conditions.seed, self.case.k);
        let ([entries, m, _], depth) = (part.sizes(), Vec::from_iter(0..k));
        let rows = Vec::from_iter((0..entries * m).map(|row| part.whole_row(row)));
        Ok(Arc::new(match (input, activations, weights) {
            (0, Some(own), _) => own.gather(&rows, &depth)?,
            (0, ..) => distribution.activations(seed, &rows, k).reshape([1, entries, m, k])?,
            (1, _, Some(own)) => own.gather(&depth, &part.columns)?,
            (1, ..) => distribution.weights(seed, k, &part.columns),
            _ => distribution.bias(seed, &part.columns),
        }))
    }

    fn sample(&self, conditions: &Conditions) -> Option<TileSample> {
        Some(self.part(conditions))
    }

    fn reference(&self, graph: &Graph, _: &Conditions) -> Result<Vec<f64>> {
        Ok(graph.reference()?.into_raw_vec_and_offset().0)
    }

    fn record(&self, keys: &mut MatmulKeys, found: CaseFindings, conditions: &Conditions) {
        keys.tiles_scored = found.is_scored.then(|| self.part(conditions).tiles());
        keys.zero_reference |= found.zero_reference;
    }

    fn derive_rates(&self, row: &mut Row<MatmulKeys>, clock_mhz: f64) {
        let case = &self.case;
        let peak = case.compute.fidelity.peak_tflops(case.device_grid, clock_mhz);
        let tflops = |us: f64| case.flop() / us / 1e6;
        let (trace_us, eager_us) = (row.times.trace_us, row.times.eager_us);
        row.keys.rates = MatmulRates {
            tflops_trace: trace_us.map(|us| rounded(tflops(us), 2)),
            pct_peak_trace: trace_us.map(|us| rounded(100.0 * tflops(us) / peak, 1)),
            tflops_eager: eager_us.map(|us| rounded(tflops(us), 2)),
            weight_gbs_trace: trace_us.map(|us| rounded(case.weight_bytes() / us / 1e3, 2)),
        };
    }
}

/// Spells out a whole config, as in `mcast2d:11x10:ibw8:core1x12:sub1x4`.
pub fn spelt_out(config: &MatmulConfig) -> String {
    let pair = |[first, second]: [usize; 2]| format!("{first}x{second}");
    let mcast = |blocks: &Mcast, direction: &str| {
        let out_block =
            blocks.out_block.map(|block| format!(":out{}", pair(block))).unwrap_or_default();
        format!(
            ":{}{direction}:ibw{}:core{}{out_block}:sub{}",
            pair(blocks.grid),
            blocks.in0_block_w,
            pair([blocks.per_core_m, blocks.per_core_n]),
            pair(blocks.out_subblock)
        )
    };
    let fusion = |fuse_batch: &Option<bool>| match fuse_batch {
        Some(true) => ":fused",
        Some(false) => ":unfused",
        None => "",
    };
    let details = match config {
        MatmulConfig::Auto => String::new(),
        MatmulConfig::AutoOnGrid(grid) => format!(":{}", pair(*grid)),
        MatmulConfig::Mcast2d { blocks, transpose_mcast, fuse_batch } => {
            mcast(blocks, if *transpose_mcast { "_T" } else { "" }) + fusion(fuse_batch)
        }
        MatmulConfig::Mcast1d { blocks, mcast_in0, fuse_batch } => {
            mcast(blocks, if *mcast_in0 { "_in0" } else { "_in1" }) + fusion(fuse_batch)
        }
        MatmulConfig::Reuse(blocks) => mcast(blocks, ""),
        &MatmulConfig::DramSharded { in0_block_w, per_core_m, per_core_n, workers } => {
            let workers = if workers > 1 { format!(":workers{workers}") } else { String::new() };
            format!(":ibw{in0_block_w}:core{}{workers}", pair([per_core_m, per_core_n]))
        }
        MatmulConfig::Minimal(minimal) => format!(
            "{}:block{}x{}x{}:sub{}",
            minimal.grid.map(|grid| format!(":{}", pair(grid))).unwrap_or_default(),
            minimal.m_block,
            minimal.k_block,
            minimal.n_block,
            pair(minimal.subblock)
        ),
    };
    format!("{}{details}", config.family())
}
