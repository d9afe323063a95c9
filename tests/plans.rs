//! `gr00t-bench plan` on tiny models.

mod common;

use common::{Folder, golden};
use serde_json::Value;

/// `model` gives the plan's figures, whatever its default gate would say of them.
const FIGURES: [&str; 5] = ["status", "kl", "top1_agreement", "rel_l2", "predicted_us"];

fn source(name: &str) -> String {
    format!("'{}'", golden(&format!("models/{name}")))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Returns the rows that `model` gives.
fn model(folder: &Folder, line: &str) -> Vec<Value> {
    folder.emulate(&format!("model {line} --out model.json"));
    folder.rows("model.json")
}

fn long_text() -> String {
    let start = "Twelve plates stay put, and the quick robot lifts a cup over number";
    [1, 2, 3].map(|number| format!("{start} {number} of them!\n")).concat()
}

fn named<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["variant"] == name).unwrap()
}

#[test]
fn a_plan_meets_each_kind_of_budget_and_its_sweep_file_repeats_it() {
    for (name, flags, key, flag) in [
        ("llama", "--rows 32", "kl", "--max-kl"),
        ("qwen2", "--rows 40 --tuned", "top1_agreement", "--min-top1-agreement"),
        ("vit", "--tuned", "kl", "--max-kl"),
        ("gr00t", "--part vision", "rel_l2", "--budget"),
    ] {
        let (folder, subject) = (Folder::new(), format!("{} {flags}", source(name)));
        let uniform = model(&folder, &subject);
        let sign = if key == "top1_agreement" { -1.0 } else { 1.0 };
        let limit = number(&named(&uniform, "bfp8_LoFi_fp32acc")[key]) * (1.0 + sign * 0.01);
        let is_within = |row: &&Value| sign * number(&row[key]) <= sign * limit;

        let run =
            folder.emulate(&format!("plan {subject} {flag} {limit} --out plan.toml")).exits(0);
        assert!(run.stdout.lines().all(|line| line.chars().count() <= 100), "{}", run.stdout);
        let rows = folder.rows("plan.json");
        assert!(rows[0]["variant"] == "plan" && is_within(&&rows[0]), "{name}");
        let times = uniform.iter().filter(is_within).map(|row| number(&row["predicted_us"]));
        let best = times.fold(f64::INFINITY, f64::min);
        let plan = &folder.json("plan.json")["results"]["plan"];
        assert_eq!(plan["held_out"]["trials"][0]["within_budget"], true, "{name}");
        if plan["held_out"]["rejected"].is_null() {
            assert!(rows.iter().all(|row| number(&row["predicted_us"]) <= 1.01 * best), "{name}");
        }

        let repeated = model(&folder, &(subject.replace("--tuned", "") + " --sweep plan.toml"));
        for (again, row) in repeated.iter().zip(&rows) {
            assert_eq!(FIGURES.map(|key| &again[key]), FIGURES.map(|key| &row[key]), "{name}");
            assert_eq!(again["layers"], row["layers"], "{name}");
        }
    }
}

#[test]
fn estimates_from_the_first_tokens_are_near_the_divergence_of_all() {
    let (folder, subject) = (Folder::new(), source("llama") + " --rows 140");
    folder
        .emulate(&format!(
            "plan {subject} --max-kl 0.001 --variants bfp8_LoFi_fp32acc --out p.json"
        ))
        .exits(0);
    let estimate = &folder.json("p.json")["results"]["plan"]["uniform_estimates"][0];
    let measured = model(&folder, &format!("{subject} --variants bfp8_LoFi_fp32acc"));
    let ratio = number(&estimate["estimated_kl"]) / number(&measured[0]["kl"]);
    // A model this narrow gives the estimator few independent columns.
    assert!((0.4..2.5).contains(&ratio), "{ratio}");
}

#[test]
fn sensitivity_is_measured_on_the_start_of_the_planned_input() {
    let folder = Folder::new();
    let [whole, start] = [140, 128].map(|rows| {
        let flags = format!("--rows {rows} --max-kl 0.001 --variants bf16_HiFi4_fp32acc");
        folder.emulate(&format!("plan {} {flags} --out p.json", source("llama"))).exits(0);
        let plan = &folder.json("p.json")["results"]["plan"];
        number(&plan["sensitivity"][0]["settings"][0]["squared_error"])
    });
    assert_eq!(whole, start);
}

#[test]
fn no_plan_is_written_or_exported_if_none_holds_on_the_held_out_input() {
    let (folder, llama) = (Folder::new(), source("llama"));
    // Six tokens can all agree with the reference, but a model with random weights has near ties in 187.
    folder.write("a.txt", "The arm\n");
    folder.write("b.txt", long_text());
    let line =
        format!("plan {llama} --text a.txt --held-out b.txt --min-top1-agreement 1 --out p.toml");
    let stdout = folder.emulate(&line).exits(1).stdout;
    assert!(stdout.contains("held-out") && !folder.path("p.toml").exists(), "{stdout}");
    folder.run("export p.json --format ttnn").refuses(&["no winner"]);
}

#[test]
fn a_plan_that_misses_on_the_held_out_input_steps_back_until_it_holds() {
    let (folder, llama) = (Folder::new(), source("llama"));
    folder.write("a.txt", "The arm\n");
    folder.write("b.txt", long_text());
    let budget = "--min-top1-agreement 0.97 --variants bf16_HiFi4_fp32acc";
    folder
        .emulate(&format!("plan {llama} --text a.txt --held-out b.txt {budget} --out p.toml"))
        .exits(0);
    assert!(folder.json("p.json")["results"]["plan"]["held_out"]["rejected"].is_array());
    for text in ["a.txt", "b.txt"] {
        let rows = model(&folder, &format!("{llama} --text {text} --sweep p.toml"));
        assert!(rows.iter().all(|row| number(&row["top1_agreement"]) >= 0.97), "{text}");
    }
}

#[test]
fn accuracy_is_not_given_away_for_under_one_percent_of_the_time() {
    let (folder, subject) = (Folder::new(), source("llama") + " --rows 32");
    // So small a model takes nearly the same time in any format.
    let fast = "name = 'fast'\nw_dtype = 'bfp4'\nfidelity = 'LoFi'\nfp32_acc = false";
    folder.write(
        "s.toml",
        format!("[[variant]]\n{fast}\n[[variant]]\nname = 'near'\nfidelity = 'HiFi4'"),
    );
    let gate = "--max-kl 9 --max-rel-l2 9 --min-pcc 0";
    let stdout = folder
        .emulate(&format!("model {subject} --sweep s.toml {gate} --out m.json"))
        .exits(0)
        .stdout;
    let rows = folder.rows("m.json");
    let ratio = |key: &str| number(&rows[1][key]) / number(&rows[0][key]);
    assert!(ratio("predicted_us") > 1.0 && ratio("predicted_us") < 1.01 && ratio("kl") < 1.0);
    assert!(stdout.contains(": near (") && stdout.contains("within 1%"), "{stdout}");

    let stdout = folder
        .emulate(&format!("plan {subject} --sweep s.toml --max-kl 9 --out p.json"))
        .exits(0)
        .stdout;
    let plan = &folder.json("p.json")["results"]["plan"];
    let trials = plan["trials"].as_array().unwrap();
    let fastest =
        trials.iter().map(|own| number(&own["predicted_us"])).fold(f64::INFINITY, f64::min);
    let near = trials.iter().filter(|own| number(&own["predicted_us"]) <= 1.01 * fastest);
    let least = near.map(|own| number(&own["kl"])).fold(f64::INFINITY, f64::min);
    assert_eq!(number(&folder.rows("p.json")[0]["kl"]), least);
    assert!(plan["passed_over"].is_string() && stdout.contains("within 1%"), "{stdout}");
}

const EARLIER_PLAN: &str = "# Written by `gr00t-bench plan`.";

#[test]
fn an_impossible_budget_says_how_close_it_came_and_keeps_the_earlier_plan() {
    let folder = Folder::new();
    folder.write("p.toml", EARLIER_PLAN);
    let line = format!("plan {} --rows 16 --max-kl 1e-12 --out p.toml", source("qwen3"));
    let stdout = folder.emulate(&line).exits(1).stdout;
    let closest = number(&folder.rows("p.json")[0]["kl"]);
    assert!(stdout.contains(&format!("closest reached kl {closest:.5}")), "{stdout}");
    assert_eq!(std::fs::read_to_string(folder.path("p.toml")).unwrap(), EARLIER_PLAN);
}

#[test]
fn the_export_names_every_matmul_with_its_planned_dtype() {
    let folder = Folder::new();
    folder.emulate(&format!("plan {} --rows 32 --tuned --out p.json", source("llama"))).exits(0);
    let module = folder.run("export p.json --format ttnn").exits(0).stdout;
    for site in folder.json("p.json")["results"]["plan"]["sensitivity"].as_array().unwrap() {
        let [stage, projection, planned] =
            ["stage", "projection", "planned"].map(|key| site[key].as_str().unwrap());
        let suffix = if projection == "ff1" { ".gate" } else { "" };
        let (before, _) = module.split_once(&format!("\"{stage}.{projection}{suffix}\"")).unwrap();
        let dtype = match &planned[..4] {
            "bf16" => "bfloat16",
            "bfp8" => "bfloat8_b",
            _ => "bfloat4_b",
        };
        let key = before.lines().rev().nth(1).unwrap();
        assert!(key.contains(&format!(", ttnn.{dtype}, (")), "{site}: {key}");
    }
    assert!(module.contains("\"block1.ff1.up\""));
}

#[test]
fn what_cannot_be_planned_is_refused() {
    let (folder, llama) = (Folder::new(), source("llama"));
    folder.write("a.txt", "The arm lifts the cup.");
    for (line, cause) in [
        (source("siglip_vision") + " --max-kl 0.1", "no logits"),
        (source("gr00t"), "--part"),
        (format!("{llama} --resume"), "one search"),
        (format!("{llama} --min-top1-agreement 1.5"), "at most 1"),
        (format!("{llama} --held-out a.txt"), "needs --text"),
        (format!("{llama} --text a.txt --held-out a.txt"), "is the one that is planned on"),
        (format!("{llama} --text a.txt --held-out absent.txt"), "absent.txt"),
        (format!("{llama} --text a.txt --out a.txt"), "a.txt"),
    ] {
        folder.emulate(&format!("plan {line}")).refuses(&[cause]);
    }
}
