//! `dit-plan`.

use super::*;

#[test]
fn a_plan_meets_its_budget_and_its_sweep_file_repeats_it() {
    let tiny = Tiny::new();
    let mut times = Vec::new();
    for budget in [0.012, 0.02, 0.5] {
        let stdout =
            tiny.run(&format!("dit-plan --budget {budget} --timesteps 0,250")).exits(0).stdout;
        assert!(stdout.lines().all(|line| line.chars().count() <= 100), "{stdout}");
        let results = tiny.0.json("report.json")["results"].take();
        let planned = &results["variant_plan"];
        assert!(number(&planned["rel_l2"]) <= budget);
        let rates: Vec<f64> = results["plan"]["ranking"]
            .as_array()
            .unwrap()
            .iter()
            .map(|saving| number(&saving["squared_error_per_us"]))
            .collect();
        assert!(!rates.is_empty() && rates.is_sorted());

        let repeated = tiny.results("--sweep report.toml");
        assert_eq!(repeated["variant_plan"], *planned);

        // No variant of the whole default sweep is both within the budget and over 1% faster.
        tiny.run(&format!(
            "dit-block --timesteps 0,250 --max-rel-l2 {budget} --min-pcc 0 --max-gain-error 1"
        ));
        let uniform = tiny.0.json("report.json")["results"].take();
        let passing = uniform.as_object().unwrap().values().filter(|row| row["status"] == "ok");
        let best = passing.map(|row| number(&row["predicted_us"])).reduce(f64::min);
        let shown = results["plan"]["best_uniform"]
            .as_str()
            .map(|name| number(&results[format!("variant_{name}")]["predicted_us"]));
        let held_out = &results["plan"]["held_out"];
        assert!(number(&held_out["trials"][0]["rel_l2"]) <= budget);
        // The first mix for the tightest budget misses it on the held-out input.
        assert!(budget > 0.012 || held_out["rejected"].is_array());
        if let Some(best) = best.filter(|_| held_out["rejected"].is_null()) {
            assert!(shown.unwrap().max(number(&planned["predicted_us"])) <= 1.01 * best);
        }
        times.push(number(&planned["predicted_us"]));
    }
    assert!(times[0] > times[1] && times[1] >= times[2], "{times:?}");
}

#[test]
fn where_precision_costs_time_the_search_starts_from_its_rival() {
    let tiny = Tiny::new();
    let card = include_str!("../../core/src/hardware/card_p150a.toml").lines();
    let slow = |line: &str| match line.split_once(" = ") {
        Some((key @ ("dram_read_gbs" | "dram_read_other_gbs"), _)) => format!("{key} = 4.0"),
        _ => line.into(),
    };
    tiny.0.write("card.toml", card.map(slow).collect::<Vec<_>>().join("\n"));
    tiny.run("dit-plan --budget 0.03 --card card.toml --variants bfp8_HiFi2_fp32acc").exits(0);
    let results = tiny.0.json("report.json")["results"].take();
    let trials = results["plan"]["trials"].as_array().unwrap();
    let names = Vec::from_iter(trials.iter().map(|trial| trial["name"].as_str().unwrap()));
    assert_eq!(names[..2], ["bfp8_HiFi2_fp32acc", "mix1"]);
    assert!(names[2..].iter().all(|name| name.starts_with("mix")), "{names:?}");
    let planned = number(&results["variant_plan"]["predicted_us"]);
    assert!(planned <= 1.01 * number(&trials[0]["predicted_us"]));
    assert!(number(&results["plan"]["held_out"]["trials"][0]["rel_l2"]) <= 0.03);
}

#[test]
fn estimates_are_near_what_a_chained_run_gives() {
    let tiny = Tiny::new();
    tiny.run("dit-plan --budget 0.05").exits(0);
    let estimates = tiny.0.json("report.json")["results"]["plan"]["uniform_estimates"].take();
    let measured = tiny.results("--chain");
    for estimate in estimates.as_array().unwrap() {
        let row = &measured[format!("variant_{}", estimate["name"].as_str().unwrap())];
        let ratio = number(&estimate["estimated_rel_l2"]) / number(&row["rel_l2"]);
        assert!((0.5..1.5).contains(&ratio), "{estimate} against {}", row["rel_l2"]);
    }
}

#[test]
fn a_projection_that_cannot_reach_the_output_is_made_cheapest_first() {
    let tiny = Tiny::new().edit(TAPS, |taps| taps.retain(|name, _| !name.ends_with("_out"))).edit(
        WEIGHTS,
        |weights| {
            weights
                .get_mut("action_head.model.transformer_blocks.2.ff.net.2.weight")
                .unwrap()
                .data_mut()
                .fill(0.0)
        },
    );
    tiny.run("dit-plan --budget 0.012").exits(0);
    let matmuls = tiny.0.json("report.json")["results"]["plan"]["sensitivity"].take();
    for matmul in matmuls.as_array().unwrap().iter().filter(|matmul| matmul["projection"] == "ff1")
    {
        let is_bfp4 = matmul["planned"].as_str().unwrap().starts_with("bfp4");
        assert_eq!(
            is_bfp4,
            matmul["stage"] == "block2",
            "{}: {}",
            matmul["stage"],
            matmul["planned"]
        );
    }
}

const EARLIER_PLAN: &str = "# Written by `gr00t-bench dit-plan`.";

#[test]
fn an_impossible_budget_says_how_close_it_came_and_keeps_the_earlier_plan() {
    let tiny = Tiny::new();
    tiny.0.write("report.toml", EARLIER_PLAN);
    let stdout = tiny.run("dit-plan --budget 0.0001").exits(1).stdout;
    let closest = number(&tiny.0.json("report.json")["results"]["variant_plan"]["rel_l2"]);
    assert!(stdout.contains(&format!("closest reached rel_l2 {closest:.5}")), "{stdout}");
    assert_eq!(std::fs::read_to_string(tiny.0.path("report.toml")).unwrap(), EARLIER_PLAN);
    tiny.run("dit-plan --budget nan").refuses(&["finite"]);
}

#[test]
fn a_tuned_plan_keeps_its_configs_on_another_card() {
    let tiny = Tiny::new();
    tiny.run("dit-plan --budget 0.03 --tuned").exits(0);
    let planned = tiny.0.json("report.json")["results"]["variant_plan"].take();
    let card = include_str!("../../core/src/hardware/card_p150a.toml").lines();
    let slow_steps = |line| if str::starts_with(line, "step_us") { "step_us = 1e-6" } else { line };
    let slow_reads =
        |line| if str::starts_with(line, "tile_read_us") { "tile_read_us = 9.0" } else { line };
    tiny.0.write("card.toml", card.map(slow_steps).map(slow_reads).collect::<Vec<_>>().join("\n"));

    let configs = |row: &Value| ["block0_cross", "head"].map(|key| row[key]["configs"].clone());
    let repeated = &tiny.results("--sweep report.toml --card card.toml")["variant_plan"];
    assert!(configs(&planned).iter().all(Value::is_object));
    assert_eq!(configs(repeated), configs(&planned));
    assert_eq!(repeated["rel_l2"], planned["rel_l2"]);
    assert_ne!(repeated["predicted_us"], planned["predicted_us"]);
}

#[test]
fn a_plan_holds_on_given_taps_too_and_its_answer_fits_one_screen() {
    let tiny = Tiny::new();
    let mut taps = read_tensors(tiny.0.path(TAPS));
    taps.retain(|name, _| {
        name.contains("dit_in") || name.contains("mask") || name.contains("temb")
    });
    let input = taps.get_mut("step0_dit_in_sa_embs").unwrap();
    *input = input.map(|value| value / 16.0);
    write_tensors(&tiny.0.path("other/all.safetensors"), &taps);

    let run = tiny.run("dit-plan --budget 0.03 --held-out other").exits(0);
    assert!((run.stdout + &run.stderr).lines().count() <= 40);
    let checked = tiny.0.json("report.json")["results"]["plan"]["held_out"]["trials"][0].take();
    tiny.0
        .emulate(
            "dit-block --checkpoint checkpoint --golden other --sweep report.toml --out o.json",
        )
        .exits(0);
    assert_eq!(tiny.0.json("o.json")["results"]["variant_plan"]["rel_l2"], checked["rel_l2"]);
    assert!(number(&checked["rel_l2"]) <= 0.03);
    tiny.run("dit-plan --held-out taps").refuses(&["is the one that is planned on"]);
}
