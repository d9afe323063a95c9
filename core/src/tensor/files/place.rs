//! Where a model's files are: in a folder or on the Hugging Face Hub, and which of them hold weights.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::hub::HubModel;
use super::keys::{self, files_in};
use crate::text::{self, MAX_SETTINGS_BYTES};

pub const CONFIG: &str = "config.json";
/// The names of weights, in the order in which transformers and diffusers look for them.
const STANDARD_NAMES: [&str; 6] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
/// Failing those, the first of these endings that any file has.
const ENDINGS: [&str; 5] = [".safetensors.index.json", ".safetensors", ".pt", ".pth", ".bin"];

pub enum Place {
    /// `file` is the one that the user named, if any.
    Folder {
        folder: PathBuf,
        file: Option<String>,
    },
    Hub(Box<HubModel>),
}

/// A model's configuration, from a JSON file, a folder or the Hub, without its weights.
pub fn model_config(source: &str) -> Result<Value> {
    match Place::of(source)? {
        Place::Folder { file: Some(_), .. } => read_json(source.as_ref(), MAX_SETTINGS_BYTES),
        place => read_json(&place.locate(CONFIG)?, MAX_SETTINGS_BYTES),
    }
}

impl Place {
    /// `source` is a file, a folder, or `owner/name` with an optional `@revision`.
    pub fn of(source: &str) -> Result<Self> {
        let path = Path::new(source);
        if path.is_dir() {
            return Ok(Self::Folder { folder: snapshot_within(path), file: None });
        }
        match path.parent().zip(path.file_name()) {
            Some((folder, name)) if source == "-" || path.symlink_metadata().is_ok() => {
                Ok(Self::Folder {
                    folder: folder.into(),
                    file: Some(name.to_string_lossy().into()),
                })
            }
            _ => Ok(Self::Hub(Box::new(HubModel::open(source)?))),
        }
    }

    /// Returns the file's path, after a download if need be.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match self {
            // A broken link counts as found, so that opening it says what is wrong.
            Self::Folder { folder, .. } => {
                Ok(Some(folder.join(file)).filter(|path| path.symlink_metadata().is_ok()))
            }
            Self::Hub(model) => model.fetch(file),
        }
    }

    /// As `find`, for a file that must be there.
    pub fn locate(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| self.explain_absent(file))
    }

    pub fn explain_absent(&self, what: &str) -> String {
        match self {
            Self::Folder { folder, .. } => format!("{} is missing", folder.join(what).display()),
            Self::Hub(model) => model.explain_absent(what),
        }
    }

    pub fn config(&self) -> Result<Option<Value>> {
        self.find(CONFIG)?.map(|path| read_json(&path, MAX_SETTINGS_BYTES)).transpose()
    }

    /// Returns the index or the files that hold the weights, if any do. None is downloaded.
    pub fn weight_files(&self, source: &str) -> Result<Vec<String>> {
        let mut files = match self {
            Self::Folder { file: Some(file), .. } => return Ok(vec![file.clone()]),
            Self::Folder { folder, .. } => {
                files_in(folder).with_context(|| format!("cannot list {source}"))?
            }
            Self::Hub(model) => model.files(&STANDARD_NAMES)?,
        };
        if let Some(&name) =
            STANDARD_NAMES.iter().find(|&name| files.iter().any(|file| file == name))
        {
            return Ok(vec![name.into()]);
        }
        // macOS leaves a `._NAME` beside each file that it copies.
        files.retain(|file| !file.starts_with('.') && !file.contains('/'));
        files.sort();
        let is_torch_shard = |file: &String| file.contains("-of-");
        for ending in ENDINGS {
            let found: Vec<_> =
                files.iter().filter(|file| file.ends_with(ending)).cloned().collect();
            match found.len() {
                0 => continue,
                1 => {}
                _ if ending.contains("safetensors") || found.iter().all(is_torch_shard) => {}
                _ => bail!("{source} holds several files ({}); name one", keys::first_few(&found)),
            }
            return ensure_complete(source, &found).map(|()| found);
        }
        Ok(Vec::new())
    }

    /// Returns each tensor that an index lists, with its shard.
    pub fn read_index(&self, file: &str) -> Result<Vec<(String, String)>> {
        let path = self.locate(file)?;
        let index = read_json(&path, MAX_SETTINGS_BYTES)?;
        let map = index.get("weight_map").and_then(Value::as_object).with_context(|| {
            format!("{} is not a checkpoint index: it has no weight_map", path.display())
        })?;
        let stays_inside = |file: &&str| {
            Path::new(file)
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let entry = |(name, file): (&String, &Value)| match file.as_str().filter(stays_inside) {
            Some(file) => Ok((name.clone(), file.to_owned())),
            None => {
                bail!("{} puts {name:?} in {file}, which is not a file beside it", path.display())
            }
        };
        map.iter().map(entry).collect()
    }
}

pub fn is_named_as_weights(file: &str) -> bool {
    ENDINGS.iter().any(|ending| file.ends_with(ending))
}

/// Without an index, only names such as `model-00001-of-00003.safetensors` show a missing shard.
fn ensure_complete(source: &str, files: &[String]) -> Result<()> {
    let numbering = files.first().and_then(|file| {
        let (head, tail) = file.rsplit_once("-of-")?;
        let (stem, number) = head.rsplit_once('-')?;
        Some((stem, number.len(), tail, tail.split('.').next()?.parse::<usize>().ok()?))
    });
    if let Some((stem, width, tail, count)) = numbering
        && files.len() < count
    {
        let mut expected = (1..=count).map(|number| format!("{stem}-{number:0width$}-of-{tail}"));
        if let Some(absent) = expected.find(|name| !files.contains(name)) {
            bail!("the shard {absent} is missing from {source}");
        }
    }
    Ok(())
}

/// People also point at a model's folder in the Hub cache, whose files lie two levels down.
fn snapshot_within(folder: &Path) -> PathBuf {
    let commit = fs::read_to_string(folder.join("refs/main"));
    let snapshot = commit.map(|commit| folder.join("snapshots").join(commit.trim()));
    snapshot.ok().filter(|path| path.is_dir()).unwrap_or_else(|| folder.to_owned())
}

pub fn read_json(path: &Path, max_bytes: u64) -> Result<Value> {
    text::python_json(&text::read(path, max_bytes)?)
        .with_context(|| format!("{} is not valid JSON", path.display()))
}
