//! The tables of `attention`: the best chunk sizes at each setting, then each shape's winner.

use super::cells::{self, fixed, or_dash};
use crate::groups::grouped;
use crate::metrics::Limits;
use crate::record::{self, AttentionKeys, CheckedPart, Keys, Status};
use crate::views::console;

type Report = record::Report<AttentionKeys>;
type Row = record::Row<AttentionKeys>;

pub fn render(report: &Report) -> String {
    let (shapes, winners) = (report.shapes(), report.winners());
    let remarks = (shapes.iter().filter_map(|shape| no_winner(report, shape)))
        .chain(off_scale(&winners))
        .chain(shapes.iter().filter_map(|shape| shape.iter().find_map(|row| sampled(row))))
        .chain(report.rows.iter().find_map(unverified))
        .chain(cells::ties(report));
    let remarks = cells::paragraph(remarks);
    let gate = if report.device.computes() {
        "case that passes the accuracy gate"
    } else {
        "legal case; accuracy was not checked"
    };
    format!(
        "Best chunk sizes at each setting (shapes are heads x seq x head_dim, then kv_seq if it differs)\n\
         {}\n\nWinner for each shape: the fastest {gate}\n{}\n\n{remarks}",
        table(report, best_chunks(report)),
        table(report, winners),
    )
}

/// Takes each setting's fastest `ok` case, or else the fastest that ran, or else the first.
fn best_chunks(report: &Report) -> Vec<&Row> {
    let settings =
        grouped(&report.rows, |row| (&row.shape, row.keys.precision(), row.keys.approximations()));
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
    // Longer names take the room of two columns. A case that does not repeat says so in its status.
    let is_plain =
        |row: &Row| row.shape == row.keys.shape.to_string() && row.keys.approximations().is_empty();
    let has_room = report.rows.iter().all(is_plain);
    let is_shown = |title: &&str| has_room || !["max_abs", "repeats"].contains(title);
    let lines = rows.into_iter().map(|row| {
        let keys = &row.keys;
        let [dtype, accumulation, chunks] = match keys.precision() {
            None => ["f32", "f32", "host"].map(String::from),
            Some((dtype, compute)) => {
                let chunks = format!("{}/{}", or_dash(keys.q_chunk), or_dash(keys.k_chunk));
                [dtype.to_string(), cells::accumulation(compute), chunks]
            }
        };
        let cells = [
            row.shape.clone(),
            dtype,
            [vec![or_dash(keys.fidelity).as_str()], keys.approximations()].concat().join("+"),
            accumulation,
            chunks,
            cells::time(report, row),
            fixed(keys.cosine, 6),
            or_dash(row.accuracy.max_abs.map(|error| format!("{error:.1e}"))),
            fixed(row.accuracy.gain, 3),
            or_dash(keys.repeatable.map(|same| if same { "yes" } else { "no" })),
            row.status.to_string(),
        ];
        header
            .iter()
            .zip(cells)
            .filter(|(title, _)| is_shown(title))
            .map(|(_, cell)| cell)
            .collect()
    });
    console::table(&Vec::from_iter(header.into_iter().filter(is_shown)), lines)
}

fn no_winner(report: &Report, shape: &[&Row]) -> Option<String> {
    let cosine = |row: &Row| row.keys.cosine.unwrap_or(f64::NEG_INFINITY);
    let cases = shape.iter().filter(|row| !row.keys.baseline);
    let closest = cases.max_by(|a, b| cosine(a).total_cmp(&cosine(b)))?;
    report.winner(shape).is_none().then(|| cells::no_winner(closest))
}

/// A cosine is blind to scale, so a winner can pass it with every output too small.
fn off_scale(winners: &[&Row]) -> Option<String> {
    let limit = Limits::MAX_GAIN_ERROR;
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

fn sampled(row: &Row) -> Option<String> {
    let CheckedPart { checked_heads, checked_seq } = row.keys.checked?;
    (checked_heads < row.keys.shape.heads || checked_seq < row.keys.shape.seq).then(|| {
        format!(
            "{} was scored on a sample, from {checked_seq} queries of {checked_heads} head(s); \
             --check full scores all.",
            row.shape
        )
    })
}

fn unverified(row: &Row) -> Option<String> {
    let reason = row.keys.unverified().filter(|_| row.accuracy.is_scored())?;
    Some(format!("Not verified, in {} and any like it: {reason}.", row.id))
}
