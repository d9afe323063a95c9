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

/// The median and the 90th percentile.
fn errors(rows: &[Value]) -> [f64; 2] {
    let mut errors =
        Vec::from_iter(rows.iter().map(|row| (us(row) / number(row, "measured_us") - 1.0).abs()));
    errors.sort_by(f64::total_cmp);
    [5, 9].map(|tenths| errors[errors.len() * tenths / 10])
}

#[test]
fn the_built_in_card_gives_the_published_times_and_marks_none() {
    let rows = predict_file("ops/times.jsonl");
    assert_eq!(rows.iter().find(|row| !row["extrapolated"].is_null()), None);
    let [median, p90] = errors(&rows);
    assert!(rows.len() > 1200 && median < 0.08 && p90 < 0.27, "{median} {p90}");
}

#[test]
fn times_that_were_never_fitted_are_as_near_as_the_manual_says() {
    let mut rows = predict_file("ops/unseen-times.jsonl");
    rows.retain(|row| row["extrapolated"].is_null());
    let [median, p90] = errors(&rows);
    assert!(rows.len() > 150 && median < 0.1 && p90 < 0.35, "{median} {p90}");
}

#[test]
fn a_siglip_layer_takes_its_published_time() {
    let total: f64 = predict_file("ops/siglip-layer.jsonl").iter().map(us).sum();
    assert!((total / 394.7 - 1.0).abs() < 0.1, "{total}");
}

#[test]
fn a_fresh_fit_gives_the_built_in_card_and_holds_on_unseen_sources() {
    let folder = Folder::new();
    let line = format!("calibrate {} --fresh --folds 2 --out fit.toml", golden("ops/times.jsonl"));
    let table = folder.run(&line).exits(0).stdout;
    let held_out =
        table.lines().find(|line| line.starts_with("cross-validated by source")).unwrap();
    let percent = |word: &str| word.strip_suffix('%')?.parse::<f64>().ok();
    let errors = Vec::from_iter(held_out.split_whitespace().filter_map(percent));
    assert!(errors[0] <= 12.0 && errors[1] <= 30.0, "{table}");

    let fitted: toml::Table =
        std::fs::read_to_string(folder.path("fit.toml")).unwrap().parse().unwrap();
    let built_in: toml::Table =
        gr00t_bench::hardware::Card::default().to_toml().unwrap().parse().unwrap();
    for table in ["timing", "fitted", "op_fitted"] {
        assert_eq!(fitted[table], built_in[table]);
    }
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
    card.remove("op_fitted").unwrap();
    card["assumed"].as_table_mut().unwrap().insert("softmax_tile_cycles".into(), 800.0.into());
    let folder = Folder::new();
    folder.write("old.toml", card.to_string());
    let run =
        folder.run(&format!("predict {} --card old.toml", golden("ops/times.jsonl"))).exits(0);
    assert_eq!((json_lines(&run.stdout), &*run.stderr), (predict_file("ops/times.jsonl"), ""));
}

#[test]
fn causal_attention_skips_nearly_half() {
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
}

/// tenstorrent/tt-metal's pull request 57016 gives these times. The fitted rows hold other runs of them.
#[test]
fn causal_attention_takes_its_published_times() {
    for (length, measured) in [(1024, 188.0), (2048, 547.0), (4096, 1834.0)] {
        let [q, k] =
            [32, 8].map(|heads| json!({"shape": [1, heads, length, 128], "dtype": "bfp8"}));
        let [answer] = predict([json!({
            "op": "sdpa", "inputs": [q, k, k], "is_causal": true,
            "q_chunk": 128, "k_chunk": 128, "dram_banks": 7,
        })]);
        assert!((us(&answer) / measured - 1.0).abs() < 0.2, "{answer}");
    }
}

#[test]
fn a_kernel_a_setting_or_a_size_that_nobody_measured_is_marked() {
    let x = json!({"shape": [1, 1, 512, 1024]});
    let [heads, table, tile] = [[32, 128, 128], [1, 128, 128], [1, 32, 32]]
        .map(|[heads, rows, cols]| json!({"shape": [1, heads, rows, cols]}));
    for (case, gap) in [
        (
            json!({"op": "rotary_llama", "inputs": [heads, table, table, tile], "head_parallel": true}),
            "head_parallel",
        ),
        (
            json!({"op": "pad", "inputs": [x], "padding": [[0, 0], [0, 0], [0, 32], [0, 0]], "value": 0}),
            "tiles = 544",
        ),
        (json!({"op": "mean", "inputs": [x], "dims": [2]}), "data: mean"),
        (json!({"op": "rms_norm", "inputs": [{"shape": [32, 20480]}]}), "width = 20480"),
        (json!({"op": "slice", "inputs": [x], "axis": 2, "start": 5, "end": 500}), "slice"),
        (json!({"op": "max", "inputs": [x], "dims": [3]}), "tiles to a result = 32"),
        (json!({"op": "silu", "inputs": [{"shape": [64, 64], "dtype": "bfp4"}]}), "bfp4"),
    ] {
        let [answer] = predict([case]);
        assert!(answer["extrapolated"].as_str().is_some_and(|text| text.contains(gap)), "{answer}");
    }
}

#[test]
fn heads_are_dealt_out_one_by_one_only_where_rows_leave_cores_idle() {
    let case = |rows: usize, head_parallel: bool| {
        let x = json!({"shape": [1, 1, rows, 3072]});
        json!({"op": "qkv_heads", "inputs": [x], "heads": 16, "head_parallel": head_parallel})
    };
    let [short, spread, long, same] =
        predict([case(64, false), case(64, true), case(4096, false), case(4096, true)]);
    assert!(us(&short) > 5.0 * us(&spread) && us(&long) == us(&same), "{short} {spread}");
}

#[test]
fn a_profile_calibrates_other_operations_without_its_stale_lines() {
    let tensor = |side: &str| {
        let sizes = ["W", "Z", "Y", "X"].map(|axis| format!("{side}_0_{axis}_PAD[LOGICAL]"));
        format!("{},{side}_0_LAYOUT,{side}_0_DATATYPE,{side}_0_MEMORY", sizes.join(","))
    };
    let mut profile = format!(
        "OP CODE,OP TYPE,DEVICE ID,DEVICE ARCH,AVAILABLE WORKER CORE COUNT,CORE COUNT,ATTRIBUTES,\
         DEVICE KERNEL DURATION [ns],{},{}\n",
        tensor("INPUT"),
        tensor("OUTPUT")
    );
    // This card takes 3 µs for each of a core's tiles. The last line repeats the first one's shapes.
    for (rows, tiles) in [(320, 10), (640, 20), (1280, 40), (2560, 80), (320, 900)] {
        let x =
            format!("1[1],1[1],{rows}[{rows}],3520[3520],TILE,BFLOAT4_B,DEV_0_DRAM_INTERLEAVED");
        profile += &format!(
            "UnaryDeviceOperation,tt_dnn_device,0,blackhole,110,110,\
             {{'op_chain': '{{UnaryWithParam(op_type=UnaryOpType::SILU;param={{}})}}'}},{},{x},{x}\n",
            3000 * tiles
        );
    }
    let folder = Folder::new();
    folder.write("ops.csv", profile);
    let table = folder.run("calibrate ops.csv --folds 2 --out mine.toml").exits(0).stdout;
    assert!(table.contains("to 4 rows"), "{table}");
    let case = |op: &str, dtype: &str| json!({"op": op, "inputs": [{"shape": [960, 3520], "dtype": dtype}]});
    folder
        .write("cases.jsonl", format!("{}\n{}\n", case("silu", "bfp4"), case("rms_norm", "bf16")));
    let answers = json_lines(&folder.run("predict cases.jsonl --card mine.toml").exits(0).stdout);
    assert!((us(&answers[0]) / 90.0 - 1.0).abs() < 0.1, "{}", answers[0]);
    assert!(answers.iter().all(|answer| answer["extrapolated"].is_null()), "{answers:?}");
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
fn a_fill_may_be_infinite_as_a_masks_is() {
    let inputs = json!([{"shape": [32, 32]}]);
    for answer in predict([
        json!({"op": "full_like", "inputs": inputs, "value": "-inf"}),
        json!({"op": "pad", "inputs": inputs, "padding": [[0, 32], [0, 0]], "value": "-inf"}),
    ]) {
        assert_eq!(answer["value"], "-inf", "{answer}");
    }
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
