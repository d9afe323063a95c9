//! The device as a backend: it outlives its workers, and brings the card back after a fault.

use serde_json::Value;

use super::card::Host;
use super::child::WorkerProcess;
use super::connection::{Connection, overwrites};
use super::reset::{self, Reset};
use super::{CardSession, environment, health, remedy};
use crate::backend::{BackendError, Executor, Timed, TimingPlan};
use crate::graph::Graph;
use crate::hardware::Platform;
use crate::tensor::Tensor;

/// How many failed recoveries in a row end the run.
const MAX_RECOVERIES: usize = 3;

enum State {
    Ready(Connection),
    /// A case or a capture failed, so the worker is replaced, with a reset only if the new one's probe
    /// fails. ttnn would wait for ever on a kernel that it once failed to load, and goes on counting
    /// a failed capture against the trace region.
    Suspect(Connection),
    /// The worker hung or died. Recovery waits for the next call, so that the case is saved first.
    Down,
    /// Closed or given up on, with the answer to any further call.
    Ended(BackendError),
}

pub struct Supervisor {
    // Declared first so that the worker is gone before the lock is released.
    state: State,
    session: CardSession,
    platform: Platform,
    resets: usize,
    restarts: usize,
    /// The lowest clock during the timings since it was last taken.
    min_aiclk_mhz: Option<f64>,
}

impl Supervisor {
    pub fn start(session: CardSession) -> Result<Self, BackendError> {
        let mut resets = 0;
        // An earlier run may have left the card wedged.
        let connection = match connect(&session, false) {
            Err(error)
                if is_fault(&error) && matches!(Reset::decide(&session), Reset::Command(_)) =>
            {
                log::info!("cannot use the device: {error}");
                reset_card(&session, &mut resets).and_then(|()| connect(&session, true))
            }
            result => result,
        };
        let connection = connection.map_err(|error| explain_failed_start(error, &session))?;
        let platform = describe(connection.platform.clone(), &session);
        log::info!("device log: {}", session.log.path.display());
        let state = State::Ready(connection);
        let mut supervisor =
            Self { state, session, platform, resets, restarts: 0, min_aiclk_mhz: None };
        supervisor.record_facts();
        Ok(supervisor)
    }

    fn record_facts(&mut self) {
        let facts = &mut self.platform.facts;
        facts.insert("resets".into(), self.resets.into());
        facts.insert("worker_restarts".into(), self.restarts.into());
        if let Some(card) = &self.session.card {
            card.record_telemetry(facts, self.min_aiclk_mhz);
        }
    }

    /// Takes a connection that is fit for a case out of `self.state`, recovering if need be.
    fn take_healthy(&mut self) -> Result<Connection, BackendError> {
        let recovered = match std::mem::replace(&mut self.state, State::Down) {
            State::Ready(connection) => Ok(connection),
            State::Suspect(mut connection) => {
                match connection.process.close().and_then(|()| self.reconnect()) {
                    Err(error) if is_fault(&error) => self.recover(),
                    result => result,
                }
            }
            State::Down => self.recover(),
            State::Ended(error) => Err(error),
        };
        recovered.inspect_err(|error| self.state = State::Ended(error.clone()))
    }

    /// Starts another worker, which must find what the first one found.
    fn reconnect(&mut self) -> Result<Connection, BackendError> {
        self.restarts += 1;
        let connection = connect(&self.session, true)?;
        let (before, after) = (&self.platform, &connection.platform);
        let change = if before.kind != after.kind {
            format!("the device was {} and came back as {}", before.label(), after.label())
        } else if before.facts.get("ttnn_build_id") != after.facts.get("ttnn_build_id") {
            "ttnn was rebuilt during the run, whose results would then be of two builds".into()
        } else {
            return Ok(connection);
        };
        Err(BackendError::Unusable(change))
    }

    fn recover(&mut self) -> Result<Connection, BackendError> {
        let mut attempt = 1;
        loop {
            if self.session.is_interrupted() {
                return Err(BackendError::Interrupted);
            }
            let result =
                reset_card(&self.session, &mut self.resets).and_then(|()| self.reconnect());
            self.record_facts();
            match result {
                Err(error) if is_fault(&error) && attempt == MAX_RECOVERIES => {
                    return Err(BackendError::Unusable(format!(
                        "the device did not recover in {MAX_RECOVERIES} attempts to reset it: {error}; \
                         it may need a power cycle, after which --resume goes on (log: {})",
                        self.session.log.path.display()
                    )));
                }
                Err(error) if is_fault(&error) => {
                    log::info!("recovery {attempt} of {MAX_RECOVERIES} failed: {error}")
                }
                result => return result,
            }
            attempt += 1;
        }
    }

    fn execute(
        &mut self,
        graph: &Graph,
        timing: Option<TimingPlan>,
    ) -> Result<Timed, BackendError> {
        let mut connection = self.take_healthy()?;
        let (result, lowest_mhz) = match self.session.card.as_ref().filter(|_| timing.is_some()) {
            Some(card) => card.watch_clock(|| connection.execute(graph, timing)),
            None => (connection.execute(graph, timing), None),
        };
        self.min_aiclk_mhz = self.min_aiclk_mhz.into_iter().chain(lowest_mhz).reduce(f64::min);
        self.state = match &result {
            Err(BackendError::Interrupted) => State::Ended(BackendError::Interrupted),
            _ if !connection.process.is_running() => State::Down,
            Err(BackendError::Failed(_)) | Ok(Timed { trace_error: Some(_), .. }) => {
                State::Suspect(connection)
            }
            _ => State::Ready(connection),
        };
        result.map_err(|error| remedy::explain(error, BackendError::Failed))
    }
}

impl Executor for Supervisor {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn run(&mut self, graph: &Graph) -> Result<Vec<Tensor>, BackendError> {
        Ok(self.execute(graph, None)?.outputs)
    }

    fn time(&mut self, graph: &Graph, plan: TimingPlan) -> Result<Option<Timed>, BackendError> {
        // Replaying a trace crashes the mock.
        if !self.platform.computes() {
            return Ok(None);
        }
        let mut timed = self.execute(graph, Some(plan))?;
        // Each timed call of a step in place starts from what the last one left.
        if timed.trace_error.is_some() || (overwrites(graph) && timed.fault.is_none()) {
            timed.outputs = self.run(graph)?;
        }
        self.record_facts();
        Ok(Some(timed))
    }

    fn take_min_aiclk_mhz(&mut self) -> Option<f64> {
        self.min_aiclk_mhz.take()
    }

    fn close(&mut self) -> Result<(), BackendError> {
        if matches!(self.state, State::Ended(_)) {
            return Ok(());
        }
        // Even after the last case, so that the next user does not get a wedged card.
        let closed = self.take_healthy().and_then(|mut connection| connection.process.close());
        self.state = State::Ended(BackendError::Unusable("the device is closed".into()));
        match closed {
            Ok(()) | Err(BackendError::Interrupted) => Ok(()),
            Err(error) if is_fault(&error) => {
                let _ = reset_card(&self.session, &mut self.resets);
                self.record_facts();
                Err(BackendError::Unusable(format!("the device did not close cleanly: {error}")))
            }
            Err(error) => Err(error),
        }
    }
}

/// Whether a reset might help.
fn is_fault(error: &BackendError) -> bool {
    !matches!(error, BackendError::Unusable(_) | BackendError::Interrupted)
}

fn connect(session: &CardSession, after_fault: bool) -> Result<Connection, BackendError> {
    let explain = |error| remedy::explain(error, BackendError::Unusable);
    let mut connection =
        Connection::open(WorkerProcess::load(session)?.0, session).map_err(explain)?;
    session.check_grids(&connection.platform)?;
    // Only a real card keeps any state from an earlier run.
    if after_fault || connection.platform.is_silicon() {
        health::probe(&mut connection).map_err(explain)?;
    }
    Ok(connection)
}

/// Resets the card where that is wanted and safe. Without one, a new worker alone may still do.
fn reset_card(session: &CardSession, count: &mut usize) -> Result<(), BackendError> {
    match Reset::decide(session) {
        Reset::NotWanted => {}
        Reset::Withheld(why) => log::info!("not resetting the card: {why}"),
        Reset::Command(line) => {
            log::info!("resetting the device: {line}");
            *count += 1;
            match reset::run(&line, session) {
                // The command may have failed on another card, so the probe has the last word.
                Err(error) if is_fault(&error) => log::info!("{error}"),
                result => result?,
            }
        }
    }
    Ok(())
}

fn explain_failed_start(error: BackendError, session: &CardSession) -> BackendError {
    if !is_fault(&error) {
        return error;
    }
    let no_card = session.card.is_none() && environment::stand_in().is_none();
    let what = if no_card { "found no card in /dev/tenstorrent" } else { "cannot use the device" };
    BackendError::Unusable(format!(
        "{what}: {error}\n`gr00t-bench doctor` says what is missing, and --backend emulator needs no card (log: {})",
        session.log.path.display()
    ))
}

/// Adds what the driver and the session know to what ttnn said.
fn describe(mut platform: Platform, session: &CardSession) -> Platform {
    let card = session.card.as_ref();
    platform.board_id = card.and_then(|card| card.serial().or(card.pci_address.clone()));
    let facts: [(&str, Value); 11] = [
        ("device_id", session.options.device_id.into()),
        ("memory", session.options.memory.name().into()),
        ("card_type", card.and_then(|card| card.model()).into()),
        ("pci_address", card.and_then(|card| card.pci_address.clone()).into()),
        ("firmware_version", card.and_then(|card| card.firmware()).into()),
        ("driver_version", card.and_then(|_| Host::this().driver_version()).into()),
        ("aiclk_mhz", Value::Null),
        ("temperature_c", Value::Null),
        ("ttnn_variables", environment::disturbing_variables().into()),
        ("tt_settings", environment::tt_settings().into()),
        ("log", session.log.path.to_string_lossy().into()),
    ];
    platform.facts.extend(facts.map(|(key, value)| (key.to_owned(), value)));
    platform
}
