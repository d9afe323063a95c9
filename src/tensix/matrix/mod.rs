//! The matrix unit. [`scalar`] is the specification; the vector kernel gives the same bits faster.

mod accumulator;
mod kernel;
mod lanes;
#[cfg(target_arch = "aarch64")]
mod neon;
mod operands;
#[cfg(not(target_arch = "aarch64"))]
mod portable;
pub mod scalar;
mod vectors;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;
use std::sync::LazyLock;

#[cfg(target_arch = "aarch64")]
use neon::Neon as Baseline;
use operands::ExponentRange;
pub use operands::{ActivationTile, WeightTile};
#[cfg(not(target_arch = "aarch64"))]
use portable::Portable as Baseline;

use crate::hardware::{Fidelity, TILE};

/// A tile of values, by row.
pub type Tile = [[f32; TILE]; TILE];

pub const ZERO_TILE: Tile = [[0.0; TILE]; TILE];

/// Tile `[tile_row, tile_col]` of a row-major matrix with `cols` columns, padded with zeros.
#[inline]
pub fn tile_of(matrix: &[f32], cols: usize, [tile_row, tile_col]: [usize; 2]) -> Tile {
    let mut tile = ZERO_TILE;
    for (target, row) in tile.iter_mut().zip(matrix.chunks_exact(cols).skip(tile_row * TILE)) {
        let rest = row.get(tile_col * TILE..).unwrap_or_default();
        match rest.first_chunk() {
            Some(whole) => *target = *whole,
            None => target[..rest.len()].copy_from_slice(rest),
        }
    }
    tile
}

/// Starts to fetch some rows of a tile column, which lie too far apart for the CPU to guess.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn prefetch(matrix: &[f32], cols: usize, rows: Range<usize>, tile_col: usize) {
    // A row of a tile lies in three cache lines at most.
    #[cfg(target_arch = "x86_64")]
    for row in rows {
        let places = [0, TILE / 2, TILE - 1].map(|col| row * cols + tile_col * TILE + col);
        places.into_iter().filter_map(|place| matrix.get(place)).for_each(x86::prefetch);
    }
}

/// An implementation of the matrix unit.
#[derive(Debug, Clone, Copy)]
pub enum Kernel {
    Scalar,
    /// What every CPU of the architecture can run. On 64-bit Arm that is NEON.
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

impl Kernel {
    /// Those that this CPU can run, slowest first.
    pub fn available() -> Vec<Self> {
        let kernels = [Self::Scalar, Self::Portable].into_iter();
        #[cfg(target_arch = "x86_64")]
        let kernels = kernels
            .chain(x86::Avx2::detect().map(Self::Avx2))
            .chain(x86::Avx512::detect().map(Self::Avx512));
        kernels.collect()
    }

    pub fn fastest() -> Self {
        static FASTEST: LazyLock<Kernel> =
            LazyLock::new(|| Kernel::available().pop().unwrap_or(Kernel::Scalar));
        *FASTEST
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Portable if cfg!(target_arch = "aarch64") => "neon",
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
        }
    }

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
    kernel: Kernel,
    fidelity: Fidelity,
    fp32_acc: bool,
    /// While this holds, the vector kernel need not look at the sums before it adds to them.
    sums_in_range: bool,
}

impl MatrixUnit {
    /// For sums that start at zero, and get at most `k_tiles` products each, all from this unit.
    pub fn for_new_sums(
        kernel: Kernel,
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
            Kernel::Scalar => {
                scalar::multiply_accumulate(dst, a.values(), w.values(), fidelity, fp32_acc)
            }
            Kernel::Portable => {
                kernel::multiply_accumulate(Baseline, dst, a, w, fidelity, fp32_acc)
            }
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx2(avx2) => avx2.run(
                #[inline(always)]
                || kernel::multiply_accumulate(avx2, dst, a, w, fidelity, fp32_acc),
            ),
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx512(avx512) => avx512.run(
                #[inline(always)]
                || kernel::multiply_accumulate(avx512, dst, a, w, fidelity, fp32_acc),
            ),
        }
    }
}

/// [`Kernel::multiply_accumulate`] on the fastest kernel.
pub fn multiply_accumulate(
    dst: &mut Tile,
    a: &ActivationTile,
    w: &WeightTile,
    fidelity: Fidelity,
    fp32_acc: bool,
) {
    Kernel::fastest().multiply_accumulate(dst, a, w, fidelity, fp32_acc);
}

/// Runs `work` compiled for this CPU's widest vectors, if it is inlined.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    match Kernel::fastest() {
        #[cfg(target_arch = "x86_64")]
        Kernel::Avx2(avx2) => avx2.run(work),
        #[cfg(target_arch = "x86_64")]
        Kernel::Avx512(avx512) => avx512.run(work),
        _ => work(),
    }
}
