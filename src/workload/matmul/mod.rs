//! Single matmuls: any list of settings over any list of shapes.

mod inputs;
mod layers;
mod operands;
mod pairing;
mod sample;
mod trial;

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

pub use inputs::{Inputs, Problem};
pub use layers::WeightOptions;
pub(crate) use operands::peak_bytes;
pub use operands::{Operands, check_size};
pub use sample::{Check, TileSample};
pub use trial::{Trial, config_label, shape_key};

pub use crate::compat::workload::{Settings, case_id};
pub use crate::tensor::distribution::Distribution;

use super::measurement::{GatedAccuracy, rounded, run_and_time};
use super::{Job, Overview};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::groups::grouped;
use crate::hardware::Platform;
use crate::hardware::{BackendKind, Card};
use crate::metrics::Gate;
use crate::program::assess;
use crate::record::{Kind, MatmulKeys, MatmulRates, Row};
use crate::sweep::file::distinct;

pub struct MatmulSweep {
    settings: MatmulSettings,
    trials: Vec<Trial>,
    /// These belong to the shape that is running.
    operands: Option<Operands>,
}

#[derive(Debug, Clone)]
pub(crate) struct MatmulSettings {
    pub kind: Kind,
    pub seed: u64,
    pub gate: Gate,
    pub check: Check,
    pub card: Card,
    /// This says whether to refuse illegal cases here, before the backend sees them.
    pub validate: bool,
    /// The share of peak assumes this clock.
    pub aiclk_mhz: f64,
}

impl MatmulSweep {
    /// Refuses a shape too large to hold in memory on `backend`, before any is run.
    pub(crate) fn of(
        trials: Vec<Trial>,
        settings: MatmulSettings,
        backend: BackendKind,
    ) -> Result<Self> {
        for trial in &trials {
            trial.case.check_limits()?;
            let may_sample = trial.problem.inputs.can_be_sampled() || settings.check == Check::None;
            check_size(trial.problem.dims, 1, may_sample && settings.check.samples_on(backend))?;
        }
        Ok(Self { settings, trials, operands: None })
    }

    /// Lists each shape that will run, with the bytes that it holds.
    pub(crate) fn peak_bytes(&self, backend: BackendKind) -> Vec<(String, usize)> {
        let MatmulSettings { check, validate, ref card, .. } = self.settings;
        let mut shapes = grouped(&self.trials, |trial| Arc::as_ptr(&trial.problem));
        shapes.retain(|trials| {
            let runs = |trial: &&Trial| !validate || assess(&trial.case, card).error.is_none();
            !check.skips_run_on(backend, validate) && trials.iter().any(runs)
        });
        let peak = |trials: Vec<&Trial>| {
            let a_dtypes = distinct(trials.iter().map(|trial| trial.case.a_dtype)).len();
            let w_dtypes = distinct(trials.iter().map(|trial| trial.case.w_dtype)).len();
            let problem = &trials[0].problem;
            (
                shape_key(problem),
                peak_bytes(problem, [a_dtypes, w_dtypes], check.samples_on(backend)),
            )
        };
        shapes.into_iter().map(peak).collect()
    }

    fn operands(&mut self, index: usize, platform: &Platform) -> Result<&mut Operands> {
        let problem = &self.trials[index].problem;
        let sampled = self.settings.check.samples_on(platform.backend());
        // The last shape's memory goes before the next shape's comes.
        let kept = self.operands.take().filter(|operands| Arc::ptr_eq(operands.problem(), problem));
        let operands =
            kept.map_or_else(|| Operands::new(problem, self.settings.seed, sampled), Ok)?;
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
        let MatmulSettings { gate, check, aiclk_mhz, .. } = self.settings;
        Overview {
            kind: self.settings.kind,
            identity: json!([gate, check, aiclk_mhz, sources, configs]),
            made_up: made_up
                .into_iter()
                .filter(|&(_, is)| is)
                .map(|(what, _)| what.into())
                .collect(),
            notes: Vec::new(),
        }
    }

    fn plan(&self) -> Vec<Row<MatmulKeys>> {
        self.trials
            .iter()
            .map(|trial| trial.planned(&self.settings.card, self.settings.validate))
            .collect()
    }

    fn run(
        &mut self,
        row: &mut Row<MatmulKeys>,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let MatmulSettings { gate, check, .. } = self.settings;
        if check.skips_run_on(backend.platform().backend(), self.settings.validate) {
            return Ok(());
        }
        let case = self.trials[row.index].case;
        let operands = self.operands(row.index, backend.platform())?;
        let graph = operands.product(&case.into())?;
        run_and_time(row, backend, &graph, timing, |outputs| match check {
            Check::None => Ok(GatedAccuracy::default()),
            Check::Sample | Check::Full => Ok(GatedAccuracy::new(operands.score(outputs)?, &gate)),
        })?;
        if row.accuracy.is_scored() {
            row.keys.tiles_scored = Some(operands.sample().tiles());
        }
        row.keys.zero_reference |= operands.has_zero_reference();
        Ok(())
    }

    fn graph(&mut self, index: usize, platform: &Platform) -> Result<Option<Graph>, BackendError> {
        let case = self.trials[index].case;
        Ok(Some(self.operands(index, platform)?.product(&case.into())?))
    }

    fn derive_rates(&self, row: &mut Row<MatmulKeys>) {
        let case = &self.trials[row.index].case;
        let peak = case.compute.fidelity.peak_tflops(case.device_grid, self.settings.aiclk_mhz);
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
