//! The loaded ttnn.

use std::ffi::CString;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::error::{check, copy_text};
use crate::{Error, Result, ffi};

/// Every handle holds the runtime, so all stay on its thread and it is unloaded last.
#[derive(Debug, Clone)]
pub struct Runtime {
    _loaded: Rc<Loaded>,
}

#[derive(Debug)]
struct Loaded(PhantomData<*const ()>);

impl Runtime {
    /// Starts `python` (a path, or a command on `PATH`) inside this process and imports its ttnn.
    /// A process can do so once.
    pub fn load(python: &Path) -> Result<Self> {
        let python = CString::new(python.as_os_str().as_bytes())
            .map_err(|_| Error::misuse("the interpreter's path holds a zero byte"))?;
        // SAFETY: the text outlives the call.
        check(unsafe { ffi::ttm_load(ffi::TTM_API_VERSION, python.as_ptr()) })?;
        Ok(Self { _loaded: Rc::new(Loaded(PhantomData)) })
    }

    pub fn ttnn_version(&self) -> Option<String> {
        // SAFETY: the text is static, and no longer written to.
        Some(unsafe { copy_text(ffi::ttm_ttnn_version()) }).filter(|text| !text.is_empty())
    }

    /// Tells one build of ttnn from another, which its version cannot.
    ///
    /// ```no_run
    /// let runtime = tt_metal_sys::Runtime::load("python3".as_ref())?;
    /// assert!(runtime.ttnn_build_id().is_some());
    /// # Ok::<(), tt_metal_sys::Error>(())
    /// ```
    pub fn ttnn_build_id(&self) -> Option<String> {
        crate::build_id::of_loaded_ttnn()
    }

    pub fn ttnn_directory(&self) -> Option<PathBuf> {
        // SAFETY: the text is static, and no longer written to.
        let text = unsafe { copy_text(ffi::ttm_ttnn_directory()) };
        (!text.is_empty()).then(|| text.into())
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: no handle is left, as each holds this.
        unsafe { ffi::ttm_unload() }
    }
}

/// Makes SIGSEGV and SIGBUS end the process, as they would end `python`. Rust's handler for stack
/// overflows swallows the first one that is raised on purpose, as a native crash handler raises it.
pub fn die_on_fault_signals() {
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: the default action runs no code of this process.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}
