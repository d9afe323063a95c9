//! A card that another ttnn job holds, and the variables that stand in for the flags.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::common::Finished;
use crate::rig::{Rig, SWEEP, WORKING_RESET, wait_until};
use crate::script::Script;

crate::trials![
    a_card_that_another_job_holds_is_named_and_not_reset,
    a_run_can_wait_for_another_job,
    variables_choose_the_card_and_the_lock_unless_a_flag_does,
];

/// A card that this process holds, as tt-umd sees it.
fn held() -> Rig {
    let rig = Rig::new(Script::default());
    rig.folder.write("board/holder", std::process::id().to_string());
    rig
}

fn a_card_that_another_job_holds_is_named_and_not_reset() {
    for wait in ["0", "0.5"] {
        let rig = held();
        let stderr = rig.sweep(&format!("{WORKING_RESET} --lock-wait {wait}")).exits(3).stderr;
        let holder = format!("held by process {} ", std::process::id());
        assert!(stderr.contains(&holder) && stderr.contains("--lock-wait"), "{stderr}");
        assert_eq!(stderr.contains("; waiting"), wait != "0");
        assert_eq!(rig.board.count("reset"), 0);
        rig.assert_nothing_is_left();
    }
}

fn a_run_can_wait_for_another_job() {
    let rig = held();
    let mut run = rig.start("--lock-wait 5m");
    wait_until("it waits", || {
        fs::read_to_string(rig.folder.path("stderr")).unwrap().contains("; waiting")
    });
    fs::remove_file(rig.folder.path("board/holder")).unwrap();
    assert!(run.0.wait().unwrap().success());
    assert_eq!(rig.statuses(), ["ok"; 4]);
}

fn variables_choose_the_card_and_the_lock_unless_a_flag_does() {
    let rig = Rig::new(Script::default());
    let wrapper = fs::File::create(rig.folder.path("held.lock")).unwrap();
    wrapper.lock().unwrap();
    let run = |flags: &str, name: &str, value: &str| {
        let line = format!("{SWEEP} --python ./board --device-log log --reset-command= {flags}");
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg0("gr00t-bench").args(line.split_whitespace()).current_dir(rig.folder.path(""));
        command.env("GR00T_BENCH_LOCK_FILE", "held.lock").env_remove("GR00T_BENCH_NO_LOCK");
        Finished::of(command.env(format!("GR00T_BENCH_{name}"), value))
    };
    let stderr = run("", "LOCK_WAIT", "0.2").exits(3).stderr;
    assert!(stderr.contains("held.lock") && stderr.contains("; waiting"), "{stderr}");
    run("", "NO_LOCK", "1").exits(0);
    run("", "NO_LOCK", "0").exits(3);
    assert!(run("", "NO_LOCK", "maybe").exits(3).stderr.contains("GR00T_BENCH_NO_LOCK"));
    run("--lock-file held.lock", "NO_LOCK", "1").exits(3);
    for (flags, value, id) in [("", "2", 2), ("--device-id 1", "2", 1), ("", "", 0)] {
        run(&format!("--no-lock {flags}"), "DEVICE_ID", value).exits(0);
        assert_eq!(rig.folder.json("out.json")["device"]["device_id"], id);
    }
}
