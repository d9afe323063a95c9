//! Tensor files as people really have them: the right values, or the file's name and the cause.

mod checkpoints;
#[path = "../common/mod.rs"]
mod common;
mod hub;
mod models;
mod mutation;
mod pickles;
mod safetensors;
mod torch;

use std::fmt::Debug;
use std::io::Write;
use std::path::{Path, PathBuf};

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::TensorFile;
use serde_json::Value;

/// A file that `make_fixtures.py` wrote with real torch.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/fixtures").join(name)
}

fn tensor(shape: &[usize], values: &[i32]) -> Tensor {
    Tensor::new(shape, values.iter().map(|&value| value as f32).collect()).unwrap()
}

fn open_bytes(bytes: &[u8]) -> anyhow::Result<TensorFile> {
    let mut file = tempfile::Builder::new().prefix("given").tempfile()?;
    file.write_all(bytes)?;
    TensorFile::open(file.path())
}

/// A safetensors file with exactly this header, unpadded.
fn safetensors_bytes(header: &Value, padding: usize, data: &[u8]) -> Vec<u8> {
    let header = format!("{header}{}", " ".repeat(padding));
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// An archive laid out as `torch.save` does, whose storage "0" holds the f32 values 0 to 23.
fn archive_of(pickle: &[u8]) -> Vec<u8> {
    let storage: Vec<u8> = (0..24u8).flat_map(|value| f32::from(value).to_le_bytes()).collect();
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in [("x/data.pkl", pickle), ("x/data/0", &storage)] {
        archive.start_file(name, stored).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[track_caller]
fn assert_refused<T>(result: anyhow::Result<T>, words: &[impl AsRef<str> + Debug]) {
    let Err(error) = result else { panic!("accepted, where {words:?} was expected") };
    let message = format!("{error:#}");
    assert!(words.iter().all(|word| message.contains(word.as_ref())), "{words:?}: {message}");
}
