//! A comparison as terminal text, as Markdown for a job summary, and as data for the page.

use serde::Serialize;
use serde_json::{Value, json};

use super::Comparison;
use super::change::{Change, percent};
use crate::record::{Keys, Report, Row};
use crate::views::console::TABLE_WIDTH;
use crate::views::markdown;

/// A section holds the cases under one heading.
#[derive(Serialize)]
struct Section {
    title: String,
    is_regression: bool,
    cases: Vec<[String; 2]>,
    /// The limit left out this many cases.
    left_out: usize,
    command: Option<String>,
}

impl Section {
    fn rest(&self) -> Option<String> {
        (self.left_out > 0).then(|| format!("and {} more; --all lists them", self.left_out))
    }
}

impl Comparison<'_> {
    /// Lists at most `limit` cases under each heading.
    pub fn text(&self, limit: usize) -> String {
        let mut lines: Vec<String> = self.preamble();
        for section in self.sections(limit) {
            lines.push(format!("\n{}", section.title));
            for [id, detail] in
                section.cases.iter().map(|case| case.each_ref().map(|text| text.replace('\n', " ")))
            {
                // A table would wrap the ids that people copy and search for.
                let fits = id.chars().count() + detail.chars().count() + 4 <= TABLE_WIDTH.into();
                lines.push(format!("  {id}{}{detail}", if fits { "  " } else { "\n      " }));
            }
            lines.extend(section.rest().map(|note| format!("  {note}")));
            lines.extend(section.command.map(|command| format!("  Re-measure with:\n  {command}")));
        }
        lines.push(format!("\n{}", self.conclusion()));
        lines.join("\n")
    }

    pub fn markdown(&self, limit: usize) -> String {
        let bullet = |line: &String| format!("- {}", markdown::escape(line));
        let mut blocks = vec![
            format!("## {}: {}", self.new.kind, self.conclusion()),
            self.preamble().iter().map(bullet).collect::<Vec<_>>().join("\n"),
        ];
        for section in self.sections(limit) {
            blocks.push(format!("### {}", section.title));
            let cases = section.cases.iter().cloned().map(Vec::from);
            blocks.push(markdown::table(&["case", "change"], cases));
            blocks.extend(section.rest());
            blocks.extend(
                section.command.map(|command| {
                    format!("Re-measure with:\n\n{}", markdown::code_block(&command))
                }),
            );
        }
        blocks.join("\n\n")
    }

    pub fn data(&self, limit: usize) -> Value {
        json!({
            "conclusion": self.conclusion(),
            "is_regression": self.has_regression(),
            "context": self.preamble(),
            "sections": self.sections(limit),
        })
    }

    fn preamble(&self) -> Vec<String> {
        let percent = |share: f64| (share * 1e6).round() / 1e4;
        let (time, error) = (percent(self.rule.time_threshold), percent(self.rule.error_threshold));
        let times = match self.rule.accuracy_only {
            true => "times left out".into(),
            false => format!("{} compared in time (threshold {time}%)", self.timed),
        };
        let about = |report: &Report| format!("{}; {}", report.judged_origin(), report.run.started);
        let mut lines = vec![
            format!("old: {}", about(self.old)),
            format!("new: {}", about(self.new)),
            format!(
                "{} cases in common: {times}, {} in error (threshold {error}%)",
                self.common.len(),
                self.scored
            ),
        ];
        lines.iter_mut().for_each(|line| line.truncate(line.trim_end_matches("; ").len()));
        lines.extend(self.mean.as_ref().map(ToString::to_string));
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        lines
    }

    fn sections(&self, limit: usize) -> Vec<Section> {
        let section = |name: &str, is_regression, mut cases: Vec<[String; 2]>, command| {
            let (count, left_out) = (cases.len(), cases.len().saturating_sub(limit));
            cases.truncate(limit);
            (count > 0).then(|| Section {
                title: format!("{name} ({count})"),
                is_regression,
                cases,
                left_out,
                command,
            })
        };
        let of_change = |&change: &Change| {
            let findings = self.with(change).into_iter();
            let cases = findings.map(|found| [label(found.row), found.difference.detail.clone()]);
            let command = self.remeasure(change, limit);
            section(change.name(), change.is_regression(), cases.collect(), command)
        };
        let winners = section("winners that changed or slowed", false, self.winners.clone(), None);
        winners.into_iter().chain(Change::ALL.iter().filter_map(of_change)).collect()
    }

    pub fn conclusion(&self) -> String {
        let counts = Change::ALL.iter().map(|&change| (self.with(change).len(), change));
        let counts = counts
            .filter(|&(count, _)| count > 0)
            .map(|(count, change)| format!("{count} {change}"));
        let mean =
            self.slower_mean().map(|mean| format!("mean time {}", percent(mean.change.exp())));
        let counts: Vec<String> = self.lacks.iter().cloned().chain(counts).chain(mean).collect();
        match (self.has_regression(), counts.join(", ")) {
            (true, counts) => format!("REGRESSION: {counts}"),
            (false, counts) if counts.is_empty() => "no regression, nothing changed".into(),
            (false, counts) => format!("no regression; {counts}"),
        }
    }
}

/// The id of a program's row leaves out its line, which is what a reader looks for.
fn label(row: &Row) -> String {
    let line = row.keys.source_line().map(|place| format!(" (line {})", place.line));
    row.id.clone() + &line.unwrap_or_default()
}
