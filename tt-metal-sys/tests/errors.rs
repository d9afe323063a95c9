//! The ways in which loading and calling fail, none of which needs Python.

use std::ffi::CStr;
use std::path::Path;
use std::ptr::{null, null_mut};

use tt_metal_sys::{ErrorKind, Runtime, ffi};

fn last_error() -> String {
    // SAFETY: the text is valid until the next call.
    unsafe { CStr::from_ptr(ffi::ttm_last_error()) }.to_string_lossy().into_owned()
}

#[test]
fn an_interpreter_that_is_missing_or_is_not_python_is_named() {
    for (python, cause) in [("/no/such/python", "No such file"), ("true", "not a working Python")] {
        let error = Runtime::load(Path::new(python)).unwrap_err();
        assert_eq!(error.kind, ErrorKind::NoInstallation);
        assert!(error.message.contains(python) && error.message.contains(cause), "{error}");
    }
}

#[test]
fn another_api_version_is_refused() {
    // SAFETY: the text is static.
    let status = unsafe { ffi::ttm_load(ffi::TTM_API_VERSION + 1, c"python3".as_ptr()) };
    assert_eq!(status, ffi::TTM_WRONG_VERSION);
    assert!(last_error().contains("API version"));
}

#[test]
fn a_call_before_loading_is_a_status_and_not_a_crash() {
    let mut device = null_mut();
    // SAFETY: each pointer is valid, or null where the header allows it.
    let status =
        unsafe { ffi::ttm_call(null_mut(), c"open_device".as_ptr(), null(), 0, &mut device) };
    assert_eq!(status, ffi::TTM_MISUSE);
    assert!(device.is_null());
    assert!(last_error().contains("ttm_load"));
}
