//! A report's winners as Python for ttnn.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::shared_entry::{self, Entry};
use crate::console;
use crate::groups::grouped;
use crate::hardware::{ComputeConfig, Grid, Matmul, MatmulConfig, Mcast};
use crate::ops::matmul;
use crate::record::{AnyKeys, Kind, Report, Row};

const TEMPLATE: &str = include_str!("ttnn.py.in");

/// Writes an importable module with an entry for each shape's winner.
pub(crate) fn render(report: &Report) -> Result<String> {
    ensure!(
        matches!(report.kind, Kind::Tune | Kind::PrefillMatmul),
        "a {} report has no matmul configs to export; use one from tune or prefill-matmul",
        report.kind
    );
    let with_case = |row| Ok((row, report.matmul(row)?));
    let winners: Vec<(&Row, Matmul)> =
        report.winners().into_iter().map(with_case).collect::<Result<_>>()?;
    ensure!(!winners.is_empty(), "the report has no `ok` case with a time, so no winner to export");
    let (mut entries, mut warnings) = (String::new(), warnings(report));
    for sharers in grouped(&winners, |&(_, case)| key(case)) {
        // A JSON string is a Python string too, so a user's name stays text.
        let names: Vec<String> =
            sharers.iter().map(|(row, _)| Value::from(row.shape.as_str()).to_string()).collect();
        match shared_entry::choose(report, &sharers)? {
            Some(chosen) => entries += &entry(report, &chosen, &names.join(", ")),
            None => warnings.push(format!(
                "{} has no entry, because no case passed for all of {}. Tune them together.",
                key(&sharers[0].1),
                names.join(", ")
            )),
        }
    }
    warnings.iter().for_each(|warning| console::note(format_args!("warning: {warning}")));
    ensure!(!entries.is_empty(), "no case suits all the layers that would share it");
    let comments: String = warnings.iter().map(|line| format!("    # Warning: {line}\n")).collect();
    Ok(TEMPLATE.replace("@ORIGIN@", origin(report)).replace("@ENTRIES@\n", &(comments + &entries)))
}

/// Writes the Python that builds one case's configs.
pub(crate) fn snippet(case: &Matmul) -> String {
    let (name, function) = match case.config {
        MatmulConfig::Minimal(_) => ("config", "ttnn.experimental.minimal_matmul"),
        _ if case.bias => ("program_config", "ttnn.linear"),
        _ => ("program_config", "ttnn.matmul"),
    };
    format!(
        "# For {function}, with ttnn.{} activations and ttnn.{} weights\n\
         {name} = {}\ncompute_kernel_config = {}",
        case.a_dtype.ttnn_name(),
        case.w_dtype.ttnn_name(),
        program_config(case, ""),
        compute_config(case.compute, "")
    )
}

fn origin(report: &Report) -> &'static str {
    if report.device.is_silicon() {
        "Times were measured on a card."
    } else {
        "Times are predicted by a model, not measured."
    }
}

fn warnings(report: &Report) -> Vec<String> {
    let winners = report.winners();
    let memory = report.flag("memory");
    let warnings = [
        (
            !report.device.computes(),
            "The mock device computes nothing, so no entry has an accuracy.",
        ),
        (
            winners.iter().any(|row| !row.accuracy.is_scored()),
            "Accuracy was not checked, so an entry may be inaccurate.",
        ),
        (
            winners
                .iter()
                .any(|row| matches!(&*row.keys, AnyKeys::Matmul(keys) if keys.zero_reference)),
            "A layer's reference was all zero, so its accuracy is unknown.",
        ),
        (
            memory == Some("L1"),
            "The run asked for tensors in L1, but this module keeps them in DRAM.",
        ),
        (report.rows.len() < report.run.sweep_cases, "The report held only part of its sweep."),
    ];
    warnings.iter().filter(|(applies, _)| *applies).map(|(_, line)| line.to_string()).collect()
}

fn key(case: &Matmul) -> String {
    let ([columns, rows], Matmul { m, k, n, .. }) = (case.device_grid, case);
    let (a, w) = (case.a_dtype.ttnn_name(), case.w_dtype.ttnn_name());
    format!("({m}, {k}, {n}, ttnn.{a}, ttnn.{w}, ({columns}, {rows}))")
}

fn entry(report: &Report, Entry { row, case, worst_rel_l2 }: &Entry, names: &str) -> String {
    let time = if report.device.is_silicon() { "measured_us" } else { "predicted_us" };
    let number = |value: Option<f64>| value.map_or("None".into(), |value| format!("{value:?}"));
    let indent = "        ";
    let fields = [
        ("names", format!("[{names}]")),
        ("family", format!("\"{}\"", matmul::resolve(case).family())),
        ("program_config", program_config(case, indent)),
        ("compute_kernel_config", compute_config(case.compute, indent)),
        ("dtype", format!("ttnn.{}", case.out_dtype.ttnn_name())),
        ("bias", boolean(case.bias)),
        (time, number(report.time_us(row))),
        ("rel_l2", number(*worst_rel_l2)),
    ];
    let lines: String =
        fields.iter().map(|(name, value)| format!("{indent}\"{name}\": {value},\n")).collect();
    format!("    {}: {{\n{lines}    }},\n", key(case))
}

fn boolean(value: bool) -> String {
    if value { "True" } else { "False" }.into()
}

fn call(class: &str, arguments: &[(&str, String)], indent: &str) -> String {
    let lines: String =
        arguments.iter().map(|(name, value)| format!("{indent}    {name}={value},\n")).collect();
    format!("ttnn.{class}(\n{lines}{indent})")
}

/// Every field is given, since ttnn's defaults depend on the other arguments.
fn compute_config(compute: ComputeConfig, indent: &str) -> String {
    let arguments = [
        ("math_fidelity", format!("ttnn.MathFidelity.{}", compute.fidelity)),
        ("math_approx_mode", boolean(false)),
        ("fp32_dest_acc_en", boolean(compute.fp32_acc)),
        ("packer_l1_acc", boolean(compute.packer_l1_acc)),
    ];
    // ttnn uses this class for Blackhole too.
    call("WormholeComputeKernelConfig", &arguments, indent)
}

/// `auto` is spelt out, so that a later ttnn cannot choose otherwise.
fn program_config(case: &Matmul, indent: &str) -> String {
    let grid = |[columns, rows]: Grid| {
        ("compute_with_storage_grid_size", format!("ttnn.CoreCoord({columns}, {rows})"))
    };
    let size = |name, tiles: usize| (name, tiles.to_string());
    let mcast = |class, blocks: Mcast, direction, chosen| {
        let arguments = [
            grid(blocks.grid),
            size("in0_block_w", blocks.in0_block_w),
            size("out_subblock_h", blocks.out_subblock[0]),
            size("out_subblock_w", blocks.out_subblock[1]),
            size("out_block_h", blocks.out_block()[0]),
            size("out_block_w", blocks.out_block()[1]),
            size("per_core_M", blocks.per_core_m),
            size("per_core_N", blocks.per_core_n),
            (direction, boolean(chosen)),
            ("fuse_batch", boolean(case.batch == 1)),
            ("fused_activation", "None".into()),
        ];
        call(class, &arguments, indent)
    };
    match matmul::resolve(case) {
        MatmulConfig::Auto => "None".into(),
        MatmulConfig::Mcast2d { blocks, transpose_mcast } => mcast(
            "MatmulMultiCoreReuseMultiCastProgramConfig",
            blocks,
            "transpose_mcast",
            transpose_mcast,
        ),
        MatmulConfig::Mcast1d { blocks, mcast_in0 } => {
            mcast("MatmulMultiCoreReuseMultiCast1DProgramConfig", blocks, "mcast_in0", mcast_in0)
        }
        MatmulConfig::Minimal(blocks) => {
            let arguments = [
                size("M_block_size", blocks.m_block),
                size("K_block_size", blocks.k_block),
                size("N_block_size", blocks.n_block),
                size("subblock_h", blocks.subblock[0]),
                size("subblock_w", blocks.subblock[1]),
                grid(blocks.grid.unwrap_or(case.device_grid)),
            ];
            call("MinimalMatmulConfig", &arguments, indent)
        }
    }
}
