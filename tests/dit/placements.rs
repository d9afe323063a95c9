//! Variants that place their operands, and the module that they export.

use super::*;

const SWEEP: &str = r#"
    blocks = "0-1"
    [[variant]]
    name = "plain"
    [[variant]]
    name = "in_l1"
    a_memory = "l1"
    out_memory = "l1"
    tuned = true
    [[variant]]
    name = "coarse_ff"
    tuned = true
    [[variant.override]]
    projections = ["ff1"]
    a_memory = "l1_width_sharded"
    out_memory = "l1_width_sharded"
    out_dtype = "bfp8"
    fused_activation = "gelu_tanh"
"#;

#[test]
fn a_variant_places_its_operands_and_the_export_follows() {
    let tiny = Tiny::new();
    tiny.0.write("sweep.toml", SWEEP);
    let results = tiny.results("--sweep sweep.toml");
    let block = |name: &str| &results[format!("variant_{name}")]["block1_self"];
    let error = |name| number(&block(name)["ff_out_vs_fp32_golden"]["rel_l2"]);
    assert!(error("in_l1") < 1.5 * error("plain"));
    assert!(error("coarse_ff") > error("plain") && error("coarse_ff") < 0.05);

    tiny.results("--sweep sweep.toml --variants coarse_ff");
    let module = tiny.0.run("export report.json --format ttnn").exits(0).stdout;
    let entry = |name| module.split("\"names\": ").find(|entry| entry.contains(name)).unwrap();
    for part in ["WIDTH_SHARDED", "GELU_TANH", "\"dtype\": ttnn.bfloat8_b"] {
        assert!(
            entry("block0.ff1").contains(part) && !entry("block0.out").contains(part),
            "{part}"
        );
    }
}

#[test]
fn memory_l1_saves_time_where_the_weights_fit() {
    let line =
        format!("dit-block --variants {PRECISE},bfp8_HiFi2_fp32acc --grid 7x7 --list --memory");
    let [dram, l1] = ["DRAM", "L1"].map(|memory| {
        common::json_lines(&Folder::new().emulate(&format!("{line} {memory}")).exits(0).stdout)
    });
    assert!(dram[0]["error"].is_null() && l1[0]["error"].as_str().unwrap().contains("L1"));
    assert!(number(&l1[1]["predicted_us"]) < number(&dram[1]["predicted_us"]));
}
