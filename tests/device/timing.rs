//! The arithmetic of timing against the scripted clock, and what stays resident. Expected times are
//! worked out by hand from the costs in `scripted.rs`.

use gr00t_bench::backend::{BackendError, TimingPlan};
use gr00t_bench::graph::{Graph, Operand, Value};
use gr00t_bench::hardware::{ComputeConfig, DType, Fidelity, Matmul};
use gr00t_bench::ops::Add;
use gr00t_bench::tensor::Tensor;

use crate::common::Finished;
use crate::rig::Rig;
use crate::script::{Fault, Script, VICTIM};

crate::trials![
    a_sample_runs_from_idle_to_idle_without_compiling_or_uploading,
    hoisted_steps_are_left_out_of_the_time,
    the_report_holds_medians_and_what_follows_from_them,
    a_skipped_write_in_an_inner_step_reaches_the_output,
    operands_make_way_when_memory_runs_out,
    a_long_graph_frees_its_intermediates,
    a_model_times_each_distinct_layer_once_and_adds_them_up,
];

const PLAN: TimingPlan = TimingPlan { warmup: 2, iters: 4, reps: 5 };

fn ones() -> Operand {
    Operand::new(Tensor::zeros([2, 2]).map(|_| 1.0), DType::Bf16)
}

fn square(graph: &mut Graph, x: Value, fidelity: Fidelity) -> Value {
    let case = Matmul::new([2; 3], DType::Bf16, ComputeConfig::new(fidelity, false));
    graph.apply(case, [x, x]).unwrap()
}

/// `x` squared at each fidelity in turn.
fn squares(x: &Operand, fidelities: &[Fidelity]) -> Graph {
    let mut graph = Graph::default();
    let x = graph.input(x);
    let result = fidelities.iter().fold(x, |x, &fidelity| square(&mut graph, x, fidelity));
    graph.output(result);
    graph
}

fn a_sample_runs_from_idle_to_idle_without_compiling_or_uploading() {
    let rig = Rig::new(Script::default());
    let mut backend = rig.open(&[]);

    // The host is the slower: 4 x 50 to dispatch, 20 for the last kernel, 4 to synchronise.
    let timed = backend.time(&squares(&ones(), &[Fidelity::LoFi]), PLAN).unwrap().unwrap();
    assert_eq!(timed.eager_us, [56.0; 5]);
    // 8 to launch, 4 x 20, 4 to synchronise and the noise. The first replay, with 900, is no sample.
    assert_eq!(timed.trace_us, [23.0, 25.0, 123.0, 24.0, 26.0]);
    assert_eq!(timed.outputs[0].data(), [2.0; 4]);

    // The device is the slower: 50 for the first dispatch, 4 x 80, and 4. Even with no warm-up asked
    // for, compiling stays out of the samples and of the capture.
    let cold = TimingPlan { warmup: 0, ..PLAN };
    let timed = backend.time(&squares(&ones(), &[Fidelity::HiFi4]), cold).unwrap().unwrap();
    assert_eq!(timed.eager_us, [93.5; 5]);
    assert_eq!(timed.trace_us[0], 83.0);
}

fn hoisted_steps_are_left_out_of_the_time() {
    let mut graph = Graph::default();
    let x = graph.input(&ones());
    let hoisted = square(&mut graph, x, Fidelity::HiFi4);
    graph.start_timed_part();
    let product = square(&mut graph, hoisted, Fidelity::LoFi);
    let sum = graph.apply(Add::default(), [product, hoisted]).unwrap();
    graph.output(sum);
    graph.output(hoisted);

    let rig = Rig::new(Script::default());
    let timed = rig.open(&[]).time(&graph, PLAN).unwrap().unwrap();
    // 8 + 4 x (20 + 5) + 4, and 8 x 50 + 5 + 4.
    assert_eq!((timed.trace_us[0], timed.eager_us[0]), (28.0, 102.25));
    assert_eq!([timed.outputs[0].data(), timed.outputs[1].data()], [[10.0; 4], [2.0; 4]]);
}

fn the_report_holds_medians_and_what_follows_from_them() {
    let rig = Rig::new(Script::default());
    rig.sweep("").exits(0);
    // HiFi4 is far behind the leader, so it is timed once. Its samples are 83, 85, 183, 84 and 86.
    let row = &rig.rows()[3];
    assert_eq!((row["trace_us"].as_f64(), row["eager_us"].as_f64()), (Some(85.0), Some(93.5)));
    assert_eq!(row["trace_samples"]["us"], serde_json::json!([83.0, 85.0, 183.0, 84.0, 86.0]));
    assert_eq!(row["trace_samples"]["spread_us"], 2.0);
    // The scripted card has no driver to give its clock.
    assert_eq!(row.get("min_aiclk_mhz"), Some(&serde_json::Value::Null));
    // Two tiles of 2048 bytes in 85 microseconds.
    assert!((row["weight_gbs_trace"].as_f64().unwrap() - 0.048).abs() < 0.005, "{row}");
}

fn a_skipped_write_in_an_inner_step_reaches_the_output() {
    let rig = Rig::new(Script::with(Fault::SkippedRow));
    let (mut backend, x) = (rig.open(&[]), ones());
    // The first run leaves the right values in the buffers that the second gets.
    assert_eq!(backend.run(&squares(&x, &[Fidelity::LoFi; 2])).unwrap()[0].data(), [8.0; 4]);
    let outputs = backend.run(&squares(&x, &[VICTIM, Fidelity::LoFi])).unwrap();
    assert!(outputs[0].data().iter().all(|value| value.is_nan()));
}

fn operands_make_way_when_memory_runs_out() {
    let rig = Rig::new(Script { capacity: 3, ..Script::default() });
    let mut backend = rig.open(&[]);
    let operands = [ones(), ones(), ones(), ones()];
    for x in operands.iter().chain(&operands) {
        assert_eq!(backend.run(&squares(x, &[Fidelity::LoFi])).unwrap()[0].data(), [2.0; 4]);
    }
    let mut too_large = squares(&operands[0], &[Fidelity::LoFi]);
    operands.iter().for_each(|x| _ = too_large.input(x));
    assert!(
        matches!(backend.run(&too_large), Err(BackendError::Illegal(why)) if why.contains("Out of Memory"))
    );
}

fn a_long_graph_frees_its_intermediates() {
    let rig = Rig::new(Script { capacity: 3, ..Script::default() });
    let outputs = rig.open(&[]).run(&squares(&ones(), &[Fidelity::LoFi; 4])).unwrap();
    assert_eq!(outputs[0].data(), [32768.0; 4]);
}

fn a_model_times_each_distinct_layer_once_and_adds_them_up() {
    let rig = Rig::new(Script::default());
    let config = serde_json::json!({
        "model_type": "vit", "architectures": ["ViTForImageClassification"], "num_hidden_layers": 3,
        "hidden_size": 32, "num_attention_heads": 1, "intermediate_size": 32, "image_size": 32,
    });
    rig.folder.write("config.json", config.to_string());
    let line = "model config.json --no-check --variants bf16_HiFi2_fp32acc,bfp8_LoFi_fp32acc \
        --iters 4 --reps 5 --backend device --out out.json";
    let stdout = Finished::of(&mut rig.command(line)).exits(0).stdout;
    // A block has four matmuls and ten other results, and the head one and two. Launching,
    // synchronising and the median noise add 5 to each.
    for (row, [block, head]) in rig.rows().iter().zip([[215.0, 55.0], [135.0, 35.0]]) {
        let layers = row["layers"].as_array().unwrap().iter();
        let times: Vec<_> = layers.map(|layer| layer["trace_us"].as_f64().unwrap()).collect();
        assert_eq!(times, [block, block, block, head]);
        assert_eq!(row["trace_us"], 3.0 * block + head);
    }
    assert_eq!(rig.board.count("capture"), 2 * 2);
    assert!(stdout.contains("bfp8_LoFi_fp32acc (trace_us 440.0)"), "{stdout}");
}
