//! One row for each variant of a network.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::subject::{NamedOutputs, Subject, VariantRun};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::{BackendKind, Platform};
use crate::precision::{Findings, Lowering, Stage, Variant};
use crate::record::{CallRecord, Lossless, Results, Row, Status, VariantKeys, Verification};
use crate::tensor::files::{SAVED_BY, SAVED_OUTPUTS, TensorFile, write_safetensors};
use crate::workload::Check;
use crate::workload::extrapolation::extrapolated;
use crate::workload::measurement::rounded;
use crate::workload::{Conditions, Job, Overview};
use crate::{names, output};

/// The reference's saved output goes by this name.
const REFERENCE: &str = "reference";

pub struct NetworkJob<S: Subject> {
    pub subject: S,
    pub variants: Vec<Variant>,
    pub conditions: Conditions,
    pub findings: Option<Findings>,
    pub(super) lowering: Lowering,
    /// A plan's search has already run these rows on the emulator.
    pub(super) emulated: Vec<Row<S::Keys>>,
    save_outputs: Option<PathBuf>,
    /// A hash of all that decides the outputs, known once the reference has run.
    run_hash: String,
}

impl<S: Subject> NetworkJob<S> {
    pub fn new(
        subject: S,
        variants: Vec<Variant>,
        conditions: Conditions,
        save_outputs: Option<PathBuf>,
    ) -> Result<Self> {
        let whole_model = subject.whole_model()?;
        variants.iter().try_for_each(|variant| variant.check_overrides(&whole_model))?;
        let mut lowering =
            Lowering::new(conditions.grid, conditions.card.clone(), conditions.memory);
        lowering.keeps_home = conditions.keeps_memory;
        let (findings, emulated, run_hash) = Default::default();
        Ok(Self {
            subject,
            variants,
            conditions,
            findings,
            lowering,
            emulated,
            save_outputs,
            run_hash,
        })
    }

    /// Checks that the run can finish, and then runs the reference.
    pub fn prepare(&mut self) -> Result<()> {
        self.prepare_by(S::prepare)
    }

    pub(super) fn prepare_by(&mut self, run: impl FnOnce(&mut S) -> Result<()>) -> Result<()> {
        let reference = S::SAVES_REFERENCE.then(|| REFERENCE.to_owned());
        let stems = self.variants.iter().map(Variant::file_stem).chain(reference);
        output::claim_all(stems.filter_map(|stem| self.outputs_path(&stem)), SAVED_OUTPUTS)?;
        let saves = self.save_outputs.is_some();
        ensure!(
            !(saves
                && S::SAVES_REFERENCE
                && self.variants.iter().any(|own| names::same(&own.name, REFERENCE))),
            "the outputs of a variant named {REFERENCE:?} would replace the reference's"
        );
        let needs = (self.subject.label(), self.subject.host_bytes(saves));
        self.conditions.check_memory(self.variants.len(), [needs])?;
        run(&mut self.subject)?;
        let Conditions { backend, grid, memory, seed, card, .. } = &self.conditions;
        let run = json!([self.describe().identity, backend, grid, memory, seed, card]);
        self.run_hash = format!("{:016x}", names::stable_hash(&run.to_string()));
        Ok(())
    }

    fn outputs_path(&self, stem: &str) -> Option<PathBuf> {
        Some(self.save_outputs.as_ref()?.join(format!("{stem}.safetensors")))
    }

    fn save(&self, stem: &str, outputs: impl FnOnce() -> Result<NamedOutputs>) -> Result<()> {
        let Some(path) = self.outputs_path(stem) else { return Ok(()) };
        let outputs = outputs()?;
        let tensors: Vec<_> =
            outputs.iter().map(|(name, tensor)| (name.clone(), &**tensor)).collect();
        if tensors.is_empty() {
            Ok(())
        } else {
            write_safetensors(&path, &tensors, &[(SAVED_BY, &self.run_hash)])
        }
    }

    fn lowered(&self, variant: &Variant) -> Result<Vec<Stage>> {
        self.lowering.lower_all(self.subject.stages(), variant)
    }

    /// Returns a variant's row before it runs.
    pub(super) fn planned(&self, variant: &Variant) -> Row<S::Keys> {
        let id = format!("variant_{}", variant.name);
        let mut row = Row::planned(id, self.subject.label(), S::Keys::default());
        row.keys.set_variant(variant);
        match self.lowered(variant) {
            Ok(lowered) => self.forecast(&mut row, lowered),
            Err(error) => row.fail(Status::Illegal, format!("{error:#}")),
        }
        row
    }

    fn forecast(&self, row: &mut Row<S::Keys>, lowered: Vec<Stage>) {
        let assess = |stage: Stage| {
            let assessment = stage.graph.program.assess(self.lowering.grid, &self.lowering.card);
            (stage, assessment)
        };
        let stages: Vec<_> = lowered.into_iter().map(assess).collect();
        self.subject.forecast(row, &stages, &self.lowering);
        let (keys, matmuls) =
            (row.keys.network(), stages.iter().flat_map(|(stage, _)| stage.matmuls()));
        keys.weight_mb =
            Some(rounded(matmuls.map(|(.., case)| case.weight_bytes()).sum::<f64>() / 1e6, 2));
        keys.extrapolated = extrapolated(stages.iter().map(|(stage, _)| stage), &self.lowering);
        let refusal =
            stages.iter().find_map(|(stage, own)| Some(stage.placed(own.refusal.clone()?)));
        if let Some(reason) = refusal.filter(|_| self.conditions.validate) {
            row.fail(Status::Illegal, reason);
        }
    }

    /// Lowers a variant, and records its calls in its planned row.
    pub(super) fn ready<'a>(
        &'a self,
        variant: &Variant,
        row: &'a mut Row<S::Keys>,
        backend: BackendKind,
    ) -> Result<VariantRun<'a, S>, BackendError> {
        let lowered =
            self.lowered(variant).map_err(|error| BackendError::Illegal(format!("{error:#}")))?;
        let keys = row.keys.network();
        keys.calls = json!(CallRecord::of(&lowered));
        if backend == BackendKind::Emulator && self.conditions.check != Check::None {
            keys.verification =
                Some(Verification::of(lowered.iter().map(|own| &own.graph.program)));
        }
        Ok(VariantRun { subject: &self.subject, row, lowered, gate: &self.conditions.gate })
    }

    /// Runs a variant through every stage, and fills in its planned row.
    fn evaluate(
        &self,
        variant: &Variant,
        row: &mut Row<S::Keys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let VariantRun { subject, row, lowered, gate } =
            self.ready(variant, row, executor.platform().backend())?;
        let outputs = subject.run(row, &lowered, executor, timing, gate)?;
        // A disk that is full for this variant is full for the next.
        self.save(&variant.file_stem(), || Ok(outputs))
            .map_err(|error| BackendError::Unusable(format!("{error:#}")))
    }
}

impl<S: Subject> Job for NetworkJob<S> {
    type Keys = S::Keys;

    fn describe(&self) -> Overview {
        let mut overview = self.subject.describe();
        if let Some(identity) = overview.identity.as_array_mut() {
            identity.extend([json!(self.variants), json!(self.conditions.gate)]);
            let is_tuned = self.variants.iter().any(|own| own.tuned.covers_layers());
            identity.extend(is_tuned.then(|| json!(self.conditions.keeps_memory)));
        }
        overview
    }

    fn plan(&self) -> Vec<Row<S::Keys>> {
        self.variants.iter().map(|variant| self.planned(variant)).collect()
    }

    fn begin(&mut self) -> Result<()> {
        self.save(REFERENCE, || self.subject.reference_outputs())
    }

    fn is_whole(&self, row: &Row<S::Keys>) -> bool {
        let is_of_this_run = |file: TensorFile| file.metadata(SAVED_BY) == Some(&self.run_hash);
        let path = self.variants.get(row.index).and_then(|own| self.outputs_path(&own.file_stem()));
        !row.has_run() || path.is_none_or(|path| TensorFile::open(&path).is_ok_and(is_of_this_run))
    }

    fn run(
        &mut self,
        row: &mut Row<S::Keys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        match self.emulated.get(row.index) {
            Some(done) if executor.platform().backend() == BackendKind::Emulator => {
                *row = Row { id: row.id.clone(), index: row.index, ..done.clone() }
            }
            _ => self.evaluate(&self.variants[row.index], row, executor, timing)?,
        }
        // A plan that only the held-out input fails must not win, or it would be exported.
        let missed = self.findings.as_ref().filter(|plan| !plan.met && row.status == Status::Ok);
        if let Some(trial) = missed.and_then(|plan| plan.held_out.as_ref()?.trials.first()) {
            let reason = trial.error.as_deref().unwrap_or_default();
            row.fail(Status::Inaccurate, format!("on the held-out input, {reason}"));
        }
        Ok(())
    }

    fn graph(&mut self, index: usize, _: &Platform) -> Result<Option<Graph>, BackendError> {
        let graph = self.subject.whole_graph(&self.lowered(&self.variants[index])?)?;
        Ok(graph.filter(|graph| graph.program.refusal(self.lowering.grid).is_none()))
    }

    fn results(&self) -> Lossless<Results> {
        self.subject.results(self.findings.clone()).into()
    }
}
