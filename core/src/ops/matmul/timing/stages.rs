//! The time of one transfer, and of stages that overlap.

pub(super) fn transfer_us(bytes: f64, gbs: f64) -> f64 {
    bytes / (gbs * 1e3)
}

/// The time of stages that run side by side: the longest, and a little more where they are close.
pub fn overlap<const STAGES: usize>(times: [f64; STAGES]) -> f64 {
    let longest = times.into_iter().fold(f64::MIN_POSITIVE, f64::max);
    let sum: f64 = times.into_iter().map(|time| (time / longest).powi(16)).sum();
    longest * sum.sqrt().sqrt().sqrt().sqrt()
}
