//! The vector instructions that the kernel is written in.

/// 32-bit lanes. Each method reads them as floats or as integers, as its name says.
pub(super) trait Lanes: Copy {
    type V: Copy;
    /// 8 or 16. Loads and stores take this many values from the start of their slice.
    const WIDTH: usize;

    fn splat(self, bits: u32) -> Self::V;
    fn load_bits(self, bits: &[u32]) -> Self::V;
    fn store(self, target: &mut [f32], vector: Self::V);

    /// Has `vector` computed here. With few registers, the compiler would put that off and spill its terms.
    #[inline(always)]
    fn settled(self, vector: Self::V) -> Self::V {
        vector
    }

    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    /// Of two numbers that are not NaN.
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// Of two numbers that are not NaN.
    fn min(self, a: Self::V, b: Self::V) -> Self::V;
    fn floor(self, a: Self::V) -> Self::V;
    /// Float to integer, toward zero.
    fn truncate(self, a: Self::V) -> Self::V;
    /// Integer to float, ties to even.
    fn to_float(self, a: Self::V) -> Self::V;

    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    fn or(self, a: Self::V, b: Self::V) -> Self::V;
    fn shift_left(self, a: Self::V, bits: i32) -> Self::V;
    /// Fills with zeros.
    fn shift_right(self, a: Self::V, bits: i32) -> Self::V;
    fn int_add(self, a: Self::V, b: Self::V) -> Self::V;
    fn int_sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn int_abs(self, a: Self::V) -> Self::V;
    /// `a + b` where `sign` is positive and `a - b` where it is negative. Where it is 0, `b` must be.
    fn int_add_signed(self, a: Self::V, b: Self::V, sign: Self::V) -> Self::V;
    /// `a + 1` where `left > right`, else `a`.
    fn int_increment_if_greater(self, a: Self::V, left: Self::V, right: Self::V) -> Self::V;

    /// In unsigned 8-bit lanes.
    fn max_8(self, a: Self::V, b: Self::V) -> Self::V;
    fn min_8(self, a: Self::V, b: Self::V) -> Self::V;
    fn saturating_sub_8(self, a: Self::V, b: Self::V) -> Self::V;

    /// Whether any lane has its sign bit set.
    #[inline(always)]
    fn any_negative(self, a: Self::V) -> bool {
        let mut lanes = [0.0; 16];
        self.store(&mut lanes, a);
        lanes.iter().fold(0, |bits, lane| bits | lane.to_bits()) >> 31 == 1
    }

    #[inline(always)]
    fn splat_float(self, value: f32) -> Self::V {
        self.splat(value.to_bits())
    }

    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::V {
        self.load_bits(bytemuck::cast_slice(values))
    }

    #[inline(always)]
    fn abs(self, a: Self::V) -> Self::V {
        self.and(a, self.splat(u32::MAX >> 1))
    }

    /// Float to integer, downward.
    #[inline(always)]
    fn floor_to_int(self, a: Self::V) -> Self::V {
        self.truncate(self.floor(a))
    }
}
