//! What is made from reports: `merge`, `compare`, `report` and `export`.
//!
//! `test_outside_tools.py` and `test_page.py` take the same outputs to other programs and a browser.

#[path = "../common/mod.rs"]
mod common;
mod compare;
mod export;
mod merge;
mod night_as_a_whole;
mod nights;
mod originals;
mod programs;
mod snapshots;
mod subjects;
mod users_text;
mod versions;

use common::{Folder, golden};
use serde_json::{Value, json};

const KINDS: [&str; 5] = ["prefill-matmul", "dit-block", "batched-gemm", "attention", "tune"];

/// The other commands whose reports are stored.
const OTHER_REPORTS: [&str; 6] = ["dit-plan", "model", "plan", "op", "advise", "run"];

/// A report that the emulator wrote at version 1.
fn committed(kind: &str) -> Value {
    serde_json::from_slice(&std::fs::read(golden(&format!("reports/v1/{kind}.json"))).unwrap())
        .unwrap()
}

fn cases(report: &mut Value) -> Vec<&mut Value> {
    if report["kind"] != "dit-block" {
        return report["rows"].as_array_mut().unwrap().iter_mut().collect();
    }
    let results = report["results"].as_object_mut().unwrap().iter_mut();
    results.filter(|(key, _)| key.starts_with("variant_")).map(|(_, case)| case).collect()
}

/// The first case that is `ok` and has a time.
fn first_ok(report: &mut Value) -> &mut Value {
    let is_ok = |case: &&mut Value| case["status"] == "ok" && !case["predicted_us"].is_null();
    cases(report).into_iter().find(is_ok).unwrap()
}

fn set_trace(case: &mut Value, us: f64, spread_us: f64) {
    case["trace_us"] = json!(us);
    case["trace_samples"] =
        json!({ "us": [us - spread_us, us, us + spread_us], "spread_us": spread_us });
}

/// The report as if a card had run every legal case in 100 µs, give or take 1.
fn as_if_measured(mut report: Value) -> Value {
    report["backend"] = json!("device");
    report["device"]["kind"] = json!("silicon");
    for case in cases(&mut report) {
        if case["status"] != "illegal" && case["baseline"] != true {
            set_trace(case, 100.0, 1.0);
            case["eager_us"] = json!(130.0);
        }
    }
    report
}

fn folder_with(files: &[(&str, &Value)]) -> Folder {
    let folder = Folder::new();
    files.iter().for_each(|(name, report)| folder.write(name, report.to_string()));
    folder
}

fn compare(old: &Value, new: &Value, flags: &str) -> common::Finished {
    folder_with(&[("old.json", old), ("new.json", new)])
        .run(&format!("compare old.json new.json {flags}"))
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "{word:?} is not in:\n{text}"));
}
