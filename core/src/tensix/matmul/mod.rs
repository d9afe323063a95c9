//! ttnn's matmul kernels on the matrix unit: K blocks, the packer's accumulation, bias and activation.

mod recipe;

use anyhow::{Result, ensure};
use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

pub use recipe::Recipe;
pub use recipe::{Arithmetic, Order};

use super::formats::{add_in_l1, add_in_l1_bf16, pack, truncate_to_tf32};
use super::matrix::{
    ActivationTile, MatrixKernel, MatrixUnit, Tile, WeightTile, ZERO_TILE, prefetch_rows,
    vectorised,
};
use super::ops::{self, BinaryKernel, Datapath, Operator, Side};
use crate::hardware::{DType, TILE, tiles};
use crate::tensor::Tensor;

/// Tile rows that share each loaded weight tile.
const BAND: usize = 16;

/// Operands already in their device formats. `w` is one matrix, or one for each of `a`'s.
pub struct Product<'a> {
    pub a: &'a Tensor,
    pub w: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    /// Where each tile column of `w` stands in the whole weight, if `w` is a sample of it.
    pub tile_columns: Option<&'a [usize]>,
}

impl Product<'_> {
    /// The bf16 result.
    pub fn compute(&self, arithmetic: Arithmetic, kernel: MatrixKernel) -> Result<Tensor> {
        self.follow(arithmetic.into(), kernel)
    }

    /// The result in the recipe's format. Each tile is summed by one thread, so the thread count
    /// cannot change it.
    pub fn follow(&self, recipe: Recipe, kernel: MatrixKernel) -> Result<Tensor> {
        let (a, w) = (self.a, self.w);
        ensure!(
            a.cols() == w.rows()
                && [1, a.batch()].contains(&w.batch())
                && !a.data().is_empty()
                && !w.data().is_empty(),
            "cannot multiply {:?} by {:?}",
            a.shape(),
            w.shape()
        );
        if let Some(bias) = self.bias {
            ensure!(
                bias.data().len() == w.cols(),
                "a bias of {:?} does not fit {} columns",
                bias.shape(),
                w.cols()
            );
        }
        let (depth, cols) = (a.cols(), w.cols());
        let mut result = Tensor::zeros(a.shape_with(a.rows(), cols));
        let mut room = bytemuck::zeroed_vec(tiles(depth) * tiles(a.rows()).min(BAND));
        for (batch, matrix) in result.data_mut().chunks_mut(a.rows() * cols).enumerate() {
            let (activations, weights) =
                (without_repeats(a.matrix(batch), depth), w.matrix(batch % w.batch()));
            let (computed, repeats) = matrix.split_at_mut(activations.len() / depth * cols);
            let bands = activations.chunks(BAND * TILE * depth);
            for (band, rows) in bands.zip(computed.chunks_mut(BAND * TILE * cols)) {
                self.fill(rows, &Band::new(&mut room, band, depth, weights), recipe, kernel);
            }
            let last = &computed[computed.len() - cols..];
            repeats.chunks_mut(cols).for_each(|row| row.copy_from_slice(last));
        }
        if let Some(bias) = self.bias.filter(|_| recipe.separate_bias) {
            let bias = bias.clone().reshape([cols])?;
            let terms = [Side::Tensor(&result, recipe.out), Side::Tensor(&bias, DType::Bf16)];
            result = BinaryKernel::plain(Operator::Add, recipe.out).compute(terms, result.shape());
        }
        if let Some(activation) = recipe.activation.filter(|_| recipe.separate_activation) {
            result = ops::activate(&result, activation, recipe.out);
        }
        Ok(result)
    }

    fn fill(&self, rows: &mut [f32], band: &Band, recipe: Recipe, kernel: MatrixKernel) {
        let mut rows = ArrayViewMut2::from_shape((rows.len() / band.cols, band.cols), rows)
            .expect("a band is whole rows");
        let strips: Vec<_> = rows.axis_chunks_iter_mut(Axis(1), TILE).collect();
        strips.into_par_iter().with_max_len(1).enumerate().for_each(|(column, mut strip)| {
            let sums = band.sum(column, self.origin(column), recipe, kernel);
            let sums = self.finish(sums, column, recipe);
            let rows = strip.rows_mut().into_iter().filter_map(|row| row.into_slice());
            for (row, sums) in rows.zip(sums.as_flattened()) {
                row.copy_from_slice(&sums[..row.len()]);
            }
        });
    }

    fn origin(&self, column: usize) -> usize {
        self.tile_columns.and_then(|columns| columns.get(column).copied()).unwrap_or(column)
    }

    /// Does whatever is fused after the sum, and packs.
    fn finish(&self, mut sums: Vec<Tile>, column: usize, recipe: Recipe) -> Vec<Tile> {
        let Arithmetic { fidelity, fp32_acc, .. } = recipe.sums;
        let rows = sums.as_flattened_mut();
        if recipe.rereads_sum {
            rows.as_flattened_mut().iter_mut().for_each(|sum| *sum = truncate_to_tf32(*sum));
        }
        if let Some(bias) = self.bias.filter(|_| !recipe.separate_bias) {
            if recipe.spill_every.is_some() {
                pack(rows.as_flattened_mut(), recipe.out);
            }
            let (path, bias) = (Datapath { fidelity, fp32_acc }, &bias.data()[column * TILE..]);
            vectorised(
                #[inline(always)]
                || {
                    for row in rows.iter_mut() {
                        for (sum, &bias) in row.iter_mut().zip(bias) {
                            *sum = path.add(*sum, bias);
                        }
                    }
                },
            );
        }
        if let Some(activation) = recipe.activation.filter(|_| !recipe.separate_activation) {
            ops::activate_registers(rows, activation, fp32_acc);
        }
        pack(rows.as_flattened_mut(), recipe.out);
        sums
    }
}

/// A matrix without the rows at its end that repeat the one before, as pad rows do.
fn without_repeats(matrix: &[f32], cols: usize) -> &[f32] {
    let mut rows = bytemuck::cast_slice::<f32, u32>(matrix).chunks(cols).rev();
    let last = rows.next();
    &matrix[..matrix.len() - cols * rows.take_while(|&row| Some(row) == last).count()]
}

/// Some rows of activations, by K tile and then by tile row, and the weights that they meet.
struct Band<'a> {
    activations: &'a [ActivationTile],
    height: usize,
    weights: &'a [f32],
    cols: usize,
}

impl<'a> Band<'a> {
    /// Loads the `rows` into the start of `room`.
    fn new(room: &'a mut [ActivationTile], rows: &[f32], depth: usize, weights: &'a [f32]) -> Self {
        let height = tiles(rows.len() / depth);
        let activations = &mut room[..tiles(depth) * height];
        let places = activations.par_iter_mut().enumerate();
        places.for_each(|(index, tile)| tile.load(rows, depth, [index % height, index / height]));
        Self { activations, height, weights, cols: weights.len() / depth }
    }

    /// One tile column of the band's output, before bias.
    fn sum(&self, column: usize, origin: usize, recipe: Recipe, kernel: MatrixKernel) -> Vec<Tile> {
        let arithmetic = recipe.sums;
        let k_tiles = self.activations.len() / self.height;
        let blocks = arithmetic.blocks(k_tiles, origin);
        let mut unit =
            MatrixUnit::for_new_sums(kernel, arithmetic.fidelity, arithmetic.fp32_acc, k_tiles);
        let mut weights = WeightTile::new(&ZERO_TILE);
        let mut total = vec![ZERO_TILE; self.height];
        let mut partial = total.clone();
        for (index, block) in blocks.iter().enumerate() {
            let reloads = matches!(arithmetic.order, Order::PackedThenReloaded { .. })
                && index + 1 == blocks.len();
            let in_place = index == 0 || reloads;
            for k in block.clone() {
                if k > 0 && recipe.spill_every.is_some_and(|tiles| k.is_multiple_of(tiles)) {
                    pack(total.as_flattened_mut().as_flattened_mut(), recipe.out);
                }
                weights.load(self.weights, self.cols, [k, column]);
                let activations = &self.activations[k * self.height..][..self.height];
                for (row, (total, activations)) in total.iter_mut().zip(activations).enumerate() {
                    // A share of the next weights before each product: all at once would stall.
                    let next = |row| (k + 1) * TILE + row * TILE / self.height;
                    prefetch_rows(self.weights, self.cols, next(row)..next(row + 1), column);
                    // A block of one tile is added at once, so all rows can use the same cached tile.
                    let partial = &mut partial[if block.len() == 1 { 0 } else { row }];
                    unit.multiply_accumulate(
                        if in_place { total } else { partial },
                        activations,
                        &weights,
                    );
                    if !in_place && k + 1 == block.end {
                        match arithmetic.fp32_acc {
                            true => drain_into_l1(total, partial, add_in_l1),
                            false => drain_into_l1(total, partial, add_in_l1_bf16),
                        }
                    }
                }
            }
        }
        total
    }
}

/// The packer adds a block's sums to the total in L1, and the registers start again from zero.
fn drain_into_l1(total: &mut Tile, registers: &mut Tile, add: impl Fn(f32, f32) -> f32) {
    let pairs = total.as_flattened_mut().iter_mut().zip(registers.as_flattened_mut());
    vectorised(
        #[inline(always)]
        || {
            for (total, register) in pairs {
                *total = add(*total, std::mem::take(register));
            }
        },
    );
}
