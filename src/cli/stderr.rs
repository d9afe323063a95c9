//! How notes, warnings and progress look on standard error.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use log::{Level, LevelFilter, Metadata, Record};

use crate::notes::{self, Meter, Task};
use crate::views::console::as_text;

/// Where there is no terminal for a bar, a task leaves a line this often, so a short one leaves none.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn install() {
    let _ = log::set_logger(&Stderr);
    log::set_max_level(LevelFilter::Info);
    notes::show_progress_with(meter);
}

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        let prefix = match record.level() {
            _ if !self.enabled(record.metadata()) => return,
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        // There is nowhere to report a failure to print.
        let _ = BARS.suspend(|| writeln!(io::stderr(), "{prefix}{}", as_text(record.args())));
    }

    fn flush(&self) {}
}

fn meter(task: &Task) -> Meter {
    let template = format!("{{bar:30}} {{pos}}/{{len}} {}, {{eta}} left {{wide_msg}}", task.unit);
    let style = ProgressStyle::with_template(&template).unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::new(task.total as u64).with_position(task.done as u64);
    let bar = BARS.add(bar.with_style(style).with_message(as_text(&task.label)));
    bar.reset_eta();
    let mut logged = Instant::now();
    Box::new(move |Task { label, done, total, unit }| {
        bar.set_message(as_text(label));
        bar.set_position(*done as u64);
        if bar.is_hidden() && logged.elapsed() > LOG_INTERVAL {
            log::info!("{done}/{total} {unit}: {label}");
            logged = Instant::now();
        }
    })
}
