//! Text as token ids.

use anyhow::{Context, Result, anyhow};
use tokenizers::Tokenizer;

use crate::tensor::files::Checkpoint;
use crate::text;

/// The two samples share no sentence and no picture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sample {
    Main,
    HeldOut,
}

pub(super) fn passage(sample: Sample) -> &'static str {
    match sample {
        Sample::Main => include_str!("main_sample.txt"),
        Sample::HeldOut => include_str!("held_out_sample.txt"),
    }
}

/// A cut in a text can change only the tokens near it, and none this many before it.
const MARGIN: usize = 1024;

/// Encodes as a plain call of transformers' tokenizer does: with its special tokens, and without the
/// truncation or padding that the file may ask for. Returns `None` if there is no `tokenizer.json`.
///
/// Encoding takes 150 bytes of memory for each byte, so it stops somewhere past `needed` tokens.
pub(super) fn encode(
    checkpoint: &Checkpoint,
    passage: &str,
    needed: usize,
) -> Result<Option<Vec<usize>>> {
    let Some(path) = checkpoint.beside("tokenizer.json")? else { return Ok(None) };
    let json = text::read(&path, text::MAX_DATA_BYTES)?;
    let encode = || -> tokenizers::Result<_> {
        let mut tokenizer: Tokenizer = json.parse()?;
        tokenizer.with_padding(None).with_truncation(None)?;
        let enough = needed.saturating_add(MARGIN);
        let mut bytes = enough.saturating_mul(5);
        loop {
            let end = (bytes..passage.len()).find(|&end| passage.is_char_boundary(end));
            let encoding = tokenizer.encode_fast(&passage[..end.unwrap_or(passage.len())], true)?;
            if end.is_none() || encoding.len() >= enough {
                return Ok(encoding);
            }
            bytes *= 2;
        }
    };
    let encoding = encode().map_err(|error| anyhow!(error));
    let encoding = encoding.with_context(|| format!("cannot use {}", path.display()))?;
    Ok(Some(encoding.get_ids().iter().map(|&id| id as usize).collect()))
}
