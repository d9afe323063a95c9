//! From a profile to the configs that would speed it up. A card, if there is one, times them.

mod calls;
mod configs;
mod moves;
mod operands;
mod rows;
mod search;

use std::collections::HashMap;

use rayon::prelude::*;
use serde_json::json;

use self::calls::FixableCall;
use self::moves::MoveSearch;
use self::operands::MadeUpOperands;
pub use self::search::Freedom;
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::{BackendKind, Matmul, Platform};
use crate::names::stable_hash;
use crate::record::profiler::{CallId, Profile, ShapeSource};
use crate::record::{
    AdviceKeys, CallFix, Kind, Lossless, ProfileResults, Results, Row, Tally, Times,
};
use crate::workload::{Conditions, Job, Overview, set_times};

/// A report lists this many matmuls, and as many other calls, which bounds its size.
const MAX_ROWS: usize = 20_000;

pub struct Advice {
    rows: Vec<Row<AdviceKeys>>,
    results: ProfileResults,
    notes: Vec<String>,
    freedom: Freedom,
    seed: u64,
}

impl Advice {
    /// Searches for the `top` matmuls, and as many attentions and norms, that take the most time.
    pub fn new(
        profile: Profile,
        of_program: bool,
        freedom: Freedom,
        top: usize,
        conditions: &Conditions,
    ) -> Self {
        let Profile {
            device, devices, operations, mut matmuls, others, handovers, mut notes, ..
        } = profile;
        let card = &conditions.card;
        let total = Tally::sum(operations.values().copied());
        let all = Tally::sum(matmuls.iter().map(|matmul| matmul.calls.tally));
        let unlisted =
            Tally::sum(matmuls.drain(matmuls.len().min(MAX_ROWS)..).map(|m| m.calls.tally));
        let ids = Vec::from_iter(matmuls.iter().map(|matmul| matmul.calls.id));
        let mut rows: Vec<_> =
            matmuls.into_par_iter().map(|matmul| rows::assessed(matmul, card)).collect();
        tell_apart(&mut rows);

        let mut open: Vec<_> = rows.iter_mut().filter(|row| row.keys.reason.is_none()).collect();
        for row in open.drain(top.min(open.len())..) {
            row.keys.reason =
                Some(format!("only the heaviest {top} are searched; --top takes more"));
        }
        open.into_par_iter().for_each(|row| rows::suggest(row, &freedom, conditions));

        let of_rows = ids
            .into_iter()
            .zip(&rows)
            .map(|(id, row)| (id, FixableCall::of_matmul(&row.keys, card)));
        let of_others = others.iter().map(|other| (other.id, FixableCall::of_other(other, card)));
        let fixable: HashMap<_, _> =
            of_rows.chain(of_others).filter_map(|(id, call)| Some((id, call?))).collect();
        let has_config =
            |id: &CallId| fixable.get(id).is_some_and(|own| configs::has_config(&own.call.op));
        let searched =
            Vec::from_iter(others.iter().map(|other| other.id).filter(has_config).take(top));
        let faster = |id| Some((id, configs::faster(&fixable[&id], &freedom, conditions)?));
        let (taken, mut fixes): (Vec<CallId>, Vec<CallFix>) =
            searched.into_par_iter().filter_map(faster).unzip();
        let in_place = others.iter().filter(|other| other.is_given_its_result());
        let overwritten = in_place.flat_map(|other| &other.outputs).collect();
        let search = MoveSearch {
            overwritten,
            calls: &fixable,
            knows_flow: of_program,
            freedom: &freedom,
            conditions,
        };
        fixes.extend(search.fixes(&handovers, &taken));
        fixes.iter_mut().for_each(|fix| fix.saving_share = fix.saving_us / total.us);
        fixes.sort_by(|a, b| b.saving_us.total_cmp(&a.saving_us));
        fixes.truncate(MAX_ROWS);

        let stale = Tally::sum(
            others.iter().filter(|own| own.shapes != ShapeSource::Listed).map(|own| own.tally),
        );
        if stale.calls > 0 {
            notes.push(format!(
                "{} calls, with {:.1}% of the time, seem to repeat an earlier call's shapes and get no \
                 advice. `tracy --no-op-info-cache` avoids that.",
                stale.calls,
                100.0 * stale.us / total.us
            ));
        }
        if !of_program
            && (!fixes.is_empty() || rows.iter().any(|row| row.keys.suggestion.is_some()))
        {
            notes.push(format!(
                "A profile does not say what else was in L1. Each suggestion leaves room: {} KiB of \
                 each core's L1, or as much as the current config if that is less (--l1-reserve).",
                freedom.l1_reserve >> 10
            ));
        }
        let predicted = rows.iter().filter(|row| !row.keys.uncertain).map(|row| row.keys.tally());
        let predicted_us = Tally::sum(predicted).us;
        let mut other_calls =
            Vec::from_iter(others.iter().map(|other| calls::predicted(other, card)));
        let close = others.iter().zip(&other_calls).filter(|(_, call)| !call.uncertain);
        let others_us = Tally::sum(close.map(|(other, _)| other.tally)).us;
        let not_modelled = calls::unmodelled(&rows, &other_calls, total.us);
        other_calls.truncate(MAX_ROWS);
        let results = ProfileResults {
            of_program,
            device,
            devices,
            total_calls: total.calls,
            total_us: total.us,
            matmul_calls: all.calls,
            matmul_us: all.us,
            predicted_share: (all.calls > 0 && !of_program).then(|| predicted_us / all.us),
            operations,
            unlisted,
            predicted_share_of_all: (!of_program)
                .then(|| ((predicted_us + others_us) / total.us).min(1.0)),
            not_modelled,
            fixes,
            other_calls,
        };
        rows.iter_mut().for_each(|row| set_saving(row, total.us));
        Self { rows, results, notes, freedom, seed: conditions.seed }
    }
}

/// Numbers the rows whose ids are alike, as where only a placement differs.
fn tell_apart(rows: &mut [Row<AdviceKeys>]) {
    let mut counts = HashMap::new();
    for row in rows {
        let count = counts.entry(row.id.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            row.id += &format!("/{count}");
            row.shape = row.id.clone();
        }
    }
}

/// Applies the ratio of the two configs' times, measured if both are, to the profiled time.
fn set_saving(row: &mut Row<AdviceKeys>, total_us: f64) {
    let ratio = row.keys.suggestion.as_ref().and_then(|suggestion| {
        let ratio = |of: fn(&Times) -> Option<f64>| Some(of(&suggestion.times)? / of(&row.times)?);
        ratio(|times| times.trace_us).or(ratio(|times| times.predicted_us))
    });
    let saving_us = row.keys.tally().us * (1.0 - ratio.unwrap_or(1.0));
    (row.keys.saving_us, row.keys.saving_share) = (saving_us, saving_us / total_us);
    let expected_us = row.keys.expected_us();
    row.keys
        .suggestion
        .iter_mut()
        .for_each(|suggestion| suggestion.expected_us = Some(expected_us));
}

fn withdraw(keys: &mut AdviceKeys, reason: String) {
    (keys.suggestion, keys.reason) = (None, Some(reason));
}

impl Job for Advice {
    type Keys = AdviceKeys;

    fn describe(&self) -> Overview {
        let profiled = |hash, row: &Row<AdviceKeys>| {
            stable_hash(
                &json!([hash, row.keys.tally(), row.keys.case, row.keys.reason]).to_string(),
            )
        };
        Overview {
            kind: Kind::Advise,
            identity: json!([self.freedom, self.results, self.rows.iter().fold(0, profiled)]),
            made_up: vec!["weights".into(), "inputs".into()],
            notes: self.notes.clone(),
        }
    }

    fn plan(&self) -> Vec<Row<AdviceKeys>> {
        self.rows.clone()
    }

    /// A device runs the current config and the suggested one. The advice is withdrawn if it
    /// refuses the suggestion, or finds it no faster.
    fn run(
        &mut self,
        row: &mut Row<AdviceKeys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let on_device = executor.platform().backend() == BackendKind::Device;
        let cases = row.keys.case.zip(row.keys.suggestion.clone()).filter(|_| on_device);
        let Some((current, mut suggestion)) = cases else { return Ok(()) };
        let operands = match MadeUpOperands::new(&current, self.seed) {
            Ok(operands) => operands,
            Err(why) => {
                row.keys.remarks.push(format!("it was not run: {why}"));
                return Ok(());
            }
        };
        let mut measure = |case: &Matmul, times: &mut Times| -> Result<(), BackendError> {
            let graph = operands.product(case)?;
            executor.run(&graph)?;
            let is_silicon = executor.platform().is_silicon();
            let timed = if is_silicon { executor.time(&graph, timing)? } else { None };
            let Some(mut timed) = timed else { return Ok(()) };
            let fault = timed.fault.take();
            set_times(times, timed);
            fault.map_or(Ok(()), Err)
        };
        match measure(&current, &mut row.times) {
            Err(BackendError::Illegal(why)) => {
                row.keys.remarks.push(format!("this ttnn refuses the current config: {why}"))
            }
            outcome => outcome?,
        }
        let outcome = measure(&suggestion.case, &mut suggestion.times);
        let (variant, times) =
            (&suggestion.variant, row.times.trace_us.zip(suggestion.times.trace_us));
        match (&outcome, times) {
            (Err(error), _) => withdraw(&mut row.keys, format!("{variant} failed: {error}")),
            (_, Some((before, after))) if after >= before => {
                let reason =
                    format!("{variant} took {after:.1} us on the card, against {before:.1}");
                withdraw(&mut row.keys, reason);
            }
            _ => row.keys.suggestion = Some(suggestion),
        }
        set_saving(row, self.results.total_us);
        outcome
    }

    /// No two rows compete, so none is timed again.
    fn graph(&mut self, _: usize, _: &Platform) -> Result<Option<Graph>, BackendError> {
        Ok(None)
    }

    fn results(&self) -> Lossless<Results> {
        Results::Advise(Box::new(self.results.clone())).into()
    }
}
