//! One ttnn call, as the watcher saw it.

use anyhow::{Error, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::hardware::{ComputeConfig, DType, Grid, Memory, ShardSpec, Spec, TILE, tiles};
use crate::ops::Scalar;

#[derive(Debug, Clone, Deserialize)]
pub struct WatchedCall {
    pub name: String,
    /// These go by ttnn's names, with its defaults. A tensor is `{"tensor": place in inputs}`.
    pub arguments: Map<String, Value>,
    /// These are the arguments that differ from their defaults.
    pub stated: Vec<String>,
    pub inputs: Vec<DeviceTensor>,
    pub results: Vec<DeviceTensor>,
    /// For each result, this is the input whose buffer it lies in, as a view or in place.
    pub shares: Vec<Option<usize>>,
    pub launches: Vec<DeviceOperation>,
    /// Tensors hold this much of each core's L1 before the call, and after it.
    pub l1_taken: u64,
    pub l1_taken_after: u64,
    /// Tensors and buffers may take this much of it together.
    pub l1_size: u64,
    pub grid: Grid,
}

impl WatchedCall {
    /// What the tensors other than `own` leave of each core's L1.
    pub fn l1_room(&self, own: &[&Spec]) -> u64 {
        let own: u64 = own.iter().map(|spec| spec.l1_bytes(self.grid)).sum();
        self.l1_size.saturating_sub(self.l1_taken.saturating_sub(own))
    }

    /// The first kernel whose name holds `part`.
    pub fn launch(&self, part: &str) -> Option<&DeviceOperation> {
        self.launches.iter().find(|launch| launch.name.contains(part))
    }

    pub fn launched(&self, part: &str) -> bool {
        self.launch(part).is_some()
    }

    pub fn is_stated(&self, name: &str) -> bool {
        self.stated.iter().any(|stated| stated == name)
    }

    /// An argument that is a number.
    pub fn number(&self, name: &str) -> Option<f32> {
        Some(Scalar::deserialize(self.arguments.get(name)?).ok()?.0 as f32)
    }

    pub fn is_view(&self) -> bool {
        self.launches.is_empty() && self.shares.iter().all(Option::is_some)
    }
}

/// A kernel that ttnn launched, with its settings as ttnn prints them.
#[derive(Debug, Clone, Deserialize)]
pub struct DeviceOperation {
    pub name: String,
    pub attributes: String,
}

impl DeviceOperation {
    /// The value of the first `key=value` among its attributes.
    fn attribute(&self, key: &str) -> Option<&str> {
        let (_, rest) = self.attributes.split_once(&format!("{key}="))?;
        rest.split([',', ')']).next()
    }

    pub fn compute(&self) -> Option<ComputeConfig> {
        let is_on = |key| Some(self.attribute(key)? != "0");
        Some(ComputeConfig {
            fidelity: self.attribute("math_fidelity")?.parse().ok()?,
            fp32_acc: is_on("fp32_dest_acc_en")?,
            packer_l1_acc: is_on("packer_l1_acc")?,
            math_approx_mode: is_on("math_approx_mode")?,
        })
    }
}

/// A tensor as ttnn describes it, which may be in a format or a place that no `Spec` has.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct DeviceTensor {
    pub shape: Vec<usize>,
    pub padded_shape: Vec<usize>,
    pub dtype: String,
    pub row_major: bool,
    pub tile: [usize; 2],
    pub memory: DeviceMemory,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct DeviceMemory {
    pub placement: String,
    /// Its shape is in values here, and not in tiles.
    pub shard: Option<ShardSpec>,
}

impl DeviceTensor {
    pub fn values(&self) -> usize {
        self.shape.iter().product()
    }

    /// A single number counts as a row of one.
    pub fn held_shape(&self) -> Vec<usize> {
        if self.shape.is_empty() { vec![1] } else { self.shape.clone() }
    }

    pub fn dtype(&self) -> Result<DType> {
        self.dtype.parse().map_err(Error::msg)
    }

    pub fn spec(&self) -> Result<Spec> {
        let [height, width] = self.tile;
        ensure!(self.tile == [TILE; 2], "tiles of {height}x{width} are not modelled");
        let in_tiles = |shard: ShardSpec| ShardSpec { shape: shard.shape.map(tiles), ..shard };
        let memory = Memory {
            placement: self.memory.placement.parse().map_err(Error::msg)?,
            shard: self.memory.shard.map(in_tiles),
        };
        let spec = Spec::new(self.held_shape(), self.dtype()?).placed(memory);
        Ok(Spec { row_major: self.row_major, ..spec })
    }
}
