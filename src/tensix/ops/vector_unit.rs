//! The instructions of the vector unit (SFPU) that the kernels use, on one lane.

const SIGN: u32 = 1 << 31;
const FRACTION: u32 = 0x7f_ffff;

/// The biased exponent.
#[inline]
pub fn exponent(value: f32) -> i32 {
    (value.to_bits() >> 23 & 0xff) as i32
}

/// `value` with the low byte of `biased` as its exponent.
#[inline]
pub fn with_exponent(value: f32, biased: i32) -> f32 {
    f32::from_bits(value.to_bits() & (SIGN | FRACTION) | (biased as u32 & 0xff) << 23)
}

/// Anything below normal becomes a zero of the same sign.
#[inline]
pub fn flush(value: f32) -> f32 {
    if exponent(value) == 0 { 0f32.copysign(value) } else { value }
}

/// The top 16 bits, which is all that a 16-bit register keeps.
#[inline]
pub fn truncate_to_bf16(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & 0xffff_0000)
}

#[inline]
fn significand(value: f32) -> i64 {
    (value.to_bits() & FRACTION | 1 << 23).into()
}

/// Shifts right and sets the last bit if any were lost, unless nothing is left at all.
#[inline]
fn shift_sticky(magnitude: i64, bits: i32) -> i64 {
    let bits = bits.min(63);
    let kept = magnitude >> bits;
    kept | i64::from(kept != 0 && kept << bits != magnitude)
}

/// `a` x `b` + `c`. It is not quite fused: the product is cut to 26 fraction bits before the sum.
#[inline]
pub fn mad(a: f32, b: f32, c: f32) -> f32 {
    let product_exponent = exponent(a) + exponent(b) - 127;
    let is_ordinary = |value| (1..255).contains(&exponent(value));
    if !(is_ordinary(a) && is_ordinary(b) && (0..255).contains(&product_exponent) && c.is_finite())
    {
        return mad_out_of_range(flush(a), flush(b), flush(c));
    }
    let top = product_exponent.max(exponent(c));
    let product = shift_sticky(significand(a) * significand(b), 20 + top - product_exponent);
    let addend =
        if exponent(c) == 0 { 0 } else { shift_sticky(significand(c) << 3, top - exponent(c)) };
    let signed = |magnitude: i64, sign: u32| if sign & SIGN == 0 { magnitude } else { -magnitude };
    let sum = signed(product, a.to_bits() ^ b.to_bits()) + signed(addend, c.to_bits());
    // The conversion rounds to nearest even, as the hardware does.
    let rounded = sum as f32;
    match exponent(rounded) + top - (127 + 26) {
        _ if sum == 0 => 0.0,
        ..=0 => 0f32.copysign(rounded),
        255.. => f32::INFINITY.copysign(rounded),
        biased => with_exponent(rounded, biased),
    }
}

/// [`mad`] where the product is zero, underflows or overflows, or an operand is not finite.
fn mad_out_of_range(a: f32, b: f32, c: f32) -> f32 {
    let sum = if !(a.is_finite() && b.is_finite()) {
        a * b + c
    } else if !c.is_finite() {
        c
    } else if exponent(a) + exponent(b) - 127 >= 255 {
        a * b
    } else {
        0f32.copysign(a * b) + c
    };
    if sum.is_nan() { f32::from_bits(0x7fc0_0000) } else { sum }
}

#[inline]
pub fn mul(a: f32, b: f32) -> f32 {
    mad(a, b, 0.0)
}

#[inline]
pub fn add(a: f32, b: f32) -> f32 {
    mad(1.0, a, b)
}

/// Horner's rule, given the bits of the coefficients from the highest power down.
#[inline]
pub fn polynomial(x: f32, coefficients: &[u32]) -> f32 {
    let coefficients = coefficients.iter().map(|&bits| f32::from_bits(bits));
    coefficients.reduce(|sum, coefficient| mad(sum, x, coefficient)).unwrap_or(0.0)
}

/// The nearest whole number within `limit` of zero, with ties away from zero.
#[inline]
pub fn to_integer(value: f32, limit: i32) -> i32 {
    // `min` turns NaN into the limit, and the half is exact in f64.
    let magnitude = (f64::from(value.abs()).min(limit.into()) + 0.5) as i32;
    if value.is_sign_negative() { -magnitude } else { magnitude }
}

/// A reciprocal good to seven bits: that of the middle of the interval that `x`'s top bits select.
pub fn reciprocal_estimate(x: f32) -> f32 {
    let magnitude = match exponent(x) {
        0 => f32::INFINITY,
        253.. => 0.0,
        biased => {
            let middle = (significand(x) >> 15 | 1) as u32;
            let fraction = ((1 << 16) + middle / 2) / middle - 128;
            with_exponent(f32::from_bits(fraction << 16), 253 - biased)
        }
    };
    magnitude.copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::random::Stream;

    #[test]
    fn products_and_sums_alone_round_as_ieee_does() {
        let stream = Stream::new(1, "operands");
        for index in 0..20_000 {
            let (a, b) = (stream.normal(2 * index) / 3.0, stream.normal(2 * index + 1) * 1.7);
            assert_eq!(mul(a, b), a * b, "{a} x {b}");
            assert_eq!(add(a, b), a + b, "{a} + {b}");
        }
    }

    #[test]
    fn values_out_of_range_flush_or_saturate() {
        assert_eq!(mad(1e-30, 1e-30, 2.0), 2.0);
        assert_eq!(mul(f32::MIN_POSITIVE, 0.75), 0.0);
        assert_eq!(mad(1e30, -1e30, 1.0), f32::NEG_INFINITY);
        assert!(mul(f32::INFINITY, 1e-40).is_nan());
    }

    #[test]
    fn the_estimate_is_good_to_seven_bits() {
        for x in (1..2000).map(|step| step as f32 * -0.37) {
            assert!((reciprocal_estimate(x) * x - 1.0).abs() < 1.0 / 128.0, "{x}");
        }
    }
}
