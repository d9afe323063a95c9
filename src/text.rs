//! Reading text files as editors and shells really save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::output;

/// The largest sweep, card or config file.
pub const MAX_SETTINGS_BYTES: u64 = 16 << 20;
/// The largest report or JSON Lines file.
pub const MAX_DATA_BYTES: u64 = 2 << 30;

/// Reads UTF-8 or UTF-16, with or without a byte-order mark, with `\n` line ends.
/// The path `-` is standard input.
pub fn read(path: &Path, max_bytes: u64) -> Result<String> {
    read_bytes(path, max_bytes)
        .and_then(decode)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Opens an input, which no output may then replace. The path `-` is standard input.
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        output::reading(Path::new("/dev/stdin"))?;
        return Ok(Box::new(io::stdin()));
    }
    output::reading(path)?;
    Ok(Box::new(File::open(path)?))
}

fn read_bytes(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let too_large = || format!("it is larger than the limit of {} MiB", max_bytes >> 20);
    let source = open(path)?;
    ensure!(path.metadata().map_or(0, |file| file.len()) <= max_bytes, too_large());
    let mut bytes = Vec::new();
    source.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= max_bytes, too_large());
    Ok(bytes)
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    // These formats all start with ASCII, so a zero byte shows UTF-16 that has no mark.
    let text = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
            anyhow!("line {line} is not UTF-8 or UTF-16 text; save the file as UTF-8")
        })?,
    };
    if text.starts_with("version https://git-lfs") {
        bail!("it is a Git LFS pointer, not the file itself; run `git lfs pull`");
    }
    if !text.starts_with('\u{feff}') && !text.contains('\r') {
        return Ok(text);
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    ensure!(rest.is_empty(), "its UTF-16 text is cut short");
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<_, _>>()
        .context("it is not valid UTF-16 text")
}

/// Python's `json` writes `NaN` and `Infinity`, which JSON lacks; they become null.
pub fn python_json(source: &str) -> serde_json::Result<serde_json::Value> {
    serde_json::from_str(source).or_else(|_| serde_json::from_str(&without_python_floats(source)))
}

fn without_python_floats(source: &str) -> String {
    let mut clean = String::with_capacity(source.len());
    let (mut rest, mut in_string, mut is_escaped) = (source, false, false);
    while let Some(character) = rest.chars().next() {
        let mut floats = ["NaN", "Infinity", "-Infinity"].iter();
        if !in_string && let Some(after) = floats.find_map(|float| rest.strip_prefix(float)) {
            clean.push_str("null");
            rest = after;
            continue;
        }
        in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        clean.push(character);
        rest = &rest[character.len_utf8()..];
    }
    clean
}
