//! The kernel's instructions on AVX2 with FMA.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::lanes::Lanes;
use super::{ActivationTile, Tile, WeightTile, kernel};
use crate::hardware::Fidelity;

/// Proof that this CPU has AVX2 and FMA: only [`Avx2::detect`] makes one.
#[derive(Debug, Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }

    /// Runs `work` where the compiler may use AVX2 and FMA for whatever it inlines.
    #[inline(always)]
    pub(super) fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the CPU has both features.
        unsafe { enabled(work) }
    }

    pub(super) fn multiply_accumulate(
        self,
        dst: &mut Tile,
        a: &ActivationTile,
        w: &WeightTile,
        fidelity: Fidelity,
        fp32_acc: bool,
    ) -> bool {
        self.run(
            #[inline(always)]
            || kernel::multiply_accumulate(self, dst, a, w, fidelity, fp32_acc),
        )
    }
}

macro_rules! methods {
    ($($name:ident($($argument:ident: $type:ty),+) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),+) -> $result {
            // SAFETY: `self` proves that the CPU has the instructions, and each transmute is between
            // 32-byte types for which every bit pattern is valid.
            unsafe { $body }
        }
    )+};
}

/// Methods that are one integer instruction.
macro_rules! int_methods {
    ($($name:ident($($argument:ident),+) = $intrinsic:expr;)+) => {
        methods! {$(
            $name($($argument: __m256),+) -> __m256 =
                _mm256_castsi256_ps($intrinsic($(_mm256_castps_si256($argument)),+));
        )+}
    };
}

impl Lanes for Avx2 {
    type V = __m256;

    methods! {
        splat(bits: u32) -> __m256 = _mm256_set1_ps(f32::from_bits(bits));
        load(values: &[f32; 8]) -> __m256 = transmute::<[f32; 8], __m256>(*values);
        load_bits(bits: &[u32; 8]) -> __m256 = transmute::<[u32; 8], __m256>(*bits);
        store(vector: __m256) -> [f32; 8] = transmute::<__m256, [f32; 8]>(vector);
        add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        floor(a: __m256) -> __m256 = _mm256_round_ps::<{ _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC }>(a);
        truncate(a: __m256) -> __m256 = _mm256_castsi256_ps(_mm256_cvttps_epi32(a));
        to_float(a: __m256) -> __m256 = _mm256_cvtepi32_ps(_mm256_castps_si256(a));
    }

    int_methods! {
        and(a, b) = _mm256_and_si256;
        or(a, b) = _mm256_or_si256;
        halve(a) = _mm256_srli_epi32::<1>;
        int_add(a, b) = _mm256_add_epi32;
        int_sub(a, b) = _mm256_sub_epi32;
        int_abs(a) = _mm256_abs_epi32;
        int_greater(a, b) = _mm256_cmpgt_epi32;
        int_sign(a, b) = _mm256_sign_epi32;
        max_8(a, b) = _mm256_max_epu8;
        saturating_sub_8(a, b) = _mm256_subs_epu8;
    }

    #[inline(always)]
    fn shift_left<const BITS: i32>(self, a: __m256) -> __m256 {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm256_castsi256_ps(_mm256_slli_epi32::<BITS>(_mm256_castps_si256(a))) }
    }
}
