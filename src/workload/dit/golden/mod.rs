//! What the device's results are scored against: the user's taps, or the f64 reference where there
//! is no tap. The reference is itself checked against every tap that there is.

mod findings;
mod folder;
mod inputs;
mod tap_map;

use anyhow::Result;
use indexmap::IndexMap;

pub use folder::TapFolder;
pub use inputs::{Context, Step};
pub use tap_map::Tap;

use super::{Problem, Projection, Stage};
use crate::graph::Trace;
use crate::metrics::Accuracy;
use crate::models::dit::{Attends, Call, Keys, Modulation, Weights};
use crate::ops::{Exact, Matrix, narrow, widen};
use crate::record::ReferenceCheck;
use crate::tensor::{Tensor, round_to_bf16};
use tap_map::TAP_MAP;

/// One block of each kind is rerun on bf16 inputs, and has report keys even without taps.
const STUDIED: [Stage; 2] = [Stage::Block(0), Stage::Block(1)];

/// One stage at one timestep: what it is given, and what it should give.
pub struct Target {
    pub input: Tensor,
    pub modulation: Modulation,
    pub out: Tensor,
    /// The attention's and the feed-forward's outputs; the head has neither.
    pub branches: Vec<Tensor>,
    pub is_tapped: bool,
    /// The output of GR00T's own bf16 run.
    pub official_bf16: Option<Tensor>,
}

#[derive(Default)]
pub struct Golden {
    /// By the problem's stages, then by its steps.
    pub targets: Vec<Vec<Target>>,
    /// The report's `cpu_reference_vs_golden`.
    checks: IndexMap<String, ReferenceCheck>,
    /// The PCC that rounding each studied block's inputs to bf16 leaves.
    rounding: IndexMap<String, Option<f64>>,
    /// Taps that the reference fails to match.
    mismatches: Vec<String>,
    /// Outputs that the folder of taps lacks.
    untapped: Vec<String>,
    weak_controls: Vec<&'static str>,
}

pub fn accuracy(output: &Tensor, golden: &Tensor) -> Accuracy {
    Accuracy::of(output.data(), golden.data(), golden.cols())
}

/// A stage of the reference at one step.
struct Visit<'a> {
    problem: &'a Problem,
    stage: Stage,
    weights: &'a Weights,
    step: &'a Step,
    /// Starts the report keys of every timestep but the first.
    prefix: String,
}

impl Visit<'_> {
    fn forward(&self, x: &Matrix, modulation: &Modulation, keys: Option<Keys>) -> Result<Trace> {
        let input = narrow(x);
        let call = Call { keys, ..self.problem.call(self.stage, &input, Some(modulation)) };
        Trace::of(&self.problem.exact(self.weights, call)?, Some(x.clone()))
    }

    /// A tap of this step, from `stage`.
    fn read(&self, folder: &Option<TapFolder>, tap: Tap, stage: Stage) -> Result<Option<Tensor>> {
        let (Some(folder), Some(step)) = (folder, self.step.tapped_as) else { return Ok(None) };
        let architecture = self.problem.architecture();
        let head_width = architecture.output_width.filter(|_| stage == Stage::Head);
        let name = tap.name_in(step, stage, architecture);
        folder.read_if_present(
            &name,
            self.problem.rows(),
            head_width.unwrap_or(architecture.width()),
        )
    }

    /// The tap of the previous block's output. In a chain, only the first block starts from a tap.
    fn tapped_input(&self) -> Result<Option<Tensor>> {
        let stage = self.stage;
        let continues_chain = self.problem.chain && stage > self.problem.stages[0];
        match stage {
            Stage::Block(block @ 1..) if !continues_chain => {
                self.read(&self.problem.golden, Tap::Out, Stage::Block(block - 1))
            }
            _ => Ok(None),
        }
    }
}

impl Golden {
    /// Runs the reference, with one stage's weights in memory at a time.
    pub fn compute(problem: &Problem) -> Result<Self> {
        let mut golden = Self::default();
        let mut states: Vec<Matrix> = problem.steps.iter().map(|step| widen(&step.input)).collect();
        for stage in problem.referenced_stages() {
            let (weights, modulator) = (&Weights::exact(), problem.model.modulator(stage)?);
            let mut targets = Vec::new();
            for (place, (step, state)) in problem.steps.iter().zip(&mut states).enumerate() {
                let visit = Visit { problem, stage, weights, step, prefix: problem.prefix(place) };
                if let Some(input) = visit.tapped_input()? {
                    *state = widen(&input);
                }
                let modulation = modulator(&step.temb);
                let trace = visit.forward(state, &modulation, problem.keys(stage))?;
                if problem.stages.contains(&stage) {
                    targets.push(golden.check(&visit, narrow(state), modulation, &trace)?);
                }
                *state = trace.into_output()?;
            }
            if !targets.is_empty() {
                golden.targets.push(targets);
            }
        }
        for (place, step) in problem.steps.iter().enumerate() {
            if let Some(check) = &step.temb_check {
                golden.checks.insert(
                    format!("{}temb_vs_golden", problem.prefix(place)),
                    ReferenceCheck::Tap(check.clone()),
                );
            }
        }
        Ok(golden)
    }

    fn check(
        &mut self,
        visit: &Visit,
        input: Tensor,
        modulation: Modulation,
        trace: &Trace,
    ) -> Result<Target> {
        let (problem, stage, prefix) = (visit.problem, visit.stage, &visit.prefix);
        if let Some(keys) = problem.keys(stage).filter(|_| prefix.is_empty()) {
            let count = keys.visible.iter().filter(|&&visible| visible).count();
            self.checks
                .insert(format!("{stage}_num_valid_keys"), ReferenceCheck::VisibleKeys(count));
        }
        let mut branches = Vec::new();
        if stage != Stage::Head {
            self.compare(visit, Tap::Adanorm1, trace.around(Projection::Q)?[0])?;
            branches
                .push(self.compare(visit, Tap::Attention, trace.around(Projection::Out)?[1])?.0);
            self.compare(visit, Tap::Norm3, trace.around(Projection::Ff1)?[0])?;
            branches.push(self.compare(visit, Tap::Ff, trace.around(Projection::Ff2)?[1])?.0);
        }
        let (out, is_tapped) = self.compare(visit, Tap::result_of(stage), trace.output()?)?;
        if let Some(step) = visit.step.tapped_as.filter(|_| !is_tapped) {
            self.untapped.push(Tap::result_of(stage).name_in(step, stage, problem.architecture()));
        }
        let official_bf16 = visit.read(&problem.golden_bf16, Tap::result_of(stage), stage)?;
        let target = Target { input, modulation, out, branches, is_tapped, official_bf16 };
        if STUDIED.contains(&stage) && prefix.is_empty() {
            self.study(visit, &target, &trace.output()?.tensor())?;
        }
        if let Some(official) = &target.official_bf16 {
            let short = stage.to_string().replace("block", "b");
            let key = format!("{prefix}{short}_out_official_bf16_vs_fp32_golden");
            self.checks.insert(key, ReferenceCheck::Tap(accuracy(official, &target.out)));
        }
        Ok(target)
    }

    /// Holds a value of the reference to its tap. Returns the golden, and whether that is the tap.
    fn compare(&mut self, visit: &Visit, tap: Tap, value: &Exact) -> Result<(Tensor, bool)> {
        let (stage, value) = (visit.stage, value.tensor());
        let name =
            format!("{}{stage}_{}", visit.prefix, tap.label(stage, visit.problem.architecture()));
        let tapped = visit.read(&visit.problem.golden, tap, stage)?;
        let score = tapped.as_ref().map(|tapped| accuracy(&value, tapped));
        let limits = &TAP_MAP.thresholds;
        if let Some(score) = &score {
            let correlates = score.pcc.is_none_or(|pcc| pcc > limits.reference_min_pcc);
            if !correlates || score.rel_l2.is_none_or(|error| error > limits.reference_max_rel_l2) {
                self.mismatches.push(name.clone());
            }
        }
        // Readers look for these keys, so they stay, with null figures, where there is no tap.
        let is_expected =
            stage == STUDIED[0] || stage == STUDIED[1] && matches!(tap, Tap::Attention | Tap::Out);
        if score.is_some() || is_expected && visit.prefix.is_empty() {
            self.checks.insert(
                format!("{name}_vs_golden"),
                ReferenceCheck::Tap(score.unwrap_or_default()),
            );
        }
        Ok(tapped.map_or((value, false), |tapped| (tapped, true)))
    }

    /// Reruns a block on bf16 inputs and, as negative controls, with the wrong keys.
    fn study(&mut self, visit: &Visit, target: &Target, own_out: &Tensor) -> Result<()> {
        let (problem, stage) = (visit.problem, visit.stage);
        let pcc_of = |input: &Tensor, keys: Option<Keys>| {
            let trace = visit.forward(&widen(input), &target.modulation, keys)?;
            anyhow::Ok(accuracy(&trace.output()?.tensor(), &target.out).pcc)
        };
        let tokens = &problem.context.tokens;
        let rounded_tokens = tokens.map(round_to_bf16);
        let rounded_keys = problem.keys(stage).map(|keys| Keys { tokens: &rounded_tokens, ..keys });
        let pcc = pcc_of(&target.input.map(round_to_bf16), rounded_keys)?;
        self.rounding.insert(format!("{stage}_pcc"), pcc);
        if stage != STUDIED[0] {
            return Ok(());
        }
        let right_keys = problem.keys(stage).map(|keys| keys.visible);
        for (key, attends) in [
            ("control_block0_all_keys_pcc", Attends::Context),
            ("control_block0_image_keys_pcc", Attends::Image),
        ] {
            let is_a_control =
                |keys: &Vec<bool>| keys.contains(&true) && right_keys.as_ref() != Some(keys);
            let wrong_keys = problem.context.visible(attends).filter(is_a_control);
            let pcc = wrong_keys.map_or(Ok(None), |visible| {
                pcc_of(&target.input, Some(Keys { tokens, visible }))
            })?;
            if pcc.is_some() && pcc >= accuracy(own_out, &target.out).pcc {
                self.weak_controls.push(key);
            }
            self.checks.insert(key.into(), ReferenceCheck::Control(pcc));
        }
        Ok(())
    }
}
