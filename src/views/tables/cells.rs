//! Cells and sentences that several tables share.

use std::fmt::Display;

use crate::hardware::{ComputeConfig, DType, Matmul, Placement};
use crate::record::{Keys, Report, Row, other_settings};
use crate::views::console::wrapped;

/// Returns the value as text, or `-` where there is none.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Returns a figure to some decimal places, or `-` where there is none.
pub fn fixed(value: Option<f64>, places: usize) -> String {
    or_dash(value.map(|value| format!("{value:.places$}")))
}

/// Returns the name of the time that ranks this report's cases, which says whether it was measured.
pub fn time_header<K>(report: &Report<K>) -> &'static str {
    if report.is_measured() { "trace_us" } else { "predicted_us" }
}

/// Returns that time, marked `e` if the trace failed and it is the eager one, or `*` if the model
/// extrapolated it.
pub fn time<K: Keys>(report: &Report<K>, row: &Row<K>) -> String {
    let is_eager = report.time_key(row) == "eager_us" && row.times.eager_us.is_some();
    let mark = match (is_eager, report.is_extrapolated(row)) {
        (true, _) => "e",
        (_, true) => "*",
        _ => "",
    };
    format!("{}{mark}", fixed(report.time_us(row), 1))
}

/// Returns `fp32` or `bf16`, with `+l1` if the packer helps to accumulate.
pub fn accumulation(compute: ComputeConfig) -> String {
    let packer = if compute.packer_l1_acc { "+l1" } else { "" };
    format!("{}{packer}", if compute.fp32_acc { "fp32" } else { "bf16" })
}

/// Returns the weights' dtype, and after it the activations' unless that is bf16.
pub fn dtypes(weights: impl Display, activations: DType) -> String {
    if activations == DType::Bf16 {
        weights.to_string()
    } else {
        format!("{weights}/{activations}")
    }
}

/// Returns the dtypes, the fidelity and the accumulation.
pub fn matmul_setting(&Matmul { w_dtype, a_dtype, compute, .. }: &Matmul) -> [String; 3] {
    [dtypes(w_dtype, a_dtype), compute.fidelity.to_string(), accumulation(compute)]
}

/// Returns the config's name, with a line below it for each setting that is not the default.
pub fn config(variant: &str, case: &Matmul) -> String {
    [vec![variant.into()], other_settings(case, Placement::Dram)].concat().join("\n")
}

pub fn yes_or_no(holds: bool) -> &'static str {
    if holds { "yes" } else { "no" }
}

pub fn common_header(report: &Report) -> [&'static str; 6] {
    ["case", "status", time_header(report), "pcc", "rel_l2", "gain"]
}

/// Returns the figures that a case of any kind has.
pub fn common(report: &Report, row: &Row) -> Vec<String> {
    let accuracy = &row.accuracy;
    let scores = [fixed(accuracy.pcc, 6), fixed(accuracy.rel_l2, 5), fixed(accuracy.gain, 4)];
    [[row.id.clone(), row.status.to_string(), time(report, row)], scores].concat()
}

/// Wraps each sentence, and puts them one below the other.
pub fn paragraph(sentences: impl IntoIterator<Item = String>) -> String {
    sentences.into_iter().map(|line| wrapped(&line)).collect::<Vec<_>>().join("\n")
}

/// Puts an empty line between the sections that are not empty.
pub fn sections(sections: impl IntoIterator<Item = String>) -> String {
    sections.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// Returns a sentence for each winner that ties with other cases.
pub fn ties<K: Keys>(report: &Report<K>) -> Vec<String> {
    let tie = |winner: &Row<K>| {
        let others: Vec<&str> = (winner.on_card.tied_with.iter())
            .map(|id| id.strip_prefix(&winner.shape).unwrap_or(id).trim_start_matches('/'))
            .collect();
        let sentence = format!("Tie: {} is no faster than {}", winner.id, others.join(" or "));
        (!others.is_empty()).then(|| wrapped(&sentence))
    };
    report.winners().into_iter().filter_map(tie).collect()
}

pub fn most_accurate<'a, K>(rows: &[&'a Row<K>]) -> Option<&'a Row<K>> {
    rows.iter().copied().min_by(|a, b| a.rel_l2_or_infinity().total_cmp(&b.rel_l2_or_infinity()))
}

/// Says how the `closest` case of a shape failed.
pub fn no_winner<K: Keys>(closest: &Row<K>) -> String {
    let reason = match &closest.error {
        Some(error) => format!("is {}: {error}", closest.status),
        None if closest.keys.is_hazard() => "has a hazard.".into(),
        None => "has no time.".into(),
    };
    format!("No winner: the closest case, {}, {reason}", closest.id)
}
