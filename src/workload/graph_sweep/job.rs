//! Planning, running, scoring and timing the cases of any such workload.

use std::path::PathBuf;

use anyhow::Result;

use super::bench::REMEMBERED_VALUES;
use super::{Bench, CaseFindings, GraphCase};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::groups::grouped;
use crate::hardware::Platform;
use crate::metrics::Accuracy;
use crate::notes;
use crate::record::{Row, Status};
use crate::tensor::files::{SAVED_BY, write_safetensors};
use crate::workload::measurement::same_bits;
use crate::workload::{Check, Conditions, GatedAccuracy, Job, Overview, run_and_time};

/// A baseline on the host may be this far from the reference.
const BASELINE_MAX_ABS: f64 = 1e-3;

pub struct GraphSweep<C: GraphCase> {
    /// Each case has one, as it is planned.
    pub rows: Vec<Row<C::Keys>>,
    /// The share of peak assumes this clock.
    pub clock_mhz: f64,
    /// Each case's output goes to a file in this folder.
    pub save_outputs: Option<PathBuf>,
    overview: Overview,
    cases: Vec<C>,
    conditions: Conditions,
    bench: Bench<C>,
}

impl<C: GraphCase> GraphSweep<C> {
    /// Refuses a sweep that the host cannot hold, before any case is run.
    pub fn new(overview: Overview, cases: Vec<C>, conditions: Conditions) -> Result<Self> {
        conditions.check_memory(cases.len(), [])?;
        let rows = cases.iter().map(|case| case.planned(&conditions));
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        for row in rows.iter_mut().filter(|_| !conditions.validate) {
            (row.status, row.error) = (Status::Ok, None);
        }
        let running = rows.iter().zip(&cases);
        let running = running.filter(|(row, _)| row.status == Status::Ok && conditions.runs());
        let mut peaks = Vec::new();
        for shape in grouped(running, |(row, _)| &row.shape) {
            let cases = Vec::from_iter(shape.iter().map(|&(_, case)| case));
            let bytes = C::peak_bytes(&cases, &conditions)? + 4 * REMEMBERED_VALUES;
            peaks.push((shape[0].0.shape.clone(), bytes));
        }
        conditions.check_memory(cases.len(), peaks)?;
        if overview.made_up.is_empty() && conditions.seed != 0 {
            notes::no_effect("the seed", "when no tensor is made up");
        }
        let (clock_mhz, bench) = (conditions.card.clock_mhz, Bench::new(String::new()));
        Ok(Self { rows, clock_mhz, save_outputs: None, overview, cases, conditions, bench })
    }

    /// Returns the file that `save_outputs` asks for.
    pub fn output_path(&self, row: &Row<C::Keys>) -> Option<PathBuf> {
        Some(self.save_outputs.as_ref()?.join(format!("{}.safetensors", row.id.replace('/', "_"))))
    }

    fn load(&mut self, index: usize) -> Result<Graph> {
        if self.bench.shape != self.rows[index].shape {
            self.bench = Bench::new(self.rows[index].shape.clone());
        }
        self.bench.graph(&self.cases[index], &self.conditions)
    }
}

impl<C: GraphCase> Job for GraphSweep<C> {
    type Keys = C::Keys;

    fn describe(&self) -> Overview {
        self.overview.clone()
    }

    fn plan(&self) -> Vec<Row<C::Keys>> {
        self.rows.clone()
    }

    fn is_whole(&self, row: &Row<C::Keys>) -> bool {
        !row.accuracy.is_scored() || self.output_path(row).is_none_or(|path| path.is_file())
    }

    fn run(
        &mut self,
        row: &mut Row<C::Keys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        if !self.conditions.runs() {
            return Ok(());
        }
        let (graph, path) = (self.load(row.index)?, self.output_path(row));
        let (case, conditions, bench) = (&self.cases[row.index], &self.conditions, &mut self.bench);
        let mut own_figure = None;
        let mut score = |outputs: &[_]| {
            if conditions.check == Check::None {
                return Ok(GatedAccuracy::default());
            }
            let (gated, figure) = bench.score(case, &graph, outputs, conditions)?;
            // The row keeps the first score, unless the one after timing fails.
            if own_figure.is_none() || gated.failure.is_some() {
                own_figure = Some(figure);
            }
            Ok(gated)
        };
        let on_host = || case.on_host(&graph).map(|output| vec![output]);
        let outputs = match on_host() {
            Some(outputs) => {
                row.accuracy = score(&outputs)?.accuracy;
                if let Some(reason) = baseline_failure(&row.accuracy) {
                    row.fail(Status::Inaccurate, reason);
                }
                outputs
            }
            None => run_and_time(row, executor, &graph, timing, score)?,
        };

        let is_scored = own_figure.is_some();
        let mut repeatable = None;
        if C::IS_REPEATED && is_scored {
            let again = on_host().map_or_else(|| executor.run(&graph), Ok)?;
            repeatable = Some(same_bits(&outputs, &again));
        }
        if repeatable == Some(false) && row.status == Status::Ok {
            row.fail(Status::Inaccurate, "a second run on the same buffers gave other bits");
        }
        let (own_figure, zero_reference) = (own_figure.flatten(), bench.has_zero_reference());
        let found = CaseFindings { is_scored, own_figure, zero_reference, repeatable };
        case.record(&mut row.keys, found, conditions);

        let Some(path) = path.filter(|_| is_scored) else { return Ok(()) };
        // A failure ends the run, because a disk that is full for this case is full for the next.
        write_safetensors(
            &path,
            &[("out".into(), &*case.comparable(&outputs)?)],
            &[("id", &row.id), (SAVED_BY, &row.id)],
        )
        .map_err(|error| BackendError::Unusable(format!("{error:#}")))
    }

    fn graph(&mut self, index: usize, _: &Platform) -> Result<Option<Graph>, BackendError> {
        Ok(Some(self.load(index)?))
    }

    fn derive_rates(&self, row: &mut Row<C::Keys>) {
        self.cases[row.index].derive_rates(row, self.clock_mhz);
    }
}

fn baseline_failure(accuracy: &Accuracy) -> Option<String> {
    match (accuracy.non_finite, accuracy.max_abs) {
        (Some(count @ 1..), _) => Some(format!("{count} values are not finite")),
        (_, Some(error)) if error > BASELINE_MAX_ABS => {
            Some(format!("max_abs {error:.3e} is above the baseline's limit of {BASELINE_MAX_ABS}"))
        }
        _ => None,
    }
}
