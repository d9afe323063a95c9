//! Fixes of every kind in one form.

use crate::hardware::{ComputeConfig, Matmul, MatmulFamily, Placement};
use crate::record::{
    AdviceKeys, CallFix, ChangedCall, NamedCalls, ProfileResults, Report, Row, Suggestion,
    other_settings,
};
use crate::views::tables::cells;

/// A fix names this many lines of the profile.
const MOST_LINES: usize = 3;

pub(super) struct ShownFix<'a> {
    /// This says which calls it is for.
    pub title: String,
    /// These are short texts for the config as it is and as it would be.
    pub configs: [String; 2],
    pub calls: usize,
    pub call_us: [f64; 2],
    pub rel_l2: [Option<f64>; 2],
    pub remarks: Vec<String>,
    pub python: Option<&'a str>,
    /// This is the saving of each operation that it changes.
    pub savings: Vec<(&'a str, f64)>,
    pub condition: Option<&'a str>,
    pub is_uncertain: bool,
    pub is_extrapolated: bool,
    pub is_measured: bool,
}

pub(super) fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if percent >= 0.1 || percent == 0.0 => format!("{percent:.1}%"),
        percent if percent >= 0.01 => format!("{percent:.2}%"),
        _ => "<0.01%".into(),
    }
}

/// Returns every fix of the report, the best first.
pub(super) fn all<'a>(
    report: &'a Report<AdviceKeys>,
    results: &'a ProfileResults,
) -> Vec<ShownFix<'a>> {
    let of_row = |row: &'a Row<AdviceKeys>| {
        Some(ShownFix::of_matmul(row, row.keys.suggestion.as_deref()?, results))
    };
    let mut all = Vec::from_iter(
        report.rows.iter().filter_map(of_row).chain(results.fixes.iter().map(ShownFix::of_calls)),
    );
    all.sort_by(|a, b| b.saving_us().total_cmp(&a.saving_us()));
    all
}

/// An older report does not say which op code a matmul had, so it counts as the heaviest that it could.
pub(super) fn operation_of<'a>(keys: &'a AdviceKeys, results: &'a ProfileResults) -> &'a str {
    let is_matmul =
        |code: &&String| ["matmul", "linear"].iter().any(|name| code.to_lowercase().contains(name));
    keys.operation.as_ref().or(results.operations.keys().find(is_matmul)).map_or("", |code| code)
}

pub(super) fn saving_us<'a>(fixes: impl IntoIterator<Item = &'a ShownFix<'a>>) -> f64 {
    fixes.into_iter().fold(0.0, |all, fix| all + fix.saving_us())
}

pub(super) fn short_code(code: &str) -> &str {
    let stem = code.strip_suffix("DeviceOperation").or(code.strip_suffix("Operation"));
    stem.filter(|rest| !rest.is_empty()).unwrap_or(code)
}

fn on_lines(lines: &[u64], calls: usize) -> String {
    let first = Vec::from_iter(lines.iter().take(MOST_LINES).map(u64::to_string)).join(", ");
    match calls {
        _ if lines.is_empty() => String::new(),
        1 => format!(", on line {first}"),
        calls if calls <= MOST_LINES => format!(", on lines {first}"),
        _ => format!(", on lines {first}, ..."),
    }
}

fn bits(changes: bool) -> String {
    if changes { "the bits may change" } else { "same bits" }.into()
}

impl<'a> ShownFix<'a> {
    pub fn saving_us(&self) -> f64 {
        self.savings.iter().map(|(_, us)| us).sum()
    }

    pub fn is_doubtful(&self) -> bool {
        self.is_uncertain || self.is_extrapolated || self.condition.is_some()
    }

    fn of_matmul(
        row: &'a Row<AdviceKeys>,
        suggestion: &'a Suggestion,
        results: &'a ProfileResults,
    ) -> Self {
        let keys = &*row.keys;
        let words = keys.case.as_ref().map(setting).unwrap_or_default();
        let is_measured = row.times.trace_us.and(suggestion.times.trace_us).is_some();
        Self {
            title: format!("{} {words}{}", keys.name, on_lines(&keys.profile_lines, keys.calls)),
            configs: [cells::or_dash(keys.variant.as_ref()), suggestion.variant.clone()],
            calls: keys.calls,
            call_us: [keys.call_us(), keys.expected_us()],
            rel_l2: [row.accuracy.rel_l2, suggestion.rel_l2],
            remarks: suggestion
                .changes_bits
                .map(bits)
                .into_iter()
                .chain(remarks_on(row, suggestion))
                .collect(),
            python: None,
            savings: vec![(operation_of(keys, results), keys.saving_us)],
            condition: keys.condition.as_deref(),
            is_uncertain: keys.uncertain,
            is_extrapolated: suggestion.extrapolated.is_some() && !is_measured,
            is_measured,
        }
    }

    fn of_calls(fix: &'a CallFix) -> Self {
        let first_lines =
            fix.changed.first().map(|call| on_lines(&call.named.profile_lines, fix.calls));
        let named = |call: &ChangedCall| {
            let NamedCalls { operation, tensors, place, .. } = &call.named;
            let at = place.as_ref().map(|place| format!("{}:{} ", place.file, place.line));
            format!("{}{} {tensors}", at.unwrap_or_default(), short_code(operation))
        };
        let sum = |of: fn(&ChangedCall) -> f64| fix.changed.iter().map(of).sum();
        let saving = |call: &'a ChangedCall| {
            (&*call.named.operation, fix.calls as f64 * (call.us - call.expected_us))
        };
        let remarks = [
            Some(fix.action.clone()),
            (fix.added_moves > 0)
                .then(|| format!("the time includes {} added moves", fix.added_moves)),
            Some(bits(fix.changes_bits)),
            fix.uncertain.then(|| "uncertain: the model misses the time shown".into()),
        ];
        Self {
            title: Vec::from_iter(fix.changed.iter().map(named)).join(", then ")
                + &first_lines.unwrap_or_default(),
            configs: [String::new(), "the change below".into()],
            calls: fix.calls,
            call_us: [sum(|call| call.us), sum(|call| call.expected_us)],
            rel_l2: fix.rel_l2.map_or([None; 2], |errors| errors.map(Some)),
            remarks: remarks.into_iter().flatten().collect(),
            python: fix.python.as_deref(),
            savings: fix.changed.iter().map(saving).collect(),
            condition: fix.condition.as_deref(),
            is_uncertain: fix.uncertain,
            is_extrapolated: fix.extrapolated.is_some(),
            is_measured: false,
        }
    }
}

/// Returns words such as `bfp8 HiFi2 fp32 bias a-l1`.
fn setting(case: &Matmul) -> String {
    let mut words = vec![cells::matmul_setting(case).join(" ")];
    words.extend(case.bias.then(|| "bias".into()));
    words.extend(case.fused_activation.map(|activation| activation.to_string()));
    let plain = Matmul {
        compute: ComputeConfig { math_approx_mode: false, ..case.compute },
        a_shard: None,
        ..*case
    };
    words.extend(other_settings(&plain, Placement::Dram));
    words.join(" ")
}

fn remarks_on(row: &Row<AdviceKeys>, suggestion: &Suggestion) -> Vec<String> {
    let (keys, new) = (&row.keys, &suggestion.case);
    let function = |case: &Matmul| match case.config.family() {
        MatmulFamily::Minimal => "ttnn.experimental.minimal_matmul",
        _ => "ttnn.linear or ttnn.matmul",
    };
    let mut remarks = Vec::new();
    if let Some(old) = &keys.case {
        remarks.extend((setting(old) != setting(new)).then(|| format!("with {}", setting(new))));
        remarks.extend((function(old) != function(new)).then(|| format!("call {}", function(new))));
    }
    if let Some((before, after)) = row.times.trace_us.zip(suggestion.times.trace_us) {
        remarks
            .push(format!("measured: this card took {before:.1} us, and {after:.1} with the fix"));
    }
    if let Some(us) = row.times.predicted_us.filter(|_| keys.uncertain) {
        let ratio = us / keys.call_us();
        remarks.push(format!("uncertain: the model gives {ratio:.2} times the time shown"));
    }
    remarks.extend(keys.remarks.iter().cloned());
    remarks
}
