//! GR00T's real sizes, against torch's taps and the simulator's outputs in `golden/dit`.
//! Those were recorded with the weights that seed 0 makes up.

use super::*;

fn expected_results() -> Value {
    serde_json::from_slice(&std::fs::read(golden("dit/expected/report.json")).unwrap()).unwrap()
}

/// Every key of `expected` is in `got`, with figures that agree.
fn assert_holds(got: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| assert_holds(&got[key], value, &format!("{path}.{key}"))),
        Value::Number(_) => {
            let tolerance = if path.ends_with("max_abs") { 2e-5 } else { 1e-9 };
            let gap = got.as_f64().map(|got| (got - number(expected)).abs());
            assert!(gap.is_some_and(|gap| gap < tolerance), "{path} is {got}, not {expected}");
        }
        _ => assert_eq!(got, expected, "{path}"),
    }
}

#[test]
fn all_15_variants_give_the_simulators_bits_and_its_report() {
    let folder = Folder::new();
    let mut command = folder.command("dit-block --backend emulator --save-outputs outputs");
    command.env("GR00T_BENCH_GOLDEN", golden("dit/taps/fp32_math/tensors"));
    command.env("GR00T_BENCH_GOLDEN_BF16", golden("dit/taps/bf16_sdpa/tensors"));
    let stdout = Finished::of(&mut command).exits(0).stdout;
    let report = folder.json("results/mb2_bfp8_dit_block.json");
    let expected = expected_results();
    assert_holds(&report["results"], &expected, "results");

    let names: Vec<&str> = expected
        .as_object()
        .unwrap()
        .keys()
        .filter_map(|key| key.strip_prefix("variant_"))
        .collect();
    assert_eq!(names.len(), 15);
    for name in names {
        let got = read_tensors(folder.path(format!("outputs/{name}.safetensors")));
        let recorded = read_tensors(golden(&format!("dit/expected/{name}.safetensors")));
        assert!(got == recorded, "{name} differs from the simulator's outputs");
        assert!(stdout.contains(name), "{name} is not in:\n{stdout}");
        let row = &report["results"][format!("variant_{name}")];
        assert_eq!(row["verified"], true);
        assert_eq!(row["block0_cross"].get("eager_block_us"), Some(&Value::Null));
    }
    assert_eq!(report["made_up"], serde_json::json!(["weights"]));
    assert!(stdout.lines().all(|line| line.chars().count() <= 100), "{stdout}");
}

#[test]
fn the_reference_matches_every_tap_to_1e_4() {
    let folder = Folder::new();
    let taps = golden("dit/taps/fp32_math");
    folder
        .run(&format!("dit-block --cpu-only --blocks 0-3 --golden '{taps}' --out r.json"))
        .exits(0);
    assert!(!folder.path("r.json").exists());
    let results = &folder.json("r_cpu_only.json")["results"];
    let checks = results["cpu_reference_vs_golden"].as_object().unwrap();
    let taps: Vec<_> = checks.iter().filter(|(key, _)| key.ends_with("_vs_golden")).collect();
    assert_eq!(taps.len(), 9);
    for (key, check) in taps {
        assert!(number(&check["max_abs"]) < 1e-4, "{key}: {check}");
    }
    assert!(results.as_object().unwrap().keys().all(|key| !key.starts_with("variant_")));
}

#[test]
fn a_fresh_machine_makes_up_weights_and_inputs_and_says_so() {
    let folder = Folder::new();
    let stdout =
        folder.emulate("dit-block --variants bfp8_HiFi2_fp32acc --out r.json").exits(0).stdout;
    assert!(
        stdout.contains("weights and inputs are made up") && stdout.contains("predicted"),
        "{stdout}"
    );
    let results = &folder.json("r.json")["results"];
    let row = &results["variant_bfp8_HiFi2_fp32acc"];
    assert!((0.9995..1.0).contains(&number(&row["pcc"])), "{row}");
    assert_eq!(results["model"]["architecture"]["blocks"], 32);
    assert_eq!(results["cpu_reference_vs_golden"]["block0_num_valid_keys"], 35);
    // With no tap to match, the reference must not be shown as matching one.
    assert_eq!(
        results["cpu_reference_vs_golden"]["block0_out_vs_golden"].get("pcc"),
        Some(&Value::Null)
    );
}

#[test]
fn seeds_that_share_a_low_byte_make_up_other_weights() {
    let folder = Folder::new();
    let taps = golden("dit/taps/fp32_math");
    // The taps come from the weights of seed 0, so the reference must miss them.
    let finished =
        folder.run(&format!("dit-block --cpu-only --blocks 0 --seed 256 --golden '{taps}'"));
    assert!(finished.exits(1).stderr.contains("does NOT match"));
}
