//! The command line: one file for each subcommand, which parses, calls and prints.

mod advise;
mod attention;
mod axes;
mod batched_gemm;
mod calibrate;
mod compare;
mod device_flags;
mod dit_block;
mod dit_plan;
mod doctor;
mod export;
mod file_kinds;
mod gate;
mod help;
mod matmul_options;
mod merge;
mod model;
mod op;
mod options;
mod outcome;
mod plan;
mod planning;
mod policy;
mod predict;
mod prefill_matmul;
mod replay;
mod report;
mod run;
mod run_options;
mod selection;
mod session;
mod shapes;
mod stated;
mod stderr;
mod tune;
mod variants;

use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::outcome::Outcome;
use self::session::VERSION;
use crate::backend::BackendError;
use crate::backend::device::worker::{Ttnn, serve};
use crate::output;
use crate::views::console;

const EXAMPLES: &str = "\
Examples:
  gr00t-bench run my_model.py --its-own-flags
  gr00t-bench model HuggingFaceTB/SmolLM2-135M-Instruct
  gr00t-bench prefill-matmul --groups llm
  gr00t-bench dit-block --variants bfp8_HiFi2_fp32acc
  gr00t-bench tune --shape 128x2048x4096
  gr00t-bench advise ops_perf_results.csv
  gr00t-bench compare last-night.json tonight.json

Exit codes: 0 done; 1 a check failed; 2 bad usage or input; 3 the device or machine is unusable.";

#[derive(Parser)]
#[command(name = "gr00t-bench", about, version = VERSION, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::RunArgs),
    Model(model::ModelArgs),
    Plan(plan::PlanArgs),
    PrefillMatmul(prefill_matmul::PrefillMatmulArgs),
    DitBlock(dit_block::DitBlockArgs),
    DitPlan(dit_plan::DitPlanArgs),
    BatchedGemm(batched_gemm::BatchedGemmArgs),
    Attention(attention::AttentionArgs),
    Op(op::OpArgs),
    Tune(tune::TuneArgs),
    Advise(advise::AdviseArgs),
    Predict(predict::PredictArgs),
    Calibrate(calibrate::CalibrateArgs),
    Compare(compare::CompareArgs),
    Merge(merge::MergeArgs),
    Report(report::ReportArgs),
    Export(export::ExportArgs),
    Replay(replay::ReplayArgs),
    Doctor(doctor::DoctorArgs),
    /// Print a completion script for a shell
    #[command(
        after_help = "Examples:\n  gr00t-bench completions bash > ~/.local/share/bash-completion/completions/gr00t-bench"
    )]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Hold the device on behalf of another gr00t-bench process
    #[command(hide = true)]
    Worker,
}

pub fn main() -> ExitCode {
    // With this signal caught, a file size limit fails the write with a message.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    stderr::install();
    let _guard = output::Guard::start();
    ExitCode::from(match dispatch(parse().command) {
        Ok(Outcome::Passed) => 0,
        Ok(Outcome::Failed) => 1,
        Err(error) => {
            log::error!("{error:#}");
            exit_code(&error)
        }
    })
}

/// clap would answer a `--no-check` that a command lacks by suggesting `--no-lock`, which is unsafe.
fn parse() -> Cli {
    let matches = help::laid_out(Cli::command()).try_get_matches();
    let flags = matches.iter().filter_map(|matches| Some(matches.subcommand()?.1));
    if flags.filter_map(|flags| flags.try_get_one("verbose").ok()?).any(|&is_on: &bool| is_on) {
        log::set_max_level(log::LevelFilter::Debug);
    }
    matches.and_then(|matches| Cli::from_arg_matches(&matches)).unwrap_or_else(|error| {
        if error.get(ContextKind::InvalidArg).is_some_and(|flag| flag.to_string() == "--no-check")
            && error.kind() == ErrorKind::UnknownArgument
        {
            let message = "only run, model, prefill-matmul, batched-gemm and op take --no-check; plan, \
                           dit-block, dit-plan, attention, tune and advise always check accuracy\n";
            clap::Error::raw(ErrorKind::UnknownArgument, message).exit();
        }
        error.exit()
    })
}

/// Returns 2 for bad usage or input, 3 for an unusable device or machine, 130 after Ctrl-C.
fn exit_code(error: &anyhow::Error) -> u8 {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    match error.downcast_ref() {
        Some(BackendError::Interrupted) => 130,
        Some(BackendError::Unusable(_)) => 3,
        Some(BackendError::Hang(_) | BackendError::Crash(_) | BackendError::Failed(_)) => 1,
        _ if io_errors
            .any(|error| matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)) =>
        {
            3
        }
        _ => 2,
    }
}

fn dispatch(command: Command) -> anyhow::Result<Outcome> {
    match command {
        Command::Run(args) => run::run(args),
        Command::Model(args) => model::run(args),
        Command::Plan(args) => plan::run(args),
        Command::PrefillMatmul(args) => prefill_matmul::run(args),
        Command::DitBlock(args) => dit_block::run(args),
        Command::DitPlan(args) => dit_plan::run(args),
        Command::BatchedGemm(args) => batched_gemm::run(args),
        Command::Attention(args) => attention::run(args),
        Command::Op(args) => op::run(args),
        Command::Tune(args) => tune::run(args),
        Command::Advise(args) => advise::run(args),
        Command::Predict(args) => predict::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Report(args) => report::run(args),
        Command::Export(args) => export::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Worker => serve::<Ttnn>().map(|()| Outcome::Passed),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gr00t-bench", &mut script);
            console::print(String::from_utf8_lossy(&script).trim_end())?;
            Ok(Outcome::Passed)
        }
    }
}
