//! A policy's actions on each observation and seed, and a variant's scores against the reference's.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::frames::{FinishedFrame, FrameJournal};
use super::score::{self, Actions};
use crate::backend::Executor;
use crate::metrics::{Accuracy, Limits, Measure};
use crate::models::policy::{Frame, InputSizes, Observed, Policy, Robot};
use crate::models::{Form, Network};
use crate::names::stable_hash;
use crate::ops::widen;
use crate::precision::{Stage, Turn};
use crate::record::{Breakdown, ModelKeys, ModelResults, ReferenceFigures, Row, Status};
use crate::tensor::random::Stream;
use crate::tensor::{Tensor, round_to_bf16};
use crate::workload::model::{Activations, Pass, Scorer, tactics};
use crate::workload::network::{NamedOutputs, Planning};

pub struct Rollouts {
    frames: Vec<Observed>,
    /// Each frame's first guesses, as `[seeds, horizon, dimensions]`.
    noise: Vec<Activations>,
    robot: Robot,
    journal: Rc<FrameJournal>,
    /// The reference's stages, and all its states in the first frame.
    exact: Vec<Stage>,
    states: Vec<Activations>,
    /// The reference's actions in each frame.
    reference: Vec<Tensor>,
    identity: Value,
}

impl Rollouts {
    /// A frame's own noise takes the place of the first seed's.
    pub fn new(
        policy: Policy,
        sizes: &InputSizes,
        frames: Vec<Frame>,
        seeds: &[u64],
        robot: Robot,
        journal: Rc<FrameJournal>,
    ) -> Result<Self> {
        let [horizon, width] = policy.head.actions;
        let noise = |frame: &Frame| {
            let drawn = |&seed: &u64| {
                let stream = Stream::new(seed, &format!("noise of frame {}", frame.number));
                stream.normal_tensor(&[1, horizon, width], 1.0).map(round_to_bf16)
            };
            let mut guesses = Vec::from_iter(seeds.iter().map(drawn));
            guesses.iter_mut().zip(&frame.noise).for_each(|(guess, own)| *guess = own.clone());
            Ok(Arc::new(Tensor::concat(&Vec::from_iter(&guesses), 0)?))
        };
        let noise = frames.iter().map(noise).collect::<Result<_>>()?;
        let (exact, (states, reference, identity)) =
            (policy.stages(sizes, Form::Exact)?, Default::default());
        let policy = Rc::new(policy);
        let observed = |frame| Observed { policy: policy.clone(), sizes: sizes.clone(), frame };
        let frames = frames.into_iter().map(observed).collect();
        Ok(Self { frames, noise, robot, journal, exact, states, reference, identity })
    }

    /// Any frame's network has the policy and the sizes.
    fn first(&self) -> &Observed {
        &self.frames[0]
    }

    fn actions(&self) -> Actions<'_> {
        Actions { robot: &self.robot, reference: &self.reference }
    }

    fn frame_checksum(&self, frame: usize) -> Value {
        let Frame { ids, patches, state, .. } = &self.frames[frame].frame;
        json!([ids, patches.checksum(), state.checksum(), self.noise[frame].checksum()])
    }

    /// Runs one frame with all its seeds, and returns its actions.
    fn run(
        &self,
        frame: usize,
        name: &str,
        stages: &[Stage],
        executor: Option<&mut (dyn Executor + '_)>,
        visit: impl FnMut(&Turn, &Activations),
    ) -> Result<Activations> {
        let label = match self.frames.len() {
            1 => name.into(),
            count => format!("{name}, frame {} of {count}", frame + 1),
        };
        let (network, executor) =
            (&self.frames[frame], executor.map(|own| own as &mut dyn Executor));
        let first_guess = Some(&self.noise[frame]);
        let pass = Pass { network, stages, executor, first_guess, label: &label };
        pass.run(std::slice::from_ref(&network.frame.patches), visit)
    }

    /// As [`Self::run`], unless an earlier run got this far. Also returns each stage's accuracy in the
    /// first frame.
    fn recall(
        &self,
        frame: usize,
        name: &str,
        stages: &[Stage],
        executor: Option<&mut (dyn Executor + '_)>,
    ) -> Result<(Tensor, Vec<Accuracy>)> {
        let programs =
            Vec::from_iter(stages.iter().map(|stage| (&stage.graph.program, stage.repeats)));
        let platform =
            executor.as_ref().map(|own| json!([own.platform().kind, own.platform().grid]));
        let decisive =
            json!([self.identity, self.frame_checksum(frame), frame == 0, programs, platform]);
        let pass = stable_hash(&decisive.to_string());
        let finished = self.journal.recall(pass, || {
            let mut accuracies =
                vec![Accuracy::default(); if frame == 0 { stages.len() } else { 0 }];
            let actions = self.run(frame, name, stages, executor, |turn, state| {
                if let Some(accuracy) = accuracies.get_mut(turn.stage) {
                    *accuracy = Accuracy::by_token(state, &self.states[turn.place + 1]);
                }
            })?;
            let actions = bytemuck::cast_slice(actions.data()).into();
            Ok(FinishedFrame { pass, actions, stages: accuracies })
        })?;
        let values = bytemuck::cast_slice(&finished.actions).into();
        Ok((Tensor::new(self.noise[frame].shape(), values)?, finished.stages))
    }

    fn as_saved(&self, actions: &[Tensor]) -> Result<NamedOutputs> {
        let all = Tensor::concat(&Vec::from_iter(actions), 0)?;
        let first = actions.first().context("no frame ran")?;
        let output = Tensor::new(self.first().policy.head.actions, first.matrix(0).into())?;
        let all = all.reshape([&[actions.len()], first.shape()].concat())?;
        Ok(vec![("output".into(), output.into()), ("actions".into(), all.into())])
    }

    /// The number of the state that the last stage of a part gives, for each part before the loop.
    fn ends_of_parts(&self) -> Vec<(&'static str, usize)> {
        let before = self.exact.iter().take_while(|stage| stage.part != "actions");
        let ends: IndexMap<_, _> = before.map(|stage| stage.part).zip(1..).collect();
        ends.into_iter().collect()
    }
}

impl Scorer for Rollouts {
    fn lacks(&self, measure: Measure) -> Option<&'static str> {
        let is_of_logits =
            [Measure::Kl, Measure::Top1Agreement, Measure::Perplexity].contains(&measure);
        is_of_logits.then_some("for a model that gives no logits")
    }

    fn host_bytes(&self, stages: &[Stage], _: bool) -> usize {
        let seeds = |stage: &Stage| {
            if ["dit", "actions"].contains(&stage.part) { self.noise[0].batch() } else { 1 }
        };
        let values =
            |stage: &Stage| seeds(stage) * stage.repeats * stage.output[0] * stage.output[1];
        2 * size_of::<f32>() * stages.iter().map(values).sum::<usize>()
    }

    fn input_checksum(&self) -> u32 {
        let frames = Vec::from_iter((0..self.frames.len()).map(|frame| self.frame_checksum(frame)));
        crc32fast::hash(json!([frames, self.first().sizes.embodiment]).to_string().as_bytes())
    }

    fn prepare(&mut self) -> Result<Value> {
        let mut states = vec![self.first().frame.patches.clone()];
        let first =
            self.run(0, "reference", &self.exact, None, |_, state| states.push(state.clone()))?;
        self.states = states;
        self.identity = json!([self.first().identity()?, self.first().sizes.embodiment]);
        let mut reference = vec![Tensor::clone(&first)];
        for frame in 1..self.frames.len() {
            reference.push(self.recall(frame, "reference", &self.exact, None)?.0);
        }
        self.reference = reference;
        Ok(json!([self.identity, format!("{:?}", self.robot.groups)]))
    }

    fn score(
        &self,
        row: &mut Row<ModelKeys>,
        lowered: &[Stage],
        executor: &mut dyn Executor,
        gate: &Limits,
    ) -> Result<NamedOutputs> {
        let (name, mut actions) = (row.keys.variant.clone(), Vec::new());
        if !executor.platform().computes() {
            return self.run(0, &name, lowered, Some(executor), |_, _| {}).map(|_| Vec::new());
        }
        for frame in 0..self.frames.len() {
            let (own, accuracies) = self.recall(frame, &name, lowered, Some(executor))?;
            for (stage, accuracy) in lowered.iter().zip(accuracies) {
                row.keys.score_layer(stage, accuracy);
            }
            actions.push(own);
        }
        let groups = self.actions().errors(&actions);
        row.accuracy = score::worst_of(&groups);
        if let Some(reason) = score::failure(&groups, gate) {
            row.fail(Status::Inaccurate, reason);
        }
        row.keys.action_groups = groups;
        self.as_saved(&actions)
    }

    /// Beside the actions it has the first frame's features, and what an exported module needs of the host.
    fn reference_outputs(&self) -> Result<NamedOutputs> {
        let (mut saved, frame) = (self.as_saved(&self.reference)?, &self.first().frame);
        let llm = self.ends_of_parts().into_iter().find(|&(part, _)| part == "llm");
        let features =
            self.states[llm.context("there is no LLM")?.1].sliced(1, 0, frame.ids.len())?;
        let size = [features.rows(), features.cols()];
        saved.push(("backbone_features".into(), features.reshape(size)?.into()));
        let given = [
            ("patches".into(), Tensor::clone(&frame.patches)),
            ("actions".into(), self.noise[0].sliced(0, 0, 1)?),
        ];
        let host = given.into_iter().chain(self.first().host_tensors()?);
        saved.extend(host.map(|(name, tensor)| (format!("host.{name}"), tensor.into())));
        Ok(saved)
    }

    fn describe(&self, results: &mut ModelResults) {
        if !self.reference.is_empty() {
            let output_shape = self.first().policy.head.actions.into();
            results.reference =
                Some(ReferenceFigures { output_shape, ..ReferenceFigures::default() });
            results.actions = Some(self.actions().figures());
        }
    }

    fn planning(&self, stages: &[Stage]) -> Result<Planning<'_>> {
        Ok(Planning {
            network: self.first(),
            stages: self.exact.clone(),
            states: self.states.iter().map(|state| state.matrix(0)).collect(),
            first_guess: self.noise[0].matrix(0),
            weights: Some(widen(&self.actions().weights())),
            tactics: tactics(stages),
            outlook: None,
        })
    }

    /// The reference finishes the variant's pass from the end of each part, on the first frame and
    /// seed. A part adds the difference between the actions from its end and those from its start.
    fn error_by_part(&self, lowered: &[Stage], executor: &mut dyn Executor) -> Result<Breakdown> {
        let (network, noise) = (self.first(), Arc::new(self.noise[0].sliced(0, 0, 1)?));
        let (label, first_guess, mut states) =
            ("error by part", Some(&noise), self.states[..1].to_vec());
        let pass = Pass { network, stages: lowered, executor: Some(executor), first_guess, label };
        let last = pass.run(&self.states[..1], |_, state| states.push(state.clone()))?;
        let mut ends = Vec::new();
        for (part, end) in self.ends_of_parts() {
            let pass = Pass { network, stages: &self.exact, executor: None, first_guess, label };
            // The variant may have overflowed, and then no part can be blamed.
            let Ok(actions) = pass.run(&states[..=end], |_, _| {}) else {
                return Ok(Breakdown::new());
            };
            ends.push((part, actions));
        }
        ends.push(("dit", last));
        let (weights, mut before) =
            (widen(&self.actions().weights()), widen(&self.reference[0].sliced(0, 0, 1)?));
        let mut errors = Breakdown::new();
        for (part, actions) in ends {
            let after = widen(&actions);
            let weighted = (&after - before) * &weights;
            errors.insert(part.into(), weighted.mapv(|error| error * error).sum());
            before = after;
        }
        let total: f64 = errors.values().sum();
        errors.values_mut().for_each(|own| *own /= total);
        Ok(if total.is_normal() { errors } else { Breakdown::new() })
    }
}
