//! Whatever a report holds, no view passes on a character that drives the terminal.

use serde_json::Value;

use crate::{KINDS, OTHER_REPORTS, committed, folder_with};

const DRIVERS: [char; 5] = ['\u{1b}', '\u{7}', '\r', '\u{9b}', '\u{202e}'];

/// These keys hold names and prose, where any text is valid.
const FREE_TEXT: [&str; 14] = [
    "id", "shape", "name", "variant", "group", "error", "notes", "reason", "remarks", "started",
    "command", "left_out", "source", "file",
];

fn spoil(value: &mut Value, is_free: bool) {
    match value {
        Value::String(text) if is_free => text.extend(DRIVERS),
        Value::Array(items) => items.iter_mut().for_each(|item| spoil(item, is_free)),
        Value::Object(keys) => {
            // A DiT's case is stored under its id.
            let is_dit_case = keys.contains_key("stages");
            for (key, value) in keys.iter_mut().filter(|(key, _)| !(is_dit_case && *key == "id")) {
                spoil(value, FREE_TEXT.contains(&key.as_str()));
            }
        }
        _ => {}
    }
}

#[test]
fn control_characters_are_spelt_out_in_every_view() {
    for kind in KINDS.into_iter().chain(OTHER_REPORTS) {
        let mut report = committed(kind);
        spoil(&mut report, false);
        let folder = folder_with(&[("r.json", &report)]);
        let formats = ["csv", "markdown", "junit", "github-benchmark", "tt-perf-report", "ttnn"];
        let others = [
            "report",
            "report --html /dev/stdout",
            "compare r.json",
            "compare --markdown r.json",
            "merge --out m.json r.json",
        ];
        for line in formats
            .map(|name| format!("export --format {name}"))
            .into_iter()
            .chain(others.map(String::from))
        {
            let run = folder.run(&format!("{line} r.json"));
            assert!(!(run.stdout + &run.stderr).contains(DRIVERS), "{line} on {kind}");
        }
        let tables = folder.run("report r.json").exits(0).stdout;
        assert!(kind == "batched-gemm" || kind == "op" || tables.contains(r"\u001b"), "{tables}");
    }
}
