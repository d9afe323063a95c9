//! A sweep's default answer: a winner that can be trusted, on one screen.

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::write_safetensors;
use gr00t_bench::tensor::random::Stream;
use serde_json::Value;

use crate::common::Folder;

const ONE_CHUNKING: &str = "--kv-dtypes bf16 --q-chunks 32 --k-chunks 32 --out r.json";

fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap_or_else(|| panic!("no {key} in {row}"))
}

/// Writes 32 queries and `keys` keys in [0, 1), and values that `value` makes from such numbers.
fn with_positive_inputs(keys: usize, value: fn(f32) -> f32) -> Folder {
    let uniform = |name, rows: usize| {
        let values = (0..32 * rows as u64).map(|place| Stream::new(1, name).uniform(place));
        Tensor::new([1, rows, 32], values.collect()).unwrap()
    };
    let [q, k, v] = [uniform("q", 32), uniform("k", keys), uniform("v", keys).map(value)];
    let (folder, tensors) = (Folder::new(), [("q".into(), &q), ("k".into(), &k), ("v".into(), &v)]);
    write_safetensors(&folder.path("qkv.safetensors"), &tensors, &[]).unwrap();
    folder
}

#[test]
fn attention_that_loses_its_scale_does_not_pass() {
    let folder = Folder::new();
    folder.emulate(&format!("attention --shape 2x40x128 {ONE_CHUNKING}")).exits(0);
    let mut shrunken = folder.rows("r.json");
    shrunken.retain(|row| number(row, "gain") < 0.97 && number(row, "cosine") > 0.999);
    assert!(!shrunken.is_empty());
    assert!(shrunken.iter().all(|row| row["error"].as_str().unwrap().contains("gain")));
}

#[test]
fn attention_that_shares_only_an_offset_with_its_reference_does_not_pass() {
    let folder = with_positive_inputs(2048, |value| value);
    let line = format!(
        "attention --inputs qkv.safetensors --fidelities HiFi2 --fp32-acc false {ONE_CHUNKING}"
    );
    assert!(folder.emulate(&line).exits(1).stdout.contains(" pcc "));
    let row = &folder.rows("r.json")[1];
    assert!(number(row, "cosine") > 0.999 && number(row, "pcc") < 0.9, "{row}");
    assert!(row["error"].as_str().unwrap().contains("pcc"), "{row}");
    folder.emulate(&format!("{line} --min-pcc 0 --max-gain-error 1 --max-rel-l2 1")).exits(0);
}

#[test]
fn only_a_constant_reference_excuses_a_missing_pcc() {
    let line = format!(
        "attention --inputs qkv.safetensors --fidelities HiFi4 --fp32-acc true {ONE_CHUNKING}"
    );
    let folder = with_positive_inputs(64, |_| 0.75);
    folder.emulate(&line).exits(0);
    assert!(folder.rows("r.json").iter().all(|row| row["pcc"].is_null()));

    // bf16 rounds every one of these to 1.
    let x = Tensor::from_rows([32, 32], |index, row| row.fill(1.0 + index as f32 * 1e-5));
    write_safetensors(&folder.path("x.safetensors"), &[("x".into(), &x)], &[]).unwrap();
    assert!(folder.emulate("op relu --inputs x.safetensors").exits(1).stdout.contains("pcc 0.0"));
}

#[test]
fn a_config_that_overwrites_its_neighbour_does_not_win() {
    let folder = Folder::new();
    let config = "{ family = 'mcast1d', grid = [2, 1], mcast_in0 = true, in0_block_w = 1, \
                  per_core_M = 2, per_core_N = 1, out_subblock = [1, 1] }";
    folder.write("s.toml", format!("[axes]\nconfig = [{config}]"));
    let stdout = folder.emulate("prefill-matmul --sweep s.toml --shape 32x64x64").exits(1).stdout;
    assert!(stdout.contains("No winner") && stdout.contains("overwrite"), "{stdout}");
}

#[test]
fn an_answer_fits_one_screen_and_verbose_gives_the_rest() {
    for line in [
        "prefill-matmul --groups llm --no-check",
        "batched-gemm --no-check",
        "attention --groups small",
        "op rms_norm --shape 32x64",
    ] {
        let folder = Folder::new();
        let run = folder.emulate(&format!("{line} --out r.json")).exits(0);
        let shown = run.stderr + &run.stdout;
        assert!(shown.lines().count() <= 40 && shown.contains("Winner"), "{shown}");
        assert!(shown.lines().all(|line| line.chars().count() <= 120), "{shown}");
        let whole = folder.run("report r.json --verbose").exits(0).stdout;
        assert!(whole.lines().count() > 50 && !whole.contains("--verbose"), "{whole}");
    }
}

#[test]
fn a_resumed_attention_saves_the_outputs_that_are_missing() {
    let folder = Folder::new();
    let line = format!("attention --shape 1x8x8 --fidelities HiFi4 --fp32-acc true {ONE_CHUNKING}");
    for name in ["first", "second"] {
        folder.emulate(&format!("{line} --resume --save-outputs {name}")).exits(0);
        assert_eq!(folder.path(name).read_dir().unwrap().count(), 2);
    }
}
