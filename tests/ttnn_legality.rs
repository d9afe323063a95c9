//! `predict` and the exported configs against ttnn: its recorded verdicts, and the mock device.

mod common;
#[path = "mock/dice.rs"]
mod dice;

use std::process::Command;

use common::{Finished, Folder, golden, json_lines};
use dice::{Dice, FAMILIES};
use serde_json::Value;

/// Where ttnn 0.81.1 puts a core's first buffer: any overflow's figure less the buffers' sizes.
const FIRST_BUFFER: u64 = 111_744;
/// Where the tensors in L1 end: below a small region of 32,768 bytes.
const TENSORS_END: u64 = 1_540_096;

fn numbers(text: &str) -> Vec<u64> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter_map(|word| word.parse().ok()).collect()
}

fn predict(path: &str) -> Vec<Value> {
    json_lines(&Folder::new().run(&format!("predict '{path}'")).exits(0).stdout)
}

/// Holds `predict` to the `error` of each line, and to whatever else of ttnn's the line records.
fn assert_agrees(path: &str) {
    let (verdicts, predicted) =
        (json_lines(&std::fs::read_to_string(path).unwrap()), predict(path));
    assert_eq!(predicted.len(), verdicts.len());
    for (ours, theirs) in predicted.iter().zip(&verdicts) {
        let both = format!("\n{ours}\n{theirs}");
        assert_eq!(ours["error"].is_null(), theirs["error"].is_null(), "{both}");
        let error = theirs["error"].as_str().unwrap_or_default();
        let overflow = error.split_once("grow to");
        // A clash of "circular" buffers belongs to an operation that follows the matmul.
        let clash = error.split_once("allocated at").filter(|_| error.contains("dataflow"));
        if let Some((_, figures)) = overflow.or(clash) {
            let mut ours_figures = numbers(ours["error"].as_str().unwrap());
            ours_figures.truncate(2);
            assert_eq!(ours_figures, numbers(figures), "{both}");
            assert_eq!(ours["l1_bytes"], ours_figures[usize::from(clash.is_some())], "{both}");
            assert!(ours["predicted_us"].as_f64().unwrap() > 0.0, "{both}");
        }
        if let Some((_, figures)) = clash {
            assert_eq!(ours["l1_tensor_bytes"], TENSORS_END - numbers(figures)[0], "{both}");
        }
        if let Some(operations) = theirs["operations"].as_u64() {
            let separate = ours["separate"].as_array().map_or(0, Vec::len);
            assert_eq!(1 + separate as u64, operations, "{both}");
            assert_eq!(ours["out_shard"]["shape"], theirs["out_shard_shape"], "{both}");
        }
        let Some(buffers) = theirs["buffers"].as_array().filter(|sizes| !sizes.is_empty()) else {
            continue;
        };
        let sizes: Vec<u64> = buffers.iter().map(|size| size.as_u64().unwrap()).collect();
        assert_eq!(ours["l1_bytes"], FIRST_BUFFER + sizes.iter().sum::<u64>(), "{both}");
        let block = ours["config"]["out_block"].as_array();
        let interleaved = !ours["memory"].to_string().contains("sharded");
        if let Some(block) = block.filter(|_| theirs["config"]["family"] == "auto" && interleaved) {
            // The third buffer is the output block, which with the total fixes the K block.
            let tiles: u64 = block.iter().map(|side| side.as_u64().unwrap()).product();
            let tile = match theirs["out_dtype"].as_str() {
                Some("bfp8") => 1088,
                Some("bfp4") => 576,
                Some("fp32") => 4096,
                _ => 2048,
            };
            assert_eq!(tiles * tile, sizes[2], "{both}");
        }
    }
}

#[test]
fn recorded_verdicts_and_bytes_are_reproduced() {
    for file in
        ["random-configs", "default-sweep", "mock-verdicts", "port-verdicts", "placement-verdicts"]
    {
        assert_agrees(&golden(&format!("matmul/{file}.jsonl")));
    }
}

fn run_python(folder: &Folder, script: &str, arguments: [&str; 2]) {
    let python = std::env::var_os("GR00T_BENCH_PYTHON").expect("set GR00T_BENCH_PYTHON");
    let mut command = Command::new(python);
    command.arg(format!("{}/tests/mock/{script}", env!("CARGO_MANIFEST_DIR"))).args(arguments);
    Finished::of(command.current_dir(folder.path(".")).env("TT_LOGGER_LEVEL", "error")).exits(0);
}

#[test]
#[ignore = "needs ttnn and its mock device"]
fn ttnn_agrees_on_fresh_random_configs() {
    let (folder, mut dice) = (Folder::new(), Dice::new(4));
    let mut cases: Vec<Value> =
        FAMILIES.iter().cycle().take(900).map(|family| dice.case(family)).collect();
    let write = |cases: &[Value]| {
        folder
            .write("cases.jsonl", cases.iter().map(|case| format!("{case}\n")).collect::<String>());
    };
    // Every fifth case takes the shards that `predict` derives for it.
    cases.iter_mut().step_by(5).for_each(|case| case["a_shard"] = Value::Null);
    write(&cases);
    let answers = predict(folder.path("cases.jsonl").to_str().unwrap());
    cases
        .iter_mut()
        .zip(answers)
        .for_each(|(case, answer)| case["a_shard"] = answer["a_shard"].clone());
    write(&cases);
    run_python(&folder, "verdicts.py", ["cases.jsonl", "verdicts.jsonl"]);

    let path = folder.path("verdicts.jsonl");
    let verdicts = json_lines(&std::fs::read_to_string(&path).unwrap());
    for family in FAMILIES {
        for bias in [false, true] {
            let is_kind =
                |case: &&Value| case["config"]["family"] == family && case["bias"] == bias;
            let sized = verdicts.iter().filter(is_kind).filter(|case| case["buffers"][0].is_u64());
            assert!(sized.count() >= 5, "too few legal {family} cases to mean anything");
        }
    }
    assert_agrees(path.to_str().unwrap());
}

#[test]
#[ignore = "needs ttnn and its mock device"]
fn ttnn_runs_every_exported_entry() {
    let folder = Folder::new();
    let shapes = "--shape 32x96x4096 --shape 197x160x4304 --shape 4096x64x64 --shape 2048x64x12288";
    for (index, line) in [
        "tune --presets lofi_fp32acc",
        "tune --families mcast2d --bias --dtypes bf16 --fidelities HiFi4",
        "tune --families mcast1d --a-dtypes bfp8 --dtypes bfp8 --fidelities HiFi2",
        "tune --families minimal --bias --dtypes bfp8 --fidelities HiFi2",
        "prefill-matmul --families auto --dtypes bfp8",
    ]
    .iter()
    .enumerate()
    {
        folder.emulate(&format!("{line} {shapes} --out {index}.json")).exits(0);
        let module = folder.run(&format!("export {index}.json --format ttnn")).exits(0).stdout;
        folder.write("configs.py", module);
        run_python(&folder, "run_export.py", ["configs.py", "names.json"]);
        assert_eq!(folder.json("names.json").as_array().unwrap().len(), 4, "{line}");
    }
}

#[test]
#[ignore = "needs ttnn and its mock device"]
fn ttnn_runs_every_exported_placement_and_every_layer_of_the_dit() {
    let folder = Folder::new();
    let tune =
        "tune --shape 32x1024x2048 --shape 500x512x1024 --dtypes bfp8 --presets hifi2_fp32acc";
    let decode = "tune --shape 32x2048x2048 --dtypes bfp8 --presets hifi2_fp32acc";
    let dit = "dit-block --variants bfp8_HiFi2_fp32acc";
    for (line, layers) in [
        (format!("{tune} --memory L1 --fused-activations silu --out-dtypes bfp8"), 2),
        (format!("{tune} --a-memory l1_block_sharded --out-memory l1_block_sharded --bias"), 2),
        (format!("{tune} --a-memory l1_height_sharded --fused-activations gelu_approx"), 2),
        (format!("{tune} --families reuse --batch 1 --out-dtypes fp32"), 2),
        (
            format!(
                "{decode} --families dram_sharded --a-memory l1_width_sharded \
                 --w-memory dram_width_sharded --out-memory l1_width_sharded"
            ),
            1,
        ),
        // A cross-attention block has six projections, and a self-attention block fuses three of them.
        (format!("{dit} --tuned"), 10),
    ] {
        folder.emulate(&format!("{line} --out {layers}.json")).exits(0);
        let module = folder.run(&format!("export {layers}.json --format ttnn")).exits(0).stdout;
        folder.write("configs.py", module);
        run_python(&folder, "run_export.py", ["configs.py", "names.json"]);
        assert_eq!(folder.json("names.json").as_array().unwrap().len(), layers, "{line}");
    }
}

#[test]
#[ignore = "needs ttnn and its mock device"]
fn ttnn_runs_every_exported_call_on_the_weights_that_were_scored() {
    let folder = Folder::new();
    let dit = format!("dit-block --chain --checkpoint '{}'", golden("dit/tiny/checkpoint"));
    let model = |name: &str| format!("model '{}'", golden(&format!("models/{name}")));
    let smol = serde_json::json!({
        "model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 64,
        "num_attention_heads": 9, "num_key_value_heads": 3, "num_hidden_layers": 2,
    });
    folder.write("smol.json", smol.to_string());
    let usual = |line: &str| format!("{line} --variants bfp8_HiFi2_fp32acc");
    let stated = format!(
        "{} --rows 64 --sweep '{}' --variants all_of_them",
        model("llama"),
        golden("layouts.toml")
    );
    for line in [
        usual(&model("llama")),
        usual(&model("vit")),
        usual(&dit),
        usual(&(dit + " --tuned=unmeasured")),
        stated,
        usual("model smol.json --no-check --rows 128 --tuned"),
    ] {
        folder.emulate(&format!("{line} --out r.json")).exits(0);
        folder.write("configs.py", folder.run("export r.json --format ttnn").exits(0).stdout);
        run_python(&folder, "run_stages.py", ["configs.py", "names.json"]);
        let names = folder.json("names.json");
        for name in ["block1.norm2", "block1.attention", "block1.add2"] {
            assert!(names.as_array().unwrap().contains(&name.into()), "{name} is not in {names}");
        }
    }
}
