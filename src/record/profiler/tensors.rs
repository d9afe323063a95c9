//! The columns that describe one input or output of an operation.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value};

use super::ATTRIBUTES;
use super::attributes::Attributes;
use super::sheet::{Sheet, parse_number};
use crate::hardware::{
    DType, MAX_DIMENSION, MAX_GRID_SIDE, P150_GRID, Placement, ShardSpec, Spec, TILE, tiles,
};

pub(super) const ACTIVATIONS: &str = "INPUT_0";
pub(super) const WEIGHTS: &str = "INPUT_1";
pub(super) const BIAS: &str = "INPUT_2";
pub(super) const AFTER_BIAS: &str = "INPUT_3";
pub(super) const OUTPUT: &str = "OUTPUT_0";

const SIZES: [&str; 4] = ["W_PAD[LOGICAL]", "Z_PAD[LOGICAL]", "Y_PAD[LOGICAL]", "X_PAD[LOGICAL]"];

fn required<'a>(sheet: &'a Sheet, role: &str, key: &str) -> Result<Cow<'a, str>> {
    sheet.of_tensor(role, key).with_context(|| format!("`{role}_{key}` is empty"))
}

/// Returns the keys without which a tensor is unknown.
fn keys() -> impl Iterator<Item = &'static str> {
    SIZES.into_iter().chain(["DATATYPE", "MEMORY"])
}

pub(super) fn columns(role: &str) -> impl Iterator<Item = String> {
    keys().map(move |key| format!("{role}_{key}"))
}

pub(super) fn is_listed(sheet: &Sheet, role: &str) -> bool {
    keys().any(|key| sheet.of_tensor(role, key).is_some())
}

/// Returns the logical sizes: `32[19]` is 19, padded to 32.
pub(super) fn shape(sheet: &Sheet, role: &str) -> Result<[usize; 4]> {
    let mut shape = [0; 4];
    for (size, key) in shape.iter_mut().zip(SIZES) {
        let cell = required(sheet, role, key)?;
        let logical = cell.rsplit('[').next().unwrap_or_default().trim_end_matches(']');
        *size = parse_number(logical, b';').unwrap_or_default() as usize;
        ensure!((1..=MAX_DIMENSION).contains(size), "`{role}_{key}` is {cell}");
    }
    Ok(shape)
}

pub(super) fn has_logical_sizes(sheet: &Sheet, role: &str) -> bool {
    sheet.of_tensor(role, SIZES[2]).is_some_and(|cell| cell.contains('['))
}

pub(super) fn format(name: &str) -> Result<DType> {
    let format = name.parse().ok().filter(|format: &DType| !format.is_integer());
    format.with_context(|| format!("a tensor is {name}"))
}

/// Reads a cell such as `DEV_1_L1_HEIGHT_SHARDED`.
pub(super) fn placement(cell: &str) -> Result<Placement> {
    let name = cell.to_uppercase();
    let name = name.trim_start_matches("DEV_").trim_start_matches(|c: char| c.is_ascii_digit());
    let name = name.trim_start_matches('_').trim_end_matches("_INTERLEAVED");
    name.parse().map_err(|_| anyhow!("a tensor lies in {name}"))
}

/// Reads an operand of a matmul.
pub(super) fn read(sheet: &Sheet, role: &str) -> Result<Spec> {
    let spec = read_any(sheet, role)?;
    ensure!(!spec.row_major, "an operand is row-major");
    ensure!(!spec.format.is_integer(), "a tensor is {}", spec.format.ttnn_name().to_uppercase());
    Ok(spec)
}

fn read_any(sheet: &Sheet, role: &str) -> Result<Spec> {
    let cell = |key| required(sheet, role, key);
    let row_major = cell("LAYOUT").is_ok_and(|layout| !layout.eq_ignore_ascii_case("TILE"));
    let (shape, name) = (shape(sheet, role)?, cell("DATATYPE")?);
    let format = name.parse().ok().with_context(|| format!("a tensor is {name}"))?;
    Ok(Spec { row_major, ..Spec::new(shape, format).placed(placement(&cell("MEMORY")?)?) })
}

/// Reads the line's tensors on one `side`, `INPUT` or `OUTPUT`. Shards that the profile does not give
/// are spread evenly over the call's `cores`.
pub(super) fn all(
    sheet: &Sheet,
    side: &str,
    known: &KnownShards,
    cores: usize,
) -> Vec<Result<Spec>> {
    let roles = (0..).map(|place| format!("{side}_{place}"));
    let read = |role: String| {
        let mut spec = read_any(sheet, &role)?;
        Spec::check_shape(&spec.shape)?;
        if spec.memory.placement.is_sharded() {
            let stated =
                if side == "INPUT" { known.of(sheet, &role) } else { stated_shards(sheet) };
            spec.memory.shard = stated.or_else(|| Some(even_shards(&spec, cores)));
        }
        Ok(spec)
    };
    roles.take_while(|role| sheet.of_tensor(role, "MEMORY").is_some()).map(read).collect()
}

fn even_shards(spec: &Spec, cores: usize) -> ShardSpec {
    let rows = (1..=P150_GRID[1]).rev().find(|&rows| cores.is_multiple_of(rows)).unwrap_or(1);
    let (grid, width) = ([cores / rows, rows], tiles(spec.cols()));
    let parts = match spec.memory.placement {
        Placement::L1HeightSharded => [cores, 1],
        Placement::L1BlockSharded => [grid[1], grid[0]],
        _ => [1, cores],
    };
    let shape = [(spec.tiles() / width).div_ceil(parts[0]), width.div_ceil(parts[1])];
    ShardSpec { grid, shape, col_major: false }
}

/// Only the operation that makes a tensor states its shards. A profile gives tensors no ids, so this
/// holds the latest for each shape and memory.
#[derive(Default)]
pub(super) struct KnownShards(HashMap<([usize; 4], String), Option<ShardSpec>>);

impl KnownShards {
    pub fn of(&self, sheet: &Sheet, role: &str) -> Option<ShardSpec> {
        *self.0.get(&sharded_kind(sheet, role)?)?
    }

    /// A matmul may replace the shards that it is asked for, so its output's count as unknown.
    pub fn remember(&mut self, sheet: &Sheet, is_matmul: bool) {
        if let Some(kind) = sharded_kind(sheet, OUTPUT) {
            self.0.insert(kind, if is_matmul { None } else { stated_shards(sheet) });
        }
    }
}

fn sharded_kind(sheet: &Sheet, role: &str) -> Option<([usize; 4], String)> {
    let memory = sheet.of_tensor(role, "MEMORY").filter(|cell| cell.ends_with("SHARDED"))?;
    Some((shape(sheet, role).ok()?, memory.into_owned()))
}

fn stated_shards(sheet: &Sheet) -> Option<ShardSpec> {
    let text = sheet.text(ATTRIBUTES)?;
    let attributes = Attributes::parse(&text);
    let keys = ["output_mem_config", "output_memory_config", "memory_config"];
    keys.iter().find_map(|key| shards(&attributes.nested(key)?))
}

/// Reads the shards of a memory config, if they are whole tiles on a grid that starts at the origin.
fn shards(memory: &Attributes) -> Option<ShardSpec> {
    let spec = memory.nested("shard_spec")?;
    let (corners, shape) = (spec.numbers("grid"), spec.pair("shape")?);
    let side = |axis| {
        corners
            .iter()
            .skip(axis)
            .step_by(2)
            .max()
            .filter(|&&last| last < MAX_GRID_SIDE)
            .map(|last| last + 1)
    };
    let is_plain = corners.starts_with(&[0, 0])
        && shape.iter().all(|&side| side % TILE == 0 && (1..=MAX_DIMENSION).contains(&side));
    is_plain.then_some(ShardSpec {
        grid: [side(0)?, side(1)?],
        shape: shape.map(|side| side / TILE),
        col_major: spec.name("orientation") == Some("COL_MAJOR"),
    })
}

pub(super) fn cells(role: &str, tensor: Option<&Spec>) -> Map<String, Value> {
    let cells = tensor.map(|spec| {
        let padded = |size: usize, step| format!("{}[{size}]", size.next_multiple_of(step));
        let ([batch, rows, cols], placement) = (spec.matrices(), spec.memory.placement);
        let layout = if placement.is_sharded() { "" } else { "_INTERLEAVED" };
        [
            padded(1, 1),
            padded(batch, 1),
            padded(rows, TILE),
            padded(cols, TILE),
            spec.format.ttnn_name().to_uppercase(),
            format!("DEV_0_{}{layout}", placement.name().to_uppercase()),
            "TILE".into(),
        ]
    });
    let mut cells = cells.unwrap_or_default();
    // tt-perf-report fails on an operation that names no memory.
    if tensor.is_none() && role != BIAS {
        cells[5] = "DEV_0_DRAM_INTERLEAVED".into();
    }
    columns(role).chain([format!("{role}_LAYOUT")]).zip(cells.map(Value::from)).collect()
}
