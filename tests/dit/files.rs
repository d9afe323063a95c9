//! Checkpoints and taps as people have them.

use super::*;

const FF2: &str = "action_head.model.transformer_blocks.1.ff.net.2.weight";

#[test]
fn taps_in_any_arrangement_give_the_same_result() {
    let clean = Tiny::new().precise("");
    let tiny = Tiny::new();
    // One file for each tap, under a key of its own and without the batch dimension.
    for (name, tensor) in read_tensors(tiny.0.path(TAPS)) {
        let shape = tensor.shape()[1..].to_vec();
        let alone = Tensors::from([("value".into(), tensor.reshape(shape).unwrap())]);
        write_tensors(&tiny.0.path(format!("taps/tensors/{name}.safetensors")), &alone);
    }
    tiny.0.write(TAPS, "some other tool's file");
    assert_eq!(tiny.precise(""), clean);
}

#[test]
fn a_dit_saved_alone_or_in_f32_gives_the_same_result() {
    let clean = Tiny::new().precise("--chain");
    let tiny = Tiny::new().configure(|config| *config = config["diffusion_model_cfg"].take()).edit(
        WEIGHTS,
        |weights| {
            // Too small a change to move a bf16 value, but it makes the file F32.
            let widened = |tensor: &Tensor| tensor.map(|value| f32::from_bits(value.to_bits() + 1));
            *weights = weights
                .iter()
                .map(|(key, tensor)| (key.replace("action_head.model.", ""), widened(tensor)))
                .collect();
        },
    );
    assert!(
        (number(&tiny.precise("--chain")["rel_l2"]) / number(&clean["rel_l2"]) - 1.0).abs() < 1e-3
    );
}

#[test]
fn a_hugging_face_id_is_read_from_the_cache() {
    let tiny = Tiny::new();
    let (repository, commit) = (tiny.0.path("hub/models--lab--tiny"), "1".repeat(40));
    for folder in ["refs", "snapshots"] {
        std::fs::create_dir_all(repository.join(folder)).unwrap();
    }
    std::fs::write(repository.join("refs/v2"), &commit).unwrap();
    std::os::unix::fs::symlink(
        tiny.0.path("checkpoint"),
        repository.join("snapshots").join(commit),
    )
    .unwrap();
    let mut command = tiny.0.command(&format!(
        "dit-block --backend emulator --golden taps --variants {PRECISE} --out r.json"
    ));
    command.env("HF_HUB_CACHE", tiny.0.path("hub")).env("HF_HUB_OFFLINE", "1");
    Finished::of(command.env("GR00T_BENCH_CHECKPOINT", "lab/tiny@v2")).exits(0);
    assert_eq!(tiny.0.json("r.json")["results"][format!("variant_{PRECISE}")], tiny.precise(""));
}

#[test]
fn each_missing_or_misshapen_weight_is_named() {
    let keys = read_tensors(golden(&format!("dit/tiny/{WEIGHTS}"))).into_keys();
    for key in keys.filter(|key| key.contains("blocks.0.")) {
        let missing = Tiny::new().edit(WEIGHTS, |weights| drop(weights.remove(&key)));
        missing.run("dit-block").refuses(&[&key, "missing"]);
        let misshapen = Tiny::new()
            .configure(|config| config["backbone_embedding_dim"] = 64.into())
            .edit(WEIGHTS, |weights| {
                let shape: Vec<usize> = weights[&key].shape().iter().map(|size| size + 8).collect();
                weights.insert(key.clone(), Tensor::zeros(shape));
            });
        misshapen.run("dit-block").refuses(&[&key, "shape"]);
    }
}

#[test]
fn a_value_that_is_not_finite_is_named_before_anything_runs() {
    for (file, name, value) in [
        (WEIGHTS, FF2, f32::NAN),
        (TAPS, "step0_dit_in_sa_embs", f32::NAN),
        (TAPS, "dit_in_encoder_hidden_states", f32::INFINITY),
        (TAPS, "step0_dit_temb", f32::NAN),
        (TAPS, "step0_dit_block_00_out", f32::NAN),
    ] {
        let tiny =
            Tiny::new().edit(file, |tensors| tensors.get_mut(name).unwrap().data_mut()[3] = value);
        tiny.run("dit-block").refuses(&[name, &value.to_string()]);
        assert!(!tiny.0.path("report.json").exists());
    }
}

#[test]
fn a_missing_or_misshapen_input_tap_is_named() {
    for name in [
        "step0_dit_in_sa_embs",
        "step0_dit_temb",
        "dit_in_encoder_hidden_states",
        "dit_in_image_mask",
    ] {
        Tiny::new().edit(TAPS, |taps| drop(taps.remove(name))).run("dit-block").refuses(&[name]);
        for axis in [0, 1] {
            let tiny = Tiny::new().edit(TAPS, |taps| {
                let tap = &taps[name];
                taps.insert(
                    name.into(),
                    Tensor::concat(&[tap, tap], axis * (tap.shape().len() - 1)).unwrap(),
                );
            });
            tiny.run("dit-block").refuses(&[name, "all.safetensors", "shape"]);
        }
    }
    Folder::new().emulate("dit-block --golden nowhere").refuses(&["nowhere"]);
    Folder::new().emulate("dit-block --golden .").refuses(&["holds no taps"]);
}

/// torch answers such a mask with NaN.
#[test]
fn a_mask_that_hides_every_key_is_a_clear_error() {
    let filled = |name: &str, value: f32| {
        Tiny::new().edit(TAPS, |taps| taps.get_mut(name).unwrap().data_mut().fill(value))
    };
    filled("dit_in_backbone_attention_mask", 0.0)
        .run("dit-block")
        .refuses(&["every key", "block 0"]);
    filled("dit_in_image_mask", 1.0).run("dit-block").refuses(&["every key", "dit_in_image_mask"]);
    filled("dit_in_image_mask", -1e9).run("dit-block").refuses(&["dit_in_image_mask", "0 and 1"]);

    // With no image tokens, only the blocks that need them are refused.
    let text_only = filled("dit_in_image_mask", 0.0)
        .edit(TAPS, |taps| taps.retain(|name, _| !name.contains("block")));
    text_only.run("dit-block --blocks 2").refuses(&["every key", "block 2"]);
    let checks = &text_only.results(&format!("--variants {PRECISE}"))["cpu_reference_vs_golden"];
    assert_eq!(checks.get("control_block0_image_keys_pcc"), Some(&Value::Null));
}

#[test]
fn taps_of_other_weights_give_a_warning_and_fail_the_run() {
    // Twice the golden has a PCC of 1.
    let doubled = |name: &'static str| {
        move |tensors: &mut Tensors| {
            drop(tensors.insert(name.into(), tensors[name].map(|x| 2.0 * x)))
        }
    };
    for tiny in [
        Tiny::new().edit(WEIGHTS, doubled(FF2)),
        Tiny::new().edit(TAPS, doubled("step0_dit_block_01_out")),
    ] {
        let finished = tiny.run("dit-block --cpu-only").exits(1);
        assert!(
            finished.stderr.contains("does NOT match") && finished.stderr.contains("block1_out")
        );
        assert!(
            tiny.0.json("report_cpu_only.json")["notes"].to_string().contains("does NOT match")
        );
    }
}

#[test]
fn a_config_that_cannot_be_followed_is_refused() {
    for (key, value, word) in [
        ("num_attention_heads", Value::from(3), "3 heads of 16"),
        ("num_attention_heads", 0.into(), "num_attention_heads"),
        ("num_layers", 30_000.into(), "1024"),
        ("positional_embeddings", "sinusoidal".into(), "positional_embeddings"),
    ] {
        let tiny = Tiny::new().configure(|config| config["diffusion_model_cfg"][key] = value);
        tiny.run("dit-block").refuses(&[word]);
    }
    let other_model =
        Tiny::new().edit(WEIGHTS, |weights| weights.retain(|key, _| key.contains("proj_out")));
    other_model.run("dit-block").refuses(&["holds no DiT"]);
}

#[test]
fn taps_of_a_policy_that_cast_its_f32_checkpoint_to_bf16_are_matched() {
    let widen = |weights: &mut Tensors| {
        // Each value moves by nearly half a step of bf16, and so rounds back to itself.
        let widened =
            |tensor: &Tensor| tensor.map(|value| f32::from_bits(value.to_bits() + 0x7f00));
        weights.values_mut().for_each(|tensor| *tensor = widened(tensor));
    };
    let results = |tiny: Tiny| tiny.results("--variants bf16_HiFi4_fp32acc --timesteps 0,250");
    let [cast, own] = [Tiny::new().edit(WEIGHTS, widen), Tiny::new()].map(results);
    for key in ["cpu_reference_vs_golden", "variant_bf16_HiFi4_fp32acc"] {
        assert_eq!(cast[key], own[key]);
    }
}

#[test]
fn a_dit_too_large_for_the_host_is_refused_before_its_reference_runs() {
    let tiny = Tiny::new().edit(TAPS, |taps| {
        taps.retain(|name, _| name.contains("mask"));
        let tokens = taps.values().next().unwrap().data().len();
        for (name, shape) in [
            ("step0_dit_in_sa_embs", [4096, 1536]),
            ("step0_dit_temb", [1, 1536]),
            ("dit_in_encoder_hidden_states", [tokens, 2048]),
        ] {
            taps.insert(name.into(), Tensor::zeros(shape));
        }
    });
    let script =
        "ulimit -v 2000000; exec \"$0\" dit-block --golden taps --chain --backend emulator";
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", script, env!("CARGO_BIN_EXE_gr00t-bench")]).current_dir(tiny.0.path(""));
    Finished::of(limited.env_remove("GR00T_BENCH_CHECKPOINT"))
        .refuses(&["blocks 0-31", "needs about"]);
}

#[test]
fn what_cpu_only_cannot_follow_is_named() {
    let line = format!("dit-block --cpu-only --variants {PRECISE} --tuned --min-pcc 0.9");
    let stderr = Tiny::new().run(&line).exits(0).stderr;
    for flag in ["--variants", "--tuned", "--min-pcc"] {
        assert!(stderr.contains(&format!("{flag} has no effect with --cpu-only")), "{stderr}");
    }
}
