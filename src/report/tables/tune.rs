//! The tables of `tune`: each shape's frontier of time against error, then the winners.

use serde::{Deserialize, Serialize};

use super::cells::{self, fixed};
use crate::hardware::MatmulCase;
use crate::report::{Report, Row, Status};
use crate::{console, named_enum};

named_enum! {
    /// Where a row's config comes from.
    pub enum Role as "role" {
        Search = "search",
        Auto = "auto",
        /// One of the candidates of `prefill-matmul`.
        Original = "original",
    }
}

/// An item of `results[shape].frontier`. Its figures are the model's and the emulator's on every
/// backend.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FrontierPoint {
    #[serde(flatten)]
    pub case: MatmulCase,
    pub variant: String,
    pub predicted_us: f64,
    pub rel_l2: f64,
    pub pcc: Option<f64>,
    pub within_budget: bool,
}

/// How many times as fast `winner` is as the best `ok` case of `auto`, and of the original's
/// candidates, which include `auto`.
pub fn speedups(report: &Report, shape: &[&Row], winner: &Row) -> [Option<f64>; 2] {
    [&[Role::Auto][..], &[Role::Auto, Role::Original]].map(|roles| {
        let has_role = |row: &Row| roles.iter().any(|role| row.text("role") == role.name());
        let rivals = shape.iter().copied().filter(|row| row.status == Status::Ok && has_role(row));
        Some(report.time_us(report.fastest(rivals)?)? / report.time_us(winner)?)
    })
}

pub fn render(report: &Report) -> String {
    let shapes = report.shapes();
    let mut sections: Vec<String> =
        shapes.iter().filter_map(|rows| frontier(report, &rows[0].shape)).collect();
    sections.extend(winners(report, &shapes));
    let losers = shapes.iter().filter(|rows| report.winner(rows).is_none());
    let remarks: Vec<String> =
        losers.map(|rows| no_winner(rows)).chain(cells::ties(report)).collect();
    sections.extend((!remarks.is_empty()).then(|| remarks.join("\n")));
    sections.join("\n\n")
}

fn frontier(report: &Report, shape: &str) -> Option<String> {
    let points =
        Vec::<FrontierPoint>::deserialize(report.results.get(shape)?.get("frontier")?).ok()?;
    let lines = points.into_iter().map(|point| {
        let row = Row::planned(String::new(), String::new(), point.case);
        vec![
            cells::dtypes(&row),
            row.text("fidelity"),
            cells::accumulation(&row),
            point.variant,
            fixed(Some(point.predicted_us), 2),
            fixed(Some(point.rel_l2), 5),
            if point.within_budget { "met" } else { "missed" }.into(),
        ]
    });
    let header = ["w", "fid", "acc", "config", "predicted_us", "rel_l2", "budget"];
    let title =
        format!("Frontier of predicted time against emulated error: {}", shape.replace('/', " "));
    Some(format!("{}\n{}", console::wrapped(&title), console::table(&header, lines)))
}

fn winners(report: &Report, shapes: &[Vec<&Row>]) -> Option<String> {
    let mut any_extrapolated = false;
    let mut lines = Vec::new();
    for (shape, winner) in shapes.iter().filter_map(|shape| Some((shape, report.winner(shape)?))) {
        let extrapolated = !report.device.is_silicon() && winner.text("extrapolated") != "-";
        any_extrapolated |= extrapolated;
        let [over_auto, over_original] = speedups(report, shape, winner)
            .map(|ratio| ratio.map_or("-".into(), |ratio| format!("{ratio:.2}x")));
        let count = winner.detail.get("count").and_then(|count| count.as_u64());
        let count = count.map(|count| format!(", count {count}")).unwrap_or_default();
        lines.push(vec![
            format!("{}{count}\n{}", winner.shape.replace('/', " "), winner.text("variant")),
            format!(
                "{} {}\n{}",
                cells::dtypes(winner),
                winner.text("fidelity"),
                cells::accumulation(winner)
            ),
            format!("{}{}", cells::time(report, winner), if extrapolated { "*" } else { "" }),
            fixed(winner.accuracy.rel_l2, 4),
            over_auto,
            over_original,
        ]);
    }
    let header = [
        "shape and config",
        "setting",
        cells::time_header(report),
        "rel_l2",
        "vs auto",
        "vs original",
    ];
    let legend =
        if any_extrapolated { "\n* Outside the data that the model was fitted to." } else { "" };
    (!lines.is_empty()).then(|| {
        format!(
            "Winner for each shape, with its gain over the best of auto and of the original's \
             candidates\n{}{legend}",
            console::table(&header, lines)
        )
    })
}

fn no_winner(shape: &[&Row]) -> String {
    let error = |row: &Row| row.accuracy.rel_l2.unwrap_or(f64::INFINITY);
    let marked = shape.iter().find(|row| row.text("closest") == "true");
    let closest = marked.or(shape.iter().min_by(|a, b| error(a).total_cmp(&error(b))));
    let Some(row) = closest else { return String::new() };
    let reached = match &row.accuracy {
        accuracy if accuracy.is_scored() => format!(
            "reached pcc {}, rel_l2 {} and gain {}",
            fixed(accuracy.pcc, 7),
            fixed(accuracy.rel_l2, 5),
            fixed(accuracy.gain, 5)
        ),
        _ => format!("is {}", row.status),
    };
    let reason = row.error.as_deref().unwrap_or("it has no time");
    console::wrapped(&format!(
        "No case meets the budget. The closest, {}, {reached}: {reason}",
        row.id
    ))
}
