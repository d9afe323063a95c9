//! The CSV of ttnn's profiler, as tt-perf-report reads it: a line for each case that has a time.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::spreadsheet::Sheet;
use crate::hardware::{MatmulCase, ProgramConfig, TILE};
use crate::program;
use crate::report::provenance::{time_if_run, time_key};
use crate::report::views::row_parts::{Operation, precision};
use crate::report::{Kind, Report, Row};

const TENSORS: [&str; 3] = ["INPUT_0", "INPUT_1", "OUTPUT_0"];

pub fn render(report: &Report, rows: &[&Row]) -> Result<String> {
    let timed: Vec<_> =
        rows.iter().filter_map(|row| Some((row, time_if_run(report, row)?))).collect();
    ensure!(!timed.is_empty(), "no case in it has a time");
    // The tool calls every duration "Device Time". Only the name reaches all of its tables.
    let mark = if report.device.is_silicon() { "" } else { " (predicted)" };
    let memory = report.args.get("memory").and_then(Value::as_str).unwrap_or("DRAM");
    let grid_cores = report.device.grid[0] * report.device.grid[1];

    let mut sheet = Sheet::default();
    let mut start_ns = 0.0;
    for (count, (row, us)) in (1..).zip(timed) {
        let operation = Operation::of(report, row);
        let (name, attributes, cores) = match &operation {
            Some(Operation::Matmul(case, _)) => {
                let resolved = MatmulCase { config: program::resolve(case), ..*case };
                let cores =
                    program::refusal(case).is_none().then(|| program::cores_used(&resolved));
                ("MatmulDeviceOperation", attributes(&resolved.config), cores)
            }
            Some(Operation::Attention(..)) => ("SDPAOperation", "{}".into(), None),
            None if report.kind == Kind::DitBlock => ("DiTBlocks", "{}".into(), None),
            None => bail!("its case {} does not say what it ran", row.id),
        };
        sheet.start_line();
        let cells = json!({
            "OP CODE": format!("{name}{mark}"),
            "OP TYPE": "tt_dnn_device",
            "GLOBAL CALL COUNT": count,
            "DEVICE ID": 0,
            "DEVICE ARCH": "blackhole",
            "AVAILABLE WORKER CORE COUNT": grid_cores,
            "ATTRIBUTES": attributes,
            "MATH FIDELITY": precision(row).map(|(_, compute)| compute.fidelity),
            "CORE COUNT": cores,
            // The tool sorts by this; it is the cases laid end to end, not a clock.
            "HOST START TS": start_ns as u64,
            "DEVICE KERNEL DURATION [ns]": (us * 1e3).round() as u64,
            "OP TO OP LATENCY [ns]": 0,
            "CASE ID": row.id,
            "TIME SOURCE": time_key(report, row),
        });
        sheet.set("", &cells);
        start_ns += us * 1e3;

        let tensors = operation.map(|operation| operation.tensors()).unwrap_or_default();
        for (prefix, tensor) in
            TENSORS.iter().zip([tensors.first(), tensors.get(1), tensors.last()])
        {
            let mut set = |key: &str, cell: Option<String>| {
                sheet.set(&format!("{prefix}_{key}"), &cell.into())
            };
            let sizes = tensor.map(|&(_, [batch, rows, cols])| [1, batch, rows, cols]);
            for (axis, (name, step)) in
                [("W", 1), ("Z", 1), ("Y", TILE), ("X", TILE)].into_iter().enumerate()
            {
                let padded = |size: usize| format!("{}[{size}]", size.next_multiple_of(step));
                set(&format!("{name}_PAD[LOGICAL]"), sizes.map(|sizes| padded(sizes[axis])));
            }
            set("DATATYPE", tensor.map(|(dtype, _)| dtype.ttnn_name().to_uppercase()));
            set("MEMORY", Some(format!("DEV_0_{memory}_INTERLEAVED")));
        }
    }
    sheet.into_csv()
}

/// The config as the profiler prints it, with semicolons for commas.
fn attributes(config: &ProgramConfig) -> String {
    let (class, depth, [height, width]) = match config {
        ProgramConfig::Auto => return "{}".into(),
        ProgramConfig::Mcast2d { blocks, .. } => {
            ("MatmulMultiCoreReuseMultiCastProgramConfig", blocks.in0_block_w, blocks.out_subblock)
        }
        ProgramConfig::Mcast1d { blocks, .. } => (
            "MatmulMultiCoreReuseMultiCast1DProgramConfig",
            blocks.in0_block_w,
            blocks.out_subblock,
        ),
        ProgramConfig::Minimal(blocks) => ("MinimalMatmulConfig", blocks.k_block, blocks.subblock),
    };
    format!(
        "{{'program_config': '{class}(in0_block_w={depth};out_subblock_h={height};out_subblock_w={width};)'}}"
    )
}
