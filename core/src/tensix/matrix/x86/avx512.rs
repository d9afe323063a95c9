//! Sixteen lanes, on AVX-512.

use std::arch::x86_64::*;
use std::mem::transmute;

use bytemuck::cast;

use crate::tensix::matrix::lanes::Lanes;

const DOWNWARD: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;

instruction_set! {
    /// Proof that this CPU has the parts of AVX-512 that the kernel and the compiler use.
    Avx512: "avx512f", "avx512bw", "avx512dq", "avx512vl"
}

impl Lanes for Avx512 {
    type V = __m512;
    const WIDTH: usize = 16;

    #[inline(always)]
    fn load_bits(self, bits: &[u32]) -> __m512 {
        // SAFETY: any bits make a vector. `cast` would check each load in a build with assertions.
        unsafe { transmute::<[u32; 16], __m512>(bits.as_chunks().0[0]) }
    }

    #[inline(always)]
    fn store(self, target: &mut [f32], vector: __m512) {
        target[..16].copy_from_slice(&cast::<_, [f32; 16]>(vector));
    }

    #[inline(always)]
    fn any_negative(self, a: Self::V) -> bool {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm512_movepi32_mask(cast(a)) != 0 }
    }

    methods! {
        splat(bits: u32) = _mm512_set1_ps(f32::from_bits(bits));
        add(a, b) = _mm512_add_ps(a, b);
        sub(a, b) = _mm512_sub_ps(a, b);
        mul(a, b) = _mm512_mul_ps(a, b);
        mul_add(a, b, c) = _mm512_fmadd_ps(a, b, c);
        max(a, b) = _mm512_max_ps(a, b);
        min(a, b) = _mm512_min_ps(a, b);
        floor(a) = _mm512_roundscale_ps::<DOWNWARD>(a);
        floor_to_int(a) = _mm512_cvt_roundps_epi32::<DOWNWARD>(a);
        truncate(a) = _mm512_cvttps_epi32(a);
        to_float(a) = _mm512_cvtepi32_ps(cast(a));
        and(a, b) = _mm512_and_si512(cast(a), cast(b));
        or(a, b) = _mm512_or_si512(cast(a), cast(b));
        shift_left(a, bits: i32) = _mm512_sllv_epi32(cast(a), _mm512_set1_epi32(bits));
        shift_right(a, bits: i32) = _mm512_srlv_epi32(cast(a), _mm512_set1_epi32(bits));
        int_add(a, b) = _mm512_add_epi32(cast(a), cast(b));
        int_sub(a, b) = _mm512_sub_epi32(cast(a), cast(b));
        int_abs(a) = _mm512_abs_epi32(cast(a));
        int_add_signed(a, b, sign) = {
            let sum = _mm512_add_epi32(cast(a), cast(b));
            _mm512_mask_sub_epi32(sum, _mm512_movepi32_mask(cast(sign)), cast(a), cast(b))
        };
        int_increment_if_greater(a, left, right) = {
            let greater = _mm512_cmpgt_epi32_mask(cast(left), cast(right));
            _mm512_mask_add_epi32(cast(a), greater, cast(a), _mm512_set1_epi32(1))
        };
        max_8(a, b) = _mm512_max_epu8(cast(a), cast(b));
        min_8(a, b) = _mm512_min_epu8(cast(a), cast(b));
        saturating_sub_8(a, b) = _mm512_subs_epu8(cast(a), cast(b));
    }
}
