//! `gr00t-bench attention`, run as a user would.

mod common;

use common::{Folder, golden, json_lines};
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{TensorFile, write_safetensors};
use gr00t_bench::tensor::random::Stream;
use serde_json::{Value, json};

/// One setting, to keep a run short.
const ONE: &str =
    "--fidelities HiFi2 --fp32-acc false --kv-dtypes bf16 --q-chunks 32 --k-chunks 32";

fn write_inputs(folder: &Folder, [q, k, v]: [&Tensor; 3]) {
    let tensors = [("q".into(), q), ("k".into(), k), ("v".into(), v)];
    write_safetensors(&folder.path("qkv.safetensors"), &tensors, &[]).unwrap();
}

fn normal(name: &str, shape: [usize; 3]) -> Tensor {
    let stream = Stream::new(7, name);
    let count = shape.iter().product::<usize>() as u64;
    Tensor::new(shape, (0..count).map(|index| stream.normal(index)).collect()).unwrap()
}

/// Runs on the folder's inputs, and returns the rows with the output of each.
fn run_on_inputs(folder: &Folder, flags: &str) -> Vec<(Value, Tensor)> {
    let line = format!("attention --inputs qkv.safetensors --save-outputs o --out r.json {flags}");
    folder.emulate(&line).exits(0);
    let with_output = |row: Value| {
        let name = format!("o/{}.safetensors", row["id"].as_str().unwrap().replace('/', "_"));
        (row, TensorFile::open(&folder.path(name)).unwrap().read("out").unwrap())
    };
    folder.rows("r.json").into_iter().map(with_output).collect()
}

fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap_or_else(|| panic!("no {key} in {row}"))
}

#[test]
fn the_default_sweep_has_every_shape_and_a_baseline_for_each() {
    let rows = json_lines(&Folder::new().run("attention --list").exits(0).stdout);
    let baselines = rows.iter().filter(|row| row["baseline"] == true);
    let shapes: Vec<_> = baselines.map(|row| row["shape"].as_str().unwrap()).collect();
    assert_eq!(
        shapes.join(" "),
        "1x8x128 1x32x128 2x40x128 2x50x128 24x64x128 32x51x48 32x51x48x116 24x1536x128 1x4096x384"
    );
    assert!(rows.iter().all(|row| row["error"].is_null()));
}

#[test]
fn each_row_is_scored_repeated_and_given_only_a_predicted_time() {
    let folder = Folder::new();
    let run = folder.emulate(&format!("attention --groups small {ONE}")).exits(0);
    assert!(run.stdout.contains("predicted_us"));
    assert!(run.stdout.lines().all(|line| line.chars().count() <= 100));
    let rows = folder.rows("results/attention.json");
    assert_eq!(rows.len(), 10);
    for row in rows {
        assert_eq!((&row["status"], &row["repeatable"]), (&json!("ok"), &json!(true)), "{row}");
        assert!(number(&row, "cosine") >= 0.999 && row["trace_us"].is_null());
        let is_baseline = row["baseline"] == true;
        assert_eq!(number(&row, "max_abs") < 1e-5, is_baseline, "{row}");
        assert_eq!(row["predicted_us"].is_null(), is_baseline);
    }
}

#[test]
fn the_output_is_the_simulators_in_token_major_order() {
    let vectors = TensorFile::open(golden("vectors/sdpa_sizes.safetensors").as_ref()).unwrap();
    let cases: Value = serde_json::from_str(vectors.metadata("cases").unwrap()).unwrap();
    let read = |role| vectors.read(cases[0]["inputs"][role].as_str().unwrap()).unwrap();
    let folder = Folder::new();
    write_inputs(&folder, [&read("q"), &read("k"), &read("v")]);
    let expected = vectors.read("expected.000").unwrap().permuted(&[0, 2, 1, 3]).unwrap();
    assert_eq!(run_on_inputs(&folder, ONE)[1].1, expected.reshape([8, 256]).unwrap());
}

/// Equal values must come back whatever the weights. Each pad key let in would dilute them.
#[test]
fn pad_keys_get_no_weight() {
    for keys in [1, 16, 40, 65] {
        let folder = Folder::new();
        let (k, v) = (normal("k", [1, keys, 32]), Tensor::zeros([1, keys, 32]).map(|_| 1.0));
        write_inputs(&folder, [&Tensor::zeros([1, 5, 32]), &k, &v]);
        for (row, output) in run_on_inputs(&folder, "--fidelities HiFi4 --q-chunks 32") {
            assert!(output.data().iter().all(|value| (value - 1.0).abs() < 0.025), "{row}");
        }
    }
}

/// The scores differ by 2 at the true scale; the padded head's scale would make that 1.73 or less.
#[test]
fn a_padded_head_keeps_its_own_scale() {
    for head_dim in [8, 48, 72] {
        let folder = Folder::new();
        let q =
            Tensor::from_rows([1, 1, head_dim], |_, row| row[0] = 2.0 * (head_dim as f32).sqrt());
        let first_only = Tensor::from_rows([1, 2, head_dim], |key, row| row.fill(1.0 - key as f32));
        write_inputs(&folder, [&q, &first_only, &first_only]);
        for (row, output) in run_on_inputs(&folder, "--fidelities HiFi4 --fp32-acc true") {
            assert_eq!(output.shape(), [1, head_dim]);
            let expected = 1.0 / (1.0 + (-2f32).exp());
            assert!(output.data().iter().all(|value| (value - expected).abs() < 0.006), "{row}");
        }
    }
}

#[test]
fn a_sample_has_the_bits_of_the_same_part_of_a_full_run() {
    let folder = Folder::new();
    let flags = "--fidelities HiFi2 --fp32-acc false --kv-dtypes bfp8 --q-chunks 96 --k-chunks 256 --min-cosine 0";
    let sample =
        folder.emulate(&format!("attention --shape 8x512x8x384 {flags} --out sample.json"));
    assert!(sample.exits(0).stdout.contains("--check full"));
    folder.emulate(&format!("attention --shape 2x192x8x384 {flags} --out part.json")).exits(0);
    let (sample, part) = (&folder.rows("sample.json")[1], &folder.rows("part.json")[1]);
    assert_eq!(
        ["heads", "checked_heads", "checked_seq"].map(|key| number(sample, key)),
        [8.0, 2.0, 192.0]
    );
    assert_eq!((&sample["cosine"], &sample["max_abs"]), (&part["cosine"], &part["max_abs"]));
}

#[test]
fn a_shape_with_only_its_baseline_inside_the_gate_fails_the_run() {
    let folder = Folder::new();
    let run = folder
        .emulate(&format!("attention --shape 1x40x32 {ONE} --min-cosine 0.9999999 --out r.json"));
    assert!(run.exits(1).stdout.contains("No winner"));
    let rows = folder.rows("r.json");
    assert_eq!((&rows[0]["status"], &rows[1]["status"]), (&json!("ok"), &json!("inaccurate")));
}

/// The byte counts are those in ttnn 0.81.1's own refusals.
#[test]
fn chunks_beyond_l1_are_illegal_with_ttnns_figure() {
    for (flags, bytes) in [
        ("120x32x256 --q-chunks 512 --k-chunks 256 --fp32-acc false --kv-dtypes bfp8", "1938560"),
        ("1x40x384x50 --q-chunks 512 --k-chunks 256 --fp32-acc true --kv-dtypes bfp4", "2811008"),
        ("1x40x320x512 --q-chunks 512 --k-chunks 512 --fp32-acc false --kv-dtypes bfp8", "2528384"),
        ("120x32x320 --q-chunks 256 --k-chunks 256 --fp32-acc true --kv-dtypes bf16", "2040960"),
        ("100x1x128 --fidelities HiFi2", "1750144"),
    ] {
        let listed = Folder::new().run(&format!("attention --list --shape {flags}")).exits(0);
        let row = &json_lines(&listed.stdout)[1];
        assert!(row["error"].as_str().unwrap().contains(bytes), "{row}");
    }
}

#[test]
fn a_setting_on_which_ttnn_hangs_is_illegal() {
    let line = "attention --list --shape 1x64x64 --fidelities LoFi --kv-dtypes bf16 --q-chunks 64 --k-chunks 32";
    let rows = json_lines(&Folder::new().run(line).exits(0).stdout);
    assert!(rows[1]["error"].as_str().unwrap().contains("hangs"));
    assert!(rows[2]["fp32_acc"] == true && rows[2]["error"].is_null());
}

#[test]
fn sizes_beyond_the_limits_are_refused_with_the_limit() {
    for (flags, words) in [
        ("--shape 0x32x64", ["heads", "zero"]),
        ("--shape 1x32x64x0", ["kv_seq", "zero"]),
        ("--shape 1x8193x64", ["seq", "8192"]),
        ("--shape 1x32x392", ["head_dim", "384"]),
        ("--shape 1x32x52", ["head_dim", "multiple of 8"]),
        ("--shape 9999x8192x384", ["values", "limit"]),
        ("--k-chunks 48", ["48", "multiple of 32"]),
        ("--groups lrage", ["lrage", "small, gr00t, large"]),
        ("--min-cosine 2", ["cosine", "at most 1"]),
    ] {
        Folder::new().run(&format!("attention --backend device {flags}")).refuses(&words);
    }
}

#[test]
fn wrong_tensors_are_refused_by_name() {
    let good = normal("good", [2, 8, 16]);
    let flat = good.clone().reshape([16, 16]).unwrap();
    let (narrow, short) = (normal("k", [2, 8, 8]), normal("v", [2, 7, 16]));
    let (odd, poisoned) = (normal("odd", [1, 4, 12]), good.map(|_| f32::NAN));
    for (tensors, words) in [
        ([&flat, &good, &good], ["`q`", "[heads, seq, head_dim]"]),
        ([&good, &narrow, &narrow], ["`k`", "[2, 8, 8]"]),
        ([&good, &good, &short], ["`v`", "[2, 7, 16]"]),
        ([&odd, &odd, &odd], ["qkv.safetensors", "multiple of 8"]),
        ([&good, &poisoned, &good], ["`k`", "qkv.safetensors"]),
    ] {
        let folder = Folder::new();
        write_inputs(&folder, tensors);
        folder.run("attention --backend device --inputs qkv.safetensors").refuses(&words);
    }
}

#[test]
fn flags_override_a_groups_axes_which_override_the_files() {
    let folder = Folder::new();
    let sweep = "[axes]\nfidelity = 'lofi'\nq_chunk = 96\nk_chunk = 96\n\
        [[groups]]\nname = 'mine'\nshapes = [{ heads = 2, seq = 9, head_dim = 8 }]\naxes = { q_chunk = 32, k_chunk = 32 }\n";
    folder.write("s.toml", sweep);
    let listed = folder.run("attention --sweep s.toml --k-chunks 128 --list").exits(0);
    assert_eq!(json_lines(&listed.stdout)[1]["id"], "2x9x8/bf16_LoFi_nofp32acc_q32_k128");

    folder.write("s.toml", sweep.replace("seq = 9", "seq = 9000"));
    folder.run("attention --sweep s.toml").refuses(&["line 7", "8192"]);
    folder.write("s.toml", sweep.replace("fidelity", "fidelty"));
    folder.run("attention --sweep s.toml").refuses(&["line 2", "fidelty", "fidelity"]);
}

#[test]
fn a_run_resumes_only_on_the_same_inputs() {
    let folder = Folder::new();
    let (first, second) = (normal("first", [1, 8, 8]), normal("second", [1, 8, 8]));
    let line = format!("attention --inputs qkv.safetensors {ONE} --resume");
    write_inputs(&folder, [&first, &first, &first]);
    folder.emulate(&line).exits(0);
    folder.emulate(&line).exits(0);
    write_inputs(&folder, [&first, &first, &second]);
    folder.emulate(&line).exits(2);
}

#[test]
fn a_chunk_never_run_on_the_simulator_is_marked() {
    let folder = Folder::new();
    let flags = ONE.replace("--k-chunks 32", "--k-chunks 32,1024");
    let run = folder.emulate(&format!("attention --shape 1x8x32 {flags} --out r.json")).exits(0);
    assert!(run.stdout.contains("Not verified"));
    let rows = folder.rows("r.json");
    assert_eq!((&rows[1]["verified"], &rows[2]["verified"]), (&json!(true), &json!(false)));
}

#[test]
#[ignore = "needs ttnn and its mock device"]
fn ttnn_takes_ragged_sequences_and_padded_heads() {
    let folder = Folder::new();
    let line = format!(
        "attention --backend device --shape 2x50x128 --shape 32x51x48x116 {ONE} --out r.json"
    );
    folder.run(&line).exits(0);
    assert!(folder.rows("r.json").iter().all(|row| row["status"] == "ok"));
}
