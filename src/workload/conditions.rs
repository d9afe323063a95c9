//! What every workload is told about its run.

use anyhow::Result;

use crate::hardware::{BackendKind, Card, Grid, Placement};
use crate::metrics::Limits;
use crate::{host_memory, named_enum};

/// A case takes about this much as a planned row, as a result and in the saved report.
const BYTES_PER_CASE: usize = 15_000;

named_enum! {
    pub enum Check as "check" {
        /// Some whole tiles on the emulator; a device always computes, and is scored on, all of them.
        Sample = "sample",
        Full = "full",
        None = "none",
    }
}

#[derive(Debug, Clone)]
pub struct Conditions {
    pub backend: BackendKind,
    pub card: Card,
    pub grid: Grid,
    /// `--memory` puts tensors here, unless an axis says otherwise.
    pub memory: Placement,
    /// The user gave that flag, so tuning may not move tensors elsewhere.
    pub keeps_memory: bool,
    pub seed: u64,
    pub gate: Limits,
    pub check: Check,
    /// This says whether to refuse illegal cases before the backend sees them.
    pub validate: bool,
    /// The cases are only listed, so no tensor is made.
    pub only_lists: bool,
}

impl Conditions {
    /// Says whether a sample may stand for the whole of an output.
    pub fn samples(&self) -> bool {
        self.check != Check::Full && self.backend == BackendKind::Emulator
    }

    /// The emulator need not run a case that is not scored and whose legality is already checked.
    pub fn runs(&self) -> bool {
        self.check != Check::None || self.backend != BackendKind::Emulator || !self.validate
    }

    /// Refuses a sweep whose rows, or whose largest shape beside them, the host cannot hold. Each
    /// shape comes with its bytes.
    pub fn check_memory(
        &self,
        cases: usize,
        shapes: impl IntoIterator<Item = (String, usize)>,
    ) -> Result<()> {
        let rows = cases * BYTES_PER_CASE;
        host_memory::ensure_room(rows, format_args!("a sweep of {cases} cases"))?;
        let largest = shapes.into_iter().filter(|_| !self.only_lists).max_by_key(|shape| shape.1);
        largest.map_or(Ok(()), |(shape, bytes)| host_memory::ensure_room(rows + bytes, shape))
    }
}
