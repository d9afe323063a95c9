//! No command destroys a file: inputs, links, streams and other runs' outputs all survive.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::write_safetensors;
use serde_json::Value;

use crate::common::{Finished, Folder};

const MATMUL: &str = "prefill-matmul --backend emulator --families auto --dtypes bf16 --quick";
const TUNE: &str = "tune --backend emulator --families auto --dtypes bf16 --shape 32x32x32";
const ATTENTION: &str = "attention --backend emulator --fidelities HiFi4 --kv-dtypes bf16 \
    --fp32-acc true --q-chunks 32 --k-chunks 32";

fn tiny(flags: &str) -> String {
    format!("{MATMUL} --shape 32x32x32 --shape 32x64x32 {flags}")
}

/// Writes tensors of ones, in which the value at `odd` is 2.
fn write_tensors(folder: &Folder, file: &str, names: &[&str], shape: &[usize], odd: usize) {
    let values = (0..shape.iter().product()).map(|place| if place == odd { 2.0 } else { 1.0 });
    let tensor = Tensor::new(shape.to_vec(), values.collect()).unwrap();
    let named: Vec<_> = names.iter().map(|&name| (name.to_owned(), &tensor)).collect();
    write_safetensors(&folder.path(file), &named, &[]).unwrap();
}

#[track_caller]
fn assert_kept(folder: &Folder, file: &str, line: &str) {
    let before = fs::read(folder.path(file)).unwrap();
    folder.run(line).refuses(&["overwrite"]);
    assert_eq!(fs::read(folder.path(file)).unwrap(), before, "{line}");
}

#[test]
fn an_input_is_not_overwritten_under_any_name() {
    let folder = Folder::new();
    let builtin = |name| fs::read(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    folder.write("s.toml", builtin("sweeps/prefill-matmul.toml"));
    symlink("s.toml", folder.path("soft")).unwrap();
    fs::hard_link(folder.path("s.toml"), folder.path("hard")).unwrap();
    fs::hard_link(folder.path("s.toml"), folder.path("r.json.journal")).unwrap();
    for out in ["s.toml", "./s.toml", "new/../s.toml", "soft", "hard", "r.json"] {
        assert_kept(&folder, "s.toml", &tiny(&format!("--sweep s.toml --out {out}")));
    }
    let log = "--backend device --python /nonexistent --no-lock --device-log s.toml";
    assert_kept(&folder, "s.toml", &format!("prefill-matmul --sweep s.toml {log}"));

    folder.write("mine.toml", builtin("sweeps/dit-block.toml"));
    assert_kept(&folder, "mine.toml", "dit-plan --sweep mine.toml --out mine.json");

    write_tensors(&folder, "model/model.safetensors", &["w"], &[32, 32], 0);
    write_tensors(&folder, "model/unread.safetensors", &["w"], &[32, 32], 0);
    folder.write("model/config.json", "{}");
    for file in ["model/model.safetensors", "model/unread.safetensors", "model/config.json"] {
        assert_kept(&folder, file, &format!("{MATMUL} --weights model --rows 32 --out {file}"));
    }

    let saved = "1x32x32_host_flash.safetensors";
    write_tensors(&folder, saved, &["q", "k", "v"], &[1, 32, 32], 0);
    assert_kept(&folder, saved, &format!("{ATTENTION} --inputs {saved} --save-outputs ."));
}

#[test]
fn a_pattern_after_an_output_flag_does_not_cost_its_first_match() {
    let folder = Folder::new();
    for shard in 1..=2 {
        folder.run(&tiny(&format!("--shard {shard}/2 --out {shard}.json"))).exits(0);
    }
    for command in ["report --html", "merge --out", "export --format csv --out"] {
        assert_kept(&folder, "1.json", &format!("{command} 1.json 2.json"));
    }
    let measured = r#"{"M": 32, "K": 32, "N": 32, "w_dtype": "bf16", "fidelity": "HiFi2", "fp32_acc": true, "config": {"family": "auto"}, "measured_us": 9}"#;
    folder.write("1.jsonl", measured);
    folder.write("2.jsonl", measured);
    assert_kept(&folder, "1.jsonl", "calibrate --out 1.jsonl 2.jsonl");
    for _ in 0..2 {
        folder.run("merge --out all.json 1.json 2.json").exits(0);
        folder.run("report --html all.html all.json").exits(0);
        folder.run("calibrate --out card.toml 1.jsonl").exits(0);
    }
    assert_kept(&folder, "all.json", "merge all.json --out all.json");
    assert_kept(&folder, "card.toml", &tiny("--card card.toml --out card.toml"));
}

#[test]
fn a_link_is_followed_even_to_a_file_that_is_not_there_yet() {
    let folder = Folder::new();
    symlink("nights/1.json", folder.path("latest")).unwrap();
    for _ in 0..2 {
        folder.run(&tiny("--out latest")).exits(0);
        assert!(folder.path("latest").is_symlink());
        assert_eq!(folder.json("nights/1.json")["run"]["complete"], true);
    }
    assert_eq!(folder.path("nights").read_dir().unwrap().count(), 1);
    symlink("loop", folder.path("loop")).unwrap();
    folder.run(&tiny("--out loop")).refuses(&["links form a loop"]);
}

#[test]
fn stdout_gets_one_whole_report_after_what_it_holds() {
    let folder = Folder::new();
    symlink("/proc/self/fd/1", folder.path("link")).unwrap();
    for line in [tiny("--out link"), format!("{TUNE} --out link")] {
        let piped = folder.run(&line).exits(0);
        let report: Value = serde_json::from_str(&piped.stdout).unwrap();
        assert_eq!(report["run"]["complete"], true);
        assert!(piped.stderr.contains("32x32x32"), "the tables go to stderr");

        folder.write("log", "earlier\n");
        let log = File::options().append(true).open(folder.path("log")).unwrap();
        Finished::of(folder.command(&line).stdout(log)).exits(0);
        let log = fs::read_to_string(folder.path("log")).unwrap();
        let added: Value = serde_json::from_str(log.strip_prefix("earlier\n").unwrap()).unwrap();
        assert_eq!(added["rows"], report["rows"]);
    }
    assert!(folder.path("link").is_symlink());
    assert_eq!(folder.path("").read_dir().unwrap().count(), 2);
    folder.run(&tiny("--out link --resume")).refuses(&["cannot resume", "stream"]);
}

#[test]
fn one_changed_weight_stops_resume_and_merge() {
    let folder = Folder::new();
    let run = |flags: &str| folder.run(&format!("{MATMUL} --weights w.st --rows 32,64 {flags}"));
    write_tensors(&folder, "w.st", &["w"], &[128, 128], 4000);
    run("--shard 1/2 --out 1.json").exits(0);
    run("--shard 2/2 --out 2.json").exits(0);
    run("--shard 1/2 --out 1.json --resume").exits(0);
    folder.run("merge 1.json 2.json --out all.json").exits(0);

    write_tensors(&folder, "w.st", &["w"], &[128, 128], 4001);
    run("--shard 1/2 --out 1.json --resume").refuses(&["cannot resume"]);
    run("--shard 2/2 --out 2.json").exits(0);
    folder.run("merge 1.json 2.json --out all.json").refuses(&["sweep"]);
}
