//! `gr00t-bench model` on tiny models, whose expected outputs are transformers' own.

#[path = "../common/mod.rs"]
mod common;
mod policy;
mod variants;

use std::path::Path;

use common::{Folder, golden};
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{TensorFile, write_safetensors};
use serde_json::{Value, json};

const BEST: &str = "bf16_HiFi4_fp32acc";
const TWO: &str = "--variants bf16_HiFi4_fp32acc,bfp8_LoFi_fp32acc";

fn model(name: &str) -> String {
    format!("model '{}'", golden(&format!("models/{name}")))
}

fn read(path: impl AsRef<Path>, name: &str) -> Tensor {
    TensorFile::open(path.as_ref()).unwrap().read(name).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn assert_near(ours: f64, expected: f64, share: f64) {
    assert!((ours - expected).abs() <= share * expected.abs(), "{ours} is not {expected}");
}

#[track_caller]
fn assert_within_1e_4(ours: &Tensor, theirs: &Tensor) {
    assert_eq!(ours.data().len(), theirs.data().len());
    let errors = ours.data().iter().zip(theirs.data()).map(|(ours, theirs)| (ours - theirs).abs());
    let worst = errors.fold(0.0, f32::max);
    assert!(worst < 1e-4, "off by {worst}");
}

fn probabilities(logits: &Tensor) -> Vec<Vec<f64>> {
    let softmax = |row: &[f32]| {
        let sum: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
        row.iter().map(|&logit| f64::from(logit).exp() / sum).collect()
    };
    logits.data().chunks(logits.cols()).map(softmax).collect()
}

/// Writes a checkpoint that has the tensors of `sources`, each passed through `change`.
fn rewritten(folder: &Folder, sources: &[&str], change: impl Fn(&str, Tensor) -> Tensor) {
    let mut tensors = Vec::new();
    for source in sources {
        let file =
            TensorFile::open(golden(&format!("{source}/model.safetensors")).as_ref()).unwrap();
        tensors.extend(
            file.names().into_iter().map(|name| (change(&name, file.read(&name).unwrap()), name)),
        );
    }
    let tensors: Vec<_> = tensors.iter().map(|(tensor, name)| (name.clone(), tensor)).collect();
    write_safetensors(&folder.path("model.safetensors"), &tensors, &[]).unwrap();
}

fn config(source: &str) -> Value {
    serde_json::from_slice(&std::fs::read(golden(&format!("{source}/config.json"))).unwrap())
        .unwrap()
}

#[test]
fn each_familys_reference_is_transformers_output_and_its_best_variant_is_close() {
    let plain =
        ["llama", "qwen2", "qwen3", "vit", "siglip", "siglip_vision"].map(|name| (name, ""));
    for (name, part) in plain.into_iter().chain([("gr00t", "llm"), ("gr00t", "vision")]) {
        let (flag, stem) = if part.is_empty() {
            Default::default()
        } else {
            (format!("--part {part}"), format!("{part}."))
        };
        let file = |kind| golden(&format!("models/{name}/{stem}{kind}.safetensors"));
        let (folder, inputs) = (Folder::new(), file("inputs"));
        let flags =
            format!("{flag} --inputs '{inputs}' --variants {BEST} --save-outputs o --out r.json");
        folder.emulate(&format!("{} {flags}", model(name))).exits(0);

        let expected = read(file("expected"), "output");
        let [reference, output] = ["reference", BEST]
            .map(|stem| read(folder.path(format!("o/{stem}.safetensors")), "output"));
        assert_eq!([reference.shape(), output.shape()], [expected.shape(); 2], "{name}");
        assert_within_1e_4(&reference, &expected);
        let pairs = || output.data().iter().zip(expected.data());
        let error: f32 = pairs().map(|(ours, theirs)| (ours - theirs).powi(2)).sum();
        let rel_l2 = (error / pairs().map(|(_, theirs)| theirs.powi(2)).sum::<f32>()).sqrt();
        assert!((1e-3..0.02).contains(&rel_l2), "{name}: {rel_l2}");
        assert_near(number(&folder.rows("r.json")[0]["rel_l2"]), rel_l2.into(), 1e-2);
    }
}

#[test]
fn a_text_is_scored_by_the_distributions_of_its_logits() {
    let (folder, text) = (Folder::new(), golden("models/text.txt"));
    let flags =
        format!("--text '{text}' --variants bfp8_LoFi_fp32acc --save-outputs o --out r.json");
    let run = folder.emulate(&format!("{} {flags}", model("llama"))).exits(0);
    assert!(run.stdout.starts_with("Fastest accurate variant"), "{}", run.stdout);

    let ids = read(golden("models/llama/inputs.safetensors"), "input_ids");
    let wanted = probabilities(&read(golden("models/llama/expected.safetensors"), "output"));
    let got = probabilities(&read(folder.path("o/bfp8_LoFi_fp32acc.safetensors"), "output"));
    let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
    let perplexity = |rows: &[Vec<f64>]| {
        mean(rows.iter().zip(&ids.data()[1..]).map(|(row, &id)| -row[id as usize].ln()).collect())
            .exp()
    };
    let top = |row: &[f64]| (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b]));
    let rows = || wanted.iter().zip(&got);
    let kl = rows().map(|(p, q)| p.iter().zip(q).map(|(p, q)| p * (p / q).ln()).sum());

    let (report, row) = (folder.json("r.json"), &folder.rows("r.json")[0]);
    assert_eq!(row["variant"], "bfp8_LoFi_fp32acc");
    assert_near(number(&report["results"]["reference"]["perplexity"]), perplexity(&wanted), 1e-5);
    assert_near(number(&row["perplexity"]), perplexity(&got), 1e-9);
    assert_near(number(&row["kl"]), mean(kl.collect()), 1e-3);
    let agreement = mean(rows().map(|(p, q)| f64::from(top(p) == top(q))).collect());
    assert_near(number(&row["top1_agreement"]), agreement, 1e-9);

    let layers = row["layers"].as_array().unwrap();
    assert_eq!(
        layers.iter().map(|layer| &layer["name"]).collect::<Vec<_>>(),
        ["block0", "block1", "head"]
    );
    assert!(number(&layers[0]["rel_l2"]) < number(&layers[1]["rel_l2"]));
    let by_layer = layers.iter().map(|layer| number(&layer["predicted_us"])).sum();
    let by_kind = row["predicted_us_by_operation"].as_object().unwrap().values().map(number).sum();
    [by_layer, by_kind]
        .into_iter()
        .for_each(|us| assert_near(us, number(&row["predicted_us"]), 1e-9));
}

#[test]
fn a_classifier_names_its_top_class() {
    let (folder, image) = (Folder::new(), golden("models/image.png"));
    folder
        .emulate(&format!("{} --image '{image}' --variants {BEST} --out r.json", model("vit")))
        .exits(0);
    let logits = read(golden("models/vit/expected.safetensors"), "output");
    let top =
        (0..logits.cols()).max_by(|&a, &b| logits.row(0)[a].total_cmp(&logits.row(0)[b])).unwrap();
    let report = folder.json("r.json");
    assert_eq!(report["results"]["reference"]["top_labels"], json!([format!("LABEL_{top}")]));
    assert_eq!(report["rows"][0]["top_classes"], json!([top]));
}

#[test]
fn a_head_of_several_chunks_gives_each_logit_in_its_place() {
    const COPIES: usize = 87;
    let (folder, mut config) = (Folder::new(), config("models/qwen3"));
    let repeated = |tensor: &Tensor, axis| Tensor::concat(&[tensor; COPIES], axis).unwrap();
    rewritten(&folder, &["models/qwen3"], |name, tensor| {
        if name.contains("lm_head") || name.contains("embed") {
            repeated(&tensor, 0)
        } else {
            tensor
        }
    });
    config["vocab_size"] = json!(96 * COPIES);
    folder.write("config.json", config.to_string());
    let inputs = golden("models/qwen3/inputs.safetensors");
    folder
        .emulate(&format!(
            "model . --inputs '{inputs}' --rows 5 --variants {BEST} --save-outputs o"
        ))
        .exits(0);
    let expected =
        read(golden("models/qwen3/expected.safetensors"), "output").sliced(1, 0, 5).unwrap();
    assert_within_1e_4(
        &read(folder.path("o/reference.safetensors"), "output"),
        &repeated(&expected, 2),
    );
}

#[test]
fn gates_resume_shards_and_compare_work_as_for_any_sweep() {
    let (folder, line) = (Folder::new(), format!("{} --rows 8 {TWO}", model("qwen2")));
    folder.emulate(&format!("{line} --out whole.json")).exits(0);
    let rows = folder.rows("whole.json");
    let between = (number(&rows[0]["kl"]) * number(&rows[1]["kl"])).sqrt();
    folder.emulate(&format!("{line} --max-kl {between} --out gated.json")).exits(0);
    let gated = folder.rows("gated.json");
    assert_eq!([&gated[0]["status"], &gated[1]["status"]], ["ok", "inaccurate"]);
    folder.emulate(&format!("{line} --max-kl 0")).exits(1);

    for shard in [1, 2] {
        folder.emulate(&format!("{line} --shard {shard}/2 --out {shard}.json")).exits(0);
    }
    folder.run("merge 1.json 2.json --out merged.json").exits(0);
    assert_eq!(folder.rows("merged.json"), rows);
    folder.emulate(&format!("{line} --out whole.json --resume")).exits(0);
    folder
        .emulate(&format!("{line} --out whole.json --resume --memory DRAM"))
        .refuses(&["cannot resume"]);

    folder.run("compare whole.json merged.json").exits(0);
    let mut worse = folder.json("whole.json");
    worse["rows"][0]["kl"] = rows[1]["kl"].clone();
    folder.write("worse.json", worse.to_string());
    assert!(folder.run("compare whole.json worse.json").exits(1).stdout.contains("kl "));
    for format in ["csv", "markdown", "github-benchmark"] {
        assert!(
            folder
                .run(&format!("export whole.json --format {format}"))
                .exits(0)
                .stdout
                .contains("kl")
        );
    }
    for format in ["junit", "tt-perf-report"] {
        assert!(
            folder
                .run(&format!("export whole.json --format {format}"))
                .exits(0)
                .stdout
                .contains(BEST)
        );
    }
}

#[test]
fn resuming_is_refused_once_a_weight_has_changed() {
    let (folder, line) = (Folder::new(), format!("model . --rows 4 --variants {BEST} --resume"));
    folder.write("config.json", config("models/qwen2").to_string());
    rewritten(&folder, &["models/qwen2"], |_, tensor| tensor);
    assert!(folder.emulate(&line).exits(0).stderr.contains("built-in sample"));
    rewritten(&folder, &["models/qwen2"], |name, tensor| {
        if name.contains("1.mlp.down") { tensor.map(|value| -value) } else { tensor }
    });
    folder.emulate(&line).refuses(&["cannot resume"]);
}

#[test]
fn a_config_alone_gives_times_with_activations_in_l1_where_they_fit() {
    let folder = Folder::new();
    folder.write("config.json", r#"{"model_type": "qwen2", "num_hidden_layers": 2}"#);
    let time = |flags: &str| {
        folder
            .emulate(&format!(
                "model config.json --no-check --variants {BEST} --out r.json {flags}"
            ))
            .exits(0);
        let row = folder.rows("r.json").remove(0);
        assert!(row["rel_l2"].is_null() && row["trace_us"].is_null());
        (number(&row["predicted_us"]), row["layers"][0]["in_l1"] == true)
    };
    let [short, long, stated] = ["--rows 128", "--rows 8192", "--rows 128 --memory DRAM"].map(time);
    assert_eq!([short.1, long.1, stated.1], [true, false, false]);
    assert!(long.0 > 10.0 * short.0);
}

#[test]
fn each_reason_for_an_extrapolated_time_is_named_once() {
    let folder = Folder::new();
    let sizes = json!({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64,
        "num_attention_heads": 2, "intermediate_size": 65536, "vocab_size": 256});
    folder.write("config.json", sizes.to_string());
    folder
        .emulate(&format!("model config.json --no-check --variants {BEST} --out r.json"))
        .exits(0);
    let reasons = folder.rows("r.json")[0]["extrapolated"].to_string();
    // No fitted matmul is this wide or this deep. The gate and the up projection share a reason.
    for part in ["outside the fitted data", "N = 65536", "block0 ff2: K = 65536"] {
        assert_eq!(reasons.matches(part).count(), 1, "{reasons}");
    }
}

#[test]
fn a_gr00t_checkpoints_dit_gives_the_taps_and_the_bits_of_dit_block() {
    let (folder, taps) = (Folder::new(), golden("dit/tiny/taps.safetensors"));
    rewritten(&folder, &["models/gr00t", "dit/tiny/checkpoint"], |_, tensor| tensor);
    folder.write("config.json", config("dit/tiny/checkpoint").to_string());
    folder
        .emulate(&format!(
            "model . --part dit --inputs '{taps}' --variants {BEST} --save-outputs m"
        ))
        .exits(0);
    let chain = format!(
        "--checkpoint . --golden '{taps}' --chain --variants {BEST} --save-outputs d --out d.json"
    );
    folder.emulate(&format!("dit-block {chain}")).exits(0);
    let saved = |path: &str, name| read(folder.path(format!("{path}/{BEST}.safetensors")), name);
    assert_eq!(saved("m", "output").data(), saved("d", "head.out").data());
    let against_taps = &folder.json("d.json")["results"][format!("variant_{BEST}")]["rel_l2"];
    assert_near(
        number(&folder.rows("results/model.json")[0]["rel_l2"]),
        number(against_taps),
        1e-2,
    );
}

#[test]
fn what_cannot_be_done_is_refused_with_its_cause() {
    let folder = Folder::new();
    folder.write("config.json", r#"{"model_type": "gpt2"}"#);
    folder.write("deep.toml", "[[variant]]\nname = 'a'\n[[variant.override]]\nblocks = '2'");
    folder.write("clash.toml", "[[variant]]\nname = 'Reference'");
    for (line, cause) in [
        ("model . --no-check".into(), "gpt2"),
        ("model gr00t-n1.6 --part llm".into(), "--no-check"),
        (model("gr00t"), "--part"),
        (model("llama") + " --part dit", "--part is for GR00T"),
        (model("siglip") + " --max-kl 1", "no logits"),
        (model("vit") + " --max-perplexity 9", "text"),
        (model("qwen2") + " --sweep deep.toml", "block 2"),
        (model("qwen2") + " --sweep clash.toml --save-outputs o", "the reference's"),
    ] {
        folder.emulate(&line).refuses(&[cause]);
    }
}

#[test]
fn one_logit_has_no_divergence_so_a_plan_is_held_to_rel_l2() {
    let (folder, mut config) = (Folder::new(), config("models/vit"));
    rewritten(&folder, &["models/vit"], |name, tensor| {
        if name.contains("classifier") { tensor.sliced(0, 0, 1).unwrap() } else { tensor }
    });
    (config["id2label"], config["label2id"]) = (json!({"0": "score"}), json!({"score": 0}));
    folder.write("config.json", config.to_string());
    folder.emulate("plan . --out p.json").exits(0);
    let (report, row) = (folder.json("p.json"), &folder.rows("p.json")[0]);
    assert_eq!(report["results"]["plan"]["budget"], json!({"max_rel_l2": 0.05}));
    assert!(row["kl"].is_null() && number(&row["rel_l2"]) <= 0.05);
    folder.emulate("model . --max-kl 1").refuses(&["one logit"]);
}

#[test]
fn repeats_of_the_built_in_text_are_timed_but_not_scored() {
    let folder = Folder::new();
    let run = |flags: &str| {
        let line =
            format!("{} --variants {BEST} --memory DRAM --out r.json {flags}", model("llama"));
        folder.emulate(&line).exits(0);
        (folder.json("r.json")["results"]["reference"].take(), folder.rows("r.json").remove(0))
    };
    let (reference, once) = run("");
    let (longer_reference, longer) =
        run(&format!("--rows {}", number(&reference["output_shape"][1]) + 200.0));
    assert_near(number(&longer_reference["perplexity"]), number(&reference["perplexity"]), 1e-6);
    assert_near(number(&longer["kl"]), number(&once["kl"]), 1e-6);
    assert!(number(&longer["predicted_us"]) > number(&once["predicted_us"]));
}

#[test]
fn a_token_that_holds_most_of_the_norm_does_not_hide_the_others_errors() {
    let first_layers_error = |gain: f32| {
        let folder = Folder::new();
        folder.write("config.json", config("models/qwen3").to_string());
        rewritten(&folder, &["models/qwen3"], |name, mut tensor| {
            let values = if name.contains("embed") { tensor.cols() } else { 0 };
            tensor.data_mut()[..values].iter_mut().for_each(|value| *value *= gain);
            tensor
        });
        let ids = Tensor::new([1, 16], (0..16u8).map(f32::from).collect()).unwrap();
        write_safetensors(&folder.path("ids.safetensors"), &[("input_ids".into(), &ids)], &[])
            .unwrap();
        folder.emulate(
            "model . --inputs ids.safetensors --variants bfp8_HiFi2_fp32acc_ff_bfp4 --out r.json",
        );
        number(&folder.rows("r.json")[0]["layers"][0]["rel_l2"])
    };
    assert_near(first_layers_error(4096.0), first_layers_error(1.0), 0.15);
}

#[test]
fn saved_outputs_wait_for_an_accepted_run_and_are_whole_after_resuming() {
    let (folder, line) = (Folder::new(), format!("{} {TWO} --resume", model("qwen2")));
    let files = |name: &str| {
        ["reference", BEST, "bfp8_LoFi_fp32acc"]
            .map(|stem| read(folder.path(format!("{name}/{stem}.safetensors")), "output"))
    };
    folder.emulate(&format!("{line} --rows 4 --save-outputs a")).exits(0);
    let first = files("a");
    folder.emulate(&format!("{line} --rows 5 --save-outputs a")).refuses(&["cannot resume"]);
    assert_eq!(files("a"), first);
    // This folder holds the outputs of another run.
    folder.emulate(&format!("{line} --rows 5 --save-outputs b --out other.json")).exits(0);
    for name in ["b", "new"] {
        folder.emulate(&format!("{line} --rows 4 --save-outputs {name}")).exits(0);
        assert_eq!(files(name), first, "{name}");
    }
}

#[test]
fn an_answer_fits_one_screen_and_gives_each_note_once() {
    let llama = golden("models/llama");
    for line in [
        format!("model '{llama}' --rows 1"),
        format!("plan '{llama}' --rows 8"),
        "model gr00t-n1.6 --no-check".into(),
    ] {
        let run = Folder::new().emulate(&line).exits(0);
        let all = run.stdout + &run.stderr;
        assert!(all.lines().count() <= 43 && all.matches("built-in text").count() <= 1, "{all}");
        assert_eq!(all.matches("K/V cache").count(), usize::from(line.ends_with("--rows 1")));
    }
}
