//! A stage with what a variant states for each of its steps, and the choices that this leaves open.

use std::borrow::Cow;

use anyhow::{Context, Result};

use super::configs::ConfigFinder;
use super::qkv::separated;
use crate::graph::{Graph, Program, Site, Step, Value};
use crate::hardware::{Grid, Placement, ShardSpec};
use crate::ops::{Op, Permute, Reshape};
use crate::precision::pattern::QKV_PARTS;
use crate::precision::stage::Stage;
use crate::precision::tuning::TuningScope;
use crate::precision::variant::{LayerKeys, Setting, StatedMatmulKeys, Variant};

pub(super) struct StatedLayer<'a> {
    pub stage: &'a Stage,
    /// The stage's graph, in which Q, K and V are apart if their settings differ.
    pub graph: Cow<'a, Graph>,
    pub grid: Grid,
    pub home: Placement,
    pub tuning: TuningScope,
    pub configs: &'a ConfigFinder,
    pub activation_memory: Option<Placement>,
    pub stated: Vec<StatedStep>,
    /// For each step, the steps that read its results.
    readers: Vec<Vec<usize>>,
}

/// Only a matmul has a `setting`, and only other steps have `keys`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct StatedStep {
    pub setting: Option<Setting>,
    pub keys: LayerKeys,
}

/// What a search chose. Any key that the variant states wins over it.
#[derive(Clone, PartialEq)]
pub(super) struct LayerLayout {
    /// Where the entry lies. Results lie where their inputs do.
    pub activations: Placement,
    pub steps: Vec<StepChoices>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct StepChoices {
    pub keys: LayerKeys,
    pub matmul: StatedMatmulKeys,
    /// The shards that a matmul's config should write. A file states the config instead.
    pub out_shard: Option<ShardSpec>,
}

/// All that decides a layer's layout. Names play no part.
#[derive(PartialEq)]
pub(super) struct LayerIdentity {
    stated: Vec<StatedStep>,
    flags: (TuningScope, Option<Placement>, Option<Value>, [bool; 3]),
    program: Program,
}

pub(super) fn result(step: usize) -> Value {
    Value::Result { step, part: 0 }
}

impl<'a> StatedLayer<'a> {
    pub fn new(
        stage: &'a Stage,
        variant: &Variant,
        (grid, home): (Grid, Placement),
        configs: &'a ConfigFinder,
    ) -> Result<Self> {
        let parts = |site: &Site| QKV_PARTS.map(|part| variant.setting(&site.sibling(part)));
        let graph =
            separated(&stage.graph, |site| parts(site).windows(2).any(|two| two[0] != two[1]))?;
        let (steps, mut stated) = (&graph.program.steps, Vec::new());
        let mut readers = vec![Vec::new(); steps.len()];
        for (place, step) in steps.iter().enumerate() {
            for value in step.inputs.present() {
                if let &Value::Result { step, .. } = value {
                    readers[step].push(place);
                }
            }
            let site = step.site.as_ref().context("a step has no site")?;
            let (setting, keys) = match (&step.op, site.split_last().1) {
                (Op::Matmul(_), "qkv") => (Some(parts(site)[0]), LayerKeys::default()),
                (Op::Matmul(_), _) => (Some(variant.setting(site)), LayerKeys::default()),
                _ => (None, variant.layer(site)),
            };
            stated.push(StatedStep { setting, keys });
        }
        let activation_memory = variant.layer(&stage.path).activation_memory;
        anyhow::ensure!(
            !activation_memory.is_some_and(Placement::is_sharded),
            "`activation_memory` must be dram or l1; `x_memory` shards a single call"
        );
        let tuning = variant.tuned;
        Ok(Self { stage, graph, grid, home, tuning, configs, activation_memory, stated, readers })
    }

    pub fn identity(&self) -> LayerIdentity {
        let &Stage { gives_logits, tries_l1, fills_grid, .. } = self.stage;
        let (mut program, kind) =
            (self.graph.program.clone(), [gives_logits, tries_l1, fills_grid]);
        program.steps.iter_mut().for_each(|step| step.site = None);
        let flags = (self.tuning, self.activation_memory, self.graph.entry(), kind);
        LayerIdentity { stated: self.stated.clone(), flags, program }
    }

    /// Where the activations go first if nothing is stated.
    pub fn usual_activations(&self) -> Placement {
        if self.stage.tries_l1 { Placement::L1 } else { self.home }
    }

    /// The layout without any choice, and its calls.
    pub fn plain(&self) -> Result<(LayerLayout, Graph)> {
        let placed = |activations| {
            let steps = vec![StepChoices::default(); self.stated.len()];
            let layout = LayerLayout { activations, steps };
            self.lowered(&layout).map(|graph| (layout, graph))
        };
        let first = placed(self.activation_memory.unwrap_or(self.usual_activations()))?;
        let is_final = self.activation_memory.is_some() || first.0.activations == self.home;
        match is_final || first.1.program.refusal(self.grid).is_none() {
            true => Ok(first),
            false => placed(self.home),
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.graph.program.steps
    }

    pub fn site(&self, step: usize) -> &Site {
        self.steps()[step].site.as_ref().expect("a layer is made only of steps with sites")
    }

    pub fn readers(&self, step: usize) -> &[usize] {
        &self.readers[step]
    }

    /// The step that made an input of `step`.
    pub fn maker(&self, step: usize, role: usize) -> Option<usize> {
        match self.steps()[step].inputs.optional(role)? {
            &Value::Result { step, .. } => Some(step),
            Value::Input(_) => None,
        }
    }

    /// The one step that needs a result, with its operation. The two can then run as one call.
    pub fn sole_reader(&self, step: usize) -> Option<(usize, &Op)> {
        let (&[reader], program) = (self.readers(step), &self.graph.program) else { return None };
        let is_same_part = (step < program.timed_from) == (reader < program.timed_from);
        let is_private = is_same_part && !program.outputs.contains(&result(step));
        is_private.then(|| (reader, &self.steps()[reader].op))
    }

    /// The reshape and the permute that cut the result of `step` into heads, and the count of heads.
    pub fn head_split(&self, step: usize) -> Option<([usize; 2], usize)> {
        let (reshape, Op::Reshape(Reshape { shape })) = self.sole_reader(step)? else {
            return None;
        };
        let (permute, Op::Permute(Permute { order })) = self.sole_reader(reshape)? else {
            return None;
        };
        let (&[batch, rows, heads, _], flat) = (&shape[..], &self.steps()[step].types.outputs[0])
        else {
            return None;
        };
        let splits = order == &[0, 2, 1, 3] && flat.shape == [batch, 1, rows, flat.cols()];
        splits.then_some(([reshape, permute], heads))
    }

    /// The plain sum of two tensors that the norm at `step` takes.
    pub fn residual_sum(&self, step: usize) -> Option<usize> {
        let (sum, norm) = (self.maker(step, 0)?, &self.steps()[step]);
        let Step { op, types, .. } = &self.steps()[sum];
        let is_norm = matches!(norm.op, Op::LayerNorm(_) | Op::RmsNorm(_));
        let is_plain = *op == Op::Add(Default::default())
            && types.inputs.present().all(|term| term.shape == types.outputs[0].shape);
        (is_norm && norm.inputs.optional(3).is_none() && is_plain).then_some(sum)
    }
}
