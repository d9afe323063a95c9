//! The elementary functions as ttnn's kernels evaluate them. Coefficients are given as bits, since
//! the last one matters.

use std::f32::consts::{LN_2, LOG2_E};

use super::vector_unit::{
    add, exponent, mad, mul, polynomial, reciprocal_estimate, scaled, to_integer, truncate_to_bf16,
    with_exponent,
};

const ONE: u32 = 1f32.to_bits();

/// e^x to about one f32 step, by reduction to ±ln(2)/2 with ln(2) in two parts.
/// Each step runs over all lanes, as the whole is too long for the compiler to vectorise.
#[inline(always)]
pub fn exp<const LANES: usize>(x: [f32; LANES]) -> [f32; LANES] {
    const LN_2_HIGH: f32 = f32::from_bits(0x3f31_7200);
    const LN_2_LOW: f32 = f32::from_bits(0x35bf_be8e);
    const SERIES: [u32; 7] =
        [0x3ab4_a000, 0x3c09_2f6e, 0x3d2a_adad, 0x3e2a_aa28, 0x3eff_fffb, ONE, ONE];
    let (mut powers, mut rests) = ([0; LANES], x);
    for (power, &x) in powers.iter_mut().zip(&x) {
        *power = to_integer(mul(x, LOG2_E), i16::MAX.into());
    }
    for part in [LN_2_HIGH, LN_2_LOW] {
        for (rest, &power) in rests.iter_mut().zip(&powers) {
            *rest = mad(power as f32, -part, *rest);
        }
    }
    let mut sums = [f32::from_bits(SERIES[0]); LANES];
    for &coefficient in &SERIES[1..] {
        for (sum, &rest) in sums.iter_mut().zip(&rests) {
            *sum = mad(*sum, rest, f32::from_bits(coefficient));
        }
    }
    for (sum, &power) in sums.iter_mut().zip(&powers) {
        *sum = scaled(*sum, power, 0.0);
    }
    sums
}

/// e^(`scale` x) to about 3%, in bf16: a linear function of x is read as a float's bits.
#[inline(always)]
pub fn exp_linear(x: f32, scale: f32) -> f32 {
    const OFFSET: f32 = f32::from_bits(0x46fd_e9a3);
    let bits = to_integer(mad(256.0 * LOG2_E * scale, x, OFFSET), i16::MAX.into());
    // The packer clamps what went negative, and flushes what has no exponent.
    if bits < 1 << 8 { 0.0 } else { truncate_to_bf16(f32::from_bits((bits as u32) << 15)) }
}

/// e^(`scale` x) for rescaling a running softmax. It sees only the top 16 bits of `scale`.
pub fn exp_rescale(x: f32, scale: f32, fp32_acc: bool) -> f32 {
    const QUADRATIC: [u32; 3] = [0x3f01_9bce, 0x3f81_ee64, 0x3f7f_f617];
    const QUARTIC: [u32; 5] = [0x3d2b_dda9, 0x3e2b_f3a2, 0x3eff_fddc, 0x3f7f_fd87, 0x3f80_0001];
    let x = mul(x, truncate_to_bf16(scale));
    let power = to_integer(mul(x, LOG2_E), 127);
    if power == -127 {
        return 0.0;
    }
    let rest = mad(power as f32, -LN_2, x);
    let unscaled = if fp32_acc { polynomial(rest, QUARTIC) } else { polynomial(rest, QUADRATIC) };
    mul(unscaled, with_exponent(0.0, power + 127))
}

/// 1/x by two Newton steps from the estimate.
pub fn reciprocal(x: f32) -> f32 {
    let estimate = reciprocal_estimate(x);
    let first = mad(x, estimate, -2.0);
    if !first.is_sign_negative() {
        return estimate;
    }
    let better = mad(-first, estimate, -0.0);
    mad(better, mad(-x, better, 2.0), -0.0)
}

/// 1/x in bf16: the sign of the estimate's residual decides whether it goes up by one step.
pub fn reciprocal_bf16(x: f32) -> f32 {
    let halfway = reciprocal_estimate(x).to_bits() | 0x8000;
    let residual = mad(x, f32::from_bits(halfway), -1.0);
    truncate_to_bf16(f32::from_bits(halfway.wrapping_add(residual.to_bits() >> 16)))
}

/// 1/sqrt(x): a guess made from x's bits, a quadratic correction, then a Newton step.
pub fn reciprocal_root(x: f32) -> f32 {
    const CORRECTION: [u32; 3] = [ONE, 0x4010_3626, 0x4012_14c9];
    if x == 0.0 || x == f32::INFINITY {
        return x.abs().recip();
    }
    if x < 0.0 {
        return f32::NAN;
    }
    let guess = f32::from_bits(0x5f11_10a0_u32.wrapping_sub(x.to_bits() >> 1));
    let root = mul(guess, polynomial(mul(-guess, mul(x, guess)), CORRECTION));
    mad(mad(-root, mul(x, root), 1.0), 0.5 * root, root)
}

/// tanh(x) as h / (h + 1), where h is half of e^(2|x|) - 1.
fn tanh(x: f32) -> f32 {
    const SERIES: [u32; 6] =
        [0x394f_0000, 0x3ab6_a000, 0x3c08_8000, 0x3d2a_aacf, 0x3e2a_aaae, 0x3f00_0000];
    // Below 2^-12 tanh(x) rounds to x, and beyond e^(2|x|) = 2^60 to one.
    let power = to_integer(mul(x, 2.0 * LOG2_E), 255).abs();
    if exponent(x) < 127 - 12 || x.is_nan() {
        return x;
    }
    if power > 60 {
        return 1f32.copysign(x);
    }
    let rest = mad(power as f32, -LN_2, add(x, x).abs());
    let growth = mad(polynomial(rest, SERIES), mul(rest, rest), rest);
    let half_power = with_exponent(0.0, power + 126);
    let numerator = mad(growth, half_power, add(half_power, -0.5));
    let denominator = add(numerator, 1.0);

    let estimate = reciprocal_estimate(denominator);
    let inverse = mad(estimate, mad(-denominator, estimate, 1.0), estimate);
    let quotient = mul(numerator, inverse);
    mad(mad(-denominator, quotient, numerator), inverse, quotient).copysign(x)
}

/// x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))), before it is rounded to bf16.
pub fn gelu_tanh(x: f32) -> f32 {
    const ROOT_OF_2_OVER_PI: f32 = 0.797_884_6;
    let cubic = mul(x, mad(mul(x, x), 0.044715, 1.0));
    let half = mul(0.5, x);
    mad(half, tanh(mul(cubic, ROOT_OF_2_OVER_PI)), half)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(name: &str, ours: fn(f32) -> f32, exact: fn(f64) -> f64, tolerance: f64) {
        for x in (1..4000).map(|step| step as f32 * 0.0173) {
            let error = f64::from(ours(x)) / exact(x.into()) - 1.0;
            assert!(error.abs() < tolerance, "{name}({x}) is off by {error}");
        }
    }

    #[test]
    fn each_function_is_as_close_as_its_method_allows() {
        let decay = |x: f64| (-x).exp();
        assert_close("exp", |x| exp([-x])[0], decay, 2e-7);
        assert_close("exp_linear", |x| exp_linear(-x, 1.0), decay, 0.04);
        assert_close("quadratic", |x| exp_rescale(-x, 1.0, false), decay, 0.004);
        assert_close("quartic", |x| exp_rescale(-x, 1.0, true), decay, 1e-5);
        assert_close("reciprocal", reciprocal, f64::recip, 2e-7);
        assert_close("reciprocal_bf16", reciprocal_bf16, f64::recip, 0.008);
        assert_close("reciprocal_root", reciprocal_root, |x| x.sqrt().recip(), 2e-7);
        assert_close("tanh", tanh, f64::tanh, 3e-7);
    }
}
