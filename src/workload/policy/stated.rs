//! The flags for a policy's input, and the cameras that follow from them.

use std::rc::Rc;

use anyhow::{Result, ensure};

use super::frames::FrameJournal;
use crate::models::dit::MAX_TOKENS;
use crate::models::policy::VisionTower;

/// What the user states of a policy's input.
#[derive(Default)]
pub struct PolicyInput {
    pub cameras: Option<usize>,
    /// A frame's height and width.
    pub image_size: Option<[usize; 2]>,
    pub shortest_edge: Option<usize>,
    /// An id or a tag.
    pub embodiment: Option<String>,
    /// One number is a count.
    pub seeds: Option<Vec<u64>>,
    pub journal: Rc<FrameJournal>,
}

impl PolicyInput {
    /// The first flag that is stated, among those that a tower takes or else among all.
    pub fn stated_flag(&self, of_tower: bool) -> Option<&'static str> {
        let flags = [
            ("--embodiment", self.embodiment.is_some()),
            ("--seeds", self.seeds.is_some()),
            ("--cameras", self.cameras.is_some() && !of_tower),
            ("--image-size", self.image_size.is_some() && !of_tower),
            ("--shortest-edge", self.shortest_edge.is_some() && !of_tower),
        ];
        flags.into_iter().find_map(|(flag, is_stated)| is_stated.then_some(flag))
    }

    /// A large frame is scaled down as the policy would scale it. A small one is what the user wants.
    pub(super) fn grid(&self, tower: &VisionTower, frame: [usize; 2]) -> [usize; 2] {
        tower.grid_of(
            frame,
            self.shortest_edge.unwrap_or(tower.shortest_edge.min(frame[0].min(frame[1]))),
        )
    }

    pub(super) fn cameras(
        &self,
        tower: &VisionTower,
        usual: usize,
        notes: &mut Vec<String>,
    ) -> Result<Vec<[usize; 2]>> {
        let frame = self.image_size.unwrap_or([tower.shortest_edge; 2]);
        let grid = self.grid(tower, frame);
        let [height, width] = grid.map(|patches| patches * tower.patch);
        if self.image_size.is_some_and(|stated| stated != [height, width]) {
            notes.push(format!("frames of {}x{} are scaled to {width}x{height}; --shortest-edge sets the shorter side", frame[1], frame[0]));
        }
        let count = self.cameras.unwrap_or(usual);
        ensure!(
            count <= MAX_TOKENS,
            "the checkpoint's observation has {count} images; the limit is {MAX_TOKENS} tokens"
        );
        within_limit(tower, vec![grid; count])
    }
}

pub(super) fn within_limit(
    tower: &VisionTower,
    cameras: Vec<[usize; 2]>,
) -> Result<Vec<[usize; 2]>> {
    let tokens = tower.tokens(&cameras);
    ensure!(
        tokens <= MAX_TOKENS,
        "the images make {tokens} tokens; the limit is {MAX_TOKENS}, so give fewer or smaller ones"
    );
    Ok(cameras)
}
