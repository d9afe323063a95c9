//! ttnn's matmul kernels on the matrix unit: K blocks, the packer's accumulation, and bias.

use std::ops::Range;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::formats::{add_in_l1, add_in_l1_bf16, pack_bf16};
use super::matrix::{
    ActivationTile, Kernel, Tile, WeightTile, ZERO_TILE, prefetch, scalar, tile_of, vectorised,
};
use crate::hardware::{Fidelity, Matmul, MatmulConfig, TILE, tiles};
use crate::tensor::Tensor;

/// Tile rows that share each loaded weight tile.
const BAND: usize = 8;

/// All that a matmul's settings do to its bits. Cases with equal arithmetic give equal results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arithmetic {
    pub fidelity: Fidelity,
    pub fp32_acc: bool,
    pub order: Order,
}

/// The order in which K is summed. A block is `k_block` tiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Order {
    /// All in the accumulator. Parking it in L1 between blocks loses nothing, so their size is moot.
    Straight,
    /// Each block starts from zero and the packer adds it to the total in L1.
    Packed { k_block: usize },
    /// The same, except that the last block continues from the total.
    PackedThenReloaded { k_block: usize },
    /// As `Packed`, but a core takes the blocks backwards for every second `n_block` of its columns.
    Snake { k_block: usize, n_block: usize, n_per_core: usize },
}

impl Arithmetic {
    /// `config` is the case's config with `auto` resolved.
    pub(crate) fn of_case(case: &Matmul, config: &MatmulConfig) -> Self {
        let [_, k_tiles, n_tiles] = case.tiles();
        let order = match *config {
            MatmulConfig::Mcast2d { blocks, .. } | MatmulConfig::Mcast1d { blocks, .. }
                if case.compute.packer_l1_acc =>
            {
                let k_block = blocks.in0_block_w;
                match (k_tiles.div_ceil(k_block), case.bias) {
                    (2.., true) => Order::Packed { k_block },
                    (3.., false) => Order::PackedThenReloaded { k_block },
                    _ => Order::Straight,
                }
            }
            MatmulConfig::Minimal(minimal) if minimal.k_block < k_tiles => {
                let [columns, rows] = minimal.grid.unwrap_or(case.device_grid);
                let n_per_core = n_tiles.div_ceil(if case.m > case.n { rows } else { columns });
                let (k_block, n_block) = (minimal.k_block, minimal.n_block);
                if n_block < n_per_core {
                    Order::Snake { k_block, n_block, n_per_core }
                } else {
                    Order::Packed { k_block }
                }
            }
            _ => Order::Straight,
        };
        Self { fidelity: case.compute.fidelity, fp32_acc: case.compute.fp32_acc, order }
    }

    /// The K blocks of one tile column, in the order they are summed.
    fn blocks(&self, k_tiles: usize, tile_column: usize) -> Vec<Range<usize>> {
        let (k_block, backwards) = match self.order {
            Order::Straight => (k_tiles, false),
            Order::Packed { k_block } | Order::PackedThenReloaded { k_block } => (k_block, false),
            Order::Snake { k_block, n_block, n_per_core } => {
                (k_block, tile_column % n_per_core / n_block % 2 == 1)
            }
        };
        let blocks = (0..k_tiles).step_by(k_block).map(|start| start..k_tiles.min(start + k_block));
        if backwards { blocks.rev().collect() } else { blocks.collect() }
    }
}

/// Operands already in their device formats. `w` is one matrix, or one for each of `a`'s.
pub struct Product<'a> {
    pub a: &'a Tensor,
    pub w: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    /// Where each tile column of `w` stands in the whole weight, if `w` is a sample of it.
    pub tile_columns: Option<&'a [usize]>,
}

impl Product<'_> {
    /// The bf16 result. Each tile is summed by one thread, so the thread count cannot change it.
    pub fn compute(&self, arithmetic: Arithmetic, kernel: Kernel) -> Result<Tensor> {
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
        for (batch, matrix) in result.data_mut().chunks_mut(a.rows() * cols).enumerate() {
            let (activations, weights) =
                (without_repeats(a.matrix(batch), depth), w.matrix(batch % w.batch()));
            let (computed, repeats) = matrix.split_at_mut(activations.len() / depth * cols);
            let bands = activations.chunks(BAND * TILE * depth);
            for (band, rows) in bands.zip(computed.chunks_mut(BAND * TILE * cols)) {
                self.fill(rows, &Band::new(band, depth, weights, cols), arithmetic, kernel);
            }
            let last = &computed[computed.len() - cols..];
            repeats.chunks_mut(cols).for_each(|row| row.copy_from_slice(last));
        }
        Ok(result)
    }

    fn fill(&self, rows: &mut [f32], band: &Band, arithmetic: Arithmetic, kernel: Kernel) {
        let strip = |column| {
            let sums = band.sum(column, self.origin(column), arithmetic, kernel);
            self.finish(sums, column, arithmetic)
        };
        let columns = (0..tiles(band.cols)).into_par_iter().with_max_len(1);
        let strips: Vec<Vec<Tile>> = columns.map(strip).collect();
        for (index, row) in rows.chunks_mut(band.cols).enumerate() {
            for (target, strip) in row.chunks_mut(TILE).zip(&strips) {
                target.copy_from_slice(&strip[index / TILE][index % TILE][..target.len()]);
            }
        }
    }

    fn origin(&self, column: usize) -> usize {
        self.tile_columns.and_then(|columns| columns.get(column).copied()).unwrap_or(column)
    }

    /// Adds the bias and packs to bf16.
    fn finish(&self, mut sums: Vec<Tile>, column: usize, arithmetic: Arithmetic) -> Vec<Tile> {
        for row in sums.as_flattened_mut() {
            if let Some(bias) = self.bias {
                for (sum, &bias) in row.iter_mut().zip(&bias.data()[column * TILE..]) {
                    *sum = scalar::add(*sum, bias, arithmetic.fp32_acc);
                }
            }
            *row = row.map(pack_bf16);
        }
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
    activations: Vec<ActivationTile>,
    height: usize,
    weights: &'a [f32],
    cols: usize,
}

impl<'a> Band<'a> {
    fn new(rows: &[f32], depth: usize, weights: &'a [f32], cols: usize) -> Self {
        let height = tiles(rows.len() / depth);
        let load =
            |index| ActivationTile::new(&tile_of(rows, depth, [index % height, index / height]));
        let activations = (0..tiles(depth) * height).into_par_iter().map(load).collect();
        Self { activations, height, weights, cols }
    }

    /// One tile column of the band's output, before bias.
    fn sum(
        &self,
        column: usize,
        origin: usize,
        arithmetic: Arithmetic,
        kernel: Kernel,
    ) -> Vec<Tile> {
        let blocks = arithmetic.blocks(self.activations.len() / self.height, origin);
        let mut weights = WeightTile::new(&ZERO_TILE);
        let mut total = vec![ZERO_TILE; self.height];
        let mut partial = Vec::new();
        for (index, block) in blocks.iter().enumerate() {
            let reloads = matches!(arithmetic.order, Order::PackedThenReloaded { .. })
                && index + 1 == blocks.len();
            let in_place = index == 0 || reloads;
            partial.clear();
            if !in_place {
                partial.resize(self.height, ZERO_TILE);
            }
            for k in block.clone() {
                weights.load(&tile_of(self.weights, self.cols, [k, column]));
                let sums = if in_place { &mut total } else { &mut partial };
                let activations = &self.activations[k * self.height..];
                for (row, (sum, activations)) in sums.iter_mut().zip(activations).enumerate() {
                    // A share of the next weights before each product: all at once would stall.
                    let next = |row| (k + 1) * TILE + row * TILE / self.height;
                    prefetch(self.weights, self.cols, next(row)..next(row + 1), column);
                    kernel.multiply_accumulate(
                        sum,
                        activations,
                        &weights,
                        arithmetic.fidelity,
                        arithmetic.fp32_acc,
                    );
                }
            }
            let totals = total.as_flattened_mut().as_flattened_mut();
            vectorised(
                #[inline(always)]
                || {
                    for (total, &partial) in
                        totals.iter_mut().zip(partial.as_flattened().as_flattened())
                    {
                        *total = if arithmetic.fp32_acc {
                            add_in_l1(*total, partial)
                        } else {
                            add_in_l1_bf16(*total, partial)
                        };
                    }
                },
            );
        }
        total
    }
}
