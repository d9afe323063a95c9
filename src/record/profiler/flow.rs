//! Which call hands its result to which. A profile gives tensors no ids, so this is a guess from their
//! types and order.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::hardware::Spec;

/// A distinct call keeps the numbers of this many of its lines.
const MOST_LINES: usize = 16;

/// This names a distinct call, however its list is sorted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CallId {
    Matmul(usize),
    Other(usize),
}

/// So many times, one call's result was read by another call and by nothing else.
#[derive(Debug, Clone)]
pub struct Handover {
    pub from: CallId,
    pub to: CallId,
    pub calls: usize,
    /// These are the first lines of the profile on which each side stands.
    pub lines: [Vec<u64>; 2],
}

pub(super) fn note_line(lines: &mut Vec<u64>, line: u64) {
    lines.extend((lines.len() < MOST_LINES).then_some(line));
}

#[derive(Default)]
pub(super) struct FlowReading {
    /// For each type of tensor, this is the last handover of one, until a later call reads that type too.
    open: HashMap<Spec, [(CallId, u64); 2]>,
    /// This is the call before, with its line and its result.
    last: Option<(CallId, u64, Spec)>,
    last_counts: bool,
    handovers: IndexMap<[CallId; 2], Handover>,
}

impl FlowReading {
    pub fn last_result(&self) -> Option<&Spec> {
        self.last.as_ref().map(|(.., spec)| spec)
    }

    /// A call whose tensors are unknown has no `id`. One outside the range does not count.
    pub fn observe(&mut self, id: Option<CallId>, line: u64, tensors: [&[Spec]; 2], counts: bool) {
        let without_shards = |spec: &Spec| spec.clone().placed(spec.memory.placement);
        let [inputs, outputs] =
            tensors.map(|specs| Vec::from_iter(specs.iter().map(without_shards)));
        for spec in &inputs {
            self.open.remove(spec);
        }
        let last = self
            .last
            .take()
            .filter(|(.., result)| counts && self.last_counts && inputs.contains(result));
        self.last_counts = counts;
        if let Some(((from, from_line, result), to)) = last.zip(id) {
            self.open.insert(result, [(from, from_line), (to, line)]);
        }
        for spec in &outputs {
            let closed = self.open.remove(spec);
            closed.into_iter().for_each(|pair| self.count(pair));
        }
        self.last = id.zip(outputs.into_iter().next()).map(|(id, result)| (id, line, result));
    }

    fn count(&mut self, [(from, from_line), (to, to_line)]: [(CallId, u64); 2]) {
        let first = Handover { from, to, calls: 0, lines: Default::default() };
        let handover = self.handovers.entry([from, to]).or_insert(first);
        handover.calls += 1;
        note_line(&mut handover.lines[0], from_line);
        note_line(&mut handover.lines[1], to_line);
    }

    pub fn finish(mut self) -> Vec<Handover> {
        let mut rest = Vec::from_iter(std::mem::take(&mut self.open).into_values());
        rest.sort_by_key(|[(_, line), _]| *line);
        rest.into_iter().for_each(|pair| self.count(pair));
        self.handovers.into_values().collect()
    }
}
