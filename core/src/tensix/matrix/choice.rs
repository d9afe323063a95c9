//! Choosing the widest vectors that this CPU has.

use std::sync::LazyLock;

#[cfg(target_arch = "x86_64")]
use super::x86;

/// An implementation of the matrix unit.
#[derive(Debug, Clone, Copy)]
pub enum MatrixKernel {
    Scalar,
    /// What every CPU of the architecture can run. On 64-bit Arm that is NEON.
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

impl MatrixKernel {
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
        static FASTEST: LazyLock<MatrixKernel> =
            LazyLock::new(|| MatrixKernel::available().pop().unwrap_or(MatrixKernel::Scalar));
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
}

/// Runs `work` compiled for this CPU's widest vectors, if it is inlined.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    match MatrixKernel::fastest() {
        #[cfg(target_arch = "x86_64")]
        MatrixKernel::Avx2(avx2) => avx2.run(work),
        #[cfg(target_arch = "x86_64")]
        MatrixKernel::Avx512(avx512) => avx512.run(work),
        _ => work(),
    }
}
