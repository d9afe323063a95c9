//! GR00T's DiT as a network: one denoising step through every block.

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use crate::graph::{Graph, Stage};
use crate::models::dit::{Attends, Call, Dit, Keys, Model, Weights};
use crate::models::{Load, Network, Request};
use crate::tensor::Tensor;
use crate::workload::dit::{Context, Step};

pub(super) struct ActionHead {
    pub model: Model,
    pub rows: usize,
    pub context_rows: usize,
    /// Without these, it has only outlines.
    pub inputs: Option<(Context, Step)>,
}

impl Network for ActionHead {
    fn stages(&self) -> Vec<Stage> {
        let architecture = &self.model.architecture;
        let head = architecture.output_width.map(|_| Stage::Head);
        (0..architecture.blocks).map(Stage::Block).chain(head).collect()
    }

    fn output(&self, stage: Stage) -> [usize; 2] {
        let architecture = &self.model.architecture;
        let head = architecture.output_width.filter(|_| stage == Stage::Head);
        [self.rows, head.unwrap_or(architecture.width())]
    }

    fn graph(&self, Request { stage, variant, chooser, load, .. }: Request) -> Result<Graph> {
        let (model, architecture) = (&self.model, &self.model.architecture);
        let attends = stage.block().map_or(Attends::Itself, |block| architecture.attends(block));
        let unknown = Tensor::zeros([self.context_rows, architecture.context_width]);
        let (tokens, visible) = match &self.inputs {
            Some((context, _)) => (&context.tokens, context.visible(attends)),
            None => (&unknown, (attends != Attends::Itself).then(|| vec![true; self.context_rows])),
        };
        let weights = match load {
            Load::Nothing => None,
            Load::Rounded => Some(Weights::default()),
            Load::Exact => Some(Weights::exact()),
        };
        let modulate = |_| {
            let (_, step) = self.inputs.as_ref().context("the DiT has no inputs")?;
            anyhow::Ok(model.modulator(stage)?(&step.temb))
        };
        let modulation = weights.as_ref().map(modulate).transpose()?;
        let call = Call {
            stage,
            x: &Tensor::zeros([self.rows, architecture.width()]),
            rows: self.rows,
            modulation: modulation.as_ref(),
            keys: visible.map(|visible| Keys { tokens, visible }),
        };
        let mut graph =
            Dit { model, variant, chooser, weights: weights.as_ref() }.graph(&[call])?;
        graph.program.outputs.truncate(1);
        Ok(graph)
    }

    fn identity(&self) -> Result<Value> {
        let inputs = self.inputs.as_ref().map(|(context, step)| {
            let masks = [Attends::Text, Attends::Image].map(|attends| context.visible(attends));
            json!([context.tokens.checksum(), step.temb.checksum(), masks])
        });
        let sizes = json!([self.model.architecture, self.rows, self.context_rows]);
        Ok(json!([self.model.identity(), sizes, inputs]))
    }
}
