//! A folder of taps: a `.pt` or safetensors file for each, or files that hold many by name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use crate::models::dit::MAX_TOKENS;
use crate::tensor::Tensor;
use crate::tensor::files::{TensorFile, ensure_finite};

const EXTENSIONS: [&str; 3] = ["pt", "pth", "safetensors"];

#[derive(Default)]
pub struct TapFolder {
    path: PathBuf,
    /// The file that holds each tap.
    files: BTreeMap<String, PathBuf>,
    /// Why files that are not named after a tap could not be searched.
    unreadable: Vec<String>,
    /// A checksum of each tap that has been read.
    checksums: Mutex<BTreeMap<String, u32>>,
}

impl TapFolder {
    /// Takes the folder, its parent if it is named `tensors`, or one file of many taps.
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read the taps in {}", path.display());
        let mut folder = Self { path: path.into(), ..Self::default() };
        if path.metadata().with_context(cannot_read)?.is_file() {
            folder.add_contents(path)?;
            return Ok(folder);
        }
        let mut paths = Vec::new();
        for place in [path.to_owned(), path.join("tensors")].iter().filter(|place| place.is_dir()) {
            for entry in place.read_dir().with_context(cannot_read)? {
                paths.push(entry.with_context(cannot_read)?.path());
            }
        }
        paths.retain(|path| {
            EXTENSIONS
                .iter()
                .any(|kind| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(kind)))
        });
        paths.sort();
        for file in paths {
            let stem = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if is_tap_name(&stem) {
                folder.files.insert(stem, file);
            } else if let Err(error) = folder.add_contents(&file) {
                folder.unreadable.push(format!("{error:#}"));
            }
        }
        ensure!(
            !folder.files.is_empty(),
            "{} holds no taps, such as step0_dit_block_00_out.pt{}",
            path.display(),
            folder.unsearched()
        );
        Ok(folder)
    }

    fn add_contents(&mut self, path: &Path) -> Result<()> {
        for name in TensorFile::open(path)?.names() {
            if is_tap_name(&name) {
                self.files.entry(name).or_insert_with(|| path.into());
            }
        }
        Ok(())
    }

    fn unsearched(&self) -> String {
        self.unreadable.iter().take(3).map(|reason| format!("; {reason}")).collect()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn contains(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    /// Names a tap and its file for an error message.
    pub fn describe(&self, name: &str) -> String {
        format!("the tap {name} in {}", self.files.get(name).unwrap_or(&self.path).display())
    }

    /// Reads a tap as a finite `[rows, cols]` matrix; any number of rows if `rows` is `None`.
    pub fn read(&self, name: &str, rows: Option<usize>, cols: usize) -> Result<Tensor> {
        let Some(path) = self.files.get(name) else {
            bail!(
                "{} has no tap {name} (.pt or .safetensors){}",
                self.path.display(),
                self.unsearched()
            );
        };
        let file = TensorFile::open(path)?;
        let key = match file.names().as_slice() {
            [only] => only.clone(),
            _ => name.into(),
        };
        let shape = file.shape(&key)?;
        // Leading dimensions of 1, such as the batch's, may be there or not.
        let mut sizes = shape.iter().rev().copied().chain([1, 1]);
        let [found_cols, found_rows] = [sizes.next(), sizes.next()].map(Option::unwrap_or_default);
        ensure!(
            found_cols == cols
                && rows.is_none_or(|rows| rows == found_rows)
                && sizes.all(|size| size == 1),
            "{} has shape {shape:?}; expected [1, {}, {cols}]",
            self.describe(name),
            rows.map_or("rows".into(), |rows| rows.to_string())
        );
        ensure!(
            (1..=MAX_TOKENS).contains(&found_rows),
            "{} has {found_rows} rows; it must have from 1 to {MAX_TOKENS}",
            self.describe(name)
        );
        let tensor = file.read(&key)?;
        ensure_finite(&tensor, self.describe(name))?;
        let checksum = tensor.checksum();
        self.checksums.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), checksum);
        tensor.reshape([found_rows, cols])
    }

    /// Describes every tap that has been read, so that a change in any of them shows.
    pub(super) fn contents_read(&self) -> String {
        format!("{:?}", self.checksums.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn read_if_present(&self, name: &str, rows: usize, cols: usize) -> Result<Option<Tensor>> {
        self.contains(name).then(|| self.read(name, Some(rows), cols)).transpose()
    }

    /// Reads a mask that was saved as booleans, or as zeros and ones of any type.
    pub fn read_mask(&self, name: &str, tokens: usize) -> Result<Vec<bool>> {
        let mask = self.read(name, Some(1), tokens)?;
        if let Some(value) = mask.data().iter().find(|&&value| value != 0.0 && value != 1.0) {
            bail!("{} holds {value}; a mask must hold only 0 and 1", self.describe(name));
        }
        Ok(mask.data().iter().map(|&value| value == 1.0).collect())
    }
}

fn is_tap_name(name: &str) -> bool {
    let after_step =
        name.strip_prefix("step").map(|rest| rest.trim_start_matches(char::is_numeric));
    after_step.unwrap_or(name).trim_start_matches('_').starts_with("dit_")
        && (after_step.is_some() || name.starts_with("dit_in_"))
}
