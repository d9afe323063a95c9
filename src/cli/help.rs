//! The layout of the help: commands by job, and a `-h` that fits a screen.

use clap::{Arg, Command};

const JOBS: [(&str, &[&str]); 5] = [
    ("Run a model", &["run", "model", "plan", "dit-block", "dit-plan"]),
    ("Find a faster config", &["tune", "advise"]),
    ("Sweep one operation", &["prefill-matmul", "batched-gemm", "attention", "op"]),
    ("Read reports", &["report", "compare", "merge", "export"]),
    ("Check and set up", &["predict", "calibrate", "replay", "doctor", "completions"]),
];

/// Only `--help` shows these flags and those of the device.
const SELDOM_NEEDED: &str = "aiclk-mhz llm-s vit-m quick check a-dtypes l1-taken math-approx batch \
    core-grid distributions packer-l1-acc presets weights-layout max-gain-error seed only skip iters \
    reps no-validate card grid dram-grid top activations shard shortest-edge embodiment";

pub(super) fn laid_out(command: Command) -> Command {
    let line = |name: &&str| {
        Some(format!("  {name:<15} {}\n", command.find_subcommand(name)?.get_about()?))
    };
    let job = |(job, names): (&str, &[&str])| {
        format!("{job}:\n{}\n", names.iter().filter_map(line).collect::<String>())
    };
    let jobs = JOBS.map(job).concat();
    command
        .help_template(format!(
            "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{jobs}Options:\n{{options}}{{after-help}}"
        ))
        .mut_subcommands(|command| {
            // A command that only opens the device has nothing else to show.
            let is_doctor = command.get_name() == "doctor";
            command.mut_args(|flag| {
                let is_hidden = is_seldom_needed(&flag) && !is_doctor;
                flag.hide_short_help(is_hidden)
            })
        })
}

fn is_seldom_needed(flag: &Arg) -> bool {
    flag.get_help_heading() == Some("Device")
        || SELDOM_NEEDED.split_whitespace().any(|long| flag.get_long() == Some(long))
}
