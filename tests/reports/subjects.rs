//! Reports of different models are never set against each other.

use serde_json::{Value, json};

use crate::{cases, committed, compare, folder_with};

/// Returns a later report in which every case is twice as slow.
fn slower(kind: &str) -> Value {
    let mut report = committed(kind);
    report["run"]["started"] = json!("2999-01-01T00:00:00Z");
    for case in cases(&mut report) {
        case["predicted_us"] = json!(case["predicted_us"].as_f64().map(|us| 2.0 * us));
    }
    report
}

fn page_has_regression(old: &Value, new: &Value) -> bool {
    let folder = folder_with(&[("old.json", old), ("new.json", new)]);
    folder.run("report old.json new.json --html /dev/stdout").exits(0).stdout.contains("REGRESSION")
}

#[test]
fn another_subject_is_another_series() {
    for (kind, flag) in [
        ("model", "source"),
        ("model", "text"),
        ("dit-block", "checkpoint"),
        ("attention", "inputs"),
    ] {
        let (old, mut new) = (committed(kind), slower(kind));
        assert!(page_has_regression(&old, &new), "{kind}");
        new["args"][flag] = json!("another");
        assert!(!page_has_regression(&old, &new), "{kind} with another {flag}");
    }
}

#[test]
fn compare_refuses_another_model_but_not_a_moved_one() {
    let (old, mut new) = (committed("model"), slower("model"));
    new["args"]["source"] = json!("elsewhere");
    compare(&old, &new, "").exits(1);
    cases(&mut new).into_iter().for_each(|case| case["shape"] = json!("a ViT"));
    compare(&old, &new, "").refuses(&["different models", "a ViT"]);
}
