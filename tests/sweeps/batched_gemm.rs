//! `batched-gemm`.

use crate::common::{Folder, json_lines};

#[test]
fn the_default_sweep_has_every_layout_batch_shape_and_method() {
    let cases = json_lines(&Folder::new().run("batched-gemm --list").exits(0).stdout);
    assert_eq!(cases.len(), 2 * 4 * 12 * 2);
    assert!(
        cases.iter().all(|case| case["error"].is_null() && case["n"] == 1024 && case["k"] == 4096)
    );
}

#[test]
fn integer_products_are_right_in_both_layouts_and_a_layout_change_costs_time() {
    let folder = Folder::new();
    let run = folder.emulate("batched-gemm -d bf16 -b 3 1 -s 5,40,100 33,64,64 -l bmn mbn --check full --markdown --out r.json");
    let (stdout, rows) = (run.exits(0).stdout, folder.rows("r.json"));
    assert_eq!(rows.len(), 16);
    assert!(rows.iter().all(|row| row["err"] == 0.0
        && row["trace_us"].is_null()
        && row["tflops_trace"].is_null()));
    let us = |index: usize| rows[index]["predicted_us"].as_f64().unwrap();
    assert!((0..8).all(|index| rows[index + 8]["layout"] == "mbn" && us(index + 8) > us(index)));
    let per_us = |key: &str| (rows[0][key].as_f64().unwrap() * us(0) * 1e6).round();
    assert_eq!(per_us("predicted_tflops"), 2.0 * 3.0 * 5.0 * 40.0 * 100.0);
    assert_eq!(per_us("predicted_tbs"), 2.0 * 3.0 * (500.0 + 4000.0 + 200.0));
    assert_eq!(stdout.lines().filter(|line| line.starts_with("| ")).count(), 18);
    assert!(stdout.contains("predicted TFLOPS"));
}

#[test]
fn err_counts_what_16_bit_accumulation_loses() {
    let folder = Folder::new();
    folder.emulate("batched-gemm -b 2 -s 32,32,4096 -l bmn --methods batched --fp32-acc false,true --out r.json").exits(0);
    let rows = folder.rows("r.json");
    assert!(rows[0]["err"].as_f64().unwrap() > 0.2 && rows[0]["status"] == "inaccurate");
    assert_eq!(rows[1]["err"], 0.0);
}

#[test]
fn a_case_beyond_the_cards_dram_is_illegal() {
    let folder = Folder::new();
    // 64 x 65536 x 8192 bf16 inputs alone are 64 GiB.
    folder.emulate("batched-gemm -b 64 -s 65536,1024,8192 --check full --out r.json").exits(1);
    let rows = folder.rows("r.json");
    assert!(
        rows.len() == 4
            && rows
                .iter()
                .all(|row| row["status"] == "illegal" && row["error"].to_string().contains("DRAM"))
    );
}

#[test]
fn a_sweep_file_replaces_only_the_axes_that_it_names() {
    let folder = Folder::new();
    folder.write("s.toml", "[axes]\nbatch = 2\nmnk = [[8, 32, 64]]\nlayout = 'MBN'");
    let cases = json_lines(&folder.run("batched-gemm --sweep s.toml --list -b 5").exits(0).stdout);
    let ids: Vec<_> = cases.iter().map(|case| &case["id"]).collect();
    assert_eq!(
        ids,
        [
            "mbn/b5/m8_n32_k64/bf16/HiFi2_fp32acc/batched",
            "mbn/b5/m8_n32_k64/bf16/HiFi2_fp32acc/per_entry"
        ]
    );
    folder.run("batched-gemm -l nbm").refuses(&["bmn, mbn"]);
}

#[test]
fn an_input_that_is_joined_on_the_device_matches_its_reference() {
    let folder = Folder::new();
    let shape = "-b 32 -s 2080,1,1024 -l mbn --methods batched";
    folder.emulate(&format!("batched-gemm {shape} --check full --out r.json")).exits(0);
    let row = &folder.rows("r.json")[0];
    assert_eq!(row["tiles_scored"], 32 * 65);
    assert!(row["rel_l2"].as_f64().unwrap() < 0.005, "{row}");
}
