//! Answers one process's watcher: it computes each call's values, and scores them.

use std::collections::HashMap;
use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use super::buffers::Buffers;
use super::cache_write::PlannedWrite;
use super::call::DeviceTensor;
use super::contents::{BufferContents, Proof};
use super::ledger::LineLedger;
use super::message::{
    self, BufferId, Converter, HostTransfer, Occurrence, Payload, Question, WatcherAnswer,
};
use super::outcome::CallOutcome;
use super::reading::CallGraph;
use super::resolved::{Emulation, Resolved, shown};
use super::{padding, traps};
use crate::hardware::{Card, DType};
use crate::ops::Exact;
use crate::record::{CallForm, SourceLine};
use crate::tensix::formats;
use crate::tensor::Tensor;

#[derive(Clone)]
pub struct RunPolicy {
    pub card: Card,
    /// Each call is held against f64.
    pub check: bool,
    /// The program stops at the first call that is not exact.
    pub must_be_exact: bool,
    pub on_device: bool,
}

pub struct WatcherServer {
    policy: RunPolicy,
    ledger: Arc<Mutex<LineLedger>>,
    calls: HashMap<u64, Arc<Resolved>>,
    buffers: Buffers,
    /// A call may free its own inputs, and its golden function still needs them.
    freed: Vec<BufferId>,
    /// This is the row that last wrote each buffer.
    makers: HashMap<BufferId, usize>,
}

impl WatcherServer {
    pub fn new(policy: RunPolicy, ledger: Arc<Mutex<LineLedger>>) -> Self {
        let (calls, buffers, freed, makers) = Default::default();
        Self { policy, ledger, calls, buffers, freed, makers }
    }

    pub fn serve(mut self, mut stream: &UnixStream) {
        let mut reader = BufReader::new(stream);
        while let Some((question, mut payload)) = message::receive(&mut reader) {
            let is_awaited =
                !matches!(question, Ok(Question::Compute(Occurrence { unawaited: true, .. })));
            let answer = question.context("the watcher's message cannot be read");
            let answer = answer.and_then(|question| self.answer(question, &mut payload));
            if !payload.finish() {
                return;
            }
            let answer = answer.unwrap_or_else(|error| {
                let nowhere = SourceLine::default();
                self.stop(&nowhere, "gr00t-bench", &format!("{error:#}"))
            });
            if is_awaited && message::send(&mut stream, &answer).is_err() {
                return;
            }
        }
    }

    fn ledger(&self) -> MutexGuard<'_, LineLedger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&mut self, question: Question, payload: &mut Payload) -> Result<WatcherAnswer> {
        if let Some(stopped) = &self.ledger().results.stopped {
            return Ok(WatcherAnswer::stopping(stopped.to_string()));
        }
        match question {
            Question::Started { ttnn_version } => self.ledger().ttnn_version = ttnn_version,
            Question::Resolve { number, call, forgotten } => {
                forgotten.iter().for_each(|number| drop(self.calls.remove(number)));
                self.ledger().grid = Some(call.grid);
                self.calls.insert(number, Resolved::of(*call, &self.policy.card).into());
            }
            Question::Compute(occurrence) => return self.compute(occurrence, payload),
            Question::StandIn(occurrence) => return self.stand_in(occurrence, payload),
            Question::Fetch { buffer, tensor, reference } => {
                return self.fetch(buffer, &tensor, reference);
            }
            Question::Write(transfer) => self.write(transfer, payload)?,
            Question::Read(transfer) => return self.read(&transfer, payload),
            Question::ReadLostPadding { place, name } => {
                return Ok(self.read_lost_padding(&place, &name));
            }
            Question::Replayed { place, freed, overwritten } => {
                self.buffers.free(freed);
                for buffer in overwritten {
                    self.buffers.doubt(buffer, "it reads a tensor that a trace has written over");
                    let mut ledger = self.ledger();
                    let row = ledger.row(&place, "ttnn.execute_trace");
                    ledger.trap(row, traps::OVERWRITTEN);
                }
            }
            Question::Stop { place, name, reason } => return Ok(self.stop(&place, &name, &reason)),
        }
        Ok(WatcherAnswer::default())
    }

    fn stop(&self, place: &SourceLine, name: &str, reason: &str) -> WatcherAnswer {
        let mut ledger = self.ledger();
        let row = ledger.row(place, name);
        WatcherAnswer::stopping(ledger.stop(row, reason))
    }

    fn refusal(
        &self,
        place: &SourceLine,
        name: &str,
        inexact: Option<&str>,
    ) -> Option<WatcherAnswer> {
        let why = inexact.filter(|_| self.policy.must_be_exact)?;
        Some(self.stop(place, name, &format!("{why}, and --exact was given")))
    }

    fn resolved(&self, occurrence: &Occurrence) -> Result<Arc<Resolved>> {
        self.calls.get(&occurrence.number).cloned().context("a call was never resolved")
    }

    fn inputs(
        &mut self,
        occurrence: &Occurrence,
        resolved: &Resolved,
    ) -> Result<Vec<BufferContents>> {
        let inputs = occurrence.inputs.iter().zip(&resolved.call.inputs);
        inputs.map(|(&id, tensor)| self.buffers.read(id, tensor)).collect()
    }

    fn compute(
        &mut self,
        mut occurrence: Occurrence,
        payload: &mut Payload,
    ) -> Result<WatcherAnswer> {
        let earlier = std::mem::replace(&mut self.freed, std::mem::take(&mut occurrence.freed));
        self.buffers.free(earlier);
        let resolved = self.resolved(&occurrence)?;
        let (place, call) = (&occurrence.place, &resolved.call);
        let from_card = call.results.iter().map(|result| payload.next_if_any(result));
        let from_card: Option<Vec<Tensor>> = from_card.collect::<Result<_>>()?;
        let outcome = match &resolved.emulation {
            Emulation::Needless => Ok(CallOutcome::default()),
            Emulation::Lacking(why) => Err(why.clone()),
            Emulation::Graph(graph) => {
                self.emulate(&occurrence, &resolved, graph).map_err(|error| format!("{error:#}"))
            }
        };
        let inexact = outcome.as_ref().map_or_else(|why| Some(&**why), |own| own.doubt.as_deref());
        if let Some(refusal) = self.refusal(place, &call.name, inexact) {
            return Ok(refusal);
        }
        let outcome = match (outcome, &from_card) {
            (Ok(outcome), _) => outcome,
            (Err(why), Some(values)) => {
                let given = |held: &Tensor| BufferContents::new(held.clone(), None, Proof::Given);
                CallOutcome {
                    doubt: Some(why),
                    outputs: values.iter().map(given).collect(),
                    ..CallOutcome::default()
                }
            }
            (Err(why), None) if occurrence.unawaited => {
                return Ok(self.stop(place, &call.name, &why));
            }
            (Err(why), None) => return Ok(WatcherAnswer::inexact(why)),
        };
        self.keep(&occurrence, &resolved, outcome, from_card.unwrap_or_default());
        let RunPolicy { must_be_exact, on_device, .. } = self.policy;
        let cannot_fail = resolved.cannot_fail && !must_be_exact && !on_device;
        Ok(WatcherAnswer { cannot_fail, ..WatcherAnswer::default() })
    }

    fn emulate(
        &mut self,
        at: &Occurrence,
        resolved: &Resolved,
        graph: &CallGraph,
    ) -> Result<CallOutcome> {
        let (inputs, check) = (self.inputs(at, resolved)?, self.policy.check);
        let writes = graph.program.steps.iter().filter_map(|step| PlannedWrite::of(step, &inputs));
        let writes = writes.collect::<Result<Vec<_>>>()?;
        if writes.is_empty() {
            let outcome = CallOutcome::of(resolved, graph, &inputs, check)?;
            drop(inputs);
            if let Some(value) = padding::written_to_input(&resolved.call) {
                self.buffers.fill_padding(at.inputs[0], &resolved.call.inputs[0], value);
            }
            return Ok(outcome);
        }
        // With no other holder, a cache changes where it lies.
        self.buffers.free(writes.iter().map(|write| at.inputs[write.cache]));
        let mut inputs = Vec::from_iter(inputs.into_iter().map(Some));
        let outcomes = writes.iter().filter_map(|write| write.apply(&mut inputs, check));
        Ok(outcomes.fold(CallOutcome::default(), CallOutcome::and))
    }

    fn stand_in(&mut self, occurrence: Occurrence, payload: &mut Payload) -> Result<WatcherAnswer> {
        let resolved = self.resolved(&occurrence)?;
        let references = if self.policy.check { payload.values_left() / 2 } else { 0 };
        let mut results = resolved.call.results.iter();
        let mut rounded = Vec::new();
        while let Some(result) = results.next().filter(|_| payload.values_left() > references) {
            rounded.push((result, payload.next(result)?));
        }
        let mut outputs = Vec::new();
        for (result, held) in rounded {
            let reference = payload.next_if_any(result)?.map(|values| Exact::Given(values.into()));
            outputs.push(BufferContents::new(held, reference, Proof::Impossible));
        }
        let doubt = format!("{}, so ttnn's golden function stood in", occurrence.reason);
        let inputs = self.inputs(&occurrence, &resolved)?;
        let outcome = CallOutcome::unscored(&inputs, outputs, Some(doubt), self.policy.check);
        self.keep(&occurrence, &resolved, outcome, Vec::new());
        Ok(WatcherAnswer::default())
    }

    /// Records the call and stores its results. A card's own values replace the emulator's, so
    /// that each later call is judged alone.
    fn keep(
        &mut self,
        at: &Occurrence,
        resolved: &Resolved,
        outcome: CallOutcome,
        from_card: Vec<Tensor>,
    ) {
        let (call, is_exact) = (&resolved.call, outcome.doubt.is_none());
        let row = self.ledger().record(&at.place, &call.name, &resolved.form, &outcome);
        resolved.traps.iter().for_each(|trap| self.ledger().trap(row, trap));
        // A view reads nothing, and its readers read the buffer behind it.
        if !call.is_view() {
            at.inputs.iter().for_each(|&input| self.note_reader(input, row));
            self.makers.extend(at.results.iter().map(|&result| (result, row)));
        }
        if self.makers.len() > 2 * self.buffers.count() + 1024 {
            self.makers.retain(|&id, _| self.buffers.is_written(id) || at.results.contains(&id));
        }
        let targets = at.results.iter().zip(&call.results);
        let mut from_card = from_card.into_iter();
        for ((&id, tensor), mut contents) in targets.zip(outcome.outputs) {
            let can_compare = is_exact && contents.proof != Proof::Impossible;
            contents.proof = if can_compare { Proof::Pending(row) } else { Proof::Impossible };
            if let Some(real) = from_card.next() {
                contents = self.adopt(contents, real);
            }
            self.buffers.write(id, tensor, contents);
        }
    }

    fn note_reader(&self, buffer: BufferId, reader: usize) {
        if let Some(&maker) = self.makers.get(&buffer) {
            self.ledger().note_reader(maker, reader);
        }
    }

    fn adopt(&self, contents: BufferContents, real: Tensor) -> BufferContents {
        if let Proof::Pending(row) = contents.proof {
            self.ledger().compared(row, contents.difference(&real));
        }
        contents.replaced_by(real)
    }

    fn fetch(
        &mut self,
        buffer: BufferId,
        tensor: &DeviceTensor,
        reference: bool,
    ) -> Result<WatcherAnswer> {
        if !self.buffers.is_written(buffer) {
            return Ok(WatcherAnswer::inexact("the values of one of its inputs are not known"));
        }
        let contents = self.buffers.read(buffer, tensor)?;
        let values = if reference {
            contents.reference().tensor()
        } else {
            Tensor::clone(&contents.held.values)
        };
        Ok(WatcherAnswer { values: values.into_data(), ..WatcherAnswer::default() })
    }

    fn write(&mut self, transfer: HostTransfer, payload: &mut Payload) -> Result<()> {
        let HostTransfer { place, name, buffer, tensor, converter, padding, freed, .. } = transfer;
        self.buffers.free(freed);
        let (sent, given) = (payload.next(&tensor)?, payload.next_if_any(&tensor)?);
        let (held, given) = match converter {
            None => (sent, given),
            Some(Converter::Host) => (formats::upload(&sent, tensor.dtype()?), Some(sent)),
            Some(Converter::Device) => {
                (formats::typecast(&sent, DType::Fp32, tensor.dtype()?), Some(sent))
            }
        };
        let padding = padding.as_deref().map(str::parse).transpose()?;
        let outcome = CallOutcome::of_upload(held, given, padding, self.policy.check);
        let form =
            CallForm { outputs: vec![shown(&tensor)], call_us: Some(0.0), ..CallForm::default() };
        self.ledger().record(&place, &name, &form, &outcome);
        for contents in outcome.outputs {
            self.buffers.write(buffer, &tensor, contents);
        }
        Ok(())
    }

    fn read(&mut self, transfer: &HostTransfer, payload: &mut Payload) -> Result<WatcherAnswer> {
        let HostTransfer { place, name, buffer, tensor, with_padding, .. } = transfer;
        let mut contents = self.buffers.read(*buffer, tensor)?;
        if let Some(real) = payload.next_if_any(tensor)? {
            contents = self.adopt(contents, real);
        }
        let seen = if *with_padding {
            let whole = DeviceTensor { shape: tensor.padded_shape.clone(), ..tensor.clone() };
            self.buffers.read(*buffer, &whole)?
        } else {
            contents.clone()
        };
        let unknown = "some rows that it reads come from padding, or from memory that ttnn leaves \
                       unwritten, and are taken as zeros";
        let doubt = seen.doubt.or(seen.has_unknown_values().then_some(unknown));
        if let Some(refusal) = self.refusal(place, name, doubt) {
            return Ok(refusal);
        }
        let form =
            CallForm { inputs: vec![shown(tensor)], call_us: Some(0.0), ..CallForm::default() };
        let accumulated_rel_l2 = self.policy.check.then(|| contents.accumulated_rel_l2()).flatten();
        let outcome = CallOutcome {
            doubt: doubt.map(String::from),
            accumulated_rel_l2,
            ..CallOutcome::default()
        };
        let row = self.ledger().record(place, name, &form, &outcome);
        self.note_reader(*buffer, row);
        if self.policy.on_device {
            return Ok(WatcherAnswer::default());
        }
        Ok(WatcherAnswer {
            values: seen.held.values.data().to_vec(),
            has_padding: !(contents.held.is_clean() && contents.in_probe().is_clean()),
            ..WatcherAnswer::default()
        })
    }

    fn read_lost_padding(&self, place: &SourceLine, name: &str) -> WatcherAnswer {
        let why = "the padding of a tensor that was first copied to the host is taken as zeros";
        self.refusal(place, name, Some(why)).unwrap_or_else(|| {
            let form = CallForm { call_us: Some(0.0), ..CallForm::default() };
            let outcome = CallOutcome { doubt: Some(why.into()), ..CallOutcome::default() };
            self.ledger().record(place, name, &form, &outcome);
            WatcherAnswer::default()
        })
    }
}
