//! Tuning whole layers, and the keys that state what it chose.

use gr00t_bench::hardware::{Card, DType, P150_GRID, Placement};
use gr00t_bench::precision::{Lowering, TuningScope, Variant};
use gr00t_bench::workload::model::ModelSources;
use gr00t_bench::workload::network::Subject;
use gr00t_bench::workload::policy::PolicyInput;
use serde_json::json;

use super::*;

fn llama(folder: &Folder, flags: &str) -> Finished {
    folder.emulate(&format!("model '{}' --rows 64 {flags} --out r.json", golden("models/llama")))
}

/// The calls of a row's first stage.
fn calls(row: &Value) -> &[Value] {
    row["calls"]["programs"][0].as_array().unwrap()
}

fn call<'a>(row: &'a Value, site: &str) -> &'a Value {
    calls(row).iter().find(|call| call["site"] == site).unwrap_or(&Value::Null)
}

#[test]
fn a_stated_layout_changes_the_calls_and_hardly_the_answer() {
    let folder = Folder::new();
    llama(&folder, &format!("--sweep '{}'", golden("layouts.toml"))).exits(0);
    let [plain, rearranged, all] = &folder.rows("r.json")[..] else { panic!("not three rows") };
    assert_eq!([&rearranged["rel_l2"], &rearranged["kl"]], [&plain["rel_l2"], &plain["kl"]]);
    assert!(call(plain, "concat_heads").is_object() && call(rearranged, "concat_heads").is_null());
    let tables = |row| call(row, "k_rotary")["inputs"][1]["memory"]["placement"].clone();
    assert_eq!([plain, rearranged].map(tables), ["dram", "l1"]);
    assert!(number(&all["rel_l2"]) < 0.05, "{}", all["rel_l2"]);

    // The stream enters its shards once, and the next layer takes it there.
    let moves = calls(all).iter().filter(|call| call["call"]["op"] == "to_memory");
    assert_eq!(
        Vec::from_iter(moves.map(|call| call["site"].as_str().unwrap())),
        ["norm1.move_input", "norm1.move_output", "add2.move_other"]
    );
    assert_eq!(call(all, "norm2")["inputs"][3]["origin"]["site"], "out");
    assert_eq!(call(all, "mul")["call"]["lhs_activations"], json!(["silu"]));
    assert_eq!(call(all, "k.split_heads")["outputs"][0]["shape"], json!([1, 2, 64, 32]));
    assert_eq!(call(all, "attention")["outputs"][0]["format"], "bfp8");
}

#[test]
fn tables_that_one_rotation_wants_elsewhere_are_moved_for_it() {
    let folder = Folder::new();
    let stated = "[[variant.override]]\nsites = ['k_rotary']\ntable_memory = 'l1'";
    folder.write("s.toml", format!("[[variant]]\nname = 'a'\n{stated}"));
    llama(&folder, "--sweep s.toml").exits(0);
    let row = folder.rows("r.json").remove(0);
    let sin = |site| &call(&row, site)["inputs"][2];
    assert_eq!(sin("q_rotary")["memory"]["placement"], "dram");
    assert_eq!(sin("k_rotary")["memory"]["placement"], "l1");
    assert_eq!(sin("k_rotary")["origin"]["site"], "k_rotary.move_sin");
}

#[test]
fn tuned_layers_hand_their_output_over_in_its_shards() {
    let folder = Folder::new();
    folder.write("vit.json", r#"{"model_type": "vit", "num_hidden_layers": 3}"#);
    let line = format!("model vit.json --no-check --variants {PRECISE} --tuned --out r.json");
    folder.emulate(&line).exits(0);
    let record = folder.rows("r.json").remove(0)["calls"].take();
    let ends = |block: usize| {
        let program = record["stages"][block]["program"].as_u64().unwrap() as usize;
        let calls = record["programs"][program].as_array().unwrap();
        [&calls[0]["inputs"][0], &calls[calls.len() - 1]["outputs"][0]].map(|own| &own["memory"])
    };
    let [first, middle, last] = [0, 1, 2].map(ends);
    assert_eq!(first[0]["placement"], "l1");
    assert_eq!(middle[0]["placement"], "l1_block_sharded");
    assert_eq!([first[1], middle[1]], [middle[0], last[0]]);
}

#[test]
fn a_layout_that_cannot_apply_is_refused() {
    let (folder, shard) = (Folder::new(), "x_shard = { grid = [3, 2], shape = [1, 1] }");
    let run = |sites: &str, keys: &str| {
        let text =
            format!("[[variant]]\nname = 'a'\n[[variant.override]]\nsites = ['{sites}']\n{keys}");
        folder.write("s.toml", text);
        llama(&folder, "--sweep s.toml")
    };
    run("attention", "x_memory = 'l1'").refuses(&["`x_memory`", "none of the calls"]);
    run("norm1", "table_memory = 'l1'").refuses(&["`table_memory`", "none of the calls"]);
    run("norm1", "activation_memory = 'l1'").refuses(&["`activation_memory`", "whole layers"]);
    for (sites, keys, reason) in [
        ("norm1", format!("x_memory = 'l1_block_sharded'\n{shard}"), "2 x 2 tiles evenly"),
        ("norm1", shard.into(), "a sharded `x_memory` needs"),
        ("q_rotary", "table_memory = 'l1_block_sharded'".into(), "must be dram or l1"),
        ("attention", "sdpa_grid = [12, 0]".into(), "no part of the device's"),
    ] {
        run(sites, &keys).exits(1);
        let error = folder.rows("r.json")[0]["error"].to_string();
        assert!(error.contains(reason), "{error}");
    }
    llama(&folder, "--tuned=all").refuses(&["matmuls", "unmeasured"]);
}

#[test]
fn each_wider_search_is_faster_and_a_stated_memory_holds() {
    let folder = Folder::new();
    folder.write("vit.json", r#"{"model_type": "vit", "num_hidden_layers": 1}"#);
    let row = |flags: &str| {
        folder
            .emulate(&format!(
                "model vit.json --no-check --variants {PRECISE} {flags} --out r.json"
            ))
            .exits(0);
        folder.rows("r.json").remove(0)
    };
    let rows = ["--tuned=matmuls", "--tuned", "--tuned=unmeasured"].map(row);
    let [matmuls, layers, unmeasured] = rows.each_ref().map(|row| number(&row["predicted_us"]));
    assert!(matmuls > layers && layers >= unmeasured, "{matmuls} {layers} {unmeasured}");
    assert!(rows[2]["calls"].to_string().contains("sharded"));
    let in_dram = row("--tuned=unmeasured --memory DRAM")["calls"].to_string();
    assert!(!in_dram.contains("\"l1") && !in_dram.contains("sharded"));
}

#[test]
fn a_pinned_variant_gives_the_tuned_calls_on_any_card() {
    let lowering = |card| Lowering::new(P150_GRID, card, Placement::Dram);
    let mut slow = Card::default();
    slow.clock_mhz = 10.0;
    let [own, other] = [Card::default(), slow].map(lowering);
    for (model, tuned) in
        [("gr00t-n1.6", TuningScope::Layers), ("gr00t-n1.7", TuningScope::Unmeasured)]
    {
        let (policy, (part, input, rows, share, seed)) =
            (PolicyInput::default(), Default::default());
        let sources =
            ModelSources { model, part, input, rows, tries_l1: true, policy: &policy, share, seed };
        let subject = sources.open().unwrap();
        let (stages, tuned) =
            (subject.stages(), Variant { w_dtype: DType::Bfp8, tuned, ..Variant::default() });
        let text = toml::to_string(&own.pinned(stages, &tuned).unwrap()).unwrap();
        assert!(text.contains("x_shard") && !text.contains("tuned"), "{text}");
        let pinned: Variant = toml::from_str(&text).unwrap();
        pinned.check_overrides(stages).unwrap();
        for stage in stages {
            let [found, stated] = [own.lower(stage, &tuned), other.lower(stage, &pinned)];
            assert_eq!(found.unwrap().graph.program, stated.unwrap().graph.program);
        }
    }
}

#[test]
fn a_loose_budget_buys_bfp8_activations_which_the_sweep_file_repeats() {
    let folder = Folder::new();
    let subject = format!("'{}' --rows 256", golden("models/llama"));
    let flags = format!("--tuned=unmeasured --budget 0.5 --variants {PRECISE}");
    folder.emulate(&format!("plan {subject} {flags} --out plan.toml")).exits(0);
    let planned = folder.rows("plan.json").remove(0);
    assert_eq!(call(&planned, "attention")["outputs"][0]["format"], "bfp8");
    assert_eq!(calls(&planned).last().unwrap()["outputs"][0]["format"], "bf16");
    folder
        .emulate(&format!("model {subject} --sweep plan.toml --variants plan --out r.json"))
        .exits(0);
    let repeated = folder.rows("r.json").remove(0);
    assert_eq!([&repeated["calls"], &repeated["rel_l2"]], [&planned["calls"], &planned["rel_l2"]]);
}

#[test]
fn two_workers_for_a_bank_reach_the_published_share_of_dram() {
    let (folder, mut lines) = (Folder::new(), String::new());
    for workers in 1..=4 {
        let config = json!({
            "family": "dram_sharded", "in0_block_w": 2, "per_core_M": 1, "per_core_N": 7,
            "num_workers_per_dram_bank": workers,
        });
        let case = json!({
            "M": 32, "K": 4096, "N": 14336, "w_dtype": "bfp4", "fidelity": "LoFi", "fp32_acc": false,
            "packer_l1_acc": true, "a_shard": { "grid": [8, 8], "shape": [1, 2] }, "config": config,
            "memory": { "a": "l1_width_sharded", "w": "dram_width_sharded", "out": "l1_width_sharded" },
        });
        lines += &format!("{case}\n");
    }
    folder.write("cases.jsonl", lines);
    let rows = common::json_lines(&folder.run("predict cases.jsonl").exits(0).stdout);
    // tt-metal's pull request 54242 reports 55% of 512 GB/s with one reader, and 90% with several.
    for (row, share) in rows.iter().zip([0.55, 0.9]) {
        let predicted = 128.0 * 448.0 * 576.0 / number(&row["predicted_us"]) / 512e3;
        assert!((predicted - share).abs() < 0.08 && row["warning"].is_null(), "{row}");
    }
    assert!(rows[2]["error"].as_str().unwrap().contains("divisible"), "{}", rows[2]);
    assert!(rows[3]["error"].as_str().unwrap().contains("from 1 to 3"));
}
