//! Listing and ordering names, and helping with one that is not there.

use std::fmt::Display;
use std::path::Path;

pub fn files_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let names = std::fs::read_dir(folder)?;
    names.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Sorted with runs of digits as numbers, so that layer 2 comes before layer 10.
pub fn in_natural_order<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut names: Vec<String> = names.into_iter().cloned().collect();
    names.sort_by_cached_key(|name| {
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        let mut key = Vec::with_capacity(2 * name.len());
        for run in runs {
            if run[0].is_ascii_digit() {
                key.extend([b'0', run.len().min(255) as u8]);
            }
            key.extend(run);
        }
        key
    });
    names
}

pub fn first_few(names: &[String]) -> String {
    const SHOWN: usize = 3;
    let quoted: Vec<String> = names.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    quoted.join(", ") + if names.len() > SHOWN { ", ..." } else { "" }
}

/// The message for a name or pattern that finds nothing, with the names most like it.
pub fn missing(source: impl Display, wanted: &str, names: &[String]) -> String {
    if names.is_empty() {
        return format!("{source} has no tensor {wanted:?}; it holds none at all");
    }
    let mut nearest = names.to_vec();
    nearest.sort_by_cached_key(|name| {
        let same = |(a, b): &(u8, u8)| a.eq_ignore_ascii_case(b);
        let prefix = name.bytes().zip(wanted.bytes()).take_while(same).count();
        let suffix = name.bytes().rev().zip(wanted.bytes().rev()).take_while(same).count();
        std::cmp::Reverse(prefix + suffix)
    });
    let (count, nearest) = (names.len(), first_few(&nearest));
    format!("{source} has no tensor {wanted:?}; the nearest of its {count}: {nearest}")
}
