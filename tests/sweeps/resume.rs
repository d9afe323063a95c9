//! Killed runs, full disks and shards: no finished case is lost or repeated.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use gr00t_bench::record::store;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use serde_json::{Value, json};

use crate::common::{Finished, Folder, json_lines};

const SWEEP: &str =
    "prefill-matmul --backend emulator --groups qwenvit --vit-m 8,9,10,11 --families auto,minimal";
const TINY: &str = "prefill-matmul --backend emulator --shape 32x64x32 --families auto";

const ATTENTION: &str = "attention --backend emulator --shape 1x32x32 --q-chunks 32 --k-chunks 32";
/// A held run has saved this many cases, and perhaps one more.
const SAVED: usize = 5;

/// Starts a run that cannot end, because two of its outputs are named pipes. It returns once the run
/// has written to the first, with the path of the second, which holds the run until it is opened.
fn start_held(folder: &Folder) -> (Child, PathBuf) {
    let cases = json_lines(&folder.run(&format!("{ATTENTION} --list")).exits(0).stdout);
    assert!(cases.len() > SAVED + 2 && cases.iter().all(|case| case["error"].is_null()));
    let [reached, holding] = [SAVED, SAVED + 1].map(|place| {
        let name = cases[place]["id"].as_str().unwrap().replace('/', "_");
        let pipe = folder.path(format!("{name}.safetensors"));
        mkfifo(&pipe, Mode::S_IRWXU).unwrap();
        pipe
    });
    let mut command = folder.command(&format!("{ATTENTION} --out r.json --save-outputs ."));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let reader = std::thread::spawn(move || std::fs::read(reached).unwrap());
    while !reader.is_finished() {
        assert!(child.try_wait().unwrap().is_none(), "the run ended early");
        std::thread::sleep(Duration::from_millis(2));
    }
    (child, holding)
}

#[test]
fn a_second_run_with_the_same_output_is_refused_until_the_first_has_ended() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("r.json", folder.path("link")).unwrap();
    let (mut first, _) = start_held(&folder);
    let seconds = ["r.json", "link"].map(|out| folder.run(&format!("{TINY} --out {out}")));
    first.kill().unwrap();
    first.wait().unwrap();
    seconds.into_iter().for_each(|second| second.refuses(&["another run"]));
    folder.run(&format!("{TINY} --out r.json")).exits(0);
}

#[test]
fn a_killed_run_resumes_to_the_same_rows_without_repeating_any() {
    let folder = Folder::new();
    let (mut child, _) = start_held(&folder);
    child.kill().unwrap();
    child.wait().unwrap();
    let killed = store::load(&folder.path("r.json")).unwrap();
    assert!(!killed.run.complete && (SAVED..=SAVED + 1).contains(&killed.rows.len()));

    // A mark survives only on rows that are not run again.
    let mut marked = json!(killed);
    marked["rows"] = json!(killed.rows);
    marked["rows"].as_array_mut().unwrap().iter_mut().for_each(|row| row["mark"] = true.into());
    folder.write("r.json", marked.to_string());
    let _ = std::fs::remove_file(folder.path("r.json.journal"));
    // The cases that wrote into pipes have no files, and so run again.
    let entries = std::fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| !path.is_file()).for_each(|pipe| std::fs::remove_file(pipe).unwrap());
    folder.run(&format!("{ATTENTION} --out r.json --save-outputs . --resume")).exits(0);
    let mut rows = folder.rows("r.json");
    let marked =
        rows.iter_mut().filter_map(|row| row.as_object_mut().unwrap().remove("mark")).count();
    assert_eq!(marked, SAVED);

    folder.run(&format!("{ATTENTION} --out whole.json --save-outputs whole --resume")).exits(0);
    assert_eq!(rows, folder.rows("whole.json"));
    assert!(!folder.path("r.json.journal").exists());
}

#[test]
fn the_journal_adds_its_whole_lines_to_its_own_run_only() {
    let folder = Folder::new();
    folder.run(&format!("{TINY} --out r.json")).exits(0);
    let (mut report, rows) = (folder.json("r.json"), folder.rows("r.json"));
    report["rows"] = json!([rows[0]]);
    report["run"]["complete"] = false.into();
    folder.write("r.json", report.to_string());
    for (started, recovered) in [(&report["run"]["started"], 2), (&json!("another time"), 1)] {
        let heading = json!({ "sweep": report["run"]["sweep"], "started": started });
        folder.write(
            "r.json.journal",
            format!("{heading}\r\n{}\r\n{}", rows[1], &rows[2].to_string()[..90]),
        );
        assert_eq!(store::load(&folder.path("r.json")).unwrap().rows.len(), recovered);
    }
}

#[test]
fn ctrl_c_keeps_the_results_in_the_report() {
    let folder = Folder::new();
    let (mut child, holding) = start_held(&folder);
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    let _open = std::fs::File::options().read(true).write(true).open(holding).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(folder.rows("r.json").len() > SAVED && !folder.path("r.json.journal").exists());
}

#[test]
fn another_run_is_not_resumed_or_harmed() {
    let folder = Folder::new();
    folder.run(&format!("{TINY} --out r.json")).exits(0);
    let before = folder.json("r.json");
    for (change, cause) in [
        ("--seed 4", "seed"),
        ("--quick", "sweep"),
        ("--min-pcc 0.9", "sweep"),
        ("--grid 13x10", "13x10"),
        ("--dram-grid 7x1", "card description"),
        ("--l1-small-size 0", "--l1-small-size: 32768 there, 0 here"),
        ("--worker-l1-size 1MiB", "--worker-l1-size"),
        ("--trace-region-size 1MiB", "--trace-region-size"),
        ("--num-command-queues 2", "--num-command-queues"),
        ("--iters 3", "--iters"),
        ("--reps 3", "--reps"),
        ("--no-validate", "--no-validate"),
        ("--memory L1", "sweep"),
        ("--check full", "sweep"),
    ] {
        folder
            .run(&format!("{TINY} --out r.json --resume {change}"))
            .refuses(&["cannot resume", cause]);
    }
    folder
        .run("prefill-matmul --backend device --python /nonexistent --no-lock --out r.json")
        .exits(3);
    assert_eq!(folder.json("r.json"), before);

    let mut on_device = before;
    on_device["device"]["kind"] = "silicon".into();
    folder.write("r.json", on_device.to_string());
    folder.run(&format!("{TINY} --out r.json --resume")).refuses(&["backend", "silicon"]);
}

#[test]
fn a_full_disk_is_an_error_that_leaves_earlier_results_readable() {
    let folder = Folder::new();
    let limited = format!("ulimit -f 32; exec \"$0\" {SWEEP} --no-check --out r.json");
    let mut shell = Command::new("sh");
    shell.current_dir(folder.path("")).args(["-c", &limited, env!("CARGO_BIN_EXE_gr00t-bench")]);
    assert!(Finished::of(&mut shell).exits(3).stderr.contains("cannot write r.json"));
    assert!(store::load(&folder.path("r.json")).unwrap().rows.len() > 1);
    folder.run(&format!("{SWEEP} --no-check --out r.json --resume")).exits(0);
    assert_eq!(folder.rows("r.json").len(), 192);
}

#[test]
fn shards_split_the_sweep_evenly_and_keep_shapes_whole() {
    let folder = Folder::new();
    let shard = |index| {
        json_lines(&folder.run(&format!("prefill-matmul --list --shard {index}/3")).exits(0).stdout)
    };
    let shards: Vec<Vec<Value>> = (1..=3).map(shard).collect();
    let distinct = |cases: &[Value], key: &str| {
        cases.iter().map(|case| case[key].to_string()).collect::<HashSet<_>>().len()
    };
    assert_eq!((shards.concat().len(), distinct(&shards.concat(), "id")), (1422, 1422));
    assert_eq!(shards.iter().map(|cases| distinct(cases, "shape")).sum::<usize>(), 40);
    assert!(shards.iter().all(|cases| (420..530).contains(&cases.len())));
    assert_eq!(shard(2), shards[1]);
    folder.run("prefill-matmul --shard 0/3").refuses(&["from 1"]);
}

#[test]
fn one_case_run_alone_gives_the_same_row() {
    let folder = Folder::new();
    folder.run(&format!("{TINY} --out all.json")).exits(0);
    let row = folder.rows("all.json").remove(4);
    folder.run(&format!("{TINY} --out one.json --only {}", row["id"])).exits(0);
    assert_eq!(folder.rows("one.json"), [row]);
    folder.run(&format!("{TINY} --only nothing")).refuses(&["nothing", "--list"]);
}
