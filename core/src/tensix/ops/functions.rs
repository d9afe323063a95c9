//! The elementary functions as ttnn's kernels evaluate them. Coefficients are given as bits, since
//! the last one matters.

use std::f32::consts::{LN_2, LOG2_E};

use super::vector::Vector;
use super::vector_unit::{
    exponent, flush, mad, mul, reciprocal_estimate, scaled, to_integer, truncate_to_bf16,
    with_exponent,
};
use crate::tensix::formats::pack_bf16;

const ONE: u32 = 1f32.to_bits();
/// The bits of 1, in steps of 2^15, less what centres the error of the linear exponentials.
const LINEAR_OFFSET: f32 = f32::from_bits(0x46fd_e9a3);

/// The nearest whole numbers within `limit` of zero.
fn whole(x: Vector, limit: i32) -> Vector {
    x.map(|x| to_integer(x, limit) as f32)
}

/// e^x to about one f32 step, by reduction to ±ln(2)/2 with ln(2) in two parts.
pub fn exp(x: Vector) -> Vector {
    const LN_2_HIGH: f32 = f32::from_bits(0x3f31_7200);
    const LN_2_LOW: f32 = f32::from_bits(0x35bf_be8e);
    const SERIES: [u32; 7] =
        [0x3ab4_a000, 0x3c09_2f6e, 0x3d2a_adad, 0x3e2a_aa28, 0x3eff_fffb, ONE, ONE];
    let power = whole(x.times(LOG2_E), i16::MAX.into());
    let unscaled = power.mad(-LN_2_LOW, power.mad(-LN_2_HIGH, x)).polynomial(&SERIES);
    let result = Vector::from_fn(|lane| scaled(unscaled.0[lane], power.0[lane] as i32, 0.0));
    result.or_where(x, f32::is_nan, f32::NAN.into())
}

/// 2^(`rate` x) to about 0.2%: the whole part is the exponent, and a quadratic gives the mantissa.
pub fn exp2_quadratic(x: Vector, rate: f32) -> Vector {
    exp2_from(x, rate, 0x3f80_3885)
}

/// The same, given the bits of the quadratic's constant term.
fn exp2_from(x: Vector, rate: f32, constant: u32) -> Vector {
    let biased = x.mad(rate, 127.0).map(|x| if x.is_nan() { 255.0 } else { x.clamp(0.0, 255.0) });
    let fraction = biased.map(|x| (x.fract() * (1 << 23) as f32).trunc());
    let mantissa = fraction.polynomial(&[0x27ac_a418, 0x33a8_5ada, constant]);
    Vector::from_fn(|lane| with_exponent(mantissa.0[lane], biased.0[lane] as i32))
}

/// e^(`scale` x) to about 3%: a linear function of x is read as a float's bits.
#[inline(always)]
pub fn exp_linear(x: f32, scale: f32) -> f32 {
    let bits = to_integer(mad(256.0 * LOG2_E * scale, x, LINEAR_OFFSET), i16::MAX.into());
    // The packer clamps what went negative, and flushes what has no exponent.
    if bits < 1 << 8 { 0.0 } else { f32::from_bits((bits as u32) << 15) }
}

/// e^x as ttnn's other operations take it: [`exp`] for 32-bit registers, and the quadratic for 16.
pub fn exp_for_register(x: Vector, fp32_acc: bool) -> Vector {
    if fp32_acc { exp(x) } else { exp2_quadratic(x, LOG2_E) }
}

/// What ttnn's `exp_tile` leaves in a register. Its `approximate` form is [`exp_linear`] with a floor
/// on x, and with no ceiling short of NaN.
pub fn exp_tile(x: Vector, approximate: bool, fp32_acc: bool) -> Vector {
    const FLOOR: f32 = -88.5;
    match (approximate, fp32_acc) {
        (true, _) => {
            let floored = x.map(|x| if x.total_cmp(&FLOOR).is_lt() { FLOOR } else { x });
            floored.mad(256.0 * LOG2_E, LINEAR_OFFSET).map(|steps| {
                let bits = to_integer(steps, u16::MAX.into()).unsigned_abs() << 15;
                flush(f32::from_bits(if fp32_acc { bits } else { bits & 0xffff_0000 }))
            })
        }
        (false, true) => exp(x),
        (false, false) => exp2_from(x, LOG2_E, 0x3f80_4000).map(pack_bf16),
    }
}

/// e^x as attention takes it to rescale a running softmax, unless `exp_approx_mode` is on.
pub fn exp_rescale(x: Vector, fp32_acc: bool) -> Vector {
    const QUADRATIC: [u32; 3] = [0x3f01_9bce, 0x3f81_ee64, 0x3f7f_f617];
    const QUARTIC: [u32; 5] = [0x3d2b_dda9, 0x3e2b_f3a2, 0x3eff_fddc, 0x3f7f_fd87, 0x3f80_0001];
    let power = whole(x.times(LOG2_E), 127);
    let unscaled = power.mad(-LN_2, x).polynomial(if fp32_acc { &QUARTIC } else { &QUADRATIC });
    let result = unscaled.times(power.map(|power| with_exponent(0.0, power as i32 + 127)));
    result.or_where(power, |power| power == -127.0, 0f32.into())
}

/// 1/x by Newton steps from the estimate: two for 32-bit registers, and one for 16.
pub fn reciprocal(x: Vector, fp32_acc: bool) -> Vector {
    let estimate = x.map(reciprocal_estimate);
    let first = x.mad(estimate, -2.0);
    let mut better = (-first).mad(estimate, -0.0);
    if fp32_acc {
        better = better.mad((-x).mad(better, 2.0), -0.0);
    }
    estimate.or_where(first, f32::is_sign_negative, better)
}

/// 1/x in bf16: the sign of the estimate's residual decides whether it goes up by one step.
pub fn reciprocal_bf16(x: f32) -> f32 {
    let halfway = reciprocal_estimate(x).to_bits() | 0x8000;
    let residual = mad(x, f32::from_bits(halfway), -1.0);
    truncate_to_bf16(f32::from_bits(halfway.wrapping_add(residual.to_bits() >> 16)))
}

/// What ttnn's `reciprocal` of a tile leaves in a register. For 32 bits it corrects the estimate by
/// three terms of a geometric series.
pub fn reciprocal_tile(x: Vector, approximate: bool, fp32_acc: bool) -> Vector {
    let estimate = x.map(reciprocal_estimate);
    match (approximate, fp32_acc) {
        (true, _) => estimate,
        (false, true) => {
            let miss = (-x).mad(estimate, 1.0);
            let series = miss.mad(miss, miss).mad(miss, miss);
            series.map(|series| series.min(1.0)).mad(estimate, estimate)
        }
        (false, false) => x.map(|x| flush(reciprocal_bf16(x))),
    }
}

/// a/b in f32: the mantissas are divided, with one correction, and the exponents subtracted.
pub fn quotient(a: f32, b: f32) -> f32 {
    if [a, b].into_iter().any(|x| !x.is_normal()) {
        // Only b's sign counts, and whether it is zero or infinite.
        let scale = f32::from_bits((!b.to_bits() ^ 1 << 31) & 0xff80_0000);
        return if b.is_nan() { f32::NAN } else { mul(a, scale) };
    }
    let (top, bottom) = (with_exponent(a, 127), with_exponent(b, 127));
    let estimate = reciprocal_estimate(bottom);
    let inverse = mad(estimate, -mad(bottom, estimate, -2.0), -0.0);
    let rough = mul(top, inverse);
    let mantissa = mad(mad(-rough, bottom, top), inverse, rough);
    let biased = exponent(a) - (exponent(b) - 127) + exponent(mantissa);
    mul(with_exponent(mantissa, biased >> 1), with_exponent(1.0, biased - (biased >> 1)))
}

/// 1/sqrt(x), which is NaN below zero.
pub fn reciprocal_root(x: f32, approximate: bool) -> f32 {
    if x < 0.0 { f32::NAN } else { unchecked_reciprocal_root(x, approximate) }
}

/// A guess made from x's bits, and a correction. That is linear if `approximate`, and otherwise a
/// quadratic and then a Newton step. A negative x gives nonsense.
pub fn unchecked_reciprocal_root(x: f32, approximate: bool) -> f32 {
    const LINEAR: f32 = f32::from_bits(0x3ff2_0bf7);
    if x == 0.0 || x == f32::INFINITY {
        return x.recip();
    }
    if approximate {
        let guess = f32::from_bits(0x5f0b_3892_u32.wrapping_sub(x.to_bits() >> 1));
        return mul(guess, mad(-guess, mul(x, guess), LINEAR));
    }
    let (inverse, _, miss) = rough_roots(x);
    let half = if exponent(inverse) < 255 {
        with_exponent(inverse, exponent(inverse) - 1)
    } else {
        inverse
    };
    mad(miss, half, inverse)
}

/// sqrt(x) by the same method. A negative x gives nonsense.
pub fn unchecked_root(x: f32) -> f32 {
    let (inverse, root, miss) = rough_roots(x);
    let skips_step = x.is_sign_negative() == x.is_finite();
    if skips_step { inverse } else { mad(miss, mul(0.5, root), root) }
}

/// 1/sqrt(x) and sqrt(x) before the Newton step, and how far their product is below one.
fn rough_roots(x: f32) -> (f32, f32, f32) {
    const QUADRATIC: [f32; 2] = [f32::from_bits(0x4010_3626), f32::from_bits(0x4012_14c9)];
    let guess = f32::from_bits(0x5f11_10a0_u32.wrapping_sub(x.to_bits() >> 1));
    let miss = mul(-guess, mul(x, guess));
    let inverse = mul(guess, QUADRATIC.iter().fold(1.0, |sum, &term| mad(sum, miss, term)));
    let root = mul(x, inverse);
    (inverse, root, mad(-inverse, root, 1.0))
}

/// tanh(x) as h / (h + 1), where h is half of e^(2|x|) - 1.
pub fn tanh(x: Vector) -> Vector {
    const SERIES: [u32; 6] =
        [0x394f_0000, 0x3ab6_a000, 0x3c08_8000, 0x3d2a_aacf, 0x3e2a_aaae, 0x3f00_0000];
    let power = whole(x.times(2.0 * LOG2_E), 255).map(f32::abs);
    let rest = power.mad(-LN_2, x.map(|x| 2.0 * x.abs()));
    let growth = rest.polynomial(&SERIES).mad(rest.times(rest), rest);
    let half_power = power.map(|power| with_exponent(0.0, power as i32 + 126));
    let numerator = growth.mad(half_power, half_power.plus(-0.5));
    let denominator = numerator.plus(1.0);

    let estimate = denominator.map(reciprocal_estimate);
    let inverse = estimate.mad((-denominator).mad(estimate, 1.0), estimate);
    let quotient = numerator.times(inverse);
    let size = (-denominator).mad(quotient, numerator).mad(inverse, quotient);
    // Beyond e^(2|x|) = 2^60 tanh(x) rounds to one, and below 2^-12 to x.
    let size = size.or_where(power, |power| power > 60.0, 1f32.into());
    let size = size.or_where(x, f32::is_nan, f32::NAN.into());
    size.with_signs_of(x).or_where(x, |x| exponent(x) < 127 - 12, x)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(name: &str, ours: fn(Vector) -> Vector, exact: fn(f64) -> f64, bound: f64) {
        for x in (1..4000).map(|step| step as f32 * 0.0173) {
            let error = f64::from(ours(x.into()).0[0]) / exact(x.into()) - 1.0;
            assert!(error.abs() < bound, "{name}({x}) is off by {error}");
        }
    }

    #[test]
    fn each_function_is_as_close_as_its_method_allows() {
        let decay = |x: f64| (-x).exp();
        let root = |x: f64| x.sqrt().recip();
        assert_close("exp", |x| exp(-x), decay, 2e-7);
        assert_close("exp2_quadratic", |x| exp_for_register(-x, false), decay, 0.002);
        assert_close("exp_linear", |x| x.map(|x| exp_linear(-x, 1.0)), decay, 0.04);
        assert_close("quadratic", |x| exp_rescale(-x, false), decay, 0.004);
        assert_close("quartic", |x| exp_rescale(-x, true), decay, 1e-5);
        assert_close("two steps", |x| reciprocal(x, true), f64::recip, 2e-7);
        assert_close("one step", |x| reciprocal(x, false), f64::recip, 1e-4);
        assert_close("reciprocal_bf16", |x| x.map(reciprocal_bf16), f64::recip, 0.008);
        assert_close("rough exp_tile", |x| exp_tile(-x, true, false), decay, 0.04);
        assert_close("16-bit exp_tile", |x| exp_tile(-x, false, false), decay, 0.007);
        assert_close("reciprocal_tile", |x| reciprocal_tile(x, false, true), f64::recip, 2e-7);
        assert_close("root", |x| x.map(|x| reciprocal_root(x, false)), root, 2e-7);
        assert_close("rough root", |x| x.map(|x| reciprocal_root(x, true)), root, 1e-3);
        assert_close("tanh", tanh, f64::tanh, 3e-7);
    }
}
