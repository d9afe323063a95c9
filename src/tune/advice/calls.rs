//! The prediction of every call but the matmuls, and what any call that a fix may change has in common.

use crate::graph::{Graph, Program, Step};
use crate::groups::grouped;
use crate::hardware::l1::RESERVED_BYTES;
use crate::hardware::{Card, DType, Placement, Spec};
use crate::ops::matmul::{a_spec, assess, out_spec, spare_l1_bytes, w_spec};
use crate::ops::{Inputs, Op, Signature};
use crate::record::profiler::{NOT_MODELLED, OperationCall, ProfiledOperation, ShapeSource};
use crate::record::{
    AdviceKeys, CallFix, ChangedCall, FixKind, MAX_MISS, NamedCalls, OtherCall, Row, Tally,
    Unmodelled,
};

/// In a trace, about this many microseconds pass between two calls.
pub(super) const GAP_US: f64 = 0.5;

/// Shapes that stand in for stale ones are wrong if the time is off by this factor.
const WRONG_SHAPES_FACTOR: f64 = 3.0;

pub(super) fn misses(predicted_us: Option<f64>, us: f64) -> bool {
    predicted_us.is_none_or(|predicted| (predicted / us - 1.0).abs() > MAX_MISS)
}

/// Returns words such as `8x512x64 bfp8 l1`, which leave out bf16, DRAM and tiles.
fn tensor_words(spec: &Spec) -> String {
    let sizes = spec.shape.iter().skip_while(|&&size| size == 1).map(usize::to_string);
    let words = [
        Some(sizes.reduce(|all, size| format!("{all}x{size}")).unwrap_or_else(|| "1".into())),
        (spec.format != DType::Bf16).then(|| spec.format.to_string()),
        (spec.memory.placement != Placement::Dram).then(|| spec.memory.placement.to_string()),
        spec.row_major.then(|| "row-major".into()),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

fn named(other: &ProfiledOperation) -> NamedCalls {
    let ends = other.inputs.first().into_iter().chain(other.outputs.first());
    let mut words = Vec::from_iter(ends.map(tensor_words));
    words.dedup();
    NamedCalls {
        operation: other.code.clone(),
        tensors: words.join(" -> "),
        profile_lines: other.lines.clone(),
        place: other.place.clone(),
    }
}

pub(super) fn predicted(other: &ProfiledOperation, card: &Card) -> OtherCall {
    let (us, call) = (other.tally.mean_us(), other.call.as_ref().ok());
    let is_near =
        |predicted_us: f64| (predicted_us / us).max(us / predicted_us) < WRONG_SHAPES_FACTOR;
    let (predicted_us, remark) = match (other.shapes, &other.call) {
        _ if other.place.is_some() => (Some(us).filter(|&us| us > 0.0), None),
        (_, Err(why)) => (None, Some(why.as_str())),
        (ShapeSource::Inferred, Ok(call)) if call.predicted_us(card).is_some_and(is_near) => (
            call.predicted_us(card),
            Some("its shapes are stale, so those of the result before it are taken"),
        ),
        (ShapeSource::Inferred | ShapeSource::Stale, _) => (None, Some("its shapes are stale")),
        (ShapeSource::Listed, Ok(call)) => (call.predicted_us(card), call.assumption()),
    };
    OtherCall {
        named: named(other),
        calls: other.tally.calls,
        profiled_us: other.place.is_none().then_some(us),
        predicted_us,
        uncertain: misses(predicted_us, us),
        extrapolated: call.and_then(|call| call.op.extrapolated(&call.types, call.grid, card)),
        remark: remark.map(Into::into),
    }
}

/// Sums the calls without a prediction by operation and reason, the heaviest first.
pub(super) fn unmodelled(
    rows: &[Row<AdviceKeys>],
    others: &[OtherCall],
    total_us: f64,
) -> Vec<Unmodelled> {
    let matmuls = rows.iter().filter(|row| row.times.predicted_us.is_none()).map(|row| {
        let AdviceKeys { operation, reason, calls, profiled_us, .. } = &*row.keys;
        (operation.clone().unwrap_or_default(), reason.clone(), *calls, *profiled_us)
    });
    let others = others.iter().filter(|other| other.predicted_us.is_none()).map(|other| {
        let reason = other.remark.clone().filter(|why| why != NOT_MODELLED);
        (other.named.operation.clone(), reason, other.calls, other.profiled_us)
    });
    let sum = |alike: Vec<(String, Option<String>, usize, Option<f64>)>| {
        let us: Option<f64> = alike.iter().map(|&(.., calls, us)| Some(calls as f64 * us?)).sum();
        let (calls, (operation, reason, ..)) =
            (alike.iter().map(|own| own.2).sum(), alike[0].clone());
        Unmodelled { operation, reason, calls, us, share: us.map(|us| us / total_us) }
    };
    let groups = grouped(matmuls.chain(others), |own| (own.0.clone(), own.1.clone()));
    let mut all = Vec::from_iter(groups.into_iter().map(sum));
    all.sort_by(|a, b| b.us.unwrap_or(0.0).total_cmp(&a.us.unwrap_or(0.0)));
    all
}

/// This is what the model says of some calls that ttnn accepts.
pub(super) struct CallOutlook {
    pub us: f64,
    /// Further tensors could take this much of each core's L1.
    pub spare_l1: u64,
    pub extrapolated: Option<String>,
}

impl CallOutlook {
    /// The steps of `program` stand where `call` stood, and have as much of L1.
    pub fn of_program(program: &Program, call: &OperationCall, card: &Card) -> Option<Self> {
        let mut all = Self { us: 0.0, spare_l1: u64::MAX, extrapolated: None };
        let resident = program.resident(|spec| spec.l1_bytes(call.grid) as f64);
        for (Step { op, types, .. }, tensors) in program.steps.iter().zip(resident) {
            let types = &Signature { l1_room: call.types.l1_room, ..types.clone() };
            let buffers = op.check(types, call.grid).ok()?.saturating_sub(RESERVED_BYTES);
            all.spare_l1 = all.spare_l1.min(types.l1_room.checked_sub(buffers + tensors as u64)?);
            all.us += op.predict_us(types, call.grid, card)?;
            all.extrapolated = all.extrapolated.or(op.extrapolated(types, call.grid, card));
        }
        Some(all)
    }

    pub fn of(call: &OperationCall, card: &Card) -> Option<Self> {
        if let Op::Matmul(case) = &call.op {
            let assessment = assess(case, card);
            let us = assessment
                .predicted_us
                .filter(|_| assessment.error.or(assessment.warning).is_none())?;
            let spare_l1 = spare_l1_bytes(case).saturating_sub(case.l1_taken);
            return Some(Self { us, spare_l1, extrapolated: assessment.extrapolated });
        }
        let mut graph = Graph::outline();
        let inputs =
            call.types.inputs.try_map(|spec| anyhow::Ok(graph.declare(spec.clone()))).ok()?;
        graph.program.steps.push(Step {
            op: call.op.clone(),
            inputs,
            types: call.types.clone(),
            site: None,
        });
        Self::of_program(&graph.program, call, card)
    }

    /// Says whether it leaves the `reserve` free, or as much as the `current` calls do.
    pub fn leaves(&self, reserve: u64, current: &Self) -> bool {
        self.spare_l1 >= reserve.min(current.spare_l1)
    }
}

/// A fix may change this call: it is modelled, and nothing about it is guessed.
pub(super) struct FixableCall {
    pub named: NamedCalls,
    pub tally: Tally,
    pub call: OperationCall,
    pub outlook: CallOutlook,
    pub has_guessed_shards: bool,
    /// Another fix may put this call in its place.
    pub suggested: Option<Op>,
}

impl FixableCall {
    pub fn of_other(other: &ProfiledOperation, card: &Card) -> Option<Self> {
        let call = other.certain_call()?.clone();
        // A move makes room in memory, which is meant.
        let is_meant = other.is_given_its_result() || other.code.starts_with("Move");
        let outlook =
            CallOutlook::of(&call, card).filter(|outlook| !is_meant && outlook.us > 0.0)?;
        let ProfiledOperation { tally, has_guessed_shards, .. } = *other;
        Some(Self {
            named: named(other),
            tally,
            call,
            outlook,
            has_guessed_shards,
            suggested: None,
        })
    }

    pub fn of_matmul(keys: &AdviceKeys, card: &Card) -> Option<Self> {
        let case = keys.case.filter(|_| keys.modelled && keys.condition.is_none())?;
        let types = Signature::new(
            Inputs(vec![Some(a_spec(&case)), Some(w_spec(&case))]),
            vec![out_spec(&case)],
        );
        let call = OperationCall { op: case.into(), types, grid: case.device_grid };
        let named = NamedCalls {
            operation: keys.operation.clone()?,
            tensors: format!("{}x{}x{}", case.m, case.k, case.n),
            profile_lines: keys.profile_lines.clone(),
            place: keys.place.clone(),
        };
        let (outlook, suggested) =
            (CallOutlook::of(&call, card)?, keys.suggestion.as_ref().map(|own| own.case.into()));
        Some(Self {
            named,
            tally: keys.tally(),
            call,
            outlook,
            has_guessed_shards: false,
            suggested,
        })
    }

    pub fn is_uncertain(&self) -> bool {
        misses(Some(self.outlook.us), self.tally.mean_us())
    }

    /// Returns the call with its own time scaled as the model's, which becomes `predicted_us`.
    pub fn changed(&self, predicted_us: f64) -> ChangedCall {
        let us = self.tally.mean_us();
        ChangedCall {
            named: self.named.clone(),
            us,
            expected_us: us * predicted_us / self.outlook.us,
        }
    }
}

/// Returns a fix that keeps the bits and holds on no condition.
pub(super) fn plain_fix(
    kind: FixKind,
    action: String,
    calls: usize,
    changed: Vec<ChangedCall>,
) -> CallFix {
    let each_us: f64 = changed.iter().map(|call| call.us - call.expected_us).sum();
    CallFix {
        kind,
        action,
        python: None,
        calls,
        changed,
        added_moves: 0,
        changes_bits: false,
        rel_l2: None,
        condition: None,
        uncertain: false,
        extrapolated: None,
        saving_us: calls as f64 * each_us,
        saving_share: 0.0,
    }
}
