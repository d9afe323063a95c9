//! Opening, locking, interrupting and closing.

use std::fs;

use gr00t_bench::hardware::DeviceKind;
use gr00t_bench::record::store;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::common::Finished;
use crate::rig::{Background, Rig, SWEEP, wait_until};
use crate::script::{Fault, Script};

crate::trials![
    a_clean_run_uploads_once_closes_and_leaves_only_its_report_and_log,
    the_open_options_reach_the_device,
    another_grid_is_refused_until_it_is_asked_for,
    only_silicon_gives_times_and_the_mock_gives_no_accuracy,
    a_killed_parent_takes_its_hung_worker_along_and_loses_nothing,
    ctrl_c_ends_a_hung_worker_and_keeps_the_results,
    ctrl_c_closes_a_working_device,
    a_signal_that_reaches_the_worker_first_is_not_a_crash,
    the_settings_that_ttnn_reads_are_recorded,
    a_held_lock_names_its_holder,
    a_run_can_wait_for_a_wrapper_scripts_lock,
    doctor_reports_the_grid_and_the_health_and_never_resets,
];

/// A sweep that has finished two cases and is stuck in the third.
fn stuck() -> (Rig, Background) {
    let rig = Rig::new(Script::with(Fault::Hang));
    let run = rig.start("");
    wait_until("the device hangs", || rig.board.count("hang") == 1);
    (rig, run)
}

fn a_clean_run_uploads_once_closes_and_leaves_only_its_report_and_log() {
    let rig = Rig::new(Script::default());
    let run = rig.sweep("").exits(0);
    assert_eq!(rig.statuses(), ["ok"; 4]);
    assert_eq!((rig.board.count("upload [32, 16]"), rig.board.count("upload [16, 64]")), (1, 1));
    assert_eq!(rig.board.events().last().unwrap(), "close");
    assert_eq!(rig.board.count("release"), rig.board.count("capture"));
    assert_eq!(rig.folder.json("out.json")["device"]["ttnn_version"], "9.9.9");

    assert!(!run.stdout.contains("chatter") && !run.stderr.contains("chatter"));
    assert!(run.stderr.contains("device.log"));
    assert_eq!(
        fs::read_to_string(rig.folder.path("device.log")).unwrap().matches("chatter").count(),
        2
    );
    let mut names: Vec<_> = fs::read_dir(rig.folder.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    names.sort();
    assert_eq!(names, ["board", "card.lock", "device.log", "out.json"]);
    rig.assert_nothing_is_left();
}

fn the_open_options_reach_the_device() {
    let opened = |flags: &str| {
        let rig = Rig::new(Script::default());
        rig.sweep(flags).exits(0);
        let options: Value = serde_json::from_str(&rig.board.noted("open")[0]).unwrap();
        let keys = [
            "trace_region_size",
            "l1_small_size",
            "num_command_queues",
            "worker_l1_size",
            "memory",
        ];
        json!(keys.map(|key| &options[key]))
    };
    assert_eq!(opened(""), json!([67108864, 32768, 1, null, "DRAM"]));
    let flags = "--trace-region-size 1MiB --l1-small-size 0 --num-command-queues 2 --worker-l1-size 1344544";
    assert_eq!(opened(&format!("{flags} --memory l1")), json!([1048576, 0, 2, 1344544, "L1"]));

    let rig = Rig::new(Script::default());
    for flag in
        ["--worker-l1-size 0", "--timeout 0", "--timeout nan", "--trace-region-size 99999999999GiB"]
    {
        rig.sweep(flag).refuses(&[flag.split(' ').next().unwrap()]);
    }
}

fn another_grid_is_refused_until_it_is_asked_for() {
    let rig = Rig::new(Script { grid: [13, 10], ..Script::default() });
    let stderr = rig.sweep("").exits(3).stderr;
    assert!(stderr.contains("11x10") && stderr.contains("--grid 13x10"), "{stderr}");
    assert_eq!(rig.board.count("close"), 1);
    let stderr = rig.sweep("--grid 13x10 --dram-grid 7x1").exits(3).stderr;
    assert!(stderr.contains("8x1") && stderr.contains("7x1"), "{stderr}");
    rig.sweep("--grid 13x10").exits(0);
    assert_eq!(
        rig.folder.json("out.json")["device"]["compute_with_storage_grid_size"],
        json!([13, 10])
    );
}

fn only_silicon_gives_times_and_the_mock_gives_no_accuracy() {
    for (kind, replays, is_scored) in
        [(DeviceKind::Simulator, 4, true), (DeviceKind::Mock, 0, false)]
    {
        let rig = Rig::new(Script { kind, ..Script::default() });
        rig.sweep("").exits(0);
        assert_eq!(rig.folder.json("out.json")["device"]["kind"], kind.name());
        assert_eq!((rig.board.count("capture"), rig.board.count("replay")), (replays, replays));
        for row in rig.rows() {
            for key in ["trace_us", "eager_us", "trace_samples", "tflops_trace", "tflops_eager"] {
                assert_eq!(row.get(key), Some(&Value::Null), "{key} on the {kind}");
            }
            assert_eq!(row["pcc"].is_number(), is_scored);
        }
    }
}

fn a_killed_parent_takes_its_hung_worker_along_and_loses_nothing() {
    let (rig, mut run) = stuck();
    assert_eq!(run.end_with(Signal::SIGKILL), None);
    rig.assert_nothing_is_left();
    assert_eq!(store::load(&rig.folder.path("out.json")).unwrap().rows.len(), 2);

    // The lock died with its holder.
    rig.board.program(&Script::default());
    rig.sweep("--resume").exits(0);
    assert_eq!(rig.statuses(), ["ok"; 4]);
}

fn ctrl_c_ends_a_hung_worker_and_keeps_the_results() {
    let (rig, mut run) = stuck();
    assert_eq!(run.end_with(Signal::SIGINT), Some(130));
    assert_eq!(rig.statuses(), ["ok", "ok"]);
    rig.assert_nothing_is_left();
}

fn ctrl_c_closes_a_working_device() {
    let rig = Rig::new(Script::default());
    let mut run = rig.start("--reps 10000");
    wait_until("the operands are up", || rig.board.count("upload [16, 64]") == 1);
    assert_eq!(run.end_with(Signal::SIGINT), Some(130));
    assert_eq!(rig.board.events().last().unwrap(), "close");
    rig.assert_nothing_is_left();
}

fn a_signal_that_reaches_the_worker_first_is_not_a_crash() {
    let (rig, mut run) = stuck();
    let worker = rig.board.noted("process")[0].parse().unwrap();
    kill(Pid::from_raw(worker), Signal::SIGTERM).unwrap();
    wait_until("the worker's end is seen", || {
        fs::read_to_string(rig.folder.path("device.log")).unwrap().contains("died of SIGTERM")
    });
    assert_eq!(run.end_with(Signal::SIGTERM), Some(130));
    assert_eq!(rig.statuses(), ["ok", "ok"]);
    rig.assert_nothing_is_left();
}

fn the_settings_that_ttnn_reads_are_recorded() {
    let rig = Rig::new(Script::default());
    let read = [("TT_METAL_TDP_LIMIT_WATTS", "150"), ("TT_MM_STAGGER_TYPE", "2")];
    Finished::of(rig.command(SWEEP).envs(read).env("TT_CLOUD_TOKEN", "secret")).exits(0);
    let settings = &rig.folder.json("out.json")["device"]["tt_settings"];
    assert!(read.iter().all(|(name, value)| settings[name] == *value), "{settings}");
    assert_eq!(settings.get("TT_CLOUD_TOKEN"), None);
}

fn a_held_lock_names_its_holder() {
    let (first, mut run) = stuck();
    let second = Rig::new(Script::default());
    let refused =
        second.sweep(&format!("--lock-file {}", first.folder.path("card.lock").display()));
    let opened_while_locked = second.board.count("open");
    let unlocked = second.sweep("--no-lock");
    run.end_with(Signal::SIGKILL);

    let stderr = refused.exits(3).stderr;
    assert!(
        stderr.contains(&format!("process {} ", run.0.id())) && stderr.contains("prefill-matmul"),
        "{stderr}"
    );
    assert_eq!(opened_while_locked, 0);
    unlocked.exits(0);
    first.assert_nothing_is_left();
}

fn a_run_can_wait_for_a_wrapper_scripts_lock() {
    let rig = Rig::new(Script::default());
    rig.folder.write("card.lock", "the wrapper's own notes");
    let wrapper = fs::File::open(rig.folder.path("card.lock")).unwrap();
    wrapper.lock().unwrap();
    let mut run = rig.start("--lock-wait 5m");
    wait_until("it waits", || {
        fs::read_to_string(rig.folder.path("stderr")).unwrap().contains("waiting")
    });
    assert_eq!(rig.board.count("open"), 0);
    wrapper.unlock().unwrap();
    assert!(run.0.wait().unwrap().success());
    assert_eq!(
        fs::read_to_string(rig.folder.path("card.lock")).unwrap(),
        "the wrapper's own notes"
    );
}

fn doctor_reports_the_grid_and_the_health_and_never_resets() {
    let rig = Rig::new(Script { grid: [13, 10], ..Script::default() });
    rig.board.wedge();
    // `doctor` asks the interpreter for its version.
    let python = rig.board.0.join("bin/python");
    fs::create_dir(rig.board.0.join("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/echo", &python).unwrap();
    let mut doctor = rig.command(&format!("doctor {}", crate::rig::WORKING_RESET));
    let table = Finished::of(doctor.env("TT_METAL_SIMULATOR", "libttsim.so")).exits(3).stdout;
    for words in ["--grid 13x10", "health probe", "TT_METAL_SIMULATOR"] {
        assert!(table.contains(words), "{words:?} is not in:\n{table}");
    }
    assert_eq!(rig.board.count("reset"), 0);
    rig.assert_nothing_is_left();
}
