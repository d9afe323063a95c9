//! One case goes wrong. It gets the blame, and no other result is lost.

use gr00t_bench::hardware::DeviceKind;
use serde_json::json;

use crate::rig::{Rig, VICTIM_ROW, WORKING_RESET};
use crate::script::{Fault, Script};

crate::trials![
    a_hang_is_cut_short_and_the_sweep_goes_on_after_a_reset,
    a_segmentation_fault_marks_its_case,
    an_exit_in_mid_case_is_a_crash_with_the_last_output,
    a_refusal_is_a_finding_and_needs_no_reset,
    an_exception_leads_to_a_reset_only_if_the_probe_fails,
    one_wrong_element_is_found_and_placed,
    a_row_that_was_never_written_does_not_pass_on_stale_contents,
    output_that_goes_wrong_only_under_timing_is_inaccurate,
    a_full_trace_region_keeps_the_eager_time_and_names_the_flag,
    a_crash_or_hang_in_the_trace_marks_its_case_and_keeps_the_eager_time,
    a_reset_that_fails_or_does_not_help_ends_the_run_with_its_report_whole,
    a_reset_that_works_the_second_time_is_enough,
    a_card_that_an_earlier_run_wedged_is_reset_before_the_first_case,
    a_card_that_the_last_case_wedged_is_not_left_so,
    a_reset_command_that_fails_after_mending_the_card_is_enough,
    a_fault_of_the_setup_gets_its_remedy_and_no_reset,
    a_rebuild_of_ttnn_ends_the_run_at_the_next_worker,
];

/// Runs the sweep, and checks that only the victim has another status than `ok`.
fn survive(script: Script, flags: &str, status: &str, exit_code: i32) -> Rig {
    let rig = Rig::new(script);
    rig.sweep(&format!("{WORKING_RESET} {flags}")).exits(exit_code);
    assert_eq!(rig.statuses(), ["ok", "ok", status, "ok"]);
    assert!(rig.rows()[3]["trace_us"].is_number());
    rig.assert_nothing_is_left();
    rig
}

fn a_hang_is_cut_short_and_the_sweep_goes_on_after_a_reset() {
    let rig = survive(Script::wedging(Fault::Hang), "--timeout 3", "hang", 1);
    rig.assert_victim_error_has("no answer for 3 s while running matmul");
    assert_eq!(rig.board.count("reset"), 1);
    assert_eq!(rig.folder.json("out.json")["device"]["resets"], 1);
    // Once for each worker.
    assert_eq!(rig.board.count("upload [16, 64]"), 2);
}

fn a_segmentation_fault_marks_its_case() {
    let rig = survive(Script::wedging(Fault::Segfault), "", "crash", 1);
    rig.assert_victim_error_has("SIGSEGV");
    rig.assert_victim_error_has("device.log");
}

fn an_exit_in_mid_case_is_a_crash_with_the_last_output() {
    let rig = survive(Script::with(Fault::Exit), "", "crash", 1);
    rig.assert_victim_error_has("exited with code 0");
    rig.assert_victim_error_has("fatal: undefined instruction");
}

fn a_refusal_is_a_finding_and_needs_no_reset() {
    let rig = survive(Script::with(Fault::Refusal), "", "illegal", 0);
    assert_eq!(rig.rows()[VICTIM_ROW]["error"], "buffers grow beyond L1");
    assert_eq!((rig.board.count("open"), rig.board.count("reset")), (1, 0));
}

fn an_exception_leads_to_a_reset_only_if_the_probe_fails() {
    assert_eq!(survive(Script::with(Fault::Exception), "", "error", 1).board.count("reset"), 0);
    assert_eq!(survive(Script::wedging(Fault::Exception), "", "error", 1).board.count("reset"), 1);
}

fn one_wrong_element_is_found_and_placed() {
    let rig = survive(Script::with(Fault::OneWrongElement), "", "inaccurate", 0);
    // Element 100, in rows of 64.
    assert_eq!(rig.rows()[VICTIM_ROW]["worst_at"], json!([1, 36]));
}

fn a_row_that_was_never_written_does_not_pass_on_stale_contents() {
    for fault in [Fault::SkippedRow, Fault::SkippedRowWhenReplayed] {
        let row = &survive(Script::with(fault), "", "inaccurate", 0).rows()[VICTIM_ROW];
        assert_eq!((&row["non_finite"], &row["worst_at"]), (&json!(64), &json!([31, 0])));
    }
}

fn output_that_goes_wrong_only_under_timing_is_inaccurate() {
    survive(Script::with(Fault::WrongWhenReplayed), "", "inaccurate", 0)
        .assert_victim_error_has("after timing");
}

fn a_full_trace_region_keeps_the_eager_time_and_names_the_flag() {
    let rig = survive(Script::with(Fault::TraceRegionFull), "", "ok", 0);
    let row = &rig.rows()[VICTIM_ROW];
    assert!(row["eager_us"].is_number() && row["trace_us"].is_null());
    rig.assert_victim_error_has("--trace-region-size");
    // ttnn would refuse every later trace in the same process.
    assert_eq!((rig.board.count("open"), rig.board.count("reset")), (2, 0));
    assert_eq!(rig.board.count("release"), rig.board.count("capture"));
}

fn a_crash_or_hang_in_the_trace_marks_its_case_and_keeps_the_eager_time() {
    let undisturbed = survive(Script::default(), "", "ok", 0).rows();
    for (fault, status, stage) in [
        (Fault::SegfaultWhenCaptured, "crash", "while capturing a trace"),
        (Fault::HangWhenReplayed, "hang", "while replaying a trace"),
    ] {
        let rig = survive(Script::with(fault), "--timeout 3", status, 1);
        rig.assert_victim_error_has(stage);
        let row = &rig.rows()[VICTIM_ROW];
        assert!(row["eager_us"].is_number() && row["trace_us"].is_null(), "{row}");
        assert_eq!(row["eager_samples"], undisturbed[VICTIM_ROW]["eager_samples"]);
        assert_eq!(rig.board.count("reset"), 1);
    }
}

fn a_reset_that_fails_or_does_not_help_ends_the_run_with_its_report_whole() {
    for (ending, cause) in [("echo no such card; false", "no such card"), ("true", "health probe")]
    {
        let rig = Rig::new(Script::wedging(Fault::Segfault));
        let stderr = rig
            .sweep(&format!("--reset-command 'echo reset >>board/events; {ending}'"))
            .exits(3)
            .stderr;
        assert!(stderr.contains("did not recover") && stderr.contains(cause), "{stderr}");
        assert_eq!(rig.board.count("reset"), 3);
        assert_eq!(rig.statuses(), ["ok", "ok", "crash"]);
        assert_eq!(rig.folder.json("out.json")["run"]["complete"], false);
        rig.assert_nothing_is_left();
    }
}

fn a_reset_that_works_the_second_time_is_enough() {
    let rig = Rig::new(Script::wedging(Fault::Segfault));
    rig.sweep("--reset-command 'test -e tried && rm board/wedged; touch tried'").exits(1);
    assert_eq!(rig.statuses(), ["ok", "ok", "crash", "ok"]);
    assert_eq!(rig.folder.json("out.json")["device"]["resets"], 2);
}

fn a_card_that_an_earlier_run_wedged_is_reset_before_the_first_case() {
    let rig = Rig::new(Script::default());
    rig.board.wedge();
    assert!(rig.sweep("").exits(3).stderr.contains("health probe"));
    rig.sweep(WORKING_RESET).exits(0);
    assert_eq!(rig.statuses(), ["ok"; 4]);
}

fn a_card_that_the_last_case_wedged_is_not_left_so() {
    let rig = Rig::new(Script { kind: DeviceKind::Simulator, ..Script::wedging(Fault::Segfault) });
    let sweep = "prefill-matmul --shape 32x32x32 --dtypes bf16 --families auto --fidelities HiFi3";
    let mut command =
        rig.command(&format!("{sweep} --fp32-acc off --backend device {WORKING_RESET}"));
    crate::common::Finished::of(&mut command).exits(1);
    assert_eq!(rig.board.count("reset"), 1);
    assert!(!rig.board.is_wedged());
}

fn a_reset_command_that_fails_after_mending_the_card_is_enough() {
    let rig = Rig::new(Script::wedging(Fault::Segfault));
    let run = rig.sweep("--reset-command 'rm board/wedged; echo card 3 is gone; false'").exits(1);
    assert!(run.stderr.contains("card 3 is gone"), "{}", run.stderr);
    assert_eq!(rig.statuses(), ["ok", "ok", "crash", "ok"]);
    assert_eq!(rig.folder.json("out.json")["device"]["resets"], 1);
}

fn a_fault_of_the_setup_gets_its_remedy_and_no_reset() {
    for (message, remedy, resets) in [
        ("sfpi not found at /a/runtime/sfpi or /opt/tenstorrent/sfpi", "install SFPI", 0),
        (
            "Custom fabric mesh graph descriptor path must be specified",
            "TT_MESH_GRAPH_DESC_PATH",
            0,
        ),
        ("/a/brisc.elf: cannot map elf file into memory", "kernel cache", 0),
        ("Worker L1 size 10485760 is larger than max size 1531776", "--worker-l1-size", 0),
        ("Timeout waiting for physical cores to finish", "doctor", 1),
    ] {
        let rig = Rig::new(Script { open_error: Some(message.into()), ..Script::default() });
        let stderr = rig.sweep(WORKING_RESET).exits(3).stderr;
        assert!(stderr.contains(message) && stderr.contains(remedy), "{stderr}");
        assert_eq!(rig.board.count("reset"), resets, "{message}");
    }
}

fn a_rebuild_of_ttnn_ends_the_run_at_the_next_worker() {
    let rig = Rig::new(Script::with(Fault::Segfault));
    let stderr = rig.sweep("--reset-command 'echo new >board/build'").exits(3).stderr;
    assert!(stderr.contains("rebuilt"), "{stderr}");
    assert_eq!(rig.statuses(), ["ok", "ok", "crash"]);

    // The first run did not know its build, so only the third is refused.
    rig.sweep("--resume").exits(1);
    rig.folder.write("board/build", "newer");
    rig.sweep("--resume").refuses(&["cannot resume", "ttnn build", "newer here"]);
}
