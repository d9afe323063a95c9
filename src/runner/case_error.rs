//! What an error means for the case that met it.

use crate::backend::BackendError;
use crate::record::{Row, Status};

/// Turns an error into the case's status, unless it ends the run.
pub(super) fn record_error<K>(row: &mut Row<K>, error: BackendError) -> Result<(), BackendError> {
    match error {
        BackendError::Illegal(reason) => row.fail(Status::Illegal, reason),
        BackendError::Failed(reason) => row.fail(Status::Error, reason),
        BackendError::Hang(reason) => row.fail(Status::Hang, reason),
        BackendError::Crash(reason) => row.fail(Status::Crash, reason),
        BackendError::Unusable(_) | BackendError::Interrupted => return Err(error),
    }
    Ok(())
}
