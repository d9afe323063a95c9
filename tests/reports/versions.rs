//! Reports stay readable: those of version 1, and those that an editor or a shell has been at.

use gr00t_bench::record::store;
use serde_json::{Value, json};

use crate::common::{Folder, golden};
use crate::{KINDS, OTHER_REPORTS, assert_says, cases, committed, first_ok, folder_with};

const VIEWS: [&str; 8] = [
    "report r.json",
    "report r.json r.json --html /dev/stdout",
    "compare r.json r.json",
    "merge r.json --out merged.json",
    "export r.json --format csv",
    "export r.json --format markdown",
    "export r.json --format junit",
    "export r.json --format tt-perf-report",
];

#[test]
fn every_command_reads_version_1_of_every_kind() {
    for kind in KINDS {
        let mut report = committed(kind);
        let folder = folder_with(&[("r.json", &report)]);
        let outputs = VIEWS.map(|view| folder.run(view).exits(0).stdout);
        let count = cases(&mut report).len();
        assert_says(&outputs[0], &[&format!("{count} cases"), "predicted"]);
        assert_says(&outputs[2], &[&format!("{count} cases in common"), "nothing changed"]);
        assert_eq!(cases(&mut folder.json("merged.json")), cases(&mut report), "{kind}");
        let id = first_ok(&mut report)["id"].as_str().unwrap();
        outputs[4..].iter().chain([&outputs[1]]).for_each(|output| assert_says(output, &[id]));
    }
}

#[test]
fn a_stored_report_is_saved_again_byte_for_byte() {
    let folder = Folder::new();
    // The dit-plan is stored without its indentation.
    for kind in KINDS.into_iter().chain(OTHER_REPORTS).filter(|&kind| kind != "dit-plan") {
        let path = golden(&format!("reports/v1/{kind}.json"));
        store::save(&folder.path(kind), &store::load(path.as_ref()).unwrap()).unwrap();
        let saved = std::fs::read(folder.path(kind)).unwrap();
        assert!(saved == std::fs::read(path).unwrap(), "{kind}");
    }
}

#[test]
fn keys_of_a_later_release_are_kept_and_change_no_table() {
    for kind in KINDS.into_iter().chain(["dit-plan"]) {
        let table = |report: &Value| {
            folder_with(&[("r.json", report)]).run("report r.json").exits(0).stdout
        };
        let mut later = committed(kind);
        later["results"]["watts"] = json!([75]);
        for case in cases(&mut later) {
            let objects = case.as_object_mut().unwrap().values_mut();
            objects
                .filter(|inner| inner["predicted_us"].is_number())
                .for_each(|stage| stage["watts"] = json!(7));
            case["watts"] = json!(75);
        }
        assert_eq!(table(&later), table(&committed(kind)), "{kind}");

        let folder = folder_with(&[("r.json", &later)]);
        folder.run("merge r.json --out merged.json").exits(0);
        let merged = folder.json("merged.json");
        assert_eq!(merged["results"], later["results"], "{kind}");
        assert_eq!(merged["rows"].to_string(), later["rows"].to_string(), "{kind}");
    }
}

#[test]
fn a_row_with_an_unknown_dtype_still_shows_its_figures() {
    let mut report = committed("prefill-matmul");
    report["rows"][0]["w_dtype"] = json!("bfp2");
    let folder = folder_with(&[("r.json", &report)]);
    let id = report["rows"][0]["id"].as_str().unwrap();
    assert_says(&folder.run("report r.json").exits(0).stdout, &[id, "bfp2", "22 cases"]);
    assert_says(&folder.run("export r.json --format csv").exits(0).stdout, &[",bfp2,"]);
    assert_says(&folder.run("compare r.json r.json").exits(0).stdout, &["22 cases in common"]);
}

#[test]
fn report_prints_what_the_run_printed() {
    let folder = Folder::new();
    let printed = folder.emulate("prefill-matmul --shape 32x32x32 --out r.json").exits(0).stdout;
    assert_eq!(folder.run("report r.json").exits(0).stdout, printed);
}

#[test]
fn a_report_saved_on_windows_reads_the_same() {
    let text = std::fs::read_to_string(golden("reports/v1/attention.json")).unwrap();
    let windows = format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let outputs = [text.into_bytes(), windows.into_bytes(), utf16].map(|bytes| {
        let folder = Folder::new();
        folder.write("größe 1.json", bytes);
        folder.run("export 'größe 1.json' --format csv").exits(0).stdout
    });
    assert!(outputs[1] == outputs[0] && outputs[2] == outputs[0]);
}

#[test]
fn what_is_not_a_report_is_refused_by_name() {
    let mut newer = committed("attention");
    newer["schema_version"] = json!(2);
    let folder = Folder::new();
    for (text, cause) in [
        (newer.to_string(), "schema_version is 2"),
        (committed("attention").to_string()[..900].into(), "not JSON"),
        ("[".repeat(100_000), "not JSON"),
        ("{}".into(), "schema_version"),
        ("[1]".into(), "schema_version"),
    ] {
        folder.write("r.json", text);
        VIEWS.iter().for_each(|view| folder.run(view).refuses(&["r.json", cause]));
    }
}

#[test]
fn absurd_figures_cause_no_panic() {
    fn replace_numbers(json: &mut Value, number: &Value) {
        match json {
            Value::Number(_) => *json = number.clone(),
            Value::Array(items) => items.iter_mut().for_each(|item| replace_numbers(item, number)),
            Value::Object(keys) => keys.values_mut().for_each(|item| replace_numbers(item, number)),
            _ => {}
        }
    }
    for kind in KINDS {
        for number in [json!(0), json!(1 << 20), json!(u64::MAX)] {
            for part in ["rows", "results", "device", "run"] {
                let mut report = committed(kind);
                report.get_mut(part).into_iter().for_each(|part| replace_numbers(part, &number));
                let folder = folder_with(&[("r.json", &report)]);
                for view in VIEWS {
                    let finished = folder.run(view);
                    assert!(
                        matches!(finished.code, Some(0..=2)),
                        "{kind} {part} {number} {view}: {}",
                        finished.stderr
                    );
                }
            }
        }
    }
}
