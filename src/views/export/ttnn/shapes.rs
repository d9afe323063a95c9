//! The entries for a sweep's shapes. Layers that a call cannot tell apart share an entry, which must
//! suit them all.

use anyhow::Result;
use serde_json::json;

use super::entry::{MatmulEntry, key};
use crate::groups::grouped;
use crate::hardware::Matmul;
use crate::ops::matmul;
use crate::record::{Report, Row, Status};

type Ran<'a> = (&'a Row, Matmul);

/// What a caller's tensors and its use of the result decide.
fn call_of(case: &Matmul) -> impl Eq + std::hash::Hash + use<> {
    (key(case), case.batch, case.broadcast, case.fused_activation)
}

pub(super) fn entries(
    report: &Report,
    winners: &[&Row],
    warnings: &mut Vec<String>,
) -> Result<Vec<MatmulEntry>> {
    let winners =
        winners.iter().map(|&row| Ok((row, report.matmul(row)?))).collect::<Result<Vec<Ran>>>()?;
    let mut entries = Vec::new();
    for sharers in grouped(&winners, |(_, case)| call_of(case)) {
        let names: Vec<String> = sharers.iter().map(|(row, _)| row.shape.clone()).collect();
        match fastest_for_all(report, &sharers)? {
            Some(entry) => entries.push(MatmulEntry { names, ..entry }),
            None => warnings.push(format!(
                "{} has no entry, because no case passed for all of {}. Tune them together.",
                key(&sharers[0].1),
                names.iter().map(|name| json!(name).to_string()).collect::<Vec<_>>().join(", ")
            )),
        }
    }
    Ok(entries)
}

/// Returns the fastest case that passed for every one of the winners' layers, if the report has one.
fn fastest_for_all(report: &Report, winners: &[&Ran]) -> Result<Option<MatmulEntry>> {
    let mut layers: Vec<Vec<Ran>> = Vec::new();
    for (winner, won) in winners {
        let rows = report.rows.iter().filter(|row| row.shape == winner.shape);
        let mut layer =
            rows.map(|row| Ok((row, report.matmul(row)?))).collect::<Result<Vec<Ran>>>()?;
        layer.retain(|(_, case)| call_of(case) == call_of(won));
        layers.push(layer);
    }
    let worst_rel_l2 = |case: &Matmul| {
        let proofs: Vec<&Row> =
            layers.iter().map(|layer| proof(layer, case)).collect::<Option<_>>()?;
        Some(proofs.iter().filter_map(|row| row.accuracy.rel_l2).reduce(f64::max))
    };
    let suits_all = |(row, case): &&Ran| row.may_win() && worst_rel_l2(case).is_some();
    // A winner need not be its shape's fastest case, so it keeps its place if it suits the others.
    let mut suitable: Vec<&Ran> = winners.iter().copied().filter(suits_all).collect();
    if suitable.is_empty() {
        suitable = layers.iter().flatten().filter(suits_all).collect();
    }
    let fastest = report.fastest(suitable.iter().map(|&&(row, _)| row));
    let chosen = suitable.into_iter().find(|(row, _)| Some(&row.id) == fastest.map(|row| &row.id));
    Ok(chosen.map(|(row, case)| MatmulEntry {
        names: Vec::new(),
        case: Matmul { bias: winners.iter().any(|(_, case)| case.bias), ..*case },
        us: report.time_us(row),
        rel_l2: worst_rel_l2(case).flatten(),
        padding: None,
    }))
}

/// Returns the row that shows `case` passing for a layer: its own, or else one that has the same bits.
fn proof<'a>(layer: &[Ran<'a>], case: &Matmul) -> Option<&'a Row> {
    let case = Matmul { bias: layer.first()?.1.bias, ..*case };
    let has_own = layer.iter().any(|(_, ran)| *ran == case);
    let may_borrow = !has_own && matmul::refusal(&case).is_none();
    let proves = |(row, ran): &&Ran| {
        row.status == Status::Ok && (*ran == case || may_borrow && ran.recipe() == case.recipe())
    };
    layer.iter().find(proves).map(|&(row, _)| row)
}
