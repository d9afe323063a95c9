//! Replaces a file in one step, so that a crash or a full disk leaves the old contents whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};

use super::guard;
use super::target::{Destination, cannot_write, temporary_beside};

pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically_with(path, |file| Ok(file.write_all(bytes)?))
}

/// Fills a temporary file beside `path`, then renames it into place. A stream is added to instead.
pub fn write_atomically_with(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let fill_buffered = |file: &File| {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        fill(&mut writer)?;
        anyhow::Ok(writer.flush()?)
    };
    let write = |()| match Destination::of(path)? {
        Destination::Stream(stream) => fill_buffered(&open_stream(&stream)?),
        Destination::File(file) => {
            let temporary = temporary_beside(&file)?;
            fill_buffered(temporary.as_file())?;
            temporary.as_file().sync_all()?;
            temporary.persist(&file).map_err(|error| error.error)?;
            Ok(())
        }
    };
    guard::check_claimed(path).and_then(write).with_context(|| cannot_write(path))
}

/// Our own stdout and stderr are shared rather than reopened, which keeps the shell's place in them.
fn open_stream(stream: &Path) -> io::Result<File> {
    let descriptors = fs::canonicalize("/proc/self/fd").unwrap_or_default();
    match stream.strip_prefix(descriptors).ok().and_then(Path::to_str) {
        Some("1") => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
        Some("2") => Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
        _ => File::options().append(true).open(stream),
    }
}
