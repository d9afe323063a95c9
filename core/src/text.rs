//! Reading text files as editors and shells really save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::{Captures, Regex};

use crate::output;

/// The largest sweep, card or config file.
pub const MAX_SETTINGS_BYTES: u64 = 16 << 20;
/// The largest report or JSON Lines file.
pub const MAX_DATA_BYTES: u64 = 2 << 30;
/// What a clone holds in place of a large file starts with this.
pub const GIT_LFS_MARK: &str = "version https://git-lfs";
pub const GIT_LFS_POINTER: &str =
    "it is a Git LFS pointer, not the file itself; run `git lfs pull`";

/// Reads UTF-8, or UTF-16 that starts with a byte-order mark, and gives it `\n` line ends.
/// The path `-` is standard input.
pub fn read(path: &Path, max_bytes: u64) -> Result<String> {
    read_text(path, max_bytes).with_context(|| format!("cannot read {}", path.display()))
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

fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let too_large = || format!("it is larger than the limit of {} MiB", max_bytes >> 20);
    let mut source = open(path)?.take(max_bytes + 1);
    ensure!(path.metadata().map_or(0, |file| file.len()) <= max_bytes, too_large());
    let mut bytes = Vec::new();
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true).build(&mut source).read_to_end(&mut bytes)?;
    ensure!(source.limit() > 0, too_large());

    let not_text = |before: &[u8]| {
        let line = before.split(|&byte| byte == b'\n').count();
        anyhow!("line {line} is not UTF-8 text; save the file as UTF-8")
    };
    let text = String::from_utf8(bytes)
        .map_err(|error| not_text(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?;
    if let Some((before, _)) = text.split_once('\0') {
        return Err(not_text(before.as_bytes()));
    }
    ensure!(!text.starts_with(GIT_LFS_MARK), GIT_LFS_POINTER);
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// Python's `json` writes `NaN` and `Infinity`, which JSON lacks; they become null.
pub fn python_json(source: &str) -> serde_json::Result<serde_json::Value> {
    serde_json::from_str(source).or_else(|_| {
        let string_or_float = Regex::new(r#"("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#);
        let keep_strings =
            |found: &Captures| found.get(1).map_or("null", |text| text.as_str()).to_owned();
        serde_json::from_str(
            &string_or_float.expect("it is valid").replace_all(source, keep_strings),
        )
    })
}
