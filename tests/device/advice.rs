//! `advise` on the scripted card, whose time for a matmul depends on the fidelity alone.

use serde_json::Value;

use crate::common::Finished;
use crate::profile::{Line, csv, mcast2d};
use crate::rig::Rig;
use crate::script::Script;

crate::trials![the_card_times_both_configs_and_has_the_last_word];

fn the_card_times_both_configs_and_has_the_last_word() {
    let rig = Rig::new(Script { grid: [2, 2], ..Script::default() });
    let line = Line::matmul([512, 256, 512], &mcast2d([1, 1], [16, 16]), 200_000);
    let line = line.edit("transpose_mcast", "out_block_h=4;out_block_w=4;transpose_mcast");
    rig.folder.write("ops.csv", csv(&[line.with("AVAILABLE WORKER CORE COUNT", 4)]));
    let row = |flags: &str| -> Value {
        let line =
            format!("advise ops.csv --backend device --iters 4 --reps 1 --out out.json {flags}");
        Finished::of(&mut rig.command(&line)).exits(0);
        rig.rows().remove(0)
    };

    let same = row("--families mcast2d");
    assert!(same["suggestion"].is_null() && same["saving_us"] == 0.0, "{same}");
    assert!(same["reason"].as_str().unwrap().contains("on the card"), "{same}");

    let coarser = row("--families mcast2d --max-rel-l2 0.05");
    let [before, after] =
        [&coarser, &coarser["suggestion"]].map(|case| case["trace_us"].as_f64().unwrap());
    assert!(before >= 80.0 && after < 0.6 * before, "{coarser}");
    let saving = coarser["saving_us"].as_f64().unwrap();
    assert!((saving - 200.0 * (1.0 - after / before)).abs() < 1e-9, "{coarser}");
}
