//! Causal and grouped-query attention, and the approximate modes.

use gr00t_bench::tensor::files::TensorFile;
use serde_json::json;

use crate::common::{Folder, json_lines};
use crate::{Recorded, number};

const ONE: &str = "--fidelities HiFi2 --fp32-acc true --kv-dtypes bf16 --q-chunks 32 --k-chunks 32";

#[test]
fn every_axis_gives_the_simulators_bits_and_the_reference_follows() {
    for case in Recorded::all("sdpa_causal") {
        let flags = case.flags(&[
            ("causal", "is_causal"),
            ("math-approx", "math_approx_mode"),
            ("exp-approx", "exp_approx_mode"),
            ("fidelities", "fidelity"),
            ("fp32-acc", "fp32_acc"),
            ("kv-dtypes", "kv_dtype"),
            ("q-chunks", "q_chunk"),
            ("k-chunks", "k_chunk"),
        ]);
        let folder = case.folder();
        folder.emulate(&format!("attention --inputs in.safetensors --save-outputs o --out r.json --min-cosine 0.99 {flags}")).exits(0);
        let [baseline, row] = &folder.rows("r.json")[..] else { panic!("not two rows") };
        assert!(number(baseline, "max_abs") < 1e-4 && row["kv_heads"] == 2, "{baseline} {row}");
        let name = format!("o/{}.safetensors", row["id"].as_str().unwrap().replace('/', "_"));
        let output = TensorFile::open(&folder.path(name)).unwrap().read("out").unwrap();
        assert!(
            output.data() == case.output.permuted(&[0, 2, 1, 3]).unwrap().data(),
            "{}",
            case.keys
        );
    }
}

#[test]
fn each_problem_has_its_own_baseline_and_plain_ids_stay() {
    let folder = Folder::new();
    let axes =
        "[axes]\ncausal = [false, true]\nkv_heads = [4, 1]\nexp_approx_mode = [false, true]\n";
    folder.write("llm.toml", axes);
    let run =
        folder.emulate(&format!("attention --sweep llm.toml --shape 4x140x24 {ONE} --out r.json"));
    assert!(run.exits(0).stdout.lines().all(|line| line.chars().count() <= 100));
    let rows = folder.rows("r.json");
    let shapes = ["4x140x24", "4x140x24_causal", "4x140x24_kv1", "4x140x24_kv1_causal"];
    let names =
        ["host_flash", "bf16_HiFi2_fp32acc_q32_k32", "bf16_HiFi2_fp32acc_q32_k32_exp_approx"];
    let ids = shapes.map(|shape| names.map(|name| json!(format!("{shape}/{name}")))).concat();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["id"].clone())), ids);
    assert!(rows.iter().all(|row| row["status"] == "ok"));
    // Of 140 x 140 scores, a causal head needs 140 x 141 / 2.
    let flop = |row| number(row, "predicted_tflops") * number(row, "predicted_us");
    assert!((flop(&rows[4]) / flop(&rows[1]) - 141.0 / 280.0).abs() < 0.005);
}

#[test]
fn what_a_shape_cannot_have_is_refused_or_named() {
    let list = |flags: &str| Folder::new().run(&format!("attention --list {ONE} {flags}"));
    list("--shape 6x32x32 --kv-heads 4").refuses(&["6x32x32", "4 K/V heads"]);
    list("--shape 2x32x32x64 --causal").refuses(&["as many keys as queries"]);
    let partly = list("--groups gr00t --causal").exits(0);
    assert!(partly.stderr.contains("32x51x48x116") && json_lines(&partly.stdout).len() == 2);
}

#[test]
fn l1_holds_in_the_plan() {
    let planned = |flags: &str| {
        let line = format!("attention --list {ONE} {flags}");
        json_lines(&Folder::new().run(&line).exits(0).stdout).remove(1)
    };
    let us = |flags| number(&planned(flags), "predicted_us");
    assert!(us("--shape 16x256x64 --memory L1") < us("--shape 16x256x64"));
    // Each of q, k, v and the result takes 64 MiB, and all cores together have 165.
    assert!(planned("--shape 32x8192x128")["error"].is_null());
    assert!(planned("--shape 32x8192x128 --memory L1")["error"].as_str().unwrap().contains("L1"));
}
