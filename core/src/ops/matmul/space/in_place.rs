//! What can change in a matmul whose tensors must stay as they lie.

use crate::hardware::{Card, Matmul, MatmulConfig, Mcast};
use crate::ops::matmul::divisors::{dividing_blocks, divisors};
use crate::ops::matmul::subblocks::subblocks;
use crate::ops::matmul::{Blocking, l1, legality, on_card, timing};

/// Returns the fastest legal config that has the kernel, grid and per-core sizes of the case's own,
/// and so reads and writes the same shards. With `keeps_depth` it has the same K block too.
pub fn fastest_reblocked(case: &Matmul, keeps_depth: bool, card: &Card) -> Option<MatmulConfig> {
    let (case, own) = (on_card(case, card), Blocking::of(case));
    let depths = if keeps_depth { vec![own.depth] } else { divisors(case.tiles()[1]) };
    let configs = depths.into_iter().flat_map(|depth| at_depth(&case, depth));
    let legal = configs.map(|config| Matmul { config, ..case }).filter(legality::is_sound);
    let timed = legal.map(|case| (timing::predict_us(&case, &Blocking::of(&case), card), case));
    timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, case)| case.config)
}

fn at_depth(case: &Matmul, depth: usize) -> Vec<MatmulConfig> {
    let blockings = |own: Mcast, has_out_block: bool| {
        let whole = [own.per_core_m, own.per_core_n];
        let blocks = if has_out_block { dividing_blocks(whole) } else { vec![whole] };
        let mut all = Vec::new();
        for block in blocks.into_iter().rev() {
            let out_block = (block != whole).then_some(block);
            let with = |out_subblock| Mcast { in0_block_w: depth, out_block, out_subblock, ..own };
            all.extend(subblocks(block, case.compute.register_tiles()).map(with));
        }
        all.into_iter()
    };
    match case.config {
        MatmulConfig::Mcast2d { blocks, transpose_mcast, fuse_batch } => blockings(blocks, true)
            .map(|blocks| MatmulConfig::Mcast2d { blocks, transpose_mcast, fuse_batch })
            .collect(),
        MatmulConfig::Mcast1d { blocks, mcast_in0, fuse_batch } => blockings(blocks, true)
            .map(|blocks| MatmulConfig::Mcast1d { blocks, mcast_in0, fuse_batch })
            .collect(),
        MatmulConfig::Reuse(blocks) => blockings(blocks, false).map(MatmulConfig::Reuse).collect(),
        MatmulConfig::DramSharded { per_core_m, per_core_n, workers, .. } => {
            vec![MatmulConfig::DramSharded { in0_block_w: depth, per_core_m, per_core_n, workers }]
        }
        MatmulConfig::Minimal(_) | MatmulConfig::Auto | MatmulConfig::AutoOnGrid(_) => Vec::new(),
    }
}

/// Returns the bytes of each core's L1 that a legal case leaves for other tensors.
pub fn spare_l1_bytes(case: &Matmul) -> u64 {
    let limit = l1::buffer_limit(l1::tensor_bytes(case).max(1));
    limit.saturating_sub(l1::buffer_end(case, &Blocking::of(case)))
}
