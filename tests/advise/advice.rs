//! What is suggested, and what a suggestion keeps.

use serde_json::{Value, json};

use crate::common::json_lines;
use crate::profile::{AUTO, DRAM, L1, Line, mcast2d};
use crate::{advise, many_kinds, number, only_row, sharded_pair, slow_matmul};

const KEPT: [&str; 15] = [
    "M",
    "K",
    "N",
    "batch",
    "broadcast",
    "a_dtype",
    "w_dtype",
    "out_dtype",
    "fidelity",
    "fp32_acc",
    "packer_l1_acc",
    "math_approx_mode",
    "bias",
    "fused_activation",
    "memory",
];

#[test]
fn a_saving_is_the_models_ratio_applied_to_the_profiled_time() {
    let add = Line::operation("BinaryNgDeviceOperation", 120_000);
    let (folder, text) = advise(&[slow_matmul(30_000), add, slow_matmul(50_000)], "");
    let (results, rows) = (&folder.json("r.json")["results"], folder.rows("r.json"));
    assert_eq!([&results["matmul_calls"], &results["matmul_us"]], [&json!(2), &json!(80.0)]);
    let [row] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!([&row["calls"], &row["profiled_us"]], [&json!(2), &json!(40.0)]);
    let ratio = number(&row["suggestion"]["predicted_us"]) / number(&row["predicted_us"]);
    assert!(ratio < 0.5 && row["trace_us"].is_null(), "{row}");
    assert!((number(&row["saving_us"]) - 80.0 * (1.0 - ratio)).abs() < 1e-9);
    assert!((number(&row["saving_share"]) - 0.4 * (1.0 - ratio)).abs() < 1e-9);
    for error in [&row["rel_l2"], &row["suggestion"]["rel_l2"]] {
        assert!((1e-3..5e-3).contains(&number(error)), "bf16 rounds to about 0.2%, not {error}");
    }
    assert!(text.starts_with("1 fix would save a predicted"), "{text}");
    for words in ["BinaryNgDeviceOperation", "60.0%", "what else was in L1"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_suggestion_keeps_all_but_the_config_and_leaves_room_in_l1() {
    let (folder, text) = advise(&many_kinds(), "");
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    let rows = folder.rows("r.json");
    assert_eq!(rows.len(), 7);
    let mut crowded = String::new();
    for row in &rows {
        let suggestion = &row["suggestion"];
        KEPT.iter().for_each(|key| assert_eq!(row[key], suggestion[key], "{key} of {row}"));
        let keys =
            KEPT.iter().chain(&["config", "a_shard"]).filter(|key| !suggestion[key].is_null());
        let mut case: Value = keys.map(|&key| (key, suggestion[key].clone())).collect();
        case["l1_taken"] = json!(512 * 1024);
        crowded += &format!("{case}\n");
    }
    folder.write("cases.jsonl", crowded);
    for verdict in json_lines(&folder.run("predict cases.jsonl").exits(0).stdout) {
        assert!(verdict["error"].is_null() && verdict["warning"].is_null(), "{verdict}");
    }
}

#[test]
fn the_reserve_never_asks_for_more_room_than_the_current_config_leaves() {
    let frugal =
        mcast2d([8, 8], [8, 8]).replace("per_core_M", "out_block_h=2;out_block_w=2;per_core_M");
    let line = || Line::matmul([2048, 1024, 2048], &frugal, 200_000);
    let [free, tight] = ["0", "1536"].map(|kib| only_row(line(), &format!("--l1-reserve {kib}")));
    assert!(number(&free["suggestion"]["l1_bytes"]) > number(&free["l1_bytes"]), "{free}");
    assert!(number(&tight["suggestion"]["l1_bytes"]) <= number(&tight["l1_bytes"]), "{tight}");
}

#[test]
fn shards_stay_as_they_are_and_unknown_ones_keep_the_k_block() {
    let row = advise(&sharded_pair(), "").0.rows("r.json").remove(0);
    let (now, then) = (&row["config"], &row["suggestion"]["config"]);
    for key in ["family", "grid", "per_core_M", "per_core_N", "transpose_mcast"] {
        assert_eq!(now[key], then[key], "{key}");
    }
    assert_eq!(row["suggestion"]["a_shard"]["shape"], json!([2, 8]));
    assert!([2.0, 4.0, 8.0].contains(&number(&then["in0_block_w"])), "{then}");

    let [_, alone] = sharded_pair();
    let suggestion = only_row(alone, "")["suggestion"].take();
    assert!(suggestion.is_null() || suggestion["config"]["in0_block_w"] == 1, "{suggestion}");
}

/// Older releases of ttnn skip rows there.
#[test]
fn reuse_never_gives_a_core_several_parts_of_a_matrix() {
    let unfused = mcast2d([1, 1], [8, 1]).replace("fuse_batch=1", "fuse_batch=0");
    let line =
        Line::matmul([256, 64, 32], &unfused, 900_000).tensor("INPUT_0", [150, 256, 64], DRAM);
    let row = only_row(line.tensor("INPUT_1", [150, 64, 32], DRAM), "--families reuse");
    assert_eq!(row["suggestion"]["config"]["per_core_M"], 8, "{row}");
}

#[test]
fn advice_is_uncertain_beyond_a_quarter() {
    let predicted_ns = 1e3 * number(&only_row(slow_matmul(1), "")["predicted_us"]);
    for (ratio, is_uncertain) in [(0.7, true), (0.8, false), (1.2, false), (1.3, true)] {
        let (folder, text) = advise(&[slow_matmul((predicted_ns / ratio) as u64)], "");
        assert_eq!(folder.rows("r.json")[0]["uncertain"], is_uncertain, "{ratio}");
        assert_eq!(text.contains("uncertain"), is_uncertain, "{text}");
    }
}

#[test]
fn precision_changes_only_within_a_budget_and_weights_move_only_when_asked() {
    let decode = || Line::matmul([32, 1024, 4096], AUTO, 40_000);
    let at = |flags: &str| only_row(decode(), flags);
    for (limit, dtype) in [(0.004, "bf16"), (0.02, "bfp8"), (0.2, "bfp4")] {
        let suggestion = &at(&format!("--max-rel-l2 {limit} --families mcast1d"))["suggestion"];
        assert!(
            suggestion.is_null() && dtype == "bf16" || suggestion["w_dtype"] == dtype,
            "{limit}"
        );
        assert!(suggestion["rel_l2"].as_f64() <= Some(limit), "{suggestion}");
    }
    let strict = at("--max-rel-l2 1e-6 --families mcast1d");
    assert!(strict["suggestion"].is_null(), "{strict}");
    assert_eq!(strict["reason"], "nothing that is faster meets the budget");

    let small = || Line::matmul([32, 64, 64], AUTO, 4000).placed("INPUT_0", L1);
    for (flags, memory) in [("", "dram"), ("--weight-memory l1", "l1")] {
        assert_eq!(only_row(small(), flags)["suggestion"]["memory"]["w"], memory);
    }
}

#[test]
fn what_cannot_be_modelled_is_listed_with_its_reason_and_share() {
    let base = || slow_matmul(10_000);
    let log = "fused_activation=UnaryWithParam(op_type=UnaryOpType::LOG)";
    let transposed = base().edit("_b': 'false", "_b': 'true");
    let cases = [
        (base().with("INPUT_0_LAYOUT", "ROW_MAJOR"), "row-major"),
        (base().with("INPUT_1_DATATYPE", "UINT32"), "UINT32"),
        (base().placed("INPUT_0", "L1_ND_SHARDED"), "L1_ND_SHARDED"),
        (base().with("OP CODE", "AllGatherMatmulAsync"), "AllGatherMatmulAsync"),
        (base().edit("fused_activation=std::nullopt", log), "LOG"),
        (base().edit("{32; 32}", "{16; 32}"), "32x32"),
        (base().edit("ReuseMultiCast", "Future"), "MatmulMultiCoreFutureProgramConfig"),
        (base().edit("in0_block_w=1", "in0_block_w=5"), "divisible"),
        (base().edit("per_core_M=4", "per_core_M=0"), "per_core_M"),
        (transposed.tensor("INPUT_1", [1, 256, 512], DRAM), "transposes"),
    ];
    let (folder, text) = advise(&cases.clone().map(|(line, _)| line), "--verbose");
    assert_eq!(folder.json("r.json")["results"]["matmul_calls"], 10);
    for (row, (_, reason)) in folder.rows("r.json").iter().zip(&cases) {
        assert!(row["reason"].as_str().unwrap().contains(reason) && text.contains(reason), "{row}");
        assert_eq!([&row["name"], &row["modelled"]], [&json!("256x512x256"), &json!(false)]);
    }
    let (_, reasons) = text.split_once("matmuls that are not modelled").unwrap();
    assert_eq!(reasons.matches(" 10.0%").count(), 10, "{text}");
}

#[test]
fn only_the_heaviest_are_searched() {
    let lines =
        [Line::matmul([64, 512, 256], &mcast2d([2, 2], [1, 4]), 20_000), slow_matmul(40_000)];
    let rows = advise(&lines, "--top 1").0.rows("r.json");
    assert!(rows[0]["M"] == 256 && rows[0]["suggestion"].is_object());
    assert!(rows[1]["reason"].as_str().unwrap().contains("--top"));
    assert!(rows[1]["predicted_us"].is_number());
}

#[test]
fn every_setting_of_a_call_is_modelled_or_named() {
    let base = || slow_matmul(40_000);
    let of_call = |text: &str| base().edit("'transpose_b'", &format!("{text}; 'transpose_b'"));
    let of_config = |text: &str| base().edit("fuse_batch", &format!("{text};fuse_batch"));
    let of_compute = |text: &str| base().edit("packer_l1", &format!("{text};packer_l1"));
    let with_bias = || base().tensor("INPUT_2", [1, 1, 256], DRAM);
    for (line, named) in [
        (of_call("'prefetcher_pipes': '{PrefetcherPipe(id=0)}'"), "prefetcher_pipes"),
        (of_call("'in0_column_offset': '64'"), "in0_column_offset"),
        (of_compute("throttle_level=ThrottleLevel::LEVEL_3"), "throttle_level"),
        (of_compute("dst_full_sync_en=1"), "dst_full_sync_en"),
        (of_config("balance_per_core_N=1"), "balance_per_core_N"),
        (of_config("allowed_worker_cores={[0-0 - 4-4]}"), "allowed_worker_cores"),
        (base().tensor("INPUT_2", [1, 256, 256], DRAM), "preallocated"),
        (with_bias().tensor("INPUT_3", [1, 256, 256], DRAM), "preallocated"),
    ] {
        let row = only_row(line, "");
        assert!(row["reason"].to_string().contains(named), "{named}: {row}");
        assert!(row["modelled"] == false && row["suggestion"].is_null(), "{row}");
    }
    for line in [
        of_call("'prefetcher_pipes': '{}'; 'in0_column_offset': 'std::nullopt'; 'later': 'false'"),
        of_compute("dst_full_sync_en=0;throttle_level=ThrottleLevel::NO_THROTTLE"),
        of_config("allowed_worker_cores={[0-0 - 1-1]};hop_cores={}"),
    ] {
        assert_eq!(only_row(line, ""), only_row(base(), ""));
    }
    assert_eq!(only_row(base().tensor("INPUT_2", [1, 256, 256], DRAM), "")["bias"], false);
    let later = only_row(of_config("from_a_later_release=3"), "");
    assert!(later["remarks"].to_string().contains("from_a_later_release"), "{later}");
}

#[test]
fn a_matmul_that_conv2d_may_have_made_keeps_its_advice_on_a_condition() {
    let conv = Line::operation("Conv2dDeviceOperation", 1);
    let pixels = Line::matmul([8192, 512, 64], AUTO, 90_000).with("CORE COUNT", 20);
    let on_a_grid = pixels.clone().edit("coord': 'std::nullopt", "coord': '(x=2;y=10)");
    for (lines, is_certain) in [
        (vec![pixels.clone()], true),
        (vec![conv.clone(), pixels.clone()], false),
        (vec![pixels, conv.clone()], false),
        (vec![conv.clone(), on_a_grid], true),
        (vec![conv, slow_matmul(40_000)], true),
    ] {
        let (folder, text) = advise(&lines, "");
        let row = folder.rows("r.json").remove(0);
        assert!(row["suggestion"].is_object(), "{row}");
        assert_eq!(
            [row["condition"].is_null(), !text.contains("1x1 conv2d")],
            [is_certain; 2],
            "{text}"
        );
    }
}

#[test]
fn a_fix_is_shown_on_the_scale_of_the_profile() {
    let (folder, text) = advise(&[slow_matmul(2000)], "");
    let row = folder.rows("r.json").remove(0);
    let [predicted, expected] =
        ["predicted_us", "expected_us"].map(|key| number(&row["suggestion"][key]));
    assert!(
        predicted > 2.0 && (expected - 2.0 * predicted / number(&row["predicted_us"])).abs() < 1e-9
    );
    let fix = text.lines().find(|line| line.starts_with("  use ")).unwrap();
    assert!(fix.contains(&format!(" {expected:.1}")) && !text.contains("predicted_us"), "{text}");
}

#[test]
fn without_a_budget_no_fix_adds_a_quarter_to_the_error() {
    let config = mcast2d([1, 1], [1, 32]).replace("in0_block_w=1", "in0_block_w=4");
    let line = Line::matmul([32, 4096, 1024], &config, 900_000).edit("acc_en=1", "acc_en=0");
    let [plain, free] = ["", "--max-rel-l2 1"].map(|flags| only_row(line.clone(), flags));
    let most = 1.25 * number(&plain["rel_l2"]);
    assert!(number(&plain["suggestion"]["rel_l2"]) <= most, "{plain}");
    assert!(number(&free["suggestion"]["rel_l2"]) > most, "{free}");
}

#[test]
fn verbose_lists_every_operation() {
    let lines: Vec<_> =
        (1..=20).map(|us| Line::operation(&format!("Kind{us}"), 1000 * us)).collect();
    for (flags, listed) in [("", 14), ("--verbose", 20)] {
        assert_eq!(
            advise(&lines, flags)
                .1
                .lines()
                .filter(|line| line.contains("Kind") && !line.contains(',') && !line.ends_with('.'))
                .count(),
            listed
        );
    }
}
