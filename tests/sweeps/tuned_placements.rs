//! How `tune` chooses among placements, and between cases that are about as fast.

use serde_json::Value;

use crate::common::Folder;

const ONE_SETTING: &str = "--dtypes bfp8 --presets lofi_fp32acc";

/// Returns the winner, all the rows and the tables.
fn tune(flags: &str) -> (Value, Vec<Value>, String) {
    let folder = Folder::new();
    let tables = folder.emulate(&format!("tune {flags}")).exits(0).stdout;
    let rows = folder.rows("results/tune.json");
    (rows.iter().find(|row| row["winner"] == true).unwrap().clone(), rows, tables)
}

fn total_us(row: &Value) -> f64 {
    row["predicted_us"].as_f64().unwrap() + row["conversion_us"].as_f64().unwrap_or(0.0)
}

#[test]
fn placing_the_weights_is_free() {
    let shape = format!("--shape 32x512x512 {ONE_SETTING}");
    let (in_dram, ..) = tune(&shape);
    let (placed, rows, _) = tune(&format!("{shape} --w-memory dram,l1"));
    assert_eq!(placed["memory"]["w"], "l1");
    assert!(total_us(&placed) < total_us(&in_dram));
    assert!(rows.iter().all(|row| row["conversion_us"].is_null()));
}

#[test]
fn moving_the_activations_is_charged() {
    let sharded = format!(
        "--shape 32x512x512 {ONE_SETTING} --families dram_sharded --w-memory dram_width_sharded \
         --out-memory l1_width_sharded --a-memory"
    );
    let (in_place, ..) = tune(&format!("{sharded} l1_width_sharded"));
    let (moved, _, tables) = tune(&format!("{sharded} dram,l1_width_sharded"));
    assert!(in_place["conversion_us"].is_null());
    assert_eq!(moved["a_moved_from"], "dram");
    assert!(total_us(&moved) > total_us(&in_place));
    let charge = moved["conversion_us"].as_f64().unwrap();
    assert!(tables.contains(&format!("+{charge:.1}")), "{tables}");

    // One pass over these activations costs more than reading them from L1 can save.
    let (left, ..) = tune(&format!("--shape 32x64x32 {ONE_SETTING} --a-memory dram,l1"));
    assert!(left["memory"].is_null() && left["conversion_us"].is_null(), "{left}");
}

#[test]
fn the_more_accurate_wins_within_the_models_error() {
    let (winner, mut rows, tables) = tune("--shape 32x128x64 --fidelities LoFi,HiFi2");
    rows.retain(|row| row["status"] == "ok");
    let fastest = rows.iter().map(total_us).fold(f64::INFINITY, f64::min);
    assert!(fastest < total_us(&winner) && total_us(&winner) <= 1.06 * fastest);
    for row in rows.iter().filter(|row| total_us(row) <= 1.06 * fastest) {
        assert!(row["rel_l2"].as_f64() >= winner["rel_l2"].as_f64(), "{row}");
    }
    let shown = tables.split("Winner for each shape").nth(1).unwrap();
    assert!(shown.contains(&format!("{:.4}", winner["rel_l2"].as_f64().unwrap())), "{tables}");
}

#[test]
fn a_sweep_file_gives_the_placements() {
    let decode = format!("--sweep '{}/sweeps/decode.toml'", env!("CARGO_MANIFEST_DIR"));
    let (_, rows, _) = tune(&format!("{decode} --shape 32x512x512 {ONE_SETTING}"));
    assert!(rows.iter().all(|row| row["memory"]["a"] == "l1_width_sharded"));
    assert!(rows.iter().any(|row| row["family"] == "dram_sharded"));
}
