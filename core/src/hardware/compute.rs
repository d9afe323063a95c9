//! Number formats and the settings of the compute kernel.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize, Serializer};

use crate::named_enum;

named_enum! {
    /// A tensor's format on the device.
    #[derive(Default)]
    pub enum DType as "dtype" {
        #[default]
        Bf16 = "bf16" | "bfloat16" | "ttnn.bfloat16" | "DataType.BFLOAT16",
        Bfp8 = "bfp8" | "bfp8_b" | "bfloat8_b" | "ttnn.bfloat8_b" | "DataType.BFLOAT8_B",
        Bfp4 = "bfp4" | "bfp4_b" | "bfloat4_b" | "ttnn.bfloat4_b" | "DataType.BFLOAT4_B",
        Fp32 = "fp32" | "float32" | "ttnn.float32" | "DataType.FLOAT32",
        Int32 = "int32" | "ttnn.int32" | "DataType.INT32",
        Uint32 = "uint32" | "ttnn.uint32" | "DataType.UINT32",
    }
}

impl DType {
    /// The formats that the matrix unit's operands are emulated in.
    pub const OPERANDS: [Self; 3] = [Self::Bf16, Self::Bfp8, Self::Bfp4];

    pub fn as_operand(self) -> Result<Self> {
        ensure!(
            Self::OPERANDS.contains(&self),
            "{self} inputs are not modelled; use bf16, bfp8 or bfp4"
        );
        Ok(self)
    }

    /// Whether neighbouring values share an exponent.
    pub fn is_block(self) -> bool {
        matches!(self, Self::Bfp8 | Self::Bfp4)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int32 | Self::Uint32)
    }

    /// The bytes of one tile, shared exponents included.
    pub fn tile_bytes(self) -> usize {
        match self {
            Self::Bf16 => 2048,
            Self::Bfp8 => 1088,
            Self::Bfp4 => 576,
            Self::Fp32 | Self::Int32 | Self::Uint32 => 4096,
        }
    }

    /// The name in ttnn's Python module.
    pub fn ttnn_name(self) -> &'static str {
        match self {
            Self::Bf16 => "bfloat16",
            Self::Bfp8 => "bfloat8_b",
            Self::Bfp4 => "bfloat4_b",
            Self::Fp32 => "float32",
            Self::Int32 | Self::Uint32 => self.name(),
        }
    }
}

named_enum! {
    /// How many partial products of the mantissas the matrix unit computes.
    pub enum Fidelity as "fidelity" {
        LoFi = "LoFi" | "MathFidelity.LoFi" | "ttnn.MathFidelity.LoFi",
        HiFi2 = "HiFi2" | "MathFidelity.HiFi2" | "ttnn.MathFidelity.HiFi2",
        HiFi3 = "HiFi3" | "MathFidelity.HiFi3" | "ttnn.MathFidelity.HiFi3",
        HiFi4 = "HiFi4" | "MathFidelity.HiFi4" | "ttnn.MathFidelity.HiFi4",
    }
}

impl Fidelity {
    pub fn phases(self) -> usize {
        self as usize + 1
    }

    /// The most that a grid's matrix units can do.
    pub fn peak_tflops(self, [columns, rows]: super::Grid, clock_mhz: f64) -> f64 {
        /// What one core does in a cycle of one phase.
        const FLOP_PER_CYCLE: f64 = 4096.0;
        (columns * rows) as f64 * FLOP_PER_CYCLE * clock_mhz / 1e6 / self.phases() as f64
    }
}

/// ttnn's compute kernel config.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ComputeConfig {
    pub fidelity: Fidelity,
    pub fp32_acc: bool,
    #[serde(default)]
    pub packer_l1_acc: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub math_approx_mode: bool,
}

impl ComputeConfig {
    pub const fn new(fidelity: Fidelity, fp32_acc: bool) -> Self {
        Self { fidelity, fp32_acc, packer_l1_acc: false, math_approx_mode: false }
    }

    /// The format of the destination registers.
    pub fn register_format(self) -> DType {
        if self.fp32_acc { DType::Fp32 } else { DType::Bf16 }
    }

    /// The tiles that those registers hold at once, and so the largest subblock.
    pub fn register_tiles(self) -> usize {
        if self.fp32_acc { 4 } else { 8 }
    }

    /// Writes `math_approx_mode` even where it is off, for an operation that has it on by default.
    pub fn in_full<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut keys = serde_json::json!(self);
        keys["math_approx_mode"] = self.math_approx_mode.into();
        keys.serialize(serializer)
    }

    /// A short name such as `HiFi2_fp32acc`, as case ids spell it.
    pub fn label(&self) -> String {
        let accumulation = if self.fp32_acc { "fp32acc" } else { "nofp32acc" };
        let packer = if self.packer_l1_acc { "_packer_l1" } else { "" };
        format!("{}_{accumulation}{packer}", self.fidelity)
    }
}

named_enum! {
    /// The compute configs that the GR00T port uses, by name.
    pub enum Preset as "preset" {
        Hifi2Fp32 = "hifi2_fp32acc",
        Hifi4Fp32 = "hifi4_fp32acc",
        Hifi4Fp32NoApprox = "hifi4_fp32acc_noapprox",
        LofiFp32 = "lofi_fp32acc",
        SdpaHifi2 = "sdpa_hifi2",
        SdpaHifi4 = "sdpa_hifi4",
    }
}

impl Preset {
    pub fn compute(self) -> ComputeConfig {
        let (fidelity, fp32_acc, packer_l1_acc) = match self {
            Self::Hifi2Fp32 => (Fidelity::HiFi2, true, false),
            Self::Hifi4Fp32 => (Fidelity::HiFi4, true, false),
            Self::Hifi4Fp32NoApprox => (Fidelity::HiFi4, true, true),
            Self::LofiFp32 => (Fidelity::LoFi, true, false),
            Self::SdpaHifi2 => (Fidelity::HiFi2, false, false),
            Self::SdpaHifi4 => (Fidelity::HiFi4, false, false),
        };
        ComputeConfig { packer_l1_acc, ..ComputeConfig::new(fidelity, fp32_acc) }
    }
}
