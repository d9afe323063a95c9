//! Each operation as a call of `tt-metal-sys`.

use tt_metal_sys::{self as tt, ProgramConfig as Config};

use super::{Call, Result, Ttnn};
use crate::graph::Step;
use crate::hardware::{
    Activation, ComputeConfig, DType, Fidelity, Grid, Matmul, MatmulConfig, Mcast, Memory,
    Placement, TILE,
};
use crate::ops::{Inputs, Norm, Op, Slice};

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

pub(super) fn format(format: DType) -> tt::Format {
    match format {
        DType::Bf16 => tt::Format::Bfloat16,
        DType::Bfp8 => tt::Format::Bfloat8B,
        DType::Bfp4 => tt::Format::Bfloat4B,
        DType::Fp32 => tt::Format::Float32,
    }
}

fn activation(function: Activation) -> tt::Activation {
    match function {
        Activation::Relu => tt::Activation::Relu,
        Activation::Silu => tt::Activation::Silu,
        Activation::Gelu => tt::Activation::Gelu,
        Activation::GeluApprox => tt::Activation::GeluApprox,
        Activation::GeluTanh => tt::Activation::GeluTanh,
    }
}

impl Ttnn {
    /// Builds the step's configs once, and returns the call that uses them.
    pub(super) fn lower(&self, step: &Step) -> Result<Call<tt::Tensor>> {
        let output = step.types.outputs.first();
        let memory = output.map(|output| self.memory(output.memory)).transpose()?;
        let result = output.map(|output| format(output.format));
        Ok(match step.op.clone() {
            Op::Matmul(case) => {
                let settings = self.matmul(&case)?;
                let is_minimal = matches!(case.config, MatmulConfig::Minimal(_));
                let multiply =
                    if is_minimal { tt::Tensor::minimal_linear } else { tt::Tensor::linear };
                single(step, move |x| multiply(x[0], x[1], x.optional(2).copied(), &settings))
            }
            Op::Activate(op) => {
                single(step, move |x| x[0].activate(activation(op.function), memory.as_ref()))
            }
            Op::Add(_) => single(step, move |x| x[0].add_into(x[1], result, memory.as_ref())),
            Op::Mul(_) => single(step, move |x| x[0].mul(x[1], result, memory.as_ref())),
            Op::LayerNorm(Norm { eps, compute }) | Op::RmsNorm(Norm { eps, compute }) => {
                let compute = self.compute(compute)?;
                let is_rms = matches!(step.op, Op::RmsNorm(_));
                let norm = if is_rms { tt::Tensor::rms_norm } else { tt::Tensor::layer_norm_into };
                single(step, move |x| {
                    let [weight, bias] = [1, 2].map(|role| x.optional(role).copied());
                    norm(x[0], weight, bias, eps as f32, &compute, memory.as_ref())
                })
            }
            Op::Rotary(op) => {
                let compute = self.compute(op.compute)?;
                single(step, move |x| {
                    x[0].rotary_embedding([x[1], x[2]], &compute, memory.as_ref())
                })
            }
            Op::Sdpa(op) => {
                let (q_chunk, k_chunk, exp_approx_mode) =
                    (narrow(op.q_chunk), narrow(op.k_chunk), op.exp_approx_mode);
                let chunks = tt::Chunks { grid: self.grid, q_chunk, k_chunk, exp_approx_mode };
                let program = Config::sdpa(&self.runtime, &chunks)?;
                let compute = self.compute(op.compute)?;
                let mut settings = tt::Attention::new(op.scale as f32, program, compute);
                (settings.is_causal, settings.memory) = (op.is_causal, memory);
                single(step, move |x| {
                    x[0].attention([x[1], x[2]], x.optional(3).copied(), &settings)
                })
            }
            Op::Typecast(op) => {
                single(step, move |x| x[0].typecast_into(format(op.dtype), memory.as_ref()))
            }
            Op::ToMemory(op) => {
                let memory = self.memory(op.to)?;
                single(step, move |x| x[0].to_memory_config(&memory))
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
            Op::QkvHeads(op) => {
                let [heads, kv_heads, _] = op.counts().map(narrow);
                several(step, move |x| x[0].create_qkv_heads_into(heads, kv_heads, memory.as_ref()))
            }
            Op::ConcatHeads(_) => single(step, move |x| x[0].concat_heads_into(memory.as_ref())),
        })
    }

    pub(super) fn memory(
        &self,
        Memory { placement, shard }: Memory,
    ) -> tt::Result<tt::MemoryConfig> {
        let buffer = if placement.is_in_l1() { tt::Memory::L1 } else { tt::Memory::Dram };
        let sharding = match placement {
            Placement::Dram | Placement::L1 => {
                return tt::MemoryConfig::interleaved(&self.runtime, buffer);
            }
            Placement::L1WidthSharded | Placement::DramWidthSharded => tt::Sharding::Width,
            Placement::L1HeightSharded => tt::Sharding::Height,
            Placement::L1BlockSharded => tt::Sharding::Block,
        };
        let shard = shard.map(|spec| {
            let mut shard = tt::Shard::new(
                xy(spec.grid),
                spec.shape.map(|tiles| narrow(tiles.saturating_mul(TILE))),
            );
            shard.col_major = spec.col_major;
            shard
        });
        tt::MemoryConfig::sharded(&self.runtime, buffer, sharding, shard)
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
            config.math_approx_mode,
            config.fp32_acc,
            config.packer_l1_acc,
        )
    }

    fn matmul(&self, case: &Matmul) -> tt::Result<tt::Linear> {
        let runtime = &self.runtime;
        let compute = self.compute(case.compute)?;
        let mut settings = tt::Linear::new(compute, format(case.out_dtype));
        // ttnn derives the shards of an output itself.
        settings.memory = Some(self.memory(case.memory.out.into())?);
        let function = case.fused_activation.map(activation);
        settings.activation =
            function.map(|function| tt::FusedActivation::new(runtime, function)).transpose()?;
        // These configs hold their activation themselves.
        let mut fused = || settings.activation.take();
        let mcast = |blocks: Mcast| tt::Mcast {
            grid: xy(blocks.grid),
            in0_block_w: narrow(blocks.in0_block_w),
            out_subblock_h: narrow(blocks.out_subblock[0]),
            out_subblock_w: narrow(blocks.out_subblock[1]),
            out_block_h: narrow(blocks.out_block()[0]),
            out_block_w: narrow(blocks.out_block()[1]),
            per_core_m: narrow(blocks.per_core_m),
            per_core_n: narrow(blocks.per_core_n),
            fuse_batch: case.config.fuses_batch(case.w_batch()),
        };
        settings.program = match case.config {
            MatmulConfig::Auto => None,
            MatmulConfig::AutoOnGrid(grid) => {
                settings.core_grid = Some(tt::CoreGrid::new(runtime, xy(grid))?);
                None
            }
            MatmulConfig::Mcast2d { blocks, transpose_mcast, .. } => Some(Config::mcast2d_fused(
                runtime,
                &mcast(blocks),
                transpose_mcast,
                fused().as_ref(),
            )?),
            MatmulConfig::Mcast1d { blocks, mcast_in0, .. } => {
                Some(Config::mcast1d_fused(runtime, &mcast(blocks), mcast_in0, fused().as_ref())?)
            }
            MatmulConfig::DramSharded { in0_block_w, per_core_m, per_core_n } => {
                let per_core = [per_core_m, per_core_n].map(narrow);
                Some(Config::dram_sharded(
                    runtime,
                    narrow(in0_block_w),
                    per_core,
                    fused().as_ref(),
                )?)
            }
            MatmulConfig::Reuse(Mcast {
                grid,
                in0_block_w,
                per_core_m,
                per_core_n,
                out_subblock,
                ..
            }) => {
                let (subblock, per_core) =
                    (out_subblock.map(narrow), [per_core_m, per_core_n].map(narrow));
                Some(Config::reuse(runtime, xy(grid), narrow(in0_block_w), subblock, per_core)?)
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
                Some(Config::minimal(runtime, &blocks)?)
            }
        };
        Ok(settings)
    }
}
