//! Keeps each frame's actions on disk as they come, so that `--resume` need not compute them again.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::metrics::Accuracy;
use crate::output::{self, FileKind};

const FRAMES: FileKind = FileKind {
    name: "a record of a policy's frames",
    recognises: |_, head| head.trim_start().starts_with(r#"{"pass":"#),
};

/// One line of `REPORT.frames`.
#[derive(Clone, Serialize, Deserialize)]
pub struct FinishedFrame {
    /// A hash of all that decides the actions.
    pub pass: u64,
    /// They are kept as bits, since JSON has no infinity.
    pub actions: Vec<u32>,
    /// Each stage's accuracy, in a variant's first frame.
    pub stages: Vec<Accuracy>,
}

/// The default one keeps nothing.
#[derive(Default)]
pub struct FrameJournal {
    path: Option<PathBuf>,
    earlier: HashMap<u64, FinishedFrame>,
    file: RefCell<Option<File>>,
}

impl FrameJournal {
    pub fn beside(report: &Path, resume: bool) -> Result<Self> {
        if output::is_stream(report) {
            return Ok(Self::default());
        }
        let mut name = report.as_os_str().to_owned();
        name.push(".frames");
        let (path, mut earlier) = (PathBuf::from(name), HashMap::new());
        output::claim_all([&path], FRAMES)?;
        if resume && path.is_file() {
            let cannot_read = || format!("cannot read {}", path.display());
            for line in BufReader::new(File::open(&path).with_context(cannot_read)?).split(b'\n') {
                // A line that was cut short is computed again.
                let frame =
                    serde_json::from_slice::<FinishedFrame>(&line.with_context(cannot_read)?);
                earlier.extend(frame.map(|frame| (frame.pass, frame)));
            }
        }
        Ok(Self { path: Some(path), earlier, file: RefCell::default() })
    }

    /// Returns the frame of an earlier run if there is one, and else computes and keeps it.
    pub fn recall(
        &self,
        pass: u64,
        compute: impl FnOnce() -> Result<FinishedFrame>,
    ) -> Result<FinishedFrame> {
        if let Some(frame) = self.earlier.get(&pass) {
            return Ok(frame.clone());
        }
        let Some(path) = &self.path else { return compute() };
        let (frame, mut file) = (compute()?, self.file.borrow_mut());
        let mut append = || {
            let file = match &mut *file {
                Some(file) => file,
                none if self.earlier.is_empty() => none.insert(File::create(path)?),
                none => none.insert(File::options().append(true).open(path)?),
            };
            anyhow::Ok(file.write_all(format!("\n{}", serde_json::to_string(&frame)?).as_bytes())?)
        };
        append().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(frame)
    }

    /// Call this once the report is whole.
    pub fn remove(&self) {
        self.path
            .iter()
            .filter(|path| !path.is_symlink())
            .for_each(|path| _ = fs::remove_file(path));
    }
}
