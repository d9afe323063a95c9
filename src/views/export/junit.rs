//! JUnit XML with a suite for each shape. It fails where the run's exit code does.

use crate::groups::grouped;
use crate::record::{Report, Row, Status};
use crate::views::xml::escape;

struct Test {
    name: String,
    /// This holds the element (`failure`, `error` or `skipped`), its type and its message.
    outcome: Option<(&'static str, &'static str, String)>,
    measured_us: Option<f64>,
    output: String,
}

impl Test {
    fn of(report: &Report, row: &Row) -> Self {
        let message = format!("{}: {}", row.status, row.error.as_deref().unwrap_or_default());
        let outcome = match row.status {
            Status::Ok => None,
            status if report.is_failed_by(row) => Some(("error", status.name(), message)),
            // These are findings: a sweep is expected to have some.
            status => Some(("skipped", status.name(), message)),
        };
        let time = (report.time_key(row), report.time_if_run(row));
        let figures = [time, ("pcc", row.accuracy.pcc), ("rel_l2", row.accuracy.rel_l2)];
        let figures = figures.iter().filter_map(|&(key, value)| Some(format!("{key}={}", value?)));
        let output = figures.collect::<Vec<_>>().join(" ");
        Self { name: row.id.clone(), outcome, measured_us: row.times.measured_us(), output }
    }

    fn failure(name: &str, message: String) -> Self {
        let outcome = Some(("failure", "sweep", message));
        Self { name: name.into(), outcome, measured_us: None, output: String::new() }
    }

    fn xml(&self, class: &str) -> String {
        // A CI server shows `time` as a measurement, so a prediction stays out of it.
        let time =
            self.measured_us.map(|us| format!(r#" time="{:.9}""#, us / 1e6)).unwrap_or_default();
        let mut xml =
            format!(r#"    <testcase classname="{class}" name="{}"{time}>"#, escape(&self.name));
        if let Some((element, kind, message)) = &self.outcome {
            let kind =
                if *element == "skipped" { String::new() } else { format!(r#" type="{kind}""#) };
            xml += &format!(r#"<{element}{kind} message="{}"/>"#, escape(message));
        }
        if !self.output.is_empty() {
            xml += &format!("<system-out>{}</system-out>", self.output);
        }
        xml + "</testcase>"
    }
}

fn counts<'a>(tests: impl Iterator<Item = &'a Test> + Clone) -> String {
    let with = |element| {
        let outcomes = tests.clone().filter_map(|test| test.outcome.as_ref());
        outcomes.filter(|outcome| outcome.0 == element).count()
    };
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(with);
    format!(
        r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}""#,
        tests.count()
    )
}

pub fn render(report: &Report, rows: &[&Row]) -> String {
    let mut suites: Vec<(&str, Vec<Test>)> = Vec::new();
    for shape in grouped(rows, |row| &row.shape) {
        suites.push((&shape[0].shape, shape.iter().map(|row| Test::of(report, row)).collect()));
    }
    let unmet = report.unmet_shapes().into_iter();
    let unmet = unmet.map(|shape| Test::failure(shape, "no case of this shape is ok".into()));
    let unfinished = report.shortfall().map(|message| Test::failure("the run finished", message));
    let failures: Vec<Test> = unmet.chain(unfinished).collect();
    suites.extend((!failures.is_empty()).then_some(("sweep", failures)));

    let title = format!("gr00t-bench {} ({})", report.kind, report.origin());
    let total = counts(suites.iter().flat_map(|(_, tests)| tests));
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_string(),
        format!(r#"<testsuites name="{title}" {total}>"#),
    ];
    let class = format!("{}.{}", report.kind, report.device.label());
    for (name, tests) in &suites {
        lines.push(format!(r#"  <testsuite name="{}" {}>"#, escape(name), counts(tests.iter())));
        lines.extend(tests.iter().map(|test| test.xml(&class)));
        lines.push("  </testsuite>".into());
    }
    lines.push("</testsuites>".into());
    lines.join("\n")
}
