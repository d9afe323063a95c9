//! Models as trainers and other tools save them. The expected outputs are transformers' own.

use std::collections::BTreeMap;

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{TensorFile, write_safetensors};
use serde_json::{Value, json};

use crate::common::{Finished, Folder, golden};

const ONE_VARIANT: &str = "--variants bf16_HiFi4_fp32acc --out r.json";
const DIT: &str = "dit/tiny/checkpoint";

/// A copy of a model in `golden/`, to be changed before it runs.
struct Saved {
    source: &'static str,
    config: Value,
    tensors: BTreeMap<String, Tensor>,
    folder: Folder,
}

impl Saved {
    fn new(source: &'static str) -> Self {
        let folder = Folder::new();
        for entry in std::fs::read_dir(golden(source)).unwrap().map(Result::unwrap) {
            std::fs::copy(entry.path(), folder.path(entry.file_name())).unwrap();
        }
        let file = TensorFile::open(&folder.path("model.safetensors")).unwrap();
        let tensors =
            file.names().into_iter().map(|name| (name.clone(), file.read(&name).unwrap()));
        Self { source, config: folder.json("config.json"), tensors: tensors.collect(), folder }
    }

    /// Keeps the weights under `own`, and other values under `other`.
    fn twice(mut self, own: &str, other: &str) -> Self {
        for (name, tensor) in std::mem::take(&mut self.tensors) {
            self.tensors.insert(format!("{other}{name}"), tensor.map(|value| value / 2.0));
            self.tensors.insert(format!("{own}{name}"), tensor);
        }
        self
    }

    fn run(&self, line: &str) -> Finished {
        self.folder.write("config.json", self.config.to_string());
        let named: Vec<_> =
            self.tensors.iter().map(|(name, tensor)| (name.clone(), tensor)).collect();
        write_safetensors(&self.folder.path("model.safetensors"), &named, &[]).unwrap();
        self.folder.emulate(line)
    }

    fn model(&self, flags: &str) -> Finished {
        self.run(&format!("model . {flags} --save-outputs o {ONE_VARIANT}"))
    }

    /// It exits with 0 only if the reference agrees with diffusers' taps.
    fn dit(&self) -> Finished {
        let taps = golden("dit/tiny/taps.safetensors");
        self.run(&format!("dit-block --checkpoint . --golden '{taps}' --chain {ONE_VARIANT}"))
    }

    fn output(&self, file: &str) -> Tensor {
        TensorFile::open(&self.folder.path(file)).unwrap().read("output").unwrap()
    }

    #[track_caller]
    fn gives_transformers_output(&self) {
        self.model("--inputs inputs.safetensors").exits(0);
        let [ours, theirs] =
            ["o/reference.safetensors", "expected.safetensors"].map(|file| self.output(file));
        assert_eq!(ours.shape(), theirs.shape());
        let is_close = |(ours, theirs): (&f32, &f32)| (ours - theirs).abs() < 1e-4;
        assert!(ours.data().iter().zip(theirs.data()).all(is_close), "{}", self.source);
    }
}

#[test]
fn the_usual_names_run_and_two_unusual_copies_are_refused() {
    for source in ["models/llama", "models/vit", "models/siglip_vision"] {
        Saved::new(source).twice("", "ema.").gives_transformers_output();
        Saved::new(source).twice("student.", "ema.").model("").refuses(&["student.", "ema."]);
    }
    Saved::new(DIT).twice("", "_ema.").dit().exits(0);
    Saved::new(DIT).twice("student.", "ema.").dit().refuses(&["student.", "ema."]);
}

#[test]
fn a_moving_average_adds_nothing_to_the_counts_of_shapes() {
    let saved = Saved::new("models/qwen3").twice("", "ema.");
    saved.run("tune --model . --rows 8 --presets hifi2_fp32acc --out r.json").exits(0);
    for row in saved.folder.rows("r.json") {
        let is_head = row["shape"].as_str().unwrap().contains("lm_head");
        assert_eq!(row["count"], if is_head { 1 } else { 2 }, "{}", row["shape"]);
    }
}

#[test]
fn a_single_file_wins_over_an_index_that_was_left_behind() {
    let saved = Saved::new("models/qwen3");
    let index = json!({"weight_map": {"lm_head.weight": "model-00001-of-00002.safetensors"}});
    saved.folder.write("model.safetensors.index.json", index.to_string());
    saved.gives_transformers_output();
}

#[test]
fn the_rope_settings_are_found_where_transformers_finds_them() {
    let mut saved = Saved::new("models/llama");
    saved.config["rope_parameters"] =
        std::mem::replace(&mut saved.config["rope_scaling"], json!({}));
    saved.gives_transformers_output();
    let trained = "original_max_position_embeddings";
    saved.config[trained] =
        std::mem::replace(&mut saved.config["rope_parameters"][trained], 8.into());
    saved.gives_transformers_output();
}

#[test]
fn a_tied_weight_may_be_saved_as_the_head() {
    let mut saved = Saved::new("models/qwen2");
    let table = saved.tensors.remove("model.embed_tokens.weight").unwrap();
    saved.tensors.insert("lm_head.weight".into(), table);
    saved.gives_transformers_output();
    saved.config["tie_word_embeddings"] = false.into();
    saved.model("").refuses(&["embed_tokens", "tie_word_embeddings"]);
}

#[test]
fn what_a_dits_config_leaves_out_is_as_in_its_class() {
    let without = |key: &str| {
        let mut saved = Saved::new(DIT);
        saved.config.as_object_mut().unwrap().remove(key);
        saved.config["diffusion_model_cfg"].as_object_mut().unwrap().remove(key);
        saved
    };
    without("positional_embeddings").dit().refuses(&["positional_embeddings", "sinusoidal"]);
    without("num_attention_heads").dit().refuses(&["8 heads of 16"]);
    // Block 1 then reads the context, which is 64 wide.
    without("interleave_self_attention").dit().refuses(&["blocks.1.attn1.to_k", "[32, 64]"]);
    let saved = without("action_horizon");
    saved.run(&format!("dit-block --checkpoint . {ONE_VARIANT}")).exits(0);
    assert_eq!(saved.folder.json("r.json")["results"]["model"]["rows"], 17);
}

#[test]
fn a_cut_picture_is_refused_and_bytes_after_a_whole_one_are_not() {
    let saved = Saved::new("models/vit");
    for name in ["image.jpg", "image.png"] {
        let whole = std::fs::read(golden(&format!("models/{name}"))).unwrap();
        for kept in [whole.len() * 2 / 3, whole.len() - 40] {
            saved.folder.write(name, &whole[..kept]);
            saved.model(&format!("--image {name}")).refuses(&[name]);
        }
        saved.folder.write(name, [&whole[..], b"\xff\xda a phone's own data"].concat());
        saved.model(&format!("--image {name}")).exits(0);
    }
}

#[test]
fn a_long_text_is_cut_to_the_models_positions_or_to_the_rows() {
    let mut saved = Saved::new("models/llama");
    let text = std::fs::read_to_string(golden("models/text.txt")).unwrap();
    saved.folder.write("long.txt", text.repeat((15 << 20) / text.len()));
    saved.config["max_position_embeddings"] = 40.into();
    let expected = saved.output("expected.safetensors");
    for (flags, rows) in [("", 40), ("--rows 64", 40), ("--rows 32", 32)] {
        let run = saved.model(&format!("--text long.txt {flags}")).exits(0);
        let said = run.stdout + &run.stderr;
        assert_eq!(said.contains("max_position_embeddings"), rows == 40, "{said}");
        let ours = saved.output("o/reference.safetensors");
        assert_eq!(ours.rows(), rows);
        let mut first_rows = ours.data().iter().zip(expected.data()).take(32 * ours.cols());
        assert!(first_rows.all(|(ours, theirs)| (ours - theirs).abs() < 1e-4));
    }
}

#[test]
fn gpt_oss_has_a_bias_in_its_router_and_its_experts() {
    let folder = Folder::new();
    let config = json!({"model_type": "gpt_oss", "hidden_size": 64, "intermediate_size": 64,
        "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 64});
    folder.write("config.json", config.to_string());
    folder
        .emulate("tune --model config.json --rows 8 --presets hifi2_fp32acc --out r.json")
        .exits(0);
    let rows = folder.rows("r.json");
    for name in ["router", "expert_gate_up", "expert_down"] {
        let row = rows.iter().find(|row| row["shape"].as_str().unwrap().contains(name)).unwrap();
        assert_eq!(row["bias"], true, "{name}");
    }
}

#[test]
fn any_passing_variant_is_exported_with_the_settings_of_every_call() {
    let saved = Saved::new("models/llama");
    let variants = "bf16_HiFi4_fp32acc,bfp8_HiFi2_fp32acc";
    saved
        .run(&format!("model . --inputs inputs.safetensors --variants {variants} --out r.json"))
        .exits(0);
    let export = |flags: &str| saved.folder.run(&format!("export r.json --format {flags}"));
    for (variant, has_bfp8) in variants.split(',').zip([false, true]) {
        let module = export(&format!("ttnn --variant {variant}")).exits(0).stdout;
        assert_eq!(module.contains("ttnn.bfloat8_b"), has_bfp8);
        for part in ["ttnn.rms_norm(", "ttnn.SDPAProgramConfig(", "Heads(24, 32, 2)", variant] {
            assert!(module.contains(part), "{part} is not in:\n{module}");
        }
    }
    export("ttnn --variant other").refuses(&["\"other\"", "bfp8_HiFi2_fp32acc"]);
    export("csv --variant bf16_HiFi4_fp32acc").refuses(&["--variant"]);
    let mut report = saved.folder.json("r.json");
    report["rows"][0]["status"] = "inaccurate".into();
    saved.folder.write("r.json", report.to_string());
    export("ttnn --variant bf16_HiFi4_fp32acc").refuses(&["is inaccurate"]);
}
