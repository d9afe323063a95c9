//! Eight lanes, on AVX2 with FMA.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use bytemuck::cast;

use crate::tensix::matrix::lanes::Lanes;

instruction_set! {
    /// Proof that this CPU has AVX2 and FMA.
    Avx2: "avx2", "fma"
}

impl Avx2 {
    /// Written out, since the compiler finds these vectors only at its highest level of optimisation.
    pub(in crate::tensix::matrix) fn wide_sums(
        self,
        left: &[[f64; 6]],
        right: &[[f64; 8]],
    ) -> [[f64; 8]; 6] {
        // SAFETY: `self` proves that the CPU has the instructions, and any bits make a vector.
        self.run(
            #[inline(always)]
            || unsafe {
                let mut sums = [[_mm256_setzero_pd(); 2]; 6];
                for k in 0..left.len().min(right.len()) {
                    let [low, high] = transmute::<[f64; 8], [__m256d; 2]>(right[k]);
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let a = _mm256_set1_pd(left[k][row]);
                        *sums =
                            [_mm256_fmadd_pd(a, low, sums[0]), _mm256_fmadd_pd(a, high, sums[1])];
                    }
                }
                cast(sums)
            },
        )
    }
}

impl Lanes for Avx2 {
    type V = __m256;
    const WIDTH: usize = 8;

    #[inline(always)]
    fn load_bits(self, bits: &[u32]) -> __m256 {
        // SAFETY: any bits make a vector. `cast` would check each load in a build with assertions.
        unsafe { transmute::<[u32; 8], __m256>(bits.as_chunks().0[0]) }
    }

    #[inline(always)]
    fn store(self, target: &mut [f32], vector: __m256) {
        target.as_chunks_mut::<8>().0[0] = cast(vector);
    }

    #[inline(always)]
    fn settled(self, vector: __m256) -> __m256 {
        #[target_feature(enable = "avx")]
        #[inline]
        fn used(mut vector: __m256) -> __m256 {
            // SAFETY: this holds no instruction.
            unsafe {
                asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags))
            };
            vector
        }
        // SAFETY: `self` proves that the CPU has these registers.
        unsafe { used(vector) }
    }

    #[inline(always)]
    fn any_negative(self, a: Self::V) -> bool {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm256_movemask_ps(a) != 0 }
    }

    methods! {
        splat(bits: u32) = _mm256_set1_ps(f32::from_bits(bits));
        add(a, b) = _mm256_add_ps(a, b);
        sub(a, b) = _mm256_sub_ps(a, b);
        mul(a, b) = _mm256_mul_ps(a, b);
        mul_add(a, b, c) = _mm256_fmadd_ps(a, b, c);
        max(a, b) = _mm256_max_ps(a, b);
        min(a, b) = _mm256_min_ps(a, b);
        floor(a) = _mm256_round_ps::<{ _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC }>(a);
        truncate(a) = _mm256_cvttps_epi32(a);
        to_float(a) = _mm256_cvtepi32_ps(cast(a));
        and(a, b) = _mm256_and_si256(cast(a), cast(b));
        or(a, b) = _mm256_or_si256(cast(a), cast(b));
        shift_left(a, bits: i32) = _mm256_sllv_epi32(cast(a), _mm256_set1_epi32(bits));
        shift_right(a, bits: i32) = _mm256_srlv_epi32(cast(a), _mm256_set1_epi32(bits));
        int_add(a, b) = _mm256_add_epi32(cast(a), cast(b));
        int_sub(a, b) = _mm256_sub_epi32(cast(a), cast(b));
        int_abs(a) = _mm256_abs_epi32(cast(a));
        int_add_signed(a, b, sign) = _mm256_add_epi32(cast(a), _mm256_sign_epi32(cast(b), cast(sign)));
        int_increment_if_greater(a, left, right) =
            _mm256_sub_epi32(cast(a), _mm256_cmpgt_epi32(cast(left), cast(right)));
        max_8(a, b) = _mm256_max_epu8(cast(a), cast(b));
        min_8(a, b) = _mm256_min_epu8(cast(a), cast(b));
        saturating_sub_8(a, b) = _mm256_subs_epu8(cast(a), cast(b));
    }
}
