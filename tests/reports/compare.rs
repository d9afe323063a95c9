//! `compare`'s rule, on reports with one thing changed.

use serde_json::{Value, json};

use crate::common::Folder;
use crate::{KINDS, as_if_measured, assert_says, cases, committed, compare, first_ok, set_trace};

fn measured() -> Value {
    as_if_measured(committed("prefill-matmul"))
}

fn changed(report: &Value, change: impl FnOnce(&mut Value)) -> Value {
    let mut report = report.clone();
    change(first_ok(&mut report));
    report
}

fn last_line(text: &str) -> &str {
    text.lines().last().unwrap()
}

#[test]
fn a_time_counts_only_beyond_both_the_threshold_and_the_spread() {
    let old = measured();
    for (us, spread_us, flags, code, conclusion) in [
        (105.0, 1.0, "", 0, "no regression, nothing changed"),
        (106.0, 1.0, "", 1, "REGRESSION: 1 slower"),
        (106.0, 1.0, "--threshold 7%", 0, "no regression, nothing changed"),
        (103.0, 1.0, "--threshold 2.5", 1, "REGRESSION: 1 slower"),
        (110.0, 12.0, "", 0, "no regression; 1 unclear time"),
        (90.0, 12.0, "", 0, "no regression; 1 unclear time"),
        (90.0, 1.0, "", 0, "no regression; 1 faster"),
        (300.0, 1.0, "--accuracy-only", 0, "no regression, nothing changed"),
    ] {
        let new = changed(&old, |case| set_trace(case, us, spread_us));
        assert_eq!(last_line(&compare(&old, &new, flags).exits(code).stdout), conclusion, "{us}");
    }
    compare(&old, &old, "--threshold nan").refuses(&["percentage"]);
}

#[test]
fn a_traced_time_is_never_set_against_an_eager_one() {
    let old = measured();
    let untraced = changed(&old, |case| case["trace_us"] = Value::Null);
    assert_says(&compare(&old, &untraced, "").exits(0).stdout, &["nothing changed"]);
    let slower = changed(&untraced, |case| case["eager_us"] = json!(195.0));
    assert_says(
        &compare(&old, &slower, "").exits(1).stdout,
        &["eager µs 130.00 -> 195.00 (+50.0%)"],
    );
}

#[test]
fn an_error_counts_only_beyond_both_its_threshold_and_the_noise() {
    let with = |rel_l2: f64, noise: f64| {
        changed(&measured(), |case| {
            (case["rel_l2"], case["rel_l2_noise"]) = (json!(rel_l2), json!(noise))
        })
    };
    for (rel_l2, noise, flags, code, conclusion) in [
        (0.0109, 1e-5, "", 0, "no regression, nothing changed"),
        (0.0112, 1e-5, "", 1, "REGRESSION: 1 less accurate"),
        (0.0112, 1e-5, "--error-threshold 15", 0, "no regression, nothing changed"),
        (0.0112, 5e-4, "", 0, "no regression; 1 unclear error"),
        (0.0080, 1e-5, "", 0, "no regression; 1 more accurate"),
    ] {
        let finished = compare(&with(0.01, noise), &with(rel_l2, noise), flags).exits(code);
        assert_eq!(last_line(&finished.stdout), conclusion, "{rel_l2}");
    }
    let old = measured();
    for (key, value) in [("non_finite", json!(3)), ("pcc", json!(0.99))] {
        let new = changed(&old, |case| case[key] = value);
        assert_says(&compare(&old, &new, "").exits(1).stdout, &["less accurate (1)", key]);
    }
}

#[test]
fn every_kind_of_report_shows_each_regression_by_id() {
    for kind in KINDS {
        let old = committed(kind);
        let id = first_ok(&mut old.clone())["id"].as_str().unwrap().to_owned();
        let doubled =
            |key: &str| changed(&old, |case| case[key] = json!(2.0 * case[key].as_f64().unwrap()));
        for (new, heading) in [
            (doubled("predicted_us"), "slower (1)"),
            (doubled("rel_l2"), "less accurate (1)"),
            (changed(&old, |case| case["status"] = json!("hang")), "newly failing (1)"),
        ] {
            assert_says(&compare(&old, &new, "").exits(1).stdout, &[&format!("{heading}\n  {id}")]);
            assert_says(
                &compare(&old, &new, "--markdown").exits(1).stdout,
                &[&format!("### {heading}")],
            );
            compare(&new, &old, "").exits(0);
        }
    }
}

#[test]
fn a_status_is_a_regression_only_when_it_got_worse() {
    let with = |status: &str| changed(&measured(), |case| case["status"] = json!(status));
    for (old, new, code) in [
        ("ok", "inaccurate", 1),
        ("ok", "illegal", 1),
        ("inaccurate", "crash", 1),
        ("illegal", "error", 1),
        ("hang", "crash", 0),
        ("illegal", "inaccurate", 0),
    ] {
        compare(&with(old), &with(new), "").exits(code);
    }
}

#[test]
fn a_dit_is_judged_tap_by_tap_on_the_blocks_in_common() {
    let old = committed("dit-block");
    let tap =
        changed(&old, |case| case["block1_self"]["attn_out_vs_fp32_golden"]["rel_l2"] = json!(0.5));
    assert_says(&compare(&old, &tap, "").exits(1).stdout, &["block1_self.attn_out rel_l2"]);
    let deeper = changed(&old, |case| {
        (case["shape"], case["predicted_us"]) = (json!("blocks 0-2"), json!(1e6));
        case["block2_cross"] = case["block0_cross"].clone();
    });
    assert_says(&compare(&old, &deeper, "").exits(0).stdout, &["nothing changed"]);
}

#[test]
fn missing_and_new_cases_are_listed_but_are_no_regression() {
    let mut old = measured();
    let id = first_ok(&mut old)["id"].as_str().unwrap().to_owned();
    let mut new = changed(&old, |case| case["id"] = json!("another"));
    new["device"]["ttnn_version"] = json!("9.9");
    let stdout = compare(&old, &new, "").exits(0).stdout;
    assert_says(
        &stdout,
        &[&format!("missing (1)\n  {id}"), "new (1)\n  another", "ttnn_version differs"],
    );
}

#[test]
fn reports_that_do_not_belong_together_are_refused() {
    let (emulated, card) = (committed("prefill-matmul"), measured());
    let mut wider = card.clone();
    wider["device"]["compute_with_storage_grid_size"] = json!([13, 10]);
    for flags in ["", "--accuracy-only"] {
        compare(&card, &wider, flags).refuses(&["grids differ", "11x10", "13x10"]);
    }
    let mut simulated = emulated.clone();
    (simulated["backend"], simulated["device"]["kind"]) = (json!("device"), json!("simulator"));
    for (old, new) in [(&emulated, &card), (&card, &simulated), (&simulated, &emulated)] {
        compare(old, new, "").refuses(&["old.json", "new.json", "--accuracy-only"]);
        assert_says(&compare(old, new, "--accuracy-only").exits(0).stdout, &["times left out"]);
    }
    compare(&emulated, &committed("attention"), "").refuses(&["no cases in common"]);
}

#[test]
fn the_printed_command_measures_just_the_unclear_case_again() {
    let folder = Folder::new();
    let sweep = "prefill-matmul --shape 512x32x512 --dtypes bf16 --families auto --seed 4 --resume";
    folder.emulate(&format!("{sweep} --out=old.json")).exits(0);
    let mut new = changed(&folder.json("old.json"), |case| {
        let error = case["rel_l2"].as_f64().unwrap();
        (case["rel_l2"], case["rel_l2_noise"]) = (json!(1.2 * error), json!(error));
    });
    folder.write("new.json", new.to_string());
    let stdout = folder.run("compare old.json new.json").exits(0).stdout;
    let command = stdout.lines().find_map(|line| line.trim().strip_prefix("gr00t-bench ")).unwrap();
    folder.run(command).exits(0);

    let mut again = folder.json("remeasured.json");
    assert_eq!(again["run"]["seed"], 4);
    let [case] = &cases(&mut again)[..] else { panic!("not one case") };
    assert_eq!((&case["id"], &case["tiles_scored"]), (&first_ok(&mut new)["id"], &json!(256)));

    let noisy = changed(&measured(), |case| set_trace(case, 110.0, 20.0));
    assert_says(&compare(&measured(), &noisy, "").exits(0).stdout, &["--backend device --reps 20"]);
}
