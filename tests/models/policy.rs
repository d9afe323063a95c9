//! Whole policies, whose expected actions are those of NVIDIA's and LeRobot's own code.

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{TensorFile, write_safetensors};
use serde_json::{Value, json};

use crate::common::{Folder, golden};
use crate::{BEST, assert_near, assert_within_1e_4, number, read};

const N1_6: &str = "gr00t_n16";
const N1_7: &str = "gr00t_n17_lerobot";

fn checkpoint(name: &str) -> String {
    format!("'{}'", golden(&format!("models/{name}/checkpoint")))
}

fn recorded(name: &str, file: &str) -> String {
    golden(&format!("models/{name}/{file}.safetensors"))
}

fn observed(name: &str) -> String {
    format!("{} --inputs '{}'", checkpoint(name), recorded(name, "inputs"))
}

/// A copy of the small N1.7, with one number changed in one of its files.
fn n1_7_with(file: &str, pointer: &str, value: u64) -> Folder {
    let (folder, source) = (Folder::new(), golden(&format!("models/{N1_7}/checkpoint")));
    for path in glob::glob(&format!("{source}/**/*.*")).unwrap().map(Result::unwrap) {
        let copy = folder.path(path.strip_prefix(&source).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(path, copy).unwrap();
    }
    let mut json = folder.json(file);
    *json.pointer_mut(pointer).unwrap() = value.into();
    folder.write(file, json.to_string());
    folder
}

/// Writes the recorded observations, each tensor passed through `change`, as `o.safetensors`.
fn rewritten(folder: &Folder, name: &str, change: impl Fn(&str, Tensor) -> Option<Tensor>) {
    let file = TensorFile::open(recorded(name, "inputs").as_ref()).unwrap();
    let changed = |name: String| Some((change(&name, file.read(&name).unwrap())?, name));
    let tensors = Vec::from_iter(file.names().into_iter().filter_map(changed));
    let tensors = Vec::from_iter(tensors.iter().map(|(tensor, name)| (name.clone(), tensor)));
    write_safetensors(&folder.path("o.safetensors"), &tensors, &[]).unwrap();
}

#[test]
fn the_reference_gives_each_policys_own_actions_and_features() {
    for name in [N1_6, N1_7] {
        let folder = Folder::new();
        let line = format!("model {} --variants {BEST} --seeds 2 --save-outputs o", observed(name));
        let stdout = folder.emulate(&line).exits(0).stdout;
        assert!(stdout.contains("inferences a second") && stdout.contains("host"), "{stdout}");
        let (ours, theirs) = (folder.path("o/reference.safetensors"), recorded(name, "expected"));
        let (actions, wanted) = (read(&ours, "actions"), read(&theirs, "output"));
        assert_within_1e_4(&actions.sliced(1, 0, 1).unwrap(), &wanted);
        assert_within_1e_4(&read(&ours, "output"), &wanted.sliced(0, 0, 1).unwrap());
        assert_eq!(read(&ours, "output").shape(), &wanted.shape()[1..]);
        assert_ne!(actions.matrix(0), actions.matrix(1), "another seed gives other actions");

        // The recorded batch is padded on the left.
        let (features, all) =
            (read(&ours, "backbone_features"), read(&theirs, "backbone_features"));
        let first =
            all.sliced(0, 0, 1).unwrap().sliced(1, all.rows() - features.rows(), all.rows());
        assert_within_1e_4(&features, &first.unwrap());

        let report = folder.json("results/model.json");
        let row = &report["rows"][0];
        let groups = row["action_groups"].as_array().unwrap();
        let worst = groups.iter().map(|group| number(&group["rel_l2"])).fold(0.0, f64::max);
        assert!(
            groups.len() > 1 && worst == number(&row["rel_l2"]) && (1e-3..0.02).contains(&worst)
        );
        assert_eq!((&report["made_up"], &row["inferences_per_s"]), (&json!([]), &Value::Null));
        assert_near(
            number(&row["predicted_inferences_per_s"]) * number(&row["predicted_us"]),
            1e6,
            1e-9,
        );
    }
}

#[test]
fn a_made_up_observation_says_so_and_has_the_stated_cameras() {
    let folder = Folder::new();
    let line = format!(
        "model {} --variants {BEST} --seeds 5,9 --cameras 2 --image-size 24x16",
        checkpoint(N1_7)
    );
    assert!(folder.emulate(&line).exits(0).stderr.contains("observation is made up"));
    let report = folder.json("results/model.json");
    assert_eq!(
        (&report["made_up"], &report["results"]["actions"]["seeds"]),
        (&json!(["inputs"]), &json!(2))
    );
    assert!(report["rows"][0]["shape"].as_str().unwrap().contains("2 cameras, 192 patches"));
}

#[test]
fn a_policys_config_stands_for_its_folder() {
    let (folder, config) =
        (Folder::new(), golden(&format!("models/{N1_6}/checkpoint/config.json")));
    for part in ["", "--part dit"] {
        let listed = |source: &str| {
            folder
                .emulate(&format!("model {source} {part} --variants {BEST} --list"))
                .exits(0)
                .stdout
        };
        assert_eq!(listed(&format!("'{config}'")), listed(&checkpoint(N1_6)));
    }
}

#[test]
fn the_released_policies_are_timed_by_part_with_no_download() {
    for (source, shape, layers) in [
        ("gr00t-n1.6", "324 patches, 116 tokens, 4 steps of 51 rows", [29, 1, 17, 1]),
        ("gr00t-n1.6 --image-size 640x480", "432 patches, 143 tokens", [29, 1, 17, 1]),
        ("gr00t-n1.7 --cameras 2", "512 patches, 147 tokens, 4 steps of 41 rows", [25, 4, 16, 5]),
    ] {
        let folder = Folder::new();
        let run = folder.emulate(&format!("model {source} --no-check --variants {BEST}")).exits(0);
        assert!(run.stdout.contains("leave out") && run.stdout.contains("sdpa"), "{}", run.stdout);
        let row = &folder.rows("results/model.json")[0];
        assert!(row["shape"].as_str().unwrap().contains(shape), "{}", row["shape"]);
        let parts = ["vision", "projector", "llm", "adapter"].into_iter().zip(layers);
        for (part, calls) in parts.chain([("hoisted_kv", 16), ("dit", 4 * 33), ("actions", 9)]) {
            let layers =
                || row["layers"].as_array().unwrap().iter().filter(|own| own["part"] == part);
            assert_eq!(
                layers().map(|layer| number(&layer["calls"])).sum::<f64>(),
                f64::from(calls)
            );
            let us = layers().map(|layer| number(&layer["calls"]) * number(&layer["predicted_us"]));
            assert_near(number(&row["predicted_us_by_part"][part]), us.sum(), 1e-9);
        }
    }
}

#[test]
fn each_part_of_an_n1_7_runs_alone() {
    let (folder, source) = (Folder::new(), format!("model {} --variants {BEST}", checkpoint(N1_7)));
    let first = |name: &str, tensor: Tensor| match name {
        "image_grid_thw" => tensor.sliced(0, 0, 1).ok(),
        "pixel_values" => {
            let grid = read(recorded(N1_7, "inputs"), "image_grid_thw");
            tensor.sliced(0, 0, (grid.data()[1] * grid.data()[2]) as usize).ok()
        }
        _ => None,
    };
    rewritten(&folder, N1_7, first);
    let picture = format!("vision --image '{}' --shortest-edge 16", golden("models/image.png"));
    for part in ["vision --inputs o.safetensors", &picture, "llm --rows 20", "dit"] {
        folder.emulate(&format!("{source} --part {part}")).exits(0);
        let error = number(&folder.rows("results/model.json")[0]["rel_l2"]);
        assert!((1e-3..0.02).contains(&error), "{part}: {error}");
    }

    // Before its first image, a prompt's features are those of the LLM alone.
    let [ids, shown] =
        ["input_ids", "attention_mask"].map(|name| read(recorded(N1_7, "inputs"), name));
    let start = shown.data().iter().position(|&flag| flag == 1.0).unwrap();
    let text = ids.sliced(0, 0, 1).unwrap().sliced(1, start, start + 2).unwrap();
    write_safetensors(&folder.path("t.safetensors"), &[("input_ids".into(), &text)], &[]).unwrap();
    folder
        .emulate(&format!("{source} --part llm --inputs t.safetensors --save-outputs o"))
        .exits(0);
    let features = read(recorded(N1_7, "expected"), "backbone_features").sliced(0, 0, 1).unwrap();
    let ours = read(folder.path("o/reference.safetensors"), "output");
    assert_within_1e_4(&ours, &features.sliced(1, start, start + 2).unwrap());
}

#[test]
fn an_observation_that_does_not_fit_is_refused_with_both_shapes() {
    let narrower = |tensor: Tensor| tensor.sliced(tensor.shape().len() - 1, 1, tensor.cols()).ok();
    for (name, tensor) in
        [(N1_7, "state"), (N1_7, "noise"), (N1_7, "pixel_values"), (N1_7, "attention_mask")]
    {
        let folder = Folder::new();
        rewritten(
            &folder,
            name,
            |own, values| if own == tensor { narrower(values) } else { Some(values) },
        );
        let shapes = [folder.path("o.safetensors"), recorded(name, "inputs").into()];
        let [given, wanted] = shapes.map(|path| format!("{:?}", read(path, tensor).shape()));
        let run = folder.emulate(&format!("model {} --inputs o.safetensors", checkpoint(name)));
        run.refuses(&[tensor, &given, &wanted]);
    }
    let folder = Folder::new();
    rewritten(&folder, N1_6, |own, values| {
        Some(if own == "embodiment_id" { values.map(|_| 99.0) } else { values })
    });
    for (line, cause) in [
        (format!("{} --inputs o.safetensors", checkpoint(N1_6)), "embodiment_id is 99"),
        (format!("{} --inputs '{}'", checkpoint(N1_7), recorded(N1_6, "inputs")), "image_grid_thw"),
        (observed(N1_6) + " --embodiment 3", "embodiment_id is 10"),
        (observed(N1_6) + " --embodiment octopus", "octopus"),
        (observed(N1_6) + " --seeds 0", "--seeds"),
        (observed(N1_6) + " --part llm --seeds 2", "whole GR00T"),
        ("gr00t-n1.6 --no-check --rows 5".into(), "the images alone need 82"),
        (checkpoint(N1_6) + " --cameras 64 --shortest-edge 4000", "the limit is"),
    ] {
        folder.emulate(&format!("model {line}")).refuses(&[cause]);
    }
}

#[test]
fn absurd_sizes_in_a_checkpoints_files_are_refused() {
    let huge = 1_u64 << 50;
    for (file, key, value, cause) in [
        ("config.json", "/output_features/action/shape/0", huge, "`output_features`"),
        ("policy_preprocessor.json", "/steps/2/config/video_horizon", huge, "images; the limit"),
        ("base/config.json", "/max_action_dim", 1 << 22, "`max_action_dim`"),
    ] {
        n1_7_with(file, key, value).emulate("model . --no-check").refuses(&[cause]);
    }
}

#[test]
fn a_plan_measures_the_few_actions_among_much_padding() {
    let folder = n1_7_with("base/config.json", "/max_action_dim", 8 * 20);
    let path = folder.path("model.safetensors");
    let file = TensorFile::open(&path).unwrap();
    let widened = |name: String| {
        let tensor = file.read(&name).unwrap();
        let axis = match &name {
            name if name.ends_with("action_decoder.layer2.W") => 2,
            name if name.ends_with("action_decoder.layer2.b") => 1,
            name if name.ends_with("action_encoder.W1.W") => 1,
            _ => return (name, tensor),
        };
        (name, Tensor::concat(&[&tensor; 8], axis).unwrap())
    };
    let tensors = Vec::from_iter(file.names().into_iter().map(widened));
    let tensors = Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.clone(), tensor)));
    write_safetensors(&path, &tensors, &[]).unwrap();

    let input = "--cameras 1 --image-size 32x32 --seeds 1";
    folder.emulate(&format!("plan . {input} --variants {BEST} --out p.toml")).exits(0);
    let sites = folder.json("p.json")["results"]["plan"]["sensitivity"].take();
    let settings = sites.as_array().unwrap().last().unwrap()["settings"].as_array().unwrap();
    let mut errors = settings.iter().map(|own| number(&own["squared_error"]));
    assert!(errors.all(|error| 0.0 < error && error < 1.0), "{settings:?}");
}

#[test]
fn observations_that_fit_but_would_mislead_are_named() {
    let folder = Folder::new();
    let line = format!("model {} --inputs o.safetensors", checkpoint(N1_7));
    rewritten(&folder, N1_7, |own, values| match own {
        "image_grid_thw" => {
            let reversed = values.data().rchunks(3).flatten().copied().collect();
            Tensor::new(values.shape(), reversed).ok()
        }
        _ => Some(values),
    });
    folder.emulate(&line).refuses(&["[6, 3, 4]", "[4, 3, 6]", "same order"]);

    rewritten(&folder, N1_7, |own, values| {
        Some(if own == "state" { values.map(|value| 90.0 * value) } else { values })
    });
    let flags = format!("--embodiment NEW_EMBODIMENT --seeds 1 --variants {BEST} --out r.json");
    folder.emulate(&format!("{line} {flags}")).exits(0);
    assert!(folder.json("r.json")["notes"].to_string().contains("state has values past"));
}

#[test]
fn a_stopped_run_resumes_with_the_frames_that_it_finished() {
    let folder = Folder::new();
    let line = format!("model {} --seeds 1 --out r.json --variants", observed(N1_6));
    folder.emulate(&format!("{line} {BEST}")).exits(0);
    let (whole, frames) = (folder.rows("r.json"), folder.path("r.json.frames"));
    assert!(!frames.exists());

    // Another sweep cannot resume this report, but learns that only after the reference has run.
    folder.emulate(&format!("{line} bfp8_LoFi_fp32acc --resume")).exits(2);
    let mut kept: Value = serde_json::from_slice(&std::fs::read(&frames).unwrap()).unwrap();
    std::fs::remove_file(folder.path("r.json")).unwrap();
    folder.write("r.json.frames", format!("{kept}\n{{\"pass\":1,\"act"));
    folder.emulate(&format!("{line} {BEST} --resume")).exits(0);
    assert_eq!(folder.rows("r.json"), whole);

    // A kept frame is believed, so a changed one shows that it did not run again.
    std::fs::remove_file(folder.path("r.json")).unwrap();
    kept["actions"].as_array_mut().unwrap().fill(0.into());
    folder.write("r.json.frames", kept.to_string());
    folder.emulate(&format!("{line} {BEST} --resume")).exits(1);
    folder.write("r.json.frames", kept.to_string());
    folder.emulate(&format!("{line} {BEST}")).exits(0);
    folder.write("r.json.frames", "my notes");
    folder.emulate(&format!("{line} {BEST}")).refuses(&["r.json.frames"]);
}

#[test]
fn a_plan_budgets_the_actions_across_all_parts_and_names_the_worst() {
    let (folder, subject) = (Folder::new(), observed(N1_7) + " --seeds 1");
    let line = format!("plan {subject} --budget 0.04 --variants bfp8_LoFi_fp32acc --out plan.toml");
    let stdout = folder.emulate(&line).exits(0).stdout;
    let report = folder.json("plan.json");
    let plan = &report["results"]["plan"];
    let held_out = &plan["held_out"];
    assert!(
        held_out["input"]
            .as_str()
            .unwrap()
            .contains("last 1 of the 2 observations, on other seeds")
    );
    assert!(
        number(&report["rows"][0]["rel_l2"]).max(number(&held_out["trials"][0]["rel_l2"])) <= 0.04
    );
    let sites = plan["sensitivity"].as_array().unwrap();
    for part in [
        "vision",
        "projector.deepstack1",
        "llm",
        "adapter",
        "dit",
        "actions.state",
        "actions.decoder",
    ] {
        let own = sites.iter().find(|site| site["stage"].as_str().unwrap().starts_with(part));
        assert!(number(&own.unwrap()["settings"][0]["squared_error"]) > 0.0, "{part}");
    }
    let estimate = number(&plan["uniform_estimates"][0]["estimated_rel_l2"]);
    let shares = plan["error_by_part"].as_object().unwrap();
    assert_near(shares.values().map(number).sum(), 1.0, 1e-9);
    let worst = shares.iter().max_by(|a, b| number(a.1).total_cmp(&number(b.1))).unwrap().0;
    assert!(stdout.replace("\n ", "").contains(&format!("squared error is {worst}")), "{stdout}");

    folder
        .emulate(&format!(
            "model {subject} --variants bfp8_LoFi_fp32acc --max-rel-l2 1 --min-pcc 0"
        ))
        .exits(0);
    let ratio = estimate / number(&folder.rows("results/model.json")[0]["rel_l2"]);
    assert!((0.25..4.0).contains(&ratio), "{ratio}");
    folder.emulate(&format!("model {subject} --sweep plan.toml")).exits(0);
}
