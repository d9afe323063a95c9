//! From the tower's patches to the LLM's features.

use anyhow::{Context, Result, bail};

use super::input::InputSizes;
use super::store::Store;
use super::tower::VisionTower;
use crate::graph::{Origin, Regroup, Site, StoredTensor};
use crate::hardware::{Activation, DType, Spec};
use crate::models::Config;
use crate::models::builder::{LinearLayers, StageBuilder, StoredNorm};
use crate::models::network::Form;
use crate::models::transformer::gr00t::{self, Part};
use crate::models::transformer::{Head, InputKind, RotaryTables, Rows, Transformer};
use crate::ops::{Embedding, Mul, Reshape};
use crate::precision::Stage;
use crate::tensor::Tensor;
use crate::tensor::files::Checkpoint;

const N1_6_IMAGE_TOKEN: usize = 151_669;
/// The norm and the two linear layers of one of Qwen3-VL's mergers.
const QWEN_MODULES: [&str; 3] = ["norm", "linear_fc1", "linear_fc2"];

pub struct Backbone {
    pub tower: VisionTower,
    pub llm: Transformer,
    pub vocabulary: usize,
    /// This id stands in a prompt for each of an image's tokens.
    pub image_token: usize,
    /// In N1.7, so many of a head's pairs turn with a token's time, row and column.
    sections: Option<[usize; 3]>,
}

impl Backbone {
    pub fn of(config: &Config, stored: Option<&Checkpoint>) -> Result<Self> {
        let (tower, llm) =
            (VisionTower::of(config, stored)?, gr00t::part(config, Part::Llm, stored)?);
        let InputKind::Tokens { vocabulary } = llm.embedding else {
            bail!("the LLM reads no tokens")
        };
        let rope = RotaryTables::settings(&config.nested("text_config").unwrap_or_default());
        let sections = rope.get(&["mrope_section"])?.unwrap_or([24, 20, 20]);
        let image_token = config.get(&["image_token_id", "image_token_index"])?;
        let image_token =
            image_token.unwrap_or(if tower.is_qwen { 151_655 } else { N1_6_IMAGE_TOKEN });
        Ok(Self {
            sections: tower.is_qwen.then_some(sections),
            tower,
            llm,
            vocabulary,
            image_token,
        })
    }

    pub fn stages(&self, sizes: &InputSizes, form: Form) -> Result<Vec<Stage>> {
        let tower = self.tower.stages(&sizes.cameras, form)?;
        let mut stages = Vec::from_iter(tower.into_iter().map(|stage| stage.within("vision")));
        let earlier = |name: &str, stage: String| Origin::Earlier {
            name: name.into(),
            stage: Site::new(stage),
        };
        // A tap is added after its layer, and the features are taken before that.
        let taps = &self.tower.taps[..self.tower.taps.len().min(self.llm.layers - 1)];
        let last = stages.last().context("the tower has no stage")?.path.to_string();
        for (tap, block) in taps.iter().enumerate() {
            let source = earlier("patches", format!("vision.block{block}"));
            stages.push(self.projector(Some(tap), source, sizes, form)?);
        }
        let source = if taps.is_empty() { Origin::Entry } else { earlier("patches", last) };
        stages.push(self.projector(None, source, sizes, form)?);

        let rows = Rows { padded: sizes.padded_tokens(form), ..Rows::plain(sizes.tokens) };
        for layer in 0..self.llm.layers {
            let added = match layer.checked_sub(1) {
                None => Some(Origin::Host { name: "text".into() }),
                Some(tap) => (tap < taps.len())
                    .then(|| earlier("images", format!("projector.deepstack{tap}"))),
            };
            stages.push(self.llm.layer(layer, rows, added)?.within("llm"));
        }
        if self.llm.head != Head::Unnormed {
            stages.push(self.llm.last_stage(rows)?.within("llm"));
        }
        Ok(stages)
    }

    /// Merges neighbouring patches into tokens, and sets those at their places in a prompt of zeros.
    fn projector(
        &self,
        tap: Option<usize>,
        source: Origin,
        sizes: &InputSizes,
        form: Form,
    ) -> Result<Stage> {
        let Self { tower, llm: Transformer { width, .. }, .. } = self;
        let (rows, own, count) =
            (tower.rows(&sizes.cameras, form), tower.transformer.width, tower.merge.pow(2));
        let (joined, prefix) = (own * count, tower.transformer.names.prefix());
        let [norm, ff1, ff2] = match tap {
            _ if !tower.is_qwen => {
                let model = prefix.trim_end_matches("vision_model.");
                [0, 1, 3].map(|number| format!("{model}mlp1.{number}"))
            }
            Some(tap) => {
                QWEN_MODULES.map(|name| format!("{prefix}deepstack_merger_list.{tap}.{name}"))
            }
            None => QWEN_MODULES.map(|name| format!("{prefix}merger.{name}")),
        };
        let (inner, eps) = if tower.is_qwen { (joined, 1e-6) } else { (*width, 1e-5) };

        let mut stage =
            StageBuilder::new(tap.map_or("head".into(), |tap| format!("deepstack{tap}")));
        let mut x =
            stage.graph.take(source, Spec::new([rows.sequences, 1, rows.padded, own], DType::Bf16));
        if rows.padded > rows.rows {
            x = stage.slice_rows("slice", x, 0..rows.rows)?;
        }
        let merge = Reshape { shape: vec![1, 1, tower.tokens(&sizes.cameras), joined] };
        let layer_norm = StoredNorm::with_bias(norm.clone(), eps);
        if tower.is_qwen && tap.is_none() {
            x = stage.stored_norm("norm", x, layer_norm)?;
            x = stage.at("merge").apply(merge, [x])?;
        } else {
            x = stage.at("merge").apply(merge, [x])?;
            x = stage.stored_norm("norm", x, layer_norm)?;
        }
        let first = LinearLayers::with_bias(ff1.clone(), [inner, joined]);
        x = stage.activated("ff1", x, first, Activation::Gelu)?;
        x = stage.linear("ff2", x, LinearLayers::with_bias(ff2, [*width, inner]))?;
        // A pixel unshuffle interleaves the patches' channels. Reordering the weights saves that move.
        let reordered = [
            (format!("{norm}.weight"), vec![joined]),
            (format!("{norm}.bias"), vec![joined]),
            (format!("{ff1}.weight"), vec![inner, joined]),
        ];
        for (name, into) in reordered.into_iter().filter(|_| !tower.is_qwen) {
            let stored = StoredTensor::new(name.clone(), &into);
            let shape = vec![into.iter().product::<usize>() / joined, own, count];
            let regroup = Some(Regroup { shape, order: vec![0, 2, 1], into });
            stage.stored_as(&name, StoredTensor { regroup, ..stored });
        }

        let (table, padded) = (stage.in_bf16("ff2", x)?, sizes.padded_tokens(form));
        let ids = Spec { row_major: true, ..Spec::new([1, padded], DType::Uint32) };
        let ids = stage.graph.take(Origin::Host { name: "image_rows".into() }, ids);
        x = stage.at("place").apply(Embedding { row_major: false }, [table, ids])?;
        x = stage.at("place.reshape").apply(Reshape { shape: vec![1, 1, padded, *width] }, [x])?;
        let is_image = stage.host_input("is_image", [padded, 1]);
        x = stage.at("place.mask").apply(Mul::default(), [x, is_image])?;
        Ok(stage.finish("projector", vec![x], [sizes.tokens, *width]).within("projector"))
    }

    /// The inputs of the projectors and the LLM that follow from a prompt.
    pub fn host_tensor(
        &self,
        name: &str,
        ids: &[usize],
        sizes: &InputSizes,
        store: &Store,
    ) -> Result<Tensor> {
        let is_image = ids.iter().map(|&id| id == self.image_token);
        match name {
            "is_image" => Tensor::new([ids.len(), 1], is_image.map(f32::from).collect()),
            "image_rows" => {
                let mut rows = (0..).map(|row: usize| row as f32);
                let row = |is_image: bool| is_image.then(|| rows.next()).flatten().unwrap_or(0.0);
                Tensor::new([1, ids.len()], is_image.map(row).collect())
            }
            "text" => {
                let (table, width) = (self.llm.names.embedding() + ".weight", self.llm.width);
                let mut text = Tensor::zeros([ids.len(), width]);
                let rows = text.data_mut().chunks_mut(width).zip(ids);
                for (row, &id) in rows.filter(|&(_, &id)| id != self.image_token) {
                    row.copy_from_slice(
                        store.rows(&table, [self.vocabulary, width], id..id + 1)?.data(),
                    );
                }
                Ok(text)
            }
            _ => {
                let places =
                    self.sections.map(|sections| (sections, self.places(ids, &sizes.cameras)));
                let turn = |row: usize, pair: usize| match &places {
                    Some((sections, places)) => {
                        let axis = if pair / 3 < sections[pair % 3] { pair % 3 } else { 0 };
                        [places[row][axis], pair]
                    }
                    None => [row, pair],
                };
                self.llm.rotary_table(name, ids.len(), turn)
            }
        }
    }

    /// Each token's time, row and column. An image takes as long as its longer side.
    fn places(&self, ids: &[usize], cameras: &[[usize; 2]]) -> Vec<[usize; 3]> {
        let mut images = cameras.iter().map(|grid| grid.map(|patches| patches / self.tower.merge));
        let (mut places, mut now) = (Vec::new(), 0);
        while let Some(&id) = ids.get(places.len()) {
            let image = (id == self.image_token).then(|| images.next()).flatten();
            let [down, across] = image.unwrap_or([1, 1]);
            places.extend(
                (0..down * across).map(|token| [now, now + token / across, now + token % across]),
            );
            now += down.max(across);
        }
        places
    }
}
