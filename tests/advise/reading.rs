//! Profiles as releases and spreadsheets write them, and the parts of one.

use std::io::Write;

use serde_json::{Value, json};

use crate::common::Folder;
use crate::profile::{AUTO, DURATION, Line, csv, grid};
use crate::{advise, only_row, slow_matmul};

fn findings(bytes: impl AsRef<[u8]>) -> [Value; 2] {
    let folder = Folder::new();
    folder.write("ops", bytes);
    folder.emulate("advise ops --out r.json").exits(0);
    let report = folder.json("r.json");
    [report["results"].clone(), report["rows"].clone()]
}

fn without(lines: &[Line], is_dropped: impl Fn(&str) -> bool) -> String {
    let kept =
        |line: &Line| Line(line.0.iter().filter(|cell| !is_dropped(&cell.0)).cloned().collect());
    csv(&lines.iter().map(kept).collect::<Vec<_>>())
}

#[track_caller]
fn refuses(text: &str, flags: &str, words: &[&str]) {
    let folder = Folder::new();
    folder.write("ops.csv", text);
    folder.emulate(&format!("advise ops.csv {flags}")).refuses(words);
}

#[test]
fn a_file_gives_the_same_result_however_it_was_saved() {
    let add = Line::operation("Add", 1_200_000).with("CORE COUNT", 110);
    let lines = [Line::signpost("start"), slow_matmul(40_000), add];
    let (plain, cells) = (csv(&lines), grid(&lines));
    let quoted = |separator: &str| -> String {
        let line = |cells: &Vec<String>| {
            cells.iter().rev().map(|cell| format!("\"{cell}\"")).collect::<Vec<_>>().join(separator)
        };
        cells.iter().map(|cells| line(cells) + "\r\n").collect()
    };
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(plain.as_bytes()).unwrap();
    let utf16 = format!("\u{feff}{}", quoted("\t"));
    let forms = [
        gzip.finish().unwrap(),
        plain.trim_end().into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\u{feff}{}", quoted(",").replace("1200000", "1,200,000")).into(),
        format!("My run\r\n\r\n{}", quoted(";").replace("1200000", "1,2E+06")).into(),
        plain.replace("1200000", "1.2E+06").replace("'false'", "'FALSE'").into(),
        plain.replace("_PAD[LOGICAL]", "").replace("(x=2;y=2)", "2-2").into(),
        plain.replace("': '", "’:\u{a0}‘").replace("; '", ";\u{a0}'").into(),
        plain.replace("MatmulDeviceOperation,", " MatmulDeviceOperation ,").into(),
        without(&lines, |column| {
            ["OP TYPE", "DEVICE", "AVAILABLE", "OUTPUT"]
                .iter()
                .any(|start| column.starts_with(start))
                && column != DURATION
        })
        .into(),
    ];
    let expected = findings(&plain);
    assert_eq!(expected[0]["total_us"], 1240.0);
    for (place, form) in forms.into_iter().enumerate() {
        assert_eq!(findings(form), expected, "form {place}");
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_fault() {
    let lines = [slow_matmul(40_000)];
    for column in ["OP CODE", DURATION, "ATTRIBUTES", "INPUT_1_X_PAD[LOGICAL]", "INPUT_0_MEMORY"] {
        refuses(&without(&lines, |name| name == column), "", &["no column", column]);
    }
    let plain = csv(&lines);
    refuses("", "", &["OP CODE"]);
    refuses(plain.lines().next().unwrap(), "", &["no operation"]);
    refuses(&plain.replace("40000", "fast"), "", &["line 2", DURATION, "fast"]);
    refuses(&plain.replace("OP TYPE", "CORE COUNT,CORE COUNT"), "", &["two columns", "CORE COUNT"]);
    refuses(&plain.replace(';', ","), "", &["line 2", "more cells"]);
    refuses(&plain[..plain.find("program_config").unwrap()], "", &["line 2", "cut short"]);
    refuses(
        &format!("{}\n", &plain[..plain.find("program_config").unwrap()]),
        "",
        &["line 2", "ends before"],
    );
}

#[test]
fn wormhole_is_refused_by_its_name_or_by_its_clock() {
    let line = slow_matmul(40_000).with("AVAILABLE WORKER CORE COUNT", 64);
    refuses(
        &csv(&[line.clone().with("DEVICE ARCH", "wormhole_b0")]),
        "",
        &["wormhole_b0", "Blackhole"],
    );
    let old = |cycles: u64| {
        let line =
            line.clone().with("DEVICE FW START CYCLE", 500).with("DEVICE FW DURATION [ns]", 41_234);
        without(&[line.with("DEVICE FW END CYCLE", 500 + cycles)], |name| name == "DEVICE ARCH")
    };
    refuses(&old(41_234), "", &["Wormhole"]);
    assert_eq!(findings(old(55_666))[1][0]["device_grid"], json!([8, 8]));
}

#[test]
fn the_grid_follows_from_the_cores() {
    for (cores, grid) in [(20, [5, 4]), (110, [11, 10]), (120, [12, 10]), (130, [13, 10])] {
        let row = only_row(slow_matmul(40_000).with("AVAILABLE WORKER CORE COUNT", cores), "");
        assert_eq!(row["suggestion"]["device_grid"], json!(grid));
    }
    assert_eq!(only_row(slow_matmul(40_000), "--grid 4x3")["device_grid"], json!([4, 3]));
}

#[test]
fn one_device_and_one_range_count() {
    let on = |device: usize, us: u64| slow_matmul(1000 * us).with("DEVICE ID", device);
    let [start, stop] = ["layer start", "stop"].map(Line::signpost);
    let lines = [stop.clone(), on(5, 100), on(2, 1), start, on(2, 2), on(5, 200), stop, on(2, 4)];
    for (flags, us) in [
        ("", 7.0),
        ("--device 5", 300.0),
        ("--start-signpost 'layer start'", 6.0),
        ("--start-signpost 'layer start' --end-signpost stop", 2.0),
        ("--start-signpost stop --end-signpost stop --device 2", 3.0),
    ] {
        assert_eq!(advise(&lines, flags).0.json("r.json")["results"]["matmul_us"], us, "{flags}");
    }
    refuses(&csv(&lines), "--device 0", &["2, 5"]);
    refuses(&csv(&lines), "--start-signpost begin", &["begin", "layer start"]);
    refuses(&csv(&lines), "--end-signpost stop", &["in that range"]);
}

#[test]
fn a_call_without_a_config_is_given_the_one_that_ran() {
    let tall = |cores| Line::matmul([2048, 64, 256], AUTO, 20_000).with("CORE COUNT", cores);
    assert_eq!(only_row(tall(80), "")["config"]["family"], "mcast2d");
    assert_eq!(only_row(tall(64).with("OP CODE", "Matmul"), "")["config"]["family"], "mcast1d");

    let relu = "activation': 'BasicUnaryWithParam<float>(op_type=UnaryOpType::RELU;param={})";
    let separate = || tall(80).edit("activation': 'std::nullopt", relu);
    assert_eq!(only_row(separate(), "")["fused_activation"], Value::Null);
    let on_grid = separate().edit("coord': 'std::nullopt", "coord': '(x=8;y=10)");
    assert_eq!(only_row(on_grid, "")["fused_activation"], "relu");
}

#[test]
fn a_line_that_is_cut_inside_its_time_is_left_out() {
    let adds = [Line::operation("Add", 7000), Line::operation("Add", 123_456)];
    let with_more_columns = adds.clone().map(|line| line.with("CORE COUNT", 110));
    for lines in [adds, with_more_columns] {
        let (folder, whole) = (Folder::new(), csv(&lines));
        for text in [whole.clone(), whole.replace('\n', "\r\n")] {
            folder.write("ops.csv", &text[..text.find("456").unwrap()]);
            let said = folder.emulate("advise ops.csv --out r.json").exits(0).stdout;
            assert!(said.contains("cut short in line 3"), "{said}");
            assert_eq!(folder.json("r.json")["results"]["total_us"], 7.0);
            assert_eq!(findings(text)[0]["total_calls"], 2);
        }
    }
}
