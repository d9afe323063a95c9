//! Every table and export of each form of report, held to the text in `golden/reports/views/`.
//!
//! After a deliberate change, `UPDATE_SNAPSHOTS=1 cargo test --test reports snapshots` rewrites
//! those files, and their diff shows what users will see.

use serde_json::{Value, json};

use crate::common::{Finished, golden};
use crate::originals::as_mb1;
use crate::{
    KINDS, OTHER_REPORTS, as_if_measured, cases, committed, first_ok, folder_with, set_trace,
};

/// Most exports are of the winners alone, which keeps the files small.
const COMMANDS: [&str; 8] = [
    "report new.json",
    "compare old.json new.json",
    "export new.json --format markdown --winners",
    "export new.json --format csv --winners",
    "export new.json --format junit --winners",
    "export new.json --format github-benchmark --winners",
    "export new.json --format tt-perf-report --winners",
    "export new.json --format ttnn",
];

/// Returns the data that the page embeds, with its first and last case.
fn page_data(page: &str) -> String {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    let mut data: Value = serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap();
    let cases = data[0].as_object_mut().unwrap().shift_remove("cases").unwrap();
    let cases = cases.as_array().unwrap();
    format!("{}\n{}\n{}\n", data[0], cases[0], cases[cases.len() - 1])
}

#[track_caller]
fn assert_snapshot(name: &str, old: &Value, new: &Value) {
    let folder = folder_with(&[("old.json", old), ("new.json", new)]);
    let mut text = String::new();
    for command in COMMANDS {
        let Finished { code, stdout, .. } = folder.run(command);
        text += &format!("$ {command} # exit {}\n{stdout}\n", code.unwrap());
    }
    folder.run("report new.json --html page.html").exits(0);
    text += "$ report new.json --html page.html\n";
    text += &page_data(&std::fs::read_to_string(folder.path("page.html")).unwrap());

    let path = golden(&format!("reports/views/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    for (number, (line, expected)) in (1..).zip(text.lines().zip(expected.lines())) {
        assert_eq!(line, expected, "{path}:{number}");
    }
    assert_eq!(text.len(), expected.len(), "{path}");
}

/// Returns the report of an earlier night, on which one case was faster and more accurate.
fn earlier(report: &Value) -> Value {
    let mut report = report.clone();
    let case = first_ok(&mut report);
    for key in ["predicted_us", "trace_us", "rel_l2"] {
        case[key] = json!(case[key].as_f64().map(|figure| figure / 2.0));
    }
    report
}

#[test]
fn the_emulators_reports() {
    for kind in KINDS.into_iter().chain(OTHER_REPORTS) {
        assert_snapshot(kind, &earlier(&committed(kind)), &committed(kind));
    }
}

#[test]
fn a_cards_reports_with_a_tie_a_failed_trace_and_a_hang() {
    for kind in ["prefill-matmul", "batched-gemm", "dit-block"] {
        let mut report = as_if_measured(committed(kind));
        let mut cases = cases(&mut report);
        set_trace(cases[0], 90.0, 1.0);
        cases[0]["tied_with"] = json!([cases[1]["id"]]);
        for (key, value) in [("tflops_trace", 12.5), ("pct_peak_trace", 4.1), ("tbs_trace", 0.2)] {
            cases[0].get_mut(key).into_iter().for_each(|rate| *rate = json!(value));
        }
        (cases[1]["trace_us"], cases[1]["trace_samples"]) = (Value::Null, Value::Null);
        (cases[2]["status"], cases[2]["error"]) = (json!("hang"), json!("no answer in 60 s"));
        assert_snapshot(&format!("silicon-{kind}"), &earlier(&report), &report);
    }
}

#[test]
fn the_python_scripts_reports() {
    let ours = as_if_measured(committed("prefill-matmul"));
    let mut mb1 = as_mb1(&ours);
    let failed = mb1["rows"].as_array_mut().unwrap().last_mut().unwrap().as_object_mut().unwrap();
    failed.retain(|key, _| !["config", "pcc", "trace_us", "eager_us"].contains(&key.as_str()));
    failed.insert("error".into(), json!("RuntimeError: timeout"));
    assert_snapshot("script-mb1", &ours, &mb1);

    let text = std::fs::read_to_string(golden("dit/expected/report.json")).unwrap();
    let mut mb2: Value = serde_json::from_str(&text).unwrap();
    let results = mb2.as_object_mut().unwrap();
    results.retain(|key, _| !key.starts_with("variant_") || key.starts_with("variant_bfp8_LoFi"));
    for block in ["block0_cross", "block1_self"] {
        mb2["variant_bfp8_LoFi_fp32acc"][block]["eager_block_us"] = json!(500.0);
    }
    let old = mb2.clone();
    mb2["variant_bfp8_LoFi_nofp32acc"] = json!({ "error": "RuntimeError: hang" });
    assert_snapshot("script-mb2", &old, &mb2);
}
