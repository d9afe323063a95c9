//! Layers of one shape and dtypes share an entry of the exported module, which must suit them all.

use anyhow::Result;

use super::ttnn_module::case_of;
use super::{Report, Row, Status};
use crate::hardware::MatmulCase;
use crate::program;
use crate::tensix::matmul::Arithmetic;

/// A row, and its case with `auto` resolved.
type Ran<'a> = (&'a Row, MatmulCase);

pub(super) struct Entry<'a> {
    /// The row that the config and the time come from.
    pub row: &'a Row,
    pub case: MatmulCase,
    pub worst_rel_l2: Option<f64>,
}

/// The fastest case that passed for every one of the winners' layers, if the report has one.
pub(super) fn choose<'a>(report: &'a Report, winners: &[&Ran]) -> Result<Option<Entry<'a>>> {
    let mut layers: Vec<Vec<Ran>> = Vec::new();
    for (winner, won) in winners {
        let mut layer = Vec::new();
        for row in report.rows.iter().filter(|row| row.shape == winner.shape) {
            let case = case_of(report, row)?;
            if (case.a_dtype, case.w_dtype) == (won.a_dtype, won.w_dtype) {
                layer.push((row, MatmulCase { config: program::resolve(&case), ..case }));
            }
        }
        layers.push(layer);
    }
    let bias = winners.iter().any(|(_, case)| case.bias);
    let entry = |&(row, case): &Ran<'a>| {
        let proofs: Vec<&Row> =
            layers.iter().map(|layer| proof(layer, &case)).collect::<Option<_>>()?;
        let worst_rel_l2 = proofs.iter().filter_map(|row| row.accuracy.rel_l2).reduce(f64::max);
        Some(Entry { row, case: MatmulCase { bias, ..case }, worst_rel_l2 })
    };
    let may_win = |(row, _): &&Ran| row.status == Status::Ok && !row.is_baseline();
    let entries: Vec<Entry> = layers.iter().flatten().filter(may_win).filter_map(entry).collect();
    let fastest = report.fastest(entries.iter().map(|entry| entry.row));
    Ok(entries.into_iter().find(|entry| Some(&entry.row.id) == fastest.map(|row| &row.id)))
}

/// The row that shows `case` passing for a layer: its own, or else one that has the same bits.
fn proof<'a>(layer: &[Ran<'a>], case: &MatmulCase) -> Option<&'a Row> {
    let case = MatmulCase { bias: layer.first()?.1.bias, ..*case };
    let bits = |case: &MatmulCase| Arithmetic::of(case, &case.config);
    let has_own = layer.iter().any(|(_, ran)| *ran == case);
    let may_borrow = !has_own && program::refusal(&case).is_none();
    let proves = |(row, ran): &&Ran| {
        row.status == Status::Ok && (*ran == case || may_borrow && bits(ran) == bits(&case))
    };
    layer.iter().find(proves).map(|&(row, _)| row)
}
