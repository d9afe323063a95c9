//! The default sweep against ttnn's own verdicts on it, and the report and tables that it gives.

use serde_json::{Value, json};

use crate::common::{Folder, golden, json_lines};

const REPORT: &str = "results/mb1_prefill_matmul.json";

/// The byte counts in an L1 refusal.
fn large_numbers(error: &Value) -> Vec<u64> {
    let words = error.as_str().unwrap_or_default().split(|c: char| !c.is_ascii_digit());
    words.filter_map(|word| word.parse().ok()).filter(|&number| number > 100_000).collect()
}

#[test]
fn rows_are_the_recorded_ones_with_the_same_refusals() {
    let folder = Folder::new();
    let run = folder.emulate("prefill-matmul --no-check --verbose").exits(0);
    let rows = folder.rows(REPORT);
    let recorded =
        json_lines(&std::fs::read_to_string(golden("matmul/default-sweep.jsonl")).unwrap());
    assert_eq!((rows.len(), recorded.len()), (1422, 1422));
    for (row, recorded) in rows.iter().zip(&recorded) {
        for (key, value) in recorded.as_object().unwrap().iter().filter(|(key, _)| *key != "error")
        {
            assert_eq!(&row[key], value, "{key} of {}", row["id"]);
        }
        assert_eq!(row["status"], if recorded["error"].is_null() { "ok" } else { "illegal" });
        assert_eq!(large_numbers(&row["error"]), large_numbers(&recorded["error"]));
        assert!(row["pcc"].is_null());
    }
    assert_eq!(rows.iter().filter(|row| row["status"] == "illegal").count(), 18);

    let (fastest, winners) = run.stdout.split_once("Winner for each shape").unwrap();
    let shape_lines = |table: &str| {
        table
            .lines()
            .filter(|line| ["llm", "sig", "qwe"].iter().any(|g| line.starts_with(g)))
            .count()
    };
    assert_eq!((shape_lines(fastest), shape_lines(winners)), (240, 40));
    assert!(run.stdout.lines().all(|line| line.chars().count() <= 100));
    assert!(!run.stderr.contains(['\u{1b}', '\r']));

    let args = &folder.json(REPORT)["args"];
    let defaults = json!({
        "out": REPORT, "llm_s": "128,256,512,1024", "vit_m": "256,352,1792", "dtypes": "bf16,bfp8",
        "families": "auto,mcast2d,minimal", "groups": "llm,siglip,qwenvit", "iters": 16, "reps": 5,
        "aiclk_mhz": 1350.0, "quick": false, "no_check": true,
    });
    defaults
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(&args[key], value, "{key}"));
}

#[test]
fn predicted_times_never_stand_in_measured_keys() {
    let folder = Folder::new();
    let run =
        folder.emulate("prefill-matmul --shape 64x2048x96 --dtypes bfp8 --families auto").exits(0);
    let report = folder.json(REPORT);
    assert_eq!((&report["backend"], &report["schema_version"]), (&json!("emulator"), &json!(1)));
    for row in folder.rows(REPORT) {
        for key in [
            "trace_us",
            "eager_us",
            "tflops_trace",
            "pct_peak_trace",
            "tflops_eager",
            "weight_gbs_trace",
        ] {
            assert_eq!(row.get(key), Some(&Value::Null), "{key}");
        }
        assert!(row["predicted_us"].as_f64().unwrap() > 0.0);
        // 64 x 3 tiles of 1,088 bytes.
        assert_eq!(row["weight_MB"], 0.21);
    }
    assert!(run.stdout.contains("predicted_us") && !run.stdout.contains("trace_us"));
}

#[test]
fn the_winner_is_the_fastest_case_that_passes_the_gate() {
    let folder = Folder::new();
    let run = folder.emulate("prefill-matmul --shape 64x1024x64 --dtypes bf16,bfp4").exits(0);
    let rows = folder.rows(REPORT);
    // Three mantissa bits cannot reach a 5% error.
    assert!(
        rows.iter().filter(|row| row["w_dtype"] == "bfp4").all(|row| row["status"] == "inaccurate")
    );
    let passing = rows
        .iter()
        .filter(|row| row["status"] == "ok")
        .map(|row| row["predicted_us"].as_f64().unwrap());
    let (fastest, winners) = run.stdout.split_once("Winner for each shape").unwrap();
    let winner = winners.lines().find(|line| line.starts_with("custom")).unwrap();
    assert!(
        winner.contains(&format!(" {:.1} ", passing.fold(f64::MAX, f64::min)))
            && !winner.contains("bfp4"),
        "{winner}"
    );
    assert_eq!(
        fastest
            .lines()
            .filter(|line| line.contains("bfp4") && line.ends_with("inaccurate"))
            .count(),
        3
    );

    let run = folder.emulate("prefill-matmul --shape 64x64x64 --max-rel-l2 0.00001").exits(1);
    assert!(run.stdout.contains("No winner"));
}

#[test]
fn the_original_flags_narrow_the_sweep() {
    let listed = Folder::new().run("prefill-matmul --list --groups llm,siglip --llm-s 116 --vit-m 704,2688 --quick --families minimal");
    let cases = json_lines(&listed.exits(0).stdout);
    // (4 + 2 x 4) shapes, 2 dtypes, 2 fidelities.
    assert_eq!(cases.len(), 48);
    assert!(cases.iter().all(|case| case["fp32_acc"] == false && (case["M"] == 116) == (case["group"] == "llm")));
}
