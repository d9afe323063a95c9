//! One file of tensors, recognised by its content and not by its name.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ::safetensors::Dtype;
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::stored::{Contents, Stored};
use super::{keys, safetensors, torch};
use crate::tensor::Tensor;
use crate::text::{GIT_LFS_MARK, GIT_LFS_POINTER};

/// A safetensors or PyTorch file. Opening it reads only its table of contents.
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    file: File,
    contents: Contents,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = open_regular(path)?;
            anyhow::Ok(Self { path: path.to_owned(), contents: list(&file)?, file })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// In natural order. The keys of nested dicts and lists are joined with dots.
    pub fn names(&self) -> Vec<String> {
        keys::in_natural_order(self.contents.tensors.keys())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.contents.tensors.contains_key(name)
    }

    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        Ok(self.stored(name)?.shape.clone())
    }

    /// Every type is read as f32; true is 1.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        let tensor = self.stored(name)?.read(&self.file);
        tensor.with_context(|| format!("cannot read {name:?} from {}", self.path.display()))
    }

    /// The type that a tensor is stored in, if it can be read.
    pub(super) fn element(&self, name: &str) -> Result<Dtype> {
        let element = self.stored(name)?.element.clone();
        element.map_err(|dtype| anyhow!("the dtype {dtype} of {name:?} is not supported"))
    }

    pub(super) fn read_rows(&self, name: &str, rows: Range<usize>) -> Result<Tensor> {
        let tensor = self.stored(name)?.rows(rows).and_then(|part| part.read(&self.file));
        tensor.with_context(|| format!("cannot read {name:?} from {}", self.path.display()))
    }

    /// A string from a safetensors header.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.contents.metadata.get(key).map(String::as_str)
    }

    fn stored(&self, name: &str) -> Result<&Stored> {
        let found = self.contents.tensors.get(name);
        found.ok_or_else(|| anyhow!(keys::missing(self.path.display(), name, &self.names())))
    }
}

/// Looks before opening, because opening a named pipe waits for a writer.
fn open_regular(path: &Path) -> Result<File> {
    if !path.exists()
        && let Ok(target) = fs::read_link(path)
    {
        bail!("it is a link to {}, which is missing", target.display());
    }
    let kind = fs::metadata(path)?;
    ensure!(!kind.is_dir(), "it is a folder, not a file");
    ensure!(kind.is_file(), "it is not a regular file");
    crate::output::reading(path)?;
    Ok(File::open(path)?)
}

fn list(file: &File) -> Result<Contents> {
    let mut start = [0; 32];
    let length = file.read_at(&mut start, 0)?;
    match &start[..length] {
        [] => bail!("it is empty"),
        // First, since a header's length can begin with any of the marks below.
        [_, _, _, _, _, 0, 0, 0, b'{', ..] => safetensors::list(file),
        [b'P', b'K', 3, 4, ..] => torch::list_archive(file),
        [0x80, 2..=5, ..] if length > 8 && start[4..8] != [0; 4] => torch::list_legacy(file),
        text if text.starts_with(GIT_LFS_MARK.as_bytes()) => bail!(GIT_LFS_POINTER),
        _ if length <= 8 => bail!("it is truncated: only {length} bytes"),
        [_, _, _, _, 0, 0, 0, 0, ..] => safetensors::list(file),
        other => bail!("it is {}not a safetensors or PyTorch file", describe(other)),
    }
}

fn describe(start: &[u8]) -> &'static str {
    match start.trim_ascii_start() {
        [b'<', ..] => "a web page, perhaps from a failed download, ",
        [b'{' | b'[', ..] => "JSON text, ",
        [0x1f, 0x8b, ..] => "gzip data, ",
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "a NumPy array, ",
        [b'G', b'G', b'U', b'F', ..] => "a GGUF model, ",
        _ => "",
    }
}
