//! Single matmuls: any list of settings over any list of shapes.

mod axes;
mod inputs;
pub mod layers;
mod operands;
mod pairing;
mod sample;
pub mod shapes;
pub mod sweep_file;
pub mod trial;

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

pub use axes::{ConfigSource, Fused, ListedConfig, MatmulAxes, MatmulSetting};
pub use inputs::{Inputs, Problem};
pub use operands::{Operands, check_size};
pub use operands::{check_operands, peak_bytes};
pub use sample::TileSample;
pub use shapes::Group;
pub use sweep_file::MatmulSweepFile;
pub use trial::MatmulTrial;
pub use trial::shape_key;

pub use crate::tensor::distribution::Distribution;

use super::measurement::{GatedAccuracy, rounded, run_and_time};
use super::{Check, Conditions, Job, Overview};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::groups::grouped;
use crate::hardware::Platform;
use crate::ops::matmul::assess;
use crate::record::{Kind, MatmulKeys, MatmulRates, Row};

pub struct MatmulSweep {
    kind: Kind,
    trials: Vec<MatmulTrial>,
    conditions: Conditions,
    /// The share of peak assumes this clock.
    aiclk_mhz: f64,
    /// These belong to the shape that is running.
    operands: Option<Operands>,
}

impl MatmulSweep {
    /// Refuses a shape too large to hold in memory, before any is run.
    pub fn of(
        kind: Kind,
        trials: Vec<MatmulTrial>,
        conditions: Conditions,
        aiclk_mhz: f64,
    ) -> Result<Self> {
        let mut peaks = Vec::new();
        for shape in grouped(&trials, |trial| Arc::as_ptr(&trial.problem)) {
            let (problem, cases) = (&shape[0].problem, shape.iter().map(|trial| trial.case));
            let cases: Vec<_> = cases.collect();
            cases.iter().try_for_each(|case| case.check_limits())?;
            check_operands(problem, &cases[0], &conditions)?;
            if cases
                .iter()
                .any(|case| conditions.runs(assess(case, &conditions.card).error.is_none()))
            {
                peaks.push((shape_key(problem), peak_bytes(problem, &cases, conditions.samples())));
            }
        }
        conditions.check_memory(trials.len(), peaks)?;
        Ok(Self { kind, trials, conditions, aiclk_mhz, operands: None })
    }

    fn operands(&mut self, index: usize, platform: &Platform) -> Result<&mut Operands> {
        let MatmulTrial { problem, case, .. } = &self.trials[index];
        let sampled = self.conditions.check.samples_on(platform.backend());
        // The last shape's memory goes before the next shape's comes.
        let kept = self.operands.take().filter(|operands| Arc::ptr_eq(operands.problem(), problem));
        let operands = kept.map_or_else(
            || {
                Operands::of(
                    problem,
                    case.batch,
                    case.fused_activation,
                    self.conditions.seed,
                    sampled,
                )
            },
            Ok,
        )?;
        Ok(self.operands.insert(operands))
    }
}

impl Job for MatmulSweep {
    type Keys = MatmulKeys;

    fn describe(&self) -> Overview {
        let inputs = || self.trials.iter().map(|trial| &trial.problem.inputs);
        let made_up = [
            ("weights", inputs().any(Inputs::makes_up_weights)),
            ("inputs", inputs().any(Inputs::makes_up_activations)),
        ];
        let mut sources: Vec<String> = inputs().map(Inputs::fingerprint).collect();
        sources.dedup();
        // A candidate's name does not fix its config, which another grid or release may change.
        let configs = self.trials.iter().fold(0, |hash, trial| {
            crate::names::stable_hash(&json!([hash, trial.case.config]).to_string())
        });
        let Conditions { gate, check, .. } = &self.conditions;
        Overview {
            kind: self.kind,
            identity: json!([gate, check, self.aiclk_mhz, sources, configs]),
            made_up: made_up
                .into_iter()
                .filter(|&(_, is)| is)
                .map(|(what, _)| what.into())
                .collect(),
            notes: Vec::new(),
        }
    }

    fn plan(&self) -> Vec<Row<MatmulKeys>> {
        self.trials.iter().map(|trial| trial.planned(&self.conditions)).collect()
    }

    fn run(
        &mut self,
        row: &mut Row<MatmulKeys>,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let (gate, check) = (self.conditions.gate.clone(), self.conditions.check);
        if check.skips_run_on(backend.platform().backend(), self.conditions.validate) {
            return Ok(());
        }
        let case = self.trials[row.index].case;
        let operands = self.operands(row.index, backend.platform())?;
        let graph = operands.product(&case)?;
        run_and_time(row, backend, &graph, timing, |outputs| match check {
            Check::None => Ok(GatedAccuracy::default()),
            Check::Sample | Check::Full => {
                Ok(GatedAccuracy::judged(operands.score(outputs)?, &[], &gate))
            }
        })?;
        if row.accuracy.is_scored() {
            row.keys.tiles_scored = Some(operands.tiles());
        }
        row.keys.zero_reference |= operands.has_zero_reference();
        Ok(())
    }

    fn graph(&mut self, index: usize, platform: &Platform) -> Result<Option<Graph>, BackendError> {
        let case = self.trials[index].case;
        Ok(Some(self.operands(index, platform)?.product(&case)?))
    }

    fn derive_rates(&self, row: &mut Row<MatmulKeys>) {
        let case = &self.trials[row.index].case;
        let peak = case.compute.fidelity.peak_tflops(case.device_grid, self.aiclk_mhz);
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
