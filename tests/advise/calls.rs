//! The calls other than matmuls: their predictions, their configs, and the moves that could go.

use serde_json::{Value, json};

use crate::profile::{DRAM, DURATION, L1, Line};
use crate::{advise, number, slow_matmul};

const COMPUTE: &str = "'compute_kernel_config': 'ComputeKernelConfig(math_fidelity=HiFi4;\
                       math_approx_mode=0;fp32_dest_acc_en=1;packer_l1_acc=0)'";
const SHAPE: [usize; 3] = [1, 256, 256];

fn call(code: &str, attributes: &str, inputs: &[[usize; 3]], output: [usize; 3], ns: u64) -> Line {
    let line = Line::operation(code, ns).with("ATTRIBUTES", format!("{{{attributes}}}"));
    let input = |line: Line, (place, &shape)| line.tensor(&format!("INPUT_{place}"), shape, DRAM);
    inputs.iter().enumerate().fold(line, input).tensor("OUTPUT_0", output, DRAM)
}

fn add(shape: [usize; 3], ns: u64) -> Line {
    call("BinaryNgDeviceOperation", "'binary_op_type': 'BinaryOpType::ADD'", &[shape; 2], shape, ns)
}

fn attention(code: &str, ns: u64) -> Line {
    let attributes = format!(
        "{COMPUTE}; 'is_causal': 'true'; 'scale': '0.125'; 'program_config': 'SDPAProgramConfig(\
         compute_with_storage_grid_size=2-2;q_chunk_size=32;k_chunk_size=32;exp_approx_mode=0)'"
    );
    call(code, &attributes, &[[8, 256, 64], [2, 256, 64], [2, 256, 64]], [8, 256, 64], ns)
}

fn norm(code: &str, ns: u64) -> Line {
    let attributes = format!("{COMPUTE}; 'eps': '1e-05'; 'norm_type': 'LayerNormType::RMSNORM'");
    call(code, &attributes, &[[1, 32, 4096], [1, 1, 4096]], [1, 32, 4096], ns)
}

fn convert(code: &str, column: &str, [from, to]: [&str; 2]) -> Line {
    let line = call(code, "", &[SHAPE], SHAPE, 5000);
    line.with(&format!("INPUT_0_{column}"), from).with(&format!("OUTPUT_0_{column}"), to)
}

fn cast(from: &str, to: &str) -> Line {
    convert("TypecastDeviceOperation", "DATATYPE", [from, to])
}

fn moved(from: &str, to: &str) -> Line {
    convert(
        "CopyDeviceOperation",
        "MEMORY",
        [from, to].map(|own| format!("DEV_1_{own}")).each_ref().map(|own| &**own),
    )
}

fn results(lines: &[Line], flags: &str) -> Value {
    advise(lines, flags).0.json("r.json")["results"].take()
}

fn fixes(lines: &[Line]) -> Vec<Value> {
    results(lines, "")["fixes"].as_array().cloned().unwrap_or_default()
}

#[test]
fn a_line_of_either_year_is_predicted_as_predict_does_its_call() {
    let tensor = |shape: [usize; 4]| json!({"shape": shape});
    let [q, kv] = [[1, 8, 256, 64], [1, 2, 256, 64]].map(tensor);
    let stated = [
        json!({"op": "sdpa", "inputs": [q, kv, kv], "is_causal": true, "grid": [2, 2], "fidelity": "HiFi4",
               "fp32_acc": true, "math_approx_mode": false, "exp_approx_mode": false}),
        json!({"op": "rms_norm", "inputs": [tensor([1, 1, 32, 4096]), tensor([1, 1, 1, 4096])],
               "fp32_acc": true, "math_approx_mode": false}),
        json!({"op": "permute", "inputs": [q], "order": [0, 2, 1, 3]}),
    ];
    for [sdpa, layer_norm, transpose] in [
        ["ScaledDotProductAttention", "LayerNorm", "Transpose"],
        ["SDPAOperation", "LayerNormDeviceOperation", "TransposeDeviceOperation"],
    ] {
        let swap =
            call(transpose, "'dim': 'TransposeOpDim::HC'", &[[8, 256, 64]], [256, 8, 64], 1000);
        let (folder, _) = advise(&[attention(sdpa, 3000), norm(layer_norm, 2000), swap], "--top 1");
        folder.write("calls.jsonl", stated.each_ref().map(|line| format!("{line}\n")).concat());
        let expected = folder.run("predict calls.jsonl").exits(0).stdout;
        let calls = &folder.json("r.json")["results"]["other_calls"];
        assert_eq!(expected.lines().count(), 3, "{expected}");
        for (place, line) in expected.lines().enumerate() {
            let us = number(&serde_json::from_str::<Value>(line).unwrap()["predicted_us"]);
            assert!(
                (number(&calls[place]["predicted_us"]) - us).abs() < 1e-3,
                "{} {line}",
                calls[place]
            );
        }
    }
}

#[test]
fn the_share_counts_close_predictions_and_the_rest_is_named() {
    let shapes = [[1, 1024, 1024], [1, 2048, 1024]];
    let known = results(&[add(shapes[0], 2), add(shapes[1], 1)], "");
    let [close, far] =
        [0, 1].map(|place| 1e3 * number(&known["other_calls"][place]["predicted_us"]));
    let times = [close * 1.1, far * 2.0, far].map(|ns| ns as u64);
    let lines = [
        add(shapes[0], times[0]),
        add(shapes[1], times[1]),
        Line::operation("AllGatherAsync", times[2]),
    ];
    let (folder, text) = advise(&lines, "");
    let (results, total) = (&folder.json("r.json")["results"], times.iter().sum::<u64>() as f64);
    assert!((number(&results["predicted_share_of_all"]) - times[0] as f64 / total).abs() < 1e-9);
    let share = times[2] as f64 / total;
    assert!((number(&results["not_modelled"][0]["share"]) - share).abs() < 1e-9);
    assert!(
        text.contains(&format!("of the time: AllGatherAsync {:.1}%.", 100.0 * share)),
        "{text}"
    );
}

#[test]
fn a_line_that_repeats_an_earlier_calls_shapes_is_not_taken_at_its_word() {
    let (small, large) = ([1, 32, 32], [1, 4096, 4096]);
    let silu = call(
        "UnaryDeviceOperation",
        "'op_chain': '{U(op_type=UnaryOpType::SILU;param={})}'",
        &[large],
        large,
        190_000,
    );
    let lines = [
        add(small, 1200),
        Line::signpost("go"),
        silu,
        add(small, 270_000),
        Line::operation("Other", 1),
        add(small, 90_000),
    ];
    let (folder, text) = advise(&lines, "--start-signpost go");
    let calls = &folder.json("r.json")["results"]["other_calls"];
    assert_eq!(
        [&calls[0]["tensors"], &calls[0]["profile_lines"]],
        [&json!("4096x4096"), &json!([5])]
    );
    assert!(number(&calls[0]["predicted_us"]) > 150.0, "100 MB take longer than that: {calls}");
    assert!(
        calls[2]["predicted_us"].is_null() && calls[2]["remark"] == "its shapes are stale",
        "{calls}"
    );
    assert!(text.contains("--no-op-info-cache"), "{text}");
}

#[test]
fn attention_and_norms_get_configs_with_their_costs() {
    let lines = [attention("SDPAOperation", 400_000), norm("LayerNormDeviceOperation", 60_000)];
    let (folder, text) = advise(&lines, "");
    let all = folder.json("r.json")["results"]["fixes"].take();
    let [attention, norm] = [&all[0], &all[1]];
    assert_eq!(
        [&attention["kind"], &attention["changed"][0]["profile_lines"]],
        [&json!("attention"), &json!([2])]
    );
    assert!(attention["python"].as_str().unwrap().contains("CoreCoord(11, 10)"), "{attention}");
    assert_eq!(
        [&norm["kind"], &norm["added_moves"], &norm["changes_bits"]],
        [&json!("norm"), &json!(2), &json!(true)]
    );
    for fix in [attention, norm] {
        assert!(number(&fix["rel_l2"][1]) <= 1.25 * number(&fix["rel_l2"][0]), "{fix}");
        assert!(fix["python"].as_str().unwrap().contains("HiFi4"), "{fix}");
    }
    assert!(text.contains("on line 3") && text.contains("2 added moves"), "{text}");
    assert!(
        folder
            .run("export r.json --format ttnn")
            .exits(0)
            .stdout
            .contains("#     y = ttnn.rms_norm(")
    );

    let free = results(&lines, "--max-rel-l2 0.2")["fixes"][0].take();
    assert!(number(&free["saving_us"]) > number(&attention["saving_us"]), "{free}");
    assert!(results(&lines, "--max-rel-l2 1e-6")["fixes"].is_null());
}

#[test]
fn calls_that_undo_each_other_go_and_say_if_they_rounded() {
    let layout = |code, ends| convert(code, "LAYOUT", ends);
    let swap = |dim: &str| {
        call("Transpose", &format!("'dim': 'TransposeOpDim::{dim}'"), &[[256; 3]], [256; 3], 5000)
    };
    for (pair, changes_bits) in [
        ([moved(DRAM, L1), moved(L1, DRAM)], false),
        (
            [layout("Untilize", ["TILE", "ROW_MAJOR"]), layout("Tilize", ["ROW_MAJOR", "TILE"])],
            false,
        ),
        ([cast("BFLOAT16", "FLOAT32"), cast("FLOAT32", "BFLOAT16")], false),
        ([cast("BFLOAT16", "BFLOAT8_B"), cast("BFLOAT8_B", "BFLOAT16")], true),
        ([swap("WH"), swap("WH").with("CORE COUNT", 64)], false),
    ] {
        let [fix] = &fixes(&pair)[..] else { panic!("{}", pair[0].get("OP CODE")) };
        assert_eq!(
            [&fix["kind"], &fix["saving_us"], &fix["changes_bits"]],
            [&json!("remove"), &json!(10.0), &json!(changes_bits)]
        );
        assert!(fix["condition"].as_str().unwrap().contains("alone reads"), "{fix}");
    }
    let reads_the_copy = Line::operation("Other", 1).tensor("INPUT_0", SHAPE, L1);
    for lines in [
        vec![moved(DRAM, L1), moved(L1, DRAM), reads_the_copy],
        vec![moved(DRAM, L1), Line::operation("Other", 1), moved(L1, DRAM)],
        vec![cast("BFLOAT16", "INT32"), cast("INT32", "BFLOAT16")],
        vec![swap("WH"), swap("HC")],
    ] {
        assert!(fixes(&lines).is_empty(), "{:?}", fixes(&lines));
    }
}

#[test]
fn a_neighbour_takes_over_a_move_or_a_cast_and_no_saving_counts_twice() {
    for (lines, words, changes_bits) in [
        (
            [add(SHAPE, 3000), moved(DRAM, L1)],
            "pass memory_config=ttnn.L1_MEMORY_CONFIG to the first",
            false,
        ),
        (
            [slow_matmul(30_000), cast("BFLOAT16", "BFLOAT8_B")],
            "pass dtype=ttnn.bfloat8_b to the first",
            true,
        ),
        ([moved(L1, DRAM), add(SHAPE, 3000)], "drop the first call", false),
    ] {
        let [fix] = &fixes(&lines)[..] else { panic!("{words}") };
        assert!(
            fix["action"].as_str().unwrap().contains(words) && fix["changes_bits"] == changes_bits,
            "{fix}"
        );
    }
    let chain = [
        add(SHAPE, 3000),
        moved(DRAM, L1),
        moved(L1, DRAM),
        add(SHAPE, 3000).with("CORE COUNT", 64),
    ];
    assert_eq!(fixes(&chain).iter().map(|fix| number(&fix["saving_us"])).sum::<f64>(), 10.0);
}

#[test]
fn many_findings_fit_a_screen() {
    let mut lines = crate::many_kinds();
    lines.extend((1..20).map(|number| Line::operation(&format!("Custom{number}"), 1000 * number)));
    lines.extend([
        norm("LayerNorm", 60_000),
        moved(DRAM, L1),
        moved(L1, DRAM).with(DURATION, 9000),
    ]);
    let (_, text) = advise(&lines, "");
    assert!(text.lines().count() <= 48 && text.contains("--verbose lists them"), "{text}");
}

#[test]
fn a_decoding_step_in_shards_is_read_with_the_grids_that_ttnn_of_2026_prints() {
    const SHARDED: &str = "L1_HEIGHT_SHARDED";
    let memory = "'output_mem_config': 'MemoryConfig(memory_layout=TensorMemoryLayout::HEIGHT_SHARDED;\
        shard_spec=ShardSpec{grid=[{start:{x:0;y:0};end:{x:0;y:0}]; shape=[32; 64]};nd_shard_spec=std::nullopt)'";
    let (heads, cache, index) = ([1, 8, 64], [2, 128, 64], [1; 3]);
    let indices = |line: Line, place: usize| {
        line.with(&format!("INPUT_{place}_DATATYPE"), "INT32")
            .with(&format!("INPUT_{place}_LAYOUT"), "ROW_MAJOR")
    };
    let split = format!("{memory}; 'num_kv_heads': '2'; 'num_q_heads': '8'");
    let attend = "'is_causal': 'true'; 'k_chunk_size': '32'; 'paged_attention': 'true'";
    let update = call(
        "PagedUpdateCacheDeviceOperation",
        "",
        &[cache, [1, 2, 64], index, index],
        cache,
        5000,
    );
    let attention = call(
        "SdpaDecodeDeviceOperation",
        attend,
        &[heads, cache, cache, index, index],
        heads,
        4000,
    );
    let lines = [
        call("NLPCreateQKVHeadsDecodeDeviceOperation", &split, &[[1, 1, 768]], heads, 6000)
            .placed("OUTPUT_0", SHARDED),
        indices(indices(update, 2), 3).placed("INPUT_1", SHARDED),
        indices(indices(attention, 3), 4).placed("INPUT_0", SHARDED),
        call("InterleavedToShardedDeviceOperation", memory, &[heads], heads, 3000)
            .placed("OUTPUT_0", SHARDED),
        call(
            "NLPConcatHeadsDecodeDeviceOperation",
            "'num_heads': '8'",
            &[heads],
            [1, 32, 512],
            2000,
        )
        .placed("INPUT_0", SHARDED),
    ];
    let results = results(&lines, "");
    assert!(results["not_modelled"].is_null(), "{}", results["not_modelled"]);
    assert!(
        results["other_calls"][2]["remark"].as_str().unwrap().contains("position"),
        "{results}"
    );
}
