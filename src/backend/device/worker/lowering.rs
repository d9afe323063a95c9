//! Each operation as a call of `tt-metal-sys`.

use tt_metal_sys::{self as tt, ProgramConfig as Config};

use super::{Call, Result, Ttnn};
use crate::backend::BackendError;
use crate::graph::Step;
use crate::hardware::{ComputeConfig, Fidelity, Format, Grid, Matmul, MatmulConfig, Mcast};
use crate::ops::{Inputs, Op, Slice};

fn several<const PARTS: usize>(
    step: &Step,
    call: impl Fn(Inputs<&tt::Tensor>) -> tt::Result<[tt::Tensor; PARTS]> + 'static,
) -> Call<tt::Tensor> {
    let inputs = step.inputs.clone();
    Box::new(move |values| Ok(call(inputs.try_map(|&value| values.get(value))?)?.into()))
}

fn single(
    step: &Step,
    call: impl Fn(Inputs<&tt::Tensor>) -> tt::Result<tt::Tensor> + 'static,
) -> Call<tt::Tensor> {
    several(step, move |inputs| Ok([call(inputs)?]))
}

/// A size beyond 32 bits stays too large, and so is refused by ttnn.
fn narrow(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

fn xy([x, y]: Grid) -> tt::Xy {
    tt::Xy { x: narrow(x), y: narrow(y) }
}

pub(super) fn format(format: Format) -> Result<tt::DType> {
    match format {
        Format::Bf16 => Ok(tt::DType::Bfloat16),
        Format::Bfp8 => Ok(tt::DType::Bfloat8B),
        Format::Bfp4 => Ok(tt::DType::Bfloat4B),
        Format::Fp32 => {
            Err(BackendError::Failed("the device backend holds no fp32 tensors".into()))
        }
    }
}

impl Ttnn {
    /// Builds the step's configs once, and returns the call that uses them.
    pub(super) fn lower(&self, step: &Step) -> Result<Call<tt::Tensor>> {
        Ok(match step.op.clone() {
            Op::Matmul(case) => {
                let settings = self.matmul(&case)?;
                let is_minimal = matches!(case.config, MatmulConfig::Minimal(_));
                let multiply =
                    if is_minimal { tt::Tensor::minimal_matmul } else { tt::Tensor::matmul };
                single(step, move |x| multiply(x[0], x[1], x.optional(2).copied(), &settings))
            }
            Op::Add(_) => single(step, |x| x[0].add(x[1])),
            Op::GeluTanh(_) => single(step, |x| x[0].gelu_tanh()),
            Op::LayerNorm(op) => {
                let compute = self.compute(op.compute)?;
                single(step, move |x| {
                    x[0].layer_norm(
                        x.optional(1).copied(),
                        x.optional(2).copied(),
                        op.eps as f32,
                        &compute,
                    )
                })
            }
            Op::Sdpa(op) => {
                let (q_chunk, k_chunk) = (narrow(op.q_chunk), narrow(op.k_chunk));
                let chunks =
                    tt::Chunks { grid: self.grid, q_chunk, k_chunk, exp_approx_mode: false };
                let program = Config::sdpa(&self.runtime, &chunks)?;
                let (scale, compute, memory) =
                    (op.scale as f32, self.compute(op.compute)?, self.memory);
                single(step, move |x| {
                    x[0].sdpa(
                        [x[1], x[2]],
                        x.optional(3).copied(),
                        scale,
                        &program,
                        &compute,
                        memory,
                    )
                })
            }
            Op::Typecast(op) => {
                let dtype = format(op.dtype.into())?;
                single(step, move |x| x[0].typecast(dtype))
            }
            Op::Reshape(op) => single(step, move |x| x[0].reshape(&op.shape)),
            Op::Permute(op) => single(step, move |x| x[0].permute(&op.order)),
            Op::Slice(Slice { axis, start, end }) => single(step, move |x| {
                let bounds = |(index, size)| if index == axis { (start, end) } else { (0, size) };
                let (starts, ends): (Vec<_>, Vec<_>) =
                    x[0].shape()?.into_iter().enumerate().map(bounds).unzip();
                x[0].slice(&starts, &ends)
            }),
            Op::Concat(op) => single(step, move |x| {
                tt::Tensor::concat(&Vec::from_iter(x.present().copied()), narrow(op.axis))
            }),
            Op::QkvHeads(op) => several(step, move |x| x[0].create_qkv_heads(narrow(op.heads))),
            Op::ConcatHeads(_) => single(step, |x| x[0].concat_heads()),
        })
    }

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

    fn matmul(&self, case: &Matmul) -> Result<tt::Matmul> {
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
            MatmulConfig::Auto => None,
            MatmulConfig::Mcast2d { blocks, transpose_mcast } => {
                Some(Config::mcast2d(&self.runtime, &mcast(blocks), transpose_mcast)?)
            }
            MatmulConfig::Mcast1d { blocks, mcast_in0 } => {
                Some(Config::mcast1d(&self.runtime, &mcast(blocks), mcast_in0)?)
            }
            MatmulConfig::Minimal(blocks) => {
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
        let (compute, dtype) = (self.compute(case.compute)?, format(case.out_dtype)?);
        Ok(tt::Matmul { program, compute, dtype, memory: self.memory })
    }
}
