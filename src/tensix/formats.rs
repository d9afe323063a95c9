//! Conversions between f32 and the device's formats. Results are f32 values that the format holds.

use super::matrix::vectorised;
use crate::hardware::DType;
use crate::tensor::{Tensor, round_to_bf16};

/// How many neighbours in a row share one exponent in a block format.
const BLOCK: usize = 16;
const SIGN: u32 = 1 << 31;
const EXPONENT: u32 = 0xff << 23;

/// The host's conversion when a tensor is sent to the device: to nearest, ties to even.
pub fn upload(tensor: &Tensor, dtype: DType) -> Tensor {
    match dtype {
        DType::Bf16 => tensor.map(round_to_bf16),
        DType::Bfp8 => map_blocks(tensor, upload_block::<7>),
        DType::Bfp4 => map_blocks(tensor, upload_block::<3>),
    }
}

/// The packer's conversion on the device, which rounds ties away from zero and truncates to bfp4.
pub fn typecast(tensor: &Tensor, dtype: DType) -> Tensor {
    match dtype {
        DType::Bf16 => tensor.map(pack_bf16),
        DType::Bfp8 => map_blocks(tensor, pack_block::<7>),
        DType::Bfp4 => map_blocks(tensor, pack_block::<3>),
    }
}

/// The packer's bf16: ties away from zero, NaN to infinity, and anything below normal to +0.
#[inline]
pub fn pack_bf16(value: f32) -> f32 {
    let magnitude = ((value.to_bits() & !SIGN).min(EXPONENT) + 0x8000) & 0xffff_0000;
    f32::from_bits(if magnitude & EXPONENT == 0 { 0 } else { magnitude | value.to_bits() & SIGN })
}

/// The packer's addition to an f32 in L1: IEEE's, but with one NaN and nothing below normal.
#[inline]
pub fn add_in_l1(total: f32, register: f32) -> f32 {
    let sum = total + register;
    let flushed = if sum.to_bits() & EXPONENT == 0 { sum.to_bits() & SIGN } else { sum.to_bits() };
    f32::from_bits(if sum.is_nan() { 0x7fc0_0000 } else { flushed })
}

/// The same for a bf16 in L1, where a NaN total counts as a number just short of infinity.
#[inline]
pub fn add_in_l1_bf16(total: f32, register: f32) -> f32 {
    let register = pack_bf16(register);
    let beside_nan = if register == f32::NEG_INFINITY { register } else { f32::INFINITY };
    if total.is_nan() { beside_nan } else { round_to_bf16(add_in_l1(total, register)) }
}

/// What a source register keeps of an f32: ten mantissa bits, truncated.
#[inline]
pub fn truncate_to_tf32(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & 0xffff_e000)
}

/// Runs `convert` on each block in place, in loops that are compiled for the CPU's widest vectors.
fn map_blocks(tensor: &Tensor, convert: impl Fn(&mut [f32; BLOCK]) + Sync) -> Tensor {
    Tensor::from_rows(tensor.shape(), |index, row| {
        let (blocks, tail) = tensor.row(index).as_chunks();
        let (targets, tail_target) = row.as_chunks_mut();
        vectorised(
            #[inline(always)]
            || {
                for (target, mut block) in targets.iter_mut().zip(blocks.iter().copied()) {
                    // Opaque, so that the compiler vectorises within a block and not across blocks.
                    convert(std::hint::black_box(&mut block));
                    *target = block;
                }
            },
        );
        if !tail.is_empty() {
            let mut padded = [0.0; BLOCK];
            padded[..tail.len()].copy_from_slice(tail);
            convert(&mut padded);
            tail_target.copy_from_slice(&padded[..tail.len()]);
        }
    })
}

#[inline(always)]
fn exponent(value: f32) -> u32 {
    (value.to_bits() & EXPONENT) >> 23
}

/// Aligns a block to its largest exponent; `round` turns each 24-bit magnitude into `BITS` bits.
#[inline(always)]
fn share_exponent<const BITS: u32>(block: &mut [f32; BLOCK], round: impl Fn(u32) -> u32) {
    let shared = block.iter().fold(0, |largest, &value| largest.max(exponent(value)));
    for value in block {
        let (bits, own) = (value.to_bits(), exponent(*value));
        let significand = if own == 0 { 0 } else { bits & 0x7f_ffff | 1 << 23 };
        let steps = round(significand >> (shared - own).min(31));
        // Adding to the exponent field scales by the shared exponent, and wraps as the unpacker does.
        let scaled =
            (steps as i32 as f32).to_bits().wrapping_add(shared.wrapping_sub(126 + BITS) << 23);
        *value = f32::from_bits(if steps == 0 { 0 } else { scaled & !SIGN | bits & SIGN });
    }
}

#[inline(always)]
fn upload_block<const BITS: u32>(block: &mut [f32; BLOCK]) {
    let dropped = 24 - BITS;
    share_exponent::<BITS>(block, |magnitude| {
        let to_even = (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
        ((magnitude + to_even) >> dropped).min((1 << BITS) - 1)
    });
}

#[inline(always)]
fn pack_block<const BITS: u32>(block: &mut [f32; BLOCK]) {
    for value in block.iter_mut() {
        // On the way to bfp4, each value is first rounded to bfp8's width at its own exponent.
        let spare_bit = if BITS < 7 { 1 << 16 } else { 0 };
        *value = f32::from_bits((pack_bf16(*value).to_bits() + spare_bit) & !spare_bit);
    }
    share_exponent::<BITS>(block, |magnitude| {
        ((magnitude + (1 << 16)) >> 17).min(127) >> (7 - BITS)
    });
}
