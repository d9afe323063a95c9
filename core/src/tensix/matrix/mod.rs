//! The matrix unit. [`scalar`] is the specification; the vector kernel gives the same bits faster.

mod accumulator;
mod choice;
mod kernel;
mod lanes;
#[cfg(target_arch = "aarch64")]
mod neon;
mod operands;
mod patch;
#[cfg(not(target_arch = "aarch64"))]
mod portable;
pub mod scalar;
mod tile;
mod vectors;
mod wide;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use choice::{MatrixKernel, vectorised};
#[cfg(target_arch = "aarch64")]
use neon::Neon as Baseline;
use operands::ExponentRange;
pub use operands::{ActivationTile, WeightTile};
#[cfg(not(target_arch = "aarch64"))]
use portable::Portable as Baseline;
pub(crate) use tile::prefetch;
pub(super) use tile::prefetch_rows;
pub use tile::{Tile, ZERO_TILE, tile_of};
pub(crate) use wide::{COLS, ROWS, wide_sums};

use crate::hardware::{Fidelity, TILE};

impl MatrixKernel {
    /// Adds `a` times `w` into `dst`. Without `fp32_acc`, `dst` must hold bf16 values, and stays so.
    pub fn multiply_accumulate(
        self,
        dst: &mut Tile,
        a: &ActivationTile,
        w: &WeightTile,
        fidelity: Fidelity,
        fp32_acc: bool,
    ) {
        let mut unit = MatrixUnit { kernel: self, fidelity, fp32_acc, sums_in_range: false };
        unit.multiply_accumulate(dst, a, w);
    }
}

/// A kernel at work on one run of products.
pub(super) struct MatrixUnit {
    kernel: MatrixKernel,
    fidelity: Fidelity,
    fp32_acc: bool,
    /// While this holds, the vector kernel need not look at the sums before it adds to them.
    sums_in_range: bool,
}

impl MatrixUnit {
    /// For sums that start at zero, and get at most `k_tiles` products each, all from this unit.
    pub fn for_new_sums(
        kernel: MatrixKernel,
        fidelity: Fidelity,
        fp32_acc: bool,
        k_tiles: usize,
    ) -> Self {
        Self { kernel, fidelity, fp32_acc, sums_in_range: k_tiles <= kernel::MOST_TILES_IN_RANGE }
    }

    pub fn multiply_accumulate(&mut self, dst: &mut Tile, a: &ActivationTile, w: &WeightTile) {
        let in_range = kernel::takes(a.range, w.range)
            && (self.sums_in_range || kernel::in_range(dst.as_flattened()));
        self.sums_in_range &= in_range;
        if in_range { self.run_kernel(dst, a, w) } else { self.sort_rows(dst, a.values(), w) }
    }

    /// Gives the kernel the rows that are in range, and the scalar version the rest. Attention's
    /// weights often come near underflow in only a few rows.
    #[cold]
    fn sort_rows(&self, dst: &mut Tile, a: &Tile, w: &WeightTile) {
        let is_easy: [bool; TILE] = std::array::from_fn(|row| {
            kernel::takes(ExponentRange::of(&a[row]), w.range) && kernel::in_range(&dst[row])
        });
        let easy_rows = |tile: &Tile| {
            std::array::from_fn(|row| if is_easy[row] { tile[row] } else { [0.0; TILE] })
        };
        let mut sums = easy_rows(dst);
        if is_easy.contains(&true) {
            self.run_kernel(&mut sums, &ActivationTile::new(&easy_rows(a)), w);
        }
        for (row, dst) in dst.iter_mut().enumerate() {
            if is_easy[row] {
                *dst = sums[row];
            } else {
                scalar::multiply_accumulate_row(
                    dst,
                    &a[row],
                    w.values(),
                    self.fidelity,
                    self.fp32_acc,
                );
            }
        }
    }

    fn run_kernel(&self, dst: &mut Tile, a: &ActivationTile, w: &WeightTile) {
        let Self { fidelity, fp32_acc, .. } = *self;
        match self.kernel {
            MatrixKernel::Scalar => {
                scalar::multiply_accumulate(dst, a.values(), w.values(), fidelity, fp32_acc)
            }
            MatrixKernel::Portable => {
                kernel::multiply_accumulate(Baseline, dst, a, w, fidelity, fp32_acc)
            }
            #[cfg(target_arch = "x86_64")]
            MatrixKernel::Avx2(avx2) => avx2.run(
                #[inline(always)]
                || kernel::multiply_accumulate(avx2, dst, a, w, fidelity, fp32_acc),
            ),
            #[cfg(target_arch = "x86_64")]
            MatrixKernel::Avx512(avx512) => avx512.run(
                #[inline(always)]
                || kernel::multiply_accumulate(avx512, dst, a, w, fidelity, fp32_acc),
            ),
        }
    }
}

/// [`MatrixKernel::multiply_accumulate`] on the fastest kernel.
pub fn multiply_accumulate(
    dst: &mut Tile,
    a: &ActivationTile,
    w: &WeightTile,
    fidelity: Fidelity,
    fp32_acc: bool,
) {
    MatrixKernel::fastest().multiply_accumulate(dst, a, w, fidelity, fp32_acc);
}
