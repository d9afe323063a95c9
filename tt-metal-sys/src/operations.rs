//! Typed forms of a few operations. Each queues one [`Call`], and `None` leaves a setting to ttnn.

use crate::Argument::Input;
use crate::{
    Activation, Call, ComputeConfig, CoreGrid, DType, MemoryConfig, Object, PreparedCall,
    ProgramConfig, Result, Tensor,
};

/// The settings of [`Tensor::attention`].
///
/// ```no_run
/// # use tt_metal_sys::*;
/// # fn example(chunks: ProgramConfig, compute: ComputeConfig, [q, k, v]: [&Tensor; 3]) -> Result<()> {
/// let mut settings = Attention::new(0.125, chunks, compute);
/// settings.is_causal = true;
/// let heads = q.attention([k, v], None, &settings)?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Attention {
    pub scale: f32,
    pub program: ProgramConfig,
    pub compute: ComputeConfig,
    pub is_causal: bool,
    pub memory: Option<MemoryConfig>,
}

impl Attention {
    pub fn new(scale: f32, program: ProgramConfig, compute: ComputeConfig) -> Self {
        Self { scale, program, compute, is_causal: false, memory: None }
    }
}

/// The settings of [`Tensor::linear`]. Given a program but no compute config, ttnn would run LoFi.
///
/// ```no_run
/// # use tt_metal_sys::*;
/// # fn example(runtime: &Runtime, compute: ComputeConfig, a: &Tensor, w: &Tensor) -> Result<()> {
/// let mut settings = Linear::new(compute, Format::Bfloat8B);
/// settings.memory = Some(MemoryConfig::interleaved(runtime, Memory::L1)?);
/// settings.core_grid = Some(CoreGrid::new(runtime, Xy { x: 8, y: 8 })?);
/// let product = a.linear(w, None, &settings)?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Linear {
    pub compute: ComputeConfig,
    pub format: DType,
    pub program: Option<ProgramConfig>,
    pub memory: Option<MemoryConfig>,
    pub core_grid: Option<CoreGrid>,
}

impl Linear {
    pub fn new(compute: ComputeConfig, format: DType) -> Self {
        Self { compute, format, program: None, memory: None, core_grid: None }
    }
}

impl Tensor {
    /// Runs `call` on this tensor and `others`, with the `objects` that are there as its keywords.
    fn apply(
        &self,
        mut call: Call,
        others: &[&Self],
        objects: &[(&'static str, Option<&Object>)],
        memory: Option<&MemoryConfig>,
    ) -> Result<Self> {
        let mut inputs = Vec::from_iter([self].iter().chain(others).map(|x| Some(x.object())));
        let memory = ("memory_config", memory.map(|memory| &memory.0));
        for &(keyword, object) in objects.iter().chain([&memory]) {
            call = call.with(keyword, Input(inputs.len()));
            inputs.push(object);
        }
        let result = PreparedCall::new(self.object().runtime(), &call)?.run(&inputs)?;
        Ok(Self::new(self.device(), result))
    }

    pub fn add(&self, other: &Self) -> Result<Self> {
        self.apply(Call::on("add", 2), &[other], &[], None)
    }

    pub fn mul(
        &self,
        other: &Self,
        format: Option<DType>,
        memory: Option<&MemoryConfig>,
    ) -> Result<Self> {
        self.apply(Call::on("mul", 2).with("dtype", format), &[other], &[], memory)
    }

    pub fn activate(&self, activation: Activation, memory: Option<&MemoryConfig>) -> Result<Self> {
        self.apply(activation.call(), &[], &[], memory)
    }

    /// The result shares this tensor's buffer if that is already in place.
    pub fn to_memory_config(&self, memory: &MemoryConfig) -> Result<Self> {
        self.apply(Call::on("to_memory_config", 1), &[], &[], Some(memory))
    }

    pub fn memory_config(&self) -> Result<MemoryConfig> {
        self.object().call(&Call::new("memory_config"), &[]).map(MemoryConfig)
    }

    pub fn linear(&self, w: &Self, bias: Option<&Self>, settings: &Linear) -> Result<Self> {
        let objects = [
            ("bias", bias.map(Self::object)),
            ("program_config", settings.program.as_ref().map(|program| &program.0)),
            ("compute_kernel_config", Some(&settings.compute.0)),
            ("core_grid", settings.core_grid.as_ref().map(|grid| &grid.0)),
        ];
        let call = Call::on("linear", 2).with("dtype", settings.format);
        self.apply(call, &[w], &objects, settings.memory.as_ref())
    }

    /// Attention of these queries over `[batch, heads, seq, head_dim]`, with an additive `mask`.
    pub fn attention(
        &self,
        keys_and_values: [&Self; 2],
        mask: Option<&Self>,
        settings: &Attention,
    ) -> Result<Self> {
        let call = Call::on("transformer.scaled_dot_product_attention", 3)
            .with("is_causal", settings.is_causal)
            .with("scale", settings.scale);
        let objects = [
            ("attn_mask", mask.map(Self::object)),
            ("program_config", Some(&settings.program.0)),
            ("compute_kernel_config", Some(&settings.compute.0)),
        ];
        self.apply(call, &keys_and_values, &objects, settings.memory.as_ref())
    }
}
