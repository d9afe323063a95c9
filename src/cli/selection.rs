//! The flags that choose part of a profile.

use serde::Serialize;

use crate::record::profiler::Selection;
use crate::sweep::file::GridSize;

#[derive(Clone, clap::Args, Serialize)]
#[command(next_help_heading = "Part of a profile")]
pub struct SelectionFlags {
    /// The DEVICE ID whose operations count [default: the lowest]
    #[arg(long, value_name = "ID")]
    device: Option<usize>,

    /// Start after the first signpost of this name [default: at the beginning]
    #[arg(long, value_name = "NAME")]
    start_signpost: Option<String>,

    /// Stop at the next signpost of this name [default: at the end]
    #[arg(long, value_name = "NAME")]
    end_signpost: Option<String>,
}

impl SelectionFlags {
    pub fn on(&self, grid: Option<GridSize>) -> Selection {
        let Self { device, start_signpost, end_signpost } = self.clone();
        Selection { device, start_signpost, end_signpost, grid: grid.map(|GridSize(grid)| grid) }
    }
}
