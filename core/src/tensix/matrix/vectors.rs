//! What the kernel's two stages pass between them, for a patch of outputs that fills four vectors.

use super::lanes::Lanes;
use super::operands::START_ABOVE_TOP;

pub(super) const SIGN: u32 = 1 << 31;
pub(super) const EXPONENT: u32 = 0xff << 23;

/// A value for each output of a patch, in two pairs of vectors. A pair lies half a row apart, as the
/// columns of an exponent word do. Eight vectors would be slower on AVX2, and no faster on AVX-512.
pub(super) type Quad<L> = [<L as Lanes>::V; 4];

/// For each pair, the exponent fields that the sums of one half of K start from. A lane has a byte
/// for each of two columns in the half's first group, and then in its second.
pub(super) type ExponentFields<L> = [<L as Lanes>::V; 2];

/// Evaluates `$body` for each vector of a quad, or for `$count` vectors, before the next line starts.
/// Interleaved like this, their long dependency chains overlap even in a small scheduler.
macro_rules! each {
    ($l:ident, |$i:ident| $body:expr) => {
        each!($l, 4, |$i| $body)
    };
    ($l:ident, $count:expr, |$i:ident| $body:expr) => {{
        let mut vectors = [$l.splat(0); $count];
        for $i in 0..$count {
            vectors[$i] = $body;
        }
        vectors
    }};
}
pub(super) use each;

/// The bits of 2^`exponent`.
#[inline(always)]
pub(super) const fn power_of_two(exponent: i32) -> u32 {
    ((exponent + 127) as u32) << 23
}

/// 2 to the exponent of the products whose fields are in each lane's first two bytes, plus `above`.
#[inline(always)]
pub(super) fn powers<L: Lanes>(l: L, fields: ExponentFields<L>, above: i32) -> Quad<L> {
    let offset = l.splat((START_ABOVE_TOP - above) as u32 * 0x0101);
    each!(l, |i| {
        let field = l.shift_left(l.int_sub(fields[i / 2], offset), [23, 15][i % 2]);
        l.and(field, l.splat(EXPONENT))
    })
}
