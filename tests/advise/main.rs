//! `advise`, and the other commands that take a profile or its report.

mod advice;
mod calls;
#[path = "../common/mod.rs"]
mod common;
mod others;
#[path = "../common/profile.rs"]
mod profile;
mod reading;

use common::Folder;
use profile::{AUTO, DRAM, L1, Line, csv, mcast2d};
use serde_json::Value;

/// Runs `advise` on the lines, and returns the folder with its report `r.json`, and what it printed.
#[track_caller]
fn advise(lines: &[Line], flags: &str) -> (Folder, String) {
    let folder = Folder::new();
    folder.write("ops.csv", csv(lines));
    let stdout = folder.emulate(&format!("advise ops.csv --out r.json {flags}")).exits(0).stdout;
    (folder, stdout)
}

#[track_caller]
fn only_row(line: Line, flags: &str) -> Value {
    advise(&[line], flags).0.rows("r.json").remove(0)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn slow_matmul(ns: u64) -> Line {
    Line::matmul([256, 512, 256], &mcast2d([2, 2], [4, 4]), ns)
}

/// Returns an operation that makes block shards of 2 by 8 tiles, and a matmul that takes them.
fn sharded_pair() -> [Line; 2] {
    const SHARDED: &str = "L1_BLOCK_SHARDED";
    let memory = "{'output_mem_config': 'MemoryConfig(memory_layout=TensorMemoryLayout::BLOCK_SHARDED;\
        buffer_type=BufferType::L1;shard_spec=ShardSpec(grid={[(x=0;y=0) - (x=3;y=3)]};\
        shape={64; 256};orientation=ShardOrientation::ROW_MAJOR))'}";
    let maker = Line::operation("InterleavedToShardedDeviceOperation", 4000);
    let matmul = Line::matmul([256, 1024, 512], &mcast2d([4, 4], [2, 4]), 45_000);
    [
        maker.with("ATTRIBUTES", memory).tensor("OUTPUT_0", [1, 256, 1024], SHARDED),
        matmul.placed("INPUT_0", SHARDED).placed("OUTPUT_0", SHARDED),
    ]
}

/// Returns one slow matmul of each kind that gets advice.
fn many_kinds() -> Vec<Line> {
    let silu = "fused_activation=UnaryWithParam(op_type=UnaryOpType::SILU)";
    let fused = slow_matmul(90_000).edit("fused_activation=std::nullopt", silu);
    let unfused = mcast2d([2, 2], [1, 1]).replace("fuse_batch=1", "fuse_batch=0");
    let minimal = Line::matmul([32, 1024, 1024], AUTO, 50_000);
    let fp32 = Line::matmul([128, 256, 96], &mcast2d([1, 1], [4, 3]), 30_000);
    let mut lines = vec![
        slow_matmul(40_000),
        fused.tensor("INPUT_2", [1, 1, 256], DRAM).placed("INPUT_0", L1).placed("OUTPUT_0", L1),
        Line::matmul([64; 3], &unfused, 35_000).tensor("INPUT_0", [12, 64, 64], DRAM).tensor(
            "INPUT_1",
            [12, 64, 64],
            L1,
        ),
        Line::matmul([50, 256, 64], AUTO, 60_000).tensor("INPUT_0", [6, 50, 256], DRAM),
        minimal.with("OP CODE", "MinimalMatmulOp").with("INPUT_1_DATATYPE", "BFLOAT8_B"),
        ["INPUT_0", "INPUT_1", "OUTPUT_0"]
            .iter()
            .fold(fp32, |line, role| line.with(&format!("{role}_DATATYPE"), "FLOAT32")),
    ];
    lines.extend(sharded_pair());
    lines
}
