//! The search of the legal configs for the one with the lowest predicted time.

use std::collections::BTreeMap;

use super::blocking::{Blocking, Kernel, destination_tiles, divisors};
use super::{l1, timing};
use crate::hardware::{Card, Grid, Matmul, MatmulConfig, MatmulFamily, Mcast, Minimal};

/// A core may take this many tiles more than an even share: enough to reach any subblock's side.
const MAX_PADDING: usize = 7;
/// The longest side of a block that is tried for `minimal`, whose blocks need divide nothing.
const MAX_MINIMAL_BLOCK: usize = 64;

/// The legal config with the lowest predicted time.
pub(crate) fn fastest_config(case: &Matmul, card: &Card) -> MatmulConfig {
    fastest_in(MatmulFamily::ALL, case, card).unwrap_or(MatmulConfig::Auto)
}

/// The fastest legal config of some families. `auto` has no configs of its own.
pub(crate) fn fastest_in(
    families: &[MatmulFamily],
    case: &Matmul,
    card: &Card,
) -> Option<MatmulConfig> {
    Search::run(families, case, card, false).pop()
}

/// The fastest config for each K block, on which the result's bits can depend.
pub(crate) fn fastest_at_each_depth(
    families: &[MatmulFamily],
    case: &Matmul,
    card: &Card,
) -> Vec<MatmulConfig> {
    Search::run(families, case, card, true)
}

struct Search<'a> {
    case: &'a Matmul,
    card: &'a Card,
    each_depth: bool,
    /// The key is the depth, or 0 where one config is wanted.
    best: BTreeMap<usize, (f64, Blocking)>,
}

impl<'a> Search<'a> {
    fn run(
        families: &[MatmulFamily],
        case: &'a Matmul,
        card: &'a Card,
        each_depth: bool,
    ) -> Vec<MatmulConfig> {
        let floor = |layout: &Blocking| timing::floor_us(case, layout.per_core, card);
        let mut layouts: Vec<(f64, Blocking)> = (families.iter())
            .flat_map(|&family| layouts(family, case))
            .map(|layout| (floor(&layout), layout))
            .collect();
        layouts.sort_by(|a, b| a.0.total_cmp(&b.0));

        let [_, kt, _] = case.tiles();
        let exact_depths = divisors(kt);
        // minimal pads K, and a deeper block is only of use where it saves a step.
        let padded_depths: Vec<usize> = (1..=kt.min(MAX_MINIMAL_BLOCK))
            .filter(|&depth| kt.div_ceil(kt.div_ceil(depth)) == depth)
            .collect();

        let mut search = Self { case, card, each_depth, best: BTreeMap::new() };
        for (floor, layout) in layouts {
            let all = if layout.kernel == Kernel::Minimal { &padded_depths } else { &exact_depths };
            let open: Vec<usize> =
                all.iter().copied().filter(|&depth| floor < search.time_to_beat(depth)).collect();
            if !open.is_empty() {
                search.try_blocks(layout, &open);
            }
        }
        search.best.into_values().map(|(_, blocking)| config(case, &blocking)).collect()
    }

    fn key(&self, depth: usize) -> usize {
        if self.each_depth { depth } else { 0 }
    }

    fn time_to_beat(&self, depth: usize) -> f64 {
        self.best.get(&self.key(depth)).map_or(f64::INFINITY, |(us, _)| *us)
    }

    fn try_blocks(&mut self, layout: Blocking, depths: &[usize]) {
        let [_, kt, _] = self.case.tiles();
        let [heights, widths] = layout.per_core.map(|tiles| match layout.kernel {
            Kernel::Minimal => (1..=tiles.min(MAX_MINIMAL_BLOCK)).collect(),
            _ => divisors(tiles),
        });
        // The largest comes first, so that of two equal times the plainer config stays.
        let blocks = heights.iter().rev().flat_map(|&h| widths.iter().rev().map(move |&w| [h, w]));
        for block in blocks {
            let mut subblock = None;
            for &depth in depths {
                let mut blocking = Blocking { block, depth, steps: kt.div_ceil(depth), ..layout };
                if l1::bytes(self.case, &blocking) > l1::L1_BYTES {
                    continue;
                }
                blocking.subblock = *subblock.get_or_insert_with(|| self.best_subblock(blocking));
                let us = timing::predict_us(self.case, &blocking, self.card);
                if us < self.time_to_beat(depth) {
                    self.best.insert(self.key(depth), (us, blocking));
                }
            }
        }
    }

    /// The subblock that keeps the matrix unit busiest, which does not depend on the depth.
    fn best_subblock(&self, blocking: Blocking) -> [usize; 2] {
        let ([height, width], room) = (blocking.block, destination_tiles(self.case.compute));
        let cycles = |subblock| {
            timing::cycles_per_k_tile(self.case, &Blocking { subblock, ..blocking }, self.card)
        };
        (1..=room)
            .filter(|h| height % h == 0)
            .flat_map(|h| (1..=room / h).filter(|w| width % w == 0).map(move |w| [h, w]))
            .map(|subblock| (cycles(subblock), subblock))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map_or([1, 1], |(_, subblock)| subblock)
    }
}

/// Every way for the family to deal the output out to the cores, with the blocks still to choose.
fn layouts(family: MatmulFamily, case: &Matmul) -> Vec<Blocking> {
    let [mt, _, nt] = case.tiles();
    let [columns, rows] = case.device_grid;
    let cross = |kernel, along_m: Vec<Share>, along_n: Vec<Share>| -> Vec<Blocking> {
        let pairs = along_m.iter().flat_map(|m| along_n.iter().map(move |n| (m, n)));
        pairs
            .map(|(m, n)| Blocking {
                kernel,
                cores: [m.cores, n.cores],
                per_core: [m.tiles, n.tiles],
                block: [1, 1],
                subblock: [1, 1],
                depth: 1,
                steps: 1,
            })
            .collect()
    };
    let mcast = |kernel, [along_m, along_n]: [usize; 2]| {
        cross(kernel, padded_shares(mt, along_m), padded_shares(nt, along_n))
    };
    match family {
        MatmulFamily::Auto => Vec::new(),
        MatmulFamily::Mcast2d => {
            // The model times both orientations alike, so transpose only to fit the grid.
            let mut all = mcast(Kernel::Mcast2dTransposed, [columns, rows]);
            all.retain(|layout| layout.cores[0] > rows || layout.cores[1] > columns);
            [mcast(Kernel::Mcast2d, [rows, columns]), all].concat()
        }
        MatmulFamily::Mcast1d => {
            let cores = columns * rows;
            [mcast(Kernel::McastIn0, [1, cores]), mcast(Kernel::McastIn1, [cores, 1])].concat()
        }
        MatmulFamily::Minimal if case.batch > 1 => Vec::new(),
        MatmulFamily::Minimal => {
            let [along_m, along_n] = Blocking::minimal_axes(case, case.device_grid);
            cross(Kernel::Minimal, even_shares(mt, 2, along_m), even_shares(nt, 2, along_n))
        }
    }
}

/// One side of the output divided among a line of cores.
struct Share {
    cores: usize,
    tiles: usize,
}

/// Each size of share that `least` to `most` cores give, with the fewest cores that give it.
fn even_shares(tiles: usize, least: usize, most: usize) -> Vec<Share> {
    let mut shares: Vec<Share> =
        (least..=most).map(|cores| Share { cores, tiles: tiles.div_ceil(cores) }).collect();
    shares.dedup_by_key(|share| share.tiles);
    shares
}

/// No share exceeds the whole side: such a config can write past the end of the output.
fn padded_shares(tiles: usize, most: usize) -> Vec<Share> {
    let mut sizes: Vec<usize> = even_shares(tiles, 1, most)
        .into_iter()
        .flat_map(|share| share.tiles..=tiles.min(share.tiles + MAX_PADDING))
        .collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes.into_iter().map(|size| Share { cores: tiles.div_ceil(size), tiles: size }).collect()
}

fn config(case: &Matmul, blocking: &Blocking) -> MatmulConfig {
    let [along_m, along_n] = blocking.cores;
    let blocks = |grid: Grid| Mcast {
        grid,
        in0_block_w: blocking.depth,
        per_core_m: blocking.per_core[0],
        per_core_n: blocking.per_core[1],
        out_subblock: blocking.subblock,
        out_block: (blocking.block != blocking.per_core).then_some(blocking.block),
    };
    match blocking.kernel {
        Kernel::Mcast2d => {
            MatmulConfig::Mcast2d { blocks: blocks([along_n, along_m]), transpose_mcast: false }
        }
        Kernel::Mcast2dTransposed => {
            MatmulConfig::Mcast2d { blocks: blocks([along_m, along_n]), transpose_mcast: true }
        }
        Kernel::McastIn0 | Kernel::McastIn1 => MatmulConfig::Mcast1d {
            blocks: blocks(case.device_grid),
            mcast_in0: blocking.kernel == Kernel::McastIn0,
        },
        Kernel::Minimal => MatmulConfig::Minimal(Minimal {
            m_block: blocking.block[0],
            k_block: blocking.depth,
            n_block: blocking.block[1],
            subblock: blocking.subblock,
            grid: Some(Blocking::minimal_axes(case, blocking.cores)),
        }),
    }
}
