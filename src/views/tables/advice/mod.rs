//! The tables of `advise`: the answer, where the time goes, the fixes, and what has none.

mod fixes;

use serde::Serialize;

use self::fixes::{ShownFix, operation_of, percent, saving_us, short_code};
use super::Detail;
use super::cells;
use crate::groups::grouped;
use crate::record::{
    AdviceKeys, MAX_MISS, ProfileResults, Report, Results, Row, Tally, Unmodelled,
};
use crate::views::console::{table, wrapped};

type AdviceReport = Report<AdviceKeys>;
type AdviceRow = Row<AdviceKeys>;

/// Unless the detail is full, the lists are cut until the tables have this many lines, or the least entries.
const MOST_LINES: usize = 36;
const ENTRIES: std::ops::RangeInclusive<usize> = 3..=12;

pub fn render(report: &AdviceReport, detail: Detail) -> String {
    let Results::Advise(results) = &*report.results else { return String::new() };
    let fixes = fixes::all(report, results);
    let operations = operation_times(report, results, &fixes);
    let without_fix = |modelled: bool| {
        by_reason(
            report
                .rows
                .iter()
                .filter(|row| row.keys.modelled == modelled && row.keys.reason.is_some()),
        )
    };
    let (mut unchanged, unmodelled) = (without_fix(true), without_fix(false));
    let unlisted = ("too many distinct matmuls to list".into(), results.unlisted);
    unchanged.extend((results.unlisted.calls > 0).then_some(unlisted));
    let tables = |most: Option<usize>| {
        let entries = most.unwrap_or(usize::MAX);
        let reasons = |title, parts: &[_]| shares(title, parts.to_vec(), entries - 2, results);
        cells::sections([
            answer(report, results, &fixes),
            by_operation(&operations, entries.saturating_add(2), results)
                + &not_modelled(results, entries.saturating_add(2)),
            fixes::list(&fixes, most, results, !results.of_program),
            reasons("matmuls to leave as they are", &unchanged),
            reasons("matmuls that are not modelled", &unmodelled),
        ])
    };
    if detail == Detail::Full {
        return tables(None);
    }
    let fitting = ENTRIES
        .rev()
        .map(|most| tables(Some(most)))
        .find(|text| text.lines().count() <= MOST_LINES);
    fitting.unwrap_or_else(|| tables(Some(*ENTRIES.start())))
}

/// This is the time of one op code's calls, and what the fixes would save of it.
#[derive(Clone, Default, Serialize)]
pub struct OperationTime {
    name: String,
    calls: usize,
    us: f64,
    /// The model comes within 25% for this much of it.
    #[serde(skip)]
    close_us: f64,
    saving_us: f64,
    /// This part of the saving is uncertain, extrapolated, or holds only on a condition.
    doubtful_us: f64,
}

/// Returns what the page's chart shows.
pub fn before_and_after(report: &AdviceReport) -> Vec<OperationTime> {
    let Results::Advise(results) = &*report.results else { return Vec::new() };
    operation_times(report, results, &fixes::all(report, results))
}

fn operation_times(
    report: &AdviceReport,
    results: &ProfileResults,
    fixes: &[ShownFix],
) -> Vec<OperationTime> {
    let time = |(name, &Tally { calls, us }): (&String, _)| OperationTime {
        name: name.clone(),
        calls,
        us,
        ..Default::default()
    };
    let mut all = Vec::from_iter(results.operations.iter().map(time));
    let mut add = |code: &str, us: f64, to: fn(&mut OperationTime) -> &mut f64| {
        results
            .operations
            .get_index_of(code)
            .into_iter()
            .for_each(|place| *to(&mut all[place]) += us)
    };
    for row in report.rows.iter().filter(|row| !row.keys.uncertain) {
        add(operation_of(&row.keys, results), row.keys.tally().us, |own| &mut own.close_us);
    }
    for call in results.other_calls.iter().filter(|call| !call.uncertain) {
        add(&call.named.operation, call.calls as f64 * call.profiled_us.unwrap_or(0.0), |own| {
            &mut own.close_us
        });
    }
    for fix in fixes {
        for &(code, us) in &fix.savings {
            add(code, us, |own| &mut own.saving_us);
            add(code, if fix.is_doubtful() { us } else { 0.0 }, |own| &mut own.doubtful_us);
        }
    }
    all.sort_by(|a, b| b.us.total_cmp(&a.us));
    all
}

fn by_operation(operations: &[OperationTime], most: usize, results: &ProfileResults) -> String {
    let (shown, rest) = operations.split_at(if operations.len().saturating_sub(1) > most {
        most
    } else {
        operations.len()
    });
    let is_judged = results.predicted_share_of_all.is_some();
    let line = |own: &[OperationTime]| {
        let sum = |of: fn(&OperationTime) -> f64| own.iter().map(of).sum::<f64>();
        let (us, saving_us) = (sum(|own| own.us), sum(|own| own.saving_us));
        let cells = [
            Some(if let [one] = own { one.name.clone() } else { format!("{} others", own.len()) }),
            Some(own.iter().map(|own| own.calls).sum::<usize>().to_string()),
            Some(format!("{us:.1}")),
            Some(percent(us / results.total_us)),
            is_judged.then(|| format!("{:.0}%", 100.0 * sum(|own| own.close_us) / us)),
            Some(if saving_us == 0.0 { String::new() } else { format!("{:.1}", us - saving_us) }),
        ];
        cells.into_iter().flatten().collect()
    };
    let close = format!("within {}%", 100.0 * MAX_MISS);
    let header =
        ["operation", "calls", "total_us", "share"].into_iter().chain(is_judged.then_some(&*close));
    let lines = shown.chunks(1).chain(Some(rest).filter(|rest| !rest.is_empty())).map(line);
    table(&Vec::from_iter(header.chain(["expected_us"])), lines)
}

/// Returns a line that names the calls without a prediction.
fn not_modelled(results: &ProfileResults, most: usize) -> String {
    let all = &results.not_modelled;
    let named = |Unmodelled { operation, reason, calls, share, .. }: &Unmodelled| {
        let reason = reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        format!("{} {}{reason}", short_code(operation), share.map_or(format!("x{calls}"), percent))
    };
    let rest = (all.len() > most).then(|| format!("and {} more", all.len() - most));
    let names =
        all.iter().take(most).map(named).chain(rest).reduce(|all, next| format!("{all}, {next}"));
    let whole = match all.iter().map(|own| own.share).sum::<Option<f64>>() {
        Some(share) => format!("{} of the time", percent(share)),
        None => "and so not in the total".into(),
    };
    names.map_or(String::new(), |names| {
        format!("\n{}", wrapped(&format!("Not modelled, {whole}: {names}.")))
    })
}

fn answer(report: &AdviceReport, results: &ProfileResults, fixes: &[ShownFix]) -> String {
    let ProfileResults { device, total_calls, total_us, matmul_calls, matmul_us, .. } = *results;
    let (saving, [columns, rows]) = (saving_us(fixes), report.device.grid);
    let basis = match fixes.iter().filter(|fix| fix.is_measured).count() {
        0 => "predicted",
        traced if traced == fixes.len() => "measured",
        _ => "partly predicted",
    };
    let whole = if results.of_program { "run" } else { "profile" };
    let mut saves = match fixes.len() {
        0 if matmul_calls == 0 => format!(
            "No fix: this part of the {whole} has no matmul, and nothing else is clearly faster"
        ),
        0 => "No fix: nothing is clearly faster".into(),
        count => format!(
            "{count} {} would save a {basis} {saving:.0} us, {} of the {whole}",
            if count == 1 { "fix" } else { "fixes" },
            percent(saving / total_us)
        ),
    };
    type HasDoubt = fn(&ShownFix) -> bool;
    let doubts: [(&str, HasDoubt); 3] = [
        ("is uncertain", |fix| fix.is_uncertain),
        ("rests on no published measurement", |fix| fix.is_extrapolated),
        ("holds only on a condition", |fix| fix.condition.is_some()),
    ];
    for (words, has_it) in doubts.into_iter().filter(|(_, has_it)| fixes.iter().any(has_it)) {
        saves += &format!(
            "; {:.0} us of that {words}",
            saving_us(fixes.iter().filter(|fix| has_it(fix)))
        );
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
    let shares = [
        results.predicted_share_of_all.map(|share| format!("{} of that time", percent(share))),
        results.predicted_share.map(|share| {
            format!(
                "{} of the {matmul_us:.0} us that {matmul_calls} matmul calls take",
                percent(share)
            )
        }),
    ];
    let shares = shares.into_iter().flatten().reduce(|all, next| format!("{all}, and {next}"));
    let close =
        shares.map(|shares| format!("The model is within {}% for {shares}.", 100.0 * MAX_MISS));
    cells::paragraph([saves + ".", total].into_iter().chain(close))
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
