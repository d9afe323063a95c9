//! A whole model at each precision variant: one row for each, with every layer's figures inside it.

mod action_head;
mod forecast;
mod pass;
mod plan;
mod reference;
mod subject;
mod timing;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub use self::plan::NO_LIMIT;
use self::reference::Reference;
use self::subject::Output;
pub use self::subject::{Sources, Subject};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::{BackendKind, Placement, Platform};
use crate::metrics::{Figure, Limits, Measure};
use crate::precision::{Chooser, Findings, Variant};
use crate::record::{Kind, Lossless, ModelKeys, ModelResults, Results, Row, Status, Verification};
use crate::sweep::gate::GateKind;
use crate::tensor::Tensor;
use crate::tensor::files::{SAVED_OUTPUTS, write_safetensors};
use crate::workload::{Conditions, Job, Overview};
use crate::{names, output};

pub const DEFAULT_VARIANTS: &str = include_str!("../../../sweeps/model.toml");
/// The reference's saved output goes by this name.
const REFERENCE: &str = "reference";

/// Errors add up over a model's layers, so its gate is wider than one matmul's.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelGate;

impl GateKind for ModelGate {
    const DEFAULTS: &'static [Figure] = &[
        (Measure::Pcc, Some(0.99)),
        (Measure::RelL2, Some(0.15)),
        (Measure::Gain, None),
        (Measure::Kl, Some(0.02)),
        (Measure::Top1Agreement, None),
        (Measure::Perplexity, None),
    ];
}

pub struct ModelSweep<'a> {
    subject: &'a Subject,
    variants: Vec<Variant>,
    conditions: Conditions,
    chooser: Chooser,
    save_outputs: Option<PathBuf>,
    /// Until [`Self::prepare`] has run, the cases can only be listed.
    reference: Option<Reference>,
    identity: Value,
    pub findings: Option<Findings>,
    /// A plan's search has already run these rows on the emulator.
    emulated: Vec<Row<ModelKeys>>,
}

impl<'a> ModelSweep<'a> {
    /// A stated `memory` holds for every tensor that a variant does not place.
    pub fn of(
        subject: &'a Subject,
        variants: Vec<Variant>,
        conditions: Conditions,
        memory: Option<Placement>,
        save_outputs: Option<PathBuf>,
    ) -> Result<Self> {
        for variant in &variants {
            variant.check_overrides(subject.depth())?;
            ensure!(
                save_outputs.is_none() || !names::same(&variant.name, REFERENCE),
                "the outputs of a variant named {REFERENCE:?} would replace the reference's"
            );
        }
        let mut chooser = Chooser::new(conditions.grid, conditions.card.clone());
        (chooser.home, chooser.tries_l1) = (memory.unwrap_or_default(), memory.is_none());
        let (reference, identity, findings, emulated) = Default::default();
        Ok(Self {
            subject,
            variants,
            conditions,
            chooser,
            save_outputs,
            reference,
            identity,
            findings,
            emulated,
        })
    }

    /// Checks that the run can finish, and then runs the reference if there is an input.
    pub fn prepare(&mut self) -> Result<()> {
        if let Some(input) = &self.subject.input {
            let stems = self.variants.iter().map(Variant::file_stem).chain([REFERENCE.into()]);
            let paths = stems.filter_map(|stem| self.outputs_path(&stem));
            output::claim_all(paths, SAVED_OUTPUTS)?;
            let network = self.subject.network();
            let bytes =
                pass::host_bytes(network, input, &self.chooser, self.save_outputs.is_some())?;
            self.conditions
                .check_memory(self.variants.len(), [(self.subject.label.clone(), bytes)])?;
            self.reference = Some(Reference::compute(network, input)?);
        }
        // By now the reference has read, and so hashed, most of the weights.
        self.identity = self.subject.identity()?;
        Ok(())
    }

    fn outputs_path(&self, stem: &str) -> Option<PathBuf> {
        Some(self.save_outputs.as_ref()?.join(format!("{stem}.safetensors")))
    }

    fn save(&self, stem: &str, output: &Tensor, reference: &Reference) -> Result<()> {
        let Some(path) = self.outputs_path(stem) else { return Ok(()) };
        let output = output.clone().reshape(reference.figures.output_shape.clone())?;
        write_safetensors(&path, &[("output".into(), &output)], &[])
    }

    /// Returns a variant's row before it runs.
    pub fn planned(&self, variant: &Variant) -> Row<ModelKeys> {
        let (name, settings) = (variant.name.clone(), Some(variant.clone()).into());
        let keys = ModelKeys { variant: name, settings, ..ModelKeys::default() };
        let mut row =
            Row::planned(format!("variant_{}", variant.name), self.subject.label.clone(), keys);
        match self.subject.outlines(variant, &self.chooser) {
            Ok(outlines) => {
                let refusal = forecast::fill(&mut row, &outlines, &self.chooser);
                if let Some(reason) = refusal.filter(|_| self.conditions.validate) {
                    row.fail(Status::Illegal, reason);
                }
            }
            Err(error) => row.fail(Status::Illegal, format!("{error:#}")),
        }
        row
    }

    /// Runs a variant through every stage, and scores its planned row against `gate`.
    pub fn evaluate(
        &self,
        variant: &Variant,
        row: &mut Row<ModelKeys>,
        executor: &mut dyn Executor,
        gate: &Limits,
    ) -> Result<(), BackendError> {
        let Some((input, reference)) = self.subject.input.as_ref().zip(self.reference.as_ref())
        else {
            return Ok(());
        };
        let (network, computes) = (self.subject.network(), executor.platform().computes());
        let mut layers = row.keys.layers.iter_mut().filter(|layer| layer.part != forecast::HOISTED);
        let output = pass::on(executor, network, input, variant, &self.chooser, |depth, state| {
            if let Some(layer) = layers.next().filter(|_| computes) {
                layer.accuracy = reference.accuracy(depth, state);
            }
        })?;
        if !computes {
            return Ok(());
        }
        row.accuracy = row.keys.layers.last().map(|last| last.accuracy.clone()).unwrap_or_default();
        reference.score_logits(&output, &input.output, &mut row.keys);
        if let Some(reason) = gate.failure(&row.accuracy, &row.keys.figures()) {
            row.fail(Status::Inaccurate, reason);
        }
        // A disk that is full for this variant is full for the next.
        self.save(&variant.file_stem(), &output, reference)
            .map_err(|error| BackendError::Unusable(format!("{error:#}")))
    }
}

impl Job for ModelSweep<'_> {
    type Keys = ModelKeys;

    fn describe(&self) -> Overview {
        Overview {
            kind: Kind::Model,
            identity: json!([
                self.identity,
                self.variants,
                self.conditions.gate,
                self.chooser.tries_l1
            ]),
            made_up: self.subject.made_up.clone(),
            notes: self.subject.notes.clone(),
        }
    }

    fn plan(&self) -> Vec<Row<ModelKeys>> {
        self.variants.iter().map(|variant| self.planned(variant)).collect()
    }

    fn begin(&mut self) -> Result<()> {
        self.reference.iter().try_for_each(|own| self.save(REFERENCE, own.output(), own))
    }

    fn run(
        &mut self,
        row: &mut Row<ModelKeys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let (variant, is_checked) = (&self.variants[row.index], self.reference.is_some());
        let outlines = self.subject.outlines(variant, &self.chooser);
        let outlines = outlines.map_err(|error| BackendError::Illegal(format!("{error:#}")))?;
        let is_emulated = executor.platform().backend() == BackendKind::Emulator;
        if let Some(done) = self.emulated.get(row.index).filter(|_| is_emulated) {
            *row = Row { id: row.id.clone(), index: row.index, ..done.clone() };
            return Ok(());
        }
        if is_emulated && is_checked {
            row.keys.verification = Some(Verification::of(outlines.iter().map(|one| &one.program)));
        }
        self.evaluate(variant, row, executor, &self.conditions.gate)?;
        // Off silicon, a run without a check still shows whether ttnn takes the graphs.
        if executor.platform().is_silicon() || !is_emulated && !is_checked {
            timing::measure(row, &outlines, executor, timing)?;
        }
        Ok(())
    }

    /// A model is never on the card whole, so its variants keep their first times.
    fn graph(
        &mut self,
        _index: usize,
        _platform: &Platform,
    ) -> Result<Option<Graph>, BackendError> {
        Ok(None)
    }

    fn results(&self) -> Lossless<Results> {
        let reference = self.reference.as_ref().map(|reference| reference.figures.clone());
        Results::Model(Box::new(ModelResults {
            reference,
            left_out: self.subject.left_out.clone(),
            plan: self.findings.clone(),
        }))
        .into()
    }
}
