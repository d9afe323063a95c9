//! A program that was written against the released library, with a workload of its own.
#![allow(deprecated)]

use gr00t_bench::backend::emulator::Emulator;
use gr00t_bench::backend::{Backend, BackendError, TimingPlan};
use gr00t_bench::hardware::{Card, P150_GRID};
use gr00t_bench::report::{Kind, Row, Status, store, tables};
use gr00t_bench::sweep::runner::{Plan, Runner};
use gr00t_bench::workload::{Description, Workload};
use serde_json::{Map, json};

use crate::common::{Folder, golden};
use crate::{KINDS, assert_says};

/// Its rows have none of the keys of their kind. The fastest is a baseline, and the next one hangs.
struct Foreign;

impl Workload for Foreign {
    fn describe(&self) -> Description {
        Description { kind: Kind::BatchedGemm, identity: json!(1), made_up: vec![], notes: vec![] }
    }

    fn plan(&self) -> Vec<Row> {
        let row = |size: u32| {
            let keys = json!({ "size": size, "baseline": size == 1 });
            let mut row = Row::planned(format!("size{size}"), "all".into(), keys);
            row.times.predicted_us = Some(size.into());
            row
        };
        [4, 1, 2, 3].map(row).into()
    }

    fn run(
        &mut self,
        row: &mut Row,
        _: &mut dyn Backend,
        _: TimingPlan,
    ) -> Result<(), BackendError> {
        row.set("ran", true);
        if row.id == "size2" { Err(BackendError::Hang("stuck".into())) } else { Ok(()) }
    }

    fn derive(&self, row: &mut Row) {
        row.set("twice", row.number("size").map(|size| 2.0 * size));
    }
}

#[test]
fn a_foreign_workload_is_run_saved_ranked_and_printed() {
    let folder = Folder::new();
    let runner = Runner {
        out: folder.path("r.json"),
        seed: 0,
        card: Card::default(),
        timing: TimingPlan { warmup: 0, iters: 1, reps: 1 },
        shard: None,
        resume: true,
        identity: json!(null),
        env: Map::new(),
        args: Map::new(),
        command: vec![],
        interrupted: Default::default(),
    };
    let run = || {
        let plan = Plan::new(&Foreign, None, &[]).unwrap();
        runner.run(plan, &mut Foreign, &mut Emulator::new(P150_GRID)).unwrap()
    };
    let report = run();
    assert_eq!(report.winners(), [&report.rows[3]]);
    assert_eq!((report.rows[2].status, report.passed()), (Status::Hang, false));
    let keys = json!({ "size": 2, "baseline": false, "ran": true, "twice": 4.0 });
    assert_eq!(json!(report.rows[2].detail).to_string(), keys.to_string());
    assert_eq!(store::load(&runner.out).unwrap(), report);
    assert_eq!(run().rows, report.rows);
    assert_says(&tables::render(&report), &["size3", "4 cases: 3 ok, 1 hang"]);
}

#[test]
fn a_stored_report_is_saved_again_byte_for_byte() {
    let folder = Folder::new();
    for kind in KINDS {
        let path = golden(&format!("reports/v1/{kind}.json"));
        store::save(&folder.path(kind), &store::load(path.as_ref()).unwrap()).unwrap();
        assert!(
            std::fs::read(folder.path(kind)).unwrap() == std::fs::read(path).unwrap(),
            "{kind}"
        );
    }
}
