//! The time and the error of each setting of each matmul.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use ndarray::s;
use rayon::prelude::*;

use super::activations::narrowed;
use super::findings::Choice;
use crate::graph::{Graph, Origin, Probe, Site, Trace, Value};
use crate::hardware::{DType, Fidelity, Matmul};
use crate::notes::Progress;
use crate::ops::{Matrix, matmul};
use crate::precision::{Lowering, Setting, Stage, TuningScope, Turn, Variant};
use crate::tensor::random::Stream;

/// The reference on the part of an input that sensitivity is measured on.
pub struct Sampled<'a> {
    /// These match the planned stages, and may have fewer rows.
    pub stages: Vec<Stage>,
    /// The input, and then what each turn gives. Each may have further rows.
    pub states: Vec<&'a [f32]>,
    /// What a loop reads before it has an output of its own.
    pub first_guess: &'a [f32],
    /// The budget's squared error is that of the last output times these. Without them it is relative.
    pub weights: Option<Matrix>,
    pub load: &'a LoadChunk<'a>,
}

/// Gives one chunk and repeat of a stage its unrounded weights, and the inputs that other stages computed.
pub type LoadChunk<'a> =
    dyn Fn(&Stage, [usize; 2], &dyn Fn(&Origin) -> &'a [f32]) -> Result<Graph> + 'a;

/// One projection of one stage.
#[derive(Debug, Clone)]
pub(super) struct Sensitivity {
    pub site: Site,
    pub choices: Vec<Choice>,
}

/// What a variant's matmuls add up to. One that was not measured counts as nothing, so that it never
/// rules the variant out.
pub(super) fn squared_error_of(variant: &Variant, matmuls: &[Sensitivity]) -> f64 {
    choices_of(variant, matmuls).map(|choice| choice.squared_error).sum()
}

pub(super) fn choices_of<'a>(
    variant: &'a Variant,
    matmuls: &'a [Sensitivity],
) -> impl Iterator<Item = &'a Choice> {
    matmuls.iter().filter_map(|Sensitivity { site, choices }| {
        let label = variant.setting(site).label();
        choices.iter().find(|choice| choice.setting.label() == label)
    })
}

/// A uniform variant for each setting that a plan chooses from.
fn candidates(tuned: TuningScope) -> Vec<Variant> {
    let mut variants = Vec::new();
    for w_dtype in DType::OPERANDS {
        for fidelity in Fidelity::ALL.iter().copied().map(Some) {
            for flags in [[true, false], [true, true], [false, false], [false, true]] {
                let ([fp32_acc, packer_l1_acc], usual) = (flags.map(Some), Variant::default());
                variants.push(Variant {
                    w_dtype,
                    fidelity,
                    fp32_acc,
                    packer_l1_acc,
                    tuned,
                    ..usual
                });
            }
        }
    }
    variants
}

/// Random signs, scaled so that squared errors come out relative to the output.
fn random_projection(output: Matrix, weights: Option<&Matrix>, seed: u64) -> Matrix {
    let stream = Stream::new(seed, "dit-plan projection");
    let size = (&output * &output).sum().sqrt().max(f64::MIN_POSITIVE).recip();
    Matrix::from_shape_fn(output.raw_dim(), |(row, col)| {
        let size = weights.map_or(size, |weights| weights[[row, col]]);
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

/// Measures every projection of `stages`, from the last stage back to the first. The settings of the
/// `rivals` are never left out.
pub(super) fn measure(
    stages: &[Stage],
    sampled: &Sampled,
    lowering: &Lowering,
    (rivals, tuned, by_kl): (&[Variant], TuningScope, bool),
    seed: u64,
) -> Result<Vec<Sensitivity>> {
    let size = sampled.stages.last().context("there is no stage")?.output;
    let (turns, states) = (Turn::all(&sampled.stages), &sampled.states);
    let output = states[turns.len()];
    let output = Matrix::from_shape_fn(size, |(row, col)| output[row * size[1] + col].into());
    let at_output = match by_kl {
        true => divergence_projection(output, seed),
        false => random_projection(output, sampled.weights.as_ref(), seed),
    };
    let mut at_states = HashMap::from([(turns.len(), at_output)]);
    let (variants, mut sensitivities) = (candidates(tuned), Vec::new());
    let mut later_probes = HashMap::<usize, Probes>::new();
    let mut progress = Progress::new("sensitivity", turns.len(), "layers");
    for turn in turns.iter().rev() {
        let later = later_probes.remove(&turn.stage).unwrap_or_default();
        let mut probes = probe(sampled, turn, &mut at_states, &later, seed)?;
        for (own, later) in probes.values_mut().flatten().zip(later.into_values().flatten()) {
            own.join(later)?;
        }
        if turn.repeat > 0 {
            later_probes.insert(turn.stage, probes);
        } else {
            let own = of_stage(&stages[turn.stage], [&variants, rivals], lowering, probes)?;
            sensitivities.splice(..0, own);
        }
        progress.advance();
    }
    Ok(sensitivities)
}

/// Each projection has one for each of its matmuls.
type Probes = IndexMap<String, Vec<Probe>>;

/// Samples a turn's matmuls, and carries the gradient at its output back to the states that it reads.
fn probe(
    sampled: &Sampled,
    turn: &Turn,
    at_states: &mut HashMap<usize, Matrix>,
    later: &Probes,
    seed: u64,
) -> Result<Probes> {
    let (stage, mut probes) = (&sampled.stages[turn.stage], Probes::new());
    let at_output = at_states.remove(&(turn.place + 1));
    let at_output =
        at_output.with_context(|| format!("{} does not reach the output", stage.path))?;
    let fed = |origin: &Origin| {
        turn.state_for(origin).map_or(sampled.first_guess, |state| sampled.states[state])
    };
    for chunk in 0..stage.chunks() {
        let graph = (sampled.load)(stage, [chunk, turn.repeat], &fed)?;
        let trace = Trace::of(&graph, None)?;
        // The last chunk may end in padding, which reaches nothing.
        let mut at_chunk = Matrix::zeros(trace.output()?.matrix().raw_dim());
        let first = chunk * at_chunk.ncols();
        let real = at_chunk.ncols().min(at_output.ncols() - first);
        at_chunk.slice_mut(s![.., ..real]).assign(&at_output.slice(s![.., first..first + real]));
        let mut gradients = trace.backward(at_chunk)?;
        for (input, origin) in graph.origins.iter().enumerate() {
            if let Some(state) = turn.state_for(origin)
                && let Some(own) = gradients.remove(&Value::Input(input))
            {
                at_states.entry(state).and_modify(|sum| *sum += &own).or_insert(own);
            }
        }
        for (step, projection, _) in (Stage { graph, path: stage.path.clone(), ..*stage }).matmuls()
        {
            let gradient = gradients.get(&Value::Result { step, part: 0 });
            let gradient = gradient.context("a matmul does not reach its stage's output")?;
            let stream = Stream::new(seed, &format!("dit-plan {} {projection}", stage.path));
            let own = probes.entry(projection.to_owned()).or_default();
            let later = later.get(projection).and_then(|later| later.get(own.len()));
            own.push(Probe::new(&trace, step, gradient, stream, later)?);
        }
    }
    Ok(probes)
}

/// Whether `wide` is `narrow` with 32-bit sums in place of 16-bit ones, and so more accurate. That does
/// not hold at LoFi, where the rounding of 16-bit sums can offset the truncation of the products.
fn refines(wide: &Setting, narrow: &Setting) -> bool {
    (wide.w_dtype, wide.compute.fidelity) == (narrow.w_dtype, narrow.compute.fidelity)
        && wide.compute.fp32_acc
        && !narrow.compute.fp32_acc
        && narrow.compute.fidelity > Fidelity::LoFi
}

/// The errors of matmuls that share a projection add up.
fn of_stage(
    stage: &Stage,
    [variants, rivals]: [&[Variant]; 2],
    lowering: &Lowering,
    probes: Probes,
) -> Result<Vec<Sensitivity>> {
    let (lowered, card) = (lowering.lower_each(stage, variants)?, &lowering.card);
    let of_projection = |(projection, mut probes): (String, Vec<Probe>)| {
        let (site, mut choices) = (stage.path.join(&projection), Vec::new());
        let timed = |(variant, stage): (&Variant, &Stage)| {
            let (mut us, mut cases) = (0.0, Vec::new());
            for (step, _, case) in stage.matmuls().filter(|&(_, own, _)| own == projection) {
                let assessment = matmul::assess(case, card);
                let own = assessment.predicted_us.filter(|_| assessment.error.is_none())?;
                us += own * stage.timed_runs(step) as f64;
                cases.push(Matmul { fused_activation: None, ..*case });
            }
            Some((variant.setting(&site), us, cases))
        };
        let legal = Vec::from_iter(variants.iter().zip(&lowered).filter_map(timed));
        let of_rivals = Vec::from_iter(rivals.iter().map(|rival| rival.setting(&site).label()));
        for &(setting, predicted_us, ref cases) in &legal {
            let beats =
                |(other, us, _): &(_, f64, _)| *us <= predicted_us && refines(other, &setting);
            if legal.iter().any(beats) && !of_rivals.contains(&setting.label()) {
                continue;
            }
            let errors =
                cases.iter().zip(&mut probes).map(|(case, probe)| probe.squared_error(case));
            let squared_error: f64 = errors.sum::<Result<_>>()?;
            let choice = Choice { setting, predicted_us, squared_error };
            choices.extend(squared_error.is_finite().then_some(choice));
        }
        ensure!(!choices.is_empty(), "no setting of {site} is legal and finite");
        let (layer, tuning) = ((stage, &lowered[0], &*projection), (lowering, variants[0].tuned));
        choices.extend(narrowed(&choices, layer, &mut probes, tuning)?);
        Ok(Sensitivity { site, choices })
    };
    Vec::from_iter(probes).into_par_iter().map(of_projection).collect()
}
