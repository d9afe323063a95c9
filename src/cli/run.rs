//! `run`: the user's own ttnn program.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::file_kinds;
use super::options::defaults;
use super::outcome::Outcome;
use super::run_options::{BackendChoice, catch_interrupts};
use super::session::{command_line, environment};
use crate::backend::BackendError;
use crate::backend::device::{self, DeviceOptions, lossy_path};
use crate::backend::emulator::TTNN_VERSION;
use crate::hardware::{BackendKind, Card, P150_GRID, Platform};
use crate::output;
use crate::port::{Ending, RunPolicy, UserProgram};
use crate::record::{Kind, Report, Results, Run, fields, store};
use crate::views::tables::{self, Detail};

/// Run your own ttnn program with no card, bit for bit, and see its error and time by source line
///
/// The program runs unchanged under real ttnn, which checks and allocates on its mock device. Every
/// value that it reads back is what a p150a would give. Flags for `run` go before the program.
#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  gr00t-bench run my_model.py --its-own-flags
  gr00t-bench run -m pytest tests/test_attention.py
  gr00t-bench run --exact --no-check generate.py
  gr00t-bench report results/run.json --html run.html")]
pub struct RunArgs {
    /// A script, or -m and a module, with its own arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    #[serde(skip)]
    program: Vec<OsString>,

    /// The JSON report
    #[arg(long, value_name = "FILE", default_value = "results/run.json")]
    #[serde(skip)]
    out: PathBuf,

    /// Stop at the first call that cannot be emulated exactly
    #[arg(long)]
    exact: bool,

    /// Skip the f64 reference, and so both errors
    ///
    /// The reference takes about half of the time.
    #[arg(long)]
    no_check: bool,

    /// The Python that has ttnn, or its environment's folder [default: GR00T_BENCH_PYTHON, the
    /// active environment, then python3]
    #[arg(long, value_name = "PATH")]
    #[serde(serialize_with = "lossy_path")]
    python: Option<PathBuf>,

    /// Where to run: emulator; device, which compares each call with the emulator; or auto, which
    /// takes the device if a card is present
    #[arg(long, value_name = "NAME", default_value = "auto")]
    backend: BackendChoice,

    /// A card description from `calibrate`, for predicted times [default: a p150a]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "lossy_path")]
    card: Option<PathBuf>,
}

pub fn run(args: RunArgs) -> Result<Outcome> {
    check_program(&args.program)?;
    let kind = (args.backend.kind() == BackendKind::Device).then(device::kind).transpose()?;
    let on_device = kind.is_some();
    let card = Card::load(args.card.as_deref())?;
    // The variables that choose the device backend's Python and lock hold here too.
    let options: DeviceOptions = defaults()?;
    let program = UserProgram {
        python: device::python(args.python.as_deref().or(options.python.as_deref())),
        arguments: args.program.clone(),
        policy: RunPolicy { card, check: !args.no_check, must_be_exact: args.exact, on_device },
    };
    output::claim(&args.out, file_kinds::REPORT)?;
    let interrupted = catch_interrupts()?;
    let _lock = on_device.then(|| device::hold(&options, interrupted.clone())).transpose()?;

    let (started, clock) = (SystemTime::now(), Instant::now());
    let Ending { status, ledger } = program.run(&interrupted)?;
    let is_interrupted = interrupted.load(Ordering::Relaxed);
    let device = Platform {
        kind,
        grid: ledger.grid.unwrap_or(P150_GRID),
        ttnn_version: ledger.ttnn_version.clone(),
        board_id: None,
        facts: fields(json!({ "arch": "blackhole" })),
    };
    let (rows, mut results) = ledger.finish();
    results.failure = match (is_interrupted, &results.stopped) {
        (true, _) => Some("it was interrupted".into()),
        (_, Some(stop)) => Some(format!("it was stopped by {stop}")),
        _ => (!status.success()).then(|| format!("it failed ({status})")),
    };
    let has_passed = results.failure.is_none() && results.first_difference.is_none();
    let other_ttnn = device.ttnn_version.as_ref().filter(|version| *version != TTNN_VERSION);
    let notes = other_ttnn.map(|version| {
        format!("The emulator follows ttnn {TTNN_VERSION}; the kernels of {version} may differ.")
    });
    let mut flags = fields(&args);
    flags.insert("out".into(), args.out.to_string_lossy().into());
    let run = Run {
        card: Run::hash(json!(program.policy.card)),
        sweep_cases: rows.len(),
        cases: rows.len(),
        complete: results.failure.is_none(),
        started: humantime::format_rfc3339_micros(started).to_string(),
        command: command_line(),
        ..Run::default()
    };
    let mut report = Report {
        env: environment(device.grid),
        args: flags,
        notes: Vec::from_iter(notes),
        results: Results::Run(Box::new(results)).into(),
        rows,
        ..Report::new(Kind::Run, device, run)
    };
    report.set_wall_s(clock.elapsed().as_secs_f64());
    let Ok(report) = report.converted();
    // Standard output is the program's own.
    log::info!("\n{}", tables::render(&report, Detail::Brief));
    store::save(&args.out, &report)?;
    log::info!("wrote {}", args.out.display());
    if is_interrupted {
        bail!(BackendError::Interrupted);
    }
    Ok(Outcome::passed_if(has_passed))
}

/// Python's other options are refused, since some would keep the watcher from starting.
fn check_program(words: &[OsString]) -> Result<()> {
    let first = words[0].to_string_lossy();
    match &*first {
        "-m" | "-c" => ensure!(words.len() > 1, "{first} needs an argument"),
        "-" => {}
        _ if first.starts_with('-') => {
            bail!("`run` has no flag {first}; give a script or -m MODULE, or see --help")
        }
        _ => ensure!(Path::new(&words[0]).exists(), "there is no script {first}"),
    }
    Ok(())
}
