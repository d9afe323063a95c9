//! Shards joined again.

use serde_json::{Value, json};

use crate::common::Folder;
use crate::{KINDS, assert_says, cases, committed};

const SWEEP: &str = "prefill-matmul --shape 32x32x32 --shape 32x64x32 --shape 64x32x32 --shape 32x32x64 \
                     --families auto --quick";

fn three_shards() -> Folder {
    let folder = Folder::new();
    for index in 1..=3 {
        folder.emulate(&format!("{SWEEP} --shard {index}/3 --out {index}.json")).exits(0);
    }
    folder
}

fn edit(folder: &Folder, from: &str, to: &str, change: impl FnOnce(&mut Value)) {
    let mut report = folder.json(from);
    change(&mut report);
    folder.write(to, report.to_string());
}

#[test]
fn the_shards_of_every_kind_merge_into_the_unsplit_report() {
    for kind in KINDS {
        let command = &committed(kind)["run"]["command"];
        let words = command.as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        let sweep = shlex::try_join(words).unwrap();
        let folder = Folder::new();
        let checkpoint = crate::common::golden("dit/tiny/checkpoint");
        let run = |flags: &str| {
            let mut command = folder.command(&format!("{sweep} {flags}"));
            crate::common::Finished::of(command.env("GR00T_BENCH_CHECKPOINT", &checkpoint)).exits(0)
        };
        run("--out whole.json");
        // With more shards than shapes, one is empty.
        (1..=3).for_each(|index| drop(run(&format!("--shard {index}/3 --out {index}.json"))));
        folder.run("merge 3.json 1.json 2.json --out merged.json").exits(0);

        let [mut whole, mut merged] = ["whole.json", "merged.json"].map(|name| folder.json(name));
        assert!(cases(&mut whole).len() > 1);
        for report in [&mut whole, &mut merged] {
            report["results"].as_object_mut().map(|results| results.remove("load_s"));
            (report["run"]["started"], report["run"]["command"]) = (Value::Null, Value::Null);
        }
        for key in ["rows", "results", "run", "device", "made_up", "notes"] {
            assert_eq!(merged[key], whole[key], "{key} of {kind}");
        }
    }
}

#[test]
fn gaps_are_named_and_what_there_is_is_kept() {
    let folder = three_shards();
    edit(&folder, "3.json", "cut.json", |report| {
        report["rows"].as_array_mut().unwrap().pop();
        report["run"]["complete"] = json!(false);
    });
    let stderr = folder.run("merge 1.json cut.json --out merged.json").exits(1).stderr;
    assert_says(
        &stderr,
        &["5 of 16 cases are missing", "shard 2/3 is missing", "cut.json has 3 of its 4"],
    );
    assert_eq!(
        (folder.rows("merged.json").len(), &folder.json("merged.json")["run"]["complete"]),
        (11, &json!(false))
    );

    folder.emulate(&format!("{SWEEP} --out merged.json --resume")).exits(0);
    assert_eq!(folder.rows("merged.json").len(), 16);
}

#[test]
fn duplicates_are_named_and_a_result_beats_a_fault() {
    let folder = three_shards();
    edit(&folder, "2.json", "hung.json", |report| report["rows"][0]["status"] = json!("hang"));
    let id = folder.rows("2.json")[0]["id"].as_str().unwrap().to_owned();
    let stderr =
        folder.run("merge 1.json hung.json 2.json 3.json --out merged.json").exits(1).stderr;
    assert_says(&stderr, &["duplicate", "hung.json and 2.json", &id]);
    let rows = folder.rows("merged.json");
    assert!(rows.len() == 16 && rows.iter().all(|row| row["status"] == "ok"));
}

#[test]
fn other_boards_are_named_and_other_sweeps_refused() {
    let folder = three_shards();
    edit(&folder, "2.json", "other.json", |report| report["device"]["board_id"] = json!("B2"));
    let merge = || folder.run("merge 1.json other.json 3.json --out merged.json");
    assert_says(&merge().exits(0).stderr, &["mixed cards", "\"B2\" in other.json"]);
    let merged = folder.json("merged.json");
    assert_eq!(merged["env"]["merged_from"][1]["device"]["board_id"], "B2");

    for (pointer, value, cause) in [
        (
            "/device/compute_with_storage_grid_size",
            json!([13, 10]),
            "another grid (11x10 and 13x10)",
        ),
        ("/device/kind", json!("silicon"), "emulator and silicon"),
        ("/run/card", json!("0"), "card description"),
        ("/args/l1_small_size", json!(0), "--l1-small-size"),
        ("/run/seed", json!(1), "seed"),
        ("/run/sweep", json!("0"), "another sweep"),
    ] {
        edit(&folder, "2.json", "other.json", |report| {
            *report.pointer_mut(pointer).unwrap() = value
        });
        merge().refuses(&["other.json", cause]);
    }
    assert_eq!(folder.json("merged.json"), merged);
}

#[test]
fn merge_fails_where_the_unsplit_run_would() {
    let folder = Folder::new();
    let checkpoint = crate::common::golden("dit/tiny/checkpoint");
    let sweep = format!(
        "dit-block --checkpoint '{checkpoint}' --blocks 0 --max-rel-l2 1e-6 \
         --variants bfp8_HiFi2_fp32acc,bfp8_LoFi_fp32acc"
    );
    for index in 1..=2 {
        folder.emulate(&format!("{sweep} --shard {index}/2 --out {index}.json")).exits(0);
    }
    assert_says(&folder.run("merge 1.json 2.json --out all.json").exits(1).stderr, &["no case of"]);

    let mut hung = committed("prefill-matmul");
    hung["rows"][0]["status"] = json!("hang");
    let mut attention = committed("attention");
    let baseline = cases(&mut attention).into_iter().find(|case| case["baseline"] == true);
    baseline.unwrap()["status"] = json!("inaccurate");
    for report in [hung, attention] {
        folder.write("part.json", report.to_string());
        assert_says(
            &folder.run("merge part.json --out one.json").exits(1).stderr,
            &["failed: case"],
        );
    }
}

#[test]
fn other_builds_of_ttnn_are_named() {
    let folder = three_shards();
    edit(&folder, "2.json", "2.json", |report| {
        report["device"]["ttnn_build_id"] = json!("bb");
        report["device"]["ttnn_directory"] = json!("/src/ttnn");
        report["device"]["tt_settings"] = json!({ "TT_MM_THROTTLE_PERF": "5" });
    });
    let stderr = folder.run("merge 1.json 2.json 3.json --out merged.json").exits(0).stderr;
    assert_says(
        &stderr,
        &["ttnn_build_id is \"bb\" in 2.json", "/src/ttnn", "TT_MM_THROTTLE_PERF"],
    );
}

#[test]
fn a_skipped_case_leaves_no_gap_and_moves_no_other() {
    let folder = three_shards();
    let ids = |name: &str| -> Vec<Value> {
        folder.rows(name).iter().map(|row| row["id"].clone()).collect()
    };
    let skipped = ids("1.json").remove(0);
    for index in 1..=3 {
        let (all, fewer) = (format!("{index}.json"), format!("fewer-{index}.json"));
        folder
            .emulate(&format!("{SWEEP} --skip {skipped} --shard {index}/3 --out {fewer}"))
            .exits(0);
        assert_eq!(ids(&fewer), ids(&all)[usize::from(index == 1)..]);
    }
    folder.run("merge fewer-1.json fewer-2.json fewer-3.json --out merged.json").exits(0);
    folder.run("merge fewer-1.json 2.json --out mixed.json").refuses(&["another sweep"]);
    folder.emulate(&format!("{SWEEP} --skip typo")).refuses(&["no case \"typo\""]);
    folder
        .emulate(&format!("{SWEEP} --only {skipped} --skip {skipped}"))
        .refuses(&["no case to run"]);
}
