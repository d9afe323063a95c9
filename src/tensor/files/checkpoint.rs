//! A model's weights: one file, a folder of shards, or a repository on the Hugging Face Hub.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::hub::HubModel;
use super::{TensorFile, keys};
use crate::names::stable_hash;
use crate::tensor::Tensor;
use crate::{output, text};

pub(super) const CONFIG: &str = "config.json";
/// The names that transformers and diffusers give to weights, in order of preference.
pub(super) const STANDARD_NAMES: [&str; 6] = [
    "model.safetensors.index.json",
    "model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
];
/// Failing those, the first of these endings that any file has.
pub(super) const ENDINGS: [&str; 5] =
    [".safetensors.index.json", ".safetensors", ".pt", ".pth", ".bin"];

/// Shards are opened, and downloaded, only when one of their tensors is asked for.
pub struct Checkpoint {
    source: String,
    place: Place,
    /// The file that holds each tensor.
    shard_of: BTreeMap<String, String>,
    opened: Mutex<BTreeMap<String, Arc<TensorFile>>>,
    /// The tensors that have been asked for, each with the hash of its values once it has been read.
    used: Mutex<BTreeMap<String, Option<u32>>>,
}

enum Place {
    Folder(PathBuf),
    Hub(Box<HubModel>),
}

impl Checkpoint {
    /// `source` is a file, a folder, or `owner/name` with an optional `@revision`.
    pub fn open(source: &str) -> Result<Self> {
        let path = Path::new(source);
        let (place, files) = if path.is_dir() {
            let place = Place::Folder(snapshot_within(path));
            let files = place.weight_files(source)?;
            (place, files)
        } else if let (Ok(_), Some(folder), Some(name)) =
            (path.symlink_metadata(), path.parent(), path.file_name())
        {
            (Place::Folder(folder.to_owned()), vec![name.to_string_lossy().into_owned()])
        } else {
            let place = Place::Hub(Box::new(HubModel::open(source)?));
            let files = place.weight_files(source)?;
            (place, files)
        };
        if let Place::Folder(folder) = &place {
            // The config belongs to the checkpoint, even in a run that has no need of it.
            output::reading(&folder.join(CONFIG))?;
        }
        let (source, shard_of, opened) = (source.to_owned(), BTreeMap::new(), Mutex::default());
        let mut checkpoint = Self { source, place, shard_of, opened, used: Mutex::default() };
        files.iter().try_for_each(|file| checkpoint.add(file))?;
        Ok(checkpoint)
    }

    /// In natural order.
    pub fn names(&self) -> Vec<String> {
        keys::in_natural_order(self.shard_of.keys())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.shard_of.contains_key(name)
    }

    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        let shape = self.holder(name)?.shape(name)?;
        self.used().entry(name.into()).or_default();
        Ok(shape)
    }

    /// An fp8 weight is multiplied by its scales, and quantized integers are refused.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        let tensor = self.holder(name)?.read(name)?;
        if self.used().get(name).is_none_or(Option::is_none) {
            let hash = tensor.checksum();
            self.used().insert(name.into(), Some(hash));
        }
        self.dequantized(name, tensor)
    }

    /// Reads only part of the first dimension.
    pub fn read_rows(&self, name: &str, rows: Range<usize>) -> Result<Tensor> {
        if rows.start == 0 && self.shape(name)?.first() == Some(&rows.end) {
            return self.read(name);
        }
        self.used().entry(name.into()).or_default();
        ensure!(
            self.fp8_scale_of(name).is_none(),
            "{name} is fp8 with scales, which cannot be read by rows; store it in bf16"
        );
        self.dequantized(name, self.holder(name)?.read_rows(name, rows)?)
    }

    /// Finds a file that is stored with the weights, such as the tokenizer.
    pub fn beside(&self, file: &str) -> Result<Option<PathBuf>> {
        self.place.find(file)
    }

    /// The names that a shell-style pattern matches, in natural order. None is an error.
    pub fn matching(&self, pattern: &str) -> Result<Vec<String>> {
        if self.contains(pattern) {
            return Ok(vec![pattern.to_owned()]);
        }
        let glob = glob::Pattern::new(pattern)
            .map_err(|error| anyhow!("{pattern:?} is not a valid pattern: {}", error.msg))?;
        let names = keys::in_natural_order(self.shard_of.keys().filter(|name| glob.matches(name)));
        ensure!(!names.is_empty(), keys::missing(&self.source, pattern, &self.names()));
        Ok(names)
    }

    /// The `config.json` beside the weights, if there is one.
    pub fn config(&self) -> Result<Option<Value>> {
        self.place.find(CONFIG)?.map(|path| read_json(&path)).transpose()
    }

    /// Tells checkpoints apart, however they are split into files. A Hub model is known by its
    /// commit. Files are known by every value of the tensors whose shape or values have been asked
    /// for, or of all tensors before any has.
    pub fn fingerprint(&self) -> String {
        if let Place::Hub(model) = &self.place {
            return model.commit().unwrap_or_default().chars().take(16).collect();
        }
        let mut used = self.used().clone();
        if used.is_empty() {
            used.extend(self.shard_of.keys().map(|name| (name.clone(), None)));
        }
        let scales: Vec<_> = used.keys().filter_map(|name| self.fp8_scale_of(name)).collect();
        used.extend(scales.into_iter().map(|name| (name, None)));
        // A tensor that cannot be read is an error only for those who need its values.
        used.iter().filter(|(_, hash)| hash.is_none()).for_each(|(name, _)| drop(self.hash(name)));
        let describe = |(name, hash): (String, _)| (self.shape(&name).ok(), name, hash);
        let hashed = self.used().clone();
        let tensors: Vec<_> = hashed.into_iter().map(describe).collect();
        format!("{:016x}", stable_hash(&serde_json::json!(tensors).to_string()))
    }

    /// Records the hash of the stored values, without holding a large tensor whole.
    fn hash(&self, name: &str) -> Result<()> {
        const SLAB_ROWS: usize = 4096;
        let Some(&rows) = self.shape(name)?.first() else { return self.read(name).map(drop) };
        let mut hasher = crc32fast::Hasher::new();
        for start in (0..rows).step_by(SLAB_ROWS) {
            let slab = self.holder(name)?.read_rows(name, start..rows.min(start + SLAB_ROWS))?;
            hasher.update(bytemuck::cast_slice(slab.data()));
        }
        self.used().insert(name.into(), Some(hasher.finalize()));
        Ok(())
    }

    fn used(&self) -> MutexGuard<'_, BTreeMap<String, Option<u32>>> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in the tensors of a file, or those that an index lists.
    fn add(&mut self, file: &str) -> Result<()> {
        let entries = if file.ends_with(".json") {
            read_index(&self.locate(file)?)?
        } else {
            self.shard(file)?.names().into_iter().map(|name| (name, file.to_owned())).collect()
        };
        for (name, shard) in entries {
            if let Some(other) = self.shard_of.get(&name) {
                let source = &self.source;
                bail!("{source} holds {name:?} in both {other} and {shard}; name one file");
            }
            self.shard_of.insert(name, shard);
        }
        Ok(())
    }

    pub(super) fn holder(&self, name: &str) -> Result<Arc<TensorFile>> {
        let file = self.shard_of.get(name);
        let file = file.ok_or_else(|| anyhow!(keys::missing(&self.source, name, &self.names())))?;
        self.shard(file).with_context(|| format!("cannot load {name:?}"))
    }

    fn shard(&self, file: &str) -> Result<Arc<TensorFile>> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shard) = opened.get(file) {
            return Ok(shard.clone());
        }
        let shard = Arc::new(TensorFile::open(&self.locate(file)?)?);
        opened.insert(file.to_owned(), shard.clone());
        Ok(shard)
    }

    fn locate(&self, file: &str) -> Result<PathBuf> {
        self.place.find(file)?.with_context(|| match &self.place {
            Place::Folder(folder) => {
                format!("the shard {} is missing", folder.join(file).display())
            }
            Place::Hub(model) => model.explain_absent(&format!("the shard {file}")),
        })
    }
}

/// A model's configuration, from a JSON file, a folder or the Hub, without its weights.
pub fn model_config(source: &str) -> Result<Value> {
    let path = Path::new(source);
    if path.is_dir() {
        return read_json(&snapshot_within(path).join(CONFIG));
    }
    if source == "-" || path.symlink_metadata().is_ok() {
        return read_json(path);
    }
    let model = HubModel::open(source)?;
    read_json(&model.fetch(CONFIG)?.with_context(|| model.explain_absent(CONFIG))?)
}

impl Place {
    fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match self {
            // A broken link counts as found, so that opening it says what is wrong.
            Self::Folder(folder) => {
                Ok(Some(folder.join(file)).filter(|path| path.symlink_metadata().is_ok()))
            }
            Self::Hub(model) => model.fetch(file),
        }
    }

    fn weight_files(&self, source: &str) -> Result<Vec<String>> {
        for name in STANDARD_NAMES {
            if self.find(name)?.is_some() {
                return Ok(vec![name.to_owned()]);
            }
        }
        let mut files = match self {
            Self::Folder(folder) => {
                files_in(folder).with_context(|| format!("cannot list {source}"))?
            }
            Self::Hub(model) => model.files(),
        };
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
        bail!(match self {
            Self::Folder(_) => format!("{source} holds no safetensors or PyTorch file"),
            Self::Hub(model) => model.explain_absent("a safetensors or PyTorch checkpoint"),
        })
    }
}

pub(super) fn files_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let names = fs::read_dir(folder)?;
    names.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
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
pub(super) fn snapshot_within(folder: &Path) -> PathBuf {
    let commit = fs::read_to_string(folder.join("refs/main"));
    let snapshot = commit.map(|commit| folder.join("snapshots").join(commit.trim()));
    snapshot.ok().filter(|path| path.is_dir()).unwrap_or_else(|| folder.to_owned())
}

pub(super) fn read_json(path: &Path) -> Result<Value> {
    text::python_json(&text::read(path, text::MAX_SETTINGS_BYTES)?)
        .with_context(|| format!("{} is not valid JSON", path.display()))
}

pub(super) fn read_index(path: &Path) -> Result<Vec<(String, String)>> {
    let index = read_json(path)?;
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
        None => bail!("{} puts {name:?} in {file}, which is not a file beside it", path.display()),
    };
    map.iter().map(entry).collect()
}
