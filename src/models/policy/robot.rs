//! A robot's action groups, from the processor files beside a checkpoint.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::groups::{ActionGroup, POSE_WIDTH};
use crate::tensor::files::{Checkpoint, TensorFile};
use crate::text;

/// Both code bases fine-tune a new robot under this tag and id.
const NEW_EMBODIMENT: (&str, usize) = ("new_embodiment", 10);

#[derive(Debug, Clone, Default)]
pub struct Robot {
    /// This chooses the embodiment's encoders and decoder.
    pub embodiment: usize,
    pub tag: Option<String>,
    /// One observation has this many images, if the checkpoint says.
    pub cameras: Option<usize>,
    pub groups: Vec<ActionGroup>,
    /// Without statistics the actions stay in the model's normalised units.
    pub has_units: bool,
    pub notes: Vec<String>,
}

impl Robot {
    /// Reads the robot of the observations' `embodiment`, or else the checkpoint's own. Several tags
    /// may share an id, and then `tag` chooses. The model's actions are `[horizon, width]`.
    pub fn of(
        checkpoint: &Checkpoint,
        embodiment: Option<usize>,
        tag: Option<&str>,
        shape: [usize; 2],
    ) -> Result<Self> {
        let config = checkpoint.config()?.unwrap_or_default();
        let robot = match config["type"].is_string() {
            true => Self::of_lerobot(checkpoint, &config, embodiment, shape),
            false => Self::of_nvidia(checkpoint, &config, embodiment, tag, shape),
        };
        let robot = robot.context("cannot read the checkpoint's action groups")?;
        let used = robot.groups.last().map_or(0, |group| group.columns.end);
        ensure!(used > 0, "the checkpoint's statistics have no action groups");
        let width = shape[1];
        ensure!(
            used <= width,
            "the checkpoint's statistics have {used} action dimensions, but its model gives {width}"
        );
        Ok(robot)
    }

    /// Every action is in one group, since nothing says which of them are padding.
    pub fn without_statistics(embodiment: usize, [horizon, width]: [usize; 2]) -> Self {
        let note = format!(
            "the checkpoint has no action statistics for embodiment {embodiment}, so its {width} \
             action dimensions are scored as one group, in the model's normalised units"
        );
        let groups = vec![ActionGroup::normalised("all", 0..width, horizon)];
        Self { embodiment, groups, notes: vec![note], ..Self::default() }
    }

    fn of_nvidia(
        checkpoint: &Checkpoint,
        config: &Value,
        embodiment: Option<usize>,
        tag: Option<&str>,
        shape: [usize; 2],
    ) -> Result<Self> {
        // Training leaves the processor's files in a folder of their own.
        let read = |file: &str| match json_beside(checkpoint, file)? {
            Value::Null => json_beside(checkpoint, &format!("processor/{file}")),
            found => Ok(found),
        };
        let (statistics, ids) = (read("statistics.json")?, read("embodiment_id.json")?);
        let processor = read("processor_config.json")?;
        let settings = processor.get("processor_kwargs").unwrap_or(config);
        let id_of =
            |tag: &str| size(&ids[tag]).or((tag == NEW_EMBODIMENT.0).then_some(NEW_EMBODIMENT.1));
        let mut tags: Vec<&str> = keys(&statistics).collect();
        tags.retain(|&own| match (id_of(own), embodiment) {
            (Some(id), Some(wanted)) => id == wanted,
            (id, _) => id.is_some() || ids.is_null(),
        });
        // NVIDIA's commands take a tag in capitals.
        let is_named = |own: &str| tag.is_some_and(|tag| tag.eq_ignore_ascii_case(own));
        tags.sort_by_key(|&own| (!is_named(own), own != NEW_EMBODIMENT.0));
        let Some(&chosen) = tags.first() else {
            return Ok(Self::without_statistics(embodiment.unwrap_or(0), shape));
        };

        let modalities = &settings["modality_configs"][chosen];
        let action = &modalities["action"];
        let rules = Rules { settings, action, standardised: &action["mean_std_embedding_keys"] };
        let groups = rules.groups(&statistics[chosen], shape[0]);
        let groups = groups.with_context(|| format!("in statistics.json, for {chosen}"))?;
        let mut notes = Vec::new();
        if tags.len() > 1 && !is_named(chosen) {
            let others = tags[1..].join(", ");
            notes.push(format!(
                "the action groups are those of {chosen}, and not of {others}; --embodiment chooses"
            ));
        }
        if action.is_null() {
            notes.push(format!(
                "no processor_config.json lists the action groups of {chosen}, so they are taken \
                 in the order of statistics.json, as absolute actions over the whole horizon"
            ));
        }
        let video = |key: &str| modalities["video"][key].as_array().map(Vec::len);
        Ok(Self {
            embodiment: embodiment.or(id_of(chosen)).unwrap_or(0),
            tag: Some(chosen.into()),
            cameras: video("modality_keys")
                .map(|views| views * video("delta_indices").unwrap_or(1)),
            groups,
            has_units: true,
            notes,
        })
    }

    fn of_lerobot(
        checkpoint: &Checkpoint,
        config: &Value,
        embodiment: Option<usize>,
        [horizon, width]: [usize; 2],
    ) -> Result<Self> {
        let before = json_beside(checkpoint, "policy_preprocessor.json")?;
        let after = json_beside(checkpoint, "policy_postprocessor.json")?;
        let packing = &step(&before, "groot_n1_7_pack_inputs").unwrap_or(&Value::Null)["config"];
        let tag = [packing, config].iter().find_map(|keys| keys["embodiment_tag"].as_str());
        let own = match &packing["embodiment_mapping"] {
            Value::Null => NEW_EMBODIMENT.1,
            ids => tag.and_then(|tag| size(&ids[tag])).unwrap_or(0),
        };
        let features = &config["input_features"];
        let cameras = keys(features).filter(|&name| features[name]["type"] == "VISUAL").count();
        let cameras = Some(cameras.saturating_mul(size(&packing["video_horizon"]).unwrap_or(1)));
        let cameras = cameras.filter(|&count| count > 0);
        if let Some(other) = embodiment.filter(|&id| id != own) {
            return Ok(Self { cameras, ..Self::without_statistics(other, [horizon, width]) });
        }

        let limits = ["chunk_size", "n_action_steps"].iter().filter_map(|&key| size(&config[key]));
        let steps = limits.filter(|&steps| steps > 0).fold(horizon, usize::min);
        let used = size(&config["output_features"]["action"]["shape"][0]).unwrap_or(width);
        ensure!(used <= width, "`output_features` has {used} actions, but the model gives {width}");
        let flat = step(&after, "groot_action_unpack_unnormalize").filter(|step| {
            step["state_file"].is_string() && step["config"]["normalize_min_max"] != false
        });
        let groups = if let Some(step) = step(&after, "groot_n1_7_action_decode") {
            let settings = &step["config"];
            let action = &settings["modality_config"]["action"];
            // LeRobot decodes every group by its range, whatever the modality config says.
            let rules = Rules { settings, action, standardised: &Value::Null };
            let groups = rules.groups(&settings["raw_stats"], steps);
            let mut groups = groups.context("in policy_postprocessor.json")?;
            groups.retain(|group| group.columns.start < used);
            groups
        } else if let Some(step) = flat {
            single_joints(checkpoint, step, [steps, used])?
        } else {
            return Ok(Self { cameras, ..Self::without_statistics(own, [steps, used]) });
        };
        let tag = tag.map(String::from);
        Ok(Self { embodiment: own, tag, cameras, groups, has_units: true, notes: Vec::new() })
    }
}

/// How a policy reads statistics that are kept by group.
struct Rules<'a> {
    settings: &'a Value,
    /// The modality config of the actions.
    action: &'a Value,
    /// The groups that go by mean and deviation, and not by range.
    standardised: &'a Value,
}

impl Rules<'_> {
    fn groups(&self, statistics: &Value, horizon: usize) -> Result<Vec<ActionGroup>> {
        let names: Vec<&str> = match &self.action["modality_keys"] {
            Value::Null => keys(&statistics["action"]).collect(),
            listed => items(listed).filter_map(Value::as_str).collect(),
        };
        let listed = items(&self.action["delta_indices"]).count();
        let steps = if listed == 0 { horizon } else { listed.min(horizon) };
        let mut groups: Vec<ActionGroup> = Vec::new();
        for (index, name) in names.into_iter().enumerate() {
            let start = groups.last().map_or(0, |group| group.columns.end);
            let kind = &self.action["action_configs"][index];
            groups.push(self.group(name, kind, statistics, [steps, start])?);
        }
        Ok(groups)
    }

    fn group(
        &self,
        name: &str,
        kind: &Value,
        statistics: &Value,
        [steps, start]: [usize; 2],
    ) -> Result<ActionGroup> {
        let word = |key: &str| kind[key].as_str().unwrap_or_default().to_lowercase();
        let is_relative = self.settings["use_relative_action"] == true && word("rep") == "relative";
        let is_standardised = items(self.standardised).any(|listed| listed == name);
        let modality = if is_relative { "relative_action" } else { "action" };
        let pair = match is_standardised {
            true => ["mean", "std"],
            false if self.settings["use_percentiles"] == true && !is_relative => ["q01", "q99"],
            false => ["min", "max"],
        };
        let [first, second] = pair.map(|key| {
            by_step(&statistics[modality][name][key], steps)
                .with_context(|| format!("{modality}.{name}.{key}"))
        });
        let (first, second) = (first?, second?);
        let [a, b] = pair;
        ensure!(first.len() == second.len(), "{modality}.{name}: {a} and {b} differ in length");
        let map = first.into_iter().zip(second).map(|pair| match pair {
            (low, high) if !is_standardised => between(low, high),
            (_, 0.0) => (1.0, 0.0),
            (mean, deviation) => (deviation, mean),
        });
        let width = map.len() / steps;
        Ok(ActionGroup {
            name: name.into(),
            columns: start..start + width,
            steps,
            is_relative,
            is_pose: is_relative
                && word("type") == "eef"
                && word("format").ends_with("rot6d")
                && width == POSE_WIDTH,
            clips: !is_standardised,
            map: map.collect(),
        })
    }
}

/// The scale and the offset that take -1 to `low` and 1 to `high`.
fn between(low: f64, high: f64) -> (f64, f64) {
    ((high - low) / 2.0, (high + low) / 2.0)
}

/// Returns `[steps, columns]` from a statistic that has one row, or one for each step.
fn by_step(statistic: &Value, steps: usize) -> Result<Vec<f64>> {
    let row = |row: &Value| items(row).map(Value::as_f64).collect::<Option<Vec<_>>>();
    let rows: Option<Vec<_>> = match statistic[0].is_array() {
        true => items(statistic).take(steps).map(row).collect(),
        false => row(statistic).map(|row| vec![row; steps]),
    };
    let Some(rows) = rows else { bail!("it holds something other than finite numbers") };
    ensure!(rows.len() == steps, "it covers {} steps, but the actions have {steps}", rows.len());
    ensure!(!rows[0].is_empty(), "it is missing");
    ensure!(rows.iter().all(|row| row.len() == rows[0].len()), "its rows differ in length");
    Ok(rows.concat())
}

/// LeRobot keeps no names for absolute actions, whose dimensions may each have another unit.
fn single_joints(
    checkpoint: &Checkpoint,
    step: &Value,
    [steps, used]: [usize; 2],
) -> Result<Vec<ActionGroup>> {
    let name = step["state_file"].as_str().unwrap_or_default();
    let path = checkpoint.beside(name)?.with_context(|| format!("{name} is missing"))?;
    let file = TensorFile::open(&path)?;
    let (low, high) = (file.read("action.min")?, file.read("action.max")?);
    let joint = |(column, (&low, &high)): (usize, (&f32, &f32))| {
        ensure!((high - low).is_finite(), "{name}: the range of action {column} is not finite");
        Ok(ActionGroup {
            clips: step["config"]["clip_normalized_action"] == true,
            map: vec![between(low.into(), high.into()); steps],
            ..ActionGroup::normalised(&format!("action[{column}]"), column..column + 1, steps)
        })
    };
    low.data().iter().zip(high.data()).take(used).enumerate().map(joint).collect()
}

/// Returns null if the checkpoint has no such file.
fn json_beside(checkpoint: &Checkpoint, file: &str) -> Result<Value> {
    Ok(checkpoint.json_beside(file, text::MAX_DATA_BYTES)?.unwrap_or_default())
}

/// Finds a step of a LeRobot pipeline, in any version.
fn step<'a>(pipeline: &'a Value, name: &str) -> Option<&'a Value> {
    items(&pipeline["steps"])
        .find(|step| step["registry_name"].as_str().is_some_and(|own| own.starts_with(name)))
}

fn keys(object: &Value) -> impl Iterator<Item = &str> {
    object.as_object().into_iter().flat_map(|object| object.keys()).map(String::as_str)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64().map(|size| size as usize)
}
