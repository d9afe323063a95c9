//! A core's L1. Circular buffers grow from the bottom of it, and tensors from the top.

/// The L1 of one Blackhole core.
pub const L1_BYTES: u64 = 1_572_864;
/// What firmware and kernels take below the first buffer in ttnn 0.81.1.
pub const RESERVED_BYTES: u64 = 111_744;
/// Tensors start below the small L1 region, to which the device backend gives this size.
pub const SMALL_REGION_BYTES: u64 = 32_768;

/// What tensors may take of a core's L1.
pub const TENSOR_ROOM: u64 = L1_BYTES - RESERVED_BYTES - SMALL_REGION_BYTES;

/// The address that the buffers may reach. Without tensors they may cover the small region too.
pub fn buffer_limit(tensor_bytes: u64) -> u64 {
    match tensor_bytes {
        0 => L1_BYTES,
        bytes => (L1_BYTES - SMALL_REGION_BYTES).saturating_sub(bytes),
    }
}

/// The address at which `bytes` of circular buffers end, or the refusal if that is beyond L1.
pub fn buffers_end(bytes: usize) -> Result<u64, String> {
    match RESERVED_BYTES + bytes as u64 {
        end @ ..=L1_BYTES => Ok(end),
        end => Err(format!("circular buffers grow to {end} B, beyond the L1 size of {L1_BYTES} B")),
    }
}
