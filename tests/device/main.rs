//! The device backend against a scripted device, with no Python or ttnn.
//!
//! The backend starts its worker by running its own executable again, so this one plays three
//! parts: the tests, the whole `gr00t-bench` command line, and a worker with the scripted driver.

mod advice;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod lifecycle;
#[path = "../common/profile.rs"]
mod profile;
mod rig;
mod script;
mod scripted;
mod sharing;
mod timing;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

/// The listed functions as tests, named after their module.
macro_rules! trials {
    ($($test:ident),+ $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("device::");
            vec![$(libtest_mimic::Trial::test(format!("{module}::{}", stringify!($test)), || {
                $test();
                Ok(())
            })),+]
        }
    };
}
use trials;

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    // `cargo test worker` passes the same word, but not from a worker's folder.
    let in_package = std::path::Path::new("Cargo.toml").exists();
    if !in_package && words.get(1).is_some_and(|word| word == "worker") {
        let served = gr00t_bench::backend::device::worker::serve::<scripted::Scripted>();
        return ExitCode::from(u8::from(served.is_err()));
    }
    if words[0] == "gr00t-bench" {
        return gr00t_bench::cli::main();
    }
    let groups = [
        advice::trials(),
        faults::trials(),
        lifecycle::trials(),
        sharing::trials(),
        timing::trials(),
    ];
    let trials: Vec<Trial> = groups.into_iter().flatten().collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
