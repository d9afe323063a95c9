//! The number types that files hold, and their conversion to f32.

use half::f16;
use safetensors::Dtype;

/// Returns the type, or its name if it cannot be read.
pub fn readable(dtype: Dtype) -> Result<Dtype, String> {
    let is_readable = dtype.bitsize() >= 8 && dtype != Dtype::F8_E8M0;
    if is_readable { Ok(dtype) } else { Err(format!("{dtype:?}")) }
}

pub fn bytes(dtype: Dtype) -> usize {
    dtype.bitsize() / 8
}

pub fn is_fp8(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::F8_E4M3 | Dtype::F8_E5M2)
}

pub fn is_wide_float(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::F16 | Dtype::BF16 | Dtype::F32 | Dtype::F64)
}

/// Converts little-endian values at any alignment.
pub fn decode(dtype: Dtype, bytes: &[u8], values: &mut [f32]) {
    match dtype {
        Dtype::BOOL => convert(bytes, values, |[byte]| f32::from(byte != 0)),
        Dtype::U8 => convert(bytes, values, |[byte]| f32::from(byte)),
        Dtype::I8 => convert(bytes, values, |raw| f32::from(i8::from_le_bytes(raw))),
        Dtype::U16 => convert(bytes, values, |raw| f32::from(u16::from_le_bytes(raw))),
        Dtype::I16 => convert(bytes, values, |raw| f32::from(i16::from_le_bytes(raw))),
        Dtype::U32 => convert(bytes, values, |raw| u32::from_le_bytes(raw) as f32),
        Dtype::I32 => convert(bytes, values, |raw| i32::from_le_bytes(raw) as f32),
        Dtype::U64 => convert(bytes, values, |raw| u64::from_le_bytes(raw) as f32),
        Dtype::I64 => convert(bytes, values, |raw| i64::from_le_bytes(raw) as f32),
        // Both are an f16 cut short. E4M3 has a bias that is less by 8, and no infinity.
        Dtype::F8_E4M3 => convert(bytes, values, |[byte]| {
            let bits = u16::from(byte & 0x80) << 8 | u16::from(byte & 0x7f) << 7;
            if byte & 0x7f == 0x7f { f32::NAN } else { f16::from_bits(bits).to_f32() * 256.0 }
        }),
        Dtype::F8_E5M2 => convert(bytes, values, |[byte]| f16::from_le_bytes([0, byte]).to_f32()),
        Dtype::F16 => convert(bytes, values, |raw| f16::from_le_bytes(raw).to_f32()),
        // A plain shift vectorises and, unlike `half`, keeps a NaN's bits.
        Dtype::BF16 => {
            convert(bytes, values, |raw| f32::from_bits(u32::from(u16::from_le_bytes(raw)) << 16))
        }
        Dtype::F32 => convert(bytes, values, f32::from_le_bytes),
        Dtype::F64 => convert(bytes, values, |raw| f64::from_le_bytes(raw) as f32),
        _ => unreachable!("{dtype:?} is not readable"),
    }
}

fn convert<const N: usize>(bytes: &[u8], values: &mut [f32], value_of: impl Fn([u8; N]) -> f32) {
    for (value, &raw) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = value_of(raw);
    }
}
