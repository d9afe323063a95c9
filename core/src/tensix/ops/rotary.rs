//! ttnn's two rotary kernels. Both give x cos + r sin, where r is x turned by a quarter.

use super::datapath::Datapath;
use crate::hardware::{ComputeConfig, DType, Fidelity, Grid, TILE, tiles};
use crate::tensix::formats::{pack, packed_rows};
use crate::tensix::matrix::{
    ActivationTile, WeightTile, ZERO_TILE, multiply_accumulate, tile_of, vectorised,
};
use crate::tensor::Tensor;

/// Which row of the tables turns each row of `[batch, heads, seq, head_dim]`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Angles {
    /// That of its position. The tables have one matrix, or one for each head.
    ByPosition,
    /// The same row for all.
    Token(usize),
    /// In a decoding step of `[1, users, heads, head_dim]`, the first row of its user's matrix.
    ByUser,
}

impl Angles {
    /// The row, counted through all matrices of tables of the shape `table`.
    pub fn row(self, table: &[usize], matrix: usize, position: usize) -> usize {
        match self {
            Self::ByPosition => matrix % table[1] * table[2] + position,
            Self::Token(index) => index,
            Self::ByUser => matrix * table[2],
        }
    }

    /// Which tile of [`rotate_by_matrix`]'s `turn` goes with a matrix. Each user has its own.
    pub fn turn(self, matrix: usize) -> usize {
        if self == Self::ByUser { matrix } else { 0 }
    }
}

/// `rotary_embedding`, whose r is x with its halves swapped and the first negated.
pub struct HalfRotation {
    pub angles: Angles,
    /// The input and the result are in this format.
    pub dtype: DType,
    pub table_dtype: DType,
    pub compute: ComputeConfig,
    /// The cores that the rows are dealt out to, unless each core has a shard.
    pub grid: Option<Grid>,
}

impl HalfRotation {
    /// As in ttnn, the result's rows are padded to whole tiles.
    pub fn compute(&self, x: &Tensor, [cos, sin]: [&Tensor; 2]) -> Tensor {
        let (seq, tile_rows) = (x.rows().next_multiple_of(TILE), tiles(x.rows()));
        // ttnn leaves the compute config off the cores that take the most rows, unless a head is one tile.
        let default = Datapath { fidelity: Fidelity::HiFi4, fp32_acc: false };
        let on_default = match self.grid {
            _ if x.cols() == TILE => 0,
            Some(grid) => busiest_share(x.batch() * tile_rows, grid),
            None => usize::MAX,
        };
        packed_rows(&x.shape_with(seq, x.cols()), self.dtype, |index, row| {
            let (matrix, position) = (index / seq, index % seq);
            if position < x.rows() {
                let job = matrix * tile_rows + position / TILE;
                let path = if job < on_default { default } else { self.compute.into() };
                let at = self.angles.row(cos.shape(), matrix, position);
                let rows = [x.row(matrix * x.rows() + position), cos.row(at), sin.row(at)];
                vectorised(
                    #[inline(always)]
                    || self.rotate(row, rows, path),
                );
            }
        })
    }

    /// One row, as the registers hold it. Each step before the last passes through a buffer in L1.
    #[inline(always)]
    fn rotate(&self, result: &mut [f32], [x, cos, sin]: [&[f32]; 3], path: Datapath) {
        result.iter_mut().zip(x).for_each(|(register, &value)| *register = path.read(value));
        let (x, half) = (&*result, x.len() / 2);
        let mut turned = [&x[half..], &x[..half]].concat();
        let is_one_tile = x.len() == TILE;
        if is_one_tile {
            // The halves lie in one tile, so a product with a matrix of signs swaps them.
            for (col, value) in turned.iter_mut().enumerate() {
                *value = path.multiply(if col < half { -1.0 } else { 1.0 }, *value);
            }
            pack(&mut turned, self.dtype);
        } else {
            for value in &mut turned[..half] {
                *value = path.multiply(*value, -1.0);
            }
            pack(&mut turned[..half], self.dtype);
        }
        let products = if is_one_tile { self.dtype } else { self.table_dtype };
        blend([result, &mut turned], [cos, sin], path, products);
    }
}

/// `rotary_embedding_llama`, whose r is each tile of x times the tile `turn`. All of it is in bf16.
pub fn rotate_by_matrix(
    x: &Tensor,
    [cos, sin]: [&Tensor; 2],
    turn: &Tensor,
    angles: Angles,
    compute: ComputeConfig,
) -> Tensor {
    let (seq, width) = (x.rows(), x.cols());
    Tensor::from_chunks(x.shape(), seq * width, |matrix, result| {
        let turn = WeightTile::new(&tile_of(turn.data(), TILE, [angles.turn(matrix), 0]));
        let values = x.matrix(matrix);
        result.copy_from_slice(values);
        for (tile_row, rows) in result.chunks_mut(TILE * width).enumerate() {
            let product = |col| {
                let tile = ActivationTile::new(&tile_of(values, width, [tile_row, col]));
                let mut turned = ZERO_TILE;
                multiply_accumulate(&mut turned, &tile, &turn, compute.fidelity, compute.fp32_acc);
                turned
            };
            let strip: Vec<_> = (0..tiles(width)).map(product).collect();
            for (index, row) in rows.chunks_mut(width).enumerate() {
                let mut turned: Vec<f32> = strip.iter().flat_map(|tile| tile[index]).collect();
                pack(&mut turned, DType::Bf16);
                let at = angles.row(cos.shape(), matrix, tile_row * TILE + index);
                vectorised(
                    #[inline(always)]
                    || {
                        blend(
                            [row, &mut turned],
                            [cos.row(at), sin.row(at)],
                            compute.into(),
                            DType::Bf16,
                        )
                    },
                );
                pack(row, DType::Bf16);
            }
        }
    })
}

/// Makes `x` into x cos + `turned` sin. Both products are packed in `format` before they are added.
#[inline(always)]
fn blend([x, turned]: [&mut [f32]; 2], [cos, sin]: [&[f32]; 2], path: Datapath, format: DType) {
    for (values, table) in [(&mut *x, cos), (&mut *turned, sin)] {
        for (value, &factor) in values.iter_mut().zip(table) {
            *value = path.multiply(*value, path.read(factor));
        }
        pack(values, format);
    }
    for (value, &turned) in x.iter_mut().zip(&*turned) {
        *value = path.add(*value, turned);
    }
}

/// How many of `jobs` go to the cores that take the most. They are the first ones.
fn busiest_share(jobs: usize, [columns, rows]: Grid) -> usize {
    let cores = (columns * rows).max(1);
    if jobs.is_multiple_of(cores) { jobs } else { jobs % cores * jobs.div_ceil(cores) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::P150_GRID;

    /// These are the tile rows that the simulator ran at HiFi4 when it was asked for less.
    #[test]
    fn the_busiest_cores_ignore_the_compute_config() {
        assert_eq!([8, 120].map(|rows| busiest_share(rows, P150_GRID)), [8, 20]);
    }
}
