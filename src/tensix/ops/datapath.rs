//! The element-wise work of one compute kernel. The matrix unit reads its operands as tf32 and
//! writes to registers of 16 or 32 bits.

use super::vector_unit::{flush, truncate_to_bf16};
use crate::hardware::{ComputeConfig, Fidelity, TILE};
use crate::tensix::formats::pack_bf16;
use crate::tensix::matrix::scalar::{self, Term};
use crate::tensor::round_to_bf16;

#[derive(Debug, Clone, Copy)]
pub struct Datapath {
    pub fidelity: Fidelity,
    pub fp32_acc: bool,
}

impl From<ComputeConfig> for Datapath {
    fn from(ComputeConfig { fidelity, fp32_acc, .. }: ComputeConfig) -> Self {
        Self { fidelity, fp32_acc }
    }
}

impl Datapath {
    #[inline]
    pub fn add(self, a: f32, b: f32) -> f32 {
        scalar::add(a, b, self.fp32_acc)
    }

    #[inline]
    pub fn subtract(self, a: f32, b: f32) -> f32 {
        self.add(a, -b)
    }

    /// The order matters below HiFi4: each phase takes five bits of `src_a` and seven of `src_b`.
    #[inline]
    pub fn multiply(self, src_a: f32, src_b: f32) -> f32 {
        (0..self.fidelity.phases()).fold(0.0, |sum, phase| {
            let term = scalar::product(src_b, src_a, phase);
            let term = if term.exponent > 0 { term } else { Term::default() };
            scalar::accumulate(sum, [term, Term::default()], self.fp32_acc)
        })
    }

    /// A row's sum, taken as its product with a column of ones, tile by tile.
    pub fn sum(self, row: &[f32]) -> f32 {
        row.chunks(TILE).fold(0.0, |mut sum, values| {
            let mut padded = [0.0; TILE];
            padded[..values.len()].copy_from_slice(values);
            for phase in 0..self.fidelity.phases() {
                for half in padded.as_chunks().0 {
                    sum = scalar::dot_step(sum, half, &[1.0; 16], phase, self.fp32_acc);
                }
            }
            sum
        })
    }

    /// What a register holds of a result of the vector unit.
    #[inline]
    pub fn store(self, value: f32) -> f32 {
        if self.fp32_acc { flush(value) } else { truncate_to_bf16(flush(value)) }
    }

    /// The same for the routines that round before they store.
    #[inline]
    pub fn store_rounded(self, value: f32) -> f32 {
        if self.fp32_acc { flush(value) } else { pack_bf16(value) }
    }
}

/// The packer's addition of a register to a bf16 value in L1.
#[inline]
pub fn add_packed(total: f32, register: f32) -> f32 {
    round_to_bf16(flush(total + pack_bf16(register)))
}
