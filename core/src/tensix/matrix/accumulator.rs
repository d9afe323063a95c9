//! The kernel's second stage: adds a patch's group sums to its outputs, as the accumulator would.

// The loops index several arrays in step, and must unroll into straight vector code.
#![allow(clippy::needless_range_loop)]

use super::lanes::Lanes;
use super::operands::OPERAND_SHIFT;
use super::scalar::phase_drop;
use super::vectors::{EXPONENT, ExponentFields, Quad, SIGN, each, power_of_two, powers};

/// The 32-bit sums by plain float additions.
pub(super) struct PlainSums<L: Lanes> {
    pub sums: Quad<L>,
    /// Negative where a sum is too large for the finest term.
    too_high: Quad<L>,
    /// Not zero where the earlier sum has bits below the coarsest step.
    too_fine: Quad<L>,
}

impl<L: Lanes> PlainSums<L> {
    /// `half_sums` gives all that a half of K adds.
    #[inline(always)]
    pub fn new<const PHASES: usize>(
        l: L,
        before: Quad<L>,
        [first_half, second_half]: [ExponentFields<L>; 2],
        mut half_sums: impl FnMut(usize) -> Quad<L>,
    ) -> Self {
        let (drop, unscale) = (phase_drop(PHASES - 1), -2 * OPERAND_SHIFT);
        let (first, second) = (half_sums(0), half_sums(1));
        let scale = l.splat(power_of_two(unscale));
        let halfway = each!(l, |i| l.mul_add(first[i], scale, before[i]));
        let sums = each!(l, |i| l.mul_add(second[i], scale, halfway[i]));

        let (mut least, mut most) = (first_half, first_half);
        for pair in 0..2 {
            let low = l.min_8(first_half[pair], second_half[pair]);
            let high = l.max_8(first_half[pair], second_half[pair]);
            least[pair] = l.min_8(low, l.shift_right(low, 16));
            most[pair] = l.max_8(high, l.shift_right(high, 16));
        }
        let sizes = each!(l, |i| l.abs(before[i]));
        let peak = each!(l, |i| l.max(l.max(sizes[i], l.abs(halfway[i])), l.abs(sums[i])));
        let peak = if PHASES == 1 {
            // Reaching this high keeps the groups near enough in size to be added exactly.
            let floor = powers(l, most, 5 + unscale);
            each!(l, |i| l.max(peak[i], floor[i]))
        } else {
            // What a half adds must be exact too. The hardware adds the second phase last, which
            // takes its sums beyond these by less than the margin.
            let margin = powers(l, most, 2 + unscale);
            let added = each!(l, |i| l.mul(l.max(l.abs(first[i]), l.abs(second[i])), scale));
            each!(l, |i| l.add(l.max(peak[i], added[i]), margin[i]))
        };
        let top = each!(l, |i| l.and(peak[i], l.splat(EXPONENT)));

        // The finest term is in steps of 2^-(10 + drop) of the least group's power.
        let highest_allowed = powers(l, least, 13 - drop + unscale);
        let too_high = each!(l, |i| l.int_sub(highest_allowed[i], top[i]));
        // Adding `top` rounds a smaller value to the coarsest step. A larger one is in such steps already.
        let sizes = each!(l, |i| l.min(sizes[i], top[i]));
        let too_fine = each!(l, |i| l.int_sub(l.sub(l.add(sizes[i], top[i]), top[i]), sizes[i]));
        Self { sums, too_high, too_fine }
    }

    /// Whether the hardware might have rounded any sum in these vectors.
    ///
    /// It rounds nothing when every addend is a whole number of the accumulator's coarsest step, which
    /// is 2^-23 of the largest power of two that a sum or a product reaches. That holds for most real
    /// data at one or two phases. Later phases' steps are too fine.
    #[inline(always)]
    pub fn may_round(&self, l: L, vectors: std::ops::Range<usize>) -> bool {
        let (mut too_high, mut too_fine) = (l.splat(0), l.splat(0));
        for i in vectors {
            too_high = l.or(too_high, self.too_high[i]);
            too_fine = l.or(too_fine, self.too_fine[i]);
        }
        l.any_negative(l.or(too_high, l.or(too_fine, l.int_sub(l.splat(0), too_fine))))
    }
}

/// The power of two of the largest product in a half of K.
#[inline(always)]
pub(super) fn largest_products<L: Lanes>(l: L, mut fields: ExponentFields<L>) -> Quad<L> {
    for pair in 0..2 {
        fields[pair] = l.max_8(fields[pair], l.shift_right(fields[pair], 16));
    }
    powers(l, fields, 0)
}

/// The sums with each of the hardware's roundings, in the 32-bit accumulator or the 16-bit one.
/// `products` are the largest of each half of K, and `terms` gives the two group sums of a phase and
/// a half.
#[inline(always)]
pub(super) fn add_with_rounding<L: Lanes, const FP32: bool, const PHASES: usize, const N: usize>(
    l: L,
    before: [L::V; N],
    products: [[L::V; N]; 2],
    mut terms: impl FnMut(usize, usize) -> [[L::V; N]; 2],
) -> [L::V; N] {
    // A 32-bit accumulator is kept as a magnitude, and an integer of the same sign.
    let mut signs = each!(l, N, |i| l.mul(before[i], l.splat(power_of_two(2 * OPERAND_SHIFT))));
    let mut sums = if FP32 { each!(l, N, |i| l.abs(signs[i])) } else { signs };

    let last = PHASES - 1;
    for step in 0..2 * PHASES {
        let (phase, half) = (step / 2, step % 2);
        let terms = terms(phase, half);
        let top = each!(l, N, |i| l.max(l.and(sums[i], l.splat(EXPONENT)), products[half][i]));
        // Later phases' pieces are stored scaled up to the first's size, and the sums follow them.
        let rise = phase_drop(step.div_ceil(2).min(last)) - phase_drop(phase);
        if FP32 {
            (sums, signs) = accumulate_32(l, sums, signs, terms, top, rise);
        } else {
            sums = accumulate_16(l, sums, terms, top, rise);
        }
    }

    let unscale = l.splat(power_of_two(-2 * OPERAND_SHIFT - phase_drop(last)));
    each!(l, N, |i| {
        let signed = if FP32 { l.or(sums[i], l.and(signs[i], l.splat(SIGN))) } else { sums[i] };
        l.mul(signed, unscale)
    })
}

/// What turns a float into steps of 2^-`bits` of `top`, and both terms in such steps, plus `offset`.
#[inline(always)]
fn align<L: Lanes, const N: usize>(
    l: L,
    terms: [[L::V; N]; 2],
    top: [L::V; N],
    bits: i32,
    offset: f32,
) -> [[L::V; N]; 3] {
    let scale = each!(l, N, |i| l.int_sub(l.splat(power_of_two(bits + 127)), top[i]));
    let first = each!(l, N, |i| l.mul_add(terms[0][i], scale[i], l.splat_float(offset)));
    let second = each!(l, N, |i| l.mul_add(terms[1][i], scale[i], l.splat_float(offset)));
    [scale, first, second]
}

/// The 32-bit accumulator, summed as integers. The result is scaled by 2^`rise`.
#[inline(always)]
fn accumulate_32<L: Lanes, const N: usize>(
    l: L,
    magnitudes: [L::V; N],
    signs: [L::V; N],
    terms: [[L::V; N]; 2],
    top: [L::V; N],
    rise: i32,
) -> ([L::V; N], [L::V; N]) {
    let [scale, first, second] = align(l, terms, top, 23, 0.5);
    // Just under a half, so that the addition's own rounding cannot carry a non-tie over.
    let kept =
        each!(l, N, |i| l.mul_add(magnitudes[i], scale[i], l.splat_float(0.5f32.next_down())));
    let added = each!(l, N, |i| l.int_add(l.floor_to_int(first[i]), l.floor_to_int(second[i])));
    let kept = each!(l, N, |i| l.truncate(kept[i]));
    let sum = each!(l, N, |i| l.int_add_signed(added[i], kept[i], signs[i]));
    // Half a step more on sums too wide for a float sends their ties away from zero.
    let size = each!(l, N, |i| l.int_abs(sum[i]));
    let half_steps = each!(l, N, |i| l.int_increment_if_greater(
        l.int_add(size[i], size[i]),
        size[i],
        l.splat(1 << 24)
    ));
    let rounded = each!(l, N, |i| l.to_float(half_steps[i]));
    (each!(l, N, |i| l.mul(rounded[i], l.mul(top[i], l.splat(power_of_two(rise - 24))))), sum)
}

/// The 16-bit accumulator, summed as floats. The result is scaled by 2^`rise`.
#[inline(always)]
fn accumulate_16<L: Lanes, const N: usize>(
    l: L,
    sums: [L::V; N],
    terms: [[L::V; N]; 2],
    top: [L::V; N],
    rise: i32,
) -> [L::V; N] {
    // Rounding up at 2^-13 of a step and then at one step is one rounding with this offset.
    let [scale, first, second] = align(l, terms, top, 10, 0.5 + 1.0 / 16384.0);
    // As for products: a slightly enlarged value added to a constant whose last bit is one step.
    let whole = l.splat_float(1.5 * (1 << 23) as f32);
    let kept = each!(l, N, |i| l.mul_add(sums[i], l.or(scale[i], l.splat(1 << 10)), whole));
    let added = each!(l, N, |i| l.add(l.floor(first[i]), l.floor(second[i])));
    let kept = each!(l, N, |i| l.sub(kept[i], whole));
    let steps = each!(l, N, |i| l.add(kept[i], added[i]));
    let exact = each!(l, N, |i| l.mul(steps[i], l.mul(top[i], l.splat(power_of_two(rise - 10)))));
    each!(l, N, |i| l.and(l.int_add(exact[i], l.splat(0x8000)), l.splat(0xffff_0000)))
}
