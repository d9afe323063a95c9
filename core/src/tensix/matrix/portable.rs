//! The kernel's instructions as plain arrays, which the compiler vectorises for any CPU.

use super::lanes::Lanes;

#[derive(Clone, Copy)]
pub(super) struct Portable;

type Words = [u32; 8];

/// Applies a function of `$type` values to each lane.
macro_rules! each_lane {
    ($type:ty, |$($vector:ident),+| $body:expr) => {{
        let mut result = [0; 8];
        for lane in 0..8 {
            $(let $vector: $type = bytemuck::cast($vector[lane]);)+
            result[lane] = bytemuck::cast($body);
        }
        result
    }};
}

macro_rules! methods {
    ($($name:ident: $type:ty = |$($vector:ident),+| $body:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($vector: Words),+) -> Words {
            each_lane!($type, |$($vector),+| $body)
        }
    )+};
}

#[inline(always)]
fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    if cfg!(target_feature = "fma") {
        a.mul_add(b, c)
    } else {
        // The kernel's products are short enough that f64 holds every bit that decides a rounding.
        (f64::from(a) * f64::from(b) + f64::from(c)) as f32
    }
}

/// Without a library call; the kernel's values fit an i32.
#[inline(always)]
fn floor(value: f32) -> f32 {
    let whole = value as i32 as f32;
    if whole > value { whole - 1.0 } else { whole }
}

impl Lanes for Portable {
    type V = Words;
    const WIDTH: usize = 8;

    #[inline(always)]
    fn splat(self, bits: u32) -> Words {
        [bits; 8]
    }

    #[inline(always)]
    fn load_bits(self, bits: &[u32]) -> Words {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&bits[..8]))
    }

    #[inline(always)]
    fn store(self, target: &mut [f32], vector: Words) {
        target[..8].copy_from_slice(bytemuck::cast_slice(&vector));
    }

    methods! {
        add: f32 = |a, b| a + b;
        sub: f32 = |a, b| a - b;
        mul: f32 = |a, b| a * b;
        mul_add: f32 = |a, b, c| mul_add(a, b, c);
        floor: f32 = |a| floor(a);
        truncate: f32 = |a| a as i32;
        to_float: i32 = |a| a as f32;
        and: u32 = |a, b| a & b;
        or: u32 = |a, b| a | b;
        int_add: i32 = |a, b| a.wrapping_add(b);
        int_sub: i32 = |a, b| a.wrapping_sub(b);
        max: f32 = |a, b| if a > b { a } else { b };
        min: f32 = |a, b| if a < b { a } else { b };
        int_abs: i32 = |a| a.wrapping_abs();
        int_add_signed: i32 = |a, b, sign| if sign < 0 { a.wrapping_sub(b) } else { a.wrapping_add(b) };
        int_increment_if_greater: i32 = |a, left, right| a.wrapping_add((left > right).into());
    }

    #[inline(always)]
    fn shift_left(self, a: Words, bits: i32) -> Words {
        each_lane!(u32, |a| a << bits)
    }

    #[inline(always)]
    fn shift_right(self, a: Words, bits: i32) -> Words {
        each_lane!(u32, |a| a >> bits)
    }

    #[inline(always)]
    fn max_8(self, a: Words, b: Words) -> Words {
        each_byte(a, b, u8::max)
    }

    #[inline(always)]
    fn min_8(self, a: Words, b: Words) -> Words {
        each_byte(a, b, u8::min)
    }

    #[inline(always)]
    fn saturating_sub_8(self, a: Words, b: Words) -> Words {
        each_byte(a, b, u8::saturating_sub)
    }
}

#[inline(always)]
fn each_byte(a: Words, b: Words, function: impl Fn(u8, u8) -> u8) -> Words {
    let [mut a, b]: [[u8; 32]; 2] = bytemuck::cast([a, b]);
    for (a, b) in a.iter_mut().zip(b) {
        *a = function(*a, b);
    }
    bytemuck::cast(a)
}
