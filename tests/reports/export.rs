//! Exports: the right figures, honestly labelled, with names that stay text.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    KINDS, as_if_measured, assert_says, cases, committed, first_ok, folder_with, set_trace,
};

fn export(report: &Value, flags: &str) -> String {
    folder_with(&[("r.json", report)])
        .run(&format!("export r.json --format {flags}"))
        .exits(0)
        .stdout
}

fn records(text: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn no_export_passes_a_prediction_off_as_measured() {
    for kind in KINDS {
        let report = committed(kind);
        for record in records(&export(&report, "csv")) {
            assert_eq!(
                [&record["time_basis"], &record["trace_us"], &record["eager_us"]],
                ["predicted", "", ""]
            );
        }
        let (markdown, junit) = (export(&report, "markdown"), export(&report, "junit"));
        assert!(markdown.contains("| predicted_us |") && !markdown.contains("trace_us"));
        assert!(junit.contains("predicted_us=") && !junit.contains(" time="));
        let entries: Vec<Value> =
            serde_json::from_str(&export(&report, "github-benchmark")).unwrap();
        for entry in entries.iter().filter(|entry| entry["unit"] != "relative error") {
            assert!(entry["name"].as_str().unwrap().ends_with(" predicted_us"), "{entry}");
            assert_eq!(entry["unit"], "us (predicted)");
        }
        for record in records(&export(&report, "tt-perf-report")) {
            assert!(
                record["OP CODE"].ends_with(" (predicted)")
                    && record["TIME SOURCE"] == "predicted_us"
            );
        }
    }
}

#[test]
fn a_measured_winner_is_exported_with_its_measured_time() {
    let mut report = as_if_measured(committed("prefill-matmul"));
    let winner = first_ok(&mut report);
    set_trace(winner, 42.5, 1.0);
    let winner = winner.clone();
    let id = winner["id"].as_str().unwrap();

    let csv = records(&export(&report, "CSV"));
    assert_eq!(csv.len(), cases(&mut report).len());
    let line = csv.iter().find(|record| record["id"] == id).unwrap();
    assert_eq!([&line["winner"], &line["trace_us"], &line["source"]], ["true", "42.5", "silicon"]);
    assert_says(&export(&report, "markdown --winners"), &[&format!("| {id} | ok | 42.5 |")]);
    assert_says(&export(&report, "junit"), &[&format!("name=\"{id}\" time=\"0.000042500\"")]);

    let entries: Value =
        serde_json::from_str(&export(&report, "github-benchmark --winners")).unwrap();
    assert_eq!(
        [&entries[0]["name"], &entries[0]["value"]],
        [&json!(format!("{id} trace_us")), &json!(42.5)]
    );
    assert_eq!(entries[1]["value"], winner["rel_l2"]);

    let op = &records(&export(&report, "tt-perf-report --winners"))[0];
    for (column, cell) in [
        ("OP CODE", "MatmulDeviceOperation"),
        ("DEVICE KERNEL DURATION [ns]", "42500"),
        ("AVAILABLE WORKER CORE COUNT", "110"),
        ("INPUT_0_Y_PAD[LOGICAL]", "64[40]"),
        ("INPUT_1_X_PAD[LOGICAL]", "128[128]"),
        ("INPUT_1_DATATYPE", "BFLOAT8_B"),
        ("OUTPUT_0_MEMORY", "DEV_0_DRAM_INTERLEAVED"),
    ] {
        assert_eq!(op[column], cell, "{column}");
    }
}

#[test]
fn junit_fails_for_faults_and_shortfalls_but_not_for_findings() {
    let mut report = committed("prefill-matmul");
    let totals = |report: &Value| export(report, "junit").lines().nth(1).unwrap().to_owned();
    let findings = cases(&mut report).iter().filter(|case| case["status"] != "ok").count();
    assert_says(
        &totals(&report),
        &[&format!("failures=\"0\" errors=\"0\" skipped=\"{findings}\"")],
    );
    first_ok(&mut report)["status"] = json!("crash");
    report["run"]["complete"] = json!(false);
    assert_says(&totals(&report), &["failures=\"1\" errors=\"1\""]);
    cases(&mut report).into_iter().for_each(|case| case["status"] = json!("inaccurate"));
    assert_says(&totals(&report), &["failures=\"3\" errors=\"0\""]);
}

#[test]
fn a_name_never_becomes_a_formula() {
    for name in ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1"] {
        let mut report = committed("prefill-matmul");
        let case = first_ok(&mut report);
        (case["id"], case["group"], case["gain"]) = (json!(name), json!(name), json!(-1.5));
        let csv = records(&export(&report, "csv"));
        let line = csv.iter().find(|record| record["gain"] == "-1.5").unwrap();
        assert_eq!([&line["id"], &line["group"]], [&format!("'{name}"); 2]);
        assert_eq!(records(&export(&report, "tt-perf-report"))[0]["CASE ID"], format!("'{name}"));
    }
}

#[test]
fn a_report_is_never_overwritten_by_its_own_export() {
    let report = committed("attention");
    let folder = folder_with(&[("r.json", &report)]);
    folder.run("export r.json --format csv --out ./r.json").refuses(&["overwrite"]);
    folder.run("report r.json --html r.json").refuses(&["overwrite"]);
    folder.run("export r.json --format xlsx").refuses(&["xlsx", "github-benchmark"]);
    assert_eq!(folder.json("r.json"), report);
}

#[test]
fn the_roofline_counts_a_shared_weight_once() {
    let folder = crate::Folder::new();
    let case = "--shape 32x32x32 --dtypes bf16 --presets lofi_fp32acc --families auto --batch 4";
    folder.emulate(&format!("prefill-matmul {case} --no-check --out r.json")).exits(0);
    let page = folder.run("report r.json --html /dev/stdout").exits(0).stdout;
    let (_, data) = page.split_once(r#"type="application/json">"#).unwrap();
    let data: Value = serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap();
    // Four tiles are read and four written, beside one tile of weights. Each has 2,048 bytes.
    let expected = f64::from(4 * 2 * 32 * 32 * 32) / f64::from(9 * 2048);
    assert!((data[0]["cases"][0]["intensity"].as_f64().unwrap() - expected).abs() < 1e-9);
}
