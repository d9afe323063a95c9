//! The kinds of file that commands write, and how to know one. An output replaces only its own kind.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::output::FileKind;
use crate::record::Run;
use crate::record::command::is_plan;
use crate::tensor::files::TensorFile;
use crate::text;
use crate::views::export::Format;

pub const REPORT: FileKind = FileKind {
    name: "a report that gr00t-bench wrote",
    recognises: |path, head| ReportHeader::of(path, head).is_some(),
};

pub const MERGED_REPORT: FileKind = FileKind {
    name: "a report that `merge` wrote",
    recognises: |path, head| {
        ReportHeader::of(path, head).is_some_and(|report| report.env.contains_key("merged_from"))
    },
};

pub const PLAN_REPORT: FileKind = FileKind {
    name: "a plan's report",
    recognises: |path, head| {
        ReportHeader::of(path, head).is_some_and(|report| is_plan(&report.run.command))
    },
};

pub const ADVICE_REPORT: FileKind = FileKind {
    name: "a report of `advise`",
    recognises: |path, head| {
        ReportHeader::of(path, head)
            .is_some_and(|report| report.run.command.starts_with(&["advise".into()]))
    },
};

pub const PLAN: FileKind = FileKind {
    name: "a sweep file that a planner wrote",
    recognises: |_, head| head.starts_with("# Written by `gr00t-bench "),
};

pub const CARD: FileKind = FileKind {
    name: "a card file that `calibrate` wrote",
    recognises: |_, head| head.starts_with("# A card description, from `gr00t-bench calibrate`"),
};

pub const PAGE: FileKind = FileKind {
    name: "a page that `report` wrote",
    recognises: |_, head| head.contains("<title>gr00t-bench report</title>"),
};

pub const REPLAYED: FileKind = FileKind {
    name: "one that `replay --out` wrote",
    recognises: |path, _| has_metadata(path, "computed_on"),
};

pub const VECTORS: FileKind = FileKind {
    name: "a recorded vector file",
    recognises: |path, _| has_metadata(path, "recorded_with") && has_metadata(path, "cases"),
};

/// The log is added to, so another program's log may take it too.
pub const DEVICE_LOG: FileKind = FileKind {
    name: "a log",
    recognises: |path, head| {
        let ending = path.extension().unwrap_or_default();
        let is_named_so = ["log", "out", "err"].iter().any(|known| ending == *known);
        is_named_so || head.contains(" gr00t-bench: started worker ")
    },
};

pub fn exported_as(format: Format) -> FileKind {
    let recognises: fn(&Path, &str) -> bool = match format {
        Format::Csv => |_, head| head.starts_with("id,status,winner,source,"),
        Format::Markdown => |_, head| {
            head.starts_with("## ")
                && ["\n### Winners", "\n### All cases"].iter().any(|title| head.contains(title))
        },
        Format::Junit => |_, head| head.contains("<testsuites name=\"gr00t-bench "),
        Format::GithubBenchmark => |_, head| {
            let has_origin = |line: &str| line.contains("\"extra\": ") && line.contains(", times ");
            head.trim_end() == "[]" || head.starts_with('[') && head.lines().any(has_origin)
        },
        Format::TtPerfReport => |_, head| first_line(head).contains(",CASE ID,TIME SOURCE"),
        Format::Ttnn => {
            |_, head| head.starts_with("\"\"\"") && first_line(head).contains(" by gr00t-bench")
        }
    };
    FileKind { name: "an export in this format", recognises }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

fn has_metadata(path: &Path, key: &str) -> bool {
    TensorFile::open(path).is_ok_and(|file| file.metadata(key).is_some())
}

/// Every report of ours has these keys. A Python script's has no `run`.
#[derive(Deserialize)]
struct ReportHeader {
    env: Map<String, Value>,
    run: Run,
}

impl ReportHeader {
    fn of(path: &Path, head: &str) -> Option<Self> {
        // A checkpoint can be large, and its start tells that it is no report.
        let is_object = head.trim_start_matches(['\u{feff}', ' ', '\r', '\n']).starts_with('{');
        if !is_object {
            return None;
        }
        serde_json::from_str(&text::read(path, text::MAX_DATA_BYTES).ok()?).ok()
    }
}
