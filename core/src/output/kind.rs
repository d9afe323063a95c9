//! The kinds of file that commands write. Each writer declares its own.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytes;

const HEAD_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub struct FileKind {
    /// These words complete "it is not", as `a report` does.
    pub name: &'static str,
    /// Says whether a file is of this kind, given its path and the start of its text.
    pub recognises: fn(&Path, &str) -> bool,
}

impl FileKind {
    /// Refuses to replace a file of another kind. An empty one, as from `mktemp`, holds nothing to lose.
    pub(super) fn check_replaces(self, path: &Path) -> Result<()> {
        if !path.is_file() {
            return Ok(());
        }
        let mut head = Vec::new();
        DecodeReaderBytes::new(File::open(path)?).take(HEAD_BYTES).read_to_end(&mut head)?;
        ensure!(
            head.is_empty() || (self.recognises)(path, &String::from_utf8_lossy(&head)),
            "that would overwrite a file which is not {}; choose another path, or remove the file",
            self.name
        );
        Ok(())
    }
}
