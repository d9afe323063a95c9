//! An open device and its traces.

use std::mem;
use std::ptr::null_mut;
use std::rc::Rc;

use crate::error::{check, copy_text, handle};
use crate::{DeviceOptions, Error, Result, Runtime, Xy, ffi};

/// Closed when it and all its tensors and traces are dropped, or by [`Device::close`].
#[derive(Debug, Clone)]
pub struct Device(Rc<Open>);

#[derive(Debug)]
struct Open {
    /// Null once closed.
    raw: *mut ffi::ttm_device,
    runtime: Runtime,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DeviceInfo {
    pub arch: String,
    pub compute_grid: Xy,
    pub dram_grid: Xy,
}

impl Device {
    pub fn open(runtime: &Runtime, options: &DeviceOptions) -> Result<Self> {
        // SAFETY: both pointers are valid for the call.
        let raw = handle(|result| unsafe { ffi::ttm_device_open(options, result) })?;
        Ok(Self(Rc::new(Open { raw, runtime: runtime.clone() })))
    }

    pub(crate) fn raw(&self) -> *mut ffi::ttm_device {
        self.0.raw
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    pub fn enable_program_cache(&self) -> Result<()> {
        // SAFETY: the device is open.
        check(unsafe { ffi::ttm_device_enable_program_cache(self.raw()) })
    }

    pub fn info(&self) -> Result<DeviceInfo> {
        let mut info = ffi::ttm_device_info::default();
        // SAFETY: the device is open, and `info` is valid for the call.
        check(unsafe { ffi::ttm_device_describe(self.raw(), &mut info) })?;
        // SAFETY: the API ends the name with a zero.
        let arch = unsafe { copy_text(info.arch.as_ptr()) };
        Ok(DeviceInfo { arch, compute_grid: info.compute_grid, dram_grid: info.dram_grid })
    }

    /// The worker core next to each DRAM bank, on NOC 0 or 1.
    pub fn dram_workers(&self, noc: u32) -> Result<Vec<Xy>> {
        let mut workers = ffi::ttm_dram_workers::default();
        // SAFETY: the device is open, and `workers` is valid for the call.
        check(unsafe { ffi::ttm_device_dram_workers(self.raw(), noc, &mut workers) })?;
        Ok(workers.cores.into_iter().take(workers.count as usize).collect())
    }

    /// Waits for everything that has been queued.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the device is open.
        check(unsafe { ffi::ttm_device_synchronize(self.raw()) })
    }

    /// Records the operations that `record` calls, each of which must have run before.
    /// Capture ends even if `record` fails.
    pub fn capture<T, E: From<Error>>(
        &self,
        record: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<(Trace, T), E> {
        // SAFETY: the device is open, and `result` is valid for the call.
        let raw = handle(|result| unsafe { ffi::ttm_trace_begin(self.raw(), result) })?;
        let trace = Trace { raw, device: self.clone() };
        let recorded = record();
        // SAFETY: the trace is this device's, and is being captured.
        let ended = check(unsafe { ffi::ttm_trace_end(self.raw(), raw) });
        Ok((trace, recorded.and_then(|value| Ok(ended.map(|()| value)?))?))
    }

    /// Synchronises and closes, and reports what dropping the device would hide.
    pub fn close(self) -> Result<()> {
        let open = Rc::into_inner(self.0);
        open.ok_or_else(|| Error::misuse("the device still has tensors, traces or clones"))?.close()
    }
}

impl Open {
    fn close(&mut self) -> Result<()> {
        let raw = mem::replace(&mut self.raw, null_mut());
        if raw.is_null() {
            return Ok(());
        }
        // SAFETY: the device is open, nothing else holds it, and it is not used again.
        unsafe { check(ffi::ttm_device_synchronize(raw)).and(check(ffi::ttm_device_close(raw))) }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// Recorded operations. Dropping it gives its part of the trace region back.
#[derive(Debug)]
pub struct Trace {
    raw: *mut ffi::ttm_trace,
    device: Device,
}

impl Trace {
    /// Queues a replay and does not wait for it. ttnn's mock device crashes on this.
    pub fn execute(&self) -> Result<()> {
        // SAFETY: the device is open, and the trace is its own.
        check(unsafe { ffi::ttm_trace_execute(self.device.raw(), self.raw) })
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        // SAFETY: the device is open, and the trace is not used again.
        unsafe { ffi::ttm_trace_release(self.device.raw(), self.raw) };
    }
}
