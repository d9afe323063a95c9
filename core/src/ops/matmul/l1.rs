//! A core's L1 use, to the byte. Circular buffers grow from the bottom, and tensors from the top.

use super::shards::{a_shard, input_bytes};
use super::{Blocking, Fusion, Kernel, out_spec};
pub(super) use crate::hardware::l1::{L1_BYTES, RESERVED_BYTES, TENSOR_ROOM, buffer_limit};
use crate::hardware::rule::{RuleCheck, require};
use crate::hardware::{DType, Matmul, Placement};

/// The bytes of each core's L1 that tensors hold while the matmul runs.
pub(super) fn tensor_bytes(case: &Matmul) -> u64 {
    input_bytes(case).saturating_add(out_spec(case).l1_bytes(case.device_grid))
}

/// The address at which the last circular buffer ends.
pub(super) fn buffer_end(case: &Matmul, blocking: &Blocking) -> u64 {
    let Blocking { kernel, per_core, block, depth, steps, passes, .. } = *blocking;
    let [a_tile, w_tile, out_tile] =
        [case.a_dtype, case.w_dtype, case.out_dtype].map(DType::tile_bytes);
    if kernel == Kernel::MultiCore {
        return RESERVED_BYTES + 2 * (a_tile + w_tile + out_tile) as u64;
    }
    let (memory, repeats) = (case.memory, passes * steps > 1);
    let copies = if repeats { 2 } else { 1 };
    // A kernel that works on a shard where it lies needs no buffer for it.
    let unless = |in_place: bool, copies: usize| if in_place { 0 } else { copies };
    let w_in_place = memory.w.is_sharded() && memory.w.is_in_l1();
    let weights_change = if kernel.is_2d() { repeats } else { case.w_batch() * steps > 1 };
    let w_copies = unless(w_in_place, if weights_change { 2 } else { 1 });
    let [a_copies, w_copies] = match kernel {
        Kernel::Minimal => [2, 2],
        Kernel::Reuse => [unless(memory.a.is_sharded(), 2), unless(memory.w.is_sharded(), 2)],
        Kernel::DramSharded => {
            let gathers = a_shard(case).is_some_and(|shard| depth > shard.shape[1]);
            [copies + usize::from(gathers), if repeats { 3 } else { 1 }]
        }
        Kernel::McastIn1 if case.a_batch() < case.batch => {
            [steps * per_core[0] / block[0], w_copies]
        }
        Kernel::McastIn1 if memory.a.is_sharded() => {
            let rearranges = steps > 1 || (block[0] < per_core[0] && block[1] < per_core[1]);
            [unless(!rearranges, steps * per_core[0] / block[0]), w_copies]
        }
        _ => [unless(memory.a == Placement::L1HeightSharded, copies), w_copies],
    };
    let w_width = if kernel == Kernel::DramSharded { per_core[1] } else { block[1] };
    let inputs = depth * (a_copies * block[0] * a_tile + w_copies * w_width * w_tile);

    let out_in_place = memory.out.is_sharded() && kernel != Kernel::DramSharded;
    let partial_tile = blocking.partial_tile_bytes(case);
    let per_output_tile = if kernel == Kernel::Minimal {
        2 * out_tile + partial_tile
    } else {
        // Partial sums in the output's own format share its buffer, or a shard that is one block.
        let whole = !out_in_place || kernel == Kernel::Reuse || block == per_core;
        unless(out_in_place, out_tile) + unless(whole && partial_tile == out_tile, partial_tile)
    };
    let height = if kernel == Kernel::Reuse { per_core[0] } else { block[0] };
    let bias = unless(!Fusion::of(case).fused_bias, block[1] * DType::Bf16.tile_bytes());
    RESERVED_BYTES + (inputs + height * block[1] * per_output_tile + bias) as u64
}

/// Checks that the tensors, the buffers, and any operation that follows all fit.
pub(super) fn fits(case: &Matmul, buffer_end: u64, tensor_bytes: u64) -> RuleCheck {
    require!(
        tensor_bytes <= TENSOR_ROOM,
        "out of memory: the tensors take {tensor_bytes} B of each core's L1, which has {TENSOR_ROOM} B \
         for them; leave one in DRAM, or spread it over more cores"
    );
    require!(
        buffer_end <= L1_BYTES,
        "a core's buffers grow to {buffer_end} B, beyond max L1 size of {L1_BYTES} B; \
         use a smaller K block or output block"
    );
    let limit = buffer_limit(tensor_bytes);
    require!(
        buffer_end <= limit,
        "a core's buffers clash with the tensors in its L1: these start at {limit} B and the \
         buffers end at {buffer_end} B; use a smaller block, or leave a tensor in DRAM"
    );
    second_output_fits(case, tensor_bytes)
}

/// A separate bias or activation writes a new output while the first still exists.
fn second_output_fits(case: &Matmul, tensor_bytes: u64) -> RuleCheck {
    let fusion = Fusion::of(case);
    if !fusion.separate_bias && fusion.separate_activation.is_none() {
        return Ok(());
    }
    let bias_tiles = if fusion.separate_bias { 2 * DType::Bf16.tile_bytes() } else { 0 };
    let buffer_end = RESERVED_BYTES + 2 * (2 * case.out_dtype.tile_bytes() + bias_tiles) as u64;
    let bytes = tensor_bytes + out_spec(case).l1_bytes(case.device_grid);
    require!(
        buffer_end <= buffer_limit(bytes),
        "out of memory: ttnn applies the {} in a second operation, with whose output the tensors \
         take {bytes} B of each core's L1",
        if fusion.separate_bias { "bias" } else { "activation" }
    );
    Ok(())
}
