//! Placements, output dtypes, activations and batches as axes of `prefill-matmul`.

use serde_json::{Value, json};

use crate::common::{Folder, json_lines};

const ONE_SETTING: &str = "prefill-matmul --dtypes bfp8 --presets hifi2_fp32acc";
const ID: &str = "custom/matmul/64x128x96/bfp8/HiFi2_fp32acc";

fn listed(folder: &Folder, line: &str) -> Vec<Value> {
    json_lines(&folder.emulate(&format!("{line} --list")).exits(0).stdout)
}

/// Runs one small shape with ttnn's own config, and returns the rows and the tables.
fn run(flags: &str) -> (Vec<Value>, String) {
    let folder = Folder::new();
    let line = format!("{ONE_SETTING} --shape 64x128x96 --families auto {flags} --out r.json");
    let tables = folder.emulate(&line).exits(0).stdout;
    (folder.rows("r.json"), tables)
}

fn rel_l2(row: &Value) -> f64 {
    row["rel_l2"].as_f64().unwrap()
}

#[test]
fn a_placement_shows_in_the_id_the_row_and_the_table() {
    let (rows, tables) = run("--a-memory dram,l1 --out-memory DRAM,L1");
    let ids: Vec<_> = rows.iter().map(|row| row["id"].as_str().unwrap()).collect();
    let endings = ["auto", "out-l1/auto", "a-l1/auto", "a-l1/out-l1/auto"];
    assert_eq!(ids, endings.map(|ending| format!("{ID}/{ending}")));
    assert_eq!(rows[0], run("").0[0]);
    assert_eq!(rows[3]["memory"], json!({ "a": "l1", "w": "dram", "out": "l1" }));
    // Each of the two tensors has fewer tiles than there are cores, so it takes one tile of each.
    assert_eq!(rows[3]["l1_tensor_bytes"], 2 * 2048);
    assert_ne!(rows[3]["predicted_us"], rows[0]["predicted_us"]);
    assert!(rows.iter().all(|row| row["status"] == "ok"));
    assert!(tables.contains("a-l1") && tables.contains("+4 KiB"), "{tables}");
}

#[test]
fn memory_l1_places_every_tensor_and_keeps_the_ids() {
    let (rows, _) = run("--memory L1 --w-memory l1,dram");
    assert_eq!(rows[0]["id"], format!("{ID}/auto"));
    assert_eq!(rows[0]["memory"], json!({ "a": "l1", "w": "l1", "out": "l1" }));
    assert_eq!(rows[1]["id"], format!("{ID}/w-dram/auto"));
}

#[test]
fn l1_that_is_taken_can_make_a_case_illegal() {
    let line = format!("{ONE_SETTING} --shape 512x2048x2048 --families mcast2d --l1-taken");
    let legal = |bytes: u32| {
        let rows = listed(&Folder::new(), &format!("{line} {bytes}"));
        assert!(rows.iter().all(|row| row["l1_tensor_bytes"] == bytes));
        rows.iter().filter(|row| row["error"].is_null()).count()
    };
    assert!(legal(1024) > 0);
    assert_eq!(legal(1_450_000), 0);
}

#[test]
fn a_narrower_output_has_the_larger_error() {
    let (rows, _) = run("--out-dtypes bfp8,bf16,fp32");
    assert!(rel_l2(&rows[0]) > rel_l2(&rows[1]) && rel_l2(&rows[1]) > rel_l2(&rows[2]));
    assert_eq!(rows[0]["id"], format!("{ID}/out-bfp8/auto"));
}

#[test]
fn each_activation_and_batch_is_a_shape_with_its_own_reference() {
    let flags = "--fused-activations none,relu,silu --batch 1,3 --math-approx both --check full";
    let (rows, _) = run(flags);
    assert_eq!(rows.len(), 12);
    assert!(rows.iter().all(|row| row["status"] == "ok" && rel_l2(row) < 0.03), "{rows:#?}");
    let last = &rows[11];
    assert_eq!(last["shape"], "custom/matmul/64x128x96/batch3/silu");
    assert_eq!(last["math_approx_mode"], true);
    assert_eq!(last["tiles_scored"], 3 * 2 * 3);
    assert_eq!(run("--batch 3").0[0]["tiles_scored"], 2 * 3);
}

#[test]
fn a_sweep_file_takes_the_names_of_ttnn() {
    let folder = Folder::new();
    folder.write(
        "ttnn.toml",
        r#"
        [axes]
        math_fidelity = "LoFi"
        fp32_dest_acc_en = true
        a_memory = "l1_block_sharded"
        a_shard = { grid = [2, 2], shape = [1, 2] }

        [axes.config]
        family = "MatmulMultiCoreReuseMultiCastProgramConfig"
        compute_with_storage_grid_size = [2, 2]
        in0_block_w = 2
        out_subblock_h = 1
        out_subblock_w = 2
        per_core_M = 1
        per_core_N = 2
        fuse_batch = true
        fused_activation = "gelu"
        "#,
    );
    folder.emulate("prefill-matmul --sweep ttnn.toml --shape 64x128x128 --out r.json").exits(0);
    assert_eq!(
        folder.rows("r.json")[0]["id"],
        "custom/matmul/64x128x128/gelu/bf16/LoFi_fp32acc/a-l1_block_sharded/shard-1x2-on-2x2/\
         mcast2d:2x2:ibw2:core1x2:sub1x2:fused"
    );
}

#[test]
fn auto_stays_within_a_core_grid() {
    let line = format!("{ONE_SETTING} --shape 512x512x512 --families auto --core-grid 4x2");
    let row = &listed(&Folder::new(), &line)[0];
    assert_eq!(row["variant"], "auto:4x2");
    assert_eq!(row["resolved_config"]["grid"], json!([4, 2]));
}

#[test]
fn what_cannot_be_placed_is_named() {
    let folder = Folder::new();
    let line = format!("{ONE_SETTING} --shape 32x256x256 --list");
    folder.emulate(&format!("{line} --families dram_sharded")).refuses(&["l1_width_sharded"]);
    let stderr = folder.emulate(&format!("{line} --families auto,dram_sharded")).exits(0).stderr;
    assert!(stderr.contains("left out dram_sharded"), "{stderr}");
    folder.emulate(&format!("{line} --a-memory dram_width_sharded")).refuses(&["only weights"]);
    folder.emulate(&format!("{line} --fused-activations tanh")).refuses(&["gelu_tanh", "none"]);
}

#[test]
fn the_files_for_l1_and_decoding_have_legal_cases_in_each_family() {
    let folder = Folder::new();
    for (file, families) in
        [("l1-prefill", ["mcast2d", "auto"]), ("decode", ["dram_sharded", "mcast1d"])]
    {
        let path = format!("{}/sweeps/{file}.toml", env!("CARGO_MANIFEST_DIR"));
        let rows =
            listed(&folder, &format!("prefill-matmul --sweep '{path}' --groups llm --quick"));
        for (shape, family) in
            rows.iter().flat_map(|row| families.map(|each| (&row["shape"], each)))
        {
            let is_legal = |row: &Value| {
                row["shape"] == *shape && row["family"] == family && row["error"].is_null()
            };
            assert!(rows.iter().any(is_legal), "{file}: {shape} has no legal {family}");
        }
    }
}
