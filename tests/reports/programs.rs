//! What the other commands make of a program's run. The stored one calls a matmul on line 13 three
//! times, with 38 tiles of another tensor in each core's L1.

use serde_json::{Value, json};

use crate::{assert_says, cases, committed, compare, folder_with};

fn row<'a>(report: &'a mut Value, operation: &str) -> &'a mut Value {
    cases(report).into_iter().find(|row| row["operation"] == operation).unwrap()
}

/// Returns the run after its file was renamed and its lines moved down.
fn moved() -> Value {
    let mut report: Value =
        serde_json::from_str(&committed("run").to_string().replace("port.py", "new.py")).unwrap();
    for row in cases(&mut report) {
        row["line"] = json!(row["line"].as_u64().unwrap() + 7);
    }
    report
}

#[test]
fn lines_that_moved_are_paired_and_judged() {
    let old = committed("run");
    assert_says(
        &compare(&old, &moved(), "").exits(0).stdout,
        &["5 cases in common", "nothing changed"],
    );
    for (keys, said) in [
        (json!({ "accumulated_rel_l2": 0.5 }), "less accurate"),
        (json!({ "predicted_us": 80.0 }), "slower"),
        (json!({ "exact": false, "inexact": "it is new" }), "not exact: it is new"),
        (json!({ "traps": ["it overwrites"] }), "trap: it overwrites"),
    ] {
        let mut new = moved();
        row(&mut new, "ttnn.silu")
            .as_object_mut()
            .unwrap()
            .extend(keys.as_object().unwrap().clone());
        assert_says(&compare(&old, &new, "").exits(1).stdout, &[said, "(line 21)"]);
    }
}

#[test]
fn a_run_is_also_judged_as_a_whole() {
    let nan =
        json!({ "file": "new.py", "line": 3, "operation": "ttnn.exp", "call": 1, "what": "NaN" });
    for (key, value, said) in [
        ("failure", json!("it failed"), "the program did not finish"),
        ("predicted_us", json!(100.0), "total predicted time"),
        ("first_non_finite", nan, "a first NaN at new.py:3"),
    ] {
        let mut new = moved();
        new["results"][key] = value;
        assert_says(&compare(&committed("run"), &new, "").exits(1).stdout, &[said]);
    }
}

#[test]
fn a_cards_run_has_predicted_times_and_no_winners() {
    let mut on_card = committed("run");
    (on_card["backend"], on_card["device"]["kind"]) = (json!("device"), json!("silicon"));
    compare(&committed("run"), &on_card, "").exits(0);
    let folder = folder_with(&[("r.json", &on_card)]);
    for line in ["report", "export --format markdown", "export --format github-benchmark"] {
        let text = folder.run(&format!("{line} r.json")).exits(0).stdout;
        assert!(
            text.contains("predicted_us") && !text.contains("trace_us") && !text.contains("inner"),
            "{text}"
        );
    }
    folder.run("merge r.json --out m.json").refuses(&["run of a program"]);
    folder.run("export r.json --format csv --winners").refuses(&["no winners"]);
}

#[test]
fn advice_names_the_line_and_leaves_room_for_what_was_in_l1() {
    let mut run = committed("run");
    let folder =
        folder_with(&[("run.json", &run), ("kept.json", &run), ("tune.json", &committed("tune"))]);
    let text = folder.emulate("advise run.json --out r.json").exits(0).stdout;
    assert!(text.contains("port.py:13 128x256x256") && !text.contains("rofile"), "{text}");
    let [advice] = &folder.rows("r.json")[..] else { panic!("{text}") };
    assert_eq!(
        [&advice["line"], &advice["calls"], &advice["profiled_us"]],
        [&json!(13), &json!(3), &Value::Null]
    );
    let forms = row(&mut run, "ttnn.matmul")["forms"].as_array().unwrap();
    let fullest = forms.iter().filter_map(|form| form["matmul"]["l1_taken"].as_u64()).max();
    assert_eq!(advice["suggestion"]["l1_taken"], fullest.unwrap());
    assert!(advice["saving_us"].as_f64() > Some(0.0));
    assert_says(&folder.run("export r.json --format ttnn").exits(0).stdout, &["port.py:13"]);
    folder.emulate("advise tune.json").refuses(&["report of tune"]);
    folder.emulate("advise --out kept.json run.json").refuses(&["overwrite"]);
}
