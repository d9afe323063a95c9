//! One table of every flag that names an output, and the rules that hold for them all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::write_safetensors;

use crate::common::{Folder, golden};
use crate::profile::{Line, csv, mcast2d};

const MATMUL: &str = "--shape 32x32x32 --families auto --dtypes bf16";
const ATTENTION: &str = "--shape 1x32x32 --fidelities HiFi4 --kv-dtypes bf16 --fp32-acc true \
    --q-chunks 32 --k-chunks 32";
const MODEL: &str = "GOLDEN/models/llama --rows 8 --variants bf16_HiFi4_fp32acc";
const DIT: &str =
    "--checkpoint GOLDEN/dit/tiny/checkpoint --blocks 0 --variants bf16_HiFi4_fp32acc";
const VECTORS: &str = "GOLDEN/vectors/eltwise_edges.safetensors";

/// Each entry has a command, the rest of a line that it accepts, an output flag with its value, and
/// the files which that writes.
const OUTPUTS: &[(&str, &str, &str, &[&str])] = &[
    ("prefill-matmul", MATMUL, "--out o", &["o"]),
    ("tune", MATMUL, "--out o", &["o"]),
    ("batched-gemm", "-b 2 -s 32,32,32", "--out o", &["o"]),
    ("attention", ATTENTION, "--out o", &["o"]),
    ("attention", ATTENTION, "--save-outputs o", &["o/1x32x32_host_flash.safetensors"]),
    ("op", "add --shape 32x32", "--out o", &["o"]),
    ("model", MODEL, "--out o", &["o"]),
    (
        "model",
        MODEL,
        "--save-outputs o",
        &["o/reference.safetensors", "o/bf16_HiFi4_fp32acc.safetensors"],
    ),
    ("plan", MODEL, "--max-kl 9 --out o.toml", &["o.toml", "o.json"]),
    ("dit-block", DIT, "--out o", &["o"]),
    ("dit-block", DIT, "--save-outputs o", &["o/bf16_HiFi4_fp32acc.safetensors"]),
    ("dit-plan", DIT, "--budget 0.9 --out kl0.01", &["kl0.01", "kl0.01.json"]),
    ("advise", "ops.csv", "--out o", &["o"]),
    ("calibrate", "ops.csv", "--out o", &["o"]),
    ("merge", "tune.json", "--out o", &["o"]),
    ("report", "tune.json", "--html o", &["o"]),
    ("export", "tune.json --format csv", "--out o", &["o"]),
    ("export", "tune.json --format markdown", "--out o", &["o"]),
    ("export", "tune.json --format junit", "--out o", &["o"]),
    ("export", "tune.json --format github-benchmark", "--out o", &["o"]),
    ("export", "tune.json --format tt-perf-report", "--out o", &["o"]),
    ("export", "tune.json --format ttnn", "--out o", &["o"]),
    ("replay", VECTORS, "--out o", &["o"]),
    ("replay", VECTORS, "--record o", &["o"]),
];

/// Every other flag that takes a path. `--lock-file` is opened, and never written.
const NOT_IN_THE_TABLE: &str = "--sweep --card --text --image --inputs --held-out --golden \
    --golden-bf16 --pinned --activations --weights --python --lock-file --device-log";

fn with_inputs() -> Folder {
    let folder = Folder::new();
    std::os::unix::fs::symlink(golden(""), folder.path("GOLDEN")).unwrap();
    folder.write("ops.csv", csv(&[Line::matmul([64; 3], &mcast2d([2, 2], [1, 1]), 9000)]));
    fs::copy(golden("reports/v1/tune.json"), folder.path("tune.json")).unwrap();
    folder
}

/// Returns every file with its contents, and every folder.
fn tree(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            all.extend(tree(&entry.path()));
        }
        all.insert(entry.path(), fs::read(entry.path()).unwrap_or_default());
    }
    all
}

/// The command must refuse, name the file, and leave the folder as it was.
#[track_caller]
fn assert_nothing_changes(folder: &Folder, line: &str, words: &[&str]) {
    let before = tree(&folder.path(""));
    let run = folder.run(line);
    assert!(tree(&folder.path("")) == before, "{line} changed its folder:\n{}", run.stderr);
    run.refuses(words);
}

fn takes(command: &str, flag: &str) -> bool {
    Folder::new().run(&format!("{command} --help")).stdout.contains(&format!("{flag} <"))
}

fn users_files() -> [Vec<u8>; 6] {
    [
        br#"{"schema_version": 1, "rows": [], "mine": true}"#.into(),
        b"# My notes\n[run]\nseed = 3\n".into(),
        csv(&[Line::operation("Softmax", 5000)]).into(),
        b"\"\"\"My port.\"\"\"\n".into(),
        b"<!doctype html><title>Mine</title>".into(),
        fs::read(golden("models/vit/model.safetensors")).unwrap(),
    ]
}

#[test]
fn every_output_replaces_its_own_kind_and_no_other() {
    for &(command, rest, flag, files) in OUTPUTS {
        let backend = if takes(command, "--backend") { "--backend emulator" } else { "" };
        let (folder, line) = (with_inputs(), format!("{command} {rest} {flag} {backend}"));
        for file in files {
            fs::create_dir_all(folder.path(file).parent().unwrap()).unwrap();
            let mut others = Vec::from(users_files());
            // A sweep's report may take the place of any that the user names.
            if !(takes(command, "--shard") && flag == "--out o") {
                others.push(fs::read(folder.path("tune.json")).unwrap());
            }
            for other in others {
                folder.write(file, other);
                assert_nothing_changes(&folder, &line, &["overwrite", file]);
            }
            folder.write(file, "");
        }
        for _ in 0..2 {
            folder.run(&line).exits(0);
            assert!(
                files.iter().all(|file| folder.path(file).metadata().unwrap().len() > 0),
                "{line}"
            );
        }
    }
}

#[test]
fn a_users_file_is_kept_even_if_its_tensor_has_the_name_of_an_output() {
    let (folder, file) = (Folder::new(), "o/1x32x32_host_flash.safetensors");
    fs::create_dir(folder.path("o")).unwrap();
    write_safetensors(&folder.path(file), &[("out".into(), &Tensor::zeros([2]))], &[]).unwrap();
    let line = format!("attention {ATTENTION} --save-outputs o --backend emulator");
    assert_nothing_changes(&folder, &line, &["overwrite", file]);
}

#[test]
fn the_table_has_every_flag_that_takes_a_path() {
    let folder = Folder::new();
    let help = folder.run("--help").exits(0).stdout;
    let listed = help.split("\nOptions:").next().unwrap().lines();
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split_whitespace().next());
    let mut found = BTreeSet::new();
    for command in commands {
        let help = folder.run(&format!("{command} --help")).stdout;
        for words in help.split_whitespace().collect::<Vec<_>>().windows(2) {
            let is_path = ["<FILE", "<DIR", "<PATH", "<OUT", "<REPORT"]
                .iter()
                .any(|name| words[1].starts_with(name));
            if words[0].starts_with("--")
                && is_path
                && !NOT_IN_THE_TABLE.split_whitespace().any(|flag| flag == words[0])
            {
                found.insert((command, words[0].to_owned()));
            }
        }
    }
    let flag = |words: &str| words.rsplit(' ').nth(1).unwrap().to_owned();
    assert!(found.remove(&("run", "--out".into())), "it needs ttnn, so it has a test of its own");
    assert_eq!(found, OUTPUTS.iter().map(|entry| (entry.0, flag(entry.2))).collect());
}

#[test]
fn the_device_log_is_added_to_no_other_kind_of_file() {
    let folder = with_inputs();
    fs::copy(golden("models/vit/model.safetensors"), folder.path("kept")).unwrap();
    let lines =
        OUTPUTS.iter().map(|&(command, rest, ..)| (command, rest)).collect::<BTreeMap<_, _>>();
    let flags = "--python /nonexistent --no-lock --device-log kept";
    for (command, rest) in lines.into_iter().filter(|(command, _)| takes(command, "--backend")) {
        assert_nothing_changes(
            &folder,
            &format!("{command} {rest} --backend device {flags}"),
            &["not a log"],
        );
    }
    assert_nothing_changes(&folder, &format!("doctor {flags}"), &["not a log"]);
}

#[test]
fn a_refused_resume_writes_nothing() {
    for &(command, rest, flag, _) in OUTPUTS.iter().filter(|entry| entry.2.starts_with("--save")) {
        let folder = with_inputs();
        let line = format!("{command} {rest} --backend emulator --out r.json --resume");
        folder.run(&format!("{line} {flag}")).exits(0);
        let other = line.replace("--rows 8", "--rows 9");
        for flag in [flag, "--save-outputs new/folder"] {
            assert_nothing_changes(
                &folder,
                &format!("{other} {flag} --seed 5"),
                &["cannot resume"],
            );
        }
    }
}

#[test]
fn the_run_of_a_program_replaces_only_a_report() {
    let folder = Folder::new();
    for other in users_files() {
        folder.write("o", other);
        assert_nothing_changes(&folder, "run --backend emulator --out o -m port", &["overwrite"]);
    }
}
