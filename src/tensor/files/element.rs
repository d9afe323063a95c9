//! The number types that files hold, and their conversion to f32.

use half::f16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F8E4M3,
    F8E5M2,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2)
    }

    pub fn is_integer(self) -> bool {
        !self.is_fp8() && !matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Converts little-endian values at any alignment.
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        match self {
            Self::Bool => convert(bytes, values, |[byte]| f32::from(byte != 0)),
            Self::U8 => convert(bytes, values, |[byte]| f32::from(byte)),
            Self::I8 => convert(bytes, values, |raw| f32::from(i8::from_le_bytes(raw))),
            Self::U16 => convert(bytes, values, |raw| f32::from(u16::from_le_bytes(raw))),
            Self::I16 => convert(bytes, values, |raw| f32::from(i16::from_le_bytes(raw))),
            Self::U32 => convert(bytes, values, |raw| u32::from_le_bytes(raw) as f32),
            Self::I32 => convert(bytes, values, |raw| i32::from_le_bytes(raw) as f32),
            Self::U64 => convert(bytes, values, |raw| u64::from_le_bytes(raw) as f32),
            Self::I64 => convert(bytes, values, |raw| i64::from_le_bytes(raw) as f32),
            // Both are an f16 cut short. E4M3 has a bias that is less by 8, and no infinity.
            Self::F8E4M3 => convert(bytes, values, |[byte]| {
                let bits = u16::from(byte & 0x80) << 8 | u16::from(byte & 0x7f) << 7;
                if byte & 0x7f == 0x7f { f32::NAN } else { f16::from_bits(bits).to_f32() * 256.0 }
            }),
            Self::F8E5M2 => convert(bytes, values, |[byte]| f16::from_le_bytes([0, byte]).to_f32()),
            Self::F16 => convert(bytes, values, |raw| f16::from_le_bytes(raw).to_f32()),
            // A plain shift vectorises and, unlike `half`, keeps a NaN's bits.
            Self::Bf16 => convert(bytes, values, |raw| {
                f32::from_bits(u32::from(u16::from_le_bytes(raw)) << 16)
            }),
            Self::F32 => convert(bytes, values, f32::from_le_bytes),
            Self::F64 => convert(bytes, values, |raw| f64::from_le_bytes(raw) as f32),
        }
    }
}

fn convert<const N: usize>(bytes: &[u8], values: &mut [f32], value_of: impl Fn([u8; N]) -> f32) {
    for (value, &raw) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = value_of(raw);
    }
}
