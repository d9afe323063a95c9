//! `worker`: the child process of the device backend.

use super::Outcome;
use crate::backend::device::worker::{Ttnn, serve};

/// Hold the device on behalf of another gr00t-bench process
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<Outcome> {
    serve::<Ttnn>()?;
    Ok(Outcome::Passed)
}
