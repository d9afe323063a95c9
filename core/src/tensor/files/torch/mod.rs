//! Files written by `torch.save`: a pickle that describes tensors, and their storages' bytes.

mod objects;
mod pickle;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use zip::{CompressionMethod, ZipArchive};

use self::objects::{Objects, Pickled, ViewOfStorage};
use super::stored::{Contents, MAX_HEADER_BYTES, Region, Stored};

/// The zip archive that PyTorch has written since 1.6.
pub fn list_archive(file: &File) -> Result<Contents> {
    let length = file.metadata()?.len();
    let mut archive = ZipArchive::new(BufReader::new(file))
        .context("it starts like a PyTorch file, but is truncated or damaged")?;
    let folder = archive
        .file_names()
        .filter_map(|name| name.strip_suffix("data.pkl"))
        .find(|folder| folder.matches('/').count() <= 1)
        .context("it is a zip archive, but not one written by torch.save")?
        .to_owned();
    ensure!(
        archive.index_for_name(&format!("{folder}constants.pkl")).is_none(),
        "it is a TorchScript program; save the model's state_dict instead"
    );
    if let Ok(entry) = archive.by_name(&format!("{folder}byteorder")) {
        let mut order = Vec::new();
        entry.take(3).read_to_end(&mut order)?;
        ensure!(order != b"big", "it was written by a big-endian machine");
    }
    let (objects, root) = load(BufReader::new(archive.by_name(&format!("{folder}data.pkl"))?))?;
    contents(&objects, root, |key| {
        let index = archive.index_for_name(&format!("{folder}data/{key}"))?;
        let entry = archive.by_index_raw(index).ok()?;
        let (start, bytes) = (entry.data_start(), entry.size());
        let compressed_entry = (entry.compression() != CompressionMethod::Stored).then_some(index);
        let is_whole = compressed_entry.is_some() || start.checked_add(bytes)? <= length;
        is_whole.then_some(Region { start, bytes, compressed_entry })
    })
}

/// The older format: five pickles in a row, then each storage's length and bytes.
pub fn list_legacy(mut file: &File) -> Result<Contents> {
    const MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];
    let mut start = [0; 32];
    let start_length = file.read_at(&mut start, 0)?;
    file.rewind()?;
    let mut reader = BufReader::new(file);
    // Loaded before the check, so that a pickle that asks for code is refused by name.
    load(&mut reader)?;
    ensure!(
        start[..start_length].windows(MAGIC.len()).any(|window| window == MAGIC),
        "it is a plain pickle, not a file written by torch.save"
    );
    let (_format_version, _writer) = (load(&mut reader)?, load(&mut reader)?);
    let (objects, root) = load(&mut reader)?;
    let (key_objects, key_list) = load(&mut reader)?;

    let element_sizes = objects.storage_element_sizes();
    let length = file.metadata()?.len();
    let mut position = reader.stream_position()?;
    let mut regions = HashMap::new();
    for &key in key_objects.items(key_list)? {
        let key = key_objects.text(key)?;
        let size = element_sizes.get(key).context("it lists a storage that no tensor uses")?;
        let mut count = [0; 8];
        file.read_exact_at(&mut count, position).context("it is truncated")?;
        let (start, bytes) = (position + 8, u64::from_le_bytes(count).saturating_mul(*size as u64));
        position = start.saturating_add(bytes);
        ensure!(position <= length, "it is truncated: {length} bytes of at least {position}");
        regions.insert(key, Region { start, bytes, compressed_entry: None });
    }
    contents(&objects, root, |key| regions.get(key).copied())
}

fn load(reader: impl Read) -> Result<(Objects, objects::Id)> {
    pickle::load(reader.take(MAX_HEADER_BYTES))
}

fn contents(
    objects: &Objects,
    root: objects::Id,
    mut region_of: impl FnMut(&str) -> Option<Region>,
) -> Result<Contents> {
    let mut contents = Contents::default();
    for (name, view) in objects.named_tensors(root)? {
        let ViewOfStorage { storage, element, offset, shape, strides } = view.clone();
        let Pickled::Storage { key, .. } = objects[storage] else { continue };
        let region = region_of(objects.text(key)?)
            .with_context(|| format!("the data of {name:?} is missing; the file is damaged"))?;
        let element = element.map_err(str::to_owned);
        let stored = Stored { element, shape, region, offset, strides: Some(strides) };
        ensure!(!contents.tensors.contains_key(&name), "it holds two tensors named {name:?}");
        contents.tensors.insert(name, stored);
    }
    Ok(contents)
}
