//! The real driver: ttnn through `tt-metal-sys`.

use std::path::Path;

use serde_json::{Map, json};
use tt_metal_sys::{self as tt, ErrorKind, Runtime};

use super::{Driver, Installation, Launch, Result};
use crate::backend::BackendError;
use crate::backend::device::card::Host;
use crate::backend::device::{DeviceOptions, environment};
use crate::graph::Step;
use crate::hardware::{DeviceKind, Grid, Platform, Spec};
use crate::tensor::Tensor;

pub struct Ttnn {
    device: tt::Device,
    grid: Grid,
}

impl From<tt::Error> for BackendError {
    fn from(error: tt::Error) -> Self {
        match error.kind {
            ErrorKind::Refused => Self::Illegal(error.message),
            _ => Self::Failed(error.message),
        }
    }
}

fn pair(xy: tt::Xy) -> Grid {
    [xy.x as usize, xy.y as usize]
}

impl Driver for Ttnn {
    type Runtime = Runtime;
    type Buffer = tt::Tensor;
    type Trace = tt::Trace;

    fn load(python: &Path) -> Result<(Runtime, Installation)> {
        let runtime = Runtime::load(python).map_err(|error| {
            let choose = "name another Python with --python or GR00T_BENCH_PYTHON";
            BackendError::Unusable(match error.kind {
                ErrorKind::NoTtnn => format!(
                    "{} cannot import ttnn ({error}); run `pip install ttnn` in Python 3.10 or 3.12, or {choose}",
                    python.display()
                ),
                ErrorKind::NoLibrary => format!(
                    "{error}; install it (`apt install libpython3-dev` on Debian and Ubuntu), or {choose}"
                ),
                _ => format!("{error}; {choose}"),
            })
        })?;
        let installation =
            Installation { version: runtime.ttnn_version(), directory: runtime.ttnn_directory() };
        Ok((runtime, installation))
    }

    fn open(runtime: Runtime, options: &DeviceOptions) -> Result<(Self, Platform)> {
        let stand_in = environment::stand_in();
        let sizes = tt::DeviceOptions {
            device_id: options.device_id,
            num_command_queues: options.num_command_queues,
            l1_small_size: options.l1_small_size,
            trace_region_size: options.trace_region_size,
            worker_l1_size: options.worker_l1_size.unwrap_or(0),
        };
        let device = tt::Device::open(&runtime, &sizes)?;
        device.enable_program_cache()?;
        let info = device.info()?;
        let mut facts = Map::new();
        facts.insert("arch".into(), info.arch.into());
        facts.insert("ttnn_directory".into(), json!(runtime.ttnn_directory()));
        facts.insert("ttnn_build_id".into(), runtime.ttnn_build_id().into());
        facts.insert("dram_grid_size".into(), json!(pair(info.dram_grid)));
        for noc in 0..2 {
            let cores: Vec<Grid> = device.dram_workers(noc)?.into_iter().map(pair).collect();
            facts.insert(format!("dram_workers_NOC_{noc}"), json!(cores));
        }

        // Times are believed only with a card and no sign of a stand-in. Python code may have set
        // or cleared the variables, so they are read on both sides of the opening.
        let has_card = !Host::this().cards().is_empty();
        let otherwise = if has_card { DeviceKind::Silicon } else { DeviceKind::Simulator };
        let platform = Platform {
            kind: Some(stand_in.or_else(environment::stand_in).unwrap_or(otherwise)),
            grid: pair(info.compute_grid),
            ttnn_version: runtime.ttnn_version(),
            board_id: None,
            facts,
        };
        Ok((Self { device, grid: platform.grid }, platform))
    }

    fn close(self) -> Result<()> {
        Ok(self.device.close()?)
    }

    fn upload(&self, tensor: &Tensor, spec: &Spec) -> Result<tt::Tensor> {
        Ok(tt::Tensor::upload_as(&self.device, tensor.data(), tensor.shape(), spec.ttnn_form())?)
    }

    fn allocate(&self, spec: &Spec) -> Result<tt::Tensor> {
        let ([dtype, layout, memory], device) = (spec.ttnn_form(), self.device.object());
        let shape = tt::Call::new("Shape").arg(spec.shape.clone());
        let call = tt::Call::new("allocate_tensor_on_device").arg(shape).arg(dtype).arg(layout);
        let call = call.arg(tt::Argument::Input(0)).arg(memory);
        Ok(tt::Tensor::new(&self.device, device.runtime().call(&call, &[device])?))
    }

    fn download(&self, buffer: &tt::Tensor) -> Result<Tensor> {
        Ok(Tensor::new(buffer.shape()?, buffer.download()?)?)
    }

    fn fill(&self, buffer: &tt::Tensor, value: f32) -> Result<()> {
        Ok(buffer.fill(value)?)
    }

    fn shape(&self, buffer: &tt::Tensor) -> Result<Vec<usize>> {
        Ok(buffer.shape()?)
    }

    /// L1 and DRAM each count from 0, so the top bit tells them apart.
    fn address(&self, buffer: &tt::Tensor) -> Result<u64> {
        let is_in_l1 = buffer.memory_config()?.describe()?.contains("L1");
        Ok(buffer.address()? | u64::from(is_in_l1) << 63)
    }

    fn prepare(&self, Step { op, types, .. }: &Step) -> Result<Launch<tt::Tensor>> {
        let (device, in_place, count) = (self.device.clone(), op.in_place(), types.outputs.len());
        let returned = op.returned_tensors(types);
        let call = tt::PreparedCall::new(device.object().runtime(), &op.call(types, self.grid))?;
        Ok(Box::new(move |inputs| match in_place {
            // Some of these return nothing.
            Some(role) => {
                call.tensors(&device, inputs, 0)?;
                Ok(Vec::from_iter(inputs[role].cloned()))
            }
            None => Ok(call.tensors(&device, inputs, returned)?.into_iter().take(count).collect()),
        }))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.device.synchronize()?)
    }

    fn capture(&self, record: impl FnOnce() -> Result<()>) -> Result<tt::Trace> {
        Ok(self.device.capture(record)?.0)
    }

    fn replay(&self, trace: &tt::Trace) -> Result<()> {
        Ok(trace.execute()?)
    }
}
