//! `replay`, on the recorded vectors and on files made here.

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{TensorFile, write_safetensors};
use serde_json::{Value, json};

use crate::common::{Finished, Folder, golden};

#[test]
fn every_recorded_vector_is_matched_bit_for_bit() {
    let files: Vec<_> =
        glob::glob(&golden("vectors/*.safetensors")).unwrap().map(Result::unwrap).collect();
    let cases = |path: &std::path::PathBuf| {
        let file = TensorFile::open(path).unwrap();
        let listed: Vec<Value> = serde_json::from_str(file.metadata("cases").unwrap()).unwrap();
        (path.file_stem().unwrap().to_str().unwrap().to_owned(), listed.len())
    };
    let found: Vec<(String, usize)> = files.iter().map(cases).collect();
    // The list is kept apart, so that neither a file nor a case can go missing.
    let listed = std::fs::read_to_string(golden("vectors/counts.txt")).unwrap();
    let counts: String = found.iter().map(|(name, count)| format!("{name} {count}\n")).collect();
    assert!(counts == listed, "golden/vectors/counts.txt does not list these:\n{counts}");
    let total: usize = found.iter().map(|(_, count)| count).sum();
    let run =
        Finished::of(Folder::new().command("replay --backend emulator").args(&files)).exits(0);
    assert!(
        run.stdout
            .ends_with(&format!("{total} identical, 0 different, 0 failed, 0 not compared\n"))
    );
}

fn filled(value: f32) -> Tensor {
    Tensor::new([1, 1, 32, 32], vec![value; 1024]).unwrap()
}

/// A file with the tensor `x`, all twos, and perhaps the expected result of case `a`.
fn write_vectors(folder: &Folder, name: &str, cases: Value, expected: Option<&Tensor>) {
    let twos = filled(2.0);
    let tensors: Vec<_> = [("x".to_string(), &twos)]
        .into_iter()
        .chain(expected.map(|y| ("expected.a".into(), y)))
        .collect();
    let metadata = [("format", "gr00t-bench-vectors/1"), ("cases", &cases.to_string())];
    write_safetensors(&folder.path(name), &tensors, &metadata).unwrap();
}

fn doubling() -> Value {
    json!([{ "id": "a", "op": "add", "inputs": { "a": "x", "b": "x" } }])
}

#[test]
fn one_wrong_value_exits_1_and_is_located() {
    let folder = Folder::new();
    let mut expected = filled(4.0);
    expected.data_mut()[35] = 4.031_25;
    write_vectors(&folder, "v.safetensors", doubling(), Some(&expected));
    let run = folder.emulate("replay v.safetensors").exits(1);
    assert!(run.stdout.contains("1 of 1024 values, first at [1, 3]"), "{}", run.stdout);
}

#[test]
fn results_are_written_by_id_and_by_file_when_ids_clash() {
    let folder = Folder::new();
    write_vectors(&folder, "v.safetensors", doubling(), None);
    write_vectors(&folder, "w.safetensors", doubling(), None);
    let written = || TensorFile::open(&folder.path("out.safetensors")).unwrap();
    folder.emulate("replay v.safetensors --out out.safetensors").exits(0);
    assert_eq!(written().read("output.a").unwrap(), filled(4.0));
    folder.emulate("replay v.safetensors w.safetensors --out out.safetensors").exits(0);
    assert_eq!(written().names(), ["output.v.a", "output.w.a"]);
    folder.emulate("replay v.safetensors --out v.safetensors").refuses(&["overwrite"]);
    std::fs::copy(folder.path("v.safetensors"), folder.path("first")).unwrap();
    folder.emulate("replay --out first v.safetensors").refuses(&["overwrite"]);
}

#[test]
fn a_bad_case_is_refused_by_name() {
    let folder = Folder::new();
    let matmul = json!({
        "id": "a", "op": "matmul", "inputs": { "a": "x", "w": "x" }, "w_dtype": "bfp9", "fidelity": "LoFi",
        "fp32_acc": false, "config": { "family": "auto" },
    });
    for (case, cause) in [
        (json!({ "id": "a", "op": "conv", "inputs": {} }), "conv"),
        (json!({ "id": "a", "op": "add", "inputs": { "a": "x" } }), "`b`"),
        (json!({ "id": "a", "op": "gelu_tanh", "inputs": { "x": "absent" } }), "absent"),
        (matmul, "bf16, bfp8, bfp4"),
    ] {
        write_vectors(&folder, "v.safetensors", json!([case]), None);
        folder.emulate("replay v.safetensors").refuses(&["v.safetensors", "case \"a\"", cause]);
    }
}

#[test]
fn a_recording_is_a_vector_file_that_replays() {
    let folder = Folder::new();
    write_vectors(&folder, "cases.safetensors", doubling(), None);
    folder.emulate("replay cases.safetensors --record new.safetensors").exits(0);
    let recorded = TensorFile::open(&folder.path("new.safetensors")).unwrap();
    assert_eq!(recorded.read("expected.a").unwrap(), filled(4.0));
    assert_eq!(recorded.metadata("grid"), Some("11x10"));
    // Bits from the emulator are no evidence, and the file must not pass for a device's.
    assert!(recorded.metadata("recorded_with").unwrap().ends_with("emulator"));
    assert!(folder.emulate("replay new.safetensors").exits(0).stdout.contains("1 identical"));
    folder.emulate("replay cases.safetensors --record cases.safetensors").refuses(&["overwrite"]);
    folder.emulate("replay cases.safetensors new.safetensors --record x").refuses(&["one file"]);
}

/// In L1, an `auto` matmul adds its bias in a second operation, which changes the bits.
#[test]
fn a_recording_in_l1_replays_in_l1() {
    let folder = Folder::new();
    let biased = golden("vectors/matmul_bias.safetensors");
    folder.emulate(&format!("replay '{biased}' --memory l1 --record l1.safetensors")).exits(1);
    let recorded = folder.emulate("replay l1.safetensors").exits(0).stdout;
    assert!(recorded.ends_with("26 identical, 0 different, 0 failed, 0 not compared\n"));
    folder.emulate("replay l1.safetensors --memory dram").exits(1);
    // Masks stay in DRAM, where ttnn needs them.
    folder
        .emulate(&format!("replay '{}' --memory l1", golden("vectors/sdpa.safetensors")))
        .exits(0);
}
