//! Conversions between f32 and the device's formats. Results are f32 values that the format holds.

use rayon::prelude::*;

use super::matrix::vectorised;
use crate::hardware::{DType, TILE};
use crate::tensor::{Tensor, round_to_bf16};

/// How many neighbours in a row share one exponent in a block format.
pub const BLOCK: usize = 16;
const SIGN: u32 = 1 << 31;
const EXPONENT: u32 = 0xff << 23;

/// The host's conversion when a tensor is sent to the device: to nearest, ties to even.
pub fn upload(tensor: &Tensor, dtype: DType) -> Tensor {
    match dtype {
        DType::Bf16 => tensor.map(round_to_bf16),
        DType::Bfp8 => map_blocks(tensor, upload_block::<7>),
        DType::Bfp4 => map_blocks(tensor, upload_block::<3>),
        DType::Fp32 | DType::Int32 | DType::Uint32 => tensor.clone(),
    }
}

/// A number as the host gives it to a kernel for this dtype, before any exponent is shared.
pub fn rounded(value: f32, dtype: DType) -> f32 {
    truncated(if DType::OPERANDS.contains(&dtype) { round_to_bf16(value) } else { value }, dtype)
}

/// Integers are held as floats, which are exact up to 2^24.
pub fn check_integer(value: f64, dtype: DType) -> anyhow::Result<()> {
    let most = f64::from(1 << 24);
    let range = if dtype == DType::Uint32 { 0.0..most } else { 1.0 - most..most };
    anyhow::ensure!(
        !dtype.is_integer() || range.contains(&value) && value.fract() == 0.0,
        "{value} is not modelled in {dtype}; only whole numbers within 2^24 are"
    );
    Ok(())
}

/// A number cut down to this dtype instead, as some kernels do.
pub fn truncated(value: f32, dtype: DType) -> f32 {
    match dtype {
        DType::Fp32 => value,
        DType::Int32 | DType::Uint32 => value.trunc(),
        DType::Bf16 | DType::Bfp8 | DType::Bfp4 => f32::from_bits(value.to_bits() & !0 << 16),
    }
}

/// `ttnn.typecast` of a tensor in the format `from`. The vector unit rounds fp32 to bf16, with ties to
/// even. The packer does the rest: it rounds ties away from zero, and truncates to bfp4.
pub fn typecast(tensor: &Tensor, from: DType, to: DType) -> Tensor {
    // A block format ignores the low half of an fp32.
    let kept_bits = if from == DType::Fp32 { !0 << 16 } else { !0 };
    let high_half = |value: f32| f32::from_bits(value.to_bits() & kept_bits);
    from_registers(tensor.shape(), |index, row| {
        tensor.load_row(index, row);
        vectorised(
            #[inline(always)]
            || match (from, to) {
                (_, DType::Fp32) => {}
                (_, DType::Int32 | DType::Uint32) => {
                    row.iter_mut().for_each(|x| *x = truncated(*x, to) + 0.0)
                }
                (DType::Fp32, DType::Bf16) => row.iter_mut().for_each(|x| *x = round_to_bf16(*x)),
                (_, DType::Bf16) => pack(row, to),
                (_, DType::Bfp8) => typecast_blocks::<7>(row, high_half),
                (_, DType::Bfp4) => typecast_blocks::<3>(row, high_half),
            },
        );
    })
}

/// What an operation's packer writes of some registers, which start and end with a block. Unlike
/// [`typecast`], it rounds each value at its own exponent before it rounds to bfp8's shared one.
pub fn pack(registers: &mut [f32], format: DType) {
    vectorised(
        #[inline(always)]
        || match format {
            DType::Fp32 | DType::Int32 | DType::Uint32 => {}
            DType::Bf16 => registers.iter_mut().for_each(|value| *value = pack_bf16(*value)),
            DType::Bfp8 => pack_blocks::<7>(registers),
            DType::Bfp4 => pack_blocks::<3>(registers),
        },
    );
}

/// A tensor whose rows `fill` computes in registers. Each row starts as zeros and is padded to whole
/// tiles, since what an operation leaves in the padding shares an exponent with the last columns.
pub fn packed_rows(
    shape: &[usize],
    format: DType,
    fill: impl Fn(usize, &mut [f32]) + Sync,
) -> Tensor {
    from_registers(shape, |index, registers| {
        fill(index, registers);
        pack(registers, format);
    })
}

fn from_registers(shape: &[usize], fill: impl Fn(usize, &mut [f32]) + Sync) -> Tensor {
    let mut tensor = Tensor::zeros(shape);
    let cols = tensor.cols().max(1);
    let rows = tensor.data_mut().par_chunks_mut(cols).enumerate();
    let padding = rows.map_init(Vec::new, |registers, (index, row)| {
        registers.clear();
        registers.resize(cols.next_multiple_of(TILE), 0.0);
        fill(index, registers);
        row.copy_from_slice(&registers[..cols]);
        registers.get(cols).copied().unwrap_or(0.0)
    });
    let padding = padding.collect();
    tensor.with_padding(padding)
}

/// What the packer writes of values that pass through the registers unchanged.
pub fn packed(tensor: &Tensor, format: DType) -> Tensor {
    packed_rows(tensor.shape(), format, |row, registers| {
        registers[..tensor.cols()].copy_from_slice(tensor.row(row));
    })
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
fn typecast_blocks<const BITS: u32>(registers: &mut [f32], read: impl Fn(f32) -> f32) {
    for value in registers.iter_mut() {
        let narrow = pack_bf16(read(*value));
        *value = if BITS < 7 { round_to_7_bits(narrow) } else { narrow };
    }
    for block in registers.as_chunks_mut().0 {
        pack_block::<BITS>(std::hint::black_box(block));
    }
}

#[inline(always)]
fn pack_blocks<const BITS: u32>(registers: &mut [f32]) {
    for value in registers.iter_mut() {
        *value = round_to_7_bits(*value);
    }
    for block in registers.as_chunks_mut().0 {
        pack_block::<BITS>(std::hint::black_box(block));
    }
}

/// bfp8's width at the value's own exponent, with ties away from zero and NaN to infinity.
#[inline(always)]
fn round_to_7_bits(value: f32) -> f32 {
    let magnitude = ((value.to_bits() & !SIGN).min(EXPONENT) + (1 << 16)) & !0 << 17;
    f32::from_bits(magnitude | value.to_bits() & SIGN)
}

#[inline(always)]
fn pack_block<const BITS: u32>(block: &mut [f32; BLOCK]) {
    share_exponent::<BITS>(block, |magnitude| {
        ((magnitude + (1 << 16)) >> 17).min(127) >> (7 - BITS)
    });
}
