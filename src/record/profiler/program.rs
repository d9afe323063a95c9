//! The run of a program, read as a profile whose times are predicted.

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::groups::grouped;

use super::call::{MatmulCalls, ProfiledMatmul};
use super::flow::{CallId, Handover};
use super::operation::{OperationCall, ProfiledOperation, ShapeSource};
use super::read::Profile;
use crate::hardware::l1::TENSOR_ROOM;
use crate::hardware::{Grid, Matmul, MatmulFamily, Spec};
use crate::ops::matmul::resolve;
use crate::ops::{Op, Signature};
use crate::record::{CallForm, Kind, LineKeys, Report, Row, Tally};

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
        let (mut matmuls, mut others, mut by_row) = (Vec::new(), Vec::new(), IndexMap::new());
        for row in &report.rows {
            let calls = distinct_calls(row, grid, &mut matmuls, &mut others);
            by_row.insert(row.index, (&row.keys.read_by[..], calls));
        }
        matmuls.sort_by(|a, b| b.calls.tally.us.total_cmp(&a.calls.tally.us));
        others.sort_by(|a, b| b.tally.us.total_cmp(&a.tally.us));
        Ok(Self {
            device: 0,
            devices: vec![0],
            grid,
            operations,
            matmuls,
            others,
            handovers: handovers(&by_row),
            is_predicted: true,
            notes,
        })
    }
}

fn tally(row: &Row<LineKeys>) -> Tally {
    Tally { calls: row.keys.calls, us: row.times.predicted_us.unwrap_or(0.0) }
}

/// This is one distinct call of a row, with one of its forms and its number of calls.
type RowCall<'a> = (CallId, &'a CallForm, usize);

/// Adds the row's calls to the lists. Those that differ only in what else is in L1 share a config,
/// which must fit the fullest.
fn distinct_calls<'a>(
    row: &'a Row<LineKeys>,
    grid: Grid,
    matmuls: &mut Vec<ProfiledMatmul>,
    others: &mut Vec<ProfiledOperation>,
) -> Vec<RowCall<'a>> {
    let LineKeys { place, operation, forms, inexact, .. } = &*row.keys;
    let is_matmul = ["matmul", "linear"].iter().any(|name| operation.ends_with(name));
    let identity = |form: &CallForm| match form.matmul {
        Some(case) => (Some(Matmul { l1_taken: 0, ..case }), String::new()),
        None => (None, serde_json::json!([form.inputs, form.outputs, form.call]).to_string()),
    };
    let mut found = Vec::new();
    // A view or an upload runs no kernel.
    let running = forms.iter().filter(|counted| counted.form.call_us != Some(0.0));
    for alike in grouped(running, |counted| identity(&counted.form)) {
        let tally =
            Tally::sum(alike.iter().map(|own| Tally { calls: own.calls, us: own.total_us() }));
        let fullness =
            |form: &&CallForm| (form.matmul.map(|case| case.l1_taken), form.l1_tensor_bytes);
        let Some(form) = alike.iter().map(|own| &own.form).max_by_key(fullness) else { continue };
        let (code, lines, place) = (operation.clone(), Vec::new(), Some(place.clone()));
        if is_matmul || form.matmul.is_some() {
            let id = CallId::Matmul(matmuls.len());
            matmuls.push(matmul(
                form,
                inexact.as_deref(),
                MatmulCalls { id, code, tally, lines, place },
            ));
            found.push((id, form, tally.calls));
            continue;
        }
        let (id, call) = (CallId::Other(others.len()), call_of(form, grid));
        let types = call.as_ref().ok().map(|call| &call.types);
        others.push(ProfiledOperation {
            id,
            code,
            inputs: types.iter().flat_map(|types| types.inputs.present()).cloned().collect(),
            outputs: types.map(|types| types.outputs.clone()).unwrap_or_default(),
            call: call.map_err(|error| error.to_string()),
            shapes: ShapeSource::Listed,
            has_guessed_shards: false,
            tally,
            lines,
            place,
        });
        found.push((id, form, tally.calls));
    }
    found
}

fn matmul(form: &CallForm, inexact: Option<&str>, calls: MatmulCalls) -> ProfiledMatmul {
    let mut name: String =
        calls.place.iter().map(|place| format!("{}:{}", place.file, place.line)).collect();
    let case = form.matmul.map(|case| {
        let batch = if case.batch > 1 { format!("{}x", case.batch) } else { String::new() };
        name += &format!(" {batch}{}x{}x{}", case.m, case.k, case.n);
        // The search keeps a sharded matmul's family, so it must know which one ttnn chose.
        let is_open = case.config.family() == MatmulFamily::Auto && case.memory.any_sharded();
        Matmul {
            config: if is_open && calls.tally.us > 0.0 { resolve(&case) } else { case.config },
            ..case
        }
    });
    let obstacle = case.is_none().then(|| inexact.unwrap_or("the run holds no case for it").into());
    ProfiledMatmul { name, case, obstacle, is_like_convolution: false, calls, remarks: Vec::new() }
}

fn call_of(form: &CallForm, grid: Grid) -> Result<OperationCall> {
    let (op, types) = <(Op, Signature)>::deserialize(&form.call)?;
    types
        .inputs
        .present()
        .chain(&types.outputs)
        .try_for_each(|spec| Spec::check_shape(&spec.shape))?;
    let mut call = OperationCall::new(op, types.inputs, &types.outputs, grid)?;
    call.types.l1_room =
        TENSOR_ROOM.saturating_sub(form.l1_tensor_bytes.saturating_sub(call.types.l1_bytes(grid)));
    Ok(call)
}

/// Takes each row's readers and calls by its index. A result is handed over if one row alone reads the
/// results of its row, and one call of that row takes its type, as often as it is made.
fn handovers(by_row: &IndexMap<usize, (&[usize], Vec<RowCall>)>) -> Vec<Handover> {
    let mut all = Vec::new();
    for (readers, makers) in by_row.values() {
        let [reader] = readers else { continue };
        let Some((_, takers)) = by_row.get(reader) else { continue };
        for &(from, form, calls) in makers {
            let [result] = &form.outputs[..] else { continue };
            let is_alone =
                makers.iter().filter(|(_, own, _)| own.outputs == form.outputs).count() == 1;
            let takers =
                Vec::from_iter(takers.iter().filter(|(_, own, _)| own.inputs.contains(result)));
            if let [&(to, _, taken)] = takers[..]
                && is_alone
                && taken == calls
                && to != from
            {
                all.push(Handover { from, to, calls, lines: Default::default() });
            }
        }
    }
    all
}
