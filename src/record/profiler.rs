//! The CSV of ttnn's profiler, as tt-perf-report reads it.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::{Keys, Kind, Operation, Report, Row, fields, spreadsheet};
use crate::hardware::{Format, Matmul, MatmulConfig, TILE};
use crate::ops::matmul;

/// Writes a line for each of the `rows` that has a time.
pub(crate) fn write(report: &Report, rows: &[&Row]) -> Result<String> {
    // The tool calls every duration "Device Time". Only the name reaches all of its tables.
    let mark = if report.device.is_silicon() { "" } else { " (predicted)" };
    let memory = report.flag("memory").unwrap_or("DRAM");
    let (mut lines, mut start_ns) = (Vec::new(), 0.0);
    for row in rows {
        let Some(us) = report.time_if_run(row) else { continue };
        let operation = row.keys.operation(report.device.grid);
        let (name, attributes, cores) = match &operation {
            Some(Operation::Matmul(case, _)) => {
                let resolved = Matmul { config: matmul::resolve(case), ..*case };
                let cores = matmul::refusal(case).is_none().then(|| matmul::cores_used(&resolved));
                ("MatmulDeviceOperation", attributes(&resolved.config), cores)
            }
            Some(Operation::Attention(..)) => ("SDPAOperation", "{}".into(), None),
            None if report.kind == Kind::DitBlock => ("DiTBlocks", "{}".into(), None),
            None if report.kind == Kind::Model => ("Model", "{}".into(), None),
            None => bail!("its case {} does not say what it ran", row.id),
        };
        let mut line = fields(json!({
            "OP CODE": format!("{name}{mark}"),
            "OP TYPE": "tt_dnn_device",
            "GLOBAL CALL COUNT": lines.len() + 1,
            "DEVICE ID": 0,
            "DEVICE ARCH": "blackhole",
            "AVAILABLE WORKER CORE COUNT": report.device.grid[0] * report.device.grid[1],
            "ATTRIBUTES": attributes,
            "MATH FIDELITY": row.keys.precision().map(|(_, compute)| compute.fidelity),
            "CORE COUNT": cores,
            // The tool sorts by this. It lays the cases end to end, and comes from no clock.
            "HOST START TS": start_ns as u64,
            "DEVICE KERNEL DURATION [ns]": (us * 1e3).round() as u64,
            "OP TO OP LATENCY [ns]": 0,
            "CASE ID": row.id,
            "TIME SOURCE": report.time_key(row),
        }));
        let tensors = operation.map(|operation| operation.tensors()).unwrap_or_default();
        line.extend(tensor_cells("INPUT_0", tensors.first(), memory));
        line.extend(tensor_cells("INPUT_1", tensors.get(1), memory));
        line.extend(tensor_cells("OUTPUT_0", tensors.last(), memory));
        lines.push(line.into());
        start_ns += us * 1e3;
    }
    ensure!(!lines.is_empty(), "no case in it has a time");
    spreadsheet::write(&[], lines)
}

fn tensor_cells(
    role: &str,
    tensor: Option<&(Format, [usize; 3])>,
    memory: &str,
) -> Map<String, Value> {
    let padded = |size: usize, step| format!("{}[{size}]", size.next_multiple_of(step));
    let cells = [
        ("W_PAD[LOGICAL]", tensor.map(|_| padded(1, 1))),
        ("Z_PAD[LOGICAL]", tensor.map(|&(_, [batch, ..])| padded(batch, 1))),
        ("Y_PAD[LOGICAL]", tensor.map(|&(_, [_, rows, _])| padded(rows, TILE))),
        ("X_PAD[LOGICAL]", tensor.map(|&(_, [.., cols])| padded(cols, TILE))),
        ("DATATYPE", tensor.map(|(dtype, _)| dtype.ttnn_name().to_uppercase())),
        ("MEMORY", Some(format!("DEV_0_{memory}_INTERLEAVED"))),
    ];
    cells.into_iter().map(|(column, cell)| (format!("{role}_{column}"), cell.into())).collect()
}

/// Writes the config as the profiler prints it, with semicolons for commas.
fn attributes(config: &MatmulConfig) -> String {
    let (class, depth, [height, width]) = match config {
        MatmulConfig::Auto | MatmulConfig::AutoOnGrid(_) => return "{}".into(),
        MatmulConfig::DramSharded { in0_block_w, .. } => {
            let class = "MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig";
            return format!("{{'program_config': '{class}(in0_block_w={in0_block_w};)'}}");
        }
        MatmulConfig::Reuse(blocks) => {
            ("MatmulMultiCoreReuseProgramConfig", blocks.in0_block_w, blocks.out_subblock)
        }
        MatmulConfig::Mcast2d { blocks, .. } => {
            ("MatmulMultiCoreReuseMultiCastProgramConfig", blocks.in0_block_w, blocks.out_subblock)
        }
        MatmulConfig::Mcast1d { blocks, .. } => (
            "MatmulMultiCoreReuseMultiCast1DProgramConfig",
            blocks.in0_block_w,
            blocks.out_subblock,
        ),
        MatmulConfig::Minimal(blocks) => ("MinimalMatmulConfig", blocks.k_block, blocks.subblock),
    };
    format!(
        "{{'program_config': '{class}(in0_block_w={depth};out_subblock_h={height};out_subblock_w={width};)'}}"
    )
}
