//! Layers of one shape and dtypes share an entry of the exported module, which must suit them all.

use anyhow::Result;

use crate::hardware::Matmul;
use crate::ops::matmul;
use crate::record::{Report, Row, Status};
use crate::tensix::matmul::Arithmetic;

/// This pairs a row with its case, with `auto` resolved.
type Ran<'a> = (&'a Row, Matmul);

pub(super) struct Entry<'a> {
    /// The config and the time come from this row.
    pub row: &'a Row,
    pub case: Matmul,
    pub worst_rel_l2: Option<f64>,
}

/// Returns the fastest case that passed for every one of the winners' layers, if the report has one.
pub(super) fn choose<'a>(report: &'a Report, winners: &[&Ran]) -> Result<Option<Entry<'a>>> {
    let mut layers: Vec<Vec<Ran>> = Vec::new();
    for (winner, won) in winners {
        let mut layer = Vec::new();
        for row in report.rows.iter().filter(|row| row.shape == winner.shape) {
            let case = report.matmul(row)?;
            if (case.a_dtype, case.w_dtype) == (won.a_dtype, won.w_dtype) {
                layer.push((row, Matmul { config: matmul::resolve(&case), ..case }));
            }
        }
        layers.push(layer);
    }
    let bias = winners.iter().any(|(_, case)| case.bias);
    let entry = |&(row, case): &Ran<'a>| {
        let proofs: Vec<&Row> =
            layers.iter().map(|layer| proof(layer, &case)).collect::<Option<_>>()?;
        let worst_rel_l2 = proofs.iter().filter_map(|row| row.accuracy.rel_l2).reduce(f64::max);
        Some(Entry { row, case: Matmul { bias, ..case }, worst_rel_l2 })
    };
    let may_win = |(row, _): &&Ran| row.may_win();
    let entries: Vec<Entry> = layers.iter().flatten().filter(may_win).filter_map(entry).collect();
    let fastest = report.fastest(entries.iter().map(|entry| entry.row));
    Ok(entries.into_iter().find(|entry| Some(&entry.row.id) == fastest.map(|row| &row.id)))
}

/// Returns the row that shows `case` passing for a layer: its own, or else one that has the same bits.
fn proof<'a>(layer: &[Ran<'a>], case: &Matmul) -> Option<&'a Row> {
    let case = Matmul { bias: layer.first()?.1.bias, ..*case };
    let bits = |case: &Matmul| Arithmetic::of_case(case, &case.config);
    let has_own = layer.iter().any(|(_, ran)| *ran == case);
    let may_borrow = !has_own && matmul::refusal(&case).is_none();
    let proves = |(row, ran): &&Ran| {
        row.status == Status::Ok && (*ran == case || may_borrow && bits(ran) == bits(&case))
    };
    layer.iter().find(proves).map(|&(row, _)| row)
}
