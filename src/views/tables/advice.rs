//! The tables of `advise`: the answer, where the time goes, the fixes, and what has none.

use super::Detail;
use super::cells::{self, fixed};
use crate::groups::grouped;
use crate::hardware::{Matmul, MatmulFamily, Placement};
use crate::record::{
    AdviceKeys, MAX_MISS, ProfileResults, Report, Results, Row, Suggestion, Tally, other_settings,
};
use crate::views::console::{table, wrapped};

type AdviceReport = Report<AdviceKeys>;
type AdviceRow = Row<AdviceKeys>;

/// Longer lists end in one line for the rest, unless the detail is full.
const MOST_KINDS: usize = 8;
const MOST_REASONS: usize = 12;
const MOST_FIXES: usize = 25;

pub fn render(report: &AdviceReport, detail: Detail) -> String {
    let Results::Advise(results) = &*report.results else { return String::new() };
    let mut fixes: Vec<(&AdviceRow, &Suggestion)> =
        report.rows.iter().filter_map(|row| Some((row, row.keys.suggestion.as_deref()?))).collect();
    fixes.sort_by(|a, b| b.0.keys.saving_us.total_cmp(&a.0.keys.saving_us));
    let kinds = results.operations.iter().map(|(name, &tally)| (name.clone(), tally));
    let without_fix = |modelled: bool| {
        report
            .rows
            .iter()
            .filter(move |row| row.keys.modelled == modelled && row.keys.reason.is_some())
    };
    let mut unchanged = by_reason(without_fix(true));
    let unlisted = ("too many distinct matmuls to list".into(), results.unlisted);
    unchanged.extend((results.unlisted.calls > 0).then_some(unlisted));
    let most = |brief| if detail == Detail::Full { usize::MAX } else { brief };
    cells::sections([
        answer(report, results, &fixes),
        shares("operation", kinds.collect(), most(MOST_KINDS), results),
        list(report, &fixes, most(MOST_FIXES)),
        shares("matmuls to leave as they are", unchanged, most(MOST_REASONS), results),
        shares(
            "matmuls that are not modelled",
            by_reason(without_fix(false)),
            most(MOST_REASONS),
            results,
        ),
    ])
}

fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if percent >= 0.1 || percent == 0.0 => format!("{percent:.1}%"),
        percent if percent >= 0.01 => format!("{percent:.2}%"),
        _ => "<0.01%".into(),
    }
}

fn saving_us(fixes: &[(&AdviceRow, &Suggestion)]) -> f64 {
    fixes.iter().map(|(row, _)| row.keys.saving_us).sum()
}

fn answer(
    report: &AdviceReport,
    results: &ProfileResults,
    fixes: &[(&AdviceRow, &Suggestion)],
) -> String {
    let ProfileResults { device, total_calls, total_us, matmul_calls, matmul_us, .. } = *results;
    let (saving, [columns, rows]) = (saving_us(fixes), report.device.grid);
    let doubtful: Vec<_> = fixes.iter().copied().filter(|(row, _)| row.keys.uncertain).collect();
    let is_traced = |(row, suggestion): &(&AdviceRow, &Suggestion)| {
        row.times.trace_us.and(suggestion.times.trace_us).is_some()
    };
    let basis = match fixes.iter().filter(|fix| is_traced(fix)).count() {
        0 => "predicted",
        traced if traced == fixes.len() => "measured",
        _ => "partly predicted",
    };
    let whole = if results.of_program { "run" } else { "profile" };
    let mut saves = match fixes.len() {
        0 if matmul_calls == 0 => format!("No fix: this part of the {whole} has no matmul"),
        0 => "No fix: no matmul has a config that is clearly faster".into(),
        count => format!(
            "{count} {} would save a {basis} {saving:.0} us, {} of the {whole}",
            if count == 1 { "fix" } else { "fixes" },
            percent(saving / total_us)
        ),
    };
    if !doubtful.is_empty() {
        saves += &format!("; {:.0} us of that is uncertain", saving_us(&doubtful));
    }
    let others = match results.devices.len() {
        1 => String::new(),
        count => format!(" of {count} (--device takes another)"),
    };
    let total = format!(
        "Device {device}{others}, Blackhole {columns}x{rows}: {total_calls} operations take \
         {}{total_us:.0} us.",
        if results.of_program { "a predicted " } else { "" }
    );
    let matmuls = results.predicted_share.map(|share| {
        format!(
            "{matmul_calls} matmul calls take {matmul_us:.0} us ({}); the model is within {}% for {} \
             of that.",
            percent(matmul_us / total_us),
            100.0 * MAX_MISS,
            percent(share)
        )
    });
    cells::paragraph([saves + ".", total].into_iter().chain(matmuls))
}

/// Lists the heaviest of some parts of the profile with their shares of it.
fn shares(
    title: &str,
    mut parts: Vec<(String, Tally)>,
    most: usize,
    results: &ProfileResults,
) -> String {
    if parts.is_empty() {
        return String::new();
    }
    parts.sort_by(|a, b| b.1.us.total_cmp(&a.1.us));
    if parts.len() - 1 > most {
        let rest = parts.split_off(most);
        parts.push((format!("{} others", rest.len()), Tally::sum(rest.iter().map(|part| part.1))));
    }
    let line = |(name, Tally { calls, us }): (String, Tally)| {
        vec![name, calls.to_string(), format!("{us:.1}"), percent(us / results.total_us)]
    };
    table(&[title, "calls", "total_us", "share"], parts.into_iter().map(line))
}

fn by_reason<'a>(rows: impl Iterator<Item = &'a AdviceRow>) -> Vec<(String, Tally)> {
    let part = |rows: Vec<&AdviceRow>| {
        let AdviceKeys { name, reason, .. } = &*rows[0].keys;
        let more = (rows.len() > 1).then(|| format!(" and {} more", rows.len() - 1));
        let label =
            format!("{name}{}: {}", more.unwrap_or_default(), cells::or_dash(reason.as_ref()));
        (label, Tally::sum(rows.iter().map(|row| row.keys.tally())))
    };
    grouped(rows, |row| row.keys.reason.clone()).into_iter().map(part).collect()
}

/// Returns words such as `bfp8 HiFi2 fp32 bias a-l1`.
fn setting(case: &Matmul) -> String {
    let mut words = vec![cells::matmul_setting(case).join(" ")];
    words.extend(case.bias.then(|| "bias".into()));
    words.extend(case.fused_activation.map(|activation| activation.to_string()));
    let plain = Matmul {
        compute: crate::hardware::ComputeConfig { math_approx_mode: false, ..case.compute },
        a_shard: None,
        ..*case
    };
    words.extend(other_settings(&plain, Placement::Dram));
    words.join(" ")
}

/// Each fix has a line for the current config and one for the suggested, with remarks below.
fn list(report: &AdviceReport, fixes: &[(&AdviceRow, &Suggestion)], most: usize) -> String {
    if fixes.is_empty() {
        return String::new();
    }
    let (shown, rest) = fixes.split_at(fixes.len().min(most));
    let is_outside =
        |suggestion: &Suggestion| !report.device.is_silicon() && suggestion.extrapolated.is_some();
    let lines = shown.iter().flat_map(|&(row, suggestion)| {
        let keys = &row.keys;
        let now = [
            format!("  now {}", cells::or_dash(keys.variant.as_ref())),
            keys.calls.to_string(),
            fixed(Some(keys.call_us()), 1),
            String::new(),
            fixed(row.accuracy.rel_l2, 4),
            String::new(),
        ];
        let then = [
            format!("  use {}", suggestion.variant),
            String::new(),
            String::new(),
            fixed(Some(keys.expected_us()), 1) + if is_outside(suggestion) { "*" } else { "" },
            fixed(suggestion.rel_l2, 4),
            percent(keys.saving_share),
        ];
        [now, then].map(|line| line.map(|cell| cell.replace(' ', "\u{a0}")).to_vec())
    });
    let now = if report.is_profiled() { "profiled_us" } else { "predicted_us" };
    let header = ["matmul", "calls", now, "expected_us", "rel_l2", "saving"];
    let table = table(&header, lines).replace('\u{a0}', " ");

    // A matmul's name and remarks span the columns, so they go between the table's lines.
    let mut starts = shown.iter();
    let (mut text, mut remarks) = (vec!["Fixes, by time saved".to_string()], Vec::new());
    for line in table.lines() {
        if let Some(&(row, suggestion)) =
            line.starts_with("  now ").then(|| starts.next()).flatten()
        {
            text.append(&mut remarks);
            let words = row.keys.case.as_ref().map(setting).unwrap_or_default();
            text.push(wrapped(&format!("{} {words}", row.keys.name)));
            remarks = remarks_on(row, suggestion);
        }
        text.push(line.into());
    }
    text.append(&mut remarks);
    if !rest.is_empty() {
        text.push(format!(
            "{} smaller fixes save {:.0} us more; --verbose lists them.",
            rest.len(),
            saving_us(rest)
        ));
    }
    if shown.iter().any(|(_, suggestion)| is_outside(suggestion)) {
        text.push("* Outside the data that the model was fitted to.".into());
    }
    text.push(String::new());
    text.push(wrapped(
        "`export REPORT --format ttnn` writes the configs as Python. Pass one in place of any \
         core_grid, with its compute config, and drop `activation` where the config has a fused_activation.",
    ));
    text.join("\n")
}

fn remarks_on(row: &AdviceRow, suggestion: &Suggestion) -> Vec<String> {
    let (keys, new) = (&row.keys, &suggestion.case);
    let function = |case: &Matmul| match case.config.family() {
        MatmulFamily::Minimal => "ttnn.experimental.minimal_matmul",
        _ => "ttnn.linear or ttnn.matmul",
    };
    let mut remarks = Vec::new();
    if let Some(old) = &keys.case {
        remarks.extend((setting(old) != setting(new)).then(|| format!("with {}", setting(new))));
        remarks.extend((function(old) != function(new)).then(|| format!("call {}", function(new))));
    }
    if let Some((before, after)) = row.times.trace_us.zip(suggestion.times.trace_us) {
        remarks
            .push(format!("measured: this card took {before:.1} us, and {after:.1} with the fix"));
    }
    if let Some(us) = row.times.predicted_us.filter(|_| keys.uncertain) {
        let ratio = us / keys.call_us();
        remarks.push(format!("uncertain: the model gives {ratio:.2} times the time shown"));
    }
    remarks.extend(keys.remarks.iter().cloned());
    // `wrapped` drops leading spaces, so underscores stand in for the indent.
    let indented =
        |remark: String| wrapped(&format!("_____ {remark}")).replacen("_____", "     ", 1);
    remarks.into_iter().map(indented).collect()
}
