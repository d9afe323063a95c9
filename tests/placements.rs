//! `predict` on matmuls outside DRAM, and the built-in card against the published times.

mod common;

use common::{Folder, golden, json_lines};
use serde_json::{Value, json};

/// A HiFi2 case on bfp8 weights, with `changes` over it.
fn case([m, k, n]: [usize; 3], changes: Value) -> Value {
    let mut case = json!({
        "M": m, "K": k, "N": n, "w_dtype": "bfp8", "fidelity": "HiFi2", "fp32_acc": false,
        "packer_l1_acc": true, "config": {"family": "auto"},
    });
    case.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    case
}

fn with(mut case: Value, key: &str, value: Value) -> Value {
    case[key] = value;
    case
}

fn predict_in<const COUNT: usize>(
    folder: &Folder,
    flags: &str,
    cases: [Value; COUNT],
) -> [Value; COUNT] {
    folder.write("cases.jsonl", cases.map(|case| format!("{case}\n")).concat());
    let run = folder.run(&format!("predict cases.jsonl {flags}")).exits(0);
    json_lines(&run.stdout).try_into().unwrap()
}

fn predict<const COUNT: usize>(cases: [Value; COUNT]) -> [Value; COUNT] {
    predict_in(&Folder::new(), "", cases)
}

fn us(answer: &Value) -> f64 {
    answer["predicted_us"].as_f64().unwrap()
}

fn says(text: &Value, words: &str) -> bool {
    text.as_str().is_some_and(|text| text.contains(words))
}

fn mcast2d() -> Value {
    json!({"family": "mcast2d", "grid": [8, 8], "in0_block_w": 4, "per_core_M": 4, "per_core_N": 4,
        "out_subblock": [1, 4]})
}

fn decode(shape: [usize; 3], depth: usize) -> Value {
    let memory =
        json!({"a": "l1_width_sharded", "w": "dram_width_sharded", "out": "l1_width_sharded"});
    let config =
        json!({"family": "dram_sharded", "in0_block_w": depth, "per_core_M": 1, "per_core_N": 8});
    case(shape, json!({"memory": memory, "config": config}))
}

#[test]
fn the_built_in_card_predicts_the_published_times() {
    let sources = std::fs::read_to_string(golden("matmul/time-sources.json")).unwrap();
    let sources: Value = serde_json::from_str(&sources).unwrap();
    for (file, rows, median, p90) in [("dram", 473, 0.039, 0.17), ("ports", 345, 0.03, 0.12)] {
        let path = golden(&format!("matmul/times-{file}.jsonl"));
        let measured = json_lines(&std::fs::read_to_string(&path).unwrap());
        let answers = json_lines(&Folder::new().run(&format!("predict '{path}'")).exits(0).stdout);
        let mut errors = Vec::new();
        for (answer, row) in answers.iter().zip(&measured) {
            assert!(sources[row["source"].as_str().unwrap()]["repo"].is_string(), "{row}");
            assert!(answer["extrapolated"].is_null() && answer["warning"].is_null(), "{answer}");
            errors.push((us(answer) / row["measured_us"].as_f64().unwrap() - 1.0).abs());
        }
        errors.sort_by(f64::total_cmp);
        assert_eq!(errors.len(), rows);
        let found = [errors[rows / 2], errors[rows * 9 / 10]];
        assert!(found[0] <= median && found[1] <= p90, "{file}: {found:?}");
    }
}

#[test]
fn tensors_and_taken_l1_leave_the_buffers_less_room() {
    let in_l1 = case([1024; 3], json!({"memory": {"a": "l1"}, "config": mcast2d()}));
    // 1,024 tiles put 10 on each of 110 cores. The buffers hold 32 + 32 input and 16 output tiles.
    let (tensors, end) = (10 * 2048, 111_744 + 32 * 2048 + 32 * 1088 + 16 * 2048);
    let free = 1_572_864 - 32_768 - tensors - end;
    let [alone, full, over] =
        predict([0, free, free + 1].map(|bytes| with(in_l1.clone(), "l1_taken", json!(bytes))));
    assert_eq!([&alone["l1_tensor_bytes"], &alone["l1_bytes"]], [tensors, end]);
    assert!(full["error"].is_null() && says(&over["error"], "clash"), "{full}\n{over}");
}

#[test]
fn ttnn_field_names_give_the_same_answer() {
    let theirs = json!({"family": "MatmulMultiCoreReuseMultiCastProgramConfig",
        "compute_with_storage_grid_size": [8, 8], "in0_block_w": 4, "per_core_M": 4, "per_core_N": 4,
        "out_subblock_h": 1, "out_subblock_w": 4, "fused_activation": "silu"});
    let [ours, theirs] = predict([
        case([1024; 3], json!({"config": mcast2d(), "fused_activation": "silu"})),
        case([1024; 3], json!({ "config": theirs })),
    ]);
    assert_eq!(ours, theirs);
}

#[test]
fn a_case_that_contradicts_itself_is_refused() {
    let (folder, shard) = (Folder::new(), json!({"grid": [8, 8], "shape": [4, 4]}));
    for (changes, cause) in [
        (json!({ "a_shard": shard }), "`memory.a` is dram"),
        (json!({"memory": {"b": "l1"}}), "unknown field `b`"),
        (json!({"memory": {"a": "sram"}}), "l1_block_sharded"),
        (json!({"fused_activation": "swish"}), "gelu_tanh"),
        (json!({"dram_banks": 0}), "dram_banks is 0"),
        (json!({"config": with(mcast2d(), "out_subblock_h", json!(1))}), "not both"),
        (
            json!({"config": with(mcast2d(), "core_grid", json!([8, 8]))}),
            "`core_grid` is not a key",
        ),
    ] {
        folder.write("cases.jsonl", case([1024; 3], changes).to_string());
        folder.run("predict cases.jsonl").refuses(&["line 1", cause]);
    }
}

#[test]
fn an_activation_costs_time_whether_fused_or_not() {
    let plain = case([1024; 3], json!({ "config": mcast2d() }));
    let activated = |name: &str| with(plain.clone(), "fused_activation", json!(name));
    let auto = with(activated("silu"), "config", json!({"family": "auto"}));
    let auto_plain = with(auto.clone(), "fused_activation", Value::Null);
    let [plain, relu, silu, auto, auto_plain] =
        predict([plain.clone(), activated("relu"), activated("silu"), auto, auto_plain]);
    assert_eq!(us(&relu), us(&plain));
    assert!(us(&silu) > us(&plain) + 5.0 && silu["separate"].is_null(), "{silu}");
    assert!(
        us(&auto) > us(&auto_plain) + 5.0 && auto["separate"] == json!(["activation"]),
        "{auto}"
    );
}

#[test]
fn decoding_gets_shards_and_is_told_its_limits() {
    let stated = |grid: [usize; 2], width: usize| {
        with(decode([32, 2048, 2048], 2), "a_shard", json!({"grid": grid, "shape": [1, width]}))
    };
    let [derived, tall, uneven, idle_cores, wide] = predict([
        decode([32, 2048, 2048], 8),
        decode([64, 2048, 2048], 8),
        stated([11, 1], 6),
        stated([8, 2], 8),
        decode([32, 2048, 16384], 8),
    ]);
    assert_eq!(derived["a_shard"], json!({"grid": [8, 1], "shape": [1, 8], "col_major": false}));
    assert!(derived["error"].is_null() && derived["warning"].is_null(), "{derived}");
    assert!(says(&tall["error"], "one row of tiles"), "{tall}");
    assert!(says(&uneven["error"], "Kt (64) must be divisible"), "{uneven}");
    assert!(
        idle_cores["error"].is_null() && says(&idle_cores["warning"], "8 shards"),
        "{idle_cores}"
    );
    assert!(says(&wide["error"], "beyond max L1"), "{wide}");
}

#[test]
fn fewer_dram_banks_slow_what_dram_bounds() {
    let folder = Folder::new();
    let card = gr00t_bench::hardware::Card::default().to_toml().unwrap();
    folder.write("p100.toml", card.replace("dram_banks = 8", "dram_banks = 7"));
    let cases = [case([32, 4096, 14336], json!({})), decode([32, 4096, 3584], 4)]
        .map(|case| with(case, "w_dtype", json!("bf16")));
    let eight = predict(cases.clone());
    let by_card = predict_in(&folder, "--card p100.toml", cases.clone());
    let by_case = predict(cases.map(|case| with(case, "dram_banks", json!(7))));
    for ((eight, by_card), by_case) in eight.iter().zip(&by_card).zip(&by_case) {
        assert!((1.05..1.15).contains(&(us(by_card) / us(eight))), "{by_card}\n{eight}");
        assert_eq!(us(by_card), us(by_case));
    }
}

#[test]
fn a_card_file_without_the_newer_constants_takes_the_built_in_ones() {
    let folder = Folder::new();
    let mut card: toml::Table =
        gr00t_bench::hardware::Card::default().to_toml().unwrap().parse().unwrap();
    let cases = [decode([32, 2048, 2048], 4)];
    card["extra_timing"].as_table_mut().unwrap().remove("shard_step_us").unwrap();
    folder.write("partial.toml", card.to_string());
    card.remove("extra_timing").unwrap();
    folder.write("old.toml", card.to_string());
    for flags in ["--card old.toml", "--card partial.toml"] {
        assert_eq!(predict_in(&folder, flags, cases.clone()), predict(cases.clone()));
    }
}

#[test]
fn extreme_shards_get_an_answer() {
    let (most, side) = (1 << 22, 1 << 20);
    let sizes = json!({"in0_block_w": side, "per_core_M": side, "per_core_N": side});
    let blocks =
        with(with(sizes.clone(), "grid", json!([side, side])), "out_subblock", json!([1, 1]));
    let configs = [
        json!({"family": "auto"}),
        json!({"family": "auto", "core_grid": [side, 1]}),
        with(sizes, "family", json!("dram_sharded")),
        with(blocks.clone(), "family", json!("reuse")),
        with(blocks, "family", json!("mcast2d")),
    ];
    for placement in ["l1", "l1_width_sharded", "l1_height_sharded", "l1_block_sharded"] {
        for broadcast in [json!(null), json!("a"), json!("w")] {
            let changes = json!({"batch": most, "broadcast": broadcast, "l1_taken": u64::MAX,
                "bias": true, "memory": {"a": placement, "out": placement}});
            let huge = case([most; 3], changes);
            for answer in
                predict(configs.clone().map(|config| with(huge.clone(), "config", config)))
            {
                assert!(answer["error"].is_string(), "{answer}");
            }
        }
    }
}
