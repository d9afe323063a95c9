//! Sweep files, and settings for single blocks and projections.

use super::*;

#[test]
fn an_override_changes_only_what_it_names() {
    let tiny = Tiny::new();
    tiny.0.write(
        "sweep.toml",
        r#"
        blocks = "0-3"
        gate = { min_pcc = 0.9, max_rel_l2 = 0.5, max_gain_error = 0.5 }
        [[variant]]
        name = "plain"
        [[variant]]
        name = "ff_dtype"
        ff_dtype = "bfp4"
        [[variant]]
        name = "late ff"
        override = [
            { projections = ["ff1", "FF2"], w_dtype = "BFLOAT4_B" },
            { blocks = [0, 1], w_dtype = "bf16" },
        ]
        [[variant]]
        name = "v alone"
        override = [{ blocks = 1, projections = ["v"], fidelity = "lofi" }]
        [[variant]]
        name = "unfused"
        [[variant.override]]
        projections = ["k"]
        config = { family = "mcast2d", grid = [1, 2], in0_block_w = 1, per_core_M = 1, per_core_N = 2, out_subblock = [1, 1] }
        "#,
    );
    let results = tiny.results("--sweep sweep.toml --save-outputs out");
    let same_as = |left: &str, right: &str| {
        let [left, right] =
            [left, right].map(|name| read_tensors(tiny.0.path(format!("out/{name}.safetensors"))));
        [0, 1, 2, 3].map(|block| format!("block{block}.out")).map(|key| left[&key] == right[&key])
    };
    assert_eq!(same_as("late ff", "plain"), [true, true, false, false]);
    assert_eq!(same_as("late ff", "ff_dtype"), [false, false, true, true]);
    assert_eq!(same_as("v alone", "plain"), [true, false, true, true]);
    // Three matmuls in place of the fused one give the same bits, more slowly.
    assert_eq!(same_as("unfused", "plain"), [true; 4]);
    let time =
        |name: &str| number(&results[format!("variant_{name}")]["block1_self"]["predicted_us"]);
    assert!(time("unfused") > time("plain"));
}

#[test]
fn tuned_configs_are_faster_than_ttnns_own_and_are_recorded() {
    let listed = |flags: &str| {
        let finished = Folder::new().run(&format!("dit-block --list --variants {PRECISE} {flags}"));
        common::json_lines(&finished.exits(0).stdout).remove(0)
    };
    let (auto, tuned) = (listed(""), listed("--tuned"));
    assert!(number(&tuned["predicted_us"]) < number(&auto["predicted_us"]));
    assert!(
        tuned["error"].is_null() && tuned["block1_self"]["configs"]["ff2"]["family"].is_string()
    );
    assert!(number(&Tiny::new().precise("--tuned --chain")["rel_l2"]) < 0.03);
}

#[test]
fn an_illegal_or_inaccurate_variant_is_a_finding() {
    let tiny = Tiny::new();
    tiny.0.write(
        "sweep.toml",
        r#"
        [[variant]]
        name = "odd blocks"
        [[variant.override]]
        projections = ["ff2"]
        config = { family = "mcast2d", grid = [1, 2], in0_block_w = 3, per_core_M = 1, per_core_N = 1, out_subblock = [1, 1] }
        [[variant]]
        name = "coarse"
        w_dtype = "bfp4"
        [[variant]]
        name = "../é"
        preset = "hifi4_fp32acc"
        "#,
    );
    let results = tiny.results("--sweep sweep.toml --save-outputs out");
    let status = |name: &str| results[format!("variant_{name}")]["status"].as_str().unwrap();
    assert_eq!(["odd blocks", "coarse", "../é"].map(status), ["illegal", "inaccurate", "ok"]);
    assert!(results["variant_odd blocks"]["error"].as_str().unwrap().starts_with("block0 ff2"));
    assert!(tiny.0.path("out/..%2Fé.safetensors").is_file());
    tiny.run("dit-block --sweep sweep.toml --variants coarse").exits(1);
}

#[test]
fn names_are_forgiving_and_mistakes_are_not() {
    let listed = Folder::new()
        .run("dit-block --list --variants ' BFP8_lofi_fp32acc, bf16_HiFi4_fp32acc,'")
        .exits(0);
    let ids: Vec<Value> =
        common::json_lines(&listed.stdout).iter().map(|row| row["id"].clone()).collect();
    assert_eq!(ids, ["variant_bf16_HiFi4_fp32acc", "variant_bfp8_LoFi_fp32acc"]);

    let tiny = Tiny::new();
    tiny.run("dit-block --variants bf16_HiFi4_fp32acc,bfp8_HiFi9")
        .refuses(&["bfp8_HiFi9", "bfp8_LoFi_nofp32acc"]);
    for (lines, words) in [
        ("fidelty = 'LoFi'", &["line 3", "fidelty", "fidelity"][..]),
        ("w_dtype = 'fp8'", &["line 3", "bfp4"]),
        ("override = [{ projections = ['mlp'] }]", &["line 3", "mlp", "ff1"]),
        ("override = [{ blocks = '2-1' }]", &["line 3", "2-1"]),
        ("override = [{ blocks = '2-7' }]", &["block 7", "0-3"]),
        ("override = [{ blocks = 1, projections = ['head'] }]", &["head"]),
        ("[[variant]]\nname = 'A'", &["two variants"]),
    ] {
        tiny.0.write("sweep.toml", format!("[[variant]]\nname = 'a'\n{lines}"));
        tiny.run("dit-block --sweep sweep.toml").refuses(words);
    }
}

#[test]
fn an_unwritable_output_folder_is_found_before_the_work() {
    let tiny = Tiny::new();
    tiny.0.write("taken", "a file");
    let finished = tiny.run("dit-block --save-outputs taken");
    assert!(!finished.stderr.contains("reference"));
    finished.refuses(&["taken"]);
}

#[test]
fn an_attention_that_would_hang_a_card_is_illegal_before_it_runs() {
    let tiny = Tiny::new();
    tiny.0.write("sweep.toml", "[[variant]]\nname = 'a'\nsdpa_fidelity = 'LoFi'");
    let listed = common::json_lines(&tiny.run("dit-block --sweep sweep.toml --list").stdout);
    let reason = listed[0]["error"].as_str().unwrap();
    assert!(reason.starts_with("block0") && reason.contains("hangs"), "{reason}");
}
