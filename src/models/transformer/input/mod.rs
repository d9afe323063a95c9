//! A model's input: text, images, tensors from a file, or a built-in sample.

mod images;
mod tokens;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ndarray::Array2;

pub use self::images::{drawn, normalised, read_picture};
pub use self::tokens::Sample;
use super::{InputKind, Model, Patches};
use crate::tensor::Tensor;
use crate::tensor::files::{TensorFile, ensure_finite, whole_numbers};
use crate::tensor::random::Stream;
use crate::text;

/// How many ids are drawn for a model that has no tokenizer.
const SEEDED_TOKENS: usize = 128;

#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    /// The ids are `[sequences, tokens]`. Only those of a text have a perplexity that means anything.
    /// Past the first `fresh` tokens, a sequence repeats itself.
    Ids { ids: Array2<usize>, is_text: bool, fresh: usize },
    /// The values are `[images, channels, height, width]`.
    Pixels(Tensor),
}

#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    Text(&'a Path),
    Images(&'a [PathBuf]),
    /// The file holds `input_ids` or `pixel_values`.
    Tensors(&'a Path),
    Sample {
        sample: Sample,
        seed: u64,
    },
}

impl Model {
    /// Returns the input, and notes for the user. `max_tokens` cuts a longer sequence of ids short.
    pub fn input(&self, source: Source, max_tokens: Option<usize>) -> Result<(Input, Vec<String>)> {
        let mut notes = Vec::new();
        let input = match self.transformer.embedding {
            InputKind::Tokens { vocabulary } => {
                let (ids, is_text) = self.ids(source, vocabulary, max_tokens, &mut notes)?;
                let most = self.most_tokens(max_tokens);
                let fresh = ids.ncols().min(most);
                let repeats = is_text && matches!(source, Source::Sample { .. });
                let kept = if repeats && max_tokens.is_some() { most } else { fresh };
                ensure!(fresh > 0, "the input has no tokens");
                self.transformer.check_tokens(kept)?;
                if kept == self.max_tokens && kept < max_tokens.unwrap_or(ids.ncols()) {
                    notes.push(format!(
                        "only {kept} tokens are used, which is all that the model's \
                         `max_position_embeddings` allows"
                    ));
                } else if kept < ids.ncols() {
                    notes.push(format!("only the first {kept} tokens are used"));
                } else if max_tokens.is_some_and(|wanted| wanted > kept) {
                    notes.push(format!("the input has only {kept} tokens, fewer than --rows"));
                }
                if fresh < kept {
                    notes.push(format!(
                        "the text is repeated to fill {kept} rows; only its first {fresh} are scored"
                    ));
                }
                let ids =
                    Array2::from_shape_fn((ids.nrows(), kept), |(row, at)| ids[[row, at % fresh]]);
                if let Some(id) = ids.iter().find(|&&id| id >= vocabulary) {
                    bail!("token id {id} is outside the model's vocabulary of {vocabulary}");
                }
                Input::Ids { ids, is_text, fresh }
            }
            InputKind::Patches(patches) => {
                ensure!(
                    max_tokens.is_none_or(|rows| rows == patches.tokens()),
                    "this model's rows follow from its image size; --rows sets them only with --no-check"
                );
                let pixels = self.pixels(source, patches, &mut notes)?;
                check_pixels(&pixels, patches)?;
                Input::Pixels(pixels)
            }
        };
        Ok((input, notes))
    }

    fn most_tokens(&self, asked: Option<usize>) -> usize {
        asked.map_or(self.max_tokens, |asked| asked.min(self.max_tokens))
    }

    fn ids(
        &self,
        source: Source,
        vocabulary: usize,
        count: Option<usize>,
        notes: &mut Vec<String>,
    ) -> Result<(Array2<usize>, bool)> {
        let one_sequence = |ids: Vec<usize>| Array2::from_shape_vec((1, ids.len()), ids);
        let encode = |text: &str| tokens::encode(&self.checkpoint, text, self.most_tokens(count));
        match source {
            Source::Images(_) => {
                bail!("this model reads text; give --text or --inputs, not --image")
            }
            Source::Text(path) => {
                let text = text::read(path, text::MAX_SETTINGS_BYTES)?;
                ensure!(!text.is_empty(), "{} is empty", path.display());
                let ids = encode(&text)?;
                let ids = ids.context("--text needs the model's tokenizer.json, and it has none; give input_ids with --inputs")?;
                Ok((one_sequence(ids)?, true))
            }
            Source::Tensors(path) => {
                let tensor = stored(path, "input_ids", notes)?;
                let (ids, shape) = (whole_numbers(&tensor, "input_ids")?, tensor.shape());
                ensure!(
                    matches!(shape, [_] | [(1..), _]),
                    "input_ids has shape {shape:?}, not [sequences, tokens]"
                );
                Ok((Array2::from_shape_vec((tensor.rows(), tensor.cols()), ids)?, false))
            }
            Source::Sample { sample, seed } => {
                if let Some(ids) = encode(tokens::passage(sample))? {
                    notes.push(format!(
                        "the input is a built-in text of {} tokens; --text gives your own",
                        ids.len()
                    ));
                    return Ok((one_sequence(ids)?, true));
                }
                let window = self.transformer.sliding_window.unwrap_or(usize::MAX);
                let count = count.unwrap_or(SEEDED_TOKENS.min(window)).min(self.max_tokens);
                notes.push(format!("the model has no tokenizer.json, so the input is a built-in sample of {count} random ids; --inputs gives your own"));
                let stream = Stream::new(seed, &format!("{sample:?} ids"));
                let ids = (0..count as u64).map(|at| stream.below(at, vocabulary));
                Ok((one_sequence(ids.collect())?, false))
            }
        }
    }

    fn pixels(&self, source: Source, patches: Patches, notes: &mut Vec<String>) -> Result<Tensor> {
        match source {
            Source::Text(_) => {
                bail!("this model reads images; give --image or --inputs, not --text")
            }
            Source::Tensors(path) => {
                let pixels = stored(path, "pixel_values", notes)?;
                let batch: &[usize] = if pixels.shape().len() == 3 { &[1] } else { &[] };
                let shape = [batch, pixels.shape()].concat();
                pixels.reshape(shape)
            }
            Source::Images(paths) => {
                ensure!(
                    patches.channels == 3,
                    "`num_channels` is {}, and --image gives 3; use --inputs",
                    patches.channels
                );
                let preprocessor = images::Preprocessor::of(self, patches, notes)?;
                let read = |path: &PathBuf| {
                    let pixels = preprocessor.apply(&read_picture(path)?);
                    check_pixels(&pixels, patches).map(|()| pixels)
                };
                let named = |path: &PathBuf| {
                    read(path).with_context(|| format!("cannot use {}", path.display()))
                };
                let all = paths.iter().map(named).collect::<Result<Vec<_>>>()?;
                Tensor::concat(&all.iter().collect::<Vec<_>>(), 0)
                    .context("the images must be of one size")
            }
            Source::Sample { sample, seed } => {
                notes.push("the input is a built-in sample image; --image gives your own".into());
                let picture = drawn(patches.image, Stream::new(seed, &format!("{sample:?} image")));
                let pixels =
                    images::Preprocessor::of(self, patches, &mut Vec::new())?.apply(&picture);
                let planes =
                    (0..patches.channels).map(|plane| pixels.sliced(1, plane % 3, plane % 3 + 1));
                Tensor::concat(&planes.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), 1)
            }
        }
    }
}

/// Reads `name` from a file such as a tokenizer's or a processor's saved output.
fn stored(path: &Path, name: &str, notes: &mut Vec<String>) -> Result<Tensor> {
    let file = TensorFile::open(path)?;
    let tensor = file.read(name)?;
    ensure_finite(&tensor, name)?;
    for other in file.names().into_iter().filter(|other| other != name) {
        if other == "attention_mask" {
            let masks_nothing = file.read(&other)?.data().iter().all(|&value| value == 1.0);
            ensure!(
                masks_nothing,
                "attention_mask hides some tokens, which is not modelled; give the ids without padding"
            );
        } else {
            notes.push(format!("{other:?} in {} is not used", path.display()));
        }
    }
    Ok(tensor)
}

fn check_pixels(pixels: &Tensor, patches: Patches) -> Result<()> {
    let (shape, [height, width]) = (pixels.shape(), patches.image);
    let grid = patches.grid([pixels.rows(), pixels.cols()]);
    let fits = match patches.position_grid {
        Some(_) => !grid.contains(&0),
        None => grid == patches.grid(patches.image),
    };
    ensure!(
        fits && matches!(*shape, [(1..), channels, _, _] if channels == patches.channels),
        "pixel_values has shape {shape:?}, where the model takes [images, {}, {height}, {width}]",
        patches.channels
    );
    Ok(())
}
