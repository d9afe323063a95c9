//! What the watcher asks. A message is two sizes, then JSON, then the bytes of any values.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::call::{DeviceTensor, WatchedCall};
use crate::record::SourceLine;
use crate::tensor::Tensor;

/// ttnn's own number for a buffer, which it never uses again.
pub type BufferId = u64;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Started {
        ttnn_version: Option<String>,
    },
    /// A call that has not been seen, which later messages name by its number.
    Resolve {
        number: u64,
        call: Box<WatchedCall>,
        forgotten: Vec<u64>,
    },
    /// On a card, the values are the results that the card gave.
    Compute(Occurrence),
    /// The values are the first results by the golden function, and then their references.
    StandIn(Occurrence),
    /// The golden function needs an input.
    Fetch {
        buffer: BufferId,
        tensor: DeviceTensor,
        reference: bool,
    },
    /// The values are those that ttnn sent, and then any that it rounded them from.
    Write(HostTransfer),
    /// On a card, the values are those that the card gave.
    Read(HostTransfer),
    /// The program looks at the padding of a host tensor that was read without it.
    ReadLostPadding {
        place: SourceLine,
        name: String,
    },
    Replayed {
        place: SourceLine,
        freed: Vec<BufferId>,
        overwritten: Vec<BufferId>,
    },
    Stop {
        place: SourceLine,
        name: String,
        reason: String,
    },
}

/// One run of a resolved call.
#[derive(Deserialize)]
pub struct Occurrence {
    pub number: u64,
    pub place: SourceLine,
    pub inputs: Vec<BufferId>,
    pub results: Vec<BufferId>,
    #[serde(default)]
    pub freed: Vec<BufferId>,
    /// The program has gone on, and wants no answer.
    #[serde(default)]
    pub unawaited: bool,
    /// This says why the golden function stood in.
    #[serde(default)]
    pub reason: String,
}

#[derive(Deserialize)]
pub struct HostTransfer {
    pub place: SourceLine,
    pub name: String,
    pub buffer: BufferId,
    pub tensor: DeviceTensor,
    /// Without this, the values come in their dtype already.
    pub converter: Option<Converter>,
    /// This number fills the tiles past the last row and column. It may be infinite, so it is text.
    /// A write has none if the padding is not known.
    pub padding: Option<String>,
    /// A read wants the whole tiles.
    #[serde(default)]
    pub with_padding: bool,
    #[serde(default)]
    pub freed: Vec<BufferId>,
}

/// What rounds an upload's values to their dtype.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Converter {
    Host,
    Device,
}

#[derive(Default, Serialize)]
pub struct WatcherAnswer {
    /// This says why the values could not be computed.
    pub inexact: Option<String>,
    /// This says why the program must end.
    pub stop: Option<String>,
    /// The program need not wait when it makes this call again.
    pub cannot_fail: bool,
    /// The padding of the tensor that was read may hold something other than zeros.
    pub has_padding: bool,
    #[serde(skip)]
    pub values: Vec<f32>,
}

impl WatcherAnswer {
    pub fn inexact(why: impl Into<String>) -> Self {
        Self { inexact: Some(why.into()), ..Self::default() }
    }

    pub fn stopping(why: String) -> Self {
        Self { stop: Some(why), ..Self::default() }
    }
}

/// The values that follow a question, which are read one tensor at a time.
pub struct Payload<'a>(std::io::Take<&'a mut dyn Read>);

impl Payload<'_> {
    pub fn values_left(&self) -> usize {
        self.0.limit() as usize / size_of::<f32>()
    }

    pub fn next(&mut self, tensor: &DeviceTensor) -> Result<Tensor> {
        let mut values = Tensor::zeros(tensor.held_shape());
        let bytes = bytemuck::cast_slice_mut(values.data_mut());
        self.0.read_exact(bytes).context("the watcher sent too few values")?;
        Ok(values)
    }

    pub fn next_if_any(&mut self, tensor: &DeviceTensor) -> Result<Option<Tensor>> {
        (self.values_left() > 0).then(|| self.next(tensor)).transpose()
    }

    /// Passes over what was not wanted, and says whether it all came.
    pub fn finish(mut self) -> bool {
        std::io::copy(&mut self.0, &mut std::io::sink()).is_ok() && self.0.limit() == 0
    }
}

/// Returns `None` once the program has gone.
pub fn receive(stream: &mut dyn Read) -> Option<(serde_json::Result<Question>, Payload<'_>)> {
    let mut sizes = [0u64; 2];
    stream.read_exact(bytemuck::cast_slice_mut(&mut sizes)).ok()?;
    let mut text = Vec::new();
    stream.take(sizes[0]).read_to_end(&mut text).ok().filter(|&read| read as u64 == sizes[0])?;
    Some((serde_json::from_slice(&text), Payload(stream.take(sizes[1]))))
}

pub fn send(stream: &mut dyn Write, answer: &WatcherAnswer) -> std::io::Result<()> {
    let (text, values) = (serde_json::to_vec(answer)?, bytemuck::cast_slice(&answer.values));
    let sizes = [text.len() as u64, values.len() as u64];
    stream.write_all(&[bytemuck::cast_slice(&sizes), &text[..]].concat())?;
    stream.write_all(values)
}
