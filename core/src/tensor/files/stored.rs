//! Where a tensor lies in a file, and how to read it from there.
//!
//! Reads go through a small buffer, not a memory map: a checkpoint never stays resident, and a
//! file that shrinks meanwhile is an error rather than a SIGBUS.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use safetensors::Dtype;

use super::element::{bytes, decode};
use crate::tensor::Tensor;

/// The most values in one tensor, which then takes 4 GiB.
pub const MAX_ELEMENTS: usize = 1 << 30;
pub const MAX_RANK: usize = 16;
/// The largest table of contents: a safetensors header or a pickle.
pub const MAX_HEADER_BYTES: u64 = 100 << 20;

/// Values converted at a time; their bytes stay in the L2 cache.
const CHUNK: usize = 1 << 15;

/// What a file holds, without the values.
#[derive(Debug, Default)]
pub struct Contents {
    pub tensors: BTreeMap<String, Stored>,
    pub metadata: BTreeMap<String, String>,
}

/// A run of bytes that one or more tensors look into.
#[derive(Debug, Clone, Copy)]
pub struct Region {
    /// Its offset in the file.
    pub start: u64,
    pub bytes: u64,
    /// Its index in the archive, if someone zipped a `.pt` file again with compression.
    pub compressed_entry: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Stored {
    /// The type, or the name of one that cannot be read. The file's other tensors still can.
    pub element: Result<Dtype, String>,
    pub shape: Vec<usize>,
    pub region: Region,
    /// The first value's position in the region, in elements.
    pub offset: usize,
    /// In elements. `None` is row-major.
    pub strides: Option<Vec<usize>>,
}

impl Stored {
    pub fn read(&self, file: &File) -> Result<Tensor> {
        let element = self.element.clone().map_err(|name| {
            anyhow!("its dtype {name} is not supported; save it as F32, F16 or BF16")
        })?;
        let shape = &self.shape;
        ensure!(shape.len() <= MAX_RANK, "it has more than the limit of {MAX_RANK} dimensions");
        let count = shape
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size.max(1)))
            .filter(|&count| count <= MAX_ELEMENTS)
            .with_context(|| {
                format!("shape {shape:?} is over the limit of {MAX_ELEMENTS} values")
            })?;
        if shape.contains(&0) {
            return Tensor::new(shape.clone(), Vec::new());
        }
        let data = match self.strides.as_deref().filter(|strides| !is_row_major(shape, strides)) {
            None => self.read_run(file, element, count)?,
            Some(strides) => {
                let span = span(shape, strides).filter(|&span| span <= MAX_ELEMENTS);
                let span = span.with_context(|| {
                    format!("its strides reach over the limit of {MAX_ELEMENTS} values")
                })?;
                Tensor::from_strided(&self.read_run(file, element, span)?, shape, strides)
                    .into_data()
            }
        };
        Tensor::new(shape.clone(), data)
    }

    /// Narrows the first dimension to `rows`.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        let (mut part, shape) = (self.clone(), &self.shape);
        let fits = shape.first().is_some_and(|&size| rows.start <= rows.end && rows.end <= size);
        ensure!(fits, "rows {rows:?} are outside its shape {shape:?}");
        let row_major = shape[1..].iter().fold(1usize, |size, &side| size.saturating_mul(side));
        let stride = self.strides.as_ref().and_then(|strides| strides.first().copied());
        part.offset =
            self.offset.saturating_add(rows.start.saturating_mul(stride.unwrap_or(row_major)));
        part.shape[0] = rows.len();
        Ok(part)
    }

    /// Reads `count` consecutive values, from the first.
    fn read_run(&self, file: &File, element: Dtype, count: usize) -> Result<Vec<f32>> {
        let size = bytes(element);
        let end = self.offset.checked_add(count).and_then(|end| end.checked_mul(size));
        ensure!(
            end.is_some_and(|end| end as u64 <= self.region.bytes),
            "it reaches past the end of its {} bytes of storage; the file is damaged",
            self.region.bytes
        );
        let skipped = (self.offset * size) as u64;
        if let Some(index) = self.region.compressed_entry {
            return inflate(file, index, skipped, element, count);
        }
        let fault = OnceLock::new();
        let values = Tensor::from_chunks([count], CHUNK, |index, chunk| {
            let mut buffer = vec![0; chunk.len() * size];
            let start = self.region.start + skipped + (index * CHUNK * size) as u64;
            match file.read_exact_at(&mut buffer, start) {
                Ok(()) => decode(element, &buffer, chunk),
                Err(error) => drop(fault.set(error)),
            }
        });
        let values = fault.into_inner().map_or(Ok(values.into_data()), Err);
        values.context("the file has become shorter or unreadable")
    }
}

fn inflate(
    file: &File,
    index: usize,
    skipped: u64,
    element: Dtype,
    count: usize,
) -> Result<Vec<f32>> {
    // The archive moves the file's cursor, which all threads share.
    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = CURSOR.lock();
    let mut archive = zip::ZipArchive::new(file)?;
    let mut entry = archive.by_index(index)?;
    io::copy(&mut entry.by_ref().take(skipped), &mut io::sink())?;
    // Grown as bytes arrive, since an entry can claim any size.
    let (mut values, mut buffer) = (Vec::new(), Vec::new());
    while values.len() < count {
        let done = values.len();
        values.resize(count.min(done + CHUNK), 0.0);
        buffer.resize((values.len() - done) * bytes(element), 0);
        entry.read_exact(&mut buffer).context("its compressed data is damaged")?;
        decode(element, &buffer, &mut values[done..]);
    }
    Ok(values)
}

fn is_row_major(shape: &[usize], strides: &[usize]) -> bool {
    let mut expected = 1;
    shape.iter().zip(strides).rev().all(|(&size, &stride)| {
        let matches = size == 1 || stride == expected;
        expected *= size;
        matches
    })
}

/// How many stored values lie from a view's first to its last.
fn span(shape: &[usize], strides: &[usize]) -> Option<usize> {
    let mut axes = shape.iter().zip(strides);
    axes.try_fold(1usize, |span, (&size, &stride)| {
        span.checked_add((size - 1).checked_mul(stride)?)
    })
}
