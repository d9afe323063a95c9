//! The run of a program, read as a profile whose times are predicted.

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;

use super::{Profile, ProfiledMatmul};
use crate::hardware::{Matmul, MatmulFamily};
use crate::ops::matmul::resolve;
use crate::record::{Kind, LineKeys, Report, Row, Tally};

impl Profile {
    pub fn of_program(report: Report) -> Result<Self> {
        ensure!(
            report.kind == Kind::Run,
            "it is a report of {}; give a profile, or a report of `run`",
            report.kind
        );
        let (grid, notes) = (report.device.grid, Vec::from_iter(report.shortfall()));
        let report: Report<LineKeys> =
            report.converted().map_err(|_| anyhow!("a row is damaged"))?;
        let mut operations = IndexMap::<String, Tally>::new();
        for row in &report.rows {
            *operations.entry(row.keys.operation.clone()).or_default() += tally(row);
        }
        operations.retain(|_, tally| tally.us > 0.0);
        ensure!(!operations.is_empty(), "no call in it has a predicted time");
        operations.sort_by(|_, a, _, b| b.us.total_cmp(&a.us));
        let mut matmuls: Vec<_> = report.rows.iter().flat_map(matmuls_of).collect();
        matmuls.sort_by(|a, b| b.tally.us.total_cmp(&a.tally.us));
        Ok(Self {
            device: 0,
            devices: vec![0],
            grid,
            operations,
            matmuls,
            others: Vec::new(),
            is_predicted: true,
            notes,
        })
    }
}

fn tally(row: &Row<LineKeys>) -> Tally {
    Tally { calls: row.keys.calls, us: row.times.predicted_us.unwrap_or(0.0) }
}

/// Calls that differ only in what else is in L1 share a config, which must fit the fullest.
fn matmuls_of(row: &Row<LineKeys>) -> Vec<ProfiledMatmul> {
    let LineKeys { place, operation, forms, inexact, .. } = &*row.keys;
    let mut cases = IndexMap::<Matmul, (u64, Tally)>::new();
    for counted in forms {
        let Some(case) = counted.form.matmul else { continue };
        let (l1_taken, tally) = cases.entry(Matmul { l1_taken: 0, ..case }).or_default();
        *l1_taken = case.l1_taken.max(*l1_taken);
        *tally += Tally { calls: counted.calls, us: counted.total_us() };
    }
    let at = format!("{}:{}", place.file, place.line);
    let matmul = |name, case, obstacle, tally| ProfiledMatmul {
        name,
        case,
        obstacle,
        is_in_convolution: false,
        place: Some(place.clone()),
        remarks: Vec::new(),
        tally,
    };
    if cases.is_empty() && ["matmul", "linear"].iter().any(|name| operation.ends_with(name)) {
        let why = inexact.clone().unwrap_or_else(|| "the run holds no case for it".into());
        return vec![matmul(at, None, Some(why), tally(row))];
    }
    let known = |(case, (l1_taken, tally)): (Matmul, (u64, Tally))| {
        // The search keeps a sharded matmul's family, so it must know which one ttnn chose.
        let is_open = case.config.family() == MatmulFamily::Auto && case.memory.any_sharded();
        let config = if is_open && tally.us > 0.0 { resolve(&case) } else { case.config };
        let batch = if case.batch > 1 { format!("{}x", case.batch) } else { String::new() };
        let name = format!("{at} {batch}{}x{}x{}", case.m, case.k, case.n);
        matmul(name, Some(Matmul { l1_taken, config, ..case }), None, tally)
    };
    cases.into_iter().map(known).collect()
}
