//! The reports of the Python scripts that this replaces.

use serde_json::{Value, json};

use crate::common::{Folder, golden, json_lines};
use crate::{as_if_measured, assert_says, cases, committed, compare, folder_with};

/// Our report cut down to what `mb1_prefill_matmul.py` writes.
pub fn as_mb1(ours: &Value) -> Value {
    const KEYS: &str =
        "group name M K N w_dtype family variant fidelity fp32_acc config trace_us eager_us";
    let convert = |row: &Value| {
        let mut kept: Value = KEYS.split(' ').map(|key| (key, row[key].clone())).collect();
        if let Some(pcc) = row["pcc"].as_f64() {
            kept["pcc"] = json!((pcc * 1e5).round() / 1e5);
        }
        kept["error"] = if row["status"] == "illegal" { json!("TT_THROW") } else { Value::Null };
        kept
    };
    let rows: Vec<Value> = ours["rows"].as_array().unwrap().iter().map(convert).collect();
    json!({ "env": {}, "device": {}, "args": { "iters": 16 }, "rows": rows, "wall_s": 1.5 })
}

#[test]
fn every_row_of_the_matmul_script_has_the_id_of_ours() {
    let rows = json_lines(&std::fs::read_to_string(golden("matmul/default-sweep.jsonl")).unwrap());
    let folder = folder_with(&[("old.json", &json!({ "rows": rows }))]);
    folder.emulate("prefill-matmul --no-check --out new.json").exits(0);
    let stdout = folder.run("compare old.json new.json --accuracy-only").exits(0).stdout;
    assert_says(&stdout, &["1422 cases in common", "nothing changed"]);
}

#[test]
fn the_matmul_scripts_rounded_pcc_and_missing_gate_raise_no_alarm() {
    let ours = as_if_measured(committed("prefill-matmul"));
    assert!(ours["rows"].as_array().unwrap().iter().any(|row| row["status"] == "inaccurate"));
    let old = as_mb1(&ours);
    assert_says(&compare(&old, &ours, "").exits(0).stdout, &["nothing changed"]);

    let mut new = old.clone();
    (new["rows"][0]["trace_us"], new["rows"][1]["pcc"]) = (json!(120.0), json!(0.9));
    let failed = new["rows"][2].as_object_mut().unwrap();
    failed.retain(|key, _| !["config", "pcc", "trace_us", "eager_us"].contains(&key.as_str()));
    failed.insert("error".into(), json!("RuntimeError: timeout"));
    let conclusion = "REGRESSION: 1 newly failing, 1 slower, 1 less accurate";
    assert_says(&compare(&old, &new, "").exits(1).stdout, &[conclusion]);
    compare(&old, &committed("prefill-matmul"), "").refuses(&["measured", "predicted"]);
}

#[test]
fn the_scripts_grid_is_read_in_any_spelling() {
    let ours = as_if_measured(committed("prefill-matmul"));
    for grid in [json!([13, 10]), json!("13-10"), json!("(x=13,y=10)"), json!({ "x": 13, "y": 10 })]
    {
        let mut old = as_mb1(&ours);
        old["device"]["compute_with_storage_grid_size"] = grid;
        compare(&old, &ours, "").refuses(&["grids differ", "13x10"]);
    }
}

#[test]
fn a_scripts_report_is_no_part_of_a_sweep() {
    let folder = folder_with(&[("old.json", &as_mb1(&committed("prefill-matmul")))]);
    folder.run("merge old.json --out merged.json").refuses(&["old.json", "Python script"]);
}

#[test]
fn pythons_nan_is_a_failed_case() {
    let old = as_mb1(&as_if_measured(committed("prefill-matmul")));
    let mut new = old.clone();
    (new["rows"][0]["pcc"], new["rows"][0]["note"]) = (json!("@"), json!("a \" NaN \\"));
    let folder = folder_with(&[("old.json", &old)]);
    folder.write("new.json", new.to_string().replace("\"@\"", "NaN"));
    assert_says(&folder.run("compare old.json new.json").exits(1).stdout, &["pcc is NaN"]);
    assert_says(&folder.run("export new.json --format csv").exits(0).stdout, &["a \"\" NaN \\"]);
}

#[test]
fn the_dit_scripts_report_is_compared_by_block() {
    let text = std::fs::read_to_string(golden("dit/expected/report.json")).unwrap();
    let results: Value = serde_json::from_str(&text).unwrap();
    let mut ours = as_if_measured(committed("dit-block"));
    let mut old = json!({ "env": { "grid": "11-10" }, "results": results });
    let id = cases(&mut ours)[0]["id"].as_str().unwrap().to_owned();
    for block in ["block0_cross", "block1_self"] {
        old["results"][&id][block]["eager_block_us"] = json!(500.0);
        ours["results"][&id][block]["eager_block_us"] = json!(510.0);
    }
    // The two ran different checkpoints, so only their times can agree.
    let flags = "--error-threshold 1e9";
    assert_says(&compare(&old, &ours, flags).exits(0).stdout, &["1 compared in time"]);
    ours["results"][&id]["block1_self"]["eager_block_us"] = json!(600.0);
    assert_says(
        &compare(&old, &ours, flags).exits(1).stdout,
        &["block1_self eager µs 500.00 -> 600.00"],
    );

    let mut new = results.clone();
    new["variant_bf16_HiFi4_fp32acc"]["block0_cross"]["ff_out_vs_fp32_golden"]["pcc"] =
        json!(0.9999);
    new["variant_bfp8_LoFi_fp32acc"] = json!({ "error": "RuntimeError: hang" });
    let stdout = compare(&results, &new, "").exits(1).stdout;
    assert_says(
        &stdout,
        &["15 cases in common", "block0_cross.ff_out", "1 newly failing, 1 less accurate"],
    );

    new["variant_bfp8_LoFi_fp32acc"] =
        json!({ "block0_cross": { "out_vs_fp32_golden": { "pcc": "1" } } });
    compare(&results, &new, "").refuses(&["new.json", "variant_bfp8_LoFi_fp32acc", "number"]);

    let folder = Folder::new();
    let stdout =
        folder.run(&format!("report '{}'", golden("dit/expected/report.json"))).exits(0).stdout;
    assert_says(&stdout, &["bfp8_HiFi2_fp32acc_ff_bfp4", "0.9999898", "mb2_bfp8_dit_block.py"]);
}
