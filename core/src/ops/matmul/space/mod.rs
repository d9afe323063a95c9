//! The search of the legal configs for the one with the lowest predicted time.

mod in_place;
mod layouts;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use in_place::{fastest_reblocked, spare_l1_bytes};
pub(super) use layouts::kernels;

use super::divisors::divisors;
use super::subblocks::subblocks;
use super::timing::Floor;
use super::{Blocking, Kernel, a_spec, l1, legality, on_card, timing};
use crate::hardware::{Card, Matmul, MatmulConfig, MatmulFamily, Placement, Placements, Spec};

/// The longest side of a block that is tried for `minimal`, whose blocks need divide nothing.
const MAX_MINIMAL_BLOCK: usize = 64;

/// The legal config with the lowest predicted time, of any family.
pub fn fastest_config(case: &Matmul, card: &Card) -> MatmulConfig {
    fastest_in(MatmulFamily::ALL, case, card).unwrap_or(MatmulConfig::Auto)
}

/// The fastest legal config of some families, for the case's own placements. Where the case does
/// not state its activations' shards, [`a_spec`] gives those that go with the config.
pub fn fastest_in(families: &[MatmulFamily], case: &Matmul, card: &Card) -> Option<MatmulConfig> {
    let mut search = ConfigSearch::new(card, false);
    search.try_case(families, case, None);
    search.best.into_values().next().map(|found| found.case.config)
}

/// The fastest legal config among the layouts that are `wanted`, whose blocks are still to choose.
pub fn fastest_where(
    case: &Matmul,
    card: &Card,
    wanted: &dyn Fn(&Blocking) -> bool,
) -> Option<MatmulConfig> {
    let mut search = ConfigSearch { wanted, ..ConfigSearch::new(card, false) };
    search.try_case(MatmulFamily::ALL, case, None);
    search.best.into_values().next().map(|found| found.case.config)
}

/// The fastest config for each K block, on which the result's bits can depend, by rising depth.
pub fn fastest_at_each_depth(
    families: &[MatmulFamily],
    case: &Matmul,
    card: &Card,
) -> Vec<MatmulConfig> {
    let mut search = ConfigSearch::new(card, true);
    search.try_case(families, case, None);
    search.best.into_values().map(|found| found.case.config).collect()
}

/// A case with the placements and the config that a search chose.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Placed {
    pub case: Matmul,
    /// The predicted time, the conversion included.
    pub us: f64,
    /// The predicted time of moving the activations to where `case` wants them.
    pub conversion_us: f64,
}

/// The fastest legal case among the `allowed` placements, of which the earlier wins a tie. The
/// activations start where `case` has them, and moving them is charged. If they start in L1, the
/// result's `l1_taken` counts the first copy too.
pub fn fastest_placed(
    families: &[MatmulFamily],
    case: &Matmul,
    allowed: &[Placements],
    card: &Card,
) -> Option<Placed> {
    let start = a_spec(case);
    let first_copy = start.l1_bytes(case.device_grid);
    let mut search = ConfigSearch::new(card, false);
    for &memory in allowed {
        let w_shard = case.w_shard.filter(|_| memory.w == case.memory.w);
        let stay = Matmul { memory, w_shard, ..*case };
        if memory.a == case.memory.a {
            search.try_case(families, &stay, None);
        }
        if memory.a != case.memory.a || case.a_shard.is_some() {
            let l1_taken = case.l1_taken.saturating_add(first_copy);
            search.try_case(families, &Matmul { a_shard: None, l1_taken, ..stay }, Some(&start));
        }
    }
    search.best.into_values().next()
}

struct ConfigSearch<'a> {
    card: &'a Card,
    each_depth: bool,
    wanted: &'a dyn Fn(&Blocking) -> bool,
    /// The key is the depth, or 0 where one config is wanted.
    best: BTreeMap<usize, Placed>,
}

/// A layout at one depth, and what does not depend on its blocks.
struct Opening {
    depth: usize,
    buffer_limit: u64,
    conversion_us: f64,
    separate_us: f64,
}

impl<'a> ConfigSearch<'a> {
    fn new(card: &'a Card, each_depth: bool) -> Self {
        Self { card, each_depth, wanted: &|layout| layout.bank_workers == 1, best: BTreeMap::new() }
    }

    fn key(&self, depth: usize) -> usize {
        if self.each_depth { depth } else { 0 }
    }

    fn time_to_beat(&self, depth: usize) -> f64 {
        self.best.get(&self.key(depth)).map_or(f64::INFINITY, |found| found.us)
    }

    /// `start` is where the activations come from, if they have to be moved.
    fn try_case(&mut self, families: &[MatmulFamily], stated: &Matmul, start: Option<&Spec>) {
        let (case, card) = (&on_card(stated, self.card), self.card);
        let mut layouts: Vec<(Floor, Blocking)> = (families.iter())
            .flat_map(|&family| kernels(family))
            .flat_map(|&kernel| layouts::layouts(kernel, case))
            .filter(self.wanted)
            .map(|layout| (Floor::of(case, &layout, card), layout))
            .filter(|(floor, _)| self.each_depth || floor.us(1) < self.time_to_beat(0))
            .collect();
        layouts.sort_by(|a, b| a.0.us(1).total_cmp(&b.0.us(1)));

        let [_, kt, _] = case.tiles();
        let exact_depths = divisors(kt);
        // minimal pads K, and a deeper block is only of use where it saves a step.
        let padded_depths: Vec<usize> = (1..=kt.min(MAX_MINIMAL_BLOCK))
            .filter(|&depth| kt.div_ceil(kt.div_ceil(depth)) == depth)
            .collect();
        for (floor, layout) in layouts {
            let depths =
                if layout.kernel == Kernel::Minimal { &padded_depths } else { &exact_depths };
            let openings: Vec<Opening> = depths
                .iter()
                .filter_map(|&depth| self.open(case, at_depth(case, layout, depth), &floor, start))
                .collect();
            if !openings.is_empty() {
                self.try_blocks(stated, layout, &openings);
            }
        }
    }

    /// Gives `None` where no block can be legal, fit L1 and beat the best so far.
    fn open(
        &self,
        case: &Matmul,
        layout: Blocking,
        floor: &Floor,
        start: Option<&Spec>,
    ) -> Option<Opening> {
        let (depth, floor) = (layout.depth, floor.us(layout.steps));
        if floor >= self.time_to_beat(depth) {
            return None;
        }
        let case = &Matmul { config: layouts::config(case, &layout), ..*case };
        let conversion_us = start.map_or(0.0, |start| {
            super::conversion_us(start, a_spec(case).memory, case.device_grid, self.card)
        });
        let separate_us = timing::separate_us(case, self.card);
        let tensor_bytes = l1::tensor_bytes(case);
        let whole = Blocking { block: layout.per_core, ..layout };
        let plainest = Matmul { config: layouts::config(case, &whole), ..*case };
        let sharded = case.memory.any_sharded();
        let hopeful = floor + conversion_us + separate_us < self.time_to_beat(depth)
            && l1::fits(case, 0, tensor_bytes).is_ok()
            && (!sharded || legality::broken_rule(&plainest).is_none());
        let buffer_limit = l1::buffer_limit(tensor_bytes);
        hopeful.then_some(Opening { depth, buffer_limit, conversion_us, separate_us })
    }

    fn try_blocks(&mut self, stated: &Matmul, layout: Blocking, openings: &[Opening]) {
        // What the kernel fuses depends on the config's family.
        let config = layouts::config(stated, &layout);
        let case = &on_card(&Matmul { config, ..*stated }, self.card);
        for block in blocks(case, &layout) {
            let mut subblock = None;
            for opening in openings {
                let mut blocking = Blocking { block, ..at_depth(case, layout, opening.depth) };
                if l1::buffer_end(case, &blocking) > opening.buffer_limit {
                    continue;
                }
                blocking.subblock =
                    *subblock.get_or_insert_with(|| self.best_subblock(case, blocking));
                let Opening { depth, conversion_us, separate_us, .. } = *opening;
                let us =
                    timing::kernel_us(case, &blocking, self.card) + separate_us + conversion_us;
                if us >= self.time_to_beat(depth) {
                    continue;
                }
                let config = layouts::config(case, &blocking);
                if legality::is_sound(&Matmul { config, ..*case }) {
                    let case = Matmul { config, ..*stated };
                    self.best.insert(self.key(depth), Placed { case, us, conversion_us });
                }
            }
        }
    }

    /// The subblock that keeps the matrix unit busiest, which does not depend on the depth.
    fn best_subblock(&self, case: &Matmul, blocking: Blocking) -> [usize; 2] {
        if blocking.kernel == Kernel::DramSharded {
            return blocking.subblock;
        }
        let cycles = |subblock| {
            timing::cycles_per_k_tile(case, &Blocking { subblock, ..blocking }, self.card)
        };
        subblocks(blocking.block, case.compute.register_tiles())
            .filter(|&subblock| suits_output(case, &blocking, subblock))
            .map(|subblock| (cycles(subblock), subblock))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map_or([1, 1], |(_, subblock)| subblock)
    }
}

fn at_depth(case: &Matmul, layout: Blocking, depth: usize) -> Blocking {
    Blocking { depth, steps: case.tiles()[1].div_ceil(depth), ..layout }
}

/// A sharded output is packed row by row.
fn suits_output(case: &Matmul, layout: &Blocking, [height, width]: [usize; 2]) -> bool {
    !case.memory.out.is_sharded() || height == 1 || width == layout.per_core[1]
}

/// The largest block comes first, so that of two equal times the plainer config stays.
fn blocks(case: &Matmul, layout: &Blocking) -> Vec<[usize; 2]> {
    let [heights, mut widths]: [Vec<usize>; 2] = match layout.kernel {
        Kernel::DramSharded | Kernel::Reuse => return vec![layout.block],
        Kernel::Minimal => {
            layout.per_core.map(|tiles| (1..=tiles.min(MAX_MINIMAL_BLOCK)).collect())
        }
        _ => layout.per_core.map(divisors),
    };
    if layout.kernel.is_2d() && case.memory.w == Placement::DramWidthSharded {
        widths = vec![layout.per_core[1]];
    }
    let all = heights.iter().rev().flat_map(|&h| widths.iter().rev().map(move |&w| [h, w]));
    all.filter(|&block| suits_output(case, layout, block)).collect()
}
