//! The device backend through the real FFI, on the official ttnn and its mock p150.

mod common;

use std::collections::HashMap;

use common::{Finished, Folder, golden, json_lines};
use serde_json::{Value, json};

const DEVICE: &str = "--backend device --no-lock --device-log device.log --out r.json";
const SMALL_SWEEP: &str = "prefill-matmul --shape 64x64x64 --dtypes bf16 --fp32-acc false";

fn run(folder: &Folder, line: &str) -> Finished {
    folder.run(&format!("{line} {DEVICE}"))
}

/// Runs with `patch` applied to ttnn inside the worker. `note` adds a line to the device's log.
fn run_patched(folder: &Folder, line: &str, patch: &str) -> Finished {
    let header = "import os, sys\nif sys.argv[0] != '-c':\n    import ttnn\n    note = lambda x: print('NOTE', x)";
    let body: String = patch.lines().map(|line| format!("\n    {line}")).collect();
    folder.write("sitecustomize.py", format!("{header}{body}\n"));
    Finished::of(folder.command(&format!("{line} {DEVICE}")).env("PYTHONPATH", "."))
}

fn notes(folder: &Folder) -> Vec<String> {
    let log = std::fs::read_to_string(folder.path("device.log")).unwrap();
    log.lines().filter_map(|line| line.strip_prefix("NOTE ")).map(String::from).collect()
}

fn statuses(folder: &Folder) -> Vec<Value> {
    folder.rows("r.json").iter().map(|row| row["status"].clone()).collect()
}

#[track_caller]
fn assert_all_ok(folder: &Folder) {
    let rows = folder.rows("r.json");
    assert!(!rows.is_empty());
    for row in rows {
        assert_eq!(row["status"], "ok", "{row}");
    }
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_gives_the_recorded_verdicts_on_the_default_sweep() {
    let key = |row: &Value| {
        json!(
            ["group", "name", "M", "w_dtype", "variant", "fidelity", "fp32_acc"]
                .map(|key| &row[key])
        )
        .to_string()
    };
    let recorded =
        json_lines(&std::fs::read_to_string(golden("matmul/default-sweep.jsonl")).unwrap());
    let verdicts: HashMap<String, &Value> =
        recorded.iter().map(|row| (key(row), &row["error"])).collect();

    let folder = Folder::new();
    run(&folder, "prefill-matmul --llm-s 128,1024 --vit-m 352,1792 --no-validate").exits(0);
    let rows = folder.rows("r.json");
    assert_eq!(rows.len(), 804);
    for row in &rows {
        assert_eq!(&row["error"], verdicts[&key(row)], "{row}");
        assert_eq!(row["status"], if row["error"].is_null() { "ok" } else { "illegal" });
        assert!(["pcc", "trace_us", "eager_us"].iter().all(|key| row[key].is_null()), "{row}");
    }

    let device = &folder.json("r.json")["device"];
    assert_eq!((&device["kind"], &device["ttnn_version"]), (&json!("mock"), &json!("0.81.1")));
    let workers = json!([[0, 9], [0, 0], [0, 7], [0, 3], [6, 9], [6, 1], [6, 6], [6, 4]]);
    assert_eq!(device["dram_workers_NOC_0"], workers);
    assert_eq!(device["dram_workers_NOC_1"].as_array().unwrap().len(), 8);
    assert!(!folder.path("generated").exists());
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_runs_the_dit_blocks() {
    let folder = Folder::new();
    let variants = ["bf16_HiFi2_fp32acc_packer_l1", "bfp8_HiFi2_fp32acc_kv_bfp8"];
    run(&folder, &format!("dit-block --variants {}", variants.join(","))).exits(0);
    for name in variants {
        let result = &folder.json("r.json")["results"][format!("variant_{name}")];
        assert_eq!(result["status"], "ok", "{result}");
        assert_eq!(result["block0_cross"].get("eager_block_us"), Some(&Value::Null), "{result}");
    }

    let tiny = golden("dit/tiny");
    let model = format!("--checkpoint '{tiny}/checkpoint' --golden '{tiny}' --blocks 0-3 --chain");
    run(&folder, &format!("dit-block {model} --variants bfp8_HiFi2_fp32acc_ff_bfp4")).exits(0);
    let result = &folder.json("r.json")["results"]["variant_bfp8_HiFi2_fp32acc_ff_bfp4"];
    assert_eq!(result["status"], "ok", "{result}");
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_runs_the_other_workloads_in_both_memories() {
    let folder = Folder::new();
    for memory in ["DRAM", "L1"] {
        for line in [
            "batched-gemm -b 3 -s 1,64,96 40,64,96",
            "attention --shape 2x50x128",
            "tune --shape 64x128x256 --top 3",
        ] {
            run(&folder, &format!("{line} --memory {memory}")).exits(0);
            let statuses = statuses(&folder);
            assert!(statuses.contains(&json!("ok")), "{line}: {statuses:?}");
            assert_eq!(folder.json("r.json")["device"]["memory"], memory);
        }
    }
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_out_of_memory_is_illegal_and_the_sweep_goes_on() {
    let folder = Folder::new();
    let shapes = "--shape 8192x32x16384 --shape 32x32x32";
    run(
        &folder,
        &format!("prefill-matmul {shapes} --dtypes bf16 --families auto --quick --memory L1 --no-validate"),
    )
    .exits(1);
    assert_eq!(statuses(&folder), ["illegal", "illegal", "ok", "ok"]);
    assert!(folder.rows("r.json")[0]["error"].as_str().unwrap().starts_with("Out of Memory"));
}

/// Without a compute config ttnn silently runs LoFi, and its defaults for the other fields differ.
#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_gets_every_compute_field_and_the_open_options() {
    let patch = "\
def spy(function, say):
    return lambda *args, **keys: (note(say(keys)), function(*args, **keys))[1]
fields = lambda c: (c.math_fidelity.name, c.math_approx_mode, c.fp32_dest_acc_en, c.packer_l1_acc)
compute = lambda keys: fields(keys['compute_kernel_config'])
ttnn.matmul = spy(ttnn.matmul, compute)
ttnn.experimental.minimal_matmul = spy(ttnn.experimental.minimal_matmul, compute)
ttnn.open_device = spy(ttnn.open_device, lambda keys: sorted(keys.items()))
ttnn.close_device = spy(ttnn.close_device, lambda keys: 'closed')";
    let folder = Folder::new();
    let sweep =
        "prefill-matmul --shape 64x64x64 --dtypes bf16 --families auto,mcast2d,mcast1d,minimal";
    let options =
        "--presets hifi4_fp32acc_noapprox --num-command-queues 2 --worker-l1-size 1344544";
    run_patched(&folder, &format!("{sweep} {options}"), patch).exits(0);
    assert_all_ok(&folder);

    let mut expected = vec!["('HiFi4', False, True, True)"; statuses(&folder).len()];
    let opened = "[('device_id', 0), ('l1_small_size', 32768), ('num_command_queues', 2), \
        ('trace_region_size', 67108864), ('worker_l1_size', 1344544)]";
    expected.insert(0, opened);
    expected.push("closed");
    assert_eq!(notes(&folder), expected);
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_faults_are_told_from_refusals_and_survived() {
    let patch = "\
real = ttnn.matmul
def matmul(*args, **keys):
    fidelity = keys['compute_kernel_config'].math_fidelity.name
    if fidelity == 'LoFi': os.kill(os.getpid(), 11)
    if fidelity == 'HiFi2': raise RuntimeError('TT_THROW @ tt_metal/jit_build/build.cpp:1\\ninfo:\\nno compiler\\nbacktrace:\\n x')
    if fidelity == 'HiFi3': raise ValueError('odd')
    return real(*args, **keys)
ttnn.matmul = matmul";
    let folder = Folder::new();
    let sweep = format!("{SMALL_SWEEP} --families auto --fidelities LoFi,HiFi2,HiFi3,HiFi4");
    run_patched(&folder, &sweep, patch).exits(1);
    assert_eq!(statuses(&folder), ["crash", "error", "error", "ok"]);
    let rows = folder.rows("r.json");
    assert!(rows[0]["error"].to_string().contains("SIGSEGV"));
    assert_eq!([&rows[1]["error"], &rows[2]["error"]], ["no compiler", "ValueError: odd"]);
    // There is no card, so nothing is reset unless the user gives a command.
    assert_eq!(folder.json("r.json")["device"]["resets"], 0);
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_is_found_by_doctor_in_the_active_environment() {
    let python = std::path::PathBuf::from(std::env::var_os("GR00T_BENCH_PYTHON").unwrap());
    let folder = Folder::new();
    let mut doctor = folder.command("doctor --no-lock --device-log device.log");
    doctor.env_remove("GR00T_BENCH_PYTHON").env("VIRTUAL_ENV", python.ancestors().nth(2).unwrap());
    let table = Finished::of(&mut doctor).exits(0).stdout;
    for words in ["mock", "0.81.1", "sfpi:7.89.0", "11x10"] {
        assert!(table.contains(words), "{words:?} is not in:\n{table}");
    }
}

/// The folder of the installed ttnn, as a run records it.
fn ttnn_directory(folder: &Folder) -> std::path::PathBuf {
    run(folder, &format!("{SMALL_SWEEP} --families auto --fidelities LoFi")).exits(0);
    assert!(folder.json("r.json")["device"]["ttnn_build_id"].is_string());
    folder.json("r.json")["device"]["ttnn_directory"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_as_a_source_build_has_its_compiler_found_by_doctor() {
    let folder = Folder::new();
    const ROOT: &str = "TT_METAL_RUNTIME_ROOT";
    let installed = std::env::var_os(ROOT).map_or_else(|| ttnn_directory(&folder), Into::into);
    std::fs::create_dir_all(folder.path("tt-metal/ttnn")).unwrap();
    for part in ["runtime", "tt_metal"] {
        std::os::unix::fs::symlink(installed.join(part), folder.path("tt-metal").join(part))
            .unwrap();
    }
    std::fs::create_dir(folder.path("tt-metal/ttnn/ttnn")).unwrap();
    let moved = folder.path("tt-metal/ttnn/ttnn/__init__.py");
    // Only ttnn learns where its files are, so `doctor` must work that out.
    let root = format!("import os\nos.environ['{ROOT}'] = '{}'", installed.display());
    let patch = format!("{root}\nimport ttnn\nttnn.__file__ = '{}'\n", moved.display());
    folder.write("sitecustomize.py", patch);
    let mut doctor = folder.command("doctor --no-lock --device-log device.log");
    let run = Finished::of(
        doctor.env_remove(ROOT).env("PYTHONPATH", ".").env("TT_METAL_HOME", &installed),
    );
    let table = run.exits(0).stdout;
    assert!(table.contains("tt-metal/runtime/sfpi"), "{table}");
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_with_a_damaged_kernel_cache_names_it_and_never_hangs() {
    let folder = Folder::new();
    let line = "prefill-matmul --shape 64x64x64 --dtypes bf16 --fp32-acc false \
        --families auto --fidelities LoFi,HiFi2 --timeout 30";
    let sweep = || {
        Finished::of(folder.command(&format!("{line} {DEVICE}")).env("TT_METAL_CACHE", "kernels"))
    };
    sweep().exits(0);
    let pattern = folder.path("kernels/*/kernels/reader_bmm*/**/*.elf");
    for kernel in glob::glob(pattern.to_str().unwrap()).unwrap() {
        std::fs::write(kernel.unwrap(), "").unwrap();
    }
    sweep().exits(1);
    assert_eq!(statuses(&folder), ["error", "error"]);
    for row in folder.rows("r.json") {
        assert!(row["error"].to_string().contains("remove kernels/tt-metal-cache*"), "{row}");
    }
}

#[test]
fn a_missing_interpreter_makes_the_device_unusable_and_says_how_to_fix_it() {
    let folder = Folder::new();
    let stderr = run(&folder, &format!("{SMALL_SWEEP} --python no/such/python")).exits(3).stderr;
    assert!(stderr.contains("no/such/python") && stderr.contains("--python"), "{stderr}");
    assert!(!folder.path("r.json").exists());

    let table =
        folder.run("doctor --python no/such/python --device-log device.log").exits(3).stdout;
    assert!(table.contains("fix: install Python"), "{table}");
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_runs_whole_models() {
    let folder = Folder::new();
    for family in ["llama", "qwen2", "qwen3", "vit", "siglip_vision"] {
        run(&folder, &format!("model '{}'", golden(&format!("models/{family}")))).exits(0);
        assert_all_ok(&folder);
    }
    for policy in ["gr00t_n16", "gr00t_n17_lerobot"] {
        let [checkpoint, inputs] = ["checkpoint", "inputs.safetensors"]
            .map(|own| golden(&format!("models/{policy}/{own}")));
        run(
            &folder,
            &format!("model '{checkpoint}' --inputs '{inputs}' --variants bfp8_HiFi2_fp32acc"),
        )
        .exits(0);
        assert_all_ok(&folder);
    }
    let smol = json!({
        "model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152,
        "num_attention_heads": 9, "num_key_value_heads": 3,
    });
    folder.write("smol.json", smol.to_string());
    folder.write("vit.json", r#"{"model_type": "vit"}"#);
    for source in [
        "smol.json",
        "smol.json --rows 8192",
        "smol.json --rows 32 --tuned=unmeasured",
        "vit.json",
        "vit.json --tuned",
        "gr00t-n1.7 --tuned",
    ] {
        run(&folder, &format!("model {source} --no-check --variants bfp8_HiFi2_fp32acc")).exits(0);
        assert_all_ok(&folder);
    }
}
