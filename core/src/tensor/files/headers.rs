//! The names and shapes of a checkpoint's tensors, without their values.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde_json::Value;

use super::file::TensorFile;
use super::place::{Place, is_named_as_weights};
use super::{keys, safetensors};

pub struct Headers {
    /// Sorted by name, with layer 2 before layer 10.
    pub tensors: Vec<(String, Vec<usize>)>,
    pub config: Option<Value>,
}

impl Headers {
    /// Returns `None` if `source` has no checkpoint. No weights are downloaded.
    pub fn read(source: &str) -> Result<Option<Self>> {
        let place = Place::of(source)?;
        // A PyTorch file on the Hub has no header to ask for.
        let has_header = |file: &String| match place {
            Place::Folder { .. } => is_named_as_weights(file),
            Place::Hub(_) => file.contains(".safetensors"),
        };
        let mut shards = BTreeSet::new();
        for file in place.weight_files(source)?.into_iter().filter(has_header) {
            if file.ends_with(".json") {
                shards.extend(place.read_index(&file)?.into_iter().map(|(_, shard)| shard));
            } else {
                shards.insert(file);
            }
        }
        if shards.is_empty() {
            return Ok(None);
        }
        let shapes = shards.par_iter().map(|file| shapes_in(&place, file));
        let shapes = BTreeMap::from_iter(shapes.collect::<Result<Vec<_>>>()?.concat());
        let names = keys::in_natural_order(shapes.keys()).into_iter();
        let tensors = names.map(|name| (name.clone(), shapes[&name].clone())).collect();
        Ok(Some(Self { tensors, config: place.config()? }))
    }
}

fn shapes_in(place: &Place, file: &str) -> Result<Vec<(String, Vec<usize>)>> {
    if let Place::Hub(model) = place
        && let Some(remote) = model.remote(file)?
    {
        return safetensors::shapes(&mut |start, bytes| model.client.range(&remote, start, bytes))
            .with_context(|| format!("cannot read the header of {file}"));
    }
    let file = TensorFile::open(&place.locate(file)?)?;
    file.names().into_iter().map(|name| Ok((name.clone(), file.shape(&name)?))).collect()
}
