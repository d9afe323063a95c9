//! The tables of `advise`: the answer, where the time goes, the fixes, and what has none.

mod fixes;
mod list;

use serde::Serialize;

use self::fixes::{ShownFix, operation_of, percent, saving_us, short_code};
use super::Detail;
use super::cells;
use crate::groups::grouped;
use crate::record::words::joined;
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
    let (mut unchanged, unmodelled) = (without_fix(report, true), without_fix(report, false));
    if results.unlisted.calls > 0 {
        unchanged.push(ProfilePortion::new(
            "too many distinct matmuls to list".into(),
            results.unlisted,
        ));
    }
    let tables = |most: Option<usize>| {
        let entries = most.unwrap_or(usize::MAX);
        let reasons = |title, parts: &[_]| by_reason(title, parts.to_vec(), entries - 2, results);
        cells::sections([
            answer(report, results, &fixes),
            by_operation(&operations, entries.saturating_add(2), results)
                + &not_modelled(results, entries.saturating_add(2)),
            list::render(&fixes, most, results),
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

/// The time of some calls, such as those of one op code, and what the fixes would save of it.
#[derive(Clone, Default, Serialize)]
pub struct ProfilePortion {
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

impl ProfilePortion {
    fn new(name: String, Tally { calls, us }: Tally) -> Self {
        Self { name, calls, us, ..Self::default() }
    }

    /// Keeps the first `most` portions, and sums up the rest if that saves a line.
    fn first(portions: &[Self], most: usize) -> Vec<Self> {
        if portions.len().saturating_sub(1) <= most {
            return portions.to_vec();
        }
        let (shown, rest) = portions.split_at(most);
        let mut others = Self { name: format!("{} others", rest.len()), ..Self::default() };
        for portion in rest {
            others.calls += portion.calls;
            others.us += portion.us;
            others.close_us += portion.close_us;
            others.saving_us += portion.saving_us;
        }
        [shown, &[others]].concat()
    }

    fn cells(&self, results: &ProfileResults) -> Vec<String> {
        let share = percent(self.us / results.total_us);
        vec![self.name.clone(), self.calls.to_string(), format!("{:.1}", self.us), share]
    }
}

/// Returns what the page's chart shows.
pub fn before_and_after(report: &AdviceReport) -> Vec<ProfilePortion> {
    let Results::Advise(results) = &*report.results else { return Vec::new() };
    operation_times(report, results, &fixes::all(report, results))
}

/// Returns a portion for each op code, the heaviest first.
fn operation_times(
    report: &AdviceReport,
    results: &ProfileResults,
    fixes: &[ShownFix],
) -> Vec<ProfilePortion> {
    let tallies = results.operations.iter();
    let mut all =
        Vec::from_iter(tallies.map(|(code, &tally)| ProfilePortion::new(code.clone(), tally)));
    let place_of = |code: &str| results.operations.get_index_of(code);
    for row in report.rows.iter().filter(|row| !row.keys.uncertain) {
        let Some(place) = place_of(operation_of(&row.keys, results)) else { continue };
        all[place].close_us += row.keys.tally().us;
    }
    for call in results.other_calls.iter().filter(|call| !call.uncertain) {
        let Some(place) = place_of(&call.named.operation) else { continue };
        all[place].close_us += call.calls as f64 * call.profiled_us.unwrap_or(0.0);
    }
    for fix in fixes {
        for &(code, us) in &fix.savings {
            let Some(place) = place_of(code) else { continue };
            all[place].saving_us += us;
            all[place].doubtful_us += if fix.is_doubtful() { us } else { 0.0 };
        }
    }
    all.sort_by(|a, b| b.us.total_cmp(&a.us));
    all
}

fn by_operation(operations: &[ProfilePortion], most: usize, results: &ProfileResults) -> String {
    let is_judged = results.predicted_share_of_all.is_some();
    let line = |portion: &ProfilePortion| {
        let ProfilePortion { us, close_us, saving_us, .. } = *portion;
        let mut line = portion.cells(results);
        line.extend(is_judged.then(|| format!("{:.0}%", 100.0 * close_us / us)));
        line.push(if saving_us == 0.0 { String::new() } else { format!("{:.1}", us - saving_us) });
        line
    };
    let close = format!("within {}%", 100.0 * MAX_MISS);
    let mut header = vec!["operation", "calls", "total_us", "share"];
    header.extend(is_judged.then_some(&*close));
    header.push("expected_us");
    table(&header, ProfilePortion::first(operations, most).iter().map(line))
}

/// Returns a line that names the calls without a prediction.
fn not_modelled(results: &ProfileResults, most: usize) -> String {
    let all = &results.not_modelled;
    let named = |Unmodelled { operation, reason, calls, share, .. }: &Unmodelled| {
        let reason = reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        format!("{} {}{reason}", short_code(operation), share.map_or(format!("x{calls}"), percent))
    };
    let rest = (all.len() > most).then(|| format!("and {} more", all.len() - most));
    let names = joined(all.iter().take(most).map(named).chain(rest), ", ");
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
    let shares = joined(shares.into_iter().flatten(), ", and ");
    let close =
        shares.map(|shares| format!("The model is within {}% for {shares}.", 100.0 * MAX_MISS));
    cells::paragraph([saves + ".", total].into_iter().chain(close))
}

/// Lists the heaviest of some portions of the profile with their shares of it.
fn by_reason(
    title: &str,
    mut portions: Vec<ProfilePortion>,
    most: usize,
    results: &ProfileResults,
) -> String {
    if portions.is_empty() {
        return String::new();
    }
    portions.sort_by(|a, b| b.us.total_cmp(&a.us));
    let lines =
        ProfilePortion::first(&portions, most).into_iter().map(|portion| portion.cells(results));
    table(&[title, "calls", "total_us", "share"], lines)
}

/// Returns a portion for each reason why matmuls that are `modelled`, or are not, have no fix.
fn without_fix(report: &AdviceReport, modelled: bool) -> Vec<ProfilePortion> {
    let rows = report.rows.iter();
    let rows = rows.filter(|row| row.keys.modelled == modelled && row.keys.reason.is_some());
    let portion = |rows: Vec<&AdviceRow>| {
        let AdviceKeys { name, reason, .. } = &*rows[0].keys;
        let more = (rows.len() > 1).then(|| format!(" and {} more", rows.len() - 1));
        let label =
            format!("{name}{}: {}", more.unwrap_or_default(), cells::or_dash(reason.as_ref()));
        ProfilePortion::new(label, Tally::sum(rows.iter().map(|row| row.keys.tally())))
    };
    grouped(rows, |row| row.keys.reason.clone()).into_iter().map(portion).collect()
}
