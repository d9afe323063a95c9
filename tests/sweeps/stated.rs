//! What a flag or a sweep file states is honoured, refused, or named on stderr.

use std::process::Command;

use crate::common::{Finished, Folder, json_lines};

const TINY: &str = "--shape 32x32x32 --dtypes bfp8 --presets lofi_fp32acc --families auto";

#[test]
fn the_emulator_refuses_tensors_that_l1_cannot_hold() {
    for line in [
        "prefill-matmul --shape 32x16384x16384 --families auto",
        "batched-gemm -b 16 -s 32,4096,4096 -l bmn",
        "attention --shape 64x8192x128 --fidelities LoFi --q-chunks 32 --k-chunks 64",
    ] {
        let errors = |memory: &str| {
            let run = Folder::new().emulate(&format!("{line} --list --memory {memory}")).exits(0);
            assert!(!run.stderr.contains("warning"), "{}", run.stderr);
            let mut rows = json_lines(&run.stdout);
            rows.retain(|row| row["baseline"] != true);
            rows.iter().map(|row| row["error"].as_str().map(String::from)).collect::<Vec<_>>()
        };
        assert!(errors("DRAM").contains(&None), "{line}");
        let names_l1 =
            |error: &Option<String>| error.as_ref().is_some_and(|why| why.contains("L1"));
        assert!(errors("L1").iter().all(names_l1), "{line}");
    }
}

#[test]
fn seven_banks_are_slower_and_another_chip_is_named() {
    let list = |flags: &str| {
        let shape = "--shape 32x8192x8192 --dtypes bf16 --presets lofi_fp32acc --families auto";
        let run = Folder::new().emulate(&format!("prefill-matmul {shape} --list {flags}")).exits(0);
        let us = json_lines(&run.stdout)[0]["predicted_us"].as_f64().unwrap();
        (us, run.stderr.contains("not modelled"))
    };
    let [p150, p100, wormhole] = ["", "--dram-grid 7x1", "--dram-grid 12x1 --grid 8x8"].map(list);
    assert_eq!([p150.1, p100.1, wormhole.1], [false, false, true]);
    assert!(p100.0 > 1.02 * p150.0, "{p100:?} against {p150:?}");
}

#[test]
fn what_has_no_effect_is_named() {
    let folder = Folder::new();
    let config = "{ family = 'auto', core_grid = [4, 4], fused_activation = 'relu' }";
    folder.write("own.toml", format!("[axes]\nconfig = [{config}]"));
    folder.write("axes.toml", "[axes]\nfidelity = 'LoFi'");
    folder.write("m.toml", "[[groups]]\nname = 'g'\nshapes = { name = 's', M = 8, K = 8, N = 8 }");
    for (line, named) in [
        ("prefill-matmul --list --groups siglip --llm-s 64".into(), "--llm-s"),
        ("prefill-matmul --sweep m.toml --rows 64".into(), "--rows"),
        (format!("prefill-matmul {TINY} --no-check --min-pcc 0.9"), "--min-pcc"),
        (format!("prefill-matmul {TINY} --aiclk-mhz 800"), "--aiclk-mhz"),
        (format!("prefill-matmul {TINY} --worker-l1-size 1MiB"), "--worker-l1-size"),
        (format!("prefill-matmul {TINY} --device-id 1"), "--device-id"),
        (format!("prefill-matmul {TINY} --reps 9"), "--reps"),
        (format!("prefill-matmul {TINY} --list --out r.json"), "--out"),
        (format!("tune {TINY} --sweep axes.toml"), "[axes]"),
        (format!("tune {TINY} --no-validate"), "--no-validate"),
        ("prefill-matmul --list --sweep own.toml --core-grid 2x2".into(), "core_grid"),
        (
            "prefill-matmul --list --sweep own.toml --fused-activations silu".into(),
            "fused_activation",
        ),
        ("batched-gemm -b 1 -s 8,8,8 --no-check --max-err 0.1".into(), "--max-err"),
    ] {
        let stderr = folder.emulate(&line).exits(0).stderr;
        let warnings: Vec<_> = stderr.lines().filter(|line| line.starts_with("warning")).collect();
        assert!(warnings.len() == 1 && warnings[0].contains(named), "{line}: {stderr}");
    }
}

#[test]
fn what_cannot_be_followed_is_refused() {
    let folder = Folder::new();
    for command in
        ["prefill-matmul --shape 8x8x8", "prefill-matmul --groups llm", "tune --model m --rows 8"]
    {
        for flag in ["--activations x.pt", "--weights-layout out-in"] {
            folder.emulate(&format!("{command} {flag}")).refuses(&["needs --weights"]);
        }
    }
    for flags in
        ["prefill-matmul --dtypes", "tune --a-dtypes", "batched-gemm -d", "attention --kv-dtypes"]
    {
        folder.emulate(&format!("{flags} fp32")).refuses(&["fp32", "not modelled"]);
    }
}

#[test]
fn a_stated_memory_overrides_the_files_placements() {
    let folder = Folder::new();
    folder.write("l1.toml", "[axes]\na_memory = 'l1'");
    let id = |flags| {
        let run = folder.emulate(&format!("prefill-matmul {TINY} --sweep l1.toml --list {flags}"));
        json_lines(&run.exits(0).stdout)[0]["id"].to_string()
    };
    assert!(id("").contains("a-l1") && !id("--memory DRAM").contains("a-l1"));
}

#[test]
fn a_switch_takes_both() {
    let list = |line: &str| Folder::new().emulate(&format!("{line} --list")).exits(0).stdout;
    for line in [
        format!("prefill-matmul {TINY} --fp32-acc"),
        format!("prefill-matmul {TINY} --packer-l1-acc"),
        "attention --shape 1x32x32 --fp32-acc".into(),
    ] {
        assert_eq!(list(&format!("{line} Both")), list(&format!("{line} false,true")));
    }
}

#[test]
fn no_check_is_not_taken_for_no_lock() {
    let stderr = Folder::new().run("dit-block --no-check").exits(2).stderr;
    assert!(stderr.contains("always check accuracy") && !stderr.contains("--no-lock"), "{stderr}");
}

#[test]
fn what_the_memory_cannot_hold_is_refused_at_once() {
    let folder = Folder::new();
    let rows: Vec<_> = (1..=20_000).map(|rows| rows.to_string()).collect();
    let shapes = "shapes = { name = 's', K = 8, N = 8 }";
    folder.write(
        "many.toml",
        format!("[[groups]]\nname = 'g'\nrows = [{}]\n{shapes}", rows.join(",")),
    );
    let limited = |line: &str| {
        let script = format!("ulimit -v 2000000; exec \"$0\" {line} --backend emulator");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_gr00t-bench")]);
        Finished::of(shell.current_dir(folder.path("")).env("RAYON_NUM_THREADS", "2"))
    };
    for line in [
        "prefill-matmul --shape 32x262144x2048",
        "tune --shape 32x262144x2048",
        "prefill-matmul --shape 32768x32x32768 --check full",
        "prefill-matmul --sweep many.toml --fidelities LoFi,HiFi2 --fp32-acc both --dtypes bf16,bfp8",
        "batched-gemm -b 16 -s 8192,1024,4096 --check full",
        "attention --shape 32x8192x384 --check full",
        "op relu --shape 8192x8192",
    ] {
        limited(line).refuses(&["needs about", "GB", "ulimit -v"]);
    }
    limited(&format!("prefill-matmul {TINY}")).exits(0);
    limited("prefill-matmul --shape 32x262144x2048 --list").exits(0);
}
