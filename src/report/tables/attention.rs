//! The tables of `attention`: the best chunk sizes at each setting, then each shape's winner.

use super::cells::{self, fixed};
use crate::console;
use crate::metrics::Gate;
use crate::report::{Report, Row, Status};

pub fn render(report: &Report) -> String {
    let shapes = report.shapes();
    let winners = report.winners();
    let remarks: Vec<String> = (shapes.iter().filter_map(|shape| no_winner(report, shape)))
        .chain(off_scale(&winners))
        .chain(shapes.iter().filter_map(|shape| sampled(shape)))
        .chain(report.rows.iter().find_map(unverified))
        .map(|line| console::wrapped(&line))
        .chain(cells::ties(report))
        .collect();
    let gate = if report.device.computes() {
        "case that passes the accuracy gate"
    } else {
        "legal case; accuracy was not checked"
    };
    format!(
        "Best chunk sizes at each setting (shapes are heads x seq x head_dim, then kv_seq if it differs)\n\
         {}\n\nWinner for each shape: the fastest {gate}\n{}\n\n{}",
        table(report, best_chunks(report)),
        table(report, winners),
        remarks.join("\n")
    )
}

/// For each setting its fastest `ok` case, or failing that the fastest that ran, or else the first.
fn best_chunks(report: &Report) -> Vec<&Row> {
    let settings = report.grouped_by(|row| {
        (&row.shape, row.text("kv_dtype"), row.text("fidelity"), row.text("fp32_acc"))
    });
    let best = settings.iter().filter_map(|rows| {
        let inaccurate = rows.iter().copied().filter(|row| row.status == Status::Inaccurate);
        report.winner(rows).or(report.fastest(inaccurate)).or(rows.first().copied())
    });
    best.collect()
}

fn table(report: &Report, rows: Vec<&Row>) -> String {
    let time = cells::time_header(report);
    let header = [
        "shape", "kv", "fid", "acc", "chunks", time, "cosine", "max_abs", "gain", "repeats",
        "status",
    ];
    let lines = rows.into_iter().map(|row| {
        let [dtype, accumulation, chunks] = if row.is_baseline() {
            ["f32", "f32", "host"].map(String::from)
        } else {
            let chunks = format!("{}/{}", row.text("q_chunk"), row.text("k_chunk"));
            [row.text("kv_dtype"), cells::accumulation(row), chunks]
        };
        let repeatable = row.detail.get("repeatable").and_then(|value| value.as_bool());
        vec![
            row.shape.clone(),
            dtype,
            row.text("fidelity"),
            accumulation,
            chunks,
            cells::time(report, row),
            fixed(row.number("cosine"), 6),
            row.accuracy.max_abs.map_or("-".into(), |error| format!("{error:.1e}")),
            fixed(row.accuracy.gain, 3),
            repeatable.map_or("-", |same| if same { "yes" } else { "no" }).into(),
            row.status.to_string(),
        ]
    });
    console::table(&header, lines)
}

fn no_winner(report: &Report, shape: &[&Row]) -> Option<String> {
    let cosine = |row: &Row| row.number("cosine").unwrap_or(f64::NEG_INFINITY);
    let cases = shape.iter().filter(|row| !row.is_baseline() && report.winner(shape).is_none());
    let closest = cases.max_by(|a, b| cosine(a).total_cmp(&cosine(b)))?;
    let reason = closest.error.as_deref().unwrap_or("it has no time");
    Some(format!("No winner: the closest case, {}, is {}: {reason}", closest.id, closest.status))
}

/// A cosine is blind to scale, so a winner can pass it with every output too small.
fn off_scale(winners: &[&Row]) -> Option<String> {
    let limit = Gate::DEFAULT.max_gain_error;
    let is_off = |row: &&&Row| row.accuracy.gain.is_some_and(|gain| (gain - 1.0).abs() > limit);
    let shapes: Vec<&str> = winners.iter().filter(is_off).map(|row| row.shape.as_str()).collect();
    (!shapes.is_empty()).then(|| {
        format!(
            "Warning: the winner's gain is more than {limit} from 1 for {}. A cosine does not see \
             scale; --max-gain-error {limit} picks winners that keep it.",
            shapes.join(", ")
        )
    })
}

fn sampled(shape: &[&Row]) -> Option<String> {
    let is_part = |row: &Row, checked, whole| {
        row.number(checked).is_some_and(|size| Some(size) < row.number(whole))
    };
    let row = shape
        .iter()
        .find(|row| is_part(row, "checked_heads", "heads") || is_part(row, "checked_seq", "seq"))?;
    Some(format!(
        "{} was scored on a sample, from {} queries of {} head(s); --check full scores all.",
        row.shape,
        row.text("checked_seq"),
        row.text("checked_heads")
    ))
}

fn unverified(row: &Row) -> Option<String> {
    let reason = row.detail.get("unverified")?.as_str().filter(|_| row.accuracy.is_scored())?;
    Some(format!("Not verified, in {} and any like it: {reason}.", row.id))
}
