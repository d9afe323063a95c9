//! Keys in the cases of `predict`, `calibrate` and `replay`.

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::write_safetensors;
use serde_json::{Value, json};

use crate::common::{Finished, Folder, golden, json_lines};

fn with(mut case: Value, keys: &Value) -> Value {
    case.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    case
}

fn run_case(command: &str, keys: &Value) -> Finished {
    let plain = json!({
        "M": 32, "K": 64, "N": 96, "w_dtype": "bfp8", "fidelity": "HiFi2", "fp32_acc": false,
        "config": { "family": "auto" }, "measured_us": 5.0,
    });
    let folder = Folder::new();
    folder.write("cases.jsonl", format!("{0}\n{0}\n", with(plain, keys)));
    folder.run(&format!("{command} cases.jsonl"))
}

#[test]
fn a_key_that_would_change_the_result_is_refused() {
    let keys = json!({
        "memory_config": "L1", "core_grid": [8, 8], "activation": "gelu", "transpose_a": true,
        "dtype": "bfp8", "fp32_dest_acc_en": true, "untilize_out": true,
    });
    for (key, value) in keys.as_object().unwrap() {
        for command in ["predict", "calibrate"] {
            run_case(command, &json!({ key: value })).refuses(&["line 1", &format!("`{key}`")]);
        }
    }
}

#[test]
fn defaults_and_labels_pass_through_without_a_word() {
    let labels = json!({ "id": "up", "layer": 3, "fp32_dest_acc_en": false, "dtype": "bfloat16" });
    let defaults = json!({
        "memory": { "a": "dram", "out": "dram" }, "fused_activation": null, "math_approx_mode": false,
    });
    let keys = with(defaults, &labels);
    let plain = json_lines(&run_case("predict", &json!({})).exits(0).stdout).remove(0);
    let labelled = run_case("predict", &keys).exits(0);
    assert_eq!(labelled.stderr, "");
    assert_eq!(json_lines(&labelled.stdout)[0], with(plain, &labels));
}

#[test]
fn a_near_miss_gets_one_warning() {
    for (typo, meant) in [("packer_l1acc", "packer_l1_acc"), ("Bias", "bias"), ("bacth", "batch")] {
        let stderr = run_case("predict", &json!({ typo: true })).exits(0).stderr;
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        assert!(stderr.contains(typo) && stderr.contains(&format!("`{meant}`")), "{stderr}");
    }
}

#[test]
fn report_rows_recordings_and_predictions_are_read_without_a_word() {
    let folder = Folder::new();
    let mut lines = std::fs::read_to_string(golden("matmul/random-configs.jsonl")).unwrap();
    for command in ["prefill-matmul", "tune"] {
        let flags = "--shape 32x32x32 --dtypes bfp8 --presets lofi_fp32acc --out r.json";
        folder.emulate(&format!("{command} {flags}")).exits(0);
        lines.extend(folder.rows("r.json").iter().map(|row| format!("{row}\n")));
    }
    for _ in 0..2 {
        folder.write("cases.jsonl", &lines);
        let predicted = folder.run("predict cases.jsonl").exits(0);
        assert_eq!(predicted.stderr, "");
        lines = predicted.stdout;
    }
}

#[test]
fn a_vector_case_is_held_to_the_same_rule() {
    let (folder, x) = (Folder::new(), Tensor::zeros([1, 1, 32, 32]));
    let replay = |case: &Value, keys| {
        let cases = json!([with(case.clone(), &keys)]).to_string();
        let metadata = [("format", "gr00t-bench-vectors/1"), ("cases", &cases)];
        write_safetensors(&folder.path("v.st"), &[("x".into(), &x)], &metadata).unwrap();
        folder.emulate("replay v.st")
    };
    let sdpa = json!({
        "id": "a", "op": "sdpa", "inputs": { "q": "x", "k": "x", "v": "x" }, "scale": 0.125,
        "q_chunk": 32, "k_chunk": 32, "fidelity": "HiFi2", "fp32_acc": false,
    });
    let window = json!({ "sliding_window_size": 8 });
    replay(&sdpa, window).refuses(&["`sliding_window_size`", "not modelled"]);
    assert!(!replay(&sdpa, json!({ "is_causal": false })).exits(0).stderr.contains("warning"));
    assert!(replay(&sdpa, json!({ "kv_dtyp": "bfp8" })).exits(0).stderr.contains("`kv_dtype`"));
    let add = json!({ "id": "a", "op": "add", "inputs": { "a": "x", "b": "x" } });
    replay(&add, json!({ "sub_device_id": 1 })).refuses(&["`sub_device_id`"]);
    replay(&add, json!({ "activation": "relu" })).refuses(&["`activation`"]);
    assert!(replay(&add, json!({ "fidelity": "LoFi" })).exits(0).stderr.contains("no effect"));
}
