//! How a matmul is cut into blocks and spread over the cores. All sizes are in tiles.

use serde::{Deserialize, Serialize};

use super::Grid;
use super::matmul_config_file::Fields;
use crate::named_enum;

named_enum! {
    pub enum MatmulFamily as "family" {
        Auto = "auto",
        Mcast2d = "mcast2d" | "MatmulMultiCoreReuseMultiCastProgramConfig",
        Mcast1d = "mcast1d" | "MatmulMultiCoreReuseMultiCast1DProgramConfig",
        Minimal = "minimal" | "MinimalMatmulConfig",
        DramSharded = "dram_sharded" | "MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig",
        Reuse = "reuse" | "MatmulMultiCoreReuseProgramConfig",
    }
}

impl MatmulFamily {
    /// Returns the name of ttnn's config class. `auto` has none.
    pub fn ttnn_class(self) -> Option<&'static str> {
        match self {
            Self::Auto => None,
            Self::Mcast2d => Some("MatmulMultiCoreReuseMultiCastProgramConfig"),
            Self::Mcast1d => Some("MatmulMultiCoreReuseMultiCast1DProgramConfig"),
            Self::Minimal => Some("MinimalMatmulConfig"),
            Self::DramSharded => Some("MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig"),
            Self::Reuse => Some("MatmulMultiCoreReuseProgramConfig"),
        }
    }
}

/// `fuse_batch` stacks a batch of activations into one tall matrix. Where it is absent, it is on
/// unless each product has its own weight.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "Fields", into = "Fields")]
pub enum MatmulConfig {
    /// ttnn chooses.
    Auto,
    /// ttnn chooses for this `core_grid`, by other rules.
    AutoOnGrid(Grid),
    Mcast2d {
        blocks: Mcast,
        transpose_mcast: bool,
        fuse_batch: Option<bool>,
    },
    Mcast1d {
        blocks: Mcast,
        mcast_in0: bool,
        fuse_batch: Option<bool>,
    },
    Minimal(Minimal),
    /// One core beside each DRAM bank computes that bank's columns. The per-core sizes are those
    /// of the output's shards.
    DramSharded {
        in0_block_w: usize,
        per_core_m: usize,
        per_core_n: usize,
    },
    /// Each core reads both of its operands itself. The blocks have no `out_block`.
    Reuse(Mcast),
}

/// The blocking that the multicast families and `reuse` share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mcast {
    pub grid: Grid,
    pub in0_block_w: usize,
    pub per_core_m: usize,
    pub per_core_n: usize,
    pub out_subblock: [usize; 2],
    /// The per-core size holds where this is absent.
    pub out_block: Option<[usize; 2]>,
}

impl Mcast {
    pub fn out_block(&self) -> [usize; 2] {
        self.out_block.unwrap_or([self.per_core_m, self.per_core_n])
    }
}

/// The blocking of `minimal_matmul`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Minimal {
    pub m_block: usize,
    pub k_block: usize,
    pub n_block: usize,
    pub subblock: [usize; 2],
    /// The whole device is used where this is absent.
    pub grid: Option<Grid>,
}

impl MatmulConfig {
    pub fn mcast2d(blocks: Mcast, transpose_mcast: bool) -> Self {
        Self::Mcast2d { blocks, transpose_mcast, fuse_batch: None }
    }

    pub fn mcast1d(blocks: Mcast, mcast_in0: bool) -> Self {
        Self::Mcast1d { blocks, mcast_in0, fuse_batch: None }
    }

    pub fn family(&self) -> MatmulFamily {
        match self {
            Self::Auto | Self::AutoOnGrid(_) => MatmulFamily::Auto,
            Self::Mcast2d { .. } => MatmulFamily::Mcast2d,
            Self::Mcast1d { .. } => MatmulFamily::Mcast1d,
            Self::Minimal(_) => MatmulFamily::Minimal,
            Self::DramSharded { .. } => MatmulFamily::DramSharded,
            Self::Reuse(_) => MatmulFamily::Reuse,
        }
    }

    /// Whether the kernel sees a batch of activations on `w_batch` weights as one tall matrix.
    pub fn fuses_batch(&self, w_batch: usize) -> bool {
        match *self {
            Self::Mcast2d { fuse_batch, .. } | Self::Mcast1d { fuse_batch, .. } => {
                fuse_batch.unwrap_or(w_batch == 1)
            }
            _ => true,
        }
    }
}
