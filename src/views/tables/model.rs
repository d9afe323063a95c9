//! The tables of `model`: the answer, every variant, and then where the error and the time arise.

use indexmap::IndexMap;

use super::cells::{self, fixed, or_dash};
use super::{Detail, actions, network};
use crate::names::List;
use crate::record::{
    self, Keys, LayerFigures, ModelKeys, ModelResults, Results, added_up, worst_group,
};
use crate::views::console::table;

type ModelReport = record::Report<ModelKeys>;
type ModelRow = record::Row<ModelKeys>;

/// A brief view lists this many kinds of operation.
const BRIEF_OPERATIONS: usize = 8;
/// The top classes of this many images fit in a cell.
const LISTED_IMAGES: usize = 3;

pub fn render(report: &ModelReport, detail: Detail) -> String {
    let results = match &*report.results {
        Results::Model(results) => results,
        _ => &ModelResults::default(),
    };
    let ran: Vec<&ModelRow> = report.rows.iter().filter(|row| row.has_run()).collect();
    let shown = report.winner(&ran).or(cells::most_accurate(&ran));
    let is_scored = ran.iter().any(|row| row.accuracy.is_scored());
    let left_out = (!results.left_out.is_empty())
        .then(|| format!("The times leave out {}.", results.left_out.join("; ")));
    cells::sections([
        cells::paragraph(network::answer(report)),
        if is_scored { scores(report, results) } else { times_by_part(report) },
        cells::paragraph(shown.and_then(|row| inference_time(report, row))),
        cells::paragraph(top_labels(results).into_iter().chain(network::doubts(
            report,
            |_| true,
            detail,
        ))),
        (shown.zip(results.actions.as_ref()))
            .map(|(row, figures)| actions::render(&row.keys, figures))
            .unwrap_or_default(),
        match &results.plan {
            Some(findings) => super::plan::render(report, findings, detail),
            None => network::by_depth(&ran, depths).unwrap_or_default(),
        },
        shown
            .filter(|_| detail == Detail::Full || !is_scored)
            .map(|row| time_by_operation(row, detail))
            .unwrap_or_default(),
        cells::paragraph(left_out),
    ])
}

fn classes(tops: &[usize]) -> Option<String> {
    (1..=LISTED_IMAGES).contains(&tops.len()).then(|| List(tops.to_vec()).to_string())
}

/// A column that no variant has a figure for is left out.
fn scores(report: &ModelReport, results: &ModelResults) -> String {
    let places = |value: Option<f64>, places| value.map(|_| fixed(value, places));
    type Cell<'a> = &'a dyn Fn(&ModelRow) -> Option<String>;
    let columns: [(&str, Cell); 7] = [
        ("kl", &|row| places(row.keys.kl, 5)),
        ("top-1", &|row| places(row.keys.top1_agreement, 3)),
        ("perplexity", &|row| places(row.keys.perplexity, 3)),
        ("class", &|row| classes(&row.keys.top_classes)),
        ("worst group", &|row| Some(worst_group(&row.keys.action_groups)?.name.clone())),
        ("rel_l2", &|row| places(row.accuracy.rel_l2, 4)),
        ("pcc", &|row| places(row.accuracy.pcc, 5)),
    ];
    let columns =
        columns.iter().filter(|(_, cell)| report.rows.iter().any(|row| cell(row).is_some()));
    let leading = ["variant", "status", cells::time_header(report)];
    let header: Vec<_> =
        leading.into_iter().chain(columns.clone().map(|column| column.0)).collect();
    let lines = report.rows.iter().map(|row| {
        let figures = columns.clone().map(|(_, cell)| or_dash(cell(row)));
        leading_cells(report, row).into_iter().chain(figures).collect()
    });
    let reference = results.reference.as_ref().and_then(|reference| {
        let own = places(reference.perplexity, 3).or(classes(&reference.top_classes))?;
        let cell = |&name: &&str| match name {
            "variant" => "reference".into(),
            "perplexity" | "class" => own.clone(),
            _ => String::new(),
        };
        Some(header.iter().map(cell).collect())
    });
    table(&header, reference.into_iter().chain(lines))
}

fn leading_cells(report: &ModelReport, row: &ModelRow) -> [String; 3] {
    [row.keys.variant.clone(), row.status.to_string(), cells::time(report, row)]
}

/// The parts' times are predicted, so on silicon they do not stand beside the measured total.
fn times_by_part(report: &ModelReport) -> String {
    let by_part = report.rows.iter().map(|row| &row.keys.predicted_us_by_part);
    let widest = by_part.max_by_key(|parts| parts.len()).filter(|_| !report.device.is_silicon());
    let parts: Vec<&str> =
        widest.iter().flat_map(|parts| parts.keys()).map(|part| &**part).collect();
    let lines = report.rows.iter().map(|row| {
        let time = |&part: &&str| fixed(row.keys.predicted_us_by_part.get(part).copied(), 0);
        leading_cells(report, row).into_iter().chain(parts.iter().map(time)).collect()
    });
    table(&[&["variant", "status", cells::time_header(report)], &parts[..]].concat(), lines)
}

/// Says how long each part of a policy takes. On silicon these are the traced times.
fn inference_time(report: &ModelReport, row: &ModelRow) -> Option<String> {
    let (keys, on_silicon) = (&row.keys, report.device.is_silicon());
    let rate = if on_silicon { keys.inferences_per_s } else { keys.predicted_inferences_per_s }?;
    let ms =
        |layer: &LayerFigures| Some(layer.times.ranking_us(on_silicon)? * layer.calls as f64 / 1e3);
    let parts = added_up(keys.layers.iter().filter_map(|layer| Some((&*layer.part, ms(layer)?))));
    let parts = Vec::from_iter(parts.iter().map(|(part, ms)| format!("{part} {ms:.2}")));
    let (name, basis) = (&keys.variant, report.time_basis());
    Some(format!(
        "{name} makes a {basis} {rate:.1} inferences a second. In ms: {}.",
        parts.join(", ")
    ))
}

fn top_labels(results: &ModelResults) -> Option<String> {
    let labels = &results.reference.as_ref()?.top_labels;
    let fit = (1..=LISTED_IMAGES).contains(&labels.len());
    fit.then(|| format!("The reference's top class is {:?}.", labels.join("; ")))
}

fn depths(row: &ModelRow) -> Vec<(String, Option<f64>)> {
    let mut taps = row.keys.taps();
    if !row.keys.action_groups.is_empty() {
        // A policy is shown at the end of each part.
        let part = |(name, _): &(String, _)| name.split('.').next().unwrap_or_default().to_owned();
        taps = Vec::from_iter(
            taps.iter().map(|tap| (part(tap), tap.1.clone())).collect::<IndexMap<_, _>>(),
        );
    }
    taps.into_iter().map(|(name, accuracy)| (name, accuracy.rel_l2)).collect()
}

/// Lists the kinds of operation from the costliest down, with a column for each part.
fn time_by_operation(row: &ModelRow, detail: Detail) -> String {
    let ModelKeys {
        variant, predicted_us_by_part: parts, predicted_us_by_operation, layers, ..
    } = &*row.keys;
    let in_part = |part: &String| {
        added_up(
            layers.iter().filter(|layer| layer.part == *part).flat_map(LayerFigures::operations),
        )
    };
    let (columns, total): (Vec<_>, f64) =
        (parts.keys().map(in_part).collect(), parts.values().sum());
    let line = |name: &str, times: Vec<Option<f64>>, sum: f64| {
        let times = times.into_iter().chain([Some(sum)]).map(|us| fixed(us, 0));
        [name.into()]
            .into_iter()
            .chain(times)
            .chain([format!("{:.0}%", 100.0 * sum / total)])
            .collect()
    };
    let operations = predicted_us_by_operation.clone().sorted_by(|_, a, _, b| b.total_cmp(a));
    let listed = if detail == Detail::Brief { BRIEF_OPERATIONS } else { usize::MAX };
    let lines = operations.take(listed).map(|(name, sum)| {
        line(&name, columns.iter().map(|column| column.get(&name).copied()).collect(), sum)
    });
    let sums = line("all", parts.values().copied().map(Some).collect(), total);
    let first = format!("predicted us, {variant}");
    let header =
        [&*first].into_iter().chain(parts.keys().map(|part| &**part)).chain(["all", "share"]);
    table(&header.collect::<Vec<_>>(), lines.chain([sums]))
}
