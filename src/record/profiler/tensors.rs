//! The columns that describe one input or output of an operation.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value};

use super::attributes::Attributes;
use super::sheet::{SIZE_SUFFIX, Sheet, parse_number};
use crate::hardware::{DType, MAX_DIMENSION, Placement, ShardSpec, Spec, TILE};

pub(super) const ACTIVATIONS: &str = "INPUT_0";
pub(super) const WEIGHTS: &str = "INPUT_1";
pub(super) const BIAS: &str = "INPUT_2";
pub(super) const AFTER_BIAS: &str = "INPUT_3";
pub(super) const OUTPUT: &str = "OUTPUT_0";

fn size_columns(role: &str) -> [String; 4] {
    ["W", "Z", "Y", "X"].map(|axis| format!("{role}_{axis}{SIZE_SUFFIX}"))
}

/// Returns the columns without which a tensor is unknown.
pub(super) fn columns(role: &str) -> impl Iterator<Item = String> {
    size_columns(role).into_iter().chain(["DATATYPE", "MEMORY"].map(|key| format!("{role}_{key}")))
}

/// Returns the logical sizes: `32[19]` is 19, padded to 32.
pub(super) fn shape(sheet: &Sheet, role: &str) -> Result<[usize; 4]> {
    let mut shape = [0; 4];
    for (size, column) in shape.iter_mut().zip(size_columns(role)) {
        let cell = sheet.text(&column).with_context(|| format!("`{column}` is empty"))?;
        let logical = cell.rsplit('[').next().unwrap_or_default().trim_end_matches(']');
        *size = parse_number(logical, b';').unwrap_or_default() as usize;
        ensure!((1..=MAX_DIMENSION).contains(size), "`{column}` is {cell}");
    }
    Ok(shape)
}

pub(super) fn has_logical_sizes(sheet: &Sheet, role: &str) -> bool {
    sheet.text(&size_columns(role)[2]).is_some_and(|cell| cell.contains('['))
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

pub(super) fn read(sheet: &Sheet, role: &str) -> Result<Spec> {
    let cell = |key: &str| {
        let column = format!("{role}_{key}");
        sheet.text(&column).with_context(|| format!("`{column}` is empty"))
    };
    let is_tiled = cell("LAYOUT").ok().is_none_or(|layout| layout.eq_ignore_ascii_case("TILE"));
    ensure!(is_tiled, "an operand is row-major");
    let spec = Spec::new(shape(sheet, role)?, format(&cell("DATATYPE")?)?);
    Ok(spec.placed(placement(&cell("MEMORY")?)?))
}

/// Reads the shards of a memory config, if they are whole tiles on a grid that starts at the origin.
pub(super) fn shards(memory: &Attributes) -> Option<ShardSpec> {
    let spec = memory.nested("shard_spec")?;
    let (corners, shape) = (spec.numbers("grid"), spec.pair("shape")?);
    let side = |axis| corners.iter().skip(axis).step_by(2).max().map(|last| last.saturating_add(1));
    let is_plain = corners.starts_with(&[0, 0]) && shape.iter().all(|side| side % TILE == 0);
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
