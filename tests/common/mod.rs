//! Running the binary as a user would, in a folder of its own.
#![allow(dead_code)] // Each test binary uses its own share of these.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub fn golden(relative: &str) -> String {
    format!("{}/golden/{relative}", env!("CARGO_MANIFEST_DIR"))
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub struct Folder(tempfile::TempDir);

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    pub fn rows(&self, name: &str) -> Vec<Value> {
        self.json(name)["rows"].as_array().unwrap().clone()
    }

    /// The binary with `line` split as a shell would, and none of the developer's own data.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gr00t-bench"));
        command.current_dir(self.0.path()).args(shlex::split(line).unwrap());
        for variable in ["GR00T_BENCH_CHECKPOINT", "GR00T_BENCH_GOLDEN", "GR00T_BENCH_GOLDEN_BF16"]
        {
            command.env_remove(variable);
        }
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        Finished::of(&mut self.command(line))
    }

    /// Runs on the emulator even where there is a card.
    pub fn emulate(&self, line: &str) -> Finished {
        self.run(&format!("{line} --backend emulator"))
    }
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Exit code 2, with each of `words` in the message.
    #[track_caller]
    pub fn refuses(self, words: &[&str]) {
        let stderr = self.exits(2).stderr;
        for word in words {
            assert!(stderr.contains(word), "{word:?} is not in:\n{stderr}");
        }
    }
}
