//! The module for a report: its winners, or one variant of a network.

use anyhow::{Result, bail, ensure};

use super::entry::{MatmulEntry, key};
use super::{shapes, stages};
use crate::groups::grouped;
use crate::names;
use crate::record::{
    AnyKeys, CallFix, ChangedCall, Kind, NamedCalls, Report, Results, Row, Status, calls_of,
};
use crate::views::template::filled;

const MATMULS: &str = include_str!("matmuls.py.in");

/// Writes an importable module.
pub fn render(report: &Report, variant: Option<&str>) -> Result<String> {
    let winners = match variant {
        Some(name) => vec![passing_variant(report, name)?],
        None => report.winners(),
    };
    let (mut warnings, mut network) = (warnings(report, &winners), String::new());
    let entries = match report.kind {
        Kind::BatchedGemm | Kind::Attention | Kind::Op | Kind::Run => bail!(
            "a {} report has no matmul configs to export; use one from tune, advise, prefill-matmul, dit-block or model",
            report.kind
        ),
        Kind::Advise => {
            let entries = MatmulEntry::of_suggestions(report);
            let empty = "The report has no suggestion for a matmul, so the module has no entry.";
            if let Results::Advise(results) = &*report.results {
                network = results.fixes.iter().map(commented).collect();
            }
            warnings = Vec::from_iter(entries.is_empty().then(|| empty.into()));
            warnings.extend(report.notes.iter().cloned().chain(report.shortfall()));
            entries
        }
        _ if winners.is_empty() => {
            bail!("the report has no `ok` case with a time, so no winner to export")
        }
        Kind::Tune | Kind::PrefillMatmul => shapes::entries(report, &winners, &mut warnings)?,
        Kind::DitBlock | Kind::Model => {
            let calls = calls_of(report, winners[0])?;
            if calls.iter().all(|call| call.stage.is_empty()) {
                warnings
                    .push("The report holds only its matmuls. Run it again for every call.".into());
            } else {
                network = stages::render(&calls, winners[0].variant_name(), report.device.grid)?;
            }
            MatmulEntry::of_calls(&calls, winners[0].accuracy.rel_l2)
        }
    };
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    ensure!(
        !entries.is_empty() || report.kind == Kind::Advise,
        "no case suits all the layers that would share it"
    );

    let (time, origin) = match report.device.is_silicon() {
        true => ("measured_us", "Times were measured on a card."),
        false => ("predicted_us", "Times are predicted by a model, not measured."),
    };
    let comment =
        |line: &String| format!("    # Warning: {}\n", line.replace(char::is_control, " "));
    let mut first: String = warnings.iter().map(comment).collect();
    let mut more = String::new();
    for rivals in grouped(&entries, |entry| key(&entry.case)) {
        let key = key(&rivals[0].case);
        first += &format!("    {key}: {},\n", rivals[0].dictionary(time));
        more.extend(
            rivals[1..].iter().map(|entry| format!("    ({key}, {}),\n", entry.dictionary(time))),
        );
    }
    let slots = [("@ORIGIN@", origin), ("@ENTRIES@\n", &first), ("@MORE_ENTRIES@\n", &more)];
    Ok(filled(MATMULS, &slots) + &network)
}

/// A fix that is no matmul's config changes the user's own lines, so it is a comment to copy from.
fn commented(fix: &CallFix) -> String {
    let named = |call: &ChangedCall| {
        let NamedCalls { operation, tensors, profile_lines, place } = &call.named;
        let at = place.as_ref().map(|place| format!("{}:{}", place.file, place.line));
        format!(
            "For {operation} {tensors}, at {}",
            at.unwrap_or(format!("the profile's lines {profile_lines:?}"))
        )
    };
    let remarks = [
        Some(format!("Fix: {}.", fix.action)),
        fix.changes_bits.then(|| "The bits may change.".into()),
        fix.condition.as_ref().map(|condition| format!("Only if {condition}.")),
        fix.extrapolated.as_ref().map(|why| format!("The saving is extrapolated: {why}.")),
    ];
    let python = fix.python.iter().flat_map(|own| own.lines()).map(|line| format!("    {line}"));
    let lines = fix.changed.iter().map(named).chain(remarks.into_iter().flatten()).chain(python);
    lines.fold("\n".into(), |all, line| format!("{all}# {}\n", line.replace(char::is_control, " ")))
}

fn passing_variant<'a>(report: &'a Report, name: &str) -> Result<&'a Row> {
    let kind = report.kind;
    ensure!(kind.has_variants(), "a {kind} report has no variants for --variant");
    let exact = report.rows.iter().find(|row| row.variant_name() == name);
    let problem = match exact
        .or_else(|| report.rows.iter().find(|row| names::same(row.variant_name(), name)))
    {
        Some(row) if row.status == Status::Ok => return Ok(row),
        Some(row) => format!("its variant {name:?} is {}", row.status),
        None => format!("it has no variant {name:?}"),
    };
    let passing = report.rows.iter().filter(|row| row.status == Status::Ok).map(Row::variant_name);
    bail!("{problem}; these passed: {:?}", Vec::from_iter(passing))
}

fn warnings(report: &Report, winners: &[&Row]) -> Vec<String> {
    let is_zero = |row: &&Row| matches!(&*row.keys, AnyKeys::Matmul(keys) if keys.zero_reference);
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
            winners.iter().any(is_zero),
            "A layer's reference was all zero, so its accuracy is unknown.",
        ),
        (report.rows.len() < report.run.sweep_cases, "The report held only part of its sweep."),
    ];
    warnings.iter().filter(|(applies, _)| *applies).map(|(_, line)| line.to_string()).collect()
}
