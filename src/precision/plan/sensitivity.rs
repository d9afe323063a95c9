//! The time and the error of each setting of each matmul.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ndarray::s;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Plannable;
use crate::graph::{Probe, Projection, Stage, Trace, Value};
use crate::hardware::{ComputeConfig, DType, Fidelity};
use crate::notes::Progress;
use crate::ops::{Matrix, matmul};
use crate::precision::{Setting, Variant};
use crate::tensor::random::Stream;

/// One way to run a matmul.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    #[serde(flatten)]
    pub setting: Setting,
    /// Its share of the timed part, which is zero for a hoisted matmul.
    pub predicted_us: f64,
    /// What it adds to the final output's KL divergence, or to the square of its `rel_l2`.
    pub squared_error: f64,
}

/// One site of one stage.
#[derive(Debug, Clone)]
pub(super) struct Sensitivity {
    pub stage: Stage,
    pub projection: Projection,
    pub choices: Vec<Choice>,
}

fn settings(tuned: bool) -> Vec<Setting> {
    let mut settings = Vec::new();
    for w_dtype in DType::OPERANDS {
        for &fidelity in Fidelity::ALL {
            for [fp32_acc, packer_l1_acc] in
                [[true, false], [true, true], [false, false], [false, true]]
            {
                let compute =
                    ComputeConfig { packer_l1_acc, ..ComputeConfig::new(fidelity, fp32_acc) };
                settings.push(Setting {
                    w_dtype,
                    compute,
                    config: None,
                    tuned,
                    keys: Default::default(),
                });
            }
        }
    }
    settings
}

/// Random signs, scaled so that squared errors come out relative to the output.
fn random_projection(output: Matrix, seed: u64) -> Matrix {
    let stream = Stream::new(seed, "dit-plan projection");
    let size = (&output * &output).sum().sqrt().max(f64::MIN_POSITIVE).recip();
    Matrix::from_shape_fn(output.raw_dim(), |(row, col)| {
        if stream.below((row * output.ncols() + col) as u64, 2) == 0 { size } else { -size }
    })
}

/// Random signs, weighted so that squared errors come out as the mean KL divergence. To second order,
/// that is half the variance of a row's errors under the reference's probabilities.
fn divergence_projection(mut logits: Matrix, seed: u64) -> Matrix {
    let (stream, (rows, cols)) = (Stream::new(seed, "plan divergence"), logits.dim());
    for (row, mut values) in logits.rows_mut().into_iter().enumerate() {
        let largest = values.fold(f64::MIN, |largest, &logit| largest.max(logit));
        let mut odds = values.mapv(|logit| (logit - largest).exp());
        odds /= odds.sum();
        for (col, value) in values.iter_mut().enumerate() {
            let is_positive = stream.below((row * cols + col) as u64, 2) == 0;
            *value = if is_positive { odds[col].sqrt() } else { -odds[col].sqrt() };
        }
        values.scaled_add(-values.sum(), &odds);
        // A classifier has one row, whose length must not be left to chance.
        let wanted = (1.0 - odds.dot(&odds)).max(0.0) / (2 * rows) as f64;
        values *= (wanted / values.dot(&values).max(f64::MIN_POSITIVE)).sqrt();
    }
    logits
}

/// Measures every site, from the last stage back to the first.
pub(super) fn measure(
    model: &dyn Plannable,
    tuned: bool,
    by_kl: bool,
    seed: u64,
) -> Result<Vec<Sensitivity>> {
    let (stages, output) = (model.stages(), model.output()?);
    let mut progress = Progress::new("sensitivity", stages.len(), "layers");
    let mut at_output =
        if by_kl { divergence_projection(output, seed) } else { random_projection(output, seed) };
    let mut sensitivities = Vec::new();
    for stage in stages.into_iter().rev() {
        let (mut probes, mut at_entry) = (BTreeMap::<_, Vec<_>>::new(), None);
        for chunk in 0..model.chunks(stage) {
            let graph = model.exact(stage, chunk)?;
            let trace = Trace::of(&graph, None)?;
            // The last chunk may end in padding, which reaches nothing.
            let mut at_chunk = Matrix::zeros(trace.output()?.matrix().raw_dim());
            let first = chunk * at_chunk.ncols();
            let real = at_chunk.ncols().min(at_output.ncols() - first);
            at_chunk
                .slice_mut(s![.., ..real])
                .assign(&at_output.slice(s![.., first..first + real]));
            let mut gradients = trace.backward(at_chunk)?;
            for (step, projection, _) in graph.program.sites() {
                let gradient = gradients.get(&Value::Result { step, part: 0 });
                let gradient = gradient.context("a matmul does not reach its stage's output")?;
                let stream = Stream::new(seed, &format!("dit-plan {stage} {projection}"));
                probes
                    .entry(projection)
                    .or_default()
                    .push(Probe::new(&trace, step, gradient, stream)?);
            }
            let own = graph.entry.and_then(|entry| gradients.remove(&entry));
            at_entry = at_entry.into_iter().chain(own).reduce(|sum: Matrix, own| sum + own);
        }
        sensitivities.splice(..0, of_stage(model, stage, tuned, probes)?);
        at_output = at_entry.context("a stage's input does not reach its output")?;
        progress.advance();
    }
    Ok(sensitivities)
}

/// `probes` holds one for each labelled matmul of the stage. Those that share a site add up.
fn of_stage(
    model: &dyn Plannable,
    stage: Stage,
    tuned: bool,
    probes: BTreeMap<Projection, Vec<Probe>>,
) -> Result<Vec<Sensitivity>> {
    let base = Variant { tuned, ..Variant::default() };
    let outline = |setting| Ok((setting, model.outline(stage, &base.clone().stating(setting))?));
    let programs = settings(tuned).into_iter().map(outline).collect::<Result<Vec<_>>>()?;
    let card = &model.chooser().card;
    let of_site = |(projection, mut probes): (Projection, Vec<Probe>)| {
        let mut choices = Vec::new();
        'settings: for (setting, program) in &programs {
            let mut choice = Choice { setting: *setting, predicted_us: 0.0, squared_error: 0.0 };
            let cases = program.sites().filter(|&(_, own, _)| own == projection);
            for ((step, _, case), probe) in cases.zip(&mut probes) {
                let assessment = matmul::assess(case, card);
                let (Some(us), None) = (assessment.predicted_us, assessment.error) else {
                    continue 'settings;
                };
                choice.predicted_us += if step < program.timed_from { 0.0 } else { us };
                choice.squared_error += probe.squared_error(case)?;
            }
            choices.extend(choice.squared_error.is_finite().then_some(choice));
        }
        ensure!(!choices.is_empty(), "no setting of {stage} {projection} is legal and finite");
        Ok(Sensitivity { stage, projection, choices })
    };
    probes.into_par_iter().map(of_site).collect()
}
