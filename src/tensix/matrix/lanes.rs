//! The vector instructions that the kernel is written in.

/// Eight 32-bit lanes. Each method reads them as floats or as integers, as its name says.
pub(super) trait Lanes: Copy {
    type V: Copy;

    fn splat(self, bits: u32) -> Self::V;
    fn load(self, values: &[f32; 8]) -> Self::V;
    fn load_bits(self, bits: &[u32; 8]) -> Self::V;
    fn store(self, vector: Self::V) -> [f32; 8];

    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    /// Of two numbers that are not NaN.
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    fn floor(self, a: Self::V) -> Self::V;
    /// Float to integer, toward zero.
    fn truncate(self, a: Self::V) -> Self::V;
    /// Integer to float, ties to even.
    fn to_float(self, a: Self::V) -> Self::V;

    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    fn or(self, a: Self::V, b: Self::V) -> Self::V;
    fn shift_left<const BITS: i32>(self, a: Self::V) -> Self::V;
    /// A logical shift right by one.
    fn halve(self, a: Self::V) -> Self::V;
    fn int_add(self, a: Self::V, b: Self::V) -> Self::V;
    fn int_sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn int_abs(self, a: Self::V) -> Self::V;
    /// -1 where `a > b`, else 0.
    fn int_greater(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a` times the sign (-1, 0 or 1) of `b`.
    fn int_sign(self, a: Self::V, b: Self::V) -> Self::V;

    /// In thirty-two unsigned 8-bit lanes.
    fn max_8(self, a: Self::V, b: Self::V) -> Self::V;
    fn saturating_sub_8(self, a: Self::V, b: Self::V) -> Self::V;

    #[inline(always)]
    fn splat_float(self, value: f32) -> Self::V {
        self.splat(value.to_bits())
    }
}
