//! A worker with the device open, and the operands that are resident in it.

use std::collections::{HashMap, HashSet};

use super::CardSession;
use super::child::{OPENING, WorkerProcess};
use super::protocol::{Reply, WorkerRequest};
use crate::backend::{BackendError, Timed, TimingPlan};
use crate::graph::{Graph, Operand, WeakOperand};
use crate::hardware::{Platform, Spec};
use crate::tensor::Tensor;

pub struct Connection {
    pub process: WorkerProcess,
    pub platform: Platform,
    /// The id and the place of each operand in the worker, with the worker's number for it.
    resident: HashMap<(u64, Spec), (u64, WeakOperand)>,
    uploads: u64,
}

fn keys(graph: &Graph) -> impl Iterator<Item = (u64, Spec)> {
    graph.operands.iter().map(Operand::id).zip(graph.program.inputs.iter().cloned())
}

/// Whether running it may change its operands on the device.
pub fn overwrites(graph: &Graph) -> bool {
    graph.program.steps.iter().any(|step| step.op.in_place().is_some())
}

impl Connection {
    /// Has a worker that has loaded ttnn open the device.
    pub fn open(mut process: WorkerProcess, session: &CardSession) -> Result<Self, BackendError> {
        let mut options = session.options.clone();
        if session.only_card().is_some() {
            options.device_id = 0;
        }
        let request = WorkerRequest::Open(options.into());
        let Reply::Opened(platform) = process.ask(OPENING, &request, &[])? else {
            return Err(process.confused());
        };
        process.patience = session.patience(platform.kind);
        Ok(Self { process, platform, resident: HashMap::new(), uploads: 0 })
    }

    /// Runs `graph` once, or times it.
    pub fn execute(
        &mut self,
        graph: &Graph,
        timing: Option<TimingPlan>,
    ) -> Result<Timed, BackendError> {
        // In L1, another case's operands would take room from this one's buffers and change its
        // verdict, and so would the hole that they leave.
        let used: HashSet<_> = keys(graph).collect();
        let in_l1 = |(_, spec): &(u64, Spec)| spec.memory.placement.is_in_l1();
        let has_strangers = self.resident.keys().any(|key| in_l1(key) && !used.contains(key));
        self.free(|key| has_strangers && in_l1(key))?;
        let result = match self.upload_and_run(graph, timing) {
            Err(BackendError::Illegal(why))
                if why.contains("Out of Memory") && self.free(|key| !used.contains(key))? =>
            {
                self.upload_and_run(graph, timing)
            }
            result => result,
        };
        if overwrites(graph) && self.process.is_running() {
            self.free(|key| used.contains(key))?;
        }
        result
    }

    /// Frees the operands that were dropped or are `unwanted`, and says whether there were any.
    fn free(&mut self, unwanted: impl Fn(&(u64, Spec)) -> bool) -> Result<bool, BackendError> {
        let spare =
            self.resident.extract_if(|key, (_, operand)| !operand.is_live() || unwanted(key));
        let ids: Vec<u64> = spare.map(|(_, (id, _))| id).collect();
        if ids.is_empty() {
            return Ok(false);
        }
        self.process.ask("freeing operands", &WorkerRequest::Free(ids), &[]).map(|_| true)
    }

    fn upload_and_run(
        &mut self,
        graph: &Graph,
        timing: Option<TimingPlan>,
    ) -> Result<Timed, BackendError> {
        for (operand, key) in graph.operands.iter().zip(keys(graph)) {
            if !self.resident.contains_key(&key) {
                self.uploads += 1;
                let request = WorkerRequest::Upload { id: self.uploads, spec: key.1.clone() };
                let values = if self.platform.computes() { operand.tensor().data() } else { &[] };
                self.process.ask("uploading an operand", &request, values)?;
                self.resident.insert(key, (self.uploads, operand.downgrade()));
            }
        }
        let inputs = keys(graph).map(|key| self.resident[&key].0).collect();
        let request = WorkerRequest::Run { program: graph.program.clone(), inputs, timing };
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
