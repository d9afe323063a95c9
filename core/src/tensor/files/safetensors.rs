//! The safetensors format: a length, a JSON header, then the values.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorView};

use super::element::readable;
use super::stored::{Contents, MAX_HEADER_BYTES, Region, Stored};
use crate::output;
use crate::tensor::Tensor;

/// Reads a number of bytes (the second argument) from an offset (the first).
pub type ReadRange<'a> = dyn FnMut(u64, u64) -> Result<Vec<u8>> + 'a;

pub fn list(file: &File) -> Result<Contents> {
    let length = file.metadata()?.len();
    let ensure_reaches = |end: u64| {
        ensure!(
            end <= length,
            "it is truncated: {length} bytes, where its header calls for {end}; download it again"
        );
        Ok(())
    };
    let (header, data_start) = header(&mut |start, bytes| {
        ensure_reaches(start + bytes)?;
        let mut buffer = vec![0; bytes as usize];
        file.read_exact_at(&mut buffer, start)?;
        Ok(buffer)
    })?;
    ensure_reaches(data_start.saturating_add(header.data_len() as u64))?;

    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let (start, end) = (info.data_offsets.0 as u64, info.data_offsets.1 as u64);
        let region =
            Region { start: data_start + start, bytes: end - start, compressed_entry: None };
        let (element, shape) = (readable(info.dtype), info.shape.clone());
        (name, Stored { element, shape, region, offset: 0, strides: None })
    });
    let metadata = header.metadata().clone().into_iter().flatten().collect();
    Ok(Contents { tensors: tensors.collect(), metadata })
}

/// The name and shape of each tensor.
pub fn shapes(read: &mut ReadRange) -> Result<Vec<(String, Vec<usize>)>> {
    let (header, _) = header(read)?;
    Ok(header.tensors().into_iter().map(|(name, info)| (name, info.shape.clone())).collect())
}

/// Returns the header, and where the values start.
fn header(read: &mut ReadRange) -> Result<(Metadata, u64)> {
    let header_bytes = u64::from_le_bytes(read(0, 8)?.as_slice().try_into()?);
    ensure!(
        header_bytes <= MAX_HEADER_BYTES,
        "its header claims {header_bytes} bytes, over the limit of {} MiB",
        MAX_HEADER_BYTES >> 20
    );
    let header = serde_json::from_slice(&read(8, header_bytes)?);
    Ok((header.context("its safetensors header is damaged")?, 8 + header_bytes))
}

/// Writes the file atomically. A tensor is stored as BF16 if that loses nothing, else as F32.
pub fn write_safetensors(
    path: &Path,
    tensors: &[(String, &Tensor)],
    metadata: &[(&str, &str)],
) -> Result<()> {
    let encoded: Vec<_> = tensors.iter().map(|(_, tensor)| encode(tensor.data())).collect();
    let mut views = Vec::new();
    for ((name, tensor), (dtype, bytes)) in tensors.iter().zip(&encoded) {
        views.push((name, TensorView::new(*dtype, tensor.shape().to_vec(), bytes)?));
    }
    let pairs = metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
    let bytes = safetensors::serialize(views, (!metadata.is_empty()).then(|| pairs.collect()))?;
    output::write_atomically(path, &bytes)
}

fn encode(values: &[f32]) -> (Dtype, Vec<u8>) {
    let low_halves = values.iter().fold(0, |bits, value| bits | value.to_bits() & 0xffff);
    if low_halves == 0 {
        let high_half = |value: &f32| ((value.to_bits() >> 16) as u16).to_le_bytes();
        (Dtype::BF16, values.iter().map(high_half).collect::<Vec<_>>().into_flattened())
    } else {
        (
            Dtype::F32,
            values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened(),
        )
    }
}
