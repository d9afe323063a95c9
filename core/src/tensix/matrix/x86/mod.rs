//! The kernel's instructions on x86-64. Each set's type can only be made on a CPU that has it.
#![allow(unsafe_code)]

/// Defines `$name`, which proves that the CPU has all of `$feature`.
macro_rules! instruction_set {
    ($(#[$doc:meta])* $name:ident: $($feature:tt),+) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy)]
        pub struct $name(());

        impl $name {
            pub(in crate::tensix::matrix) fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Self(()))
            }

            /// Runs `work` where the compiler may use these instructions for whatever it inlines.
            #[inline(always)]
            pub(in crate::tensix::matrix) fn run<R>(self, work: impl FnOnce() -> R) -> R {
                $(#[target_feature(enable = $feature)])+
                fn enabled<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                // SAFETY: `self` proves that the CPU has the features.
                unsafe { enabled(work) }
            }
        }
    };
}

/// Methods whose bodies are intrinsics of the set. An argument without a type is a vector.
macro_rules! methods {
    ($($name:ident($($argument:ident $(: $type:ty)?),+) = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($argument: methods!(@type $($type)?)),+) -> Self::V {
            // SAFETY: `self` proves that the CPU has the instructions.
            unsafe { bytemuck::cast($body) }
        }
    )+};
    (@type) => { Self::V };
    (@type $type:ty) => { $type };
}

mod avx2;
mod avx512;

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

pub use avx2::Avx2;
pub use avx512::Avx512;

#[inline(always)]
pub(super) fn prefetch<T>(value: &T) {
    // SAFETY: every x86-64 CPU has the instruction, and it changes no memory.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(value).cast()) }
}
