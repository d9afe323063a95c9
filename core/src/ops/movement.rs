//! Operations that only move values about. Moving the values' positions instead shows where each
//! one goes, so the reference and the backward pass need no code of their own.

use anyhow::Result;

use super::{Call, Exact, Held, Inputs, Matrix, Operation, Regime, Signature, Takes, Work};
use crate::hardware::rule::require;
use crate::hardware::{Card, DType, Grid, Spec, TILE, l1};
use crate::tensix::formats::typecast;
use crate::tensor::Tensor;

/// The kernels that cut and join row-major tensors keep about this many rows in flight.
const ROWS_PER_WAIT: f64 = 1.5;

/// How ttnn moves the values.
pub enum Moves {
    /// Nothing moves, and no kernel runs.
    View,
    /// Whole tiles are dealt out to the cores.
    Tiles,
    /// Each tile of the result is assembled from parts of others.
    Rows,
}

impl Moves {
    /// The method for cutting or joining tensors like `x` at the places `cuts` along `axis`.
    pub fn of_cuts(x: &Spec, axis: usize, mut cuts: impl Iterator<Item = usize>) -> Self {
        let keeps_tiles = axis + 2 < x.shape.len() || cuts.all(|cut| cut.is_multiple_of(TILE));
        if keeps_tiles { Self::Tiles } else { Self::Rows }
    }

    pub(super) fn work<'a>(&self, types: &'a Signature, grid: Grid, card: &Card) -> Work<'a> {
        let x = &types.inputs[0];
        match self {
            _ if x.row_major => Work::rows(x, &types.outputs[0], ROWS_PER_WAIT, grid),
            Self::Rows => Work::retile(types, grid, card),
            Self::View | Self::Tiles => Work::copy(types, 1.0, grid),
        }
    }
}

/// ttnn accepts any head size, but on the simulator it then gives other values than it should.
pub(super) fn whole_tiles(head_dim: usize) -> Result<(), String> {
    head_dim.is_multiple_of(TILE).then_some(()).ok_or_else(|| {
        format!("ttnn moves heads by whole tiles, and garbles heads of {head_dim}; pad them to a multiple of {TILE}")
    })
}

pub trait Movement {
    const NAME: &str;

    /// The shapes of the results, which take the first input's format and place.
    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>>;

    /// As [`Operation::call`].
    fn call(&self, types: &Signature) -> Call;

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>>;

    fn method(&self, types: &Signature) -> Moves;

    /// The time of a move that is no view.
    fn moving_us(&self, types: &Signature, grid: Grid, card: &Card) -> f64 {
        self.method(types).work(types, grid, card).us(card)
    }

    /// Whether the values that share an exponent in a block format stay together.
    fn keeps_blocks(&self, _types: &Signature) -> bool {
        true
    }

    /// Whether ttnn takes the tiles apart as they are, which it cannot do with bfp4.
    fn untiles(&self, _types: &Signature) -> bool {
        false
    }

    /// As [`Operation::check`], for a move that keeps tiles whole. Most hold two at a time.
    fn check(&self, types: &Signature) -> Result<u64, String> {
        l1::buffers_end(2 * types.inputs[0].format.tile_bytes())
    }
}

/// ttnn cuts through tiles with several kernels that size themselves to the L1 that is free. They
/// work on copies of the tensors, in bf16 for a block format.
fn check_retiling(types: &Signature, grid: Grid) -> Result<u64, String> {
    let is_packed = types.inputs[0].format.is_block();
    let format = if is_packed { DType::Bf16 } else { types.inputs[0].format };
    let copies: u64 =
        types.tensors().map(|spec| Spec { format, ..spec.clone() }.l1_bytes(grid)).sum();
    let (buffers, room) = (6 * format.tile_bytes(), types.l1_room);
    let needed = types.l1_bytes(grid) + copies + buffers as u64;
    require!(
        copies == 0 || needed <= room,
        "with ttnn's copies of its tensors, it needs about {needed} B of each core's L1 and has {room} B"
    );
    l1::buffers_end(buffers)
}

/// For each output value, its position among the values of all inputs, kept in the bits of an f32.
fn origins(
    types: &Signature,
    rearrange: impl Fn(&[&Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let mut positions = 0u32..;
    let number = |spec: &Spec| {
        let own = positions.by_ref().take(spec.values());
        Tensor::new(spec.shape.clone(), own.map(f32::from_bits).collect())
    };
    let numbered = types.inputs.present().map(number).collect::<Result<Vec<_>>>()?;
    rearrange(&Vec::from_iter(&numbered))
}

/// The reference of a move.
pub(super) fn moved_exactly(
    types: &Signature,
    inputs: &Inputs<Exact>,
    rearrange: impl Fn(&[&Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Matrix>> {
    let mut values = Vec::new();
    inputs.present().for_each(|input| values.extend(&input.matrix()));
    let gather = |origins: Tensor| {
        let moved = origins.data().iter().map(|origin| values[origin.to_bits() as usize]);
        let size = (origins.batch() * origins.rows(), origins.cols());
        Ok(Matrix::from_shape_vec(size, moved.collect())?)
    };
    origins(types, rearrange)?.into_iter().map(gather).collect()
}

/// The gradients at a move's inputs.
pub(super) fn moved_back(
    types: &Signature,
    at_outputs: &[Matrix],
    rearrange: impl Fn(&[&Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Matrix>> {
    let sizes = || types.inputs.present().map(Spec::stacked);
    let mut gradients = vec![0.0; sizes().map(|(rows, cols)| rows * cols).sum()];
    for (origins, at_output) in origins(types, rearrange)?.iter().zip(at_outputs) {
        for (origin, gradient) in origins.data().iter().zip(at_output) {
            gradients[origin.to_bits() as usize] += gradient;
        }
    }
    let mut rest = gradients.into_iter();
    let next = |size: (usize, usize)| {
        Ok(Matrix::from_shape_vec(size, rest.by_ref().take(size.0 * size.1).collect())?)
    };
    sizes().map(next).collect()
}

impl<M: Movement> Operation for M {
    fn name(&self) -> &'static str {
        M::NAME
    }

    fn takes(&self) -> Takes {
        Takes { shards: false, rows: true, integers: true }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(self.shapes(inputs)?.into_iter().map(|shape| inputs[0].reshaped(shape)).collect())
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        Movement::call(self, types)
    }

    fn check(&self, types: &Signature, grid: Grid) -> Result<u64, String> {
        if self.untiles(types) {
            types.refuse_bfp4()?;
        }
        match self.method(types) {
            Moves::View => l1::buffers_end(0),
            Moves::Rows => check_retiling(types, grid),
            Moves::Tiles => Movement::check(self, types),
        }
    }

    fn knows_l1(&self, types: &Signature) -> bool {
        !matches!(self.method(types), Moves::Rows)
    }

    fn shares_buffer(&self, types: &Signature) -> bool {
        matches!(self.method(types), Moves::View)
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        Some(if self.shares_buffer(types) { 0.0 } else { self.moving_us(types, grid, card) })
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        match self.method(types) {
            Moves::View => None,
            Moves::Tiles => Some(Regime::copy(types)),
            Moves::Rows => {
                // Each operation has one kernel for rows, and another for tiles.
                let layout = if types.inputs[0].row_major { "row-major " } else { "" };
                Some(
                    Regime::of("moving rows", types)
                        .with(true, format_args!("{layout}{}", M::NAME)),
                )
            }
        }
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let moved = self.rearrange(&inputs.present().map(|held| &**held).collect::<Vec<_>>())?;
        let dtype = types.inputs[0].format;
        if !dtype.is_block() || self.keeps_blocks(types) {
            return Ok(moved);
        }
        // The move breaks up the blocks, so the results are rounded again.
        Ok(moved.iter().map(|tensor| typecast(tensor, DType::Bf16, dtype)).collect())
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        moved_exactly(types, inputs, |inputs| self.rearrange(inputs))
    }

    fn backward(&self, types: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        moved_back(types, at, |inputs| self.rearrange(inputs))
    }
}
