//! Time and peak memory of whole commands on the emulator: `cargo bench --bench commands [WORD]`.
//! A word keeps only the commands whose names hold it. A plan also shows its runs.

#[path = "../tests/common/profile.rs"]
mod profile;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gr00t_bench::views::console;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use profile::{AUTO, Line};
use serde_json::Value;

/// Asks this program to run one command. Peak memory is kept for all of a process's children
/// together, so each command needs a parent of its own.
const MEASURE: &str = "--measure";
const PLAN: &str = "plan.json";
const SMOL: &str = "model HuggingFaceTB/SmolLM2-135M-Instruct --rows 512";

fn commands() -> Vec<(&'static str, String)> {
    // Ten neighbouring row counts for each default one: ten times the cases, at the same cost each.
    let tenfold = |rows: &[usize]| {
        rows.iter()
            .flat_map(|&rows| rows - 9..=rows)
            .map(|rows| rows.to_string())
            .collect::<Vec<_>>()
            .join(",")
    };
    let (llm, vit) = (tenfold(&[128, 256, 512, 1024]), tenfold(&[256, 352, 1792]));
    let smol = |more: &str| format!("{SMOL} --variants bfp8_HiFi2_fp32acc{more}");
    vec![
        ("default sweep", "prefill-matmul".into()),
        ("llm group", "prefill-matmul --groups llm".into()),
        ("15 DiT variants", "dit-block".into()),
        ("one DiT variant", "dit-block --variants bfp8_HiFi2_fp32acc".into()),
        ("32 DiT blocks", "dit-block --variants bfp8_HiFi2_fp32acc --blocks 0-31 --chain".into()),
        ("32 DiT blocks, plan", format!("dit-plan --budget 0.03 --tuned --out {PLAN}")),
        ("tune", "tune".into()),
        ("batched GEMM", "batched-gemm".into()),
        ("attention", "attention".into()),
        // These download the model. Their differences from the first are the costs of single variants.
        ("SmolLM2", smol("")),
        ("SmolLM2 + LoFi", smol(",bfp8_LoFi_fp32acc")),
        ("SmolLM2 + HiFi2", smol(",bf16_HiFi2_fp32acc")),
        ("SmolLM2 + HiFi4", smol(",bf16_HiFi4_fp32acc")),
        ("advise", "advise 200.csv".into()),
        ("advise, all new", "advise 200000.csv".into()),
        (
            "SmolLM2, plan",
            SMOL.replacen("model", "plan", 1) + " --max-kl 0.02 --tuned --out " + PLAN,
        ),
        ("tenfold sweep", format!("prefill-matmul --llm-s {llm} --vit-m {vit}")),
    ]
}

/// Writes a profile of 200,000 matmuls of 2.5 kB each, of which `distinct` differ.
fn write_profile(path: &Path, distinct: usize) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for call in 0..200_000 {
        let kind = call % distinct;
        let dims = [32 + kind / 256 * 5, 256 * (1 + kind % 16), 256 * (1 + kind / 16 % 16)];
        let line = Line::matmul(dims, AUTO, dims.iter().product::<usize>() as u64 / 20_000);
        let text = profile::csv(&[line.with("KERNEL SOURCE", "reader.cpp ".repeat(180))]);
        let (header, line) = text.split_once('\n').context("a profile has a header")?;
        if call == 0 {
            writeln!(file, "{header}")?;
        }
        file.write_all(line.as_bytes())?;
    }
    Ok(file.flush()?)
}

fn measure(name: &str, line: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    if let Some(file) = line.strip_prefix("advise ") {
        write_profile(&folder.path().join(file), file.trim_end_matches(".csv").parse()?)?;
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_gr00t-bench"));
    command
        .args(line.split(' '))
        .args(["--backend", "emulator"])
        .current_dir(folder.path())
        .stdout(Stdio::null());
    let started = Instant::now();
    let output = command.output()?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(
        output.status.success(),
        "{name}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu = (usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1e3;
    let megabytes = usage.max_rss() as f64 * 1024.0 / 1e6;
    console::print(format_args!(
        "{name:<20} {seconds:>7.1} s {cpu:>7.1} s of CPU {megabytes:>6.0} MB"
    ))?;
    if line.ends_with(PLAN) { show_runs(&folder.path().join(PLAN)) } else { Ok(()) }
}

fn show_runs(report: &Path) -> Result<()> {
    let report: Value = serde_json::from_slice(&std::fs::read(report)?)?;
    let (plan, mut lines) = (&report["results"]["plan"], Vec::new());
    for (input, trials) in [
        ("planned", &plan["trials"]),
        ("held out", &plan["held_out"]["trials"]),
        ("held out", &plan["held_out"]["rejected"]),
    ] {
        for trial in trials.as_array().into_iter().flatten() {
            let figure = |key: &str| trial[key].as_f64().map(|own| format!("{own:.4}"));
            let figures =
                ["predicted_us", "rel_l2", "kl"].map(|key| figure(key).unwrap_or_default());
            let name = trial["name"].as_str().unwrap_or_default();
            lines.push([&[input.into(), name.into()][..], &figures].concat());
        }
    }
    console::print(console::table(&["input", "run", "predicted us", "rel_l2", "kl"], lines))?;
    let (chosen, uniform) = (&plan["chosen_trial"], &plan["best_uniform"]);
    console::print(format_args!("the plan is {chosen}, and the best uniform variant {uniform}"))
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, name, line] = &words[..]
        && flag == MEASURE
    {
        return measure(name, line);
    }
    for (name, line) in
        commands().into_iter().filter(|(name, _)| words.iter().all(|word| name.contains(word)))
    {
        let status = Command::new(std::env::current_exe()?)
            .args([MEASURE, name, &line])
            .status()
            .context(name)?;
        ensure!(status.success(), "{name} failed");
    }
    Ok(())
}
