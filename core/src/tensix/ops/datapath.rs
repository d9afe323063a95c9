//! The element-wise work of one compute kernel. The matrix unit reads its operands as tf32 and
//! writes to registers of 16 or 32 bits.
//!
//! Sums and products equal those of [`scalar`], in a form that compiles to vector code.

use super::vector_unit::{exponent, flush, scaled, signed, significand, truncate_to_bf16};
use crate::hardware::{ComputeConfig, Fidelity};
use crate::tensix::formats::{pack_bf16, truncate_to_tf32};
use crate::tensix::matrix::scalar;
use crate::tensor::Tensor;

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
    #[inline(always)]
    pub fn add(self, a: f32, b: f32) -> f32 {
        let top = exponent(a).max(exponent(b));
        self.register(aligned(a, top) + aligned(b, top), top - 127 - 10)
    }

    #[inline(always)]
    pub fn subtract(self, a: f32, b: f32) -> f32 {
        self.add(a, -b)
    }

    /// The order matters below HiFi4: each phase takes five bits of `src_a` and seven of `src_b`.
    /// A product above 2^138 is always infinite here; the hardware can lose it in a later phase.
    #[inline(always)]
    pub fn multiply(self, src_a: f32, src_b: f32) -> f32 {
        let (a, b) = (significand(src_a), significand(src_b));
        let (a_high, a_low, b_high, b_low) = (a >> 19, a >> 14 & 0x1f, b >> 17, b >> 10 & 0x78);
        let phases =
            [(a_high * b_high, 0), (a_low * b_high, 5), (a_high * b_low, 7), (a_low * b_low, 12)];
        let top = exponent(src_a) + exponent(src_b) - 127;
        let is_negative = src_a.is_sign_negative() != src_b.is_sign_negative();
        // The magnitude, with 2^23 standing for 2^top. In 32 bits no phase needs rounding.
        let mut sum = 0;
        for (phase, (steps, drop)) in phases.into_iter().enumerate() {
            let counts = (phase < self.fidelity.phases()) & (top > drop);
            let term = if counts { steps << (13 - drop) } else { 0 };
            // In 16 bits the term keeps eleven bits of the sum's scale, with ties toward +infinity,
            // and the new sum eight.
            let narrow = sum + rounded(term - i32::from(is_negative), 13 + carries(sum));
            sum = if self.fp32_acc { sum + term } else { rounded(narrow, 16 + carries(narrow)) };
        }
        self.register(signed(sum, is_negative), top - 127 - 23)
    }

    /// [`Self::multiply`] for operands of any size, and much slower.
    pub fn multiply_by_phases(self, src_a: f32, src_b: f32) -> f32 {
        (0..self.fidelity.phases()).fold(0.0, |sum, phase| {
            let term = Some(scalar::product(src_b, src_a, phase)).filter(|term| term.exponent > 0);
            scalar::accumulate(sum, [term.unwrap_or_default(), Default::default()], self.fp32_acc)
        })
    }

    /// `steps` x 2^`power` as a register holds it.
    #[inline(always)]
    fn register(self, steps: i32, power: i32) -> f32 {
        let exact = steps as f32;
        let narrow = truncate_to_bf16(f32::from_bits(exact.to_bits() + 0x8000));
        scaled(if self.fp32_acc { exact } else { narrow }, power, 0.0)
    }

    /// What a source register keeps of a value in L1. Only fp32 loses anything.
    #[inline(always)]
    pub fn read(self, value: f32) -> f32 {
        if self.fp32_acc { truncate_to_tf32(value) } else { truncate_to_bf16(value) }
    }

    /// A row of `x` and its padding, each value as it is [read](Self::read).
    #[inline(always)]
    pub fn read_row(self, x: &Tensor, index: usize, registers: &mut [f32]) {
        x.load_row(index, registers);
        registers.iter_mut().for_each(|value| *value = self.read(*value));
    }

    /// What `copy_tile` puts in a register. For 32 bits it adds zero, which makes a NaN infinite.
    #[inline(always)]
    pub fn copy(self, value: f32) -> f32 {
        if self.fp32_acc { self.add(value, 0.0) } else { truncate_to_bf16(value) }
    }

    /// What a register holds of a result of the vector unit.
    #[inline(always)]
    pub fn store(self, value: f32) -> f32 {
        if self.fp32_acc { flush(value) } else { truncate_to_bf16(flush(value)) }
    }

    /// The same for the routines that round before they store.
    #[inline(always)]
    pub fn store_rounded(self, value: f32) -> f32 {
        if self.fp32_acc { flush(value) } else { pack_bf16(value) }
    }
}

/// `value` in steps of the last tf32 bit at exponent `top`, with ties away from zero.
#[inline(always)]
fn aligned(value: f32, top: i32) -> i32 {
    let halves = significand(value) >> 13 << 1 >> (top - exponent(value)).min(31);
    signed((halves + 1) >> 1, value.is_sign_negative())
}

/// The nearest multiple of 2^`bits`, with ties up.
#[inline(always)]
fn rounded(value: i32, bits: i32) -> i32 {
    (value + (1 << (bits - 1))) >> bits << bits
}

/// By how many bits a product of two significands has outgrown 24.
#[inline(always)]
fn carries(product: i32) -> i32 {
    (product >> 24).min(2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::random::Stream;

    /// Any bits at all, with exponents that are close or that take a product to the range's ends.
    fn operands(index: u64) -> [f32; 2] {
        let word = Stream::new(3, "operands").word(index);
        let [a, b] = [word as u32, (word >> 32) as u32].map(f32::from_bits);
        let target =
            [exponent(b), exponent(a), 127 - exponent(a), 381 - exponent(a)][index as usize % 4];
        let biased = (target + exponent(b) % 25 - 12).clamp(0, 255);
        [a, super::super::vector_unit::with_exponent(b, biased)]
    }

    #[test]
    fn sums_and_products_equal_the_scalar_matrix_units() {
        for index in 0..400_000 {
            let [a, b] = operands(index);
            if exponent(a) + exponent(b) - 2 * 127 > 138 {
                continue;
            }
            let fidelity = Fidelity::ALL[index as usize / 4 % 4];
            for fp32_acc in [false, true] {
                let path = Datapath { fidelity, fp32_acc };
                let product = path.multiply_by_phases(a, b);
                assert_eq!(
                    [path.add(a, b), path.multiply(a, b)].map(f32::to_bits),
                    [scalar::add(a, b, fp32_acc), product].map(f32::to_bits),
                    "{a:e} and {b:e} on {path:?}"
                );
            }
        }
    }
}
