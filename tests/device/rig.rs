//! A folder with a scripted card in it, and the ways to run against that card.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use gr00t_bench::backend::Executor;
use gr00t_bench::backend::device::{self, DeviceOptions};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use crate::common::{Finished, Folder};
use crate::script::{Board, Script};

/// Four cases on one shape, of which the third meets the script's fault.
pub const SWEEP: &str = "prefill-matmul --shape 32x16x64 --dtypes bf16 --families auto \
    --fidelities LoFi,HiFi2,HiFi3,HiFi4 --fp32-acc off --iters 4 --backend device --out out.json";
pub const VICTIM_ROW: usize = 2;
pub const WORKING_RESET: &str = "--reset-command 'echo reset >>board/events; rm -f board/wedged'";

pub struct Rig {
    pub folder: Folder,
    pub board: Board,
}

impl Rig {
    pub fn new(script: Script) -> Self {
        let folder = Folder::new();
        let board = Board(folder.path("board"));
        board.program(&script);
        Self { folder, board }
    }

    /// The command line with `line`, aimed at the scripted card and at nothing of the developer's.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .arg0("gr00t-bench")
            .current_dir(self.folder.path(""))
            .args(shlex::split(line).unwrap());
        for name in ["DEVICE_ID", "LOCK_FILE", "LOCK_WAIT", "NO_LOCK"] {
            command.env_remove(format!("GR00T_BENCH_{name}"));
        }
        command.args(["--python", "./board", "--device-log", "device.log"]);
        for (flag, default) in
            [("lock", "--lock-file=card.lock"), ("--reset-command", "--reset-command=")]
        {
            command.args((!line.replace("--lock-wait", "").contains(flag)).then_some(default));
        }
        command
    }

    pub fn sweep(&self, flags: &str) -> Finished {
        Finished::of(&mut self.command(&format!("{SWEEP} {flags}")))
    }

    /// Starts the sweep as a terminal would, in a process group of its own, with its notes in `stderr`.
    pub fn start(&self, flags: &str) -> Background {
        let stderr = std::fs::File::create(self.folder.path("stderr")).unwrap();
        let mut command = self.command(&format!("{SWEEP} {flags}"));
        Background(command.process_group(0).stdout(Stdio::null()).stderr(stderr).spawn().unwrap())
    }

    pub fn open(&self, flags: &[&str]) -> Box<dyn Executor> {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            device: DeviceOptions,
        }
        let mut options =
            Flags::parse_from([&["test", "--no-lock", "--reset-command="], flags].concat()).device;
        options.python = Some(self.board.0.clone());
        options.device_log = Some(self.folder.path("device.log"));
        device::start(&options, [[11, 10], [8, 1]], Default::default()).unwrap()
    }

    pub fn rows(&self) -> Vec<Value> {
        self.folder.rows("out.json")
    }

    pub fn statuses(&self) -> Vec<String> {
        self.rows().iter().map(|row| row["status"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn assert_victim_error_has(&self, words: &str) {
        let error = self.rows()[VICTIM_ROW]["error"].to_string();
        assert!(error.contains(words), "{words:?} is not in {error}");
    }

    /// Waits until every worker, what they started and their folders are gone.
    pub fn assert_nothing_is_left(&self) {
        let is_running = |pid: &String| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
            status.is_ok_and(|status| !status.contains("zombie"))
        };
        wait_until("the children are gone", || !self.board.noted("process").iter().any(is_running));
        for folder in self.board.noted("folder") {
            assert!(!std::path::Path::new(&folder).exists(), "{folder} is left");
        }
    }
}

pub fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A run that does not outlive a failed test.
pub struct Background(pub Child);

impl Background {
    /// Signals the run's process group, as a terminal does, and returns the exit code.
    pub fn end_with(&mut self, signal: Signal) -> Option<i32> {
        killpg(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
