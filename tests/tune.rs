//! `tune`, its search and its export.

mod common;

use common::{Folder, json_lines};
use gr00t_bench::hardware::{
    Card, ComputeConfig, DType, Fidelity, Matmul, MatmulConfig, MatmulFamily, Mcast, Minimal,
};
use gr00t_bench::ops::matmul::{assess, candidates, fastest_at_each_depth, fastest_config};
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::write_safetensors;
use serde_json::{Value, json};

fn us(row: &Value) -> f64 {
    row["predicted_us"].as_f64().unwrap()
}

fn winners(folder: &Folder) -> Vec<Value> {
    folder.rows("results/tune.json").into_iter().filter(|row| row["winner"] == true).collect()
}

fn fastest_ok<'a>(rows: impl IntoIterator<Item = &'a Value>) -> f64 {
    rows.into_iter().filter(|row| row["status"] == "ok").map(us).fold(f64::INFINITY, f64::min)
}

fn pairs([height, width]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> + Clone {
    (1..=height).flat_map(move |h| (1..=width).map(move |w| [h, w]))
}

/// Every config whose blocks divide, made without the search's shortcuts.
fn every_config(case: &Matmul) -> Vec<MatmulConfig> {
    let [mt, kt, nt] = case.tiles();
    let parts = |whole: [usize; 2]| {
        pairs(whole).filter(move |part| [0, 1].iter().all(|&i| whole[i].is_multiple_of(part[i])))
    };
    let mut all = Vec::new();
    for (size, depth) in pairs([mt, nt]).flat_map(|size| (1..=kt).map(move |depth| (size, depth))) {
        for block in parts(size) {
            all.extend(pairs(case.device_grid).map(|grid| {
                let ([m_block, n_block], grid) = (size, Some(grid));
                MatmulConfig::Minimal(Minimal {
                    m_block,
                    k_block: depth,
                    n_block,
                    subblock: block,
                    grid,
                })
            }));
            for (out_subblock, flag) in parts(block).flat_map(|sub| [(sub, false), (sub, true)]) {
                let blocks = Mcast {
                    grid: case.device_grid,
                    in0_block_w: depth,
                    per_core_m: size[0],
                    per_core_n: size[1],
                    out_subblock,
                    out_block: Some(block),
                };
                all.push(MatmulConfig::mcast2d(blocks, flag));
                all.push(MatmulConfig::mcast1d(blocks, flag));
            }
        }
    }
    all
}

#[test]
fn the_search_finds_what_brute_force_does() {
    let card = Card::default();
    for (dims, fidelity, fp32_acc) in [
        ([224, 192, 288], Fidelity::HiFi4, true),
        ([32, 256, 640], Fidelity::LoFi, false),
        ([550, 160, 64], Fidelity::HiFi2, false),
    ] {
        let plain = Matmul::new(dims, DType::Bfp8, ComputeConfig::new(fidelity, fp32_acc));
        let case = Matmul { device_grid: [4, 3], ..plain };
        let time = |config| {
            let assessment = assess(&Matmul { config, ..case }, &card);
            assessment.predicted_us.filter(|_| assessment.error.is_none())
        };
        let best = every_config(&case).into_iter().filter_map(time).fold(f64::INFINITY, f64::min);
        let found = time(fastest_config(&case, &card)).unwrap();
        assert!(found <= best * 1.001, "{dims:?}: {found} against {best}");
    }
}

#[test]
fn generated_configs_are_legal_and_never_taller_than_the_output() {
    let card = Card::default();
    for (index, dims) in
        [[128, 64, 2048], [1, 1, 1], [33, 70, 4304], [7000, 96, 40], [1792, 64, 12288]]
            .iter()
            .enumerate()
    {
        let compute = ComputeConfig::new(Fidelity::HiFi2, index % 2 == 0);
        let device_grid = [[11, 10], [13, 10], [2, 1]][index % 3];
        let case = Matmul { bias: true, device_grid, ..Matmul::new(*dims, DType::Bf16, compute) };
        let mut configs = fastest_at_each_depth(MatmulFamily::ALL, &case, &card);
        configs.extend(
            candidates(MatmulFamily::Mcast1d, &case).iter().map(|candidate| candidate.config),
        );
        assert!(configs.len() >= 3);
        for config in configs {
            let assessment = assess(&Matmul { config, ..case }, &card);
            assert_eq!(
                (assessment.error, assessment.warning),
                (None, None),
                "{dims:?}: {config:?}"
            );
        }
    }
}

#[test]
fn the_winner_keeps_up_with_a_sweep_of_every_setting_within_the_same_budget() {
    let folder = Folder::new();
    let axes = "--dtypes bf16,bfp8,bfp4 --fidelities LoFi,HiFi2,HiFi3,HiFi4 --fp32-acc true,false \
                --packer-l1-acc true,false";
    for budget in
        ["", "--max-rel-l2 0.004", "--max-gain-error 0.01", "--min-pcc 0.9 --max-rel-l2 0.3"]
    {
        let shape = format!("--shape 32x512x64 {budget}");
        let table = folder.emulate(&format!("tune {shape}")).exits(0).stdout;
        folder.emulate(&format!("prefill-matmul {shape} {axes} --out all.json")).exits(0);
        let (all, winner) = (folder.rows("all.json"), &winners(&folder)[0]);
        assert_eq!(winner["status"], "ok");
        for (key, rivals) in [
            ("speedup_over_auto", fastest_ok(all.iter().filter(|row| row["family"] == "auto"))),
            ("speedup_over_original", fastest_ok(&all)),
        ] {
            let speedup = winner[key].as_f64().unwrap();
            assert!(
                speedup >= 1.0 / 1.06 && (speedup - rivals / us(winner)).abs() < 1e-6,
                "{budget}: {key}"
            );
        }
        let over_auto = winner["speedup_over_auto"].as_f64().unwrap();
        assert!(table.contains(&format!("{over_auto:.2}x")), "{table}");
        assert!(winner["trace_us"].is_null() && table.contains("nothing was measured on a card"));
        assert!(table.lines().all(|line| line.chars().count() <= 100), "{table}");
    }
}

#[test]
fn the_frontier_trades_time_for_error() {
    let folder = Folder::new();
    folder.emulate("tune --shape 32x1024x32").exits(0);
    let report = folder.json("results/tune.json");
    let points = report["results"]["custom/matmul/32x1024x32"]["frontier"].as_array().unwrap();
    for pair in points.windows(2) {
        assert!(
            us(&pair[0]) <= us(&pair[1]) && pair[0]["rel_l2"].as_f64() > pair[1]["rel_l2"].as_f64()
        );
    }
    let (first, last) = (&points[0], &points[points.len() - 1]);
    assert_eq!((&first["w_dtype"], &first["within_budget"]), (&json!("bfp4"), &json!(false)));
    assert_eq!((&last["w_dtype"], &last["fp32_acc"]), (&json!("bf16"), &json!(true)));
}

#[test]
fn bfp4_never_pays_for_phases_that_add_nothing() {
    let folder = Folder::new();
    let loose = "tune --shape 64x256x64 --dtypes bfp4 --min-pcc 0.9 --max-rel-l2 0.3 --top 50";
    folder.emulate(loose).exits(0);
    assert_eq!(winners(&folder)[0]["fidelity"], "LoFi");
    let rows = folder.rows("results/tune.json");
    assert!(rows.iter().all(|row| row["fidelity"] == "LoFi" || row["fidelity"] == "HiFi3"));
    folder.emulate(&format!("{loose} --fidelities HiFi2")).exits(0);
    assert_eq!(winners(&folder)[0]["fidelity"], "HiFi2");
}

#[test]
fn an_impossible_budget_says_what_the_closest_case_reached() {
    let folder = Folder::new();
    let table = folder.emulate("tune --shape 64x256x64 --max-rel-l2 1e-6").exits(1).stdout;
    let rows = folder.rows("results/tune.json");
    let least = rows.iter().map(|row| row["rel_l2"].as_f64().unwrap()).fold(1.0, f64::min);
    assert!(rows.iter().all(|row| row["status"] == "inaccurate"));
    assert!(table.contains("closest") && table.contains(&format!("{least:.5} and")), "{table}");
    folder.run("export results/tune.json --format ttnn").refuses(&["no winner"]);
}

#[test]
fn a_card_gets_only_the_leaders_and_their_two_rivals() {
    let listed = Folder::new().run("tune --shape 64x512x96 --top 3 --backend device --list");
    let rows = json_lines(&listed.exits(0).stdout);
    let count = |role: &str| rows.iter().filter(|row| row["role"] == role).count();
    assert_eq!(["search", "auto", "original"].map(count), [3, 1, 1]);
    assert!(rows.iter().all(|row| row["emulated_rel_l2"].as_f64().unwrap() < 0.05));
}

#[test]
fn a_family_that_is_left_out_cannot_win() {
    let folder = Folder::new();
    folder
        .emulate("tune --shape 320x256x352 --families mcast1d --presets lofi_fp32acc --check full")
        .exits(0);
    let winner = &winners(&folder)[0];
    assert_eq!((&winner["family"], &winner["tiles_scored"]), (&json!("mcast1d"), &json!(110)));
}

fn projections(config: Value) -> Vec<String> {
    let folder = Folder::new();
    folder.write("config.json", config.to_string());
    let path = folder.path("config.json");
    let found = gr00t_bench::tune::model::counted_problems(path.to_str().unwrap(), &[7]).unwrap();
    let layers = found.iter().filter(|(problem, _)| problem.name != "lm_head");
    layers.map(|(problem, _)| problem.key()).collect()
}

#[test]
fn projections_follow_each_style_of_config() {
    let qwen3 = json!({"model_type": "qwen3", "hidden_size": 1024, "head_dim": 128, "hidden_act": "silu",
        "num_attention_heads": 16, "num_key_value_heads": 8, "intermediate_size": 3072});
    let gated =
        ["qkv/7x1024x4096", "o_proj/7x2048x1024", "gate_up/7x1024x6144", "down/7x3072x1024"];
    assert_eq!(projections(qwen3.clone()), gated.map(|shape| format!("model/{shape}")));

    let bert = json!({"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072,
        "hidden_act": "gelu"});
    let gpt2 =
        json!({"n_embd": 768, "n_head": 12, "n_inner": null, "activation_function": "gelu_new"});
    let plain = ["qkv/7x768x2304", "out/7x768x768", "fc1/7x768x3072", "fc2/7x3072x768"];
    for config in [bert.clone(), gpt2] {
        assert_eq!(projections(config), plain.map(|shape| format!("model/{shape}/bias")));
    }

    let towers = [
        gated.map(|shape| format!("text/{shape}")),
        plain.map(|shape| format!("vision/{shape}/bias")),
    ];
    assert_eq!(projections(json!({"text_config": qwen3, "vision_config": bert})), towers.concat());
}

#[test]
fn a_model_is_read_from_its_file_or_folder() {
    let folder = Folder::new();
    folder.write("config.json", r#"{"n_embd": 64, "n_head": 2}"#);
    for source in ["config.json", "."] {
        folder
            .emulate(&format!("tune --model {source} --rows 8,40 --presets hifi2_fp32acc"))
            .exits(0);
        assert_eq!(winners(&folder).len(), 8);
    }
    folder.emulate("tune --model config.json").refuses(&["--rows"]);
    for (config, cause) in [
        (r#"{"vocab_size": 9}"#, "hidden_size"),
        (r#"{"n_embd": -4, "n_head": 2}"#, "`n_embd` is -4"),
    ] {
        folder.write("config.json", config);
        folder.emulate("tune --model config.json --rows 8").refuses(&["config.json", cause]);
    }
}

#[test]
fn an_unknown_type_is_said_to_be_guessed_and_pythons_floats_are_read() {
    let folder = Folder::new();
    for (model_type, is_guessed) in [("gpt2", false), ("novel", true)] {
        let sizes = r#""n_embd": 32, "n_head": 2, "n_layer": 3, "vocab_size": 64"#;
        let config = format!(r#"{{"model_type": "{model_type}", {sizes}, "x": [Infinity, NaN]}}"#);
        folder.write("config.json", config);
        let run =
            folder.emulate("tune --model config.json --rows 8 --presets hifi2_fp32acc").exits(0);
        assert_eq!(run.stderr.contains("guessed"), is_guessed);
        assert!(run.stdout.contains("count 3"), "{}", run.stdout);
        assert_eq!(winners(&folder)[0]["count"], 3);
    }
}

#[test]
fn a_checkpoint_gives_its_own_shapes_and_a_damaged_one_yields_to_its_config() {
    let folder = Folder::new();
    let (table, weight) = (Tensor::zeros([96, 32]), Tensor::zeros([64, 32]));
    let tensors =
        [("wte.weight", &table), ("h.0.mix.weight", &weight), ("h.1.mix.weight", &weight)];
    let tensors = tensors.map(|(name, tensor)| (name.to_owned(), tensor));
    write_safetensors(&folder.path("model.safetensors"), &tensors, &[]).unwrap();
    folder.write(
        "config.json",
        r#"{"architectures": ["NovelForCausalLM"], "dim": 32, "n_heads": 1}"#,
    );
    for source in [".", "model.safetensors"] {
        let run =
            folder.emulate(&format!("tune --model {source} --rows 8 --presets hifi2_fp32acc"));
        assert!(!run.exits(0).stderr.contains("guessed"));
        let found: Vec<_> =
            winners(&folder).iter().map(|row| json!([row["shape"], row["count"]])).collect();
        assert_eq!(found, [json!(["model/lm_head/8x32x96", 1]), json!(["model/mix/8x32x64", 2])]);
    }
    folder.write("model.safetensors", "version https://git-lfs.github.com/spec/v1");
    let stderr = folder.emulate("tune --model . --rows 8 --presets hifi2_fp32acc").exits(0).stderr;
    assert!(["from config.json", "Git LFS", "guessed"].iter().all(|words| stderr.contains(words)));
}

#[test]
fn real_weights_decide_the_dtype() {
    // Signs are exact in bfp4; a hundredfold spread within 16 neighbours is not.
    let weights = |spread: f32| {
        Tensor::from_rows([64, 512], |row, values| {
            for (col, value) in values.iter_mut().enumerate() {
                let sign = if (row * 31 + col * col / 7) % 2 == 0 { 1.0 } else { -1.0 };
                *value = sign * (1.0 + spread * ((row * 7 + col * 13) % 100) as f32);
            }
        })
    };
    let folder = Folder::new();
    let layers = [("signs".into(), &weights(0.0)), ("spread".into(), &weights(1.0))];
    write_safetensors(&folder.path("w.safetensors"), &layers, &[]).unwrap();
    folder.emulate("tune --weights 'w.safetensors:s*' --rows 32").exits(0);
    let dtypes: Vec<Value> = winners(&folder).iter().map(|row| row["w_dtype"].clone()).collect();
    assert_eq!(dtypes, ["bfp4", "bfp8"]);
}

#[test]
fn the_export_is_keyed_by_shape_dtypes_and_grid_and_keeps_names_as_text() {
    let folder = Folder::new();
    let sweep = r#"
        [[groups]]
        name = "größe\"]\nimport os"
        shapes = [{ name = "a", M = 32, K = 64, N = 96 }, { name = "b", M = 32, K = 64, N = 96 }]"#;
    folder.write("sweep.toml", sweep);
    folder.emulate("tune --sweep sweep.toml --grid 13x10 --dtypes bfp8").exits(0);
    let module = folder.run("export results/tune.json --format ttnn").exits(0).stdout;
    assert_eq!(
        module.matches("(32, 64, 96, ttnn.bfloat16, ttnn.bfloat8_b, (13, 10)): {").count(),
        1
    );
    assert!(
        module.contains(r#"["größe\"]\nimport os/a/32x64x96", "größe\"]\nimport os/b/32x64x96"]"#)
    );
    for part in
        ["predicted by a model", "math_fidelity=", "math_approx_mode=False", "fp32_dest_acc_en="]
    {
        assert!(module.contains(part), "{part} is not in:\n{module}");
    }
}
