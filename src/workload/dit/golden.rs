//! What the device's results are scored against: the user's taps, or the f64 reference where there
//! is no tap. The reference is itself checked against every tap that there is.

use std::collections::BTreeSet;

use anyhow::Result;
use indexmap::IndexMap;

use super::problem::DitProblem;
use super::tap_folder::TapFolder;
use super::tap_map::{TAP_MAP, Tap};
use crate::graph::{Graph, Site, Trace};
use crate::metrics::Accuracy;
use crate::models::dit::{Attends, DitStage, mask};
use crate::models::{Form, Loader};
use crate::ops::{Exact, Matrix, narrow, widen};
use crate::record::ReferenceCheck;
use crate::tensor::{Tensor, round_to_bf16};

/// One block of each kind is rerun on bf16 inputs, and has report keys even without taps.
const STUDIED: [DitStage; 2] = [DitStage::Block(0), DitStage::Block(1)];

/// One stage at one timestep: what it is given, and what it should give.
pub struct StageGolden {
    pub input: Tensor,
    pub out: Tensor,
    /// The attention's and the feed-forward's outputs; the head has neither.
    pub branches: Vec<Tensor>,
    /// The output of GR00T's own bf16 run.
    pub official_bf16: Option<Tensor>,
}

#[derive(Default)]
pub struct Golden {
    /// By the problem's stages, then by its steps.
    pub targets: Vec<Vec<StageGolden>>,
    /// The report's `cpu_reference_vs_golden`.
    pub checks: IndexMap<String, ReferenceCheck>,
    /// The PCC that rounding each studied block's inputs to bf16 leaves.
    pub rounding: IndexMap<String, Option<f64>>,
    /// Taps that the reference fails to match.
    pub mismatches: Vec<String>,
    /// Outputs that the folder of taps lacks.
    pub untapped: Vec<String>,
    pub weak_controls: Vec<&'static str>,
}

pub fn accuracy(output: &Tensor, golden: &Tensor) -> Accuracy {
    Accuracy::of(output.data(), golden.data(), golden.cols())
}

/// A stage of the reference at one step.
struct Visit<'a> {
    problem: &'a DitProblem,
    stage: DitStage,
    graph: Graph,
    tapped_as: Option<usize>,
    /// Starts the report keys of every timestep but the first.
    prefix: String,
}

impl Visit<'_> {
    /// A tap of this step, from `stage`.
    fn read(
        &self,
        folder: &Option<TapFolder>,
        tap: Tap,
        stage: DitStage,
    ) -> Result<Option<Tensor>> {
        let (Some(folder), Some(step)) = (folder, self.tapped_as) else { return Ok(None) };
        let architecture = self.problem.architecture();
        let head_width = architecture.output_width.filter(|_| stage == DitStage::Head);
        let name = tap.name_in(step, stage, architecture);
        folder.read_if_present(
            &name,
            self.problem.dit.rows,
            head_width.unwrap_or(architecture.width()),
        )
    }

    /// The tap of the previous block's output. In a chain, only the first block starts from a tap.
    fn tapped_input(&self) -> Result<Option<Tensor>> {
        let stage = self.stage;
        let continues_chain = self.problem.chain && stage > self.problem.stages[0];
        match stage {
            DitStage::Block(block @ 1..) if !continues_chain => {
                self.read(&self.problem.golden, Tap::Out, DitStage::Block(block - 1))
            }
            _ => Ok(None),
        }
    }
}

impl Golden {
    /// Runs the reference on inputs of one model, with one stage's weights in memory at a time.
    pub fn compute<const COUNT: usize>(problems: [&DitProblem; COUNT]) -> Result<[Self; COUNT]> {
        let mut goldens = problems.map(|_| Self::default());
        let mut states = problems
            .map(|problem| Vec::from_iter(problem.steps.iter().map(|own| widen(&own.input))));
        for stage in BTreeSet::from_iter(problems.iter().flat_map(|own| own.referenced_stages())) {
            let loader = Loader::new(Form::Exact);
            for ((golden, states), problem) in goldens.iter_mut().zip(&mut states).zip(problems) {
                if problem.referenced_stages().contains(&stage) {
                    golden.advance(problem, stage, &loader, states)?;
                }
            }
        }
        for (golden, problem) in goldens.iter_mut().zip(problems) {
            for (place, step) in problem.steps.iter().enumerate() {
                let key = format!("{}temb_vs_golden", problem.prefix(place));
                golden
                    .checks
                    .extend(step.temb_check.clone().map(|own| (key, ReferenceCheck::Tap(own))));
            }
        }
        Ok(goldens)
    }

    /// Takes each timestep's state through one stage.
    fn advance(
        &mut self,
        problem: &DitProblem,
        stage: DitStage,
        loader: &Loader,
        states: &mut [Matrix],
    ) -> Result<()> {
        let (exact, mut targets) = (problem.dit.stage(stage, Form::Exact)?, Vec::new());
        for (place, (step, state)) in problem.steps.iter().zip(states).enumerate() {
            let graph = loader.graph(&problem.dit, &exact, [0, place], &[])?;
            let (tapped_as, prefix) = (step.tapped_as, problem.prefix(place));
            let visit = Visit { problem, stage, graph, tapped_as, prefix };
            if let Some(input) = visit.tapped_input()? {
                *state = widen(&input);
            }
            let trace = Trace::of(&visit.graph, Some(state.clone()))?;
            if problem.stages.contains(&stage) {
                targets.push(self.check(&visit, narrow(state), &trace)?);
            }
            *state = trace.into_output()?;
        }
        if !targets.is_empty() {
            self.targets.push(targets);
        }
        Ok(())
    }

    fn check(&mut self, visit: &Visit, input: Tensor, trace: &Trace) -> Result<StageGolden> {
        let (problem, stage, prefix) = (visit.problem, visit.stage, &visit.prefix);
        if let Some(keys) = problem.dit.visible(stage).filter(|_| prefix.is_empty()) {
            let count = keys.iter().filter(|&&visible| visible).count();
            self.checks
                .insert(format!("{stage}_num_valid_keys"), ReferenceCheck::VisibleKeys(count));
        }
        let (mut branches, at) = (Vec::new(), |name| trace.result_at(&Site::new(stage).join(name)));
        if stage != DitStage::Head {
            self.compare(visit, Tap::Adanorm1, at("norm1")?)?;
            branches.push(self.compare(visit, Tap::Attention, at("out")?)?.0);
            self.compare(visit, Tap::Norm3, at("norm2")?)?;
            branches.push(self.compare(visit, Tap::Ff, at("ff2")?)?.0);
        }
        let (out, is_tapped) = self.compare(visit, Tap::result_of(stage), trace.output()?)?;
        if let Some(step) = visit.tapped_as.filter(|_| !is_tapped) {
            self.untapped.push(Tap::result_of(stage).name_in(step, stage, problem.architecture()));
        }
        let official_bf16 = visit.read(&problem.golden_bf16, Tap::result_of(stage), stage)?;
        let target = StageGolden { input, out, branches, official_bf16 };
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
    fn study(&mut self, visit: &Visit, target: &StageGolden, own_out: &Tensor) -> Result<()> {
        let (problem, stage) = (visit.problem, visit.stage);
        let pcc_of = |input: &Tensor, name, replacement| {
            let graph = visit.graph.clone().with_host_tensor(name, replacement)?;
            let trace = Trace::of(&graph, Some(widen(input)))?;
            anyhow::Ok(accuracy(&trace.output()?.tensor(), &target.out).pcc)
        };
        let tokens = &problem.dit.context.tokens;
        let pcc = pcc_of(&target.input.map(round_to_bf16), "context", tokens.map(round_to_bf16))?;
        self.rounding.insert(format!("{stage}_pcc"), pcc);
        if stage != STUDIED[0] {
            return Ok(());
        }
        let right_keys = problem.dit.visible(stage);
        for (key, attends) in [
            ("control_block0_all_keys_pcc", Attends::Context),
            ("control_block0_image_keys_pcc", Attends::Image),
        ] {
            let is_a_control =
                |keys: &Vec<bool>| keys.contains(&true) && right_keys.as_ref() != Some(keys);
            let wrong_keys = problem.dit.context.visible(attends).filter(is_a_control);
            let pcc = wrong_keys.map_or(Ok(None), |visible| {
                pcc_of(&target.input, "mask", mask(&visible, [problem.dit.rows, tokens.rows()]))
            })?;
            if pcc.is_some() && pcc >= accuracy(own_out, &target.out).pcc {
                self.weak_controls.push(key);
            }
            self.checks.insert(key.into(), ReferenceCheck::Control(pcc));
        }
        Ok(())
    }
}
