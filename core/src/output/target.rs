//! What an output's path leads to.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

/// Linux follows no more links than this.
const MAX_LINKS: usize = 40;

/// This is where a path ends once its links are followed.
pub(super) enum Destination {
    /// The file need not exist yet.
    File(PathBuf),
    Stream(PathBuf),
}

impl Destination {
    pub fn of(path: &Path) -> Result<Self> {
        let mut path = std::path::absolute(path)?;
        for _ in 0..=MAX_LINKS {
            let names_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
            let parts = path.parent().zip(path.file_name()).filter(|_| !names_folder);
            let (folder, name) = parts.context("it is a folder; give a file's name")?;
            let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
            path = folder.join(name);
            // A descriptor is a stream even if the shell has pointed it at a file.
            if folder.starts_with("/proc") && folder.ends_with("fd") {
                ensure!(path.exists(), "that descriptor is not open");
                return Ok(Self::Stream(path));
            }
            match fs::read_link(&path) {
                Ok(next) => path = folder.join(next),
                Err(_) if path.exists() && !path.is_file() => return Ok(Self::Stream(path)),
                Err(_) => return Ok(Self::File(path)),
            }
        }
        bail!("its links form a loop")
    }
}

/// Whether `path` is a device, a pipe or an open descriptor, which a rename would destroy.
pub fn is_stream(path: &Path) -> bool {
    matches!(Destination::of(path), Ok(Destination::Stream(_)))
}

pub(super) fn temporary_beside(file: &Path) -> Result<NamedTempFile> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    // The umask then decides who may read it, as for any other new file.
    let permissions = fs::Permissions::from_mode(0o666);
    Ok(tempfile::Builder::new()
        .prefix(".gr00t-bench")
        .permissions(permissions)
        .tempfile_in(folder)?)
}

/// This is a device and an inode, which every name of a file shares.
pub(super) type Inode = (u64, u64);

pub(super) fn inode(metadata: io::Result<fs::Metadata>) -> Option<Inode> {
    metadata.ok().map(|file| (file.dev(), file.ino()))
}

pub(super) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
