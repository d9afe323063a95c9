//! The user's tensors are scored whole, paired by name, and read as the values that they stand for.

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{Checkpoint, write_safetensors};
use gr00t_bench::tensor::random::Stream;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;

use crate::common::{Folder, json_lines};

const ONE_SETTING: &str = "--out r.json --families auto --presets hifi2_fp32acc";
const BOTH: &str = "--weights t.st:w --activations t.st:x";

/// Normal values, with each row multiplied by `size(row)`.
fn normal([rows, cols]: [usize; 2], size: impl Fn(usize) -> f32 + Sync) -> Tensor {
    let stream = Stream::new(rows as u64, "test");
    Tensor::from_rows([rows, cols], |index, row| {
        for (col, value) in row.iter_mut().enumerate() {
            *value = size(index) * stream.normal((index * cols + col) as u64);
        }
    })
}

fn save(folder: &Folder, file: &str, tensors: &[(&str, Tensor)]) {
    let named: Vec<_> = tensors.iter().map(|(name, tensor)| (name.to_string(), tensor)).collect();
    write_safetensors(&folder.path(file), &named, &[]).unwrap();
}

fn ok_rows(folder: &Folder) -> Vec<Value> {
    folder.rows("r.json").into_iter().filter(|row| row["status"] == "ok").collect()
}

#[test]
fn padding_does_not_let_bfp4_pass() {
    let folder = Folder::new();
    let x = normal([1024, 32], |row| f32::from(row < 20));
    save(&folder, "t.st", &[("w", normal([512, 32], |_| 1.0)), ("x", x)]);
    for command in ["prefill-matmul", "tune"] {
        folder.emulate(&format!("{command} {ONE_SETTING} {BOTH} --dtypes bfp8,bfp4")).exits(0);
        for row in folder.rows("r.json") {
            assert_eq!(row["tiles_scored"], 32 * 16);
            assert_eq!(row["status"] == "ok", row["w_dtype"] == "bfp8", "{row}");
        }
    }
}

#[test]
fn a_few_large_channels_count_wherever_they_are() {
    let folder = Folder::new();
    // In bfp4 the large channel's neighbours become zero, and nothing else changes.
    let w = Tensor::from_rows([4096, 32], |out, row| row[0] = if out == 4095 { 64.0 } else { 1.0 });
    save(&folder, "t.st", &[("w", w), ("x", Tensor::from_rows([1, 32], |_, row| row.fill(1.0)))]);
    let expected = (15.0_f64 / (4095.0 + 64.0 * 64.0)).sqrt();
    for (command, seed) in [("prefill-matmul", 0), ("prefill-matmul", 1), ("tune", 0), ("tune", 1)]
    {
        let flags = format!("--dtypes bfp4 --max-rel-l2 0.04 --seed {seed}");
        folder.emulate(&format!("{command} {ONE_SETTING} {BOTH} {flags}")).exits(1);
        assert!((folder.rows("r.json")[0]["rel_l2"].as_f64().unwrap() - expected).abs() < 1e-9);
    }
}

#[test]
fn an_all_zero_reference_is_said_to_be_so() {
    let folder = Folder::new();
    save(&folder, "t.st", &[("w", Tensor::zeros([32, 32])), ("x", normal([8, 32], |_| 1.0))]);
    for command in ["prefill-matmul", "tune"] {
        let stderr = folder.emulate(&format!("{command} {ONE_SETTING} {BOTH}")).exits(0).stderr;
        assert_eq!(stderr.matches("weights/w/8x32x32 is all zero").count(), 1, "{stderr}");
        assert_eq!(ok_rows(&folder)[0]["zero_reference"], true);
        assert!(folder.run("export r.json --format ttnn").exits(0).stdout.contains("all zero"));
    }
}

#[test]
fn activations_go_to_the_layer_that_they_name() {
    let folder = Folder::new();
    let weights = ["model.layers.2.mlp.up_proj.weight", "model.layers.11.mlp.up_proj.weight"];
    save(&folder, "w.st", &weights.map(|name| (name, Tensor::zeros([32, 32]))));
    // An activation is told by its number of rows, which is its place in the list, from 1.
    let run = |names: &[&str]| {
        let sized = (1..).zip(names).map(|(rows, &name)| (name, Tensor::zeros([rows, 32])));
        save(&folder, "x.st", &sized.collect::<Vec<_>>());
        let flags = "--weights w.st --activations x.st --dtypes bf16 --list";
        folder.emulate(&format!("prefill-matmul {ONE_SETTING} {flags}"))
    };
    for (names, expected) in [
        (&["layers.11.mlp.input", "layers.1.mlp.input", "layers.2.mlp.input"][..], [3, 1]),
        (&["layer02_down_proj", "layer02_up_proj", "layer11_up_proj", "layer11_down_proj"], [2, 3]),
        (&["0", "1"], [1, 2]),
        (&["x"], [1, 1]),
    ] {
        let rows = json_lines(&run(names).exits(0).stdout);
        assert_eq!([&rows[0]["M"], &rows[1]["M"]], expected, "{names:?}");
    }
    run(&["layers.11.input", "layers.28.input"]).refuses(&["--activations", weights[0]]);
    assert!(run(&["layers.28.input"]).exits(0).stderr.contains("another layer"));

    // Two weights may share one activation, even when there are as many activations as weights.
    let weights = ["mlp.gate_proj.weight", "mlp.up_proj.weight"];
    save(&folder, "w.st", &weights.map(|name| (name, Tensor::zeros([32, 32]))));
    let rows = json_lines(&run(&["attn.input", "mlp.input"]).exits(0).stdout);
    assert_eq!([&rows[0]["M"], &rows[1]["M"]], [2, 2]);
}

fn save_raw(folder: &Folder, tensors: &[(&str, Dtype, &[usize], Vec<u8>)]) {
    let views = tensors.iter().map(|(name, dtype, shape, bytes)| {
        (*name, TensorView::new(*dtype, shape.to_vec(), bytes).unwrap())
    });
    folder.write("q.st", safetensors::serialize(views, None).unwrap());
}

#[test]
fn fp8_weights_are_multiplied_by_their_scales() {
    let folder = Folder::new();
    let floats = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect();
    save_raw(
        &folder,
        &[
            // These are 1, -1, 0.5, 2, and then the largest value and the least.
            ("a.weight", Dtype::F8_E4M3, &[1, 6], vec![0x38, 0xb8, 0x30, 0x40, 0x7e, 0x01]),
            ("a.weight_scale_inv", Dtype::F32, &[1, 1], floats(&[0.5])),
            ("blocks.weight", Dtype::F8_E4M3, &[130, 192], vec![0x38; 130 * 192]),
            ("blocks.weight_scale_inv", Dtype::F32, &[2, 2], floats(&[1.0, 2.0, 3.0, 4.0])),
            ("rows.weight", Dtype::F8_E5M2, &[3, 1], vec![0x3c, 0xc0, 0x3c]),
            ("rows.weight_scale", Dtype::F32, &[3], floats(&[1.0, 2.0, 3.0])),
        ],
    );
    let checkpoint = Checkpoint::open(folder.path("q.st").to_str().unwrap()).unwrap();
    let read = |name| checkpoint.read(name).unwrap();
    assert_eq!(read("a.weight").data(), [0.5, -0.5, 0.25, 1.0, 224.0, 1.0 / 1024.0]);
    assert_eq!(read("rows.weight").data(), [1.0, -4.0, 3.0]);
    let blocks = read("blocks.weight");
    assert_eq!([&blocks.row(127)[127..129], &blocks.row(128)[127..129]], [[1.0, 2.0], [3.0, 4.0]]);

    let line = format!("prefill-matmul {ONE_SETTING} --weights q.st --dtypes bf16 --list");
    let rows = json_lines(&folder.emulate(&line).exits(0).stdout);
    let names: Vec<_> = rows.iter().map(|row| &row["name"]).collect();
    assert_eq!(names, ["a.weight", "blocks.weight", "rows.weight"]);
}

#[test]
fn quantized_integers_are_refused() {
    let folder = Folder::new();
    save_raw(
        &folder,
        &[
            ("gptq.qweight", Dtype::I32, &[4, 32], vec![0x35; 512]),
            ("nf4.weight", Dtype::U8, &[512, 1], vec![0x35; 512]),
            ("nf4.weight.absmax", Dtype::F32, &[16], vec![0; 64]),
            ("plain.weight", Dtype::I8, &[16, 32], vec![3; 512]),
        ],
    );
    let run = |name| folder.emulate(&format!("prefill-matmul --weights q.st:{name} --list"));
    run("gptq.qweight").refuses(&["gptq.qweight", "packed I32"]);
    run("nf4.weight").refuses(&["nf4.weight", "quantized"]);
    run("plain.weight").exits(0);
}

/// The entry's fidelity and error, from a module with one entry.
fn exported(folder: &Folder) -> (String, f64) {
    let module = folder.run("export r.json --format ttnn").exits(0).stdout;
    let after = |start| {
        assert_eq!(module.matches(start).count(), 1, "{module}");
        module.split_once(start).unwrap().1.split_once(',').unwrap().0
    };
    (after("MathFidelity.").into(), after("\"rel_l2\": ").parse().unwrap())
}

#[test]
fn a_shared_entry_passes_for_every_layer_and_shows_the_worst_error() {
    let folder = Folder::new();
    // LoFi drops none of the bits of `easy`.
    let easy = normal([32, 32], |_| 1.0).map(f32::signum);
    let (hard, x) = (normal([32, 32], |_| 1.0), normal([8, 32], |_| 1.0).map(f32::signum));
    save(&folder, "t.st", &[("w.easy", easy), ("w.hard", hard), ("x", x)]);
    let flags = "--weights t.st:w.* --activations t.st:x --dtypes bf16 --fidelities LoFi,HiFi2 \
                 --fp32-acc true --max-rel-l2 0.01 --families auto --out r.json";
    for command in ["tune --top 1", "prefill-matmul"] {
        folder.emulate(&format!("{command} {flags}")).exits(0);
        let hard = ok_rows(&folder).into_iter().find(|row| row["name"] == "w.hard").unwrap();
        assert_eq!(exported(&folder), ("HiFi2".into(), hard["rel_l2"].as_f64().unwrap()));
    }

    let mut report = folder.json("r.json");
    let mut change_easy_rows = |change: &dyn Fn(&mut Value)| {
        let rows = report["rows"].as_array_mut().unwrap().iter_mut();
        rows.filter(|row| row["name"] == "w.easy").for_each(change);
        folder.write("r.json", report.to_string());
    };
    change_easy_rows(&|row| row["bias"] = true.into());
    assert_eq!(exported(&folder).0, "HiFi2");
    change_easy_rows(&|row| {
        if row["fidelity"] == "HiFi2" {
            row["status"] = "inaccurate".into();
        }
    });
    folder.run("export r.json --format ttnn").refuses(&["w.easy", "w.hard", "no case passed"]);
}

#[test]
fn the_export_of_an_unchecked_run_warns() {
    let folder = Folder::new();
    folder.emulate("prefill-matmul --shape 32x32x32 --no-check --out r.json").exits(0);
    let export = folder.run("export r.json --format ttnn").exits(0);
    assert!([export.stdout, export.stderr].iter().all(|text| text.contains("was not checked")));
}

#[test]
fn fp8_checkpoints_that_differ_only_in_their_scales_are_told_apart() {
    let folder = Folder::new();
    let fingerprint = |scale: f32, is_read: bool| {
        let weight = ("a.weight", Dtype::F8_E4M3, &[1, 2][..], vec![0x38, 0x40]);
        save_raw(
            &folder,
            &[weight, ("a.weight_scale", Dtype::F32, &[1], scale.to_le_bytes().into())],
        );
        let checkpoint = Checkpoint::open(folder.path("q.st").to_str().unwrap()).unwrap();
        checkpoint.shape("a.weight").unwrap();
        if is_read {
            checkpoint.read("a.weight").unwrap();
        }
        checkpoint.fingerprint()
    };
    assert_ne!(fingerprint(1.0, false), fingerprint(2.0, false));
    assert_eq!(fingerprint(2.0, true), fingerprint(2.0, false));
}
