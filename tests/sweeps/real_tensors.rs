//! `--weights` and `--activations`.

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::write_safetensors;

use crate::common::Folder;

const RUN: &str =
    "prefill-matmul --out r.json --families auto --presets hifi4_fp32acc --dtypes bf16,bfp4";

/// Each output of `layer.0` copies one input: times 1, or times 1/64 in odd outputs.
fn folder_with_model() -> Folder {
    let picker = Tensor::from_rows([48, 80], |out, row| {
        row[0] = if out % 2 == 0 { 1.0 } else { 1.0 / 64.0 }
    });
    let x = Tensor::from_rows([2, 20, 80], |index, row| row.fill(index as f32 + 1.0));
    let tensors = [
        ("layer.0.weight", picker.clone()),
        ("layer.0.bias", Tensor::zeros([48])),
        ("layer.1.weight", picker.sliced(0, 0, 32).unwrap()),
        ("flipped", picker.transposed()),
        ("broken", picker.map(|value| value / 0.0)),
        ("x", x),
    ];
    let folder = Folder::new();
    let named: Vec<_> = tensors.iter().map(|(name, tensor)| (name.to_string(), tensor)).collect();
    write_safetensors(&folder.path("modèle.safetensors"), &named, &[]).unwrap();
    folder
}

#[test]
fn the_users_values_are_the_ones_multiplied_in_either_layout() {
    let folder = folder_with_model();
    for weights in ["layer.0.weight", "flipped --weights-layout in-out"] {
        folder
            .emulate(&format!(
                "{RUN} --activations modèle.safetensors:x --weights modèle.safetensors:{weights}"
            ))
            .exits(0);
        let rows = folder.rows("r.json");
        assert_eq!([&rows[0]["M"], &rows[0]["K"], &rows[0]["N"]], [40, 80, 48]);
        // bf16 holds these exactly. In bfp4, 1/64 beside 1 becomes zero, and the largest input is 40.
        assert_eq!([&rows[0]["max_abs"], &rows[1]["max_abs"]], [0.0, 40.0 / 64.0]);
        assert_eq!(folder.json("r.json")["made_up"], serde_json::json!([]));
    }
}

#[test]
fn a_pattern_gives_a_shape_for_each_matrix() {
    let folder = folder_with_model();
    let run =
        folder.emulate(&format!("{RUN} --weights modèle.safetensors:layer.* --rows 8")).exits(0);
    assert!(run.stderr.contains("layer.0.bias") && run.stdout.contains("The inputs are made up"));
    let shapes: Vec<_> =
        folder.rows("r.json").into_iter().take(2).map(|row| row["shape"].clone()).collect();
    assert_eq!(shapes, ["weights/layer.0.weight/8x80x48", "weights/layer.1.weight/8x80x32"]);
}

#[test]
fn unusable_tensors_are_named() {
    let folder = folder_with_model();
    for (flags, cause) in [
        ("absent", "absent"),
        ("layer.0.bias", "not a matrix"),
        ("broken", "broken"),
        ("flipped --activations modèle.safetensors:x", "--weights-layout"),
        ("layer.0.weight --activations modèle.safetensors:x --rows 41", "40 rows"),
    ] {
        folder
            .emulate(&format!("{RUN} --weights modèle.safetensors:{flags}"))
            .refuses(&["modèle.safetensors", cause]);
    }
}
