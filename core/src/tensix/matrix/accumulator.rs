//! The kernel's second stage: adds a patch's group sums to its outputs, as the accumulator would.

// The loops index several arrays in step, and must unroll into straight vector code.
#![allow(clippy::needless_range_loop)]

use super::lanes::Lanes;
use super::operands::OPERAND_SHIFT;
use super::scalar::phase_drop;
use super::vectors::{EXPONENT, ExponentFields, Quad, SIGN, Terms, each, power_of_two, powers};

/// The 32-bit sums by plain float additions, or `None` if the hardware might have rounded any of them.
///
/// It rounds nothing when every addend is a whole number of the accumulator's coarsest step, which is
/// 2^-23 of the largest power of two that a sum or a product reaches. That holds for most real data at
/// one or two phases. Later phases' steps are too fine.
#[inline(always)]
pub(super) fn add_exactly<L: Lanes, const PHASES: usize>(
    l: L,
    before: Quad<L>,
    [first_half, second_half]: [ExponentFields<L>; 2],
    phases: &[Terms<L>; PHASES],
) -> Option<Quad<L>> {
    let (drop, unscale) = (phase_drop(PHASES - 1), -2 * OPERAND_SHIFT);
    let (mut least, mut most) = (first_half, first_half);
    for pair in 0..2 {
        let low = l.min_8(first_half[pair], second_half[pair]);
        let high = l.max_8(first_half[pair], second_half[pair]);
        least[pair] = l.min_8(low, l.shift_right(low, 16));
        most[pair] = l.max_8(high, l.shift_right(high, 16));
    }
    // Starting this high also keeps the groups near enough in size to be added to each other exactly.
    let mut peak = powers(l, most, 5 - drop + unscale);
    let mut sums = before;
    for phase in 0..PHASES {
        let scale = l.splat(power_of_two(unscale - phase_drop(phase)));
        for [first, second] in &phases[phase] {
            sums = each!(l, |i| l.mul_add(l.add(first[i], second[i]), scale, sums[i]));
            peak = each!(l, |i| l.max(peak[i], l.abs(sums[i])));
        }
    }

    // The finest term is in steps of 2^-(10 + drop) of the least group's power.
    let highest_allowed = powers(l, least, 13 - drop + unscale);
    let (mut too_high, mut changed) = (l.splat(0), l.splat(0));
    for i in 0..4 {
        let size = l.abs(before[i]);
        let top = l.and(l.max(peak[i], size), l.splat(EXPONENT));
        too_high = l.or(too_high, l.int_sub(highest_allowed[i], top));
        // Adding `top` rounds a smaller value to the coarsest step. A larger one is in such steps already.
        let size = l.min(size, top);
        changed = l.or(changed, l.int_sub(l.sub(l.add(size, top), top), size));
    }
    let faults = l.or(too_high, l.or(changed, l.int_sub(l.splat(0), changed)));
    if l.any_negative(faults) { None } else { Some(sums) }
}

/// The sums with each of the hardware's roundings, in the 32-bit accumulator or the 16-bit one.
/// `terms` gives the two group sums of a phase and a half of K.
#[inline(always)]
pub(super) fn add_with_rounding<L: Lanes, const FP32: bool, const PHASES: usize>(
    l: L,
    before: Quad<L>,
    fields: [ExponentFields<L>; 2],
    mut terms: impl FnMut(usize, usize) -> [Quad<L>; 2],
) -> Quad<L> {
    let mut products = [before; 2];
    for half in 0..2 {
        let mut most = fields[half];
        for pair in 0..2 {
            most[pair] = l.max_8(most[pair], l.shift_right(most[pair], 16));
        }
        products[half] = powers(l, most, 0);
    }
    // A 32-bit accumulator is kept as a magnitude, and an integer of the same sign.
    let mut signs = each!(l, |i| l.mul(before[i], l.splat(power_of_two(2 * OPERAND_SHIFT))));
    let mut sums = if FP32 { each!(l, |i| l.abs(signs[i])) } else { signs };

    let last = PHASES - 1;
    for step in 0..2 * PHASES {
        let (phase, half) = (step / 2, step % 2);
        let terms = terms(phase, half);
        let top = each!(l, |i| l.max(l.and(sums[i], l.splat(EXPONENT)), products[half][i]));
        // Later phases' pieces are stored scaled up to the first's size, and the sums follow them.
        let rise = phase_drop(step.div_ceil(2).min(last)) - phase_drop(phase);
        if FP32 {
            (sums, signs) = accumulate_32(l, sums, signs, terms, top, rise);
        } else {
            sums = accumulate_16(l, sums, terms, top, rise);
        }
    }

    let unscale = l.splat(power_of_two(-2 * OPERAND_SHIFT - phase_drop(last)));
    each!(l, |i| {
        let signed = if FP32 { l.or(sums[i], l.and(signs[i], l.splat(SIGN))) } else { sums[i] };
        l.mul(signed, unscale)
    })
}

/// What turns a float into steps of 2^-`bits` of `top`, and both terms in such steps, plus `offset`.
#[inline(always)]
fn align<L: Lanes>(
    l: L,
    terms: [Quad<L>; 2],
    top: Quad<L>,
    bits: i32,
    offset: f32,
) -> [Quad<L>; 3] {
    let scale = each!(l, |i| l.int_sub(l.splat(power_of_two(bits + 127)), top[i]));
    let first = each!(l, |i| l.mul_add(terms[0][i], scale[i], l.splat_float(offset)));
    let second = each!(l, |i| l.mul_add(terms[1][i], scale[i], l.splat_float(offset)));
    [scale, first, second]
}

/// The 32-bit accumulator, summed as integers. The result is scaled by 2^`rise`.
#[inline(always)]
fn accumulate_32<L: Lanes>(
    l: L,
    magnitudes: Quad<L>,
    signs: Quad<L>,
    terms: [Quad<L>; 2],
    top: Quad<L>,
    rise: i32,
) -> (Quad<L>, Quad<L>) {
    let [scale, first, second] = align(l, terms, top, 23, 0.5);
    // Just under a half, so that the addition's own rounding cannot carry a non-tie over.
    let kept = each!(l, |i| l.mul_add(magnitudes[i], scale[i], l.splat_float(0.5f32.next_down())));
    let added = each!(l, |i| l.int_add(l.floor_to_int(first[i]), l.floor_to_int(second[i])));
    let kept = each!(l, |i| l.truncate(kept[i]));
    let sum = each!(l, |i| l.int_add_signed(added[i], kept[i], signs[i]));
    // Half a step more on sums too wide for a float sends their ties away from zero.
    let size = each!(l, |i| l.int_abs(sum[i]));
    let half_steps = each!(l, |i| l.int_increment_if_greater(
        l.int_add(size[i], size[i]),
        size[i],
        l.splat(1 << 24)
    ));
    let rounded = each!(l, |i| l.to_float(half_steps[i]));
    (each!(l, |i| l.mul(rounded[i], l.mul(top[i], l.splat(power_of_two(rise - 24))))), sum)
}

/// The 16-bit accumulator, summed as floats. The result is scaled by 2^`rise`.
#[inline(always)]
fn accumulate_16<L: Lanes>(
    l: L,
    sums: Quad<L>,
    terms: [Quad<L>; 2],
    top: Quad<L>,
    rise: i32,
) -> Quad<L> {
    // Rounding up at 2^-13 of a step and then at one step is one rounding with this offset.
    let [scale, first, second] = align(l, terms, top, 10, 0.5 + 1.0 / 16384.0);
    // As for products: a slightly enlarged value added to a constant whose last bit is one step.
    let whole = l.splat_float(1.5 * (1 << 23) as f32);
    let kept = each!(l, |i| l.mul_add(sums[i], l.or(scale[i], l.splat(1 << 10)), whole));
    let added = each!(l, |i| l.add(l.floor(first[i]), l.floor(second[i])));
    let kept = each!(l, |i| l.sub(kept[i], whole));
    let steps = each!(l, |i| l.add(kept[i], added[i]));
    let exact = each!(l, |i| l.mul(steps[i], l.mul(top[i], l.splat(power_of_two(rise - 10)))));
    each!(l, |i| l.and(l.int_add(exact[i], l.splat(0x8000)), l.splat(0xffff_0000)))
}
