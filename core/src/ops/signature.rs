//! An operation's inputs, and the types of one call.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Argument, Call};
use crate::hardware::rule::require;
use crate::hardware::{DType, Grid, Spec, l1};

pub struct Roles {
    pub required: &'static [&'static str],
    pub optional: &'static [&'static str],
}

impl Roles {
    pub const ONLY_X: Self = Self { required: &["x"], optional: &[] };

    pub fn all(&self) -> Vec<&'static str> {
        [self.required, self.optional].concat()
    }
}

/// Something for each input, in the order of the operation's roles.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs<T>(pub Vec<Option<T>>);

impl<T> Inputs<T> {
    pub fn optional(&self, role: usize) -> Option<&T> {
        self.0.get(role)?.as_ref()
    }

    pub fn present(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }

    pub fn try_map<U, E>(&self, mut get: impl FnMut(&T) -> Result<U, E>) -> Result<Inputs<U>, E> {
        let each = self.0.iter().map(|input| input.as_ref().map(&mut get).transpose());
        each.collect::<Result<_, _>>().map(Inputs)
    }
}

impl<T> std::ops::Index<usize> for Inputs<T> {
    type Output = T;

    fn index(&self, role: usize) -> &T {
        self.optional(role).expect("a graph takes no step without its required inputs")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub inputs: Inputs<Spec>,
    pub outputs: Vec<Spec>,
    /// What other tensors leave of each core's L1, for this call's tensors and buffers.
    pub l1_room: u64,
}

impl Signature {
    /// A call that has all of L1 to itself.
    pub fn new(inputs: Inputs<Spec>, outputs: Vec<Spec>) -> Self {
        Self { inputs, outputs, l1_room: l1::TENSOR_ROOM }
    }

    /// The inputs that are there, and then the results.
    pub fn tensors(&self) -> impl Iterator<Item = &Spec> {
        self.inputs.present().chain(&self.outputs)
    }

    /// What the call's own tensors take of each core's L1.
    pub fn l1_bytes(&self, grid: Grid) -> u64 {
        self.tensors().map(|spec| spec.l1_bytes(grid)).sum()
    }

    /// The input at `role` as an argument of the call, if it is there.
    pub fn input(&self, role: usize) -> Option<Argument> {
        self.inputs.optional(role).map(|_| Argument::Input(role))
    }

    /// `call` with the place of its results.
    pub fn placing(&self, call: Call) -> Call {
        call.with("memory_config", self.outputs[0].memory)
    }

    pub fn output_tiles(&self) -> f64 {
        self.outputs.iter().map(|spec| spec.tiles() as f64).sum()
    }

    /// For the calls whose first input may not be bfp4.
    pub fn refuse_bfp4(&self) -> Result<(), String> {
        require!(self.inputs[0].format != DType::Bfp4, "it takes bf16 or bfp8, not bfp4");
        Ok(())
    }

    pub fn is_interleaved(&self) -> bool {
        self.tensors().all(|spec| !spec.memory.placement.is_sharded())
    }

    /// Whether every tensor is interleaved and in tiles.
    pub fn is_plain(&self) -> bool {
        self.is_interleaved() && self.inputs.present().all(|spec| !spec.row_major)
    }

    /// A call that goes tile by tile holds two tiles of each tensor at a time. It works on shards
    /// where they lie.
    pub fn streaming_buffers_end(&self) -> Result<u64, String> {
        let streamed = self.tensors().filter(|spec| !spec.memory.placement.is_sharded());
        l1::buffers_end(streamed.map(|spec| 2 * spec.format.tile_bytes()).sum())
    }
}
