//! Tells one build of ttnn from another. Its version cannot: pip's survives a rebuild.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use elf::ElfStream;
use elf::endian::AnyEndian;
use elf::note::Note;

/// The build ids of ttnn's libraries in this process, joined by `+`. A rebuild may change only one.
pub fn of_loaded_ttnn() -> Option<String> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let libraries: BTreeMap<&str, &str> = paths
        .filter_map(|path| Some((path.rsplit('/').next()?, path)))
        .filter(|(name, _)| name.starts_with("_ttnn") || name.starts_with("libtt_metal."))
        .collect();
    // Some linkers write no id unless asked to.
    let changed_at = |path| Some(fs::metadata(path).ok()?.mtime().to_string());
    let ids = libraries.into_values().filter_map(|path| of_file(path).or_else(|| changed_at(path)));
    ids.reduce(|ids, id| format!("{ids}+{id}"))
}

fn of_file(path: &str) -> Option<String> {
    let mut library = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    let section = *library.section_header_by_name(".note.gnu.build-id").ok()??;
    let Note::GnuBuildId(id) = library.section_data_as_notes(&section).ok()?.next()? else {
        return None;
    };
    Some(id.0.iter().map(|byte| format!("{byte:02x}")).collect())
}
