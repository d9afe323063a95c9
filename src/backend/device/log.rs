//! The file that takes everything that ttnn and the reset command print.

use std::fmt::Display;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use super::environment::variable;
use super::processes::entries;

/// How many earlier logs stay in the default folder.
const KEPT_LOGS: usize = 50;

pub struct Log {
    pub path: PathBuf,
    file: File,
}

impl Log {
    /// Adds to `chosen`, or starts a new log in the user's cache, or failing that in a temporary folder.
    pub fn open(chosen: Option<&Path>) -> io::Result<Self> {
        if let Some(path) = chosen {
            return Self::at(path.into());
        }
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        let name = format!("device-{now}-{}.log", std::process::id());
        let home_cache = || Some(Path::new(&variable("HOME")?).join(".cache"));
        let cache = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(home_cache);
        let in_cache = cache.and_then(|cache| {
            let folder = cache.join("gr00t-bench/logs");
            let is_log = |path: &&PathBuf| path.extension().is_some_and(|end| end == "log");
            for old in entries(&folder).iter().filter(is_log).rev().skip(KEPT_LOGS) {
                let _ = fs::remove_file(old);
            }
            Self::at(folder.join(&name)).ok()
        });
        in_cache
            .map_or_else(|| Self::at(std::env::temp_dir().join(format!("gr00t-bench-{name}"))), Ok)
    }

    fn at(path: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(Self { file: OpenOptions::new().create(true).append(true).open(&path)?, path })
    }

    /// Adds a line of our own. A log that cannot be written is no reason to end a run.
    pub fn note(&self, line: impl Display) {
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let _ = (&self.file).write_all(format!("{now} gr00t-bench: {line}\n").as_bytes());
    }

    pub fn capture(&self, command: &mut Command) -> io::Result<()> {
        command.stdout(self.file.try_clone()?).stderr(self.file.try_clone()?);
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    /// The last line that was written once the log had `size` bytes.
    pub fn last_line_since(&self, size: u64) -> Option<String> {
        const TAIL: u64 = 1 << 16;
        let start = size.max(self.size().saturating_sub(TAIL));
        // A pipe or a terminal has no size, and reading it would block.
        let mut file = (self.size() > start).then(|| File::open(&self.path))?.ok()?;
        file.seek(SeekFrom::Start(start)).ok()?;
        let mut tail = Vec::new();
        file.take(TAIL).read_to_end(&mut tail).ok()?;
        let tail = String::from_utf8_lossy(&tail);
        // ttnn links Open MPI, which follows any fatal signal with a backtrace.
        let lines = tail.lines().take_while(|line| !line.contains("Process received signal"));
        let line = lines.map(str::trim).filter(|line| !line.is_empty()).last()?;
        Some(line.chars().filter(|c| !c.is_control()).take(300).collect())
    }
}
