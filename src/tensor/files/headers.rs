//! The names and shapes of a checkpoint's tensors, without their values.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde_json::Value;

use super::checkpoint::{
    CONFIG, ENDINGS, STANDARD_NAMES, files_in, read_index, read_json, snapshot_within,
};
use super::hub::HubModel;
use super::{Checkpoint, keys};

pub type NamedShapes = Vec<(String, Vec<usize>)>;

pub struct Headers {
    /// Sorted by name, with layer 2 before layer 10.
    pub tensors: NamedShapes,
    pub config: Option<Value>,
}

impl Headers {
    /// Returns `None` if `source` has no checkpoint. No weights are downloaded.
    pub fn read(source: &str) -> Result<Option<Self>> {
        let path = Path::new(source);
        if source != "-" && path.symlink_metadata().is_err() {
            return Self::on_hub(&HubModel::open(source)?);
        }
        let files = files_in(&snapshot_within(path)).unwrap_or_else(|_| vec![source.into()]);
        if !files.iter().any(|file| ENDINGS.iter().any(|ending| file.ends_with(ending))) {
            return Ok(None);
        }
        let checkpoint = Checkpoint::open(source)?;
        let shape = |name: String| checkpoint.shape(&name).map(|shape| (name, shape));
        let tensors = checkpoint.names().into_iter().map(shape).collect::<Result<_>>()?;
        Ok(Some(Self { tensors, config: checkpoint.config()? }))
    }

    fn on_hub(model: &HubModel) -> Result<Option<Self>> {
        let config = model.fetch(CONFIG)?.map(|path| read_json(&path)).transpose()?;
        let header = |file: &str| {
            model.tensor_shapes(file).with_context(|| format!("cannot read the header of {file}"))
        };
        for name in STANDARD_NAMES.into_iter().filter(|name| name.contains("safetensors")) {
            let shapes = if !name.ends_with(".json") {
                header(name)?
            } else if let Some(index) = model.fetch(name)? {
                let shards: BTreeSet<_> =
                    read_index(&index)?.into_iter().map(|entry| entry.1).collect();
                let shard =
                    |file: &String| header(file)?.with_context(|| model.explain_absent(file));
                Some(shards.par_iter().map(shard).collect::<Result<Vec<_>>>()?.concat())
            } else {
                None
            };
            if let Some(shapes) = shapes.map(BTreeMap::from_iter) {
                let names = keys::in_natural_order(shapes.keys()).into_iter();
                let tensors = names.map(|name| (name.clone(), shapes[&name].clone())).collect();
                return Ok(Some(Self { tensors, config }));
            }
        }
        Ok(None)
    }
}
