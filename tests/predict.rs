//! `predict`, `calibrate` and the card file.

mod common;

use common::{Folder, golden, json_lines};
use serde_json::{Value, json};

/// A bf16 HiFi2 case with `auto`, and `changes` over it.
fn case([m, k, n]: [usize; 3], changes: Value) -> Value {
    let mut case = json!({
        "M": m, "K": k, "N": n, "w_dtype": "bf16", "fidelity": "HiFi2", "fp32_acc": false,
        "packer_l1_acc": true, "config": {"family": "auto"},
    });
    case.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    case
}

fn mcast2d(depth: usize, [m, n]: [usize; 2], subblock: [usize; 2]) -> Value {
    json!({"config": {
        "family": "mcast2d", "grid": [11, 10], "in0_block_w": depth, "per_core_M": m,
        "per_core_N": n, "out_subblock": subblock,
    }})
}

fn with_config_keys(mut changes: Value, keys: Value) -> Value {
    changes["config"].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    changes
}

fn mcast1d(mcast_in0: bool, per_core: [usize; 2]) -> Value {
    with_config_keys(
        mcast2d(2, per_core, [1, 1]),
        json!({"family": "mcast1d", "mcast_in0": mcast_in0}),
    )
}

fn lines(cases: &[Value]) -> String {
    cases.iter().map(|case| format!("{case}\n")).collect()
}

fn predict_in(folder: &Folder, flags: &str, cases: &[Value]) -> Vec<Value> {
    folder.write("cases.jsonl", lines(cases));
    json_lines(&folder.run(&format!("predict cases.jsonl {flags}")).exits(0).stdout)
}

fn predict<const COUNT: usize>(cases: [Value; COUNT]) -> [Value; COUNT] {
    predict_in(&Folder::new(), "", &cases).try_into().unwrap()
}

fn us(answer: &Value) -> f64 {
    answer["predicted_us"].as_f64().unwrap()
}

#[track_caller]
fn assert_says(text: &Value, words: &[&str]) {
    let text = text.as_str().unwrap_or("null");
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in {text:?}");
}

#[test]
fn more_output_blocks_than_cores_is_illegal_in_every_kernel() {
    let transposed =
        with_config_keys(mcast2d(2, [1, 12], [1, 1]), json!({"transpose_mcast": true}));
    for answer in predict([
        case([352, 64, 352], mcast2d(2, [1, 1], [1, 1])),
        case([320, 64, 384], mcast2d(2, [1, 1], [1, 1])),
        case([384, 64, 384], transposed),
        case([32, 64, 111 * 32], mcast1d(true, [1, 1])),
        case([111 * 32, 64, 32], mcast1d(false, [1, 1])),
    ]) {
        assert_says(&answer["error"], &["output blocks", "exceed the grid's"]);
        assert!(answer["predicted_us"].is_null() && answer["l1_bytes"].is_null());
    }
}

#[test]
fn a_core_taller_than_the_output_is_refused_or_flagged() {
    let shape = [128, 64, 128];
    let [two_d, weights_cast, activations_cast, exact] = predict([
        case(shape, mcast2d(2, [7, 1], [1, 1])),
        case(shape, mcast1d(false, [7, 4])),
        case(shape, mcast1d(true, [7, 1])),
        case(shape, mcast1d(true, [4, 1])),
    ]);
    for refused in [two_d, weights_cast] {
        assert_says(&refused["error"], &["per_core_M (7)", "Mt (4)"]);
    }
    assert!(activations_cast["error"].is_null());
    assert_says(&activations_cast["warning"], &["per_core_M (7)", "overwrite"]);
    assert!(exact["error"].is_null() && exact["warning"].is_null());
}

#[test]
fn a_k_block_from_another_model_is_illegal() {
    let [fits, borrowed] =
        predict([896, 1024].map(|k| case([320, k, 352], mcast2d(14, [1, 1], [1, 1]))));
    assert!(fits["error"].is_null());
    assert_says(&borrowed["error"], &["Kt (32)", "in0_block_w (14)"]);
}

#[test]
fn a_bias_alone_can_overflow_l1() {
    // 2 x 8 x (1 + 41) input tiles and 41 of output leave 896 B free; the bias takes 41 tiles.
    let plain = case([32, 512, 41 * 32], mcast2d(8, [1, 41], [1, 1]));
    let mut biased = plain.clone();
    biased["bias"] = true.into();
    let [plain, biased] = predict([plain, biased]);
    assert_eq!((&plain["l1_bytes"], &plain["error"]), (&json!(1_572_864 - 896), &Value::Null));
    assert_eq!(biased["l1_bytes"], 1_572_864 - 896 + 41 * 2048);
    assert_says(&biased["error"], &["1655936 B", "1572864 B"]);
    assert!(us(&biased) >= us(&plain));
}

#[test]
fn no_time_beats_the_hardware_peaks() {
    let path = golden("matmul/default-sweep.jsonl");
    for answer in json_lines(&Folder::new().run(&format!("predict '{path}'")).exits(0).stdout) {
        let [m, k, n] = ["M", "K", "N"].map(|key| answer[key].as_f64().unwrap());
        let phases = if answer["fidelity"] == "LoFi" { 1.0 } else { 2.0 };
        let weight = if answer["w_dtype"] == "bf16" { 2.0 } else { 1.0625 };
        let math_us = 2.0 * m * k * n * phases / (110.0 * 4096.0 * 1350.0);
        let dram_us = (2.0 * m * k + weight * k * n + 2.0 * m * n) / 512e3;
        assert!(us(&answer) > math_us.max(dram_us), "{answer}");
    }
}

#[test]
fn the_bound_names_what_limits_the_case() {
    let answers = predict([
        case([3840, 5632, 5632], mcast2d(8, [12, 16], [4, 2])),
        case([32, 4096, 14080], mcast1d(true, [1, 4])),
        case(
            [32, 4096, 1024],
            with_config_keys(mcast1d(false, [1, 32]), json!({"in0_block_w": 8})),
        ),
        case([320, 8192, 352], mcast2d(1, [1, 1], [1, 1])),
    ]);
    assert_eq!(answers.each_ref().map(|answer| &answer["bound"]), ["math", "dram", "noc", "step"]);
    // Cards take about 0.7 us for a K step, however small.
    assert!((0.55..0.85).contains(&(us(&answers[3]) / 256.0)), "{}", answers[3]);
}

#[test]
fn a_prediction_outside_the_fitted_data_says_so() {
    let minimal = json!({"w_dtype": "bfp4", "config":
        {"family": "minimal", "M_block": 2, "K_block": 4, "N_block": 2, "subblock": [2, 2]}});
    let transposed = with_config_keys(mcast2d(8, [3, 4], [1, 4]), json!({"transpose_mcast": true}));
    let [inside, long, minimal, transposed] = predict([
        case([1024; 3], json!({})),
        case([1024, 65536, 1024], json!({})),
        case([1024; 3], minimal),
        case([1024; 3], transposed),
    ]);
    assert!(inside["extrapolated"].is_null());
    assert_says(&long["extrapolated"], &["K = 65536"]);
    assert_says(&minimal["extrapolated"], &["minimal", "bfp4"]);
    assert_says(&transposed["extrapolated"], &["transposed"]);
}

#[test]
fn extreme_sizes_get_an_answer() {
    let (most, side) = (1 << 22, 1 << 20);
    let minimal = json!({"config": {"family": "minimal", "M_block": side, "K_block": side,
        "N_block": side, "subblock": [1, 1]}});
    let [tiny, huge, blocks] = predict([
        case([1; 3], json!({"device_grid": [1, 1]})),
        case([most; 3], json!({"batch": most, "bias": true})),
        case([32; 3], minimal),
    ]);
    assert!(tiny["error"].is_null() && us(&tiny) > 0.0);
    assert_says(&huge["error"], &["DRAM"]);
    assert_says(&blocks["error"], &["L1"]);
}

#[test]
fn standard_input_with_a_mark_and_blank_lines_is_read() {
    let plain = case([128, 2048, 4096], json!({"w_dtype": "bfp8"}));
    let spelt = case([128, 2048, 4096], json!({"w_dtype": "BFLOAT8_B", "fidelity": "hifi2"}));
    let folder = Folder::new();
    folder.write("cases.jsonl", format!("\u{feff}\r\n{spelt}\r\n\r\n"));
    let input = std::fs::File::open(folder.path("cases.jsonl")).unwrap();
    let run = common::Finished::of(folder.command("predict -").stdin(input)).exits(0);
    assert_eq!(json_lines(&run.stdout), predict([plain]));
}

#[test]
fn a_malformed_line_is_an_error_that_gives_its_number() {
    let (folder, good) = (Folder::new(), case([32; 3], json!({})));
    for (bad, cause) in [
        ("{\"M\": 32,".to_string(), "not valid JSON"),
        ("[1]".into(), "JSON object"),
        (case([32; 3], json!({"K": "64"})).to_string(), "K: invalid type"),
        (case([0, 32, 32], json!({})).to_string(), "M is 0"),
        (case([32; 3], json!({"w_dtype": "fp7"})).to_string(), "bf16, bfp8, bfp4"),
        (case([32; 3], mcast2d(0, [1, 1], [1, 1])).to_string(), "in0_block_w"),
    ] {
        folder.write("cases.jsonl", format!("{good}\n\n{bad}\n"));
        folder.run("predict cases.jsonl").refuses(&["cases.jsonl, line 3", cause]);
    }
}

fn built_in_card() -> toml::Table {
    gr00t_bench::hardware::Card::default().to_toml().unwrap().parse().unwrap()
}

#[test]
fn calibration_recovers_a_slower_card_on_shapes_it_never_saw() {
    let (folder, mut slow) = (Folder::new(), built_in_card());
    for (name, value) in [("step_us", 1.1), ("dram_read_gbs", 200.0), ("reload_cycles", 300.0)] {
        slow["timing"][name] = value.into();
    }
    folder.write("slow.toml", slow.to_string());
    let sweep = json_lines(&std::fs::read_to_string(golden("matmul/default-sweep.jsonl")).unwrap());
    let cases: Vec<Value> = sweep.into_iter().step_by(7).collect();
    let mut timed = predict_in(&folder, "--card slow.toml", &cases);
    timed.iter_mut().for_each(|row| row["measured_us"] = row["predicted_us"].clone());
    let (unseen, seen): (Vec<_>, Vec<_>) = timed.into_iter().partition(|row| row["M"] == 352);
    folder.write("timed.jsonl", lines(&seen));

    let table = folder.run("calibrate timed.jsonl --out fit.toml --folds 2").exits(0).stdout;
    assert!(table.contains("cross-validated by shape") && table.contains("regret"), "{table}");
    let worst = |flags| {
        let answers = predict_in(&folder, flags, &unseen);
        answers.iter().zip(&unseen).map(|(a, b)| (us(a) / us(b) - 1.0).abs()).fold(0.0, f64::max)
    };
    assert!(worst("") > 0.3 && worst("--card fit.toml") < 0.02, "{table}");
    let beyond = predict_in(&folder, "--card fit.toml", &[case([4096, 2048, 2048], json!({}))]);
    assert_says(&beyond[0]["extrapolated"], &["M = 4096", "to 1792"]);
}

#[test]
fn only_times_from_silicon_are_fitted() {
    let folder = Folder::new();
    folder.emulate("prefill-matmul --shape 64x64x64 --shape 64x256x64 --out run.json").exits(0);
    folder.run("calibrate run.json").refuses(&["run.json", "emulator"]);
    folder.write("predicted.jsonl", lines(&predict([case([32; 3], json!({}))])));
    folder.run("calibrate predicted.jsonl").refuses(&["line 1", "measured_us"]);

    let mut report = folder.json("run.json");
    report["backend"] = "device".into();
    for row in report["rows"].as_array_mut().unwrap() {
        row["trace_us"] = (2.0 * us(row)).into();
    }
    for (kind, memory, cause) in [("simulator", "DRAM", "simulator"), ("silicon", "L1", "L1")] {
        (report["device"]["kind"], report["args"]["memory"]) = (kind.into(), memory.into());
        folder.write("card.json", report.to_string());
        folder.run("calibrate card.json").refuses(&[cause]);
    }
    report["args"]["memory"] = "DRAM".into();
    folder.write("card.json", report.to_string());
    folder.run("calibrate card.json --out card.json").refuses(&["overwrite"]);
    folder.run("calibrate card.json --out mine.toml").exits(0);
    let row = &report["rows"][0];
    let refitted = us(&predict_in(&folder, "--card mine.toml", std::slice::from_ref(row))[0]);
    assert!((refitted / us(row) - 2.0).abs() < 0.1, "{refitted} for {row}");
}

#[test]
fn a_bad_card_file_is_refused_with_its_cause() {
    let (folder, good) = (Folder::new(), built_in_card().to_string());
    folder.write("cases.jsonl", lines(&[case([32; 3], json!({}))]));
    for (from, to, cause) in [
        ("version = 1", "version = 2", "version is 2"),
        ("step_us", "stop_us", "step_us"),
        ("clock_mhz = 1350.0", "clock_mhz = 0.0", "`clock_mhz` is 0"),
        ("clock_mhz = 1350.0", "clock_mhz = nan", "`clock_mhz` is NaN"),
    ] {
        folder.write("card.toml", good.replace(from, to));
        folder.run("predict cases.jsonl --card card.toml").refuses(&["card.toml", cause]);
    }
}
