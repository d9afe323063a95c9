//! The real driver: this project's vocabulary translated to `tt-metal-sys`.

use std::path::Path;

use serde_json::{Map, json};
use tt_metal_sys::{self as tt, ErrorKind, ProgramConfig as Config, Runtime};

use super::{Call, Driver, Installation, Result, Values};
use crate::backend::device::card::Host;
use crate::backend::device::{DeviceOptions, Memory, environment};
use crate::backend::{BackendError, Op};
use crate::hardware::{
    ComputeConfig, DType, DeviceKind, Fidelity, Grid, MatmulCase, Mcast, Platform, ProgramConfig,
};
use crate::tensor::Tensor;

pub struct Ttnn {
    runtime: Runtime,
    device: tt::Device,
    grid: tt::Xy,
    memory: tt::Memory,
}

impl From<tt::Error> for BackendError {
    fn from(error: tt::Error) -> Self {
        match error.kind {
            ErrorKind::Refused => Self::Illegal(error.message),
            _ => Self::Failed(error.message),
        }
    }
}

/// A size beyond 32 bits stays too large, and so is refused by ttnn.
fn narrow(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

fn xy([x, y]: Grid) -> tt::Xy {
    tt::Xy { x: narrow(x), y: narrow(y) }
}

fn pair(xy: tt::Xy) -> Grid {
    [xy.x as usize, xy.y as usize]
}

fn format(dtype: DType) -> tt::DType {
    match dtype {
        DType::Bf16 => tt::DType::Bfloat16,
        DType::Bfp8 => tt::DType::Bfloat8B,
        DType::Bfp4 => tt::DType::Bfloat4B,
    }
}

/// A call that has one result.
fn single(call: impl Fn(&Values<tt::Tensor>) -> Result<tt::Tensor> + 'static) -> Call<tt::Tensor> {
    Box::new(move |values| Ok(vec![call(values)?]))
}

impl Ttnn {
    fn compute(&self, config: ComputeConfig) -> tt::Result<tt::ComputeConfig> {
        let fidelity = match config.fidelity {
            Fidelity::LoFi => tt::Fidelity::LoFi,
            Fidelity::HiFi2 => tt::Fidelity::HiFi2,
            Fidelity::HiFi3 => tt::Fidelity::HiFi3,
            Fidelity::HiFi4 => tt::Fidelity::HiFi4,
        };
        tt::ComputeConfig::new(
            &self.runtime,
            fidelity,
            false,
            config.fp32_acc,
            config.packer_l1_acc,
        )
    }

    fn matmul(&self, case: &MatmulCase) -> tt::Result<tt::Matmul> {
        let mcast = |blocks: Mcast| tt::Mcast {
            grid: xy(blocks.grid),
            in0_block_w: narrow(blocks.in0_block_w),
            out_subblock_h: narrow(blocks.out_subblock[0]),
            out_subblock_w: narrow(blocks.out_subblock[1]),
            out_block_h: narrow(blocks.out_block()[0]),
            out_block_w: narrow(blocks.out_block()[1]),
            per_core_m: narrow(blocks.per_core_m),
            per_core_n: narrow(blocks.per_core_n),
            // A batch can be folded into M only if it shares one weight.
            fuse_batch: case.batch == 1,
        };
        let program = match case.config {
            ProgramConfig::Auto => None,
            ProgramConfig::Mcast2d { blocks, transpose_mcast } => {
                Some(Config::mcast2d(&self.runtime, &mcast(blocks), transpose_mcast)?)
            }
            ProgramConfig::Mcast1d { blocks, mcast_in0 } => {
                Some(Config::mcast1d(&self.runtime, &mcast(blocks), mcast_in0)?)
            }
            ProgramConfig::Minimal(blocks) => {
                let blocks = tt::Minimal {
                    grid: blocks.grid.map_or(self.grid, xy),
                    m_block: narrow(blocks.m_block),
                    k_block: narrow(blocks.k_block),
                    n_block: narrow(blocks.n_block),
                    subblock_h: narrow(blocks.subblock[0]),
                    subblock_w: narrow(blocks.subblock[1]),
                };
                Some(Config::minimal(&self.runtime, &blocks)?)
            }
        };
        let (compute, dtype) = (self.compute(case.compute)?, format(case.out_dtype));
        Ok(tt::Matmul { program, compute, dtype, memory: self.memory })
    }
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
        let memory = if options.memory == Memory::L1 { tt::Memory::L1 } else { tt::Memory::Dram };
        Ok((Self { runtime, device, grid: info.compute_grid, memory }, platform))
    }

    fn close(self) -> Result<()> {
        Ok(self.device.close()?)
    }

    fn upload(&self, tensor: &Tensor, dtype: DType) -> Result<tt::Tensor> {
        Ok(tt::Tensor::upload(
            &self.device,
            tensor.data(),
            tensor.shape(),
            format(dtype),
            self.memory,
        )?)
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

    fn address(&self, buffer: &tt::Tensor) -> Result<u64> {
        Ok(buffer.address()?)
    }

    fn prepare(&self, op: &Op) -> Result<Call<tt::Tensor>> {
        Ok(match op.clone() {
            Op::Matmul { a, w, bias, case } => {
                let settings = self.matmul(&case)?;
                let is_minimal = matches!(case.config, ProgramConfig::Minimal(_));
                let multiply =
                    if is_minimal { tt::Tensor::minimal_matmul } else { tt::Tensor::matmul };
                single(move |all| {
                    Ok(multiply(all.get(a)?, all.get(w)?, all.optional(bias)?, &settings)?)
                })
            }
            Op::Add { a, b } => single(move |all| Ok(all.get(a)?.add(all.get(b)?)?)),
            Op::GeluTanh { x } => single(move |all| Ok(all.get(x)?.gelu_tanh()?)),
            Op::LayerNorm { x, weight, bias, config } => {
                let compute = self.compute(config.compute)?;
                single(move |all| {
                    let (weight, bias) = (all.optional(weight)?, all.optional(bias)?);
                    Ok(all.get(x)?.layer_norm(weight, bias, config.eps, &compute)?)
                })
            }
            Op::Sdpa { q, k, v, mask, config } => {
                let (q_chunk, k_chunk) = (narrow(config.q_chunk), narrow(config.k_chunk));
                let chunks =
                    tt::Chunks { grid: self.grid, q_chunk, k_chunk, exp_approx_mode: false };
                let program = Config::sdpa(&self.runtime, &chunks)?;
                let (compute, memory) = (self.compute(config.compute)?, self.memory);
                single(move |all| {
                    let (keys_values, mask) = ([all.get(k)?, all.get(v)?], all.optional(mask)?);
                    Ok(all.get(q)?.sdpa(
                        keys_values,
                        mask,
                        config.scale,
                        &program,
                        &compute,
                        memory,
                    )?)
                })
            }
            Op::Typecast { x, dtype } => {
                single(move |all| Ok(all.get(x)?.typecast(format(dtype))?))
            }
            Op::Reshape { x, shape } => single(move |all| Ok(all.get(x)?.reshape(&shape)?)),
            Op::Permute { x, order } => single(move |all| Ok(all.get(x)?.permute(&order)?)),
            Op::Slice { x, axis, start, end } => single(move |all| {
                let shape = all.get(x)?.shape()?;
                let bounds = |(index, &size)| if index == axis { (start, end) } else { (0, size) };
                let (starts, ends): (Vec<_>, Vec<_>) = shape.iter().enumerate().map(bounds).unzip();
                Ok(all.get(x)?.slice(&starts, &ends)?)
            }),
            Op::Concat { parts, axis } => single(move |all| {
                let parts = parts.iter().map(|&part| all.get(part)).collect::<Result<Vec<_>>>()?;
                Ok(tt::Tensor::concat(&parts, narrow(axis))?)
            }),
            Op::QkvHeads { x, heads } => {
                Box::new(move |all| Ok(all.get(x)?.create_qkv_heads(narrow(heads))?.into()))
            }
            Op::ConcatHeads { x } => single(move |all| Ok(all.get(x)?.concat_heads()?)),
        })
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
