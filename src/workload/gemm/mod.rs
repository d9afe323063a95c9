//! Batched GEMM: `b` products of `[m, k]` by `[n, k]` transposed.

mod calls;
mod operands;
pub mod sweep_file;

use anyhow::Result;
use serde_json::json;

use self::calls::Calls;
use self::operands::Operands;
use super::Check;
use super::matmul::check_size;
use super::measurement::{GatedAccuracy, rounded, run_and_time};
use super::{Conditions, Job, Overview};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::{ComputeConfig, DType, Platform, tiles};
use crate::metrics::Measure;
use crate::record::{GemmKeys, GemmRates, Kind, Row, Status};
pub use crate::record::{Layout, Method};
use crate::sweep::file::distinct;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct GemmShape {
    pub layout: Layout,
    pub b: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl GemmShape {
    fn key(self) -> String {
        let Self { layout, b, m, n, k } = self;
        format!("{layout}/b{b}/m{m}_n{n}_k{k}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct GemmCase {
    pub shape: GemmShape,
    /// The weights' dtype. Inputs and outputs are bf16.
    pub dtype: DType,
    pub compute: ComputeConfig,
    pub method: Method,
}

impl GemmCase {
    fn flop(&self) -> f64 {
        let GemmShape { b, m, n, k, .. } = self.shape;
        2.0 * b as f64 * (m * n) as f64 * k as f64
    }

    /// Counts each input, weight and output element once, without padding.
    fn bytes(&self) -> f64 {
        let GemmShape { b, m, n, k, .. } = self.shape;
        let weight_size = self.dtype.tile_bytes() as f64 / 1024.0;
        b as f64 * (2.0 * (m * k + m * n) as f64 + weight_size * (n * k) as f64)
    }
}

pub struct BatchedGemm {
    conditions: Conditions,
    cases: Vec<(GemmCase, Calls)>,
    operands: Option<Operands>,
}

impl BatchedGemm {
    /// Refuses a shape too large to hold in memory, before any is run.
    pub fn of(cases: Vec<GemmCase>, conditions: Conditions) -> Result<Self> {
        let cases = calls::plan_all(cases, &conditions)?;
        let running = cases.iter().filter(|(_, calls)| conditions.runs(calls.refusal.is_none()));
        let peak = |shape: GemmShape| {
            check_size([shape.m, shape.k, shape.n], shape.b, conditions.samples())?;
            Ok((shape.key(), operands::peak_bytes(shape, conditions.backend, conditions.samples())))
        };
        let peaks = distinct(running.map(|(case, _)| case.shape)).into_iter().map(peak);
        conditions.check_memory(cases.len(), peaks.collect::<Result<Vec<_>>>()?)?;
        Ok(Self { conditions, cases, operands: None })
    }

    fn prepare(&mut self, index: usize, platform: &Platform) -> Result<(Graph, &mut Operands)> {
        let (case, calls) = &self.cases[index];
        let sampled = self.conditions.check.samples_on(platform.backend());
        let kept = self.operands.take().filter(|operands| operands.shape == case.shape);
        let operands = self.operands.insert(
            kept.map_or_else(|| Operands::new(case.shape, self.conditions.seed, sampled), Ok)?,
        );
        let weights = operands.weights(case.dtype, case.method)?;
        let mut graph = Graph::default();
        let x = operands.input(&mut graph, calls.matmul.memory.a)?;
        let weights = weights.iter().map(|w| graph.input_in(w, calls.matmul.memory.w)).collect();
        calls::append(&mut graph, case.shape.layout, calls.matmul, x, weights)?;
        Ok((graph, operands))
    }
}

impl Job for BatchedGemm {
    type Keys = GemmKeys;

    fn describe(&self) -> Overview {
        let Conditions { mut gate, check, .. } = self.conditions.clone();
        // Stored reports hash this limit apart from the others.
        let max_err = gate.0.remove(&Measure::Err);
        Overview {
            kind: Kind::BatchedGemm,
            identity: json!([gate, max_err, check]),
            made_up: vec!["weights".into(), "inputs".into()],
            notes: Vec::new(),
        }
    }

    fn plan(&self) -> Vec<Row<GemmKeys>> {
        let planned = |(case, calls): &(GemmCase, Calls)| {
            let GemmShape { layout, b, m, n, k } = case.shape;
            let shape = case.shape.key();
            let id = format!("{shape}/{}/{}/{}", case.dtype, case.compute.label(), case.method);
            let keys = GemmKeys {
                layout,
                b,
                m,
                n,
                k,
                dtype: case.dtype,
                method: case.method,
                config: calls.matmul.config,
                gflop: Some(rounded(case.flop() / 1e9, 2)),
                err: None,
                tiles_scored: None,
                tiles_total: Some(b * tiles(m) * tiles(n)),
                compute: case.compute,
                after_timing: Default::default(),
                rates: GemmRates::default(),
            };
            let mut row = Row::planned(id, shape, keys);
            row.times.predicted_us = calls.predicted_us;
            if let Some(reason) = calls.refusal.as_ref().filter(|_| self.conditions.validate) {
                row.fail(Status::Illegal, reason);
            }
            row
        };
        self.cases.iter().map(planned).collect()
    }

    fn run(
        &mut self,
        row: &mut Row<GemmKeys>,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let Conditions { check, validate, .. } = self.conditions;
        let gate = self.conditions.gate.clone();
        if check.skips_run_on(backend.platform().backend(), validate) {
            return Ok(());
        }
        let (graph, operands) = self.prepare(row.index, backend.platform())?;
        let mut worst_err = None;
        run_and_time(row, backend, &graph, timing, |outputs| {
            if check == Check::None {
                return Ok(GatedAccuracy::default());
            }
            let (accuracy, err) = operands.score(outputs)?;
            worst_err = Some(err.max(worst_err.unwrap_or(0.0)));
            Ok(GatedAccuracy::judged(accuracy, &[(Measure::Err, Some(err))], &gate))
        })?;
        row.keys.err = worst_err;
        row.keys.tiles_scored = worst_err.map(|_| operands.tiles());
        Ok(())
    }

    fn graph(&mut self, index: usize, platform: &Platform) -> Result<Option<Graph>, BackendError> {
        Ok(Some(self.prepare(index, platform)?.0))
    }

    fn derive_rates(&self, row: &mut Row<GemmKeys>) {
        let (case, _) = &self.cases[row.index];
        let times = [row.times.trace_us, row.times.eager_us, row.times.predicted_us];
        let rates = |amount: f64| times.map(|us| us.map(|us| amount / us / 1e6));
        let [tflops_trace, tflops_eager, predicted_tflops] = rates(case.flop());
        let [tbs_trace, tbs_eager, predicted_tbs] = rates(case.bytes());
        row.keys.rates = GemmRates {
            tflops_trace,
            tbs_trace,
            tflops_eager,
            tbs_eager,
            predicted_tflops,
            predicted_tbs,
        };
    }
}
