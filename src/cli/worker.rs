//! `worker`: the child process of the device backend.

use super::outcome::Outcome;
use crate::backend::device::worker::{Ttnn, serve};

/// Hold the device on behalf of another gr00t-bench process
#[derive(clap::Args)]
pub struct WorkerArgs {}

pub fn run(_args: WorkerArgs) -> anyhow::Result<Outcome> {
    serve::<Ttnn>()?;
    Ok(Outcome::Passed)
}
