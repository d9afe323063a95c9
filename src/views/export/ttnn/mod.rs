//! A report's winners as a Python module for ttnn.

mod python;
mod shapes;

use anyhow::{Result, bail, ensure};
use serde_json::json;

pub use self::python::snippet;
use self::python::{Arguments, boolean};
use crate::groups::grouped;
use crate::hardware::{Matmul, MatmulFamily};
use crate::ops::Op;
use crate::record::{AnyKeys, Keys, Kind, Report, Row, Suggestion, calls_of};

const TEMPLATE: &str = include_str!("module.py.in");

/// One matmul of the module, and the layers that use it.
struct Entry {
    names: Vec<String>,
    case: Matmul,
    us: Option<f64>,
    /// This is the worst error among its layers, or that of the whole model.
    rel_l2: Option<f64>,
}

impl Entry {
    /// The entries for a model's named matmuls, of which those that are alike share one.
    fn of_layers(layers: Vec<(String, Matmul)>, rel_l2: Option<f64>) -> Vec<Self> {
        let entry = |alike: Vec<(String, Matmul)>| {
            let case = alike[0].1;
            Self {
                names: alike.into_iter().map(|(name, _)| name).collect(),
                case,
                us: None,
                rel_l2,
            }
        };
        grouped(layers, |&(_, case)| case).into_iter().map(entry).collect()
    }
}

/// Writes an importable module.
pub fn render(report: &Report) -> Result<String> {
    let (winners, mut warnings) = (report.winners(), warnings(report));
    let entries = match report.kind {
        Kind::BatchedGemm | Kind::Attention | Kind::Op | Kind::Run => bail!(
            "a {} report has no matmul configs to export; use one from tune, advise, prefill-matmul, dit-block or model",
            report.kind
        ),
        Kind::Advise => suggestions(report),
        _ if winners.is_empty() => {
            bail!("the report has no `ok` case with a time, so no winner to export")
        }
        Kind::Tune | Kind::PrefillMatmul => shapes::entries(report, &winners, &mut warnings)?,
        Kind::DitBlock | Kind::Model => {
            let matmuls =
                calls_of(report, winners[0])?.into_iter().filter_map(|call| match call.op {
                    Op::Matmul(case) => Some((call.site, case)),
                    _ => None,
                });
            Entry::of_layers(matmuls.collect(), winners[0].accuracy.rel_l2)
        }
    };
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    ensure!(
        !entries.is_empty() || report.kind == Kind::Advise,
        "no case suits all the layers that would share it"
    );

    let mut first: String =
        warnings.iter().map(|line| format!("    # Warning: {line}\n")).collect();
    let mut more = String::new();
    for rivals in grouped(&entries, |entry| key(&entry.case)) {
        let key = key(&rivals[0].case);
        first += &format!("    {key}: {},\n", dictionary(report, rivals[0]));
        more.extend(
            rivals[1..]
                .iter()
                .map(|entry| format!("    ({key}, {}),\n", dictionary(report, entry))),
        );
    }
    let origin = match report.device.is_silicon() {
        true => "Times were measured on a card.",
        false => "Times are predicted by a model, not measured.",
    };
    // The template is cut before it is filled, so that a layer's name is never taken for a slot.
    let template = TEMPLATE.replace("@ORIGIN@", origin);
    let (head, rest) = template.split_once("@ENTRIES@\n").unwrap_or_default();
    let (middle, tail) = rest.split_once("@MORE_ENTRIES@\n").unwrap_or_default();
    Ok([head, &first, middle, &more, tail].concat())
}

fn suggestions(report: &Report) -> Vec<Entry> {
    let entry = |row: &Row| {
        let Suggestion { case, ref times, rel_l2, .. } = *row.keys.suggestion()?;
        let us = times.ranking_us(report.device.is_silicon());
        Some(Entry { names: vec![row.id.clone()], case, us, rel_l2 })
    };
    report.rows.iter().filter_map(entry).collect()
}

fn warnings(report: &Report) -> Vec<String> {
    if report.kind == Kind::Advise {
        let is_empty = suggestions(report).is_empty();
        let empty =
            is_empty.then(|| "The report has no suggestion, so the module is empty.".into());
        return empty.into_iter().chain(report.notes.clone()).chain(report.shortfall()).collect();
    }
    let winners = report.winners();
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
        (report.rows.len() < report.run.sweep_cases, "The report held only part of its sweep."),
    ];
    warnings.iter().filter(|(applies, _)| *applies).map(|(_, line)| line.to_string()).collect()
}

fn key(case: &Matmul) -> String {
    let ([columns, rows], Matmul { m, k, n, .. }) = (case.device_grid, case);
    let (a, w) = (case.a_dtype.ttnn_name(), case.w_dtype.ttnn_name());
    format!("({m}, {k}, {n}, ttnn.{a}, ttnn.{w}, ({columns}, {rows}))")
}

fn dictionary(report: &Report, Entry { names, case, us, rel_l2 }: &Entry) -> String {
    let indent = "        ";
    let time = if report.device.is_silicon() { "measured_us" } else { "predicted_us" };
    let number = |value: &Option<f64>| value.map_or("None".into(), |value| format!("{value:?}"));
    let arguments = Arguments::of(case, indent);
    let (family, [a_memory, w_memory, out_memory]) =
        (arguments.config.family(), arguments.memory_configs);
    let stacks = [MatmulFamily::Mcast2d, MatmulFamily::Mcast1d, MatmulFamily::Minimal]
        .contains(&family)
        && case.w_batch() == 1
        && arguments.config.fuses_batch(1);
    // A JSON string is a Python string too, so a user's name stays text.
    let names: Vec<String> = names.iter().map(|name| json!(name).to_string()).collect();
    let fields = [
        ("names", format!("[{}]", names.join(", "))),
        ("family", format!("\"{family}\"")),
        ("program_config", arguments.program_config),
        ("compute_kernel_config", arguments.compute_kernel_config),
        ("core_grid", arguments.core_grid),
        ("dtype", format!("ttnn.{}", case.out_dtype.ttnn_name())),
        ("a_memory_config", a_memory),
        ("w_memory_config", w_memory),
        ("memory_config", out_memory),
        ("bias", boolean(case.bias)),
        (
            "fused_activation",
            case.fused_activation.map_or("None".into(), |name| format!("\"{name}\"")),
        ),
        ("activation", arguments.activation),
        ("batch", format!("({}, {})", case.a_batch(), case.w_batch())),
        ("fuse_batch", boolean(stacks)),
        (time, number(us)),
        ("rel_l2", number(rel_l2)),
    ];
    let lines: String =
        fields.iter().map(|(name, value)| format!("{indent}\"{name}\": {value},\n")).collect();
    format!("{{\n{lines}    }}")
}
