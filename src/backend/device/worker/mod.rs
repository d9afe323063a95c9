//! The child process that holds the device, so that a hang or a crash costs one case and not the run.

mod driver;
mod execution;
mod heartbeat;
mod timing;
mod ttnn;
mod watchdog;

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, bail};
pub use driver::{Driver, Launch, Result};
pub use ttnn::Ttnn;

pub use super::protocol::Installation;
use super::protocol::{self, Reply, Traced, WorkerRequest};
use crate::backend::{BackendError, TimingPlan};
use crate::graph::Program;
use crate::hardware::Platform;
use crate::tensor::Tensor;
use execution::Execution;
use heartbeat::Heartbeat;

/// Answers the supervisor, whose socket is standard input, until it says to close or hangs up.
pub fn serve<D: Driver>() -> anyhow::Result<()> {
    tt_metal_sys::die_on_fault_signals();
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().ok().context("`worker` is started by the device backend, not by hand")?;
    // ttnn and the compilers that it starts must not read our messages.
    nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;

    let WorkerRequest::Load { python, supervisor, scratch } = protocol::receive(&mut socket)?
    else {
        bail!("the first request must be to load");
    };
    let _watchdog = watchdog::start(socket.try_clone()?, supervisor, scratch.into());
    let (runtime, installation) = match D::load(Path::new(&python)) {
        Ok(loaded) => loaded,
        Err(error) => return Ok(protocol::send(&mut socket, &Reply::Error(error))?),
    };
    protocol::send(&mut socket, &Reply::Loaded(installation))?;

    let Ok(WorkerRequest::Open(options)) = protocol::receive(&mut socket) else { return Ok(()) };
    let (driver, platform) = match D::open(runtime, &options) {
        Ok(opened) => opened,
        Err(error) => return Ok(protocol::send(&mut socket, &Reply::Error(error))?),
    };
    let mut server = Server { driver, platform, resident: HashMap::new() };
    let asked_to_close = server.answer(&mut socket).is_ok();
    server.resident.clear();
    let closed = server.driver.close();
    if asked_to_close {
        protocol::send(&mut socket, &closed.map_or_else(Reply::Error, |()| Reply::Done))?;
    }
    Ok(())
}

struct Server<D: Driver> {
    driver: D,
    platform: Platform,
    resident: HashMap<u64, D::Buffer>,
}

impl<D: Driver> Server<D> {
    fn answer(&mut self, socket: &mut UnixStream) -> io::Result<()> {
        protocol::send(socket, &Reply::Opened(self.platform.clone()))?;
        loop {
            let answer = match protocol::receive(socket)? {
                WorkerRequest::Upload { id, spec } => {
                    let buffer = if self.platform.computes() {
                        let tensor = protocol::receive_values(socket, spec.shape.clone())?;
                        self.driver.upload(&tensor, &spec)
                    } else {
                        self.driver.allocate(&spec)
                    };
                    buffer.map(|buffer| {
                        self.resident.insert(id, buffer);
                        (Reply::Done, Vec::new())
                    })
                }
                WorkerRequest::Free(ids) => {
                    self.resident.retain(|id, _| !ids.contains(id));
                    Ok((Reply::Done, Vec::new()))
                }
                WorkerRequest::Run { program, inputs, timing } => {
                    self.run(&program, &inputs, timing, &mut Heartbeat::new(socket))
                }
                WorkerRequest::Close => return Ok(()),
                WorkerRequest::Load { .. } | WorkerRequest::Open(_) => {
                    return Err(io::ErrorKind::InvalidData.into());
                }
            };
            let (reply, tensors) = answer.unwrap_or_else(|error| (Reply::Error(error), Vec::new()));
            protocol::send(socket, &reply)?;
            for tensor in tensors {
                protocol::send_values(socket, tensor.data())?;
            }
        }
    }

    fn run(
        &self,
        program: &Program,
        inputs: &[u64],
        timing: Option<TimingPlan>,
        heartbeat: &mut Heartbeat,
    ) -> Result<(Reply, Vec<Tensor>)> {
        let inputs = inputs.iter().map(|id| self.resident.get(id)).collect::<Option<_>>();
        let inputs =
            inputs.ok_or_else(|| BackendError::Failed("an operand was not uploaded".into()))?;
        let mut execution = Execution::prepare(&self.driver, program, inputs)?;
        let traced = match timing {
            Some(plan) => {
                timing::measure(&mut execution, plan, self.platform.is_silicon(), heartbeat)?
            }
            None => {
                execution.run_step_by_step(
                    0..program.steps.len(),
                    self.platform.computes(),
                    heartbeat,
                )?;
                Traced::default()
            }
        };

        let (mut shapes, mut tensors) = (Vec::new(), Vec::new());
        // A failed trace wrote nothing, and may have left the device unable to answer.
        for &output in program.outputs.iter().filter(|_| traced.error.is_none()) {
            let buffer = execution.values.get(output)?;
            shapes.push(self.driver.shape(buffer)?);
            if self.platform.computes() {
                heartbeat.report("reading the results")?;
                tensors.push(self.driver.download(buffer)?);
            }
        }
        Ok((Reply::Ran { shapes, traced }, tensors))
    }
}
