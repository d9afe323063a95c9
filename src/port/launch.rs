//! Starting the user's program with the watcher inside it, and seeing it to its end.

use std::ffi::OsString;
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::ledger::LineLedger;
use super::server::{RunPolicy, WatcherServer};
use crate::backend::device::{GRACE, MOCK, SIMULATOR, TICK, variable};

macro_rules! watcher {
    ($($file:literal),+ $(,)?) => {
        [
            ("sitecustomize.py", include_str!("watcher/sitecustomize.py")),
            $((concat!("gr00t_bench_watcher/", $file), include_str!(concat!("watcher/gr00t_bench_watcher/", $file)))),+
        ]
    };
}

/// The binary carries the watcher, so nothing is installed beside ttnn.
const WATCHER: &[(&str, &str)] = &watcher![
    "__init__.py",
    "buffers.py",
    "calls.py",
    "describe.py",
    "fixtures.py",
    "golden.py",
    "hooks.py",
    "host.py",
    "link.py",
    "mock.py",
    "p150.yaml",
    "place.py",
    "signature.py",
    "traces.py",
    "transfers.py",
];

/// A terminal sends Ctrl-C to the program too, and it gets this long to end by that alone.
const BEFORE_FORWARDING: Duration = Duration::from_millis(500);

pub struct UserProgram {
    pub python: PathBuf,
    /// These follow `python` on its command line.
    pub arguments: Vec<OsString>,
    pub policy: RunPolicy,
}

pub struct Ending {
    pub status: ExitStatus,
    pub ledger: LineLedger,
}

impl UserProgram {
    pub fn run(&self, interrupted: &AtomicBool) -> Result<Ending> {
        let folder = tempfile::Builder::new().prefix("gr00t-bench-").tempdir()?;
        fs::create_dir(folder.path().join("gr00t_bench_watcher"))?;
        WATCHER.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        let socket = folder.path().join("socket");
        let listener = UnixListener::bind(&socket).with_context(|| {
            format!("cannot listen at {}; set TMPDIR to a shorter path", socket.display())
        })?;
        listener.set_nonblocking(true)?;

        adopt_orphans();
        let mut child = self.command(folder.path(), &socket)?.spawn().with_context(|| {
            format!(
                "cannot start {}; --python names the Python that has ttnn",
                self.python.display()
            )
        })?;
        let ledger = Arc::new(Mutex::new(LineLedger::default()));
        let mut servers = Vec::new();
        let status = loop {
            // Each process that imports ttnn, such as a worker of pytest's, has its own mock.
            if let Ok((stream, _)) = listener.accept()
                && stream.set_nonblocking(false).is_ok()
            {
                let server = WatcherServer::new(self.policy.clone(), ledger.clone());
                let stream = Arc::new(stream);
                servers
                    .push((Arc::downgrade(&stream), thread::spawn(move || server.serve(&stream))));
            }
            if interrupted.load(Ordering::Relaxed) {
                break interrupt(&mut child)?;
            }
            match child.try_wait()? {
                Some(status) => break status,
                None => thread::sleep(TICK),
            }
        };
        // The program does not wait for every call, so some may be left to compute.
        for (stream, server) in servers {
            stream.upgrade().inspect(|stream| drop(stream.shutdown(Shutdown::Read)));
            while !server.is_finished() && !interrupted.load(Ordering::Relaxed) {
                thread::sleep(TICK);
            }
        }
        if interrupted.load(Ordering::Relaxed) {
            kill_orphans();
        }
        let ledger = std::mem::take(&mut *ledger.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(Ending { status, ledger })
    }

    fn command(&self, folder: &Path, socket: &Path) -> Result<Command> {
        let RunPolicy { check, on_device, .. } = self.policy;
        let settings = json!({
            "socket": socket.to_string_lossy(),
            "folder": env::current_dir()?.to_string_lossy(),
            "check": check,
            "on_device": on_device,
        });
        let ahead_of = |name, first: &std::ffi::OsStr, separator: &str| {
            Vec::from_iter([first.to_owned()].into_iter().chain(variable(name)))
                .join(separator.as_ref())
        };
        let mut command = Command::new(&self.python);
        command
            .args(&self.arguments)
            .env("GR00T_BENCH_WATCH", settings.to_string())
            .env("PYTHONPATH", ahead_of("PYTHONPATH", folder.as_ref(), ":"))
            .env(
                "PYTEST_PLUGINS",
                ahead_of("PYTEST_PLUGINS", "gr00t_bench_watcher.fixtures".as_ref(), ","),
            )
            // ttnn's Open MPI would leave a file in /dev/shm.
            .env("OMPI_MCA_btl_sm_backing_directory", folder);
        if !on_device {
            // The mock's own chatter and files are no part of the program's output.
            command.env_remove(SIMULATOR).env_remove(MOCK).env("TT_METAL_LOGS_PATH", folder);
            command.env("TT_LOGGER_LEVEL", variable("TT_LOGGER_LEVEL").unwrap_or("off".into()));
        }
        Ok(command)
    }
}

fn interrupt(child: &mut Child) -> std::io::Result<ExitStatus> {
    let pid = Pid::from_raw(child.id().cast_signed());
    for (patience, signal) in [(BEFORE_FORWARDING, Signal::SIGINT), (GRACE, Signal::SIGKILL)] {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            thread::sleep(TICK);
        }
        let _ = kill(pid, signal);
    }
    child.wait()
}

/// The program shares the terminal's process group, so its own children are found by adoption.
fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

fn kill_orphans() {
    let own = std::process::id();
    let list = format!("/proc/{own}/task/{own}/children");
    let first = || fs::read_to_string(&list).ok()?.split_whitespace().next()?.parse().ok();
    while let Some(orphan) = first().map(Pid::from_raw) {
        if kill(orphan, Signal::SIGKILL)
            .and_then(|()| nix::sys::wait::waitpid(orphan, None))
            .is_err()
        {
            return;
        }
    }
}
