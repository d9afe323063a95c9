//! Opening a whole policy, or its tower, with its observations.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::rollouts::Rollouts;
use super::stated::{PolicyInput, within_limit};
use crate::models::policy::{
    Frame, InputSizes, Observations, Policy, Robot, Store, TowerAlone, VisionTower, images, joined,
    made_up, patch_count,
};
use crate::models::source::{ASSUMED, is_built_in, local_weights};
use crate::models::transformer::input::{Sample, Source, read_picture};
use crate::models::{Config, Form, Network};
use crate::precision::Stage;
use crate::tensor::files::{Checkpoint, TensorFile};
use crate::workload::model::{Columns, Inference, WholeModel};

const USUAL_SEEDS: u64 = 3;
/// A plan's held-out seeds lie this far from those that it searches on.
const HELD_OUT_SEEDS: u64 = 1 << 32;
const HOST_WORK: [&str; 3] = [
    "the host's work on each observation (cutting images, embedding text, drawing noise, scaling actions)",
    "the host's tables (positions, rotations, masks, each step's time, scale and shift)",
    "moves from stage to stage",
];

/// Which of a file's frames run, and on which seeds.
#[derive(Clone, Copy, Default)]
pub struct FrameShare {
    /// Whether a plan holds the last third of them out.
    pub is_split: bool,
    pub is_held_out: bool,
}

pub struct PolicySources<'a> {
    pub model: &'a str,
    pub config: &'a Config,
    /// Without an input the model is only timed.
    pub input: Option<Source<'a>>,
    pub stated: &'a PolicyInput,
    pub share: FrameShare,
    pub rows: Option<usize>,
    pub seed: u64,
}

impl PolicySources<'_> {
    fn store(&self) -> Result<Store> {
        Ok(Store(match self.input {
            Some(_) if !is_built_in(self.model) => Some(Checkpoint::open(self.model)?),
            _ => local_weights(self.model),
        }))
    }

    /// Says where the sizes came from, since a mismatch most often means that a config is missing.
    fn unusable(&self) -> String {
        match self.config.get::<String>(&[ASSUMED]).ok().flatten() {
            Some(name) => format!(
                "cannot use {} with the released sizes, which stand in for the config.json of {name}",
                self.model
            ),
            None => format!("cannot use {}", self.model),
        }
    }

    fn timed(
        &self,
        label: String,
        stages: Vec<Stage>,
        store: &Store,
        notes: Vec<String>,
    ) -> Result<WholeModel> {
        store.check(&stages).with_context(|| self.unusable())?;
        let mut model = WholeModel { label, stages, notes, ..WholeModel::default() };
        if self.input.is_some() && store.0.is_none() {
            model.label += ", made-up weights";
            model.made_up.push("weights".into());
            model.notes.push(
                "the weights are made up, so the errors say little of a trained policy".into(),
            );
        }
        model
            .made_up
            .extend(matches!(self.input, Some(Source::Sample { .. })).then(|| "inputs".into()));
        Ok(model)
    }

    pub fn whole(self) -> Result<WholeModel> {
        let mut policy =
            Policy::of(self.model, self.config, self.store()?).with_context(|| self.unusable())?;
        let observations = match self.input {
            Some(Source::Tensors(path)) => Some(Observations::read(path, &policy)?),
            Some(Source::Text(_) | Source::Images(_)) => bail!(
                "a whole policy takes its observations from --inputs; --text and --image need a --part"
            ),
            _ => None,
        };
        ensure!(
            observations.is_none() || self.rows.is_none(),
            "--rows cannot cut the observations of --inputs"
        );
        let robot = self.robot(&policy, observations.as_ref())?;
        let (tower, mut notes) = (&policy.backbone.tower, policy.head.dit.notes.clone());
        if tower.taps.len() >= policy.backbone.llm.layers {
            notes.push("the tower's features that follow the LLM's last layer are left out, as in LeRobot; NVIDIA's code adds them".into());
        }
        let sizes = match &observations {
            Some(own) => own.sizes.clone(),
            None => {
                let cameras = self.stated.cameras(tower, robot.cameras.unwrap_or(1), &mut notes)?;
                let tokens = self.rows.unwrap_or(made_up::usual_tokens(tower, &cameras));
                let sizes =
                    InputSizes { cameras, tokens, state_rows: 1, embodiment: robot.embodiment };
                made_up::check_tokens(tower, &sizes)?;
                sizes
            }
        };
        let stages = policy.stages(&sizes, Form::Card).with_context(|| self.unusable())?;
        let mut model = self.timed(label(&policy, &sizes), stages, &policy.store, notes)?;
        (model.is_policy, model.left_out) = (true, HOST_WORK.map(String::from).into());
        if self.input.is_none() {
            return Ok(model);
        }

        let frames = match observations {
            Some(Observations { frames, notes, .. }) => {
                model.notes.extend(notes);
                frames
            }
            None => {
                model.notes.push("the observation is made up; --inputs gives your robot's".into());
                vec![made_up::frame(&policy, &sizes, self.seed)?]
            }
        };
        let frames = self.share_of(frames, &policy, &sizes, &mut model.input_name)?;
        model.notes.extend(robot.notes.clone());
        policy.head.load().with_context(|| self.unusable())?;
        let journal = self.stated.journal.clone();
        let rollouts = Rollouts::new(policy, &sizes, frames, &self.seeds(), robot, journal)?;
        Ok(WholeModel { scorer: Some(Box::new(rollouts)), ..model })
    }

    fn seeds(&self) -> Vec<u64> {
        let counted = |count| Vec::from_iter((0..count).map(|seed| self.seed.wrapping_add(seed)));
        let seeds = match self.stated.seeds.as_deref() {
            None => counted(USUAL_SEEDS),
            Some(&[count]) => counted(count),
            Some(listed) => listed.into(),
        };
        let offset = if self.share.is_held_out { HELD_OUT_SEEDS } else { 0 };
        seeds.into_iter().map(|seed| seed.wrapping_add(offset)).collect()
    }

    fn robot(&self, policy: &Policy, observations: Option<&Observations>) -> Result<Robot> {
        let observed = observations.map(|own| own.sizes.embodiment);
        let saved_tag = observations.and_then(|own| own.tag.as_deref());
        let (stated, head) = (self.stated.embodiment.as_deref(), &policy.head);
        let id = stated.and_then(|name| name.parse::<usize>().ok());
        let tag = stated.filter(|_| id.is_none());
        if let Some((id, observed)) = id.zip(observed).filter(|(id, observed)| id != observed) {
            bail!("--embodiment is {id}, and the observations' embodiment_id is {observed}");
        }
        let robot = match &policy.store.0 {
            Some(checkpoint) => {
                Robot::of(checkpoint, observed.or(id), tag.or(saved_tag), head.actions)?
            }
            None => Robot::without_statistics(observed.or(id).unwrap_or(0), head.actions),
        };
        if let Some(tag) =
            tag.filter(|tag| robot.tag.as_ref().is_none_or(|own| !own.eq_ignore_ascii_case(tag)))
        {
            let of_id =
                observed.map(|id| format!(" with the observations' id {id}")).unwrap_or_default();
            bail!(
                "--embodiment is {tag:?}, and the checkpoint has no statistics of that name{of_id}"
            );
        }
        let (id, count) = (robot.embodiment, head.embodiments);
        ensure!(
            id < count,
            "the embodiment's id is {id}, where the checkpoint has 0 to {}",
            count - 1
        );
        Ok(robot)
    }

    /// Neighbouring frames look alike, so a plan holds out the last ones. If there is only one, it
    /// makes up another. `name` then says what is held out.
    fn share_of(
        &self,
        mut frames: Vec<Frame>,
        policy: &Policy,
        sizes: &InputSizes,
        name: &mut String,
    ) -> Result<Vec<Frame>> {
        let first = (2 * frames.len() / 3).max(1);
        match self.share {
            FrameShare { is_split: false, .. } => {}
            FrameShare { is_held_out: false, .. } => frames.truncate(first),
            _ if frames.len() > 1 => {
                let count = frames.len();
                *name = format!("the last {} of the {count} observations", count - first);
                frames.drain(..first);
            }
            _ => {
                let mut other =
                    made_up::frame(policy, sizes, self.seed.wrapping_add(HELD_OUT_SEEDS))?;
                // The robot's padding stays zero.
                let states = other.state.data_mut().iter_mut().zip(frames[0].state.data());
                states.filter(|(_, own)| **own == 0.0).for_each(|(value, _)| *value = 0.0);
                *name = "a made-up observation".into();
                frames = vec![Frame { ids: frames[0].ids.clone(), ..other }];
            }
        }
        Ok(frames)
    }

    /// N1.7's tower on its own. All the images are one observation's.
    pub fn tower(self) -> Result<WholeModel> {
        let (store, mut notes) = (self.store()?, Vec::new());
        let tower =
            VisionTower::of(self.config, store.0.as_ref()).with_context(|| self.unusable())?;
        ensure!(
            self.rows.is_none(),
            "this tower's rows follow from its images; --image-size sets those"
        );
        let of_picture = |path: &PathBuf| {
            let picture =
                read_picture(path).with_context(|| format!("cannot use {}", path.display()))?;
            let size = [picture.height(), picture.width()].map(|side| side as usize);
            let grid = within_limit(&tower, vec![self.stated.grid(&tower, size)])?[0];
            Ok((grid, tower.patches_of(&picture, grid)?))
        };
        let given = match self.input {
            Some(Source::Text(_)) => {
                bail!("this model reads images; give --image or --inputs, not --text")
            }
            Some(Source::Tensors(path)) => images(&TensorFile::open(path)?, &tower)
                .with_context(|| format!("cannot use {}", path.display()))?,
            Some(Source::Images(paths)) => paths.iter().map(of_picture).collect::<Result<_>>()?,
            _ => Vec::new(),
        };
        let (cameras, given): (Vec<_>, Vec<_>) = given.into_iter().unzip();
        let cameras = if given.is_empty() {
            self.stated.cameras(&tower, 1, &mut notes)?
        } else {
            within_limit(&tower, cameras)?
        };
        let patches = match self.input {
            Some(Source::Sample { sample, seed }) => {
                notes.push("the input is a built-in sample image; --image gives your own".into());
                let offset = if sample == Sample::HeldOut { HELD_OUT_SEEDS } else { 0 };
                Some(made_up::patches(&tower, &cameras, seed.wrapping_add(offset))?)
            }
            input => input.map(|_| joined(&given)).transpose()?,
        };
        let (layers, width) = (tower.transformer.layers, tower.transformer.width);
        let label =
            format!("qwen3_vl_vision, {layers} layers of {width}, {} rows", patch_count(&cameras));
        let network = TowerAlone { tower, cameras, store };
        let model = self.timed(label, network.stages(Form::Card)?, &network.store, notes)?;
        Ok(WholeModel {
            left_out: vec!["preparing the images, and the tables of positions and rotations, which the host computes".into()],
            scorer: patches.map(|own| Inference::boxed(network, own, None, Columns::Features)),
            ..model
        })
    }
}

fn label(policy: &Policy, InputSizes { cameras, tokens, state_rows, .. }: &InputSizes) -> String {
    let several =
        if cameras.len() > 1 { format!("{} cameras, ", cameras.len()) } else { String::new() };
    format!(
        "GR00T {}, {several}{} patches, {tokens} tokens, {} steps of {} rows",
        policy.release(),
        patch_count(cameras),
        policy.head.timesteps.len(),
        state_rows + policy.head.actions[0]
    )
}
