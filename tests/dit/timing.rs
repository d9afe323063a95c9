//! The device's keys, with a scripted card that computes as the emulator does.

use gr00t_bench::backend::emulator::Emulator;
use gr00t_bench::backend::{BackendError, Executor, Timed, TimingPlan};
use gr00t_bench::graph::Graph;
use gr00t_bench::hardware::{BackendKind, Card, DeviceKind, P150_GRID, Placement, Platform};
use gr00t_bench::metrics::{Limits, Measure};
use gr00t_bench::ops::Op;
use gr00t_bench::precision::VariantFile;
use gr00t_bench::record::fields;
use gr00t_bench::workload::Check;
use gr00t_bench::workload::dit::{DEFAULT_VARIANTS, DitSources, DitSubject, Scope};
use gr00t_bench::workload::network::NetworkJob;
use gr00t_bench::workload::{Conditions, Job};

use super::*;

struct Scripted {
    platform: Platform,
    emulator: Emulator,
    corrupts_under_timing: bool,
    runs_before_hanging: usize,
}

impl Scripted {
    fn new(kind: DeviceKind) -> Self {
        let emulator = Emulator::new(P150_GRID);
        let platform = Platform { kind: Some(kind), ..emulator.platform().clone() };
        Self { platform, emulator, corrupts_under_timing: false, runs_before_hanging: usize::MAX }
    }
}

impl Executor for Scripted {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn run(&mut self, graph: &Graph) -> Result<Vec<Tensor>, BackendError> {
        self.runs_before_hanging = self
            .runs_before_hanging
            .checked_sub(1)
            .ok_or(BackendError::Hang("no answer".into()))?;
        self.emulator.run(graph)
    }

    /// Each timed matmul takes 10, 12 and 17 µs eagerly, and half of that in a trace.
    fn time(&mut self, graph: &Graph, _: TimingPlan) -> Result<Option<Timed>, BackendError> {
        let timed_steps = &graph.program.steps[graph.program.timed_from..];
        let matmuls =
            timed_steps.iter().filter(|step| matches!(step.op, Op::Matmul { .. })).count() as f64;
        let samples = |share: f64| [12.0, 10.0, 17.0].map(|us| us * matmuls * share).to_vec();
        let mut outputs = self.emulator.run(graph)?;
        if self.corrupts_under_timing {
            outputs[0].data_mut()[5] = 1e3;
        }
        Ok(Some(Timed {
            eager_us: samples(1.0),
            trace_us: samples(0.5),
            outputs,
            ..Timed::default()
        }))
    }

    fn close(&mut self) -> Result<(), BackendError> {
        Ok(())
    }
}

/// Blocks 0 and 1 of the most precise variant.
fn row_on(mut backend: Scripted) -> (Value, Result<(), BackendError>) {
    let sources =
        DitSources { checkpoint: Some(golden("dit/tiny/checkpoint")), ..DitSources::default() };
    let subject = DitSubject::open(sources, Scope::default()).unwrap();
    let variants =
        <VariantFile>::load(None, DEFAULT_VARIANTS).unwrap().select(&[PRECISE.into()]).unwrap();
    let conditions = Conditions {
        backend: BackendKind::Device,
        memory: Placement::Dram,
        keeps_memory: false,
        seed: 0,
        check: Check::Full,
        gate: Limits::from_iter([(Measure::RelL2, Some(0.05))]),
        card: Card::default(),
        grid: P150_GRID,
        validate: true,
        only_lists: false,
    };
    let mut sweep = NetworkJob::new(subject, variants, conditions, None).unwrap();
    sweep.prepare().unwrap();
    let mut row = sweep.plan().remove(0);
    let outcome = sweep.run(&mut row, &mut backend, TimingPlan { warmup: 1, iters: 1, reps: 3 });

    // The graph that is timed again in rotation holds the same eight timed matmuls.
    let whole = sweep.graph(0, &backend.platform).unwrap().unwrap();
    assert_eq!(
        backend
            .time(&whole, TimingPlan { warmup: 1, iters: 1, reps: 3 })
            .unwrap()
            .unwrap()
            .eager_us[1],
        80.0
    );
    (fields(row).into(), outcome)
}

#[test]
fn silicon_times_each_block_without_its_hoisted_keys() {
    let (row, _) = row_on(Scripted::new(DeviceKind::Silicon));
    for block in ["block0_cross", "block1_self"] {
        let times = ["eager_block_us", "trace_block_us", "eager_us", "trace_us"]
            .map(|key| number(&row[block][key]));
        assert_eq!(times, [40.0, 20.0, 48.0, 24.0], "{block}");
    }
    assert_eq!([number(&row["eager_us"]), number(&row["trace_us"])], [96.0, 48.0]);
    assert_eq!(row["trace_samples"]["us"], serde_json::json!([48.0, 40.0, 68.0]));
    assert_eq!(row["status"], "ok");
}

#[test]
fn the_simulator_has_no_times_and_the_mock_no_accuracy_either() {
    for (kind, is_scored) in [(DeviceKind::Simulator, true), (DeviceKind::Mock, false)] {
        let (row, _) = row_on(Scripted::new(kind));
        let block = &row["block0_cross"];
        for key in ["eager_block_us", "trace_block_us", "eager_us", "trace_us"] {
            assert_eq!(block.get(key), Some(&Value::Null), "{kind} {key}");
        }
        assert!(
            row["trace_us"].is_null() && row["predicted_us"].is_number() && row["status"] == "ok"
        );
        for figure in [&row["pcc"], &block["out_vs_fp32_golden"]["pcc"], &block["pad_rows_finite"]]
        {
            assert_eq!(figure.is_null(), !is_scored, "{kind}");
        }
    }
}

#[test]
fn an_output_that_goes_wrong_under_timing_is_inaccurate() {
    let (row, _) =
        row_on(Scripted { corrupts_under_timing: true, ..Scripted::new(DeviceKind::Silicon) });
    assert_eq!(
        (&row["status"], &row["worst_at"]),
        (&"inaccurate".into(), &serde_json::json!([0, 5]))
    );
    assert!(row["error"].as_str().unwrap().starts_with("block0: after timing"));
}

#[test]
fn a_hang_names_its_block_and_keeps_the_blocks_before() {
    let (row, outcome) =
        row_on(Scripted { runs_before_hanging: 1, ..Scripted::new(DeviceKind::Silicon) });
    assert_eq!(outcome, Err(BackendError::Hang("block1: no answer".into())));
    assert!(row["block0_cross"]["eager_block_us"].is_number() && row["eager_us"].is_null());
}
