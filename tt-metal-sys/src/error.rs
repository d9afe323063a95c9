//! Statuses as Rust errors.

use std::ffi::{CStr, c_char};
use std::fmt;

use crate::ffi;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The caller broke a rule of the API.
    Misuse,
    /// The interpreter does not exist or cannot be started.
    NoInstallation,
    /// The interpreter has no shared library to embed.
    NoLibrary,
    /// ttnn is not installed, or cannot be imported.
    NoTtnn,
    /// ttnn refused the arguments, or had no room for them. The device is unharmed.
    Refused,
    /// Anything else. The device may need a reset.
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    /// ttnn's own words, without its backtrace.
    pub message: String,
}

impl Error {
    pub(crate) fn misuse(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Misuse, message: message.into() }
    }

    /// Only an operation can be refused without harm; the same words from a device are a fault.
    pub(crate) fn into_fault(self) -> Self {
        let kind = if self.kind == ErrorKind::Refused { ErrorKind::Failed } else { self.kind };
        Self { kind, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) fn check(status: ffi::ttm_status) -> Result<()> {
    let kind = match status {
        ffi::TTM_OK => return Ok(()),
        ffi::TTM_MISUSE | ffi::TTM_WRONG_VERSION => ErrorKind::Misuse,
        ffi::TTM_NO_INSTALLATION => ErrorKind::NoInstallation,
        ffi::TTM_NO_LIBRARY => ErrorKind::NoLibrary,
        ffi::TTM_NO_TTNN => ErrorKind::NoTtnn,
        ffi::TTM_REFUSED => ErrorKind::Refused,
        _ => ErrorKind::Failed,
    };
    // SAFETY: the text is valid until this thread's next call.
    Err(Error { kind, message: unsafe { copy_text(ffi::ttm_last_error()) } })
}

/// # Safety
/// `text` must point to bytes that end with a zero.
pub(crate) unsafe fn copy_text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
