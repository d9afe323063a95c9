//! Markdown: where the numbers came from, the winners, what broke, and every case.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::record::{Keys, Kind, Report, Results, Row};
use crate::views::markdown::{escape, table};
use crate::views::tables::{actions, cells};

/// This limit keeps a night when everything broke within the size of a job summary.
const MOST_FAULTS: usize = 50;

pub fn render(report: &Report, winners_only: bool) -> String {
    let remarks =
        [vec![report.tally()], report.caveats(), report.notes.clone(), cells::ties(report)]
            .concat();
    let mut blocks = vec![format!("## {} ({})", report.kind, report.origin()), bullets(remarks)];
    if report.kind != Kind::Run {
        blocks.extend(["### Winners".into(), cases(report, report.winners())]);
        let unwon = report.shapes().into_iter().filter(|shape| report.winner(shape).is_none());
        blocks.push(bullets(unwon.map(|shape| format!("No winner for {}.", shape[0].shape))));
    }
    if let Results::Model(results) = &*report.results
        && let Some(figures) = &results.actions
        && let Some(row) = report.winners().first()
    {
        let title =
            format!("### Action errors of {}, {}", escape(&row.id), actions::scope(figures));
        let lines = row.keys.action_groups().iter().map(actions::line);
        blocks.extend([title, table(&actions::HEADER, lines)]);
    }

    let faults: Vec<&Row> = report.rows.iter().filter(|row| row.status.is_fault()).collect();
    if !faults.is_empty() {
        let line = |row: &&Row| {
            vec![row.id.clone(), row.status.to_string(), row.error.clone().unwrap_or_default()]
        };
        blocks.push(format!("### Faults ({})", faults.len()));
        blocks.push(table(&["case", "status", "error"], faults.iter().take(MOST_FAULTS).map(line)));
    }
    if !winners_only {
        blocks.extend(["### All cases".into(), cases(report, report.rows.iter().collect())]);
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n")
}

fn bullets(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("- {}", escape(&line))).collect::<Vec<_>>().join("\n")
}

fn cases(report: &Report, rows: Vec<&Row>) -> String {
    let losses = rows.iter().flat_map(|row| row.keys.losses());
    let names: IndexSet<String> = losses.map(|(name, _)| name).collect();
    let line = |row: &Row| {
        let own = HashMap::<_, _>::from_iter(row.keys.losses());
        let losses = names.iter().map(|name| cells::fixed(own.get(name).copied(), 5));
        cells::common(report, row).into_iter().chain(losses).collect()
    };
    let header = cells::common_header(report).into_iter().chain(names.iter().map(|name| &**name));
    table(&header.collect::<Vec<_>>(), rows.into_iter().map(line))
}
