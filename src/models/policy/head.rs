//! From the LLM's features and the robot's state to its actions.

use anyhow::{Context, Result, ensure};

use super::input::InputSizes;
use super::store::Store;
use crate::graph::{Origin, Regroup, Site, StoredTensor, Value};
use crate::hardware::{Activation, DType, Spec};
use crate::models::Config;
use crate::models::builder::{LinearLayers, StageBuilder, StoredNorm};
use crate::models::dit::{Attends, DitModel, DitStage, MAX_TOKENS, Modulations, mask};
use crate::models::network::Form;
use crate::models::source::N1_7;
use crate::models::transformer::{Rows, Transformer, gr00t};
use crate::ops::{Activate, Add, Concat, Mul, Scalar, Typecast};
use crate::precision::{Stage, block_of};
use crate::tensor::Tensor;
use crate::tensor::files::Checkpoint;

const MAX_STEPS: usize = 256;
const MAX_JOINTS: usize = 1024;
const STATE: &str = "actions.state";
const DECODER: &str = "actions.decoder";

pub struct ActionHead {
    /// The start of its tensors' names.
    prefix: String,
    pub dit: DitModel,
    modulations: Modulations,
    has_norm: bool,
    adapter: Option<Transformer>,
    pub embodiments: usize,
    /// The values of one state, and how many states N1.7 joins into one row.
    pub state_width: usize,
    pub history: Option<usize>,
    hidden: usize,
    /// The actions' horizon and dimensions.
    pub actions: [usize; 2],
    /// The rows of the table of positions, if there is one.
    positions: Option<usize>,
    /// Where each denoising step lies on the model's scale of time.
    pub timesteps: Vec<u32>,
}

impl ActionHead {
    pub fn of(
        config: &Config,
        dit: DitModel,
        stored: Option<&Checkpoint>,
        context: usize,
    ) -> Result<Self> {
        let (prefix, sizes) =
            (dit.prefix().trim_end_matches("model.").to_owned(), &dit.architecture);
        let (hidden, horizon) = (config.size(&["hidden_size"])?, sizes.usual_rows - 1);
        let embedding = config.size(&["input_embedding_dim"])?;
        for (key, stated, what, own) in [
            ("input_embedding_dim", embedding, "DiT's width", sizes.width()),
            ("hidden_size", hidden, "DiT's output", sizes.output_width.unwrap_or(0)),
            ("backbone_embedding_dim", sizes.context_width, "LLM's width", context),
        ] {
            ensure!(stated == own, "`{key}` is {stated}, but the {what} is {own}");
        }
        let (steps, buckets) =
            (config.size(&["num_inference_timesteps"])?, config.size(&["num_timestep_buckets"])?);
        ensure!(
            steps <= MAX_STEPS,
            "`num_inference_timesteps` is {steps}; the limit is {MAX_STEPS}"
        );
        let positions =
            config.flag(&["add_pos_embed"])?.then(|| config.size(&["max_seq_len"])).transpose()?;
        ensure!(
            positions.is_none_or(|rows| rows >= horizon),
            "`max_seq_len` is below the horizon of {horizon}"
        );
        let joints = |key| {
            let count = config.size(&[key])?;
            ensure!(count <= MAX_JOINTS, "`{key}` is {count}; the limit is {MAX_JOINTS}");
            Ok(count)
        };
        let is_n1_7 = config.model_type() == N1_7;
        Ok(Self {
            has_norm: config.flag(&["use_vlln"])?,
            adapter: if is_n1_7 { gr00t::adapter(config, &prefix, stored, context)? } else { None },
            embodiments: config.size(&["max_num_embodiments"])?,
            state_width: joints("max_state_dim")?,
            history: is_n1_7.then(|| config.size(&["state_history_length"])).transpose()?,
            actions: [horizon, joints("max_action_dim")?],
            timesteps: (0..steps)
                .map(|step| (step as f64 / steps as f64 * buckets as f64) as u32)
                .collect(),
            modulations: Modulations::default(),
            prefix,
            dit,
            hidden,
            positions,
        })
    }

    /// Reads what the host needs for every step.
    pub fn load(&mut self) -> Result<()> {
        self.dit.casts_to_bf16 = true;
        let embeddings = self.timesteps.iter().map(|&timestep| self.dit.time_embedding(timestep));
        self.modulations = Modulations::new(embeddings.collect::<Result<_>>()?);
        Ok(())
    }

    /// The stages that follow the one at `features`.
    pub fn stages(&self, features: &Site, sizes: &InputSizes, form: Form) -> Result<Vec<Stage>> {
        let (padded, width) = (sizes.padded_tokens(form), self.dit.architecture.context_width);
        let (mut stages, rows) = (Vec::new(), sizes.state_rows + self.actions[0]);
        ensure!(
            rows.max(sizes.tokens) <= MAX_TOKENS,
            "the DiT takes at most {MAX_TOKENS} rows and as many tokens, not {rows} and {}",
            sizes.tokens
        );
        if self.has_norm {
            let mut stage = StageBuilder::new("vlln");
            let x = stage.entry(1, [padded, width]);
            let norm = StoredNorm::with_bias(format!("{}vlln", self.prefix), 1e-5);
            let normed = stage.stored_norm("norm", x, norm)?;
            stages.push(stage.finish("adapter", vec![normed], [sizes.tokens, width]));
        }
        if let Some(adapter) = &self.adapter {
            let rows = Rows { padded, is_masked: true, ..Rows::plain(sizes.tokens) };
            stages.extend(adapter.stages(rows)?);
        }
        let mut stages = Vec::from_iter(stages.into_iter().map(|stage| stage.within("adapter")));
        let context = stages.last().map_or(features, |stage| &stage.path).clone();
        stages.push(self.state_encoder(sizes)?.within("actions"));

        let mut each_step = vec![self.action_encoder(sizes)?.within("actions")];
        for which in self.dit.all_stages() {
            let mut stage = self.dit.stage_of(which, [rows, padded], None)?;
            stage.graph.program.outputs.truncate(1);
            for origin in &mut stage.graph.origins {
                if matches!(origin, Origin::Host { name } if name == "context") {
                    *origin = Origin::Earlier { name: "context".into(), stage: context.clone() };
                }
            }
            if which == DitStage::Head {
                let (graph, site) = (&mut stage.graph, stage.path.join("head.cast"));
                let output = graph.program.outputs[0];
                graph.program.outputs[0] =
                    graph.at(&site).apply(Typecast { dtype: DType::Bf16 }, [output])?;
            }
            each_step.push(stage.within("dit"));
        }
        each_step.push(self.decoder(sizes)?.within("actions"));
        let repeats = self.timesteps.len();
        let repeated = |stage| Stage { repeats, counts_hoisted: true, ..stage };
        stages.extend(each_step.into_iter().map(repeated));
        Ok(stages)
    }

    fn layers_of(&self, sizes: &InputSizes) -> EmbodimentLayers<'_> {
        EmbodimentLayers { head: self, embodiment: sizes.embodiment }
    }

    fn state_encoder(&self, sizes: &InputSizes) -> Result<Stage> {
        let (mut stage, width) = (StageBuilder::new("state"), self.dit.architecture.width());
        let state = stage
            .host_input("state", [sizes.state_rows, self.state_width * self.history.unwrap_or(1)]);
        let y = self.layers_of(sizes).mlp(&mut stage, "state_encoder", state, width)?;
        Ok(stage.finish("actions", vec![y], [sizes.state_rows, width]))
    }

    /// The actions so far, which are noise before the first step.
    fn guess(&self, stage: &mut StageBuilder) -> Value {
        let origin = Origin::Earlier { name: "actions".into(), stage: Site::new(DECODER) };
        stage.input(origin, self.actions)
    }

    fn action_encoder(&self, sizes: &InputSizes) -> Result<Stage> {
        let (mut stage, size) =
            (StageBuilder::new("encoder"), [self.actions[0], self.dit.architecture.width()]);
        let linear = |stage: &mut StageBuilder, number: usize, x| {
            let (name, module) = (format!("linear{number}"), format!("action_encoder.W{number}"));
            self.layers_of(sizes).linear(stage, &name, &module, x, size[1])
        };
        let mut x = self.guess(&mut stage);
        x = linear(&mut stage, 1, x)?;
        let parts = [stage.in_bf16("linear1", x)?, stage.host_input("time", size)];
        x = stage.at("join_time").apply(Concat { axis: 3 }, parts)?;
        x = linear(&mut stage, 2, x)?;
        x = stage.at("linear2.activation").apply(Activate { function: Activation::Silu }, [x])?;
        x = linear(&mut stage, 3, x)?;
        x = stage.in_bf16("linear3", x)?;
        if self.positions.is_some() {
            let positions = stage.host_input("positions", size);
            x = stage.at("add").apply(Add::default(), [x, positions])?;
        }
        let state = Origin::Earlier { name: "state".into(), stage: Site::new(STATE) };
        let state = stage.input(state, [sizes.state_rows, size[1]]);
        x = stage.at("join_state").apply(Concat { axis: 2 }, [state, x])?;
        Ok(stage.finish("actions", vec![x], [sizes.state_rows + size[0], size[1]]))
    }

    /// Decodes a velocity, and takes one Euler step along it.
    fn decoder(&self, sizes: &InputSizes) -> Result<Stage> {
        let (mut stage, [horizon, width]) = (StageBuilder::new("decoder"), self.actions);
        let (start, end) = (sizes.state_rows, sizes.state_rows + horizon);
        let mut x = stage.entry(1, [end, self.hidden]);
        x = self.layers_of(sizes).mlp(&mut stage, "action_decoder", x, width)?;
        x = stage.slice_rows("slice", x, start..end)?;
        let scalar = Some(Scalar(1.0 / self.timesteps.len() as f64));
        x = stage.at("mul").apply(Mul { scalar, ..Mul::default() }, [x])?;
        let guess = self.guess(&mut stage);
        x = stage.at("add").apply(Add::default(), [guess, x])?;
        Ok(stage.finish("actions", vec![x], self.actions))
    }

    /// `is_image` has a flag for each of the prompt's tokens.
    pub fn host_tensor(
        &self,
        stage: &Site,
        name: &str,
        step: usize,
        is_image: &[bool],
        store: &Store,
        spec: &Spec,
    ) -> Result<Tensor> {
        let (size, block) = ([self.actions[0], self.dit.architecture.width()], block_of(stage));
        match name {
            "mask" => {
                let block = block.filter(|_| stage.names().next() == Some("dit"));
                let attends =
                    block.map_or(Attends::Context, |block| self.dit.architecture.attends(block));
                let sees = |&is_image: &bool| {
                    attends == Attends::Context || is_image == (attends == Attends::Image)
                };
                Ok(mask(&Vec::from_iter(is_image.iter().map(sees)), spec.stacked().into()))
            }
            "time" => {
                let (timestep, half) = (f64::from(self.timesteps[step]), size[1] / 2);
                let wave = |channel: usize| {
                    let angle = timestep * 10_000f64.powf(-((channel % half) as f64) / half as f64);
                    (if channel < half { angle.sin() } else { angle.cos() }) as f32
                };
                Tensor::new(size, Vec::from_iter((0..size[1]).map(wave)).repeat(size[0]))
            }
            "positions" => {
                let table = format!("{}position_embedding.weight", self.prefix);
                let rows = self.positions.context("it has no positions")?;
                store.rows(&table, [rows, size[1]], 0..size[0])
            }
            _ => {
                let which = block.map_or(DitStage::Head, DitStage::Block);
                self.modulations.get(&self.dit, which, name, step)
            }
        }
    }
}

/// The layers that each embodiment has for itself. A checkpoint stacks all their `[in, out]`.
struct EmbodimentLayers<'a> {
    head: &'a ActionHead,
    embodiment: usize,
}

impl EmbodimentLayers<'_> {
    fn linear(
        &self,
        stage: &mut StageBuilder,
        name: &str,
        module: &str,
        x: Value,
        outputs: usize,
    ) -> Result<Value> {
        let Self { head, embodiment } = *self;
        let (module, inputs) = (format!("{}{module}", head.prefix), stage.graph.spec(x)?.cols());
        let y =
            stage.linear(name, x, LinearLayers::with_bias(module.clone(), [outputs, inputs]))?;
        let transposed = |name: &str, shape: Vec<usize>| {
            let stacked = [&[head.embodiments], &shape[..]].concat();
            let all = StoredTensor::new(format!("{module}.{name}"), &stacked);
            let order = (0..shape.len()).rev().collect();
            let regroup = Regroup { order, into: shape.iter().rev().copied().collect(), shape };
            StoredTensor { regroup: Some(regroup), ..all.with_rows(embodiment..embodiment + 1) }
        };
        stage.stored_as(&format!("{module}.weight"), transposed("W", vec![inputs, outputs]));
        stage.stored_as(&format!("{module}.bias"), transposed("b", vec![outputs]));
        Ok(y)
    }

    fn mlp(&self, stage: &mut StageBuilder, module: &str, x: Value, width: usize) -> Result<Value> {
        let [first, second] = [1, 2].map(|number| format!("{module}.layer{number}"));
        let mut x = self.linear(stage, "linear1", &first, x, self.head.hidden)?;
        x = stage.at("linear1.activation").apply(Activate { function: Activation::Relu }, [x])?;
        x = self.linear(stage, "linear2", &second, x, width)?;
        stage.in_bf16("linear2", x)
    }
}
