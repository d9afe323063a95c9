//! Times that no choice of blocks can beat, which let the search skip most of them.

use super::compute::math_cycles;
use super::memory::{TileSource, pass_us};
use super::stages::transfer_us;
use crate::hardware::{Card, Matmul};
use crate::ops::matmul::{Blocking, Kernel};

/// The least that each stage of one layout takes, over the whole matmul.
pub struct Floor {
    launch: f64,
    math: f64,
    /// A sender's time for its bytes, and its wait for each step, for activations and weights.
    fetch: [(f64, f64); 2],
    traffic: f64,
    /// This much of the writing cannot be hidden behind the next block.
    write: f64,
    /// This share of a block's last step can be hidden behind its writing.
    hidden_share: f64,
}

impl Floor {
    pub fn of(case: &Matmul, layout: &Blocking, card: &Card) -> Self {
        let (timing, extra, kernel) = (&card.timing, &card.extra_timing, layout.kernel);
        let (sides, passes) = (layout.per_core.map(|tiles| tiles as f64), layout.passes as f64);
        let depth = passes * case.tiles()[1] as f64;
        let sources = TileSource::of(case, kernel);
        let fetch = [0, 1].map(|operand| {
            let tile_bytes = [case.a_dtype, case.w_dtype][operand].tile_bytes() as f64;
            let pass_on = match kernel {
                Kernel::Minimal => transfer_us(tile_bytes, timing.forward_gbs),
                Kernel::Reuse => 0.0,
                _ if layout.cores[1 - operand] > 1 => transfer_us(tile_bytes, timing.multicast_gbs),
                _ => 0.0,
            };
            let (read, wait) = match sources[operand] {
                _ if kernel == Kernel::DramSharded || case.a_batch() < case.batch => {
                    return (0.0, 0.0);
                }
                TileSource::Dram => (timing.tile_read_us, timing.step_us),
                TileSource::OtherCores => (timing.tile_read_us, extra.l1_step_us),
                TileSource::OwnShard => (0.0, 0.0),
            };
            (depth * sides[operand] * (read + pass_on), passes * wait)
        });
        let [a, w, out] = pass_us(case, kernel, [1.0; 3], card);
        let through = |source| {
            (0..3)
                .filter(|&tensor| sources[tensor] == source)
                .map(|tensor| [a, w, out][tensor])
                .sum::<f64>()
        };
        let traffic = through(TileSource::Dram).max(through(TileSource::OtherCores));
        Self {
            launch: timing.launch_us,
            math: depth * sides[0] * sides[1] * math_cycles(case.compute) / card.clock_mhz,
            fetch,
            traffic: if kernel == Kernel::DramSharded { 0.0 } else { traffic },
            write: if kernel == Kernel::Minimal { 0.0 } else { out },
            hidden_share: 1.0 - extra.write_delay_share.min(1.0),
        }
    }

    /// The floor where K takes `steps` steps. It rises with them.
    pub fn us(&self, steps: usize) -> f64 {
        let [a, w] = self.fetch.map(|(bytes, wait)| bytes + steps as f64 * wait);
        let before_write = w.max(self.math * (1.0 - self.hidden_share / steps as f64));
        self.launch + self.math.max(a).max(self.traffic).max(before_write + self.write)
    }
}
