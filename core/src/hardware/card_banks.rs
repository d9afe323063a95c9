//! Blackhole cards with another number of DRAM banks.

use super::{Card, Grid};

/// A p100 has seven banks and a p150 eight.
const BLACKHOLE_DRAM_GRIDS: [Grid; 2] = [[7, 1], [8, 1]];
/// The whole chip, before any column is turned off.
pub const BLACKHOLE_GRID: Grid = [14, 10];

impl Card {
    /// Whether some Blackhole card has these compute and DRAM grids.
    pub fn is_modelled([columns, rows]: Grid, dram_grid: Grid) -> bool {
        columns <= BLACKHOLE_GRID[0]
            && rows <= BLACKHOLE_GRID[1]
            && BLACKHOLE_DRAM_GRIDS.contains(&dram_grid)
    }

    /// Returns this card with the banks of a Blackhole `dram_grid`. The timing model scales the rates.
    pub fn with_dram_grid(mut self, dram_grid: Grid) -> Self {
        let [banks, _] = dram_grid;
        if banks == self.dram_banks || !BLACKHOLE_DRAM_GRIDS.contains(&dram_grid) {
            return self;
        }
        let share = banks as f64 / self.dram_banks as f64;
        self.name = format!("{} with {banks} DRAM banks", self.name);
        self.dram_bytes = (self.dram_bytes as f64 * share) as u64;
        self.dram_banks = banks;
        self
    }
}
