//! The expected values are transformers' own, recorded by `tests/make_models.py`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::gr00t::Part;
use super::input::{Input, Sample, Source};
use super::*;
use crate::models::Config;
use crate::models::source::config_of;
use crate::tensor::Tensor;
use crate::tensor::files::{TensorFile, write_safetensors};

/// Each folder, with the part to run and the stem of its recorded files.
const MODELS: [(&str, Option<Part>, &str); 8] = [
    ("llama", None, ""),
    ("qwen2", None, ""),
    ("qwen3", None, ""),
    ("vit", None, ""),
    ("siglip_vision", None, ""),
    ("siglip", None, ""),
    ("gr00t", Some(Part::Llm), "llm."),
    ("gr00t", Some(Part::Vision), "vision."),
];

fn golden(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/models").join(relative)
}

fn open(folder: &str, part: Option<Part>) -> Model {
    let source = golden(folder).display().to_string();
    Model::open(&source, &config_of(&source).unwrap(), part).unwrap()
}

fn recorded(file: &str, name: &str) -> Tensor {
    TensorFile::open(&golden(file)).unwrap().read(name).unwrap()
}

fn described(config: &Value) -> Result<Transformer> {
    Transformer::from_config(&Config::new(config)?)
}

#[track_caller]
fn assert_close<'a>(
    ours: impl IntoIterator<Item = &'a f64>,
    theirs: &[f32],
    bound: f64,
    what: &str,
) {
    let ours: Vec<f64> = ours.into_iter().copied().collect();
    assert_eq!(ours.len(), theirs.len(), "{what}");
    for (ours, &theirs) in ours.iter().zip(theirs) {
        assert!((ours - f64::from(theirs)).abs() <= bound, "{what}: {ours} is not {theirs}");
    }
}

#[test]
fn each_family_gives_transformers_embeddings() {
    for (folder, part, stem) in MODELS {
        let model = open(folder, part);
        let file = golden(&format!("{folder}/{stem}inputs.safetensors"));
        let embedded = model.embed(&model.input(Source::Tensors(&file), None).unwrap().0).unwrap();
        let expected = |name| recorded(&format!("{folder}/{stem}expected.safetensors"), name);
        let embedded = Vec::from_iter(embedded.data().iter().map(|&value| f64::from(value)));
        assert_close(&embedded, expected("embeddings").data(), 1e-5, folder);
    }
}

#[test]
fn a_config_alone_gives_the_same_description() {
    for (folder, ..) in MODELS.iter().filter(|model| model.1.is_none()) {
        let alone = Transformer::from_config(&config_of(golden(folder).to_str().unwrap()).unwrap())
            .unwrap();
        let opened = open(folder, None).transformer;
        assert_eq!(Transformer { names: opened.names.clone(), ..alone }, opened);
    }
}

#[test]
fn every_rope_scaling_gives_transformers_tables() {
    let cases: Vec<Value> =
        serde_json::from_slice(&std::fs::read(golden("rotary.json")).unwrap()).unwrap();
    for case in cases {
        let rotary = described(&case["config"]).unwrap().rotary.unwrap();
        let tokens = case["tokens"].as_u64().unwrap() as usize;
        for name in ["cos", "sin"] {
            let table = rotary.table(name, tokens, |row, pair| [row, pair]);
            let last_row: Vec<f32> = serde_json::from_value(case[name].clone()).unwrap();
            assert_close(table.row(tokens - 1), &last_row, 2e-5, &case["config"].to_string());
        }
    }
}

#[test]
fn text_gets_transformers_tokens_however_it_was_saved() {
    let expected = recorded("llama/inputs.safetensors", "input_ids");
    let folder = tempfile::tempdir().unwrap();
    let text = std::fs::read_to_string(golden("text.txt")).unwrap();
    std::fs::write(folder.path().join("t"), format!("\u{feff}{}", text.replace('\n', "\r\n")))
        .unwrap();
    for path in [golden("text.txt"), folder.path().join("t")] {
        let (input, _) = open("llama", None).input(Source::Text(&path), None).unwrap();
        let Input::Ids { ids, is_text: true, .. } = input else { panic!("{input:?}") };
        assert_eq!(ids.iter().map(|&id| id as f32).collect::<Vec<_>>(), expected.data());
    }
}

#[test]
fn images_get_transformers_pixel_values() {
    for folder in ["vit", "siglip_vision", "siglip"] {
        let paths = [golden("image.png"), golden("image.jpg")];
        let (input, notes) = open(folder, None).input(Source::Images(&paths), None).unwrap();
        let (Input::Pixels(pixels), []) = (input, &notes[..]) else { panic!("{notes:?}") };
        let expected = recorded(&format!("{folder}/inputs.safetensors"), "pixel_values");
        assert_eq!(pixels.shape(), expected.shape());
        let (ours, half) = (
            pixels.data().iter().map(|&value| f64::from(value)).collect::<Vec<_>>(),
            pixels.data().len() / 2,
        );
        assert_close(&ours[..half], &expected.data()[..half], 1e-6, folder);
        // JPEG decoders may differ by a few of the 255 levels.
        assert_close(&ours[half..], &expected.data()[half..], 0.06, folder);
    }
}

#[test]
fn every_model_has_two_different_samples_and_says_that_they_are_built_in() {
    for (folder, part, _) in MODELS {
        let model = open(folder, part);
        let [main, held_out] = [Sample::Main, Sample::HeldOut].map(|sample| {
            let (input, notes) = model.input(Source::Sample { sample, seed: 0 }, None).unwrap();
            assert!(notes.concat().contains("built-in"));
            model.embed(&input).unwrap()
        });
        assert_ne!(main, held_out, "{folder}");
    }
}

#[test]
fn what_is_not_modelled_is_refused_by_name() {
    for (config, cause) in [
        (json!({"model_type": "gemma"}), "gemma"),
        (json!({"model_type": "llama", "hidden_act": "relu"}), "relu"),
        (json!({"model_type": "llama", "quantization_config": {"bits": 4}}), "quantization_config"),
        (json!({"model_type": "llama", "rope_scaling": {"type": "su"}}), "su"),
        (json!({"model_type": "llama", "rope_scaling": {"type": "linear"}}), "factor"),
        (json!({"model_type": "llama", "rope_theta": null}), "`rope_theta` is null"),
        (json!({"model_type": "qwen3", "rope_parameters": {"rope_theta": null}}), "is null"),
        (json!({"model_type": "llama", "partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"model_type": "llama", "num_key_value_heads": 5}), "do not divide"),
        (json!({"model_type": "qwen3", "layer_types": ["chunked_attention"]}), "chunked_attention"),
        (
            json!({"model_type": "qwen2", "architectures": ["Qwen2ForTokenClassification"]}),
            "ForTokenClassification",
        ),
        (json!({"model_type": "vit", "patch_size": 0}), "patch_size"),
    ] {
        let message = format!("{:#}", described(&config).unwrap_err());
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_sliding_window_is_refused_only_where_it_binds() {
    let window = |is_used: bool, first_layer: usize| {
        let config = json!({"model_type": "qwen2", "sliding_window": 8,
            "use_sliding_window": is_used, "max_window_layers": first_layer});
        described(&config).unwrap()
    };
    assert!(window(true, 0).check_tokens(9).unwrap_err().to_string().contains("sliding_window"));
    for (model, tokens) in [(window(true, 0), 8), (window(false, 0), 9), (window(true, 32), 9)] {
        model.check_tokens(tokens).unwrap();
    }
}

#[test]
fn bad_inputs_are_refused_with_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("inputs.safetensors");
    let row = |values: [f32; 2]| Tensor::new([1, 2], values.into()).unwrap();
    for (model, tensors, cause) in [
        ("qwen2", vec![("input_ids", row([1.0, 9999.0]))], "9999 is outside"),
        ("qwen2", vec![("input_ids", row([1.0, -1.0]))], "whole numbers"),
        (
            "qwen2",
            vec![("input_ids", row([1.0; 2])), ("attention_mask", row([1.0, 0.0]))],
            "attention_mask",
        ),
        ("qwen2", vec![("pixel_values", row([1.0; 2]))], "input_ids"),
        ("vit", vec![("pixel_values", Tensor::zeros([1, 3, 8, 8]))], "[1, 3, 8, 8]"),
    ] {
        let tensors: Vec<_> =
            tensors.iter().map(|(name, tensor)| (name.to_string(), tensor)).collect();
        write_safetensors(&path, &tensors, &[]).unwrap();
        let message =
            format!("{:#}", open(model, None).input(Source::Tensors(&path), None).unwrap_err());
        assert!(message.contains(cause), "{message}");
    }
    let text = [golden("text.txt")];
    for (model, source, cause) in [
        ("qwen2", Source::Text(&text[0]), "tokenizer.json"),
        ("vit", Source::Text(&text[0]), "--image"),
        ("vit", Source::Images(&text), "PNG or JPEG"),
    ] {
        let message = format!("{:#}", open(model, None).input(source, None).unwrap_err());
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_fingerprint_does_not_depend_on_what_has_been_read() {
    for (folder, part, _) in MODELS {
        let model = open(folder, part);
        let (input, _) =
            model.input(Source::Sample { sample: Sample::Main, seed: 0 }, None).unwrap();
        model.embed(&input).unwrap();
        assert_eq!(model.fingerprint().unwrap(), open(folder, part).fingerprint().unwrap());
    }
    let [vision, llm] =
        [Part::Vision, Part::Llm].map(|part| open("gr00t", Some(part)).fingerprint().unwrap());
    assert_ne!(vision, llm);
}
