//! The instructions of the vector unit (SFPU) that the kernels use, on one lane.
//! They are inlined and free of branches, so that a loop over a row compiles to vector code.

const SIGN: u32 = 1 << 31;
const FRACTION: u32 = 0x7f_ffff;

/// The biased exponent.
#[inline(always)]
pub fn exponent(value: f32) -> i32 {
    (value.to_bits() >> 23 & 0xff) as i32
}

/// `value` with the low byte of `biased` as its exponent.
#[inline(always)]
pub fn with_exponent(value: f32, biased: i32) -> f32 {
    f32::from_bits(value.to_bits() & (SIGN | FRACTION) | (biased as u32 & 0xff) << 23)
}

/// Anything below normal becomes a zero of the same sign.
#[inline(always)]
pub fn flush(value: f32) -> f32 {
    if exponent(value) == 0 { 0f32.copysign(value) } else { value }
}

/// The top 16 bits, which is all that a 16-bit register keeps.
#[inline(always)]
pub fn truncate_to_bf16(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & 0xffff_0000)
}

/// The 24-bit significand, or 0 for anything below normal.
#[inline(always)]
pub fn significand(value: f32) -> i32 {
    if exponent(value) == 0 { 0 } else { (value.to_bits() & FRACTION | 1 << 23) as i32 }
}

#[inline(always)]
pub fn signed(magnitude: i32, is_negative: bool) -> i32 {
    if is_negative { -magnitude } else { magnitude }
}

/// `value` x 2^`power`: infinite on overflow, and `underflow` if it is zero or below normal.
#[inline(always)]
pub fn scaled(value: f32, power: i32, underflow: f32) -> f32 {
    let biased = exponent(value) + power;
    let result =
        if biased < 255 { with_exponent(value, biased) } else { f32::INFINITY.copysign(value) };
    if (biased <= 0) | (value == 0.0) { underflow } else { result }
}

/// Shifts right and sets the last bit if any were lost, unless nothing is left at all.
#[inline(always)]
fn shift_sticky(magnitude: i32, bits: i32) -> i32 {
    let bits = bits.min(31);
    let kept = magnitude >> bits;
    kept | i32::from((kept != 0) & (kept << bits != magnitude))
}

/// `a` x `b` + `c`. It is not quite fused: the product is cut to 26 fraction bits before the sum.
#[inline(always)]
pub fn mad(a: f32, b: f32, c: f32) -> f32 {
    let product_exponent = exponent(a) + exponent(b) - 127;
    let top = product_exponent.max(exponent(c));
    let whole = u64::from(significand(a) as u32) * u64::from(significand(b) as u32);
    let cut = (whole >> 20) as i32 | i32::from(whole as u32 & 0xf_ffff != 0);
    let product = shift_sticky(cut, top - product_exponent);
    let addend = shift_sticky(significand(c) << 3, top - exponent(c));
    let sum = signed(product, a.is_sign_negative() != b.is_sign_negative())
        + signed(addend, c.is_sign_negative());
    // The conversion rounds to nearest even, as the hardware does.
    let rounded = sum as f32;
    let result = scaled(rounded, top - (127 + 26), 0f32.copysign(rounded));

    let is_finite = exponent(a).max(exponent(b)).max(exponent(c)) < 255;
    let in_range = is_finite & (cut != 0) & (0..255).contains(&product_exponent);
    if in_range { result } else { mad_out_of_range(flush(a), flush(b), flush(c)) }
}

/// A true fused multiply-add, and whether [`mad`] is sure to give the same.
///
/// Cutting one term with a sticky bit changes no rounding, if the other term's last bit is clear and
/// the sum cancels at most one leading bit.
#[inline(always)]
pub(super) fn fused_mad(a: f32, b: f32, c: f32) -> (f32, bool) {
    let is_moderate = |x: f32| (x.abs().to_bits() == 0) | (exponent(x).abs_diff(127) <= 40);
    let (fused, product_exponent) = (a.mul_add(b, c), exponent(a) + exponent(b) - 127);
    let one_is_whole = (c == 0.0) | (b == 1.0) | (product_exponent <= exponent(c) + 2);
    let cancels_little = exponent(fused) + 1 >= product_exponent.max(exponent(c));
    let rounds_alike = (a * b == 0.0) | one_is_whole & cancels_little;
    (fused, is_moderate(a) & is_moderate(b) & is_moderate(c) & rounds_alike)
}

/// [`mad`] where the product is zero, underflows or overflows, or an operand is not finite.
#[inline(always)]
fn mad_out_of_range(a: f32, b: f32, c: f32) -> f32 {
    let overflows = c.is_finite() & (exponent(a) + exponent(b) - 127 >= 255);
    let counts = overflows | (exponent(a).max(exponent(b)) == 255);
    let sum = if counts { a * b } else { 0f32.copysign(a * b) } + c;
    if sum.is_nan() { f32::from_bits(0x7fc0_0000) } else { sum }
}

#[inline(always)]
pub fn mul(a: f32, b: f32) -> f32 {
    mad(a, b, 0.0)
}

/// The nearest whole number within `limit` of zero, with ties away from zero.
#[inline(always)]
pub fn to_integer(value: f32, limit: i32) -> i32 {
    let halves = significand(value) >> (127 + 22 - exponent(value)).clamp(0, 31);
    signed(((halves + 1) >> 1).min(limit), value.is_sign_negative())
}

/// A reciprocal good to seven bits: that of the middle of the interval that `x`'s top bits select.
#[inline(always)]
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
            assert_eq!(mad(1.0, a, b), a + b, "{a} + {b}");
        }
    }

    #[test]
    fn the_fused_shortcut_is_taken_only_where_it_gives_the_same_bits() {
        let (stream, mut taken, mut differing) = (Stream::new(2, "operands"), 0, 0);
        let operand = |index: u64| {
            let word = stream.word(index);
            let spread = [1, 2, 4, 32, 256][(word >> 32) as usize % 5];
            let biased = (127 - spread / 2 + (word >> 40) as i32 % spread).max(0);
            let mask = [!0, !0, !0xfff, !FRACTION | 3, !FRACTION, SIGN][(word >> 56) as usize % 6];
            let value = with_exponent(f32::from_bits(word as u32), biased);
            f32::from_bits(value.to_bits() & mask)
        };
        for index in 0..4_000_000 {
            let [a, b, c] = [0, 1, 2].map(|role| operand(3 * index + role));
            let (fused, is_sure) = fused_mad(a, b, c);
            let is_same = fused.to_bits() == mad(a, b, c).to_bits();
            assert!(is_same || !is_sure, "{a:e} x {b:e} + {c:e}");
            taken += usize::from(is_sure);
            differing += usize::from(!is_same);
        }
        assert!(taken > 1_000_000 && differing > 10_000, "{taken} {differing}");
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
