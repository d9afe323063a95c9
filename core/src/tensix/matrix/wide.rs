//! The inner loop of the reference's f64 product, which needs the same vectors as the matrix unit.

/// The outputs that are summed in registers: twelve vectors of AVX2.
pub const ROWS: usize = 6;
pub const COLS: usize = 8;

/// The sum of the outer products of `left` and `right`.
pub fn wide_sums(left: &[[f64; ROWS]], right: &[[f64; COLS]]) -> [[f64; COLS]; ROWS] {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = super::x86::Avx2::detect() {
        return avx2.wide_sums(left, right);
    }
    let mut sums = [[0.0; COLS]; ROWS];
    for (left, right) in left.iter().zip(right) {
        for (sums, &a) in sums.iter_mut().zip(left) {
            for (sum, &b) in sums.iter_mut().zip(right) {
                // Other CPUs may have to emulate a fused multiply-add, which is very slow.
                *sum =
                    if cfg!(target_arch = "aarch64") { a.mul_add(b, *sum) } else { a * b + *sum };
            }
        }
    }
    sums
}
