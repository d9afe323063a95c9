//! One matmul with everything that decides its legality, result and time.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Activation, ComputeConfig, DType, Grid, MAX_DIMENSION, MAX_GRID_SIDE, MatmulConfig,
    P150_DRAM_GRID, P150_GRID, Placement, ShardSpec, tiles,
};
use crate::{named_enum, names};

named_enum! {
    /// The operand that a whole batch shares.
    pub enum Broadcast as "operand" {
        Activations = "a",
        Weights = "w",
    }
}

/// Where a matmul's activations, weights and output lie.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[derive(schemars::JsonSchema)]
pub struct Placements {
    pub a: Placement,
    pub w: Placement,
    pub out: Placement,
}

impl Placements {
    pub fn all(self) -> [Placement; 3] {
        [self.a, self.w, self.out]
    }

    pub fn any_sharded(self) -> bool {
        self.all().into_iter().any(Placement::is_sharded)
    }
}

/// `batch` products of `[M, K]` by `[K, N]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Matmul {
    #[serde(rename = "M")]
    pub m: usize,
    #[serde(rename = "K")]
    pub k: usize,
    #[serde(rename = "N")]
    pub n: usize,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub batch: usize,
    /// The whole batch shares one matrix of this operand. Otherwise each product has its own two.
    #[serde(default, skip_serializing_if = "is_default")]
    pub broadcast: Option<Broadcast>,
    #[serde(default)]
    pub a_dtype: DType,
    pub w_dtype: DType,
    #[serde(default)]
    pub out_dtype: DType,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(default)]
    pub bias: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fused_activation: Option<Activation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Placements,
    /// Sharded activations without this take the shards that suit the config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub a_shard: Option<ShardSpec>,
    /// Sharded weights without this are cut along N into one shard for each DRAM bank.
    #[serde(default, skip_serializing_if = "is_default")]
    pub w_shard: Option<ShardSpec>,
    /// Other tensors hold this many bytes of each core's L1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub l1_taken: u64,
    #[serde(default = "p150_grid")]
    pub device_grid: Grid,
    /// The card's own count holds where this is absent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dram_banks: Option<usize>,
    pub config: MatmulConfig,
}

fn one() -> usize {
    1
}

fn is_one(count: &usize) -> bool {
    *count == 1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn p150_grid() -> Grid {
    P150_GRID
}

impl Matmul {
    /// A bf16 product in a p150a's DRAM with ttnn's own config; change the rest by struct update.
    pub fn new([m, k, n]: [usize; 3], w_dtype: DType, compute: ComputeConfig) -> Self {
        Self {
            m,
            k,
            n,
            batch: 1,
            broadcast: None,
            a_dtype: DType::Bf16,
            w_dtype,
            out_dtype: DType::Bf16,
            compute,
            bias: false,
            fused_activation: None,
            memory: Placements::default(),
            a_shard: None,
            w_shard: None,
            l1_taken: 0,
            device_grid: P150_GRID,
            dram_banks: None,
            config: MatmulConfig::Auto,
        }
    }

    /// Reads a case or a report row. `family` and `fused_activation` may stand inside `config` or
    /// beside it.
    pub fn from_json(json: &Value) -> Result<Self> {
        let Some(mut fields) = json.as_object().cloned() else {
            bail!("a case must be a JSON object")
        };
        if let Some(family) = fields.remove("family") {
            let config = fields.entry("config").or_insert_with(|| Map::new().into());
            if let Some(config) = config.as_object_mut() {
                merge(config, "family", family)?;
            }
        }
        let config = fields.get_mut("config").and_then(Value::as_object_mut);
        let activation = config.and_then(|config| config.remove("fused_activation"));
        if let Some(activation) = activation.filter(|name| !name.is_null()) {
            merge(&mut fields, "fused_activation", activation)?;
        }
        let case: Self = serde_path_to_error::deserialize(Value::Object(fields))?;
        case.check_limits()?;
        Ok(case)
    }

    pub fn check_limits(&self) -> Result<()> {
        for (name, size) in [("M", self.m), ("K", self.k), ("N", self.n), ("batch", self.batch)] {
            ensure!(
                (1..=MAX_DIMENSION).contains(&size),
                "{name} is {size}; it must be from 1 to {MAX_DIMENSION}"
            );
        }
        let dtypes = [self.a_dtype, self.w_dtype, self.out_dtype];
        ensure!(!dtypes.iter().any(|dtype| dtype.is_integer()), "a matmul takes no integers");
        check_sides("the device grid", self.device_grid, MAX_GRID_SIDE)?;
        ensure!(
            (1..=MAX_GRID_SIDE).contains(&self.banks()),
            "dram_banks is {}; it must be from 1 to {MAX_GRID_SIDE}",
            self.banks()
        );
        let shards = [("a", self.memory.a, self.a_shard), ("w", self.memory.w, self.w_shard)];
        for (role, placement, shard) in shards {
            let Some(shard) = shard else { continue };
            ensure!(
                placement.is_sharded(),
                "`{role}_shard` is given, but `memory.{role}` is {placement}, which has no shards"
            );
            check_sides(&format!("the grid of {role}_shard"), shard.grid, MAX_GRID_SIDE)?;
            check_sides(&format!("the shape of {role}_shard"), shard.shape, MAX_DIMENSION)?;
        }
        Ok(())
    }

    /// M, K and N in tiles, rounded up.
    pub fn tiles(&self) -> [usize; 3] {
        [self.m, self.k, self.n].map(tiles)
    }

    /// How many weight matrices there are.
    pub fn w_batch(&self) -> usize {
        if self.broadcast == Some(Broadcast::Weights) { 1 } else { self.batch }
    }

    /// How many matrices of activations there are.
    pub fn a_batch(&self) -> usize {
        if self.broadcast == Some(Broadcast::Activations) { 1 } else { self.batch }
    }

    /// How many DRAM banks the device has.
    pub fn banks(&self) -> usize {
        self.dram_banks.unwrap_or(P150_DRAM_GRID[0])
    }

    pub fn flop(&self) -> f64 {
        2.0 * self.batch as f64 * self.m as f64 * self.k as f64 * self.n as f64
    }

    /// The weights' bytes on the device, padding and shared exponents included.
    pub fn weight_bytes(&self) -> f64 {
        self.w_batch() as f64 * (tiles(self.k) * tiles(self.n) * self.w_dtype.tile_bytes()) as f64
    }
}

/// Puts `value` under `key`, where another name must not stand already.
fn merge(fields: &mut Map<String, Value>, key: &str, value: Value) -> Result<()> {
    let present = fields.entry(key).or_insert(Value::Null);
    if present.is_null() {
        *present = value;
    } else if let Some((present, value)) = present.as_str().zip(value.as_str()) {
        ensure!(
            names::same(present, value),
            "`{key}` is given beside `config` and inside it, as both {value:?} and {present:?}"
        );
    }
    Ok(())
}

fn check_sides(what: &str, sides: [usize; 2], most: usize) -> Result<()> {
    ensure!(
        sides.iter().all(|side| (1..=most).contains(side)),
        "{what} is {}x{}; each side must be from 1 to {most}",
        sides[0],
        sides[1]
    );
    Ok(())
}
