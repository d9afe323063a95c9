//! How a matmul is cut into blocks and spread over the cores. All sizes are in tiles.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Grid;
use super::rule::require;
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "ConfigKeys", into = "ConfigKeys")]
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
    /// The `workers` beside each DRAM bank share that bank's columns. The per-core sizes are those
    /// of the output's shards.
    DramSharded {
        in0_block_w: usize,
        per_core_m: usize,
        per_core_n: usize,
        workers: usize,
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

    /// Reads the fields of one of ttnn's own configs, and passes over those that are no key of `family`.
    pub fn of_family(family: MatmulFamily, fields: &Value) -> serde_json::Result<Self> {
        let mut keys = fields.as_object().cloned().unwrap_or_default();
        keys.retain(|key, _| ConfigKeys::has(family, key));
        keys.insert("family".into(), family.name().into());
        Self::deserialize(Value::Object(keys))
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

/// The largest size in a config: far above any that fits a core, and safe to multiply.
const MAX_CONFIG_SIZE: usize = 1 << 20;

/// A value in a config. A flag has no size to check.
trait ConfigValue {
    fn sizes(&self) -> &[usize] {
        &[]
    }
}

impl ConfigValue for bool {}

impl ConfigValue for usize {
    fn sizes(&self) -> &[usize] {
        std::slice::from_ref(self)
    }
}

impl ConfigValue for [usize; 2] {
    fn sizes(&self) -> &[usize] {
        self
    }
}

/// A config as files spell it, in this tool's keys or in ttnn's own.
/// Each line gives a field, its spellings and the families that have it.
macro_rules! fields {
    ($($field:ident: $type:ty = $key:literal $(| $alias:literal)* for $($family:ident)|+;)+) => {
        #[derive(Default, Serialize, Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct ConfigKeys {
            family: Option<MatmulFamily>,
            $(
                #[serde(rename = $key, $(alias = $alias,)* skip_serializing_if = "Option::is_none")]
                $field: Option<$type>,
            )+
            // Report rows describe their config with these two; they change nothing.
            #[serde(skip_serializing, rename = "layout")]
            _layout: Option<String>,
            #[serde(skip_serializing, rename = "cores_used")]
            _cores_used: Option<usize>,
        }

        impl ConfigKeys {
            fn has(family: MatmulFamily, key: &str) -> bool {
                match key {
                    $($key $(| $alias)* => matches!(family, $(MatmulFamily::$family)|+),)+
                    _ => false,
                }
            }

            fn check(&self, family: MatmulFamily) -> Result<(), String> {
                $(if let Some(value) = &self.$field {
                    check_key($key, value.sizes(), family)?;
                })+
                Ok(())
            }
        }
    };
}

fields! {
    core_grid: Grid = "core_grid" for Auto;
    grid: Grid = "grid" | "compute_with_storage_grid_size" for Mcast2d | Mcast1d | Minimal | Reuse;
    transpose_mcast: bool = "transpose_mcast" for Mcast2d;
    mcast_in0: bool = "mcast_in0" for Mcast1d;
    in0_block_w: usize = "in0_block_w" for Mcast2d | Mcast1d | DramSharded | Reuse;
    per_core_m: usize = "per_core_M" for Mcast2d | Mcast1d | DramSharded | Reuse;
    per_core_n: usize = "per_core_N" for Mcast2d | Mcast1d | DramSharded | Reuse;
    out_subblock: [usize; 2] = "out_subblock" for Mcast2d | Mcast1d | Reuse;
    out_subblock_h: usize = "out_subblock_h" for Mcast2d | Mcast1d | Reuse;
    out_subblock_w: usize = "out_subblock_w" for Mcast2d | Mcast1d | Reuse;
    out_block: [usize; 2] = "out_block" for Mcast2d | Mcast1d;
    out_block_h: usize = "out_block_h" for Mcast2d | Mcast1d;
    out_block_w: usize = "out_block_w" for Mcast2d | Mcast1d;
    fuse_batch: bool = "fuse_batch" for Mcast2d | Mcast1d;
    workers: usize = "num_workers_per_dram_bank" for DramSharded;
    m_block: usize = "M_block" | "M_block_size" for Minimal;
    k_block: usize = "K_block" | "K_block_size" for Minimal;
    n_block: usize = "N_block" | "N_block_size" for Minimal;
    subblock: [usize; 2] = "subblock" for Minimal;
    subblock_h: usize = "subblock_h" for Minimal;
    subblock_w: usize = "subblock_w" for Minimal;
}

fn check_key(key: &str, sizes: &[usize], family: MatmulFamily) -> Result<(), String> {
    require!(ConfigKeys::has(family, key), "`{key}` is not a key of the {family} family");
    require!(
        sizes.iter().all(|size| (1..=MAX_CONFIG_SIZE).contains(size)),
        "`{key}` must be from 1 to {MAX_CONFIG_SIZE}"
    );
    Ok(())
}

fn required<T>(value: Option<T>, key: &str) -> Result<T, String> {
    value.ok_or_else(|| format!("the config has no `{key}`"))
}

/// A height and width, given whole under `key` or as ttnn's `key_h` and `key_w`.
fn pair(
    key: &str,
    whole: Option<[usize; 2]>,
    sides: [Option<usize>; 2],
    default: Option<[usize; 2]>,
) -> Result<Option<[usize; 2]>, String> {
    if sides == [None; 2] {
        return Ok(whole);
    }
    require!(whole.is_none(), "give `{key}`, or `{key}_h` and `{key}_w`, but not both");
    let side = |side: usize, suffix: &str| {
        required(sides[side].or(default.map(|sizes| sizes[side])), &format!("{key}_{suffix}"))
    };
    Ok(Some([side(0, "h")?, side(1, "w")?]))
}

impl ConfigKeys {
    fn mcast(&self) -> Result<Mcast, String> {
        let grid = required(self.grid, "grid")?;
        let [in0_block_w, per_core_m, per_core_n] = self.per_core()?;
        let subblock = [self.out_subblock_h, self.out_subblock_w];
        let out_subblock = pair("out_subblock", self.out_subblock, subblock, None)?;
        let out_subblock = required(out_subblock, "out_subblock")?;
        let block = [self.out_block_h, self.out_block_w];
        let out_block = pair("out_block", self.out_block, block, Some([per_core_m, per_core_n]))?;
        Ok(Mcast { grid, in0_block_w, per_core_m, per_core_n, out_subblock, out_block })
    }

    fn per_core(&self) -> Result<[usize; 3], String> {
        Ok([
            required(self.in0_block_w, "in0_block_w")?,
            required(self.per_core_m, "per_core_M")?,
            required(self.per_core_n, "per_core_N")?,
        ])
    }

    fn minimal(&self) -> Result<Minimal, String> {
        let subblock = pair("subblock", self.subblock, [self.subblock_h, self.subblock_w], None)?;
        Ok(Minimal {
            m_block: required(self.m_block, "M_block")?,
            k_block: required(self.k_block, "K_block")?,
            n_block: required(self.n_block, "N_block")?,
            subblock: required(subblock, "subblock")?,
            grid: self.grid,
        })
    }

    fn from_mcast(blocks: Mcast, fuse_batch: Option<bool>) -> Self {
        Self {
            grid: Some(blocks.grid),
            out_subblock: Some(blocks.out_subblock),
            out_block: blocks.out_block,
            fuse_batch,
            ..Self::from_per_core([blocks.in0_block_w, blocks.per_core_m, blocks.per_core_n])
        }
    }

    fn from_per_core(sizes: [usize; 3]) -> Self {
        let [in0_block_w, per_core_m, per_core_n] = sizes.map(Some);
        Self { in0_block_w, per_core_m, per_core_n, ..Self::default() }
    }
}

impl TryFrom<ConfigKeys> for MatmulConfig {
    type Error = String;

    fn try_from(fields: ConfigKeys) -> Result<Self, String> {
        let family = required(fields.family, "family")?;
        fields.check(family)?;
        Ok(match family {
            MatmulFamily::Auto => fields.core_grid.map_or(Self::Auto, Self::AutoOnGrid),
            MatmulFamily::Mcast2d => Self::Mcast2d {
                blocks: fields.mcast()?,
                transpose_mcast: fields.transpose_mcast.unwrap_or(false),
                fuse_batch: fields.fuse_batch,
            },
            MatmulFamily::Mcast1d => Self::Mcast1d {
                blocks: fields.mcast()?,
                mcast_in0: required(fields.mcast_in0, "mcast_in0")?,
                fuse_batch: fields.fuse_batch,
            },
            MatmulFamily::Minimal => Self::Minimal(fields.minimal()?),
            MatmulFamily::DramSharded => {
                let [in0_block_w, per_core_m, per_core_n] = fields.per_core()?;
                let workers = fields.workers.unwrap_or(1);
                Self::DramSharded { in0_block_w, per_core_m, per_core_n, workers }
            }
            MatmulFamily::Reuse => Self::Reuse(fields.mcast()?),
        })
    }
}

impl From<MatmulConfig> for ConfigKeys {
    fn from(config: MatmulConfig) -> Self {
        let fields = match config {
            MatmulConfig::Auto => Self::default(),
            MatmulConfig::AutoOnGrid(grid) => Self { core_grid: Some(grid), ..Self::default() },
            MatmulConfig::Mcast2d { blocks, transpose_mcast, fuse_batch } => Self {
                transpose_mcast: Some(transpose_mcast),
                ..Self::from_mcast(blocks, fuse_batch)
            },
            MatmulConfig::Mcast1d { blocks, mcast_in0, fuse_batch } => {
                Self { mcast_in0: Some(mcast_in0), ..Self::from_mcast(blocks, fuse_batch) }
            }
            MatmulConfig::Minimal(minimal) => Self {
                m_block: Some(minimal.m_block),
                k_block: Some(minimal.k_block),
                n_block: Some(minimal.n_block),
                subblock: Some(minimal.subblock),
                grid: minimal.grid,
                ..Self::default()
            },
            MatmulConfig::DramSharded { in0_block_w, per_core_m, per_core_n, workers } => Self {
                workers: (workers > 1).then_some(workers),
                ..Self::from_per_core([in0_block_w, per_core_m, per_core_n])
            },
            MatmulConfig::Reuse(blocks) => Self::from_mcast(blocks, None),
        };
        Self { family: Some(config.family()), ..fields }
    }
}
