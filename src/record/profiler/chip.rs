//! What a profile's lines tell about the chip: its architecture and its grid.

use anyhow::{Result, ensure};

use super::attributes::numbers;
use super::config::GRID;
use super::sheet::Sheet;
use super::{ARCH, ATTRIBUTES, AVAILABLE_CORES, CORES};
use crate::hardware::{BLACKHOLE_GRID, Grid, P150_GRID};

/// A Wormhole chip has at most this many cores, and runs at 1 GHz against Blackhole's 1.35.
const WORMHOLE_CORES: usize = 80;
const WORMHOLE_GHZ: std::ops::Range<f64> = 0.95..1.05;
const ONLY_BLACKHOLE: &str = "gr00t-bench models only Blackhole";

#[derive(Default)]
pub(super) struct Chip {
    names_arch: bool,
    available_cores: usize,
    busiest_cores: usize,
    /// Every grid that a config states lies within this one.
    stated_grid: Grid,
    clock_ghz: Option<f64>,
}

impl Chip {
    pub fn observe(&mut self, sheet: &Sheet) -> Result<()> {
        if let Some(arch) = sheet.text(ARCH) {
            let is_blackhole = arch.to_lowercase().contains("blackhole");
            ensure!(is_blackhole, "the profile is from {arch}; {ONLY_BLACKHOLE}");
            self.names_arch = true;
        } else {
            self.clock_ghz = self.clock_ghz.or_else(|| clock_ghz(sheet));
        }
        let count = |column| sheet.count(column).map(Option::unwrap_or_default);
        self.available_cores = self.available_cores.max(count(AVAILABLE_CORES)?);
        self.busiest_cores = self.busiest_cores.max(count(CORES)?);
        let attributes = sheet.text(ATTRIBUTES).unwrap_or_default();
        let stated = attributes.split_once(GRID).map(|(_, rest)| rest);
        let sides = numbers(stated.filter(|rest| rest.starts_with('=')).unwrap_or_default());
        for ((known, side), most) in self.stated_grid.iter_mut().zip(sides).zip(BLACKHOLE_GRID) {
            *known = side.min(most).max(*known);
        }
        Ok(())
    }

    /// Refuses an older profile that has Wormhole's clock, and says where Blackhole is only assumed.
    pub fn check_arch(&self) -> Result<Option<String>> {
        if self.names_arch || self.cores() > WORMHOLE_CORES {
            return Ok(None);
        }
        ensure!(
            !self.clock_ghz.is_some_and(|ghz| WORMHOLE_GHZ.contains(&ghz)),
            "it has no `{ARCH}`, and its clock of 1 GHz is Wormhole's; {ONLY_BLACKHOLE}"
        );
        let note = format!("The profile has no `{ARCH}`, so Blackhole is assumed.");
        Ok(self.clock_ghz.is_none().then_some(note))
    }

    fn cores(&self) -> usize {
        if self.available_cores > 0 { self.available_cores } else { self.busiest_cores }
    }

    /// Returns the grid, with a note if the profile does not give its size.
    pub fn grid(&self) -> (Grid, Option<String>) {
        let ([columns, rows], cores) = (BLACKHOLE_GRID, self.cores());
        let area = |[x, y]: Grid| x * y;
        let [least_x, least_y] = self.stated_grid.map(|side| side.max(1));
        let grids = (least_x..=columns).flat_map(|x| (least_y..=rows).map(move |y| [x, y]));
        // Of two grids with the same cores, the squarer and then the wider is the likelier.
        let exact = grids.filter(|&grid| area(grid) == cores);
        let exact = exact.min_by_key(|&[x, y]| (x.abs_diff(y), y));
        if let Some(grid) = exact.filter(|_| self.available_cores > 0) {
            return (grid, None);
        }
        let whole = [cores.div_ceil(rows).max(least_x).clamp(P150_GRID[0], columns), rows];
        let [x, y] = exact.filter(|_| cores <= WORMHOLE_CORES).unwrap_or(whole);
        let note = format!(
            "No `{AVAILABLE_CORES}` gives the grid, so {x}x{y} is inferred from the cores in use; \
             --grid states another."
        );
        ([x, y], Some(note))
    }
}

/// A spreadsheet rounds the cycle counts, which then give no plausible clock.
fn clock_ghz(sheet: &Sheet) -> Option<f64> {
    let number = |column| sheet.number(column).ok().flatten();
    let cycles = number("DEVICE FW END CYCLE")? - number("DEVICE FW START CYCLE")?;
    let ghz = cycles / number("DEVICE FW DURATION [ns]")?;
    (cycles % 1000.0 != 0.0 && (0.5..2.0).contains(&ghz)).then_some(ghz)
}
