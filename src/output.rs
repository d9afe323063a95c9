//! Writing files so that a crash or a full disk leaves the old contents whole.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Makes the folder and proves that `path` can be replaced, before any work is done for it.
pub fn check_writable(path: &Path) -> Result<()> {
    let check =
        || if is_stream(path) { Ok(()) } else { temporary_beside(&followed(path)).map(drop) };
    check().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically_with(path, |file| Ok(file.write_all(bytes)?))
}

/// Fills a temporary file beside `path`, then renames it into place.
pub fn write_atomically_with(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let fill_buffered = |file: &fs::File| {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        fill(&mut writer)?;
        anyhow::Ok(writer.flush()?)
    };
    let write = || {
        if is_stream(path) {
            return fill_buffered(&fs::OpenOptions::new().write(true).open(path)?);
        }
        let target = followed(path);
        let temporary = temporary_beside(&target)?;
        fill_buffered(temporary.as_file())?;
        temporary.as_file().sync_all()?;
        temporary.persist(&target).map_err(|error| error.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Whether `path` is a device or a pipe, such as `/dev/null`, which a rename would destroy.
pub fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// The file behind a symbolic link, so that the link survives.
fn followed(path: &Path) -> PathBuf {
    if path.is_symlink() {
        fs::canonicalize(path).unwrap_or_else(|_| path.into())
    } else {
        path.into()
    }
}

fn temporary_beside(path: &Path) -> Result<NamedTempFile> {
    let names_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!names_folder && path.file_name().is_some(), "it is a folder; give a file's name");
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    // The umask then decides who may read it, as for any other new file.
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    Ok(tempfile::Builder::new()
        .prefix(".gr00t-bench")
        .permissions(permissions)
        .tempfile_in(folder)?)
}
