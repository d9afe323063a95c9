//! The row of one profiled matmul: how well it is predicted, and what would be faster.

use super::calls::misses;
use super::operands::{CornerScorer, arithmetic};
use super::search::{Freedom, MIN_GAIN, faster_cases, keeps_depth};
use crate::hardware::{Card, Matmul, Placement};
use crate::ops::Operation;
use crate::ops::matmul::{assess, spare_l1_bytes};
use crate::record::profiler::{MatmulCalls, ProfiledMatmul};
use crate::record::{AdviceKeys, Row, Suggestion, Times, case_id};
use crate::workload::Conditions;
use crate::workload::matmul::trial::spelt_out;

const NOT_IN_CONV2D: &str = "it is a ttnn.linear or ttnn.matmul, or you make it one; a 1x1 conv2d looks \
                             the same in a profile, and takes no matmul config";

/// Returns the row with the current config's prediction, and no suggestion yet.
pub(super) fn assessed(matmul: ProfiledMatmul, card: &Card) -> Row<AdviceKeys> {
    let ProfiledMatmul { name, case, obstacle, is_like_convolution, calls, remarks } = matmul;
    let MatmulCalls { code, tally, lines, place, .. } = calls;
    let assessment = case.map(|case| assess(&case, card));
    let predicted_us = assessment.as_ref().and_then(|assessment| assessment.predicted_us);
    let l1_bytes = assessment.as_ref().and_then(|assessment| assessment.l1_bytes);
    // The call ran, so a shortage of memory is this tool's own miscount and no obstacle.
    let rule =
        assessment.and_then(|assessment| assessment.error).filter(|_| predicted_us.is_none());
    let reason = obstacle.or(rule.map(|rule| format!("it breaks a rule of the model: {rule}")));
    let modelled = reason.is_none();
    let variant = case.map(|case| spelt_out(&case.config));
    let id = case
        .zip(variant.as_ref())
        .map(|(case, variant)| case_id(&name, &case, variant, Placement::Dram));
    let id = id.unwrap_or_else(|| name.clone());
    let keys = AdviceKeys {
        name,
        operation: Some(code),
        profile_lines: lines,
        calls: tally.calls,
        profiled_us: place.is_none().then_some(tally.mean_us()),
        run_predicted_us: place.is_some().then_some(tally.mean_us()),
        case,
        variant,
        l1_bytes,
        modelled,
        uncertain: misses(predicted_us, tally.mean_us()),
        suggestion: None,
        saving_us: 0.0,
        saving_share: 0.0,
        reason,
        remarks,
        place,
        condition: is_like_convolution.then(|| NOT_IN_CONV2D.into()),
    };
    let mut row = Row::planned(id.clone(), id, keys);
    row.times.predicted_us = predicted_us;
    row
}

/// Gives a modelled row its emulated error, and a suggestion or the reason why it has none.
pub(super) fn suggest(row: &mut Row<AdviceKeys>, freedom: &Freedom, conditions: &Conditions) {
    let Some((current, current_us)) = row.keys.case.zip(row.times.predicted_us) else { return };
    let mut scorer = CornerScorer::new(&current, conditions.seed);
    let mut score = |case: &Matmul| match &mut scorer {
        Ok(scorer) => scorer.score(case).map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    match score(&current) {
        Ok(accuracy) => row.accuracy = accuracy,
        Err(why) => row.keys.remarks.push(format!("the error is unknown: {why}")),
    }
    let faster = faster_cases(&current, current_us, freedom, &conditions.card);
    let why_none = match (faster.is_empty(), keeps_depth(&current)) {
        (false, _) if freedom.budget.is_none() => {
            "every faster config adds to the error; --max-rel-l2 allows that".into()
        }
        (false, _) => "nothing that is faster meets the budget".into(),
        (true, true) => "its K block must suit shards that the profile does not give".into(),
        (true, false) => format!("nothing is predicted to be {}% faster", 100.0 * MIN_GAIN),
    };
    let chosen = faster.into_iter().find_map(|(case, assessment)| {
        let accuracy = score(&case).unwrap_or_default();
        let is_kept = (case.w_dtype, case.compute) == (current.w_dtype, current.compute);
        let is_judged = is_kept || accuracy.is_scored();
        let passes = is_judged && freedom.allows(&row.accuracy, &accuracy);
        passes.then(|| Suggestion {
            case,
            variant: spelt_out(&case.config),
            times: Times { predicted_us: assessment.predicted_us, ..Times::default() },
            expected_us: None,
            rel_l2: accuracy.rel_l2,
            pcc: accuracy.pcc,
            l1_bytes: assessment.l1_bytes,
            l1_spare_bytes: spare_l1_bytes(&case),
            extrapolated: assessment.extrapolated,
            changes_bits: Some(
                arithmetic(&case) != arithmetic(&current) || current.arithmetic_key().is_none(),
            ),
        })
    });
    row.keys.reason = chosen.is_none().then_some(why_none);
    row.keys.suggestion = chosen.map(Box::new);
}
