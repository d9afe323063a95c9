//! A core's L1 use, to the byte.

use super::blocking::{BF16_TILE_BYTES, Blocking, Kernel, bias_is_fused};
use crate::hardware::Matmul;
pub(super) use crate::hardware::l1::{L1_BYTES, RESERVED_BYTES};

/// The address at which the last buffer ends.
pub(super) fn bytes(case: &Matmul, blocking: &Blocking) -> u64 {
    let [height, width] = blocking.block;
    let minimal = blocking.kernel == Kernel::Minimal;
    let (out_tile, partial_tile) = (case.out_dtype.tile_bytes(), blocking.partial_tile_bytes(case));

    let input_copies = if minimal || case.batch * blocking.steps > 1 { 2 } else { 1 };
    let input_slice = height * case.a_dtype.tile_bytes() + width * case.w_dtype.tile_bytes();
    let per_output_tile = match minimal {
        true => 2 * out_tile + partial_tile,
        // Partial sums in the output's own format share its buffer.
        false if partial_tile == out_tile => out_tile,
        false => out_tile + partial_tile,
    };
    let bias = if bias_is_fused(case) { width * BF16_TILE_BYTES } else { 0 };
    let buffers =
        input_copies * blocking.depth * input_slice + height * width * per_output_tile + bias;
    RESERVED_BYTES + buffers as u64
}

pub(super) fn overflow(bytes: u64) -> Option<String> {
    (bytes > L1_BYTES).then(|| {
        format!(
            "a core's buffers grow to {bytes} B, beyond max L1 size of {L1_BYTES} B; \
             use a smaller K block or output block"
        )
    })
}
