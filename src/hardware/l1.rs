//! A core's L1. Circular buffers grow from the bottom of it, and tensors from the top.

/// The L1 of one Blackhole core.
pub const L1_BYTES: u64 = 1_572_864;
/// What firmware and kernels take below the first buffer in ttnn 0.81.1.
pub(crate) const RESERVED_BYTES: u64 = 111_744;

/// The address at which `bytes` of circular buffers end, or the refusal if that is beyond L1.
pub(crate) fn buffers_end(bytes: usize) -> Result<u64, String> {
    match RESERVED_BYTES + bytes as u64 {
        end @ ..=L1_BYTES => Ok(end),
        end => Err(format!("circular buffers grow to {end} B, beyond the L1 size of {L1_BYTES} B")),
    }
}
