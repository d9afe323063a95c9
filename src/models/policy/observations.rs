//! A file of observations, which holds a batch as the policy's `get_action` takes it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::backbone::Backbone;
use super::input::{Frame, InputSizes, patch_count};
use super::network::Policy;
use super::tower::VisionTower;
use crate::tensor::Tensor;
use crate::tensor::files::{self, TensorFile, ensure_finite};

const PIXELS: &str = "pixel_values";
const GRIDS: &str = "image_grid_thw";
const READ: [&str; 7] =
    ["input_ids", "attention_mask", PIXELS, GRIDS, "state", "embodiment_id", "noise"];
/// These follow from the others.
const IMPLIED: [&str; 2] = ["mm_token_type_ids", "image_sizes"];
/// A normalised pixel or state stays far below this, and a raw one often does not.
const LARGEST_NORMALISED: f32 = 16.0;

pub struct Observations {
    pub sizes: InputSizes,
    pub frames: Vec<Frame>,
    /// Several robots may share an id, and this tells them apart.
    pub tag: Option<String>,
    pub notes: Vec<String>,
}

/// An image's patches, with how many lie down and across.
pub type Image = ([usize; 2], Tensor);

impl Observations {
    pub fn read(path: &Path, policy: &Policy) -> Result<Self> {
        let file = TensorFile::open(path)?;
        Self::of(&file, policy).with_context(|| format!("cannot use {}", path.display()))
    }

    fn of(file: &TensorFile, Policy { backbone, head, .. }: &Policy) -> Result<Self> {
        let mut notes = Vec::new();
        for name in file.names() {
            ensure!(name != "pixel_values_videos", "it holds {name}, and videos are not modelled");
            if !READ.contains(&&*name)
                && !IMPLIED.contains(&&*name)
                && image_number(&name).is_none()
            {
                notes.push(format!("{name:?} in the observations is not used"));
            }
        }
        let prompts = prompts(file)?;
        let (count, mut images) = (prompts.len(), images(file, &backbone.tower)?);
        ensure!(
            images.len().is_multiple_of(count),
            "{PIXELS} holds {} images, which the {count} frames of input_ids cannot share equally",
            images.len()
        );
        let cameras = Vec::from_iter(images[..images.len() / count].iter().map(|image| image.0));

        // N1.6 takes any number of states, and makes a row of each.
        let given = if let [_, rows, _] = file.shape("state")?[..] { rows } else { 1 };
        let states =
            by_frame(file, "state", count, [head.history.unwrap_or(given), head.state_width])?;
        let noise = file
            .contains("noise")
            .then(|| by_frame(file, "noise", count, head.actions))
            .transpose()?;
        let is_raw = |own: &Tensor| own.data().iter().any(|value| value.abs() > LARGEST_NORMALISED);
        let raw = [(PIXELS, images.iter().any(|own| is_raw(&own.1))), ("state", is_raw(&states))];
        notes.extend(raw.iter().filter(|own| own.1).map(|(name, _)| {
            format!("{name} has values past ±{LARGEST_NORMALISED}, so it may not be normalised as the policy's processor does it")
        }));
        let embodiments = whole_numbers(file, "embodiment_id")?;
        ensure!(
            embodiments.len() == count,
            "embodiment_id has shape {:?}, where {count} frames call for [{count}]",
            file.shape("embodiment_id")?
        );
        let embodiment = embodiments[0];
        ensure!(
            embodiments.iter().all(|&own| own == embodiment),
            "embodiment_id differs between the frames; save each robot's in a file of its own"
        );
        ensure!(
            embodiment < head.embodiments,
            "embodiment_id is {embodiment}, where the checkpoint has 0 to {}",
            head.embodiments - 1
        );

        let (tokens, mut frames) = (prompts.iter().map(Vec::len).max().unwrap_or(0), Vec::new());
        for (number, ids) in prompts.into_iter().enumerate() {
            let (grids, patches): (Vec<_>, Vec<_>) = images.drain(..cameras.len()).unzip();
            ensure!(
                grids == cameras,
                "the images of frame {number} have {grids:?} patches, and those of frame 0 have {cameras:?}; all frames must have the same cameras"
            );
            check_prompt(backbone, &ids, &cameras, number)?;
            let own = |all: &Tensor| all.sliced(0, number, number + 1);
            let noise = noise.as_ref().map(own).transpose()?;
            let (patches, state) = (joined(&patches)?.into(), own(&states)?);
            frames.push(Frame { number, ids, patches, state, noise });
        }
        let state_rows = if head.history.is_some() { 1 } else { states.rows() };
        let tag = file.metadata("embodiment_tag").map(String::from);
        let sizes = InputSizes { cameras, tokens, state_rows, embodiment };
        Ok(Self { sizes, frames, tag, notes })
    }
}

/// Refuses the prompt of frame `number` if it does not fit its cameras or the vocabulary.
fn check_prompt(
    backbone: &Backbone,
    ids: &[usize],
    cameras: &[[usize; 2]],
    number: usize,
) -> Result<()> {
    let &Backbone { ref tower, image_token, vocabulary, .. } = backbone;
    let runs = ids.split(|&id| id != image_token).map(<[_]>::len);
    let runs = Vec::from_iter(runs.filter(|&length| length > 0));
    let (held, wanted) = (runs.iter().sum::<usize>(), tower.tokens(cameras));
    ensure!(
        held == wanted,
        "input_ids holds the image token {image_token} in {held} places in frame {number}, where the {cameras:?} patches of {PIXELS} call for {wanted}"
    );
    let each = Vec::from_iter(cameras.iter().map(|&own| tower.tokens(&[own])));
    ensure!(
        runs.len() != each.len() || runs == each,
        "input_ids has images of {runs:?} tokens in frame {number}, where {PIXELS} has images of {each:?}; they must be in the same order"
    );
    ensure!(ids.len() > held, "input_ids holds no text in frame {number}");
    if let Some(id) = ids.iter().find(|&&id| id >= vocabulary && id != image_token) {
        bail!("input_ids holds {id}, which is outside the model's vocabulary of {vocabulary}");
    }
    Ok(())
}

/// The patches of several images as the tower's input.
pub fn joined(images: &[Tensor]) -> Result<Tensor> {
    let all = Tensor::concat(&Vec::from_iter(images), 0)?;
    let shape = [1, all.rows(), all.cols()];
    all.reshape(shape)
}

fn finite(file: &TensorFile, name: &str) -> Result<Tensor> {
    let tensor = file.read(name)?;
    ensure!(!tensor.data().is_empty(), "{name} has shape {:?}, and so is empty", tensor.shape());
    ensure_finite(&tensor, name).map(|()| tensor)
}

fn whole_numbers(file: &TensorFile, name: &str) -> Result<Vec<usize>> {
    files::whole_numbers(&finite(file, name)?, name)
}

/// Reads `[frames, rows, cols]`. The file may leave out a dimension of 1.
fn by_frame(
    file: &TensorFile,
    name: &str,
    frames: usize,
    [rows, cols]: [usize; 2],
) -> Result<Tensor> {
    let (shape, wanted) = (file.shape(name)?, [frames, rows, cols]);
    let sizes = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
    ensure!(
        sizes(&shape) == sizes(&wanted),
        "{name} has shape {shape:?}, where the checkpoint takes {wanted:?}"
    );
    finite(file, name)?.reshape(wanted)
}

/// Each frame's ids. Its padding is dropped, since a policy that is given one frame has none.
fn prompts(file: &TensorFile) -> Result<Vec<Vec<usize>>> {
    let (ids, shape) = (whole_numbers(file, "input_ids")?, file.shape("input_ids")?);
    let ([tokens] | [_, tokens]) = shape[..] else {
        bail!("input_ids has shape {shape:?}, not [frames, tokens]")
    };
    let mut shown = vec![1; ids.len()];
    if file.contains("attention_mask") {
        let own = file.shape("attention_mask")?;
        ensure!(own == shape, "attention_mask has shape {own:?}, where input_ids has {shape:?}");
        shown = whole_numbers(file, "attention_mask")?;
        ensure!(shown.iter().all(|&flag| flag <= 1), "attention_mask must hold only 0 and 1");
    }
    let prompt = |(ids, shown): (&[usize], &[usize])| {
        ids.iter().zip(shown).filter(|own| *own.1 == 1).map(|own| *own.0).collect()
    };
    Ok(ids.chunks(tokens).zip(shown.chunks(tokens)).map(prompt).collect())
}

fn image_number(name: &str) -> Option<usize> {
    name.strip_prefix(PIXELS)?.strip_prefix('.')?.parse().ok()
}

/// Every image of the file, in order.
pub fn images(file: &TensorFile, tower: &VisionTower) -> Result<Vec<Image>> {
    if tower.is_qwen {
        return patched_images(file, tower);
    }
    let mut names =
        Vec::from_iter(file.names().into_iter().filter(|name| image_number(name).is_some()));
    names.sort_by_key(|name| image_number(name));
    ensure!(names.is_empty() || !file.contains(PIXELS), "it holds both {PIXELS} and {}", names[0]);
    names.extend(names.is_empty().then(|| PIXELS.into()));
    let (mut images, side, channels) = (Vec::new(), tower.patch * tower.merge, tower.channels);
    for name in names {
        let (pixels, shape) = (finite(file, &name)?, file.shape(&name)?);
        ensure!(
            matches!(shape[..], [.., own, height, width] if own == channels && height % side + width % side == 0),
            "{name} has shape {shape:?}, where the checkpoint takes [images, {channels}, height, width], with each side a multiple of {side}"
        );
        let size = [pixels.rows(), pixels.cols()];
        for image in pixels.data().chunks(channels * size[0] * size[1]) {
            let image = Tensor::new([channels, size[0], size[1]], image.into())?;
            images.push((size.map(|side| side / tower.patch), tower.patches(image)?));
        }
    }
    Ok(images)
}

/// Qwen3-VL's processor has already cut the images.
fn patched_images(file: &TensorFile, tower: &VisionTower) -> Result<Vec<Image>> {
    let (sizes, shape) = (whole_numbers(file, GRIDS)?, file.shape(GRIDS)?);
    ensure!(
        shape.last() == Some(&3),
        "{GRIDS} has shape {shape:?}, where the checkpoint takes [images, 3]"
    );
    let fits =
        |patches: usize| (1..1 << 16).contains(&patches) && patches.is_multiple_of(tower.merge);
    let grid = |own: &[usize]| {
        ensure!(
            own[0] == 1 && fits(own[1]) && fits(own[2]),
            "{GRIDS} holds {own:?}, where the checkpoint takes 1 and two multiples of {}",
            tower.merge
        );
        Ok([own[1], own[2]])
    };
    let grids = sizes.chunks(3).map(grid).collect::<Result<Vec<_>>>()?;
    let (shape, wanted) = (file.shape(PIXELS)?, [patch_count(&grids), tower.patch_values()]);
    ensure!(
        shape.last() == Some(&wanted[1])
            && shape.iter().product::<usize>() == wanted[0] * wanted[1],
        "{PIXELS} has shape {shape:?}, where {GRIDS} and the checkpoint call for {wanted:?}"
    );
    let (pixels, mut end) = (finite(file, PIXELS)?.reshape(wanted)?, 0);
    let image = |grid: [usize; 2]| {
        end += grid[0] * grid[1];
        Ok((grid, pixels.sliced(0, end - grid[0] * grid[1], end)?))
    };
    grids.into_iter().map(image).collect()
}
