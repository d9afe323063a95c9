//! `predict` against ttnn for the operations other than the matmul: its verdicts and its keywords, as
//! recorded and on the mock device.

#[path = "mock/call_dice.rs"]
mod call_dice;
mod common;
#[allow(dead_code, reason = "the matmul's dice are not rolled here")]
#[path = "mock/dice.rs"]
mod dice;
#[path = "mock/port_dice.rs"]
mod port_dice;

use std::collections::BTreeMap;
use std::process::Command;

use common::{Finished, Folder, golden, json_lines};
use gr00t_bench::hardware::{P150_GRID, Spec};
use gr00t_bench::ops::{Call, Inputs, Op, Signature};
use gr00t_bench::record::TensorKeys;
use serde::Deserialize;
use serde_json::{Value, json};

/// Where ttnn 0.81.1 puts a core's first buffer.
const FIRST_BUFFER: u64 = 111_744;
const VERDICTS: &str = "ops/verdicts.jsonl";
const SIGNATURES: &str = "ttnn-signatures.json";

/// Causal attention that fits L1 only if its third chunk of keys and values is forgotten.
fn causal_clash() -> Value {
    let [q, kv] = [32, 8].map(|heads| json!({ "shape": [1, heads, 1024, 256], "memory": "l1" }));
    json!({
        "op": "sdpa", "inputs": [q, kv, kv], "out_memory": "l1", "is_causal": true, "q_chunk": 128,
        "k_chunk": 256, "fidelity": "HiFi2", "fp32_acc": false,
    })
}

fn read(name: &str) -> String {
    std::fs::read_to_string(golden(name)).unwrap()
}

fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

fn predict(cases: impl IntoIterator<Item = Value>) -> Finished {
    let folder = Folder::new();
    folder.write("cases.jsonl", lines(cases));
    folder.run("predict cases.jsonl")
}

fn assert_agrees(verdicts: &[Value]) {
    let answers =
        json_lines(&predict(verdicts.iter().map(|row| row["case"].clone())).exits(0).stdout);
    assert_eq!(answers.len(), verdicts.len());
    let disagrees = |(ours, theirs): &(&Value, &Value)| {
        let error = theirs["error"].as_str().unwrap_or_default();
        // An overflow and a clash both name the address at which the buffers end.
        let end = ["grow to ", "ends at "].iter().find_map(|words| error.split(words).nth(1));
        let end = end.and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        // A call for which ttnn may choose among several kernels has no figure.
        let always_has = "sdpa layer_norm rms_norm rotary add mul typecast softmax sdpa_decode";
        let has_figure =
            !ours["l1_bytes"].is_null() || always_has.split(' ').any(|op| ours["op"] == op);
        ours["error"].is_null() != error.is_empty()
            || has_figure
                && match theirs["buffers"].as_u64() {
                    Some(bytes) => ours["l1_bytes"] != FIRST_BUFFER + bytes,
                    None => end.is_some_and(|end| !ours["error"].to_string().contains(end)),
                }
    };
    let show = |(ours, theirs): (&Value, &Value)| {
        format!("{theirs}\n    {} {}", ours["l1_bytes"], ours["error"])
    };
    let faults: Vec<_> = answers.iter().zip(verdicts).filter(disagrees).map(show).collect();
    assert!(faults.is_empty(), "{} verdicts differ:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn recorded_verdicts_and_bytes_are_reproduced() {
    let verdicts = json_lines(&read(VERDICTS));
    assert_eq!(verdicts[0]["case"], causal_clash());
    assert!(verdicts[0]["error"].to_string().contains("1342720"));
    assert_agrees(&verdicts);
}

/// The call that a device would make for a case, and its inputs.
fn call_of(case: &Value) -> (Call, Inputs<Spec>) {
    let tensors = Vec::<Option<TensorKeys>>::deserialize(&case["inputs"]).unwrap_or_default();
    let inputs = Inputs(tensors).try_map(TensorKeys::spec).unwrap();
    let keys = case.as_object().unwrap();
    let op = inputs.optional(0).map_or_else(|| Op::from_keys(keys), |x| Op::with_defaults(keys, x));
    let op = op.unwrap();
    let mut outputs = op.outputs(&inputs).unwrap();
    if let Some(memory) = case["out_memory"].as_str() {
        outputs.iter_mut().for_each(|spec| spec.memory.placement = memory.parse().unwrap());
    }
    let grid = Deserialize::deserialize(&case["grid"]).unwrap_or(P150_GRID);
    (op.call(&Signature::new(inputs.clone(), outputs), grid), inputs)
}

fn signatures() -> BTreeMap<String, BTreeMap<String, String>> {
    serde_json::from_str(&read(SIGNATURES)).unwrap()
}

/// No case means this value, so it must be refused whether or not the key is one that is read.
#[test]
fn no_keyword_of_ttnn_is_ignored() {
    let matmul = json!({
        "M": 32, "K": 64, "N": 96, "w_dtype": "bfp8", "fidelity": "HiFi2", "fp32_acc": false,
        "config": { "family": "auto" },
    });
    let mut cases = BTreeMap::new();
    for name in ["linear", "experimental.minimal_matmul", "WormholeComputeKernelConfig"] {
        cases.insert(name.to_owned(), matmul.clone());
    }
    cases.insert("SDPAProgramConfig".into(), causal_clash());
    for row in json_lines(&read(VERDICTS)) {
        cases.entry(call_of(&row["case"]).0.name).or_insert(row["case"].clone());
    }
    let signatures = signatures();
    for (name, case) in cases {
        for keyword in signatures[&name].keys() {
            let mut case = case.clone();
            case[keyword] = json!({ "odd": 7 });
            let run = predict([case]);
            assert!(run.stdout.is_empty(), "{name} ignores `{keyword}`");
            run.exits(2);
        }
    }
}

#[test]
fn a_keyword_of_ttnn_may_say_what_the_case_does() {
    let x = json!({ "shape": [1, 1, 32, 192], "memory": "l1" });
    for (op, key, agreeing, other) in [
        ("rms_norm", "residual_input_tensor", json!(false), json!(true)),
        ("rms_norm", "weight", json!(false), json!(true)),
        ("rms_norm", "memory_config", json!("ttnn.L1_MEMORY_CONFIG"), json!("dram")),
        ("rms_norm", "throttle_level", json!("NO_THROTTLE"), json!("LEVEL_1")),
        ("qkv_heads", "kv_tied", json!(false), json!(true)),
        ("qkv_heads", "num_kv_heads", json!(2), json!(1)),
        ("add", "sub_device_id", json!(null), json!(1)),
        ("gelu_tanh", "variant", json!("GeluVariant.Tanh"), json!("Accurate")),
    ] {
        let inputs = vec![&x; if op == "add" { 2 } else { 1 }];
        let case = |value| json!({ "op": op, "inputs": inputs, "heads": 2, key: value });
        assert_eq!(predict([case(agreeing)]).exits(0).stderr, "");
        predict([case(other)]).refuses(&[&format!("`{key}`")]);
    }
}

/// With `UPDATE_SNAPSHOTS=1` this records the verdicts and the signatures afresh. With
/// `GR00T_BENCH_DICE=N` it rolls other cases, from that seed.
#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_gives_the_recorded_verdicts_and_signatures() {
    let seed = std::env::var("GR00T_BENCH_DICE").ok().map(|seed| seed.parse().unwrap());
    let mut dice = dice::Dice::new(seed.unwrap_or(0));
    let rolled = call_dice::TURNS.split_whitespace().cycle().take(440).map(|op| dice.call(op));
    let mut cases: Vec<Value> = [causal_clash()].into_iter().chain(rolled).collect();
    let turns = port_dice::TURNS.split_whitespace().cycle().take(360);
    cases.extend(turns.map(|op| dice.port_call(op)));

    let (folder, mut names) = (Folder::new(), signatures());
    let source = |case: &Value| {
        let (call, inputs) = call_of(case);
        let variables =
            if inputs.0.is_empty() { &["device"][..] } else { &["a", "b", "c", "d", "e"] };
        let given = variables.iter().zip(&inputs.0).filter_map(|(name, spec)| {
            let [dtype, layout, memory] = spec.as_ref()?.ttnn_form().map(|x| x.python(&[], None));
            Some((name, json!([spec.as_ref()?.shape, dtype, layout, memory])))
        });
        names.entry(call.name.clone()).or_default();
        json!({ "call": call.python(variables, None), "inputs": BTreeMap::from_iter(given) })
    };
    folder.write("calls.jsonl", lines(cases.iter().map(source)));
    let mut python = Command::new(std::env::var_os("GR00T_BENCH_PYTHON").unwrap());
    python.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mock/calls.py")]);
    python.args(["calls.jsonl", "verdicts.jsonl", "signatures.json"]).args(names.keys());
    Finished::of(python.current_dir(folder.path(".")).env("TT_LOGGER_LEVEL", "fatal")).exits(0);

    let written = |name| std::fs::read_to_string(folder.path(name)).unwrap();
    let mut verdicts = json_lines(&written("verdicts.jsonl"));
    verdicts.iter_mut().zip(cases).for_each(|(verdict, case)| verdict["case"] = case);
    let fresh = [(VERDICTS, lines(verdicts.clone())), (SIGNATURES, written("signatures.json"))];
    for (name, text) in fresh.into_iter().filter(|_| seed.is_none()) {
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            std::fs::write(golden(name), &text).unwrap();
        }
        assert!(text == read(name), "golden/{name} is stale; record it with UPDATE_SNAPSHOTS=1");
    }
    assert_agrees(&verdicts);
}
