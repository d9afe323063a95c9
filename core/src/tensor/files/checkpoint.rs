//! A model's weights: one file, a folder of shards, or a repository on the Hugging Face Hub.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::file::TensorFile;
use super::keys;
use super::place::{CONFIG, Place, read_json};
use crate::names::stable_hash;
use crate::output;
use crate::tensor::Tensor;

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

impl Checkpoint {
    /// `source` is a file, a folder, or `owner/name` with an optional `@revision`. A `config.json`
    /// stands for its folder.
    pub fn open(source: &str) -> Result<Self> {
        let folder = source.strip_suffix(CONFIG).filter(|own| own.is_empty() || own.ends_with('/'));
        let source = &folder.map_or(source.into(), |folder| format!("{folder}."));
        let place = Place::of(source)?;
        let files = place.weight_files(source)?;
        ensure!(
            !files.is_empty(),
            match &place {
                Place::Folder { .. } => format!("{source} holds no safetensors or PyTorch file"),
                Place::Hub(model) => model.explain_absent("a safetensors or PyTorch checkpoint"),
            }
        );
        if let Place::Folder { folder, .. } = &place {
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

    /// Reads a JSON file that is stored with the weights, if it is there.
    pub fn json_beside(&self, file: &str, max_bytes: u64) -> Result<Option<Value>> {
        self.beside(file)?.map(|path| read_json(&path, max_bytes)).transpose()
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
        self.place.config()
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
            self.place.read_index(file)?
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
        let shard = Arc::new(TensorFile::open(&self.place.locate(file)?)?);
        opened.insert(file.to_owned(), shard.clone());
        Ok(shard)
    }
}
