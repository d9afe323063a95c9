//! One worker process, as the supervisor sees it: requests that always come to an end.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::card::PciCard;
use super::log::Log;
use super::processes::{self, GRACE};
use super::protocol::{self, Installation, Reply, WorkerRequest};
use super::{CardSession, environment};
use crate::backend::BackendError;
use crate::tensor::Tensor;

/// How often a wait for the worker looks for Ctrl-C and the deadline.
const POLL: Duration = Duration::from_millis(100);
/// The stage in which tt-umd waits, without limit, for another job to give up the card.
pub const OPENING: &str = "opening the device";

pub struct WorkerProcess {
    child: Child,
    /// `None` once the worker has been stopped.
    socket: Option<UnixStream>,
    pub scratch: TempDir,
    /// How long the worker may stay silent.
    pub patience: Duration,
    /// What it was last known to be doing.
    stage: String,
    card: Option<PciCard>,
    lock_wait: Duration,
    log: Rc<Log>,
    log_size_at_request: u64,
    interrupted: Arc<AtomicBool>,
}

/// Turns a fault into the end of the run.
fn unusable(error: BackendError) -> BackendError {
    match error {
        BackendError::Interrupted => error,
        _ => BackendError::Unusable(error.to_string()),
    }
}

impl WorkerProcess {
    /// Starts a worker and has it load ttnn, which does not touch the card.
    pub fn load(session: &CardSession) -> Result<(Self, Installation), BackendError> {
        let mut process = Self::spawn(session).map_err(|error| {
            BackendError::Unusable(format!("cannot start the device's worker: {error}"))
        })?;
        let (python, scratch) = (session.python.clone().into(), process.scratch.path().into());
        let request = WorkerRequest::Load { python, supervisor: std::process::id(), scratch };
        match process.ask("loading ttnn", &request, &[]) {
            Ok(Reply::Loaded(installation)) => Ok((process, installation)),
            Ok(_) => Err(unusable(process.confused())),
            Err(error) => Err(unusable(error)),
        }
    }

    fn spawn(session: &CardSession) -> io::Result<Self> {
        let scratch = tempfile::Builder::new().prefix("gr00t-bench-").tempdir()?;
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(POLL))?;
        socket.set_write_timeout(Some(POLL))?;
        // A build may replace the binary during a night's run; Linux still has the old one.
        let binary = std::env::current_exe().ok().filter(|path| path.exists());
        let mut command = Command::new(binary.unwrap_or(PathBuf::from("/proc/self/exe")));
        // In a group of its own, Ctrl-C misses it and one signal ends it with its compilers.
        command.arg("worker").stdin(OwnedFd::from(theirs)).current_dir(&scratch).process_group(0);
        environment::prepare(&mut command, &session.python);
        command.envs(session.only_card().map(|address| (environment::VISIBLE_DEVICES, address)));
        session.log.capture(&mut command)?;
        let child = command.spawn()?;
        session.log.note(format_args!("started worker {}", child.id()));
        Ok(Self {
            child,
            socket: Some(socket),
            scratch,
            patience: session.start_patience(),
            stage: String::new(),
            card: session.card.clone(),
            lock_wait: Duration::from_secs_f64(session.options.lock_wait),
            log: session.log.clone(),
            log_size_at_request: 0,
            interrupted: session.interrupted.clone(),
        })
    }

    pub fn is_running(&self) -> bool {
        self.socket.is_some()
    }

    /// Sends `request` and `values`, and waits for the answer. A hang, a crash or Ctrl-C leaves the
    /// worker stopped. `stage` completes "while ...".
    pub fn ask(
        &mut self,
        stage: &str,
        request: &WorkerRequest,
        values: &[f32],
    ) -> Result<Reply, BackendError> {
        self.stage = stage.into();
        self.log_size_at_request = self.log.size();
        protocol::send(self, request)
            .and_then(|()| protocol::send_values(self, values))
            .map_err(|error| self.give_up(&error))?;
        self.next_reply()
    }

    /// Waits for a reply that is more than a sign of life.
    pub fn next_reply(&mut self) -> Result<Reply, BackendError> {
        loop {
            match protocol::receive(self).map_err(|error| self.give_up(&error))? {
                Reply::Working(stage) => self.stage = stage,
                Reply::Error(error) => return Err(error),
                reply => return Ok(reply),
            }
        }
    }

    pub fn receive_values(&mut self, shape: Vec<usize>) -> Result<Tensor, BackendError> {
        protocol::receive_values(self, shape).map_err(|error| self.give_up(&error))
    }

    /// The error for an answer that does not fit its request.
    pub fn confused(&mut self) -> BackendError {
        self.give_up(&ErrorKind::InvalidData.into())
    }

    /// Synchronises and closes the device, and waits for the worker to end.
    pub fn close(&mut self) -> Result<(), BackendError> {
        let closed = self.ask("closing the device", &WorkerRequest::Close, &[]);
        self.stop(self.patience);
        closed.map(drop)
    }

    /// Hangs up, which tells the worker to close the device and end, and kills it if it does not.
    fn stop(&mut self, patience: Duration) -> Option<ExitStatus> {
        self.socket.take()?;
        let status = processes::finish(&mut self.child, patience, || {
            self.interrupted.load(Ordering::Relaxed)
        });
        let ending = status.map_or("was killed".into(), describe_ending);
        self.log.note(format_args!("worker {} {ending}", self.child.id()));
        status
    }

    fn give_up(&mut self, cause: &io::Error) -> BackendError {
        if self.interrupted.load(Ordering::Relaxed) {
            self.stop(GRACE);
            return BackendError::Interrupted;
        }
        if cause.kind() == ErrorKind::ResourceBusy {
            self.stop(Duration::ZERO);
            return BackendError::Unusable(format!(
                "{cause}; wait for it with --lock-wait SECONDS"
            ));
        }
        let last_words = self.log.last_line_since(self.log_size_at_request);
        let (stage, log) = (self.stage.clone(), self.log.path.display().to_string());
        if cause.kind() == ErrorKind::TimedOut {
            self.stop(Duration::ZERO);
            let seconds = self.patience.as_secs_f64();
            return BackendError::Hang(format!(
                "no answer for {seconds} s while {stage}; raise --timeout if it was only slow (log: {log})"
            ));
        }
        let status = self.stop(GRACE);
        if self.is_job_ending(status) {
            return BackendError::Interrupted;
        }
        let ending = status.map_or("stopped making sense".into(), describe_ending);
        let last_words =
            last_words.map(|line| format!("; its last output: {line}")).unwrap_or_default();
        BackendError::Crash(format!("the worker {ending} while {stage}{last_words} (log: {log})"))
    }

    /// Whatever stops a whole job may signal the worker first, so its end is not yet the case's fault.
    fn is_job_ending(&self, status: Option<ExitStatus>) -> bool {
        use Signal::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
        let signal = status.and_then(|status| Signal::try_from(status.signal()?).ok());
        let was_sent = matches!(signal, Some(SIGHUP | SIGINT | SIGKILL | SIGTERM));
        let deadline = Instant::now() + GRACE;
        while was_sent && !self.interrupted.load(Ordering::Relaxed) && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Says who keeps the worker from opening the card. tt-umd names them in a warning. That can be
    /// silenced, so an opening that `is_overdue` is put down to whoever has the card open.
    fn card_holder(&self, is_overdue: bool) -> Option<String> {
        if self.stage != OPENING {
            return None;
        }
        let warning = self.log.last_line_since(self.log_size_at_request).unwrap_or_default();
        let named = warning.split_once("lock 'CHIP_IN_USE").and_then(|(_, rest)| {
            rest.split_once("PID: ")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        });
        let users = || self.card.iter().filter(|_| is_overdue).flat_map(PciCard::users).collect();
        let mut holders: Vec<u32> = named.map_or_else(users, |pid| vec![pid]);
        holders.retain(|&pid| pid != self.child.id());
        (!holders.is_empty())
            .then(|| format!("the card is held by {}", processes::describe(&holders)))
    }

    /// Retries `transfer` until it moves some bytes, or the worker has died or been silent too long.
    fn patiently(
        &mut self,
        mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let (mut silence, mut queued) = (Duration::ZERO, Duration::ZERO);
        while silence < self.patience {
            let socket = self.socket.as_ref().filter(|_| !self.interrupted.load(Ordering::Relaxed));
            let started = Instant::now();
            match transfer(socket.ok_or(ErrorKind::ConnectionAborted)?) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
            // A process that the worker forked may keep the socket open after its death.
            if silence > Duration::ZERO
                && self.child.try_wait()?.is_some_and(|status| !status.success())
            {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            // Time that the whole job spent suspended is not the worker's fault.
            let waited = started.elapsed().min(POLL * 5);
            match self.card_holder(silence + POLL * 5 >= self.patience) {
                None if queued.is_zero() => silence += waited,
                // The opening starts afresh once the card is free.
                None => (silence, queued) = (waited, Duration::ZERO),
                Some(held) if queued >= self.lock_wait => {
                    return Err(io::Error::new(ErrorKind::ResourceBusy, held));
                }
                Some(held) => {
                    if queued.is_zero() {
                        log::info!("{held}; waiting");
                    }
                    queued += waited;
                }
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

impl Read for WorkerProcess {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|mut socket| socket.read(buffer))
    }
}

impl Write for WorkerProcess {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.stop(GRACE);
    }
}

fn describe_ending(status: ExitStatus) -> String {
    match (status.code(), status.signal().and_then(|number| Signal::try_from(number).ok())) {
        (Some(code), _) => format!("exited with code {code}"),
        (_, Some(Signal::SIGSEGV)) => "died of a segmentation fault (SIGSEGV)".into(),
        (_, Some(Signal::SIGKILL)) => "was killed by SIGKILL, perhaps for lack of memory,".into(),
        (_, Some(signal)) => format!("died of {signal}"),
        _ => format!("ended with {status}"),
    }
}
