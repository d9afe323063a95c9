//! The vocabulary: dtypes, fidelity, compute and program configs, and the card.

mod activation;
mod arguments;
mod card;
mod card_banks;
mod card_timing;
mod compute;
pub mod l1;
mod matmul;
mod matmul_config;
mod platform;
pub(crate) mod rule;
mod spec;

pub use activation::Activation;
pub use arguments::{core_coord, layout, sdpa_config};
pub use card::{Card, Fitted};
pub use card_banks::BLACKHOLE_GRID;
pub use card_timing::{ExtraTiming, MatmulTiming, OpTiming};
pub use compute::{ComputeConfig, DType, Fidelity, Preset};
pub use matmul::{Broadcast, Matmul, Placements};
pub use matmul_config::{MatmulConfig, MatmulFamily, Mcast, Minimal};
pub use platform::{BackendKind, DeviceKind, Platform};
pub use spec::{Memory, Placement, ShardSpec, Spec, matrices};

/// The side of a tile, in elements.
pub const TILE: usize = 32;

/// A grid of cores: columns, then rows.
pub type Grid = [usize; 2];

/// The compute grid of a p150a since firmware 19.5.0.
pub const P150_GRID: Grid = [11, 10];

/// The DRAM banks of a p150a.
pub const P150_DRAM_GRID: Grid = [8, 1];

/// The largest M, K, N or batch.
pub const MAX_DIMENSION: usize = 1 << 22;

/// The reason for an extrapolated time starts with this, and has semicolons between its gaps.
pub const OUTSIDE_THE_DATA: &str = "outside the fitted data: ";

/// The most cores along one side of a grid.
pub const MAX_GRID_SIDE: usize = 64;

/// How many tiles hold `elements` along one side.
pub fn tiles(elements: usize) -> usize {
    elements.div_ceil(TILE)
}

/// Whether `grid` has cores, and they all lie within `whole`.
pub fn is_part_of(grid: Grid, whole: Grid) -> bool {
    (0..2).all(|side| (1..=whole[side]).contains(&grid[side]))
}
