//! A policy's vision tower, on any number of cameras.
//!
//! Cameras of one size run as a batch. Others run as one sequence, with a mask that keeps them apart.

use anyhow::{Result, bail, ensure};
use image::RgbImage;
use ndarray::Axis;

use super::input::patch_count;
use super::store::Store;
use crate::graph::{Regroup, StoredTensor};
use crate::hardware::{Spec, TILE};
use crate::models::Config;
use crate::models::builder::{LinearLayers, StageBuilder};
use crate::models::dit::mask;
use crate::models::network::Form;
use crate::models::source::N1_7;
use crate::models::transformer::gr00t::{self, Part};
use crate::models::transformer::{Filter, InputKind, Rows, Transformer, input, resized};
use crate::ops::{Add, narrow, widen};
use crate::precision::Stage;
use crate::tensor::Tensor;
use crate::tensor::files::Checkpoint;

pub struct VisionTower {
    pub transformer: Transformer,
    /// N1.7 has Qwen3-VL's tower, and N1.6 has SigLIP 2's.
    pub is_qwen: bool,
    /// A patch's side in pixels, and a token's in patches.
    pub patch: usize,
    pub merge: usize,
    pub channels: usize,
    /// Qwen3-VL's patches span several frames of a video, and an image is repeated to fill them.
    copies: usize,
    /// The side of the square table of positions.
    side: usize,
    /// The blocks that also feed the LLM's first layers.
    pub taps: Vec<usize>,
    /// The policy scales a frame's shorter side to this.
    pub shortest_edge: usize,
}

impl VisionTower {
    pub fn of(config: &Config, stored: Option<&Checkpoint>) -> Result<Self> {
        let transformer = gr00t::part(config, Part::Vision, stored)?;
        let InputKind::Patches(patches) = transformer.embedding else {
            bail!("the tower reads no image")
        };
        ensure!(patches.patch[0] == patches.patch[1], "the tower's patches are not square");
        let ratio = config.get::<f64>(&["downsample_ratio"])?.unwrap_or(0.5);
        ensure!(
            (1.0 / 16.0..=1.0).contains(&ratio),
            "`downsample_ratio` is {ratio}; it must be from 1/16 to 1"
        );
        let mut tower = Self {
            is_qwen: config.model_type() == N1_7,
            patch: patches.patch[0],
            merge: ratio.recip() as usize,
            channels: patches.channels,
            copies: 1,
            side: patches.position_grid.unwrap_or(1),
            taps: Vec::new(),
            shortest_edge: gr00t::shortest_edge(config)?,
            transformer,
        };
        if tower.is_qwen {
            let keys = gr00t::qwen_tower_config(config)?;
            (tower.merge, tower.copies) =
                (keys.size(&["spatial_merge_size"])?, keys.size(&["temporal_patch_size"])?);
            ensure!(
                tower.merge.max(tower.copies) <= 16,
                "`spatial_merge_size` and `temporal_patch_size` may be at most 16"
            );
            tower.taps = keys.get(&["deepstack_visual_indexes"])?.unwrap_or_default();
            let (taps, blocks) = (&tower.taps, tower.transformer.layers);
            ensure!(
                taps.is_sorted_by(|a, b| a < b) && taps.iter().all(|&tap| tap < blocks),
                "`deepstack_visual_indexes` is {taps:?}; it must rise, and stay below the tower's {blocks} blocks"
            );
        }
        Ok(tower)
    }

    pub fn patch_values(&self) -> usize {
        self.channels * self.copies * self.patch * self.patch
    }

    pub fn tokens(&self, cameras: &[[usize; 2]]) -> usize {
        patch_count(cameras) / self.merge.pow(2)
    }

    /// The patches of a frame of this height and width, once its shorter side is scaled to `edge`.
    pub fn grid_of(&self, frame: [usize; 2], edge: usize) -> [usize; 2] {
        let scale = edge as f64 / frame[0].min(frame[1]) as f64;
        let tokens = |side: usize| (side as f64 * scale).round() / (self.patch * self.merge) as f64;
        frame.map(|side| (tokens(side).round_ties_even() as usize).max(1) * self.merge)
    }

    /// Each patch's row and column, in the order in which the tower takes them.
    fn places(&self, [down, across]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
        let (merge, tokens_across) = (self.merge, across / self.merge);
        (0..down * across).map(move |patch| {
            let (token, within) = (patch / merge.pow(2), patch % merge.pow(2));
            [
                token / tokens_across * merge + within / merge,
                token % tokens_across * merge + within % merge,
            ]
        })
    }

    /// Cuts one image of `[channels, height, width]` into patches.
    pub fn patches(&self, image: Tensor) -> Result<Tensor> {
        let Self { patch, merge, channels, copies, .. } = *self;
        let [down, across] = [image.rows(), image.cols()].map(|side| side / (patch * merge));
        let image = image.reshape([channels, 1, down, merge, patch, across, merge, patch])?;
        let order = if self.is_qwen { [2, 5, 3, 6, 0, 1, 4, 7] } else { [2, 5, 3, 6, 4, 7, 0, 1] };
        let all = Tensor::concat(&vec![&image; copies], 1)?.permuted(&order)?;
        all.reshape([down * across * merge.pow(2), self.patch_values()])
    }

    /// Scales a picture to a camera's patches, and its values to lie from -1 to 1.
    pub fn patches_of(&self, picture: &RgbImage, grid: [usize; 2]) -> Result<Tensor> {
        ensure!(
            self.channels == 3,
            "the tower takes {} channels, and a picture has 3",
            self.channels
        );
        self.patches(input::normalised(picture, grid.map(|count| count * self.patch)))
    }

    pub fn rows(&self, cameras: &[[usize; 2]], form: Form) -> Rows {
        if cameras.iter().all(|own| *own == cameras[0]) {
            return Rows { sequences: cameras.len(), ..Rows::plain(patch_count(&cameras[..1])) };
        }
        let rows = patch_count(cameras);
        Rows { padded: form.padded(rows, TILE), is_masked: true, ..Rows::plain(rows) }
    }

    pub fn stages(&self, cameras: &[[usize; 2]], form: Form) -> Result<Vec<Stage>> {
        let (rows, Transformer { width, names, .. }) =
            (self.rows(cameras, form), &self.transformer);
        let (module, shape) = (names.embedding(), [*width, self.patch_values()]);
        let mut stage = StageBuilder::new("embed");
        let patches = stage.entry(rows.sequences, [rows.padded, shape[1]]);
        let embedded =
            stage.linear("patches", patches, LinearLayers::with_bias(module.clone(), shape))?;
        if self.is_qwen {
            let kernel = [*width, self.channels, self.copies, self.patch, self.patch];
            let regroup =
                Some(Regroup { shape: shape.into(), order: vec![0, 1], into: shape.into() });
            let name = module + ".weight";
            let stored = StoredTensor::new(name.clone(), &kernel);
            stage.stored_as(&name, StoredTensor { regroup, ..stored });
        }
        let embedded = stage.in_bf16("patches", embedded)?;
        let positions = stage.host_input("positions", [rows.padded, *width]);
        let out = stage.at("add").apply(Add::default(), [embedded, positions])?;
        let embed = stage.finish("embed", vec![out], [patch_count(cameras), *width]);
        Ok([vec![embed], self.transformer.stages(rows)?].concat())
    }

    pub fn host_tensor(
        &self,
        name: &str,
        cameras: &[[usize; 2]],
        store: &Store,
        spec: &Spec,
    ) -> Result<Tensor> {
        let cameras =
            if self.rows(cameras, Form::Exact).is_masked { cameras } else { &cameras[..1] };
        match name {
            "positions" => self.positions(cameras, store),
            "mask" => {
                // The padding counts as one more camera, so that its rows see something.
                let of_camera = |(camera, &[down, across]): (usize, &[usize; 2])| {
                    std::iter::repeat_n(camera, down * across)
                };
                let mut owners = Vec::from_iter(cameras.iter().enumerate().flat_map(of_camera));
                owners.resize(spec.cols(), cameras.len());
                let of_rows = |rows: &[usize]| {
                    let visible = Vec::from_iter(owners.iter().map(|&owner| owner == rows[0]));
                    mask(&visible, [rows.len(), owners.len()])
                };
                let bands = Vec::from_iter(owners.chunk_by(|a, b| a == b).map(of_rows));
                Tensor::concat(&Vec::from_iter(&bands), 0)
            }
            _ => {
                // Half of a head's pairs turn with the patch's row, and half with its column.
                let places = Vec::from_iter(cameras.iter().flat_map(|&grid| self.places(grid)));
                let quarter = self.transformer.head_dim / 4;
                let turn =
                    |row: usize, pair: usize| [places[row][pair / quarter], pair % quarter * 2];
                self.transformer.rotary_table(name, places.len(), turn)
            }
        }
    }

    /// The table of positions, resized to each camera as its tower does.
    fn positions(&self, cameras: &[[usize; 2]], store: &Store) -> Result<Tensor> {
        let (side, Transformer { width, names, .. }) = (self.side, &self.transformer);
        let table =
            widen(&store.rows(&names.positions(), [side * side, *width], 0..side * side)?);
        let between_corners = |count: usize| {
            let tap = |place: usize| {
                let at = (place * (side - 1)) as f64 / (count - 1).max(1) as f64;
                vec![(at as usize, 1.0 - at.fract()), ((at as usize + 1).min(side - 1), at.fract())]
            };
            (0..count).map(tap).collect()
        };
        let taps = |count| {
            if self.is_qwen { between_corners(count) } else { Filter::Bilinear.taps(side, count) }
        };
        let of_camera = |&grid: &[usize; 2]| {
            let order = Vec::from_iter(self.places(grid).map(|[row, col]| row * grid[1] + col));
            narrow(&resized(table.view(), side, grid.map(taps)).select(Axis(0), &order))
        };
        let tables = Vec::from_iter(cameras.iter().map(of_camera));
        Tensor::concat(&Vec::from_iter(&tables), 0)
    }
}
