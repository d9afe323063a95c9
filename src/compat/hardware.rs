//! The released forms of a matmul and its config.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hardware::{
    ComputeConfig, DType, Format, Grid, Matmul, MatmulConfig, MatmulFamily, Mcast, Minimal,
};
use crate::{named_enum, names};

named_enum! {
    pub enum Family as "family" {
        Auto = "auto",
        Mcast2d = "mcast2d",
        Mcast1d = "mcast1d",
        Minimal = "minimal",
    }
}

impl From<Family> for MatmulFamily {
    fn from(family: Family) -> Self {
        family.name().parse().expect("every released family has a successor")
    }
}

impl TryFrom<MatmulFamily> for Family {
    type Error = String;

    fn try_from(family: MatmulFamily) -> Result<Self, String> {
        family.name().parse()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "MatmulConfig", into = "MatmulConfig")]
pub enum ProgramConfig {
    Auto,
    Mcast2d { blocks: Mcast, transpose_mcast: bool },
    Mcast1d { blocks: Mcast, mcast_in0: bool },
    Minimal(Minimal),
}

impl ProgramConfig {
    pub fn family(&self) -> Family {
        MatmulConfig::from(*self).family().try_into().expect("the family is a released one")
    }
}

impl From<ProgramConfig> for MatmulConfig {
    fn from(config: ProgramConfig) -> Self {
        use ProgramConfig::*;
        match config {
            Auto => Self::Auto,
            Mcast2d { blocks, transpose_mcast } => Self::mcast2d(blocks, transpose_mcast),
            Mcast1d { blocks, mcast_in0 } => Self::mcast1d(blocks, mcast_in0),
            Minimal(blocks) => Self::Minimal(blocks),
        }
    }
}

impl TryFrom<MatmulConfig> for ProgramConfig {
    type Error = String;

    fn try_from(config: MatmulConfig) -> Result<Self, String> {
        use MatmulConfig::*;
        Ok(match config {
            Auto => Self::Auto,
            Mcast2d { blocks, transpose_mcast, fuse_batch: None } => {
                Self::Mcast2d { blocks, transpose_mcast }
            }
            Mcast1d { blocks, mcast_in0, fuse_batch: None } => Self::Mcast1d { blocks, mcast_in0 },
            Minimal(blocks) => Self::Minimal(blocks),
            _ => return Err(format!("`ProgramConfig` cannot hold {}", json!(config))),
        })
    }
}

/// `batch` products of `[M, K]` by `[K, N]`, each with its own weight, interleaved in DRAM.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Matmul", into = "Matmul")]
pub struct MatmulCase {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub batch: usize,
    pub a_dtype: DType,
    pub w_dtype: DType,
    pub out_dtype: DType,
    pub compute: ComputeConfig,
    pub bias: bool,
    pub device_grid: Grid,
    pub config: ProgramConfig,
}

impl MatmulCase {
    /// A bf16 product on a p150a with ttnn's own config; change the rest by struct update.
    pub fn new(shape: [usize; 3], w_dtype: DType, compute: ComputeConfig) -> Self {
        Matmul::new(shape, w_dtype, compute).try_into().expect("the defaults are released ones")
    }

    /// Reads a case or a report row, with `family` inside `config` or beside it.
    pub fn from_json(json: &Value) -> anyhow::Result<Self> {
        Matmul::from_json(json)?.try_into().map_err(anyhow::Error::msg)
    }

    pub fn check_limits(&self) -> anyhow::Result<()> {
        Matmul::from(self).check_limits()
    }

    /// M, K and N in tiles, rounded up.
    pub fn tiles(&self) -> [usize; 3] {
        Matmul::from(self).tiles()
    }

    pub fn flop(&self) -> f64 {
        Matmul::from(self).flop()
    }

    /// The weights' bytes on the device, padding and shared exponents included.
    pub fn weight_bytes(&self) -> f64 {
        Matmul::from(self).weight_bytes()
    }
}

impl From<MatmulCase> for Matmul {
    fn from(case: MatmulCase) -> Self {
        let MatmulCase { m, k, n, batch, compute, bias, device_grid, .. } = case;
        let (a_dtype, out_dtype) = (case.a_dtype.into(), case.out_dtype.into());
        let plain = Self::new([m, k, n], case.w_dtype, compute);
        Self { batch, a_dtype, out_dtype, bias, device_grid, config: case.config.into(), ..plain }
    }
}

impl From<&MatmulCase> for Matmul {
    fn from(case: &MatmulCase) -> Self {
        (*case).into()
    }
}

impl TryFrom<Matmul> for MatmulCase {
    type Error = String;

    fn try_from(case: Matmul) -> Result<Self, String> {
        let Matmul { m, k, n, batch, compute, bias, device_grid, .. } = case;
        let dtype = |key: &str, format: Format| {
            let unknown =
                || format!("{key}: {}", names::unknown("dtype", format.name(), DType::ALL));
            format.dtype().ok_or_else(unknown)
        };
        let (a_dtype, w_dtype) = (dtype("a_dtype", case.a_dtype)?, dtype("w_dtype", case.w_dtype)?);
        let (out_dtype, config) = (dtype("out_dtype", case.out_dtype)?, case.config.try_into()?);
        let released = Self {
            m,
            k,
            n,
            batch,
            a_dtype,
            w_dtype,
            out_dtype,
            compute,
            bias,
            device_grid,
            config,
        };
        // Only an activation depends on `math_approx_mode`.
        let whole = Matmul::from(released) == Matmul { math_approx_mode: false, ..case };
        whole.then_some(released).ok_or_else(|| format!("`MatmulCase` cannot hold {}", json!(case)))
    }
}
