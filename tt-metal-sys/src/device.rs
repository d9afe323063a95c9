//! An open device and its traces.

use std::rc::Rc;

use crate::{Argument, Call, Error, Object, Result, Runtime, Xy};

/// The arguments of ttnn's `open_device`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct DeviceOptions {
    pub device_id: u32,
    pub num_command_queues: u32,
    pub l1_small_size: u64,
    pub trace_region_size: u64,
    /// 0 keeps the firmware's default.
    pub worker_l1_size: u64,
}

/// Closed when it and all its tensors and traces are dropped, or by [`Device::close`].
#[derive(Debug, Clone)]
pub struct Device(Rc<OpenDevice>);

#[derive(Debug)]
struct OpenDevice {
    object: Object,
    is_closed: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DeviceInfo {
    pub arch: String,
    pub compute_grid: Xy,
    pub dram_grid: Xy,
}

fn xy(pair: Object) -> Result<Xy> {
    Ok(Xy { x: pair.get("x")?.number()? as u32, y: pair.get("y")?.number()? as u32 })
}

/// A call that is no operation, so that its failure is a fault.
fn command(call: Call, inputs: &[&Object]) -> Result<Object> {
    inputs[0].runtime().call(&call, inputs).map_err(Error::into_fault)
}

impl Device {
    pub fn open(runtime: &Runtime, options: &DeviceOptions) -> Result<Self> {
        let (queues, worker_l1) = (options.num_command_queues, options.worker_l1_size as usize);
        let open = Call::new("open_device")
            .with("device_id", options.device_id)
            .with("l1_small_size", options.l1_small_size as usize)
            .with("trace_region_size", options.trace_region_size as usize)
            .with_some("num_command_queues", (queues != 1).then_some(queues))
            .with_some("worker_l1_size", (worker_l1 != 0).then_some(worker_l1));
        let object = runtime.call(&open, &[]).map_err(Error::into_fault)?;
        Ok(Self(Rc::new(OpenDevice { object, is_closed: false })))
    }

    pub fn object(&self) -> &Object {
        &self.0.object
    }

    fn ask(&self, method: Call) -> Result<Object> {
        self.object().call(&method, &[]).map_err(Error::into_fault)
    }

    pub fn enable_program_cache(&self) -> Result<()> {
        self.ask(Call::new("enable_program_cache")).map(drop)
    }

    pub fn info(&self) -> Result<DeviceInfo> {
        Ok(DeviceInfo {
            arch: self.ask(Call::new("arch"))?.describe()?,
            compute_grid: xy(self.ask(Call::new("compute_with_storage_grid_size"))?)?,
            dram_grid: xy(self.ask(Call::new("dram_grid_size"))?)?,
        })
    }

    /// The worker core next to each DRAM bank, on NOC 0 or 1.
    pub fn dram_workers(&self, noc: u32) -> Result<Vec<Xy>> {
        let noc = Argument::member(format!("NOC.NOC_{noc}"));
        let method = Call::new("get_optimal_dram_bank_to_logical_worker_assignment").arg(noc);
        self.ask(method)?.items()?.into_iter().map(xy).collect()
    }

    /// Waits for everything that has been queued.
    pub fn synchronize(&self) -> Result<()> {
        command(Call::on("synchronize_device", 1), &[self.object()]).map(drop)
    }

    /// Records the operations that `record` calls, each of which must have run before.
    /// Capture ends even if `record` fails.
    pub fn capture<T, E: From<Error>>(
        &self,
        record: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<(Trace, T), E> {
        let id = command(Call::on("begin_trace_capture", 1).with("cq_id", 0), &[self.object()])?;
        let trace = Trace { id, device: self.clone() };
        let recorded = record();
        // A full trace region is a refusal.
        let end = Call::on("end_trace_capture", 2).with("cq_id", 0);
        let ended = trace.id.runtime().call(&end, &[self.object(), &trace.id]);
        Ok((trace, recorded.and_then(|value| Ok(ended.map(|_| value)?))?))
    }

    /// Synchronises and closes, and reports what dropping the device would hide.
    pub fn close(self) -> Result<()> {
        let open = Rc::into_inner(self.0);
        open.ok_or_else(|| Error::misuse("the device still has tensors, traces or clones"))?.close()
    }
}

impl OpenDevice {
    fn close(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }
        let [waited, closed] = ["synchronize_device", "close_device"]
            .map(|name| command(Call::on(name, 1), &[&self.object]));
        waited.and(closed).map(drop)
    }
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// Recorded operations. Dropping it gives its part of the trace region back.
#[derive(Debug)]
pub struct Trace {
    id: Object,
    device: Device,
}

impl Trace {
    /// Queues a replay and does not wait for it. ttnn's mock device crashes on this.
    pub fn execute(&self) -> Result<()> {
        let execute = Call::on("execute_trace", 2).with("cq_id", 0).with("blocking", false);
        command(execute, &[self.device.object(), &self.id]).map(drop)
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let _ = command(Call::on("release_trace", 2), &[self.device.object(), &self.id]);
    }
}
