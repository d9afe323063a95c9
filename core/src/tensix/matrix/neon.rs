//! Eight lanes, as two NEON registers. Every 64-bit Arm CPU has these instructions.
// Each intrinsic states the types of its registers.
#![allow(unsafe_code, clippy::missing_transmute_annotations, clippy::useless_transmute)]

use std::arch::aarch64::*;
use std::mem::transmute;

use super::lanes::Lanes;

#[derive(Clone, Copy)]
pub(super) struct Neon;

/// Methods whose bodies work on one register. Each vector takes the type that the body needs.
macro_rules! methods {
    ($($name:ident($($vector:ident),+ $(; $bits:ident)?) = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($vector: Self::V),+ $(, $bits: i32)?) -> Self::V {
            let register = |half: usize| {
                // SAFETY: the architecture includes the instructions, and any bits make a register.
                unsafe {
                    $(let $vector = transmute($vector[half]);)+
                    transmute($body)
                }
            };
            [register(0), register(1)]
        }
    )+};
}

impl Lanes for Neon {
    type V = [[u32; 4]; 2];
    const WIDTH: usize = 8;

    #[inline(always)]
    fn splat(self, bits: u32) -> Self::V {
        [[bits; 4]; 2]
    }

    #[inline(always)]
    fn load_bits(self, bits: &[u32]) -> Self::V {
        bits.as_chunks().0.as_chunks().0[0]
    }

    #[inline(always)]
    fn store(self, target: &mut [f32], vector: Self::V) {
        target[..8].copy_from_slice(bytemuck::cast_slice(&vector));
    }

    methods! {
        add(a, b) = vaddq_f32(a, b);
        sub(a, b) = vsubq_f32(a, b);
        mul(a, b) = vmulq_f32(a, b);
        mul_add(a, b, c) = vfmaq_f32(c, a, b);
        max(a, b) = vmaxq_f32(a, b);
        min(a, b) = vminq_f32(a, b);
        floor(a) = vrndmq_f32(a);
        floor_to_int(a) = vcvtmq_s32_f32(a);
        truncate(a) = vcvtq_s32_f32(a);
        to_float(a) = vcvtq_f32_s32(a);
        and(a, b) = vandq_u32(a, b);
        or(a, b) = vorrq_u32(a, b);
        shift_left(a; bits) = vshlq_u32(a, vdupq_n_s32(bits));
        shift_right(a; bits) = vshlq_u32(a, vdupq_n_s32(-bits));
        int_add(a, b) = vaddq_u32(a, b);
        int_sub(a, b) = vsubq_u32(a, b);
        int_abs(a) = vabsq_s32(a);
        int_add_signed(a, b, sign) = vbslq_u32(vcltzq_s32(sign), vsubq_u32(a, b), vaddq_u32(a, b));
        int_increment_if_greater(a, left, right) = vsubq_u32(a, vcgtq_s32(left, right));
        max_8(a, b) = vmaxq_u8(a, b);
        min_8(a, b) = vminq_u8(a, b);
        saturating_sub_8(a, b) = vqsubq_u8(a, b);
    }
}
