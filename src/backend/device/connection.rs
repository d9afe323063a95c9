//! A worker with the device open, and the operands that are resident in it.

use std::collections::HashMap;

use super::child::{OPENING, WorkerProcess};
use super::protocol::{Reply, Request};
use super::{Memory, Session};
use crate::backend::{BackendError, Timed, TimingPlan};
use crate::graph::{Graph, WeakOperand};
use crate::hardware::Platform;
use crate::tensor::Tensor;

pub struct Connection {
    pub process: WorkerProcess,
    pub platform: Platform,
    memory: Memory,
    resident: HashMap<u64, WeakOperand>,
}

impl Connection {
    /// Has a worker that has loaded ttnn open the device.
    pub fn open(mut process: WorkerProcess, session: &Session) -> Result<Self, BackendError> {
        let mut options = session.options.clone();
        if session.only_card().is_some() {
            options.device_id = 0;
        }
        let request = Request::Open(options.into());
        let Reply::Opened(platform) = process.ask(OPENING, &request, &[])? else {
            return Err(process.confused());
        };
        process.patience = session.patience(platform.kind);
        Ok(Self { process, platform, memory: session.options.memory, resident: HashMap::new() })
    }

    /// Runs `graph` once, or times it.
    pub fn execute(
        &mut self,
        graph: &Graph,
        timing: Option<TimingPlan>,
    ) -> Result<Timed, BackendError> {
        // In L1, another case's operands would take room from this one's buffers and change its verdict.
        self.free(graph, self.memory == Memory::L1)?;
        match self.upload_and_run(graph, timing) {
            Err(BackendError::Illegal(why))
                if why.contains("Out of Memory") && self.free(graph, true)? =>
            {
                self.upload_and_run(graph, timing)
            }
            result => result,
        }
    }

    /// Frees the operands that were dropped, or all that `graph` does not use. True if there were any.
    fn free(&mut self, graph: &Graph, all_others: bool) -> Result<bool, BackendError> {
        let is_used = |id: u64| graph.operands.iter().any(|input| input.id() == id);
        let spare = self
            .resident
            .extract_if(|&id, operand| !operand.is_live() || all_others && !is_used(id));
        let ids: Vec<u64> = spare.map(|(id, _)| id).collect();
        if ids.is_empty() {
            return Ok(false);
        }
        self.process.ask("freeing operands", &Request::Free(ids), &[]).map(|_| true)
    }

    fn upload_and_run(
        &mut self,
        graph: &Graph,
        timing: Option<TimingPlan>,
    ) -> Result<Timed, BackendError> {
        for operand in &graph.operands {
            let id = operand.id();
            if !self.resident.contains_key(&id) {
                let request = Request::Upload { id, spec: operand.spec() };
                self.process.ask("uploading an operand", &request, operand.tensor().data())?;
                self.resident.insert(id, operand.downgrade());
            }
        }
        let inputs = graph.operands.iter().map(|operand| operand.id()).collect();
        let request = Request::Run { program: graph.program.clone(), inputs, timing };
        let eager_us = match self.process.ask("starting a case", &request, &[])? {
            Reply::TimedEagerly(eager_us) => eager_us,
            reply => return self.receive_results(reply),
        };
        match self.process.next_reply().and_then(|reply| self.receive_results(reply)) {
            Ok(timed) => Ok(Timed { eager_us, ..timed }),
            Err(fault @ (BackendError::Hang(_) | BackendError::Crash(_))) => {
                Ok(Timed { eager_us, fault: Some(fault), ..Timed::default() })
            }
            Err(error) => Err(error),
        }
    }

    fn receive_results(&mut self, reply: Reply) -> Result<Timed, BackendError> {
        let Reply::Ran { shapes, traced } = reply else { return Err(self.process.confused()) };
        let computes = self.platform.computes();
        let output = |shape| {
            if computes { self.process.receive_values(shape) } else { Ok(Tensor::zeros(shape)) }
        };
        Ok(Timed {
            outputs: shapes.into_iter().map(output).collect::<Result<_, _>>()?,
            trace_us: traced.us,
            trace_error: traced.error,
            ..Timed::default()
        })
    }
}
