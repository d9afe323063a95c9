//! A register of the vector unit. A long function vectorises only if each step covers all lanes.

use std::ops::Neg;

use super::vector_unit::{fused_mad, mad};
use crate::hardware::TILE;
use crate::tensix::matrix::vectorised;

#[derive(Debug, Clone, Copy)]
pub struct Vector(pub [f32; TILE]);

impl From<f32> for Vector {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self([value; TILE])
    }
}

impl Neg for Vector {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.map(|value| -value)
    }
}

impl Vector {
    #[inline(always)]
    pub fn from_fn(lane: impl Fn(usize) -> f32) -> Self {
        vectorised(
            #[inline(always)]
            || {
                let mut lanes = [0.0; TILE];
                for (index, value) in lanes.iter_mut().enumerate() {
                    *value = lane(index);
                }
                Self(lanes)
            },
        )
    }

    #[inline(always)]
    pub fn map(self, function: impl Fn(f32) -> f32) -> Self {
        Self::from_fn(
            #[inline(always)]
            |lane| function(self.0[lane]),
        )
    }

    /// Takes `other` in the lanes where `test` holds of `subject`.
    #[inline(always)]
    pub fn or_where(self, subject: Self, test: impl Fn(f32) -> bool, other: Self) -> Self {
        Self::from_fn(|lane| if test(subject.0[lane]) { other.0[lane] } else { self.0[lane] })
    }

    #[inline(always)]
    pub fn mad(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self {
        mad_lanes(&self, &factor.into(), &addend.into())
    }

    #[inline(always)]
    pub fn times(self, factor: impl Into<Self>) -> Self {
        self.mad(factor, 0.0)
    }

    #[inline(always)]
    pub fn plus(self, addend: impl Into<Self>) -> Self {
        self.mad(1.0, addend)
    }

    #[inline(always)]
    pub fn with_signs_of(self, other: Self) -> Self {
        Self::from_fn(|lane| self.0[lane].copysign(other.0[lane]))
    }

    /// Horner's rule, given the bits of the coefficients from the highest power down.
    pub fn polynomial(self, coefficients: &[u32]) -> Self {
        let terms = coefficients.iter().map(|&bits| Self::from(f32::from_bits(bits)));
        terms.reduce(|sum, term| sum.mad(self, term)).unwrap_or(0f32.into())
    }
}

#[inline(never)]
fn mad_lanes(a: &Vector, b: &Vector, c: &Vector) -> Vector {
    vectorised(
        #[inline(always)]
        || {
            let (mut lanes, mut all_are_sure) = ([0.0; TILE], true);
            for (lane, value) in lanes.iter_mut().enumerate() {
                let (fused, is_sure) = fused_mad(a.0[lane], b.0[lane], c.0[lane]);
                *value = fused;
                all_are_sure &= is_sure;
            }
            if !all_are_sure {
                for (lane, value) in lanes.iter_mut().enumerate() {
                    *value = mad(a.0[lane], b.0[lane], c.0[lane]);
                }
            }
            Vector(lanes)
        },
    )
}
