//! Text as token ids.

use anyhow::{Context, Result, anyhow};
use tokenizers::Tokenizer;

use super::Sample;
use crate::tensor::files::Checkpoint;
use crate::text;

pub(super) fn passage(sample: Sample) -> &'static str {
    match sample {
        Sample::Main => include_str!("main_sample.txt"),
        Sample::HeldOut => include_str!("held_out_sample.txt"),
    }
}

/// Encodes as a plain call of transformers' tokenizer does: with its special tokens, and without the
/// truncation or padding that the file may ask for. Returns `None` if there is no `tokenizer.json`.
pub(super) fn encode(checkpoint: &Checkpoint, passage: &str) -> Result<Option<Vec<usize>>> {
    let Some(path) = checkpoint.beside("tokenizer.json")? else { return Ok(None) };
    let json = text::read(&path, text::MAX_DATA_BYTES)?;
    let encode = || {
        let mut tokenizer: Tokenizer = json.parse()?;
        tokenizer.with_padding(None).with_truncation(None)?;
        tokenizer.encode_fast(passage, true)
    };
    let encoding = encode().map_err(|error| anyhow!(error));
    let encoding = encoding.with_context(|| format!("cannot use {}", path.display()))?;
    Ok(Some(encoding.get_ids().iter().map(|&id| id as usize).collect()))
}
