//! The card that a run's flags describe, and warnings for the flags that cannot be followed.

use anyhow::Result;

use super::options::defaults;
use super::run_options::RunOptions;
use crate::hardware::{BackendKind, Card, P150_DRAM_GRID};
use crate::notes;
use crate::record::command::flag_of;
use crate::record::fields;
use crate::sweep::file::{GridSize, RunTable};

/// These options of a device change which cases fit, so they matter on every backend.
const L1_SIZES: [&str; 2] = ["worker_l1_size", "l1_small_size"];

/// Returns the card that predicts the run's times: the file's or a p150a, with the stated DRAM banks.
pub(super) fn card(options: &RunOptions, sweep: &RunTable) -> Result<Card> {
    let card = Card::load(options.card.as_deref())?;
    let (grid, dram_grid) = options.backend.grids(sweep);
    if !Card::is_modelled(grid, dram_grid) {
        log::warn!(
            "a card with {}x{} cores and {}x{} DRAM banks is not modelled; legality, \
             emulated bits and predicted times are those of Blackhole",
            grid[0],
            grid[1],
            dram_grid[0],
            dram_grid[1]
        );
    }
    // The built-in sweeps name a p150's banks, which must not undo those of a card file.
    let in_sweep = sweep.dram_grid.filter(|&GridSize(grid)| grid != P150_DRAM_GRID);
    let is_stated = options.backend.dram_grid.or(in_sweep).is_some();
    Ok(if is_stated { card.with_dram_grid(dram_grid) } else { card })
}

/// Names the options that the backend or the timing model cannot follow.
pub(super) fn check_backend(options: &RunOptions) {
    let emulates = options.backend.kind() == BackendKind::Emulator && !options.list;
    for (flag, is_given) in [("--out", options.out.is_some()), ("--resume", options.resume)] {
        if is_given && options.list {
            notes::no_effect(flag, "with --list, which prints every case and writes nothing");
        }
    }
    let device_keys = fields(&options.backend.device);
    for key in changed_keys(options).into_iter().filter(|key| key != "memory") {
        let flag = flag_of(&key);
        if L1_SIZES.contains(&key.as_str()) {
            log::warn!(
                "{flag} is not modelled; predicted times and the check of legality assume \
                 the default L1"
            );
        } else if emulates && (device_keys.contains_key(&key) || key == "iters" || key == "reps") {
            notes::no_effect(flag, "on the emulator");
        }
    }
}

/// Returns the keys of the options that differ from what an empty command line gives.
fn changed_keys(options: &RunOptions) -> Vec<String> {
    let defaults = fields(defaults::<RunOptions>().ok());
    let changed =
        fields(options).into_iter().filter(|(key, value)| defaults.get(key) != Some(value));
    changed.map(|(key, _)| key).collect()
}
