//! The tables of `attention`: the best chunk sizes at each setting, then each shape's winner.

use super::Detail;
use super::cells::{self, fixed, or_dash};
use super::sweep::{self, TitledCells};
use crate::groups::grouped;
use crate::record::{AttentionKeys, Keys, Report, Row, Status};
use crate::sweep::file::distinct;

pub fn render(report: &Report<AttentionKeys>, detail: Detail) -> String {
    // Each setting shows its fastest `ok` case, or else the fastest that ran, or else the first.
    let settings =
        grouped(&report.rows, |row| (&row.shape, row.keys.precision(), row.keys.approximations()));
    let best = settings.iter().map(|rows| {
        let inaccurate = rows.iter().copied().filter(|row| row.status == Status::Inaccurate);
        report.winner(rows).or(report.fastest(inaccurate)).unwrap_or(rows[0])
    });
    let title = "Best chunk sizes at each setting (shapes are heads x seq x head_dim, then kv_seq if it differs)";
    let details = sweep::table(title, lines(report, best.collect()));
    let winners = sweep::winners(report, lines(report, report.winners()), detail);
    let is_lax = report.args.get("max_gain_error").is_some_and(|limit| limit.is_null());
    let lax = "Warning: this stored run had no limit on gain or PCC. Run it again before you use a winner.";
    let own = sampled(report).into_iter().chain(is_lax.then(|| lax.into()));
    let remarks = cells::paragraph(sweep::remarks(report, detail).into_iter().chain(own));
    sweep::with_details(details, "the best chunk sizes at each setting", [winners, remarks], detail)
}

fn lines(report: &Report<AttentionKeys>, rows: Vec<&Row<AttentionKeys>>) -> Vec<TitledCells> {
    // Longer names take the room of two columns. A case that does not repeat says so in its status.
    let has_room = (report.rows.iter())
        .all(|row| row.shape == row.keys.shape.to_string() && row.keys.approximations().is_empty());
    let line = |row: &Row<AttentionKeys>| {
        let keys = &row.keys;
        let [dtype, accumulation, chunks] = match keys.precision() {
            None => ["f32", "f32", "host"].map(String::from),
            Some((dtype, compute)) => {
                let chunks = format!("{}/{}", or_dash(keys.q_chunk), or_dash(keys.k_chunk));
                [dtype.to_string(), cells::accumulation(compute), chunks]
            }
        };
        let mut line = vec![
            ("shape", row.shape.clone()),
            ("kv", dtype),
            ("fid", [vec![&*or_dash(keys.fidelity)], keys.approximations()].concat().join("+")),
            ("acc", accumulation),
            ("chunks", chunks),
            (cells::time_header(report), cells::time(report, row)),
            ("cosine", fixed(keys.cosine, 5)),
            ("pcc", fixed(row.accuracy.pcc, 5)),
            ("max_abs", or_dash(row.accuracy.max_abs.map(|error| format!("{error:.1e}")))),
            ("gain", fixed(row.accuracy.gain, 3)),
            ("repeats", or_dash(keys.repeatable.map(cells::yes_or_no))),
            ("status", row.status.to_string()),
        ];
        line.retain(|(title, _)| has_room || !["max_abs", "repeats"].contains(title));
        line
    };
    rows.into_iter().map(line).collect()
}

fn sampled(report: &Report<AttentionKeys>) -> Option<String> {
    let is_sampled = |row: &&Row<AttentionKeys>| {
        let whole = (row.keys.shape.heads, row.keys.shape.seq);
        row.keys.checked.is_some_and(|part| (part.checked_heads, part.checked_seq) != whole)
    };
    let shapes = distinct(report.rows.iter().filter(is_sampled).map(|row| row.shape.as_str()));
    (!shapes.is_empty()).then(|| {
        format!("Only a sample of {} was scored; --check full scores all.", shapes.join(", "))
    })
}
