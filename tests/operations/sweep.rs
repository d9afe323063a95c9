//! `gr00t-bench op`.

use serde_json::json;

use crate::common::{Folder, golden, json_lines};
use crate::{Recorded, number};

#[test]
fn every_operation_runs_at_the_axes_that_it_has() {
    for (name, keys, cases) in [
        ("add", "", 4),
        ("mul", "", 4),
        ("relu", "", 4),
        ("silu", "", 4),
        ("gelu", "", 4),
        ("gelu_approx", "--min-pcc 0.99", 4),
        ("gelu_tanh", "", 4),
        ("layer_norm", "", 48),
        ("rms_norm", "", 48),
        ("rotary", "", 24),
        ("typecast", "--set dtype=bfp8", 4),
        ("qkv_heads", "--set heads=2 --set kv_heads=1", 4),
        ("concat_heads", "", 4),
        ("permute", "--set order=[0,2,1,3]", 4),
    ] {
        let folder = Folder::new();
        folder.emulate(&format!("op {name} --shape 2x1x5x128 {keys}")).exits(0);
        let rows = folder.rows(&format!("results/op_{name}.json"));
        assert_eq!(rows.len(), cases, "{name}");
        for row in &rows {
            assert!(number(row, "pcc") > 0.99 && number(row, "predicted_us") > 0.5, "{row}");
            assert!(row["trace_us"].is_null() && row["outputs"][0]["memory"] == row["placement"]);
        }
        // The first case is in bf16, and the last in bfp8.
        let only_moves = name.ends_with("_heads") || name == "permute" || name == "relu";
        assert_eq!(number(&rows[0], "rel_l2") == 0.0, only_moves, "{name}");
        assert!(number(&rows[cases - 1], "rel_l2") > 0.003, "{name}");
    }
}

#[test]
fn the_error_on_the_users_inputs_is_that_of_the_simulators_output() {
    for case in Recorded::all("rms_norm").iter().filter(|case| case.keys["op"] == "rms_norm") {
        let input =
            |role: &str| case.inputs.iter().find(|input| input.0 == role).map(|input| &input.1);
        let (x, mut worst) = (input("x").unwrap(), 0f64);
        for index in 0..x.rows() {
            let row = Vec::from_iter(x.row(index).iter().map(|&value| f64::from(value)));
            let mean_square = row.iter().map(|value| value * value).sum::<f64>() / row.len() as f64;
            for (col, (value, &got)) in row.iter().zip(case.output.row(index)).enumerate() {
                let weight = f64::from(input("weight").map_or(1.0, |weight| weight.data()[col]));
                worst = worst
                    .max((value / (mean_square + 1e-6).sqrt() * weight - f64::from(got)).abs());
            }
        }
        let flags = case.flags(&[
            ("fidelities", "fidelity"),
            ("fp32-acc", "fp32_acc"),
            ("math-approx", "math_approx_mode"),
        ]);
        let folder = case.folder();
        folder.emulate(&format!(
            "op rms_norm --inputs in.safetensors --set eps=1e-6 --dtypes bf16 --out r.json {flags}"
        ));
        assert_eq!(folder.json("r.json")["made_up"], json!([]));
        for row in folder.rows("r.json") {
            assert!(
                (number(&row, "max_abs") / worst - 1.0).abs() < 1e-6,
                "{worst} is not in {row}"
            );
        }
    }
}

#[test]
fn what_an_operation_lacks_is_refused() {
    for (line, cause) in [
        ("add --shape 32 --fidelities LoFi", "add has no `fidelity`"),
        ("rotary --shape 32x64 --math-approx", "rotary has no `math_approx_mode`"),
        ("rms_norm --shape 32 --set fidelity=LoFi", "--fidelities"),
        ("rms_norm --shape 32 --set epsilon=1", "eps"),
        ("typecast --shape 32", "--set"),
        ("silu --shape 32 --placements l1_width_sharded", "shards"),
        ("silu --shape 32x0", "from 1 to"),
        ("rotary --shape 32x48", "multiple of 64"),
        ("conv2d --shape 32", "rms_norm"),
        ("sdpa --shape 32", "attention"),
    ] {
        Folder::new().emulate(&format!("op {line}")).refuses(&[cause]);
    }
    Recorded::all("rms_norm")[0]
        .folder()
        .emulate("op add --inputs in.safetensors")
        .refuses(&["no tensor \"a\"", "takes a, b"]);
}

/// ttnn refuses these on the mock device, or gives wrong values on the simulator.
#[test]
fn what_ttnn_refuses_is_illegal() {
    for (line, cause) in [
        ("rms_norm --shape 32x64 --dtypes bfp4", "bfp4"),
        ("concat_heads --shape 2x32x64 --dtypes bfp4", "bfp4"),
        ("qkv_heads --shape 2x32x96 --set heads=1", "[batch, 1, seq, width]"),
        ("concat_heads --shape 2x40x48", "whole tiles"),
        ("qkv_heads --shape 40x144 --set heads=1", "whole tiles"),
        ("add --shape 8192x4096 --dtypes bf16 --memory L1", "L1"),
    ] {
        let folder = Folder::new();
        folder.emulate(&format!("op {line} --out r.json")).exits(1);
        for row in folder.rows("r.json") {
            assert!(
                row["status"] == "illegal" && row["error"].as_str().unwrap().contains(cause),
                "{row}"
            );
        }
    }
}

#[test]
fn shards_resume_and_every_view_work() {
    let (folder, sweep) = (Folder::new(), "op silu --shape 5x40 --shape 33x32");
    folder.emulate(&format!("{sweep} --out whole.json")).exits(0);
    for part in [1, 2] {
        folder.emulate(&format!("{sweep} --shard {part}/2 --out {part}.json --resume")).exits(0);
    }
    folder.emulate(&format!("{sweep} --out whole.json --resume --seed 1")).refuses(&["seed"]);
    folder.run("merge 1.json 2.json --out merged.json").exits(0);
    assert_eq!(folder.rows("merged.json"), folder.rows("whole.json"));
    assert_eq!(json_lines(&folder.run(&format!("{sweep} --list")).exits(0).stdout).len(), 8);
    folder.run("compare whole.json merged.json").exits(0);
    folder.run("report whole.json --html page.html").exits(0);
    for format in ["csv", "markdown", "junit", "github-benchmark", "tt-perf-report"] {
        let text = folder.run(&format!("export whole.json --format {format}")).exits(0).stdout;
        assert!(text.contains("silu/1x1x5x40/bfp8_l1"), "{format}: {text}");
    }
}

#[test]
fn a_cards_report_calibrates_the_times() {
    let (folder, sweep) = (Folder::new(), "op gelu --shape 512x2048 --shape 2048x2048 --no-check");
    folder.emulate(&format!("{sweep} --out r.json")).exits(0);
    let mut report = folder.json("r.json");
    (report["backend"], report["device"]["kind"]) = (json!("device"), json!("silicon"));
    for row in report["rows"].as_array_mut().unwrap() {
        row["trace_us"] = json!(1.5 * number(row, "predicted_us"));
    }
    folder.write("card.json", report.to_string());
    folder.run("calibrate card.json --out mine.toml").exits(0);
    folder.emulate(&format!("{sweep} --card mine.toml --out r.json")).exits(0);
    for (row, timed) in folder.rows("r.json").iter().zip(folder.rows("card.json")) {
        assert!(
            (number(row, "predicted_us") / number(&timed, "trace_us") - 1.0).abs() < 0.05,
            "{row}"
        );
    }
}

/// The vectors were recorded in DRAM. In L1, ttnn's automatic matmul adds its bias apart, and rounds twice.
#[test]
fn replay_moves_its_tensors_to_l1() {
    let replay = |name: &str| {
        let file = golden(&format!("vectors/{name}.safetensors"));
        Folder::new().emulate(&format!("replay {file} --memory L1"))
    };
    replay("rotary").exits(0);
    assert!(replay("matmul_bias").exits(1).stdout.contains("DIFFERENT"));
}

#[test]
fn a_move_that_breaks_up_blocks_rounds_again() {
    let folder = Folder::new();
    let [kept, transposed] = ["0,1,2,3", "0,1,3,2"].map(|order| {
        let flags = format!("--dtypes bfp8 --memory DRAM --set order=[{order}] --out r.json");
        folder.emulate(&format!("op permute --shape 64x64 {flags}")).exits(0);
        let [row] = folder.rows("r.json").try_into().unwrap();
        number(&row, "rel_l2")
    });
    assert!(transposed > 1.1 * kept, "{transposed} {kept}");
}

#[test]
fn a_call_that_takes_no_tensor_is_swept_and_predicted() {
    let folder = Folder::new();
    folder.emulate("op full --shape 3x40 --dtypes bf16,fp32 --set value=0.3 --out r.json").exits(0);
    let rows = folder.rows("r.json");
    // The nearest bf16 is 0.30078125.
    assert!((number(&rows[0], "max_abs") - 0.00078125).abs() < 1e-12, "{}", rows[0]);
    assert!(number(&rows[3], "max_abs") < 1e-7 && rows[3]["outputs"][0]["memory"] == "l1");
    folder.emulate("op zeros --shape 3x40 --set dtype=bfp8").refuses(&["--dtypes"]);

    folder.write("cases.jsonl", r#"{"op": "arange", "end": 64, "out_memory": "l1"}"#);
    let answer = &json_lines(&folder.run("predict cases.jsonl").exits(0).stdout)[0];
    assert!(answer["error"].is_null() && answer["l1_tensor_bytes"] == 2048, "{answer}");
    folder.write("empty.jsonl", "\n");
    folder.run("predict empty.jsonl").refuses(&["no case", "empty.jsonl"]);
}

#[test]
fn fp32_is_swept_where_ttnn_takes_it() {
    let folder = Folder::new();
    folder.emulate("op exp --shape 8x64 --dtypes fp32 --out r.json").exits(0);
    assert!(folder.rows("r.json").iter().all(|row| number(row, "rel_l2") < 1e-6));
    folder.emulate("op rotary_llama --shape 8x64 --dtypes bf16,fp32 --out r.json").exits(0);
    for row in folder.rows("r.json") {
        assert_eq!(row["status"] == "illegal", row["dtype"] == "fp32", "{row}");
    }
}
