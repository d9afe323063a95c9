//! An observation for a run that has none.

use anyhow::{Result, ensure};

use super::input::{Frame, InputSizes};
use super::network::Policy;
use super::observations::joined;
use super::tower::VisionTower;
use crate::models::transformer::input::drawn;
use crate::tensor::Tensor;
use crate::tensor::random::Stream;

/// The tokens of a prompt with a short instruction, the chat template and these cameras.
pub fn usual_tokens(tower: &VisionTower, cameras: &[[usize; 2]]) -> usize {
    let [text, around_image] = if tower.is_qwen { [15, 2] } else { [28, 7] };
    text + around_image * cameras.len() + tower.tokens(cameras)
}

/// Refuses a prompt that is too short for its images, with a token of text before each.
pub fn check_tokens(
    tower: &VisionTower,
    InputSizes { cameras, tokens, .. }: &InputSizes,
) -> Result<()> {
    let least = cameras.len() + tower.tokens(cameras);
    ensure!(least <= *tokens, "--rows is {tokens}, and the images alone need {least} tokens");
    Ok(())
}

pub fn patches(tower: &VisionTower, cameras: &[[usize; 2]], seed: u64) -> Result<Tensor> {
    let image = |(camera, &grid): (usize, &[usize; 2])| {
        let stream = Stream::new(seed, &format!("camera {camera}"));
        tower.patches_of(&drawn(grid.map(|count| count * tower.patch), stream), grid)
    };
    joined(&cameras.iter().enumerate().map(image).collect::<Result<Vec<_>>>()?)
}

/// A token of text comes before each image, and the rest of the text after the last.
pub fn frame(
    Policy { backbone, head, .. }: &Policy,
    sizes: &InputSizes,
    seed: u64,
) -> Result<Frame> {
    check_tokens(&backbone.tower, sizes)?;
    let (tower, stream) = (&backbone.tower, Stream::new(seed, "prompt"));
    let drawn = (0..).map(|place| stream.below(place, backbone.vocabulary));
    let mut words = drawn.take(4 * sizes.tokens + 64).filter(|&id| id != backbone.image_token);
    let mut ids = Vec::new();
    for &camera in &sizes.cameras {
        ids.extend(words.next());
        ids.extend(vec![backbone.image_token; tower.tokens(&[camera])]);
    }
    ids.extend(words.take(sizes.tokens - ids.len()));

    // A processor scales each joint to lie from -1 to 1.
    let (count, joints) =
        (head.history.unwrap_or(1) * head.state_width, Stream::new(seed, "state"));
    let values =
        (0..sizes.state_rows * count).map(|joint| 2.0 * joints.uniform(joint as u64) - 1.0);
    let state = Tensor::new([1, sizes.state_rows, count], values.collect())?;
    let patches = patches(tower, &sizes.cameras, seed)?.into();
    Ok(Frame { number: 0, ids, patches, state, noise: None })
}
