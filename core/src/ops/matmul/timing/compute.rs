//! A core's cycles for its arithmetic.

use crate::hardware::{Activation, Card, ComputeConfig, Matmul};
use crate::ops::matmul::Blocking;

const CYCLES_PER_PHASE: f64 = 16.0;

/// One product of two tiles on the matrix unit.
pub fn math_cycles(compute: ComputeConfig) -> f64 {
    CYCLES_PER_PHASE * compute.fidelity.phases() as f64
}

/// An activation on one tile. ReLU is free, since the packer applies it.
pub(super) fn activation_cycles(activation: Activation, fp32_acc: bool, card: &Card) -> f64 {
    let extra = &card.extra_timing;
    let precision = if fp32_acc { extra.fp32_activation_factor } else { 1.0 };
    match activation {
        Activation::Relu => 0.0,
        Activation::Gelu | Activation::GeluTanh => extra.gelu_cycles * precision,
        Activation::GeluApprox => extra.gelu_approx_cycles,
        _ => extra.silu_cycles * precision,
    }
}

/// A core's cycles for one tile of K across all of its output. Of the blocking, only `per_core`,
/// `block` and `subblock` count.
pub(in crate::ops::matmul) fn cycles_per_k_tile(
    case: &Matmul,
    blocking: &Blocking,
    card: &Card,
) -> f64 {
    let Blocking { per_core, block, subblock, .. } = *blocking;
    // Only in minimal can the last block be partial; it is computed in whole subblocks.
    let computed = [0, 1].map(|side| match per_core[side] % block[side] {
        rest if rest < subblock[side] => per_core[side],
        rest => per_core[side] - rest + rest.next_multiple_of(subblock[side]),
    });
    let [height, width] = [0, 1].map(|side| subblock[side].min(per_core[side]) as f64);
    let [a_tile, w_tile] = [case.a_dtype, case.w_dtype].map(|dtype| dtype.tile_bytes() as f64);
    // One operand stays in its register while the other streams along the subblock's longer side.
    let unpacked = if width >= height { w_tile + a_tile / width } else { a_tile + w_tile / height };
    let product = math_cycles(case.compute).max(unpacked / card.assumed.unpack_bytes_per_cycle);
    (computed[0] * computed[1]) as f64 * (product + card.timing.subblock_cycles / (height * width))
}
