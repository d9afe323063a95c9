//! Faults that have been seen on real cards show up on the emulator, and sampling does not hide them.

use serde_json::Value;

use crate::common::Folder;

/// The rows of a one-family sweep, whether or not any passes the gate.
fn rows(flags: &str) -> Vec<Value> {
    let folder = Folder::new();
    let run = folder.emulate(&format!("prefill-matmul --out r.json --families auto {flags}"));
    assert!(matches!(run.code, Some(0 | 1)), "{}", run.stderr);
    folder.rows("r.json")
}

fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap()
}

#[test]
fn all_ones_sum_to_8192_in_16_bits() {
    let rows = rows("--shape 32x6144x32 --distributions ones --dtypes bf16 --fidelities HiFi2");
    let [narrow, wide] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!(
        (number(narrow, "max_abs"), &narrow["status"]),
        (8192.0 - 6144.0, &"inaccurate".into())
    );
    assert_eq!((number(wide, "max_abs"), &wide["status"]), (0.0, &"ok".into()));
    assert!(narrow["pcc"].is_null());
}

#[test]
fn lofi_shrinks_outputs_at_a_high_pcc() {
    let row =
        &rows("--shape 64x512x64 --dtypes bf16 --presets lofi_fp32acc --max-gain-error 0.01")[0];
    assert!(number(row, "pcc") > 0.9998 && (0.965..0.985).contains(&number(row, "gain")), "{row}");
    assert!(row["error"].as_str().unwrap().starts_with("gain"));
}

#[test]
fn uniform_inputs_lose_pcc_as_k_grows() {
    let rows = rows(
        "--shape 64x128x64 --shape 64x2048x64 --distributions normal,uniform --dtypes bf16 --presets sdpa_hifi4",
    );
    let [_, long_normal, short_uniform, long_uniform] = &rows[..] else { panic!("{rows:?}") };
    assert!(number(long_normal, "pcc") > 0.999);
    assert!(number(long_uniform, "pcc") < number(short_uniform, "pcc").min(0.99));
}

#[test]
fn the_packer_rescues_a_long_k() {
    let rows =
        rows("--shape 32x16384x32 --dtypes bf16 --presets sdpa_hifi2 --packer-l1-acc false,true");
    assert!(number(&rows[1], "rel_l2") < number(&rows[0], "rel_l2") / 2.0, "{rows:?}");
}

#[test]
fn hifi2_gains_nothing_on_bfp4_weights() {
    let rows = rows("--shape 64x1024x64 --dtypes bfp4 --fidelities LoFi,HiFi2 --fp32-acc true");
    assert_eq!((rows.len(), &rows[0]["rel_l2"]), (2, &rows[1]["rel_l2"]));
}

#[test]
fn padding_adds_nothing_to_a_ragged_sum() {
    let row =
        &rows("--shape 5x208x7 --distributions ones --dtypes bfp8 --presets hifi4_fp32acc")[0];
    assert_eq!(number(row, "max_abs"), 0.0);
}

#[test]
fn a_sample_estimates_the_full_check_and_follows_the_seed() {
    let case = |flags: &str| {
        rows(&format!("--shape 320x128x500 --dtypes bfp8 --presets sdpa_hifi2 {flags}")).remove(0)
    };
    let (sample, full) = (case(""), case("--check full"));
    assert_eq!(
        [&sample["tiles_scored"], &full["tiles_scored"], &full["tiles_total"]],
        [64, 160, 160]
    );
    assert!((number(&sample, "rel_l2") / number(&full, "rel_l2") - 1.0).abs() < 0.03);
    assert!(number(&sample, "max_abs") <= number(&full, "max_abs"));
    assert_eq!(case("--seed 0"), sample);
    assert_ne!(case("--seed 1")["rel_l2"], sample["rel_l2"]);
}
