//! Ends a worker whose supervisor was killed, even if the device has hung.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread::{sleep, spawn};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpid, getppid};

use crate::backend::device::processes::TICK;

/// How long an orphaned worker has to close the device.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// Removes the scratch folder when dropped, if no supervisor is left to do so.
#[derive(Clone)]
pub struct Watchdog {
    supervisor: Pid,
    scratch: PathBuf,
}

pub fn start(socket: UnixStream, supervisor: u32, scratch: PathBuf) -> Watchdog {
    let watchdog = Watchdog { supervisor: Pid::from_raw(supervisor.cast_signed()), scratch };
    let watcher = watchdog.clone();
    spawn(move || {
        // Asking for no events sleeps until a hang-up, so this thread never disturbs a timing.
        let mut hang_up = [PollFd::new(socket.as_fd(), PollFlags::empty())];
        while poll(&mut hang_up, PollTimeout::NONE) == Err(Errno::EINTR) {}
        // A living supervisor decides for itself how long to wait.
        while !watcher.is_orphaned() {
            sleep(TICK);
        }
        sleep(LAST_CHANCE);
        drop(watcher);
        // The worker leads its group, which also holds any compilers.
        let _ = killpg(getpid(), Signal::SIGKILL);
    });
    watchdog
}

impl Watchdog {
    fn is_orphaned(&self) -> bool {
        getppid() != self.supervisor
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if self.is_orphaned() {
            let _ = fs::remove_dir_all(&self.scratch);
        }
    }
}
