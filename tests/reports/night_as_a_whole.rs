//! What `compare` says beyond single cases: coverage, the mean, winners, order and likely causes.

use serde_json::{Value, json};

use crate::{as_if_measured, assert_says, cases, committed, compare, folder_with, set_trace};

/// Each case takes 10 µs more than the one before, so the first `ok` case of a shape wins it.
fn night(slowdown: impl Fn(usize) -> f64) -> Value {
    let mut report = as_if_measured(committed("prefill-matmul"));
    for (place, case) in cases(&mut report).into_iter().enumerate() {
        (case["status"], case["non_finite"]) = (json!("ok"), json!(0));
        set_trace(case, (100 + 10 * place) as f64 * slowdown(place), 0.5);
    }
    report
}

fn steady() -> Value {
    night(|_| 1.0)
}

fn with_all(mut report: Value, keys: &[&str], value: Value) -> Value {
    for case in cases(&mut report) {
        keys.iter().for_each(|key| case[key] = value.clone());
    }
    report
}

fn id(place: usize) -> String {
    steady()["rows"][place]["id"].as_str().unwrap().into()
}

#[test]
fn a_night_that_measured_too_little_fails() {
    let without = |keys: &[&str]| with_all(steady(), keys, Value::Null);
    let cut = |rows: usize, complete: bool| {
        let mut report = steady();
        report["rows"].as_array_mut().unwrap().truncate(rows);
        report["run"]["complete"] = json!(complete);
        report
    };
    for (new, cause) in [
        (cut(3, false), "unfinished (3 of 22 cases)"),
        (cut(0, false), "unfinished (0 of 22 cases)"),
        (without(&["pcc", "rel_l2", "non_finite"]), "accuracy not checked in 22 of 22"),
        (without(&["trace_us", "eager_us"]), "no times"),
        (without(&["trace_us"]), "trace lost in 22 of 22"),
    ] {
        let stdout = compare(&steady(), &new, "").exits(1).stdout;
        assert_says(&stdout, &[&format!("REGRESSION: {cause}")]);
    }
    compare(&steady(), &cut(3, true), "").exits(0);
    compare(&cut(3, false), &steady(), "").exits(0);
    let untimed = without(&["trace_us", "eager_us"]);
    compare(&untimed, &untimed, "").exits(1);
    compare(&steady(), &untimed, "--accuracy-only").exits(0);
}

#[test]
fn a_slow_creep_is_caught_by_the_pinned_baseline() {
    let [first, second, third] = [1.0, 1.03, 1.03 * 1.03].map(|slowdown| night(|_| slowdown));
    let folder = folder_with(&[("1.json", &first), ("2.json", &second), ("3.json", &third)]);
    folder.run("compare 1.json 2.json --pinned 1.json").exits(0);
    folder.run("compare 2.json 3.json").exits(0);
    for line in ["compare 2.json 3.json --pinned 1.json", "compare 1.json 3.json --pinned 2.json"] {
        let stdout = folder.run(line).exits(1).stdout;
        assert_says(stdout.lines().last().unwrap(), &["REGRESSION", "mean time +6.1%"]);
        assert_eq!(folder.run(&format!("{line} --suspects")).exits(1).stdout.lines().count(), 22);
    }
    folder.run("compare 1.json 2.json --pinned absent.json").refuses(&["absent.json"]);
}

#[test]
fn predicted_times_have_no_noise_to_hide_in() {
    let old = committed("prefill-matmul");
    let mut new = old.clone();
    for (place, case) in cases(&mut new).into_iter().enumerate() {
        let factor = if place % 2 == 0 { 1.06 } else { 0.9 };
        case["predicted_us"] = json!(case["predicted_us"].as_f64().map(|us| us * factor));
    }
    let stdout = compare(&old, &new, "").exits(1).stdout;
    assert!(stdout.contains("\nslower (") && !stdout.contains("unclear"), "{stdout}");
}

#[test]
fn winners_come_first_and_then_the_worst() {
    let second_shape =
        steady()["rows"].as_array().unwrap().iter().position(|row| row["M"] == 64).unwrap();
    let slowdowns = [(0, 1.3), (3, 1.2), (4, 2.0), (second_shape, 0.7)];
    let new = night(|place| slowdowns.iter().find(|one| one.0 == place).map_or(1.0, |one| one.1));
    let stdout = compare(&steady(), &new, "").exits(1).stdout;
    let (winners, slower) = stdout.split_once("\nslower (3)").unwrap();
    assert_says(winners, &["changed or slowed (1)", &format!("gives way to {}", id(1)), "+10.0%"]);
    let places = ["+100.0%", "+30.0%", "+20.0%"].map(|change| slower.find(change).unwrap());
    assert!(places.is_sorted(), "{slower}");

    let stdout = compare(&steady(), &night(|place| if place == 0 { 1.08 } else { 1.0 }), "").stdout;
    assert_says(&stdout, &["still wins, µs 100.00 -> 108.00"]);
    let suspects = compare(&steady(), &new, "--suspects").exits(1).stdout;
    let mut expected = [0, 3, 4].map(id);
    expected.sort();
    assert_eq!(suspects.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn likely_causes_are_named() {
    let on = |mut report: Value, build: &str, settings: Value, board: &str| {
        report["device"]["ttnn_build_id"] = json!(build);
        report["device"]["ttnn_directory"] = json!(format!("/{build}/ttnn"));
        report["device"]["tt_settings"] = settings;
        let part = json!({ "shard": { "index": 2, "count": 2 }, "device": { "board_id": board } });
        report["env"]["merged_from"] = json!([part]);
        with_all(report, &["min_aiclk_mhz"], json!(1350))
    };
    let old = on(steady(), "aa", json!({}), "B1");
    let slower = night(|place| if place == 3 { 1.5 } else { 1.0 });
    let mut new = on(slower, "bb", json!({ "TT_METAL_TDP_LIMIT_WATTS": "150" }), "B2");
    new["rows"][3]["min_aiclk_mhz"] = json!(900);
    assert_says(
        &compare(&old, &new, "").exits(1).stdout,
        &[
            "ttnn_build_id differs",
            "ttnn_directory differs",
            "TT_METAL_TDP_LIMIT_WATTS differs: null -> \"150\"",
            "board_id of shard 2/2 differs",
            "(+50.0%), at a lower clock: 1350 -> 900 MHz",
        ],
    );
}

#[test]
fn a_plan_is_measured_again_as_a_whole() {
    let mut old = as_if_measured(committed("dit-block"));
    old["run"]["command"] = json!(["dit-plan", "--budget", "0.03"]);
    let mut new = old.clone();
    set_trace(cases(&mut new)[0], 110.0, 20.0);
    let stdout = compare(&old, &new, "").exits(0).stdout;
    assert!(stdout.contains("gr00t-bench dit-plan") && !stdout.contains("--only"), "{stdout}");
}
