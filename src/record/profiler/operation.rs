//! The lines of every operation but the matmul, grouped into distinct calls.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use super::attributes::Attributes;
use super::codes::{ListedCall, NOT_MODELLED, is_modelled};
use super::flow::CallId;
use super::sheet::Sheet;
use super::tensors::{self, ACTIVATIONS, KnownShards};
use super::{ATTRIBUTES, CORES};
use crate::hardware::{Card, Grid, MAX_GRID_SIDE, ShardSpec, Spec};
use crate::ops::{Inputs, Op, Signature};
use crate::record::{SourceLine, Tally};

/// A call of a cached program repeats the first call's line, whatever its own shapes. It is taken to
/// have others if its time differs from the first's by this factor, and by this many microseconds.
const STALE_FACTOR: f64 = 1.4;
const STALE_US: f64 = 1.5;
/// This stands for the device's grid, which is known only at the profile's end.
const WHOLE_DEVICE: Grid = [0, 0];

/// This is one call of an operation that is modelled.
#[derive(Debug, Clone, PartialEq)]
pub struct OperationCall {
    pub op: Op,
    pub types: Signature,
    /// This is the device's grid, or the cores that split or joined heads.
    pub grid: Grid,
}

/// This says how far the shapes of a call can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ShapeSource {
    Listed,
    /// The line repeats an earlier call's shapes, and those of the result before it stand in.
    Inferred,
    /// The line repeats an earlier call's shapes, and its own are unknown.
    Stale,
}

/// This is one distinct call, with all the times that it was made.
#[derive(Debug, Clone)]
pub struct ProfiledOperation {
    pub id: CallId,
    pub code: String,
    /// These are its tensors, as far as they can be read.
    pub inputs: Vec<Spec>,
    pub outputs: Vec<Spec>,
    /// The error says why the call is not modelled.
    pub call: Result<OperationCall, String>,
    pub shapes: ShapeSource,
    /// The profile does not give its input's shards, so they are spread over its cores.
    pub has_guessed_shards: bool,
    pub tally: Tally,
    /// A profile gives the first of its lines, and a program's run its place.
    pub lines: Vec<u64>,
    pub place: Option<SourceLine>,
}

impl OperationCall {
    /// The results take the places and formats of those that are `listed`.
    pub fn new(op: Op, inputs: Inputs<Spec>, listed: &[Spec], grid: Grid) -> Result<Self> {
        for (place, role) in op.roles().required.iter().enumerate() {
            ensure!(inputs.optional(place).is_some(), "it has no `{role}`");
        }
        let mut outputs = op.outputs(&inputs)?;
        for (own, listed) in outputs.iter_mut().zip(listed) {
            // A slice may cut along several dimensions at once.
            let shape = if matches!(op, Op::Slice(_)) { &listed.shape } else { &own.shape };
            *own = listed.reshaped(shape.clone());
        }
        outputs
            .iter()
            .filter(|spec| spec.values() > 0)
            .try_for_each(|spec| Spec::check_shape(&spec.shape))?;
        Ok(Self { op, types: Signature::new(inputs, outputs), grid })
    }

    pub fn predicted_us(&self, card: &Card) -> Option<f64> {
        self.op.predict_us(&self.types, self.grid, card)
    }

    /// Says what the time depends on that a profile does not give.
    pub fn assumption(&self) -> Option<&'static str> {
        let Op::SdpaDecode(attention) = &self.op else { return None };
        (attention.is_causal && attention.cur_pos.is_empty())
            .then_some("its position is in a tensor, so the cache is taken to be full")
    }
}

impl ProfiledOperation {
    /// Returns the call if its time can be fitted: nothing about it is guessed.
    pub fn certain_call(&self) -> Option<&OperationCall> {
        let call = self.call.as_ref().ok()?;
        (self.shapes == ShapeSource::Listed && call.assumption().is_none()).then_some(call)
    }

    /// Says whether it writes to a tensor that it is given, which a profile lists as a further input.
    pub fn is_given_its_result(&self) -> bool {
        self.call.as_ref().is_ok_and(|call| self.inputs.len() > call.types.inputs.present().count())
    }

    fn read(id: CallId, sheet: &Sheet, code: &str, shards: &KnownShards) -> Self {
        let text = sheet.text(ATTRIBUTES).unwrap_or_default();
        let cores = sheet
            .count(CORES)
            .ok()
            .flatten()
            .filter(|cores| (1..=MAX_GRID_SIDE.pow(2)).contains(cores));
        let [inputs, outputs] =
            ["INPUT", "OUTPUT"].map(|side| tensors::all(sheet, side, shards, cores.unwrap_or(1)));
        let unreadable =
            outputs.first().and_then(|own| own.as_ref().err()).map(ToString::to_string);
        let outputs = Vec::from_iter(outputs.into_iter().map_while(Result::ok));
        let readable = Vec::from_iter(inputs.iter().flatten().cloned());
        let call = || {
            ensure!(is_modelled(code), NOT_MODELLED);
            let attributes = Attributes::parse(&text);
            let output = outputs
                .first()
                .context(unreadable.unwrap_or_else(|| "its result is not listed".into()))?;
            ensure!(!inputs.is_empty(), "its inputs are not listed");
            let inputs = inputs.into_iter().collect::<Result<_>>()?;
            let (op, inputs) = ListedCall { attributes, inputs, output }.read(code)?;
            let grid = match op {
                // Releases of ttnn deal heads out differently, and the cores in use show which ran.
                Op::QkvHeads(_) | Op::ConcatHeads(_) => cores.map(|cores| [cores, 1]),
                _ => None,
            };
            OperationCall::new(op, inputs, &outputs, grid.unwrap_or(WHOLE_DEVICE))
        };
        let call = call().map_err(|error| error.root_cause().to_string());
        let is_sharded = readable.first().is_some_and(|x| x.memory.placement.is_sharded());
        Self {
            id,
            code: code.into(),
            inputs: readable,
            outputs,
            call,
            shapes: ShapeSource::Listed,
            has_guessed_shards: is_sharded && shards.of(sheet, ACTIVATIONS).is_none(),
            tally: Tally::default(),
            lines: Vec::new(),
            place: None,
        }
    }

    /// Returns what a stale line stands for. An elementwise call most often takes the result `before` it.
    /// Its size must go with the `slowdown` against the first call.
    fn after(&self, before: Option<&Spec>, slowdown: f64) -> Self {
        let resized = || {
            let (call, before) = (self.call.as_ref().ok()?, before?);
            let own = &call.types.outputs[0].shape;
            let is_elementwise = matches!(
                call.op,
                Op::Add(_)
                    | Op::Subtract(_)
                    | Op::Mul(_)
                    | Op::Divide(_)
                    | Op::Activate(_)
                    | Op::Typecast(_)
            );
            let takes_it =
                self.inputs.iter().any(|input| input.reshaped(before.shape.clone()) == *before);
            let growth = before.tiles() as f64 / call.types.outputs[0].tiles() as f64;
            let is_plausible = growth.ln() / slowdown.ln() > 0.7;
            if !(is_elementwise && takes_it && call.types.is_interleaved() && is_plausible) {
                return None;
            }
            // A side along which an input is repeated stays at 1.
            let resize = |spec: &Spec| {
                let side = |axis: usize| {
                    if spec.shape[axis] == own[axis] { before.shape[axis] } else { 1 }
                };
                spec.reshaped([0, 1, 2, 3].map(side))
            };
            let [inputs, outputs] =
                [&self.inputs, &self.outputs].map(|specs| Vec::from_iter(specs.iter().map(resize)));
            let roles = call.types.inputs.try_map(|spec| anyhow::Ok(resize(spec))).ok()?;
            let call = Ok(OperationCall::new(call.op.clone(), roles, &outputs, call.grid).ok()?);
            Some(Self { inputs, outputs, call, shapes: ShapeSource::Inferred, ..self.clone() })
        };
        let found =
            resized().unwrap_or_else(|| Self { shapes: ShapeSource::Stale, ..self.clone() });
        Self { tally: Tally::default(), lines: Vec::new(), ..found }
    }
}

/// A call is known by its line's hash, its input's shards, and if the line is stale by the shape that
/// stands in.
type CallKey = (u64, Option<ShardSpec>, Option<Vec<usize>>);

#[derive(Default)]
pub(super) struct OperationReading {
    calls: IndexMap<CallKey, ProfiledOperation>,
    first_us: HashMap<u64, f64>,
}

impl OperationReading {
    /// Returns the line's call, which the caller counts if it lies in the chosen range.
    pub fn find(
        &mut self,
        sheet: &Sheet,
        code: &str,
        us: f64,
        shards: &KnownShards,
        before: Option<&Spec>,
    ) -> &mut ProfiledOperation {
        let (hash, own_shards) = (sheet.call_hash(), shards.of(sheet, ACTIVATIONS));
        let first_us = *self.first_us.entry(hash).or_insert(us);
        let entry = self.calls.entry((hash, own_shards, None));
        let mut index = entry.index();
        let listed = entry
            .or_insert_with(|| ProfiledOperation::read(CallId::Other(index), sheet, code, shards));
        // The time of a decoding step's attention grows with its position.
        let has_fixed_time = listed.call.as_ref().is_ok_and(|call| call.assumption().is_none());
        let [least, most] = [us.min(first_us), us.max(first_us)];
        if has_fixed_time && most > (STALE_FACTOR * least).max(least + STALE_US) {
            let own = listed.after(before, us / first_us);
            let shape = before.filter(|_| own.shapes == ShapeSource::Inferred);
            let entry = self.calls.entry((
                hash,
                own_shards,
                Some(shape.map(|spec| spec.shape.clone()).unwrap_or_default()),
            ));
            index = entry.index();
            entry.or_insert(ProfiledOperation { id: CallId::Other(index), ..own });
        }
        &mut self.calls[index]
    }

    /// Returns the calls in the order in which they first ran, with those outside the range.
    pub fn finish(self, device_grid: Grid) -> Vec<ProfiledOperation> {
        let mut all = Vec::from_iter(self.calls.into_values());
        for call in all.iter_mut().filter_map(|operation| operation.call.as_mut().ok()) {
            call.grid = if call.grid == WHOLE_DEVICE { device_grid } else { call.grid };
        }
        all
    }
}
