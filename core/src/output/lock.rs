//! Keeps two runs from writing one file. The lock is on a hidden file beside it, because each save
//! replaces the file itself.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::target::inode;
use crate::names::stable_hash;

pub(super) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub(super) fn beside(output: &Path) -> Result<Self> {
        let name = stable_hash(&output.file_name().unwrap_or_default().to_string_lossy());
        let path = output.with_file_name(format!(".gr00t-bench-{name:016x}.lock"));
        loop {
            // Another user's killed run may have left a file that we can only read.
            let created = File::options().create(true).append(true).open(&path);
            let file = created.or_else(|error| File::open(&path).map_err(|_| error))?;
            // A file system without locks gives another error, which is no reason to refuse.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                bail!("another run is writing it; wait for that run, or choose another file");
            }
            // The last holder may have removed the file just after we opened it.
            if inode(file.metadata()) == inode(path.metadata()) {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
