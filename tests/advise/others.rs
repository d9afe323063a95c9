//! The report in the other commands, profiles in `calibrate`, and the advice on ttnn itself.

use serde_json::Value;

use crate::profile::{DURATION, Line, csv, mcast2d};
use crate::{advise, many_kinds, number, slow_matmul};

#[test]
fn a_profile_that_is_written_reads_back_as_the_same_matmuls() {
    let (folder, _) = advise(&many_kinds(), "");
    folder.run("export r.json --format tt-perf-report --out back.csv").exits(0);
    let text = folder.emulate("advise back.csv --out back.json").exits(0).stdout;
    assert!(text.contains("own times are predicted"), "{text}");
    let (rows, back) = (folder.rows("r.json"), folder.rows("back.json"));
    assert_eq!(rows.len(), back.len());
    for row in rows {
        let read = back.iter().find(|read| {
            read["config"] == row["config"]
                && read["name"] == row["name"]
                && read["bias"] == row["bias"]
        });
        let read = read.unwrap_or_else(|| panic!("{row} is lost"));
        for key in ["a_dtype", "w_dtype", "out_dtype", "memory", "fused_activation", "broadcast"] {
            assert_eq!(read[key], row[key], "{key} of {row}");
        }
        assert_eq!(read["predicted_us"], row["predicted_us"], "{row}");
        assert!((number(&read["profiled_us"]) - number(&row["predicted_us"])).abs() < 1e-3);
    }
    folder.run("calibrate back.csv").refuses(&["predicted"]);
}

#[test]
fn the_views_show_the_suggestion() {
    let unknown = slow_matmul(1000).with("INPUT_0_DATATYPE", "INT32");
    let (folder, text) = advise(&[slow_matmul(40_000), unknown], "--families mcast2d");
    assert_eq!(folder.run("report r.json").exits(0).stdout, text);
    let suggestion = folder.rows("r.json")[0]["suggestion"].take();
    let depth = format!("in0_block_w={},", suggestion["config"]["in0_block_w"]);
    assert_ne!(depth, "in0_block_w=1,");
    assert!(folder.run("export r.json --format ttnn").exits(0).stdout.contains(&depth));
    folder.run("report r.json --html page.html").exits(0);
    let page = std::fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(page.contains(&depth) && page.contains("a tensor is INT32"));
    folder.emulate("advise ops.csv --out ops.csv").refuses(&["overwrite"]);
}

#[test]
fn a_profile_fits_the_model_to_its_card() {
    let shapes = [[256, 512, 256], [512, 256, 512], [128, 2048, 128], [1024, 128, 256]];
    let line =
        |[m, k, n]: [usize; 3]| Line::matmul([m, k, n], &mcast2d([4, 4], [m / 128, n / 128]), 1);
    let (folder, _) = advise(&shapes.map(line), "--top 1");
    let slower = |(shape, row): (_, Value)| {
        line(shape).with(DURATION, 1500.0 * number(&row["predicted_us"]))
    };
    let lines: Vec<Line> = shapes.into_iter().zip(folder.rows("r.json")).map(slower).collect();
    folder.write("slow.csv", csv(&lines));
    folder.run("calibrate slow.csv --folds 2 --out card.toml").exits(0);
    for (flags, share) in [("", 0.0), ("--card card.toml", 1.0)] {
        folder.emulate(&format!("advise slow.csv --top 1 --out r.json {flags}")).exits(0);
        assert_eq!(folder.json("r.json")["results"]["predicted_share"], share);
    }
    folder.run("calibrate slow.csv --out ops.csv").refuses(&["ops.csv"]);
}

#[test]
fn a_card_file_records_the_banks_that_are_stated() {
    let (folder, _) = advise(&[slow_matmul(40_000)], "");
    folder.run("calibrate ops.csv --dram-grid 7x1 --out p100.toml").exits(0);
    assert!(
        std::fs::read_to_string(folder.path("p100.toml")).unwrap().contains("\ndram_banks = 7\n")
    );
    folder.run("calibrate ops.csv --dram-grid 12x1").refuses(&["12x1", "not modelled"]);
}

#[test]
fn compare_judges_the_profiled_times() {
    let unmodelled = |ns| slow_matmul(ns).with("INPUT_0_DATATYPE", "INT32");
    for line in [slow_matmul, unmodelled as fn(u64) -> Line] {
        let (folder, _) = advise(&[line(40_000)], "");
        for (ns, code, said) in
            [(120_000, 1, "profiled µs 40.00 -> 120.00"), (40_400, 0, "nothing changed")]
        {
            folder.write("new.csv", csv(&[line(ns)]));
            folder.emulate("advise new.csv --out new.json").exits(0);
            let text = folder.run("compare r.json new.json").exits(code).stdout;
            assert!(text.contains(said) && !text.contains("predicted"), "{text}");
        }
    }
}

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_accepts_every_suggestion() {
    let (folder, _) = advise(&many_kinds(), "");
    for flags in ["", "--max-rel-l2 0.03 --weight-memory l1,dram_width_sharded"] {
        folder.run(&format!("advise ops.csv --backend device --out r.json {flags}")).exits(0);
        for row in folder.rows("r.json") {
            assert!(row["status"] == "ok" && row["suggestion"].is_object(), "{row}");
            assert!(!row["remarks"].to_string().contains("refuses"), "{row}");
        }
    }
}
