//! The flags of `model` and `plan` that are for a whole robot policy.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::names::List;
use crate::sweep::file::parse_sizes;
use crate::workload::policy::{FrameJournal, PolicyInput};

const MAX_SIDE: usize = 8192;
const MAX_SEEDS: u64 = 1024;

#[derive(clap::Args, Serialize)]
pub(super) struct PolicyOptions {
    /// A made-up observation's cameras [default: the checkpoint's, or 1]
    #[arg(long, help_heading = "GR00T", value_name = "N", conflicts_with_all = ["inputs", "image"], value_parser = clap::value_parser!(u8).range(1..=64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    cameras: Option<u8>,

    /// Their frames, scaled down as the policy does [default: 256x256]
    ///
    /// A frame whose shorter side is over the checkpoint's shortest_image_edge, or 256, is scaled
    /// down to that. Give a square if your processor pads frames to one.
    #[arg(long, help_heading = "GR00T", value_name = "WxH", conflicts_with_all = ["inputs", "image"], value_parser = frame_size)]
    #[serde(skip_serializing_if = "Option::is_none")]
    image_size: Option<[usize; 2]>,

    /// Scale each frame's shorter side to this many pixels [default: at most the checkpoint's, or 256]
    ///
    /// Unlike the default, this scales up as well as down.
    #[arg(long, help_heading = "GR00T", value_name = "N", conflicts_with = "inputs", value_parser = clap::value_parser!(u16).range(1..=MAX_SIDE as i64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    shortest_edge: Option<u16>,

    /// The robot, by its tag or id [default: the observations', or the checkpoint's own]
    #[arg(long, help_heading = "GR00T", value_name = "NAME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    embodiment: Option<String>,

    /// How many noise seeds to run, or a list of them [default: 3]
    ///
    /// Each frame runs on every seed, and a list such as 1,5,9 names them. A frame's own noise
    /// replaces the first. A further seed repeats only the denoising.
    #[arg(long, help_heading = "GR00T", value_name = "N")]
    #[serde(skip_serializing_if = "Option::is_none")]
    seeds: Option<List<u64>>,
}

/// One number is a square's side.
fn frame_size(text: &str) -> Result<[usize; 2], String> {
    let sides = text.parse().map(|side| [side; 2]).or_else(|_| parse_sizes(text))?;
    let fits = sides.iter().all(|side| (1..=MAX_SIDE).contains(side));
    fits.then_some(sides).ok_or_else(|| format!("each side must be from 1 to {MAX_SIDE}"))
}

impl PolicyOptions {
    /// A policy's finished frames are kept beside the `report`, if there is one.
    pub fn input(&self, report: Option<&Path>, resume: bool) -> Result<PolicyInput> {
        let seeds = self.seeds.clone().map(|list| list.0);
        let count = seeds
            .as_deref()
            .map(|seeds| if let &[count] = seeds { count } else { seeds.len() as u64 });
        ensure!(
            count.is_none_or(|count| (1..=MAX_SEEDS).contains(&count)),
            "--seeds must count from 1 to {MAX_SEEDS} seeds, or list them"
        );
        let journal = report.map(|report| FrameJournal::beside(report, resume)).transpose()?;
        Ok(PolicyInput {
            cameras: self.cameras.map(usize::from),
            image_size: self.image_size.map(|[width, height]| [height, width]),
            shortest_edge: self.shortest_edge.map(usize::from),
            embodiment: self.embodiment.clone(),
            seeds,
            journal: journal.unwrap_or_default().into(),
        })
    }
}
