//! Tells one build of ttnn from another. Its version cannot: pip's survives a rebuild.

use std::collections::BTreeMap;
use std::fs::{self};
use std::os::unix::fs::MetadataExt;

/// The modification times of ttnn's libraries in this process, joined by `+`. A rebuild may change only one.
pub fn of_loaded_ttnn() -> Option<String> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let libraries: BTreeMap<&str, &str> = paths
        .filter_map(|path| Some((path.rsplit('/').next()?, path)))
        .filter(|(name, _)| name.starts_with("_ttnn") || name.starts_with("libtt_metal."))
        .collect();
    let changed_at = |path| Some(fs::metadata(path).ok()?.mtime().to_string());
    let ids = libraries.into_values().filter_map(changed_at);
    ids.reduce(|ids, id| format!("{ids}+{id}"))
}
