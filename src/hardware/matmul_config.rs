//! How a matmul is cut into blocks and spread over the cores. All sizes are in tiles.

use serde::{Deserialize, Serialize};

use super::Grid;
use crate::named_enum;

named_enum! {
    pub(crate) enum MatmulFamily as "family" {
        Auto = "auto",
        Mcast2d = "mcast2d",
        Mcast1d = "mcast1d",
        Minimal = "minimal",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "Fields", into = "Fields")]
pub(crate) enum MatmulConfig {
    /// ttnn chooses.
    Auto,
    Mcast2d {
        blocks: Mcast,
        transpose_mcast: bool,
    },
    Mcast1d {
        blocks: Mcast,
        mcast_in0: bool,
    },
    Minimal(Minimal),
}

/// The blocking that both multicast families share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mcast {
    pub grid: Grid,
    pub in0_block_w: usize,
    pub per_core_m: usize,
    pub per_core_n: usize,
    pub out_subblock: [usize; 2],
    /// The per-core size when absent.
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
    /// The whole device when absent.
    pub grid: Option<Grid>,
}

impl MatmulConfig {
    pub fn family(&self) -> MatmulFamily {
        match self {
            Self::Auto => MatmulFamily::Auto,
            Self::Mcast2d { .. } => MatmulFamily::Mcast2d,
            Self::Mcast1d { .. } => MatmulFamily::Mcast1d,
            Self::Minimal(_) => MatmulFamily::Minimal,
        }
    }
}

/// The form in files.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Fields {
    family: Option<MatmulFamily>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grid: Option<Grid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transpose_mcast: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mcast_in0: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    in0_block_w: Option<usize>,
    #[serde(rename = "per_core_M", skip_serializing_if = "Option::is_none")]
    per_core_m: Option<usize>,
    #[serde(rename = "per_core_N", skip_serializing_if = "Option::is_none")]
    per_core_n: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    out_subblock: Option<[usize; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    out_block: Option<[usize; 2]>,
    #[serde(rename = "M_block", skip_serializing_if = "Option::is_none")]
    m_block: Option<usize>,
    #[serde(rename = "K_block", skip_serializing_if = "Option::is_none")]
    k_block: Option<usize>,
    #[serde(rename = "N_block", skip_serializing_if = "Option::is_none")]
    n_block: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subblock: Option<[usize; 2]>,
    // Report rows describe their config with these two; they change nothing.
    #[serde(skip_serializing, rename = "layout")]
    _layout: Option<String>,
    #[serde(skip_serializing, rename = "cores_used")]
    _cores_used: Option<usize>,
}

/// The largest size in a config: far above any that fits a core, and safe to multiply.
const MAX_CONFIG_SIZE: usize = 1 << 20;

impl Fields {
    fn check(&self, family: MatmulFamily) -> Result<(), String> {
        let one = |size: Option<usize>| size.map(|size| [size; 2]);
        let flag = |flag: Option<bool>| flag.map(|_| [1; 2]);
        let mcast = matches!(family, MatmulFamily::Mcast2d | MatmulFamily::Mcast1d);
        let minimal = family == MatmulFamily::Minimal;
        for (key, sizes, applies) in [
            ("grid", self.grid, mcast || minimal),
            ("transpose_mcast", flag(self.transpose_mcast), family == MatmulFamily::Mcast2d),
            ("mcast_in0", flag(self.mcast_in0), family == MatmulFamily::Mcast1d),
            ("in0_block_w", one(self.in0_block_w), mcast),
            ("per_core_M", one(self.per_core_m), mcast),
            ("per_core_N", one(self.per_core_n), mcast),
            ("out_subblock", self.out_subblock, mcast),
            ("out_block", self.out_block, mcast),
            ("M_block", one(self.m_block), minimal),
            ("K_block", one(self.k_block), minimal),
            ("N_block", one(self.n_block), minimal),
            ("subblock", self.subblock, minimal),
        ] {
            let Some(sizes) = sizes else { continue };
            if !applies {
                return Err(format!("`{key}` is not a key of the {family} family"));
            }
            if sizes.iter().any(|size| !(1..=MAX_CONFIG_SIZE).contains(size)) {
                return Err(format!("`{key}` must be from 1 to {MAX_CONFIG_SIZE}"));
            }
        }
        Ok(())
    }

    fn mcast(&self) -> Result<Mcast, String> {
        Ok(Mcast {
            grid: required(self.grid, "grid")?,
            in0_block_w: required(self.in0_block_w, "in0_block_w")?,
            per_core_m: required(self.per_core_m, "per_core_M")?,
            per_core_n: required(self.per_core_n, "per_core_N")?,
            out_subblock: required(self.out_subblock, "out_subblock")?,
            out_block: self.out_block,
        })
    }

    fn from_mcast(blocks: Mcast) -> Self {
        Self {
            grid: Some(blocks.grid),
            in0_block_w: Some(blocks.in0_block_w),
            per_core_m: Some(blocks.per_core_m),
            per_core_n: Some(blocks.per_core_n),
            out_subblock: Some(blocks.out_subblock),
            out_block: blocks.out_block,
            ..Self::default()
        }
    }
}

fn required<T>(value: Option<T>, key: &str) -> Result<T, String> {
    value.ok_or_else(|| format!("the config has no `{key}`"))
}

impl TryFrom<Fields> for MatmulConfig {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Self, String> {
        let family = required(fields.family, "family")?;
        fields.check(family)?;
        Ok(match family {
            MatmulFamily::Auto => Self::Auto,
            MatmulFamily::Mcast2d => Self::Mcast2d {
                blocks: fields.mcast()?,
                transpose_mcast: fields.transpose_mcast.unwrap_or(false),
            },
            MatmulFamily::Mcast1d => Self::Mcast1d {
                blocks: fields.mcast()?,
                mcast_in0: required(fields.mcast_in0, "mcast_in0")?,
            },
            MatmulFamily::Minimal => Self::Minimal(Minimal {
                m_block: required(fields.m_block, "M_block")?,
                k_block: required(fields.k_block, "K_block")?,
                n_block: required(fields.n_block, "N_block")?,
                subblock: required(fields.subblock, "subblock")?,
                grid: fields.grid,
            }),
        })
    }
}

impl From<MatmulConfig> for Fields {
    fn from(config: MatmulConfig) -> Self {
        let fields = match config {
            MatmulConfig::Auto => Self::default(),
            MatmulConfig::Mcast2d { blocks, transpose_mcast } => {
                Self { transpose_mcast: Some(transpose_mcast), ..Self::from_mcast(blocks) }
            }
            MatmulConfig::Mcast1d { blocks, mcast_in0 } => {
                Self { mcast_in0: Some(mcast_in0), ..Self::from_mcast(blocks) }
            }
            MatmulConfig::Minimal(minimal) => Self {
                m_block: Some(minimal.m_block),
                k_block: Some(minimal.k_block),
                n_block: Some(minimal.n_block),
                subblock: Some(minimal.subblock),
                grid: minimal.grid,
                ..Self::default()
            },
        };
        Self { family: Some(config.family()), ..fields }
    }
}
