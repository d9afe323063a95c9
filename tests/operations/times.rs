//! `predict` and `calibrate` on operations other than the matmul.

use serde_json::{Value, json};

use crate::common::{Folder, golden, json_lines};
use crate::number;

fn predict_file(file: &str) -> Vec<Value> {
    let run = Folder::new().run(&format!("predict {}", golden(file))).exits(0);
    assert_eq!(run.stderr, "");
    json_lines(&run.stdout)
}

fn predict<const COUNT: usize>(cases: [Value; COUNT]) -> [Value; COUNT] {
    let folder = Folder::new();
    folder.write("cases.jsonl", cases.map(|case| format!("{case}\n")).concat());
    json_lines(&folder.run("predict cases.jsonl").exits(0).stdout).try_into().unwrap()
}

fn us(answer: &Value) -> f64 {
    number(answer, "predicted_us")
}

#[test]
fn the_built_in_card_gives_the_published_times() {
    let rows = predict_file("ops/times.jsonl");
    let mut errors =
        Vec::from_iter(rows.iter().map(|row| (us(row) / number(row, "measured_us") - 1.0).abs()));
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() == 58 && errors[29] < 0.05 && errors[57] < 0.2, "{errors:?}");
}

#[test]
fn a_siglip_layer_takes_its_published_time() {
    let total: f64 = predict_file("ops/siglip-layer.jsonl").iter().map(us).sum();
    assert!((total / 394.7 - 1.0).abs() < 0.1, "{total}");
}

#[test]
fn a_fresh_fit_gives_the_built_in_card_and_holds_on_unseen_shapes() {
    let folder = Folder::new();
    let line = format!("calibrate {} --fresh --folds 10 --out fit.toml", golden("ops/times.jsonl"));
    let table = folder.run(&line).exits(0).stdout;
    let held_out = table.lines().find(|line| line.starts_with("cross-validated")).unwrap();
    let percent = |word: &str| word.strip_suffix('%')?.parse::<f64>().ok();
    let errors = Vec::from_iter(held_out.split_whitespace().filter_map(percent));
    assert!(errors[0].max(errors[2]) <= 12.0 && errors[1].max(errors[3]) <= 35.0, "{table}");

    let fitted: toml::Table =
        std::fs::read_to_string(folder.path("fit.toml")).unwrap().parse().unwrap();
    let built_in: toml::Table =
        gr00t_bench::hardware::Card::default().to_toml().unwrap().parse().unwrap();
    assert_eq!((&fitted["timing"], &fitted["fitted"]), (&built_in["timing"], &built_in["fitted"]));
    for (name, value) in fitted["op_timing"].as_table().unwrap() {
        let ratio = value.as_float().unwrap() / built_in["op_timing"][name].as_float().unwrap();
        assert!((ratio - 1.0).abs() < 0.01, "{name} is {value}");
    }
}

#[test]
fn an_older_card_file_takes_the_built_in_constants() {
    let mut card: toml::Table =
        gr00t_bench::hardware::Card::default().to_toml().unwrap().parse().unwrap();
    card.remove("op_timing").unwrap();
    card["assumed"].as_table_mut().unwrap().insert("softmax_tile_cycles".into(), 800.0.into());
    let folder = Folder::new();
    folder.write("old.toml", card.to_string());
    let run =
        folder.run(&format!("predict {} --card old.toml", golden("ops/times.jsonl"))).exits(0);
    assert_eq!((json_lines(&run.stdout), &*run.stderr), (predict_file("ops/times.jsonl"), ""));
}

#[test]
fn causal_attention_skips_nearly_half_and_is_marked() {
    // Small heads at HiFi4 keep the cores busier than DRAM.
    let q = json!({"shape": [1, 55, 4096, 32]});
    let case = |causal| {
        json!({
            "op": "sdpa", "inputs": [q, q, q], "is_causal": causal,
            "q_chunk": 256, "k_chunk": 256, "fidelity": "HiFi4", "fp32_acc": true,
        })
    };
    let [plain, causal] = predict([false, true].map(case));
    // Of 16 x 16 pairs of chunks, 136 lie on or below the diagonal.
    assert!((us(&causal) / us(&plain) - 136.0 / 256.0).abs() < 0.05, "{causal} {plain}");
    assert!(plain["extrapolated"].is_null() && causal["extrapolated"].is_string());
}

#[test]
fn absent_keys_are_ttnns_defaults_and_labels_stay() {
    let case = |op| json!({"op": op, "inputs": [{"shape": [64, 64], "memory": "l1"}], "layer": 3});
    let [layer, rms] = predict(["layer_norm", "rms_norm"].map(case));
    let keys = |row: &Value| {
        json!(
            ["fidelity", "fp32_acc", "math_approx_mode", "out_memory", "layer"]
                .map(|key| &row[key])
        )
    };
    assert_eq!(keys(&layer), json!(["HiFi4", true, false, "l1", 3]));
    assert_eq!(keys(&rms), json!(["HiFi4", false, true, "l1", 3]));
    assert_eq!(predict([rms.clone()]), [rms]);
}

#[test]
fn a_line_that_cannot_be_honoured_is_refused() {
    let (folder, x) = (Folder::new(), json!({"shape": [1, 1, 32, 32]}));
    for (case, cause) in [
        (json!({"op": "conv2d", "inputs": [x]}), "rms_norm"),
        (json!({"op": "silu"}), "`inputs`"),
        (
            json!({"op": "concat", "axis": 0, "inputs": [x, {"shape": [1, 1, 32, 32], "dtype": "bfp4"}]}),
            "same dtype",
        ),
        (
            json!({"op": "to_memory", "inputs": [x], "to": {"placement": "l1", "shards": 1}}),
            "`shards`",
        ),
        (json!({"op": "silu", "inputs": [x, x]}), "not 2 inputs"),
        (json!({"op": "add", "inputs": [x]}), "no `b`"),
        (json!({"op": "silu", "inputs": [{"shape": [0]}]}), "from 1 to"),
        (json!({"op": "silu", "inputs": [{"shape": [4000000, 4000000, 4000000]}]}), "beyond"),
        (
            json!({"op": "reshape", "shape": [1], "inputs": [{"shape": [1], "memory": "l1_block_sharded"}]}),
            "sharded",
        ),
        (json!({"op": "silu", "inputs": [x], "out_dtype": "bfp8"}), "not modelled"),
        (json!({"op": "rms_norm", "inputs": [x], "fp32_dest_acc_en": true}), "`fp32_acc`"),
        (json!({"op": "sdpa", "inputs": [x, x, x], "grid": [12, 10]}), "`grid`"),
        (json!({"op": "sdpa", "inputs": [x, x, x], "sliding_window_size": 8}), "not modelled"),
    ] {
        folder.write("cases.jsonl", case.to_string());
        folder.run("predict cases.jsonl").refuses(&["line 1", cause]);
    }
}

#[test]
fn a_move_into_shards_that_cannot_hold_the_tensor_is_illegal() {
    let case = |grid: [usize; 2]| {
        let to = json!({"placement": "l1_width_sharded", "shard": {"grid": grid, "shape": [1, 1]}});
        json!({"op": "TO_MEMORY", "inputs": [{"shape": [32, 128]}], "to": to})
    };
    let [fits, too_few, too_wide] = predict([[4, 1], [3, 1], [12, 1]].map(case));
    assert!(fits["error"].is_null(), "{fits}");
    assert!(too_few["error"].as_str().unwrap().contains("1 x 4 shards"), "{too_few}");
    assert!(too_wide["error"].as_str().unwrap().contains("device grid"), "{too_wide}");
}
