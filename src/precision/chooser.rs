//! Turning a site's setting into steps of a graph.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;

use super::Setting;
use crate::graph::{Graph, Operand, Program, Projection, Value};
use crate::hardware::{
    Activation, Card, ComputeConfig, DType, Grid, Matmul, MatmulConfig, Placement, Placements, Spec,
};
use crate::ops::matmul::{a_spec, fastest_config, w_spec};
use crate::ops::{Activate, Op};

/// One linear layer of a model.
pub struct Layer<'a> {
    pub site: Projection,
    pub setting: Setting,
    pub outputs: usize,
    pub has_bias: bool,
    /// The model's own activation after it.
    pub activation: Option<Activation>,
    /// Loads the weight as `[1, 1, in, out]` in the setting's dtype, and the bias. No outline calls it.
    pub operands: &'a dyn Fn() -> Result<[Operand; 2]>,
}

pub struct Chooser {
    pub grid: Grid,
    pub card: Card,
    /// Where operands lie unless a variant or the model says.
    pub home: Placement,
    /// A model may move its activations from there to L1, where they fit.
    pub tries_l1: bool,
    /// A model repeats its shapes, and each search for a config takes a while.
    tuned: RefCell<HashMap<Matmul, MatmulConfig>>,
}

impl Chooser {
    pub fn new(grid: Grid, card: Card) -> Self {
        Self { grid, card, home: Placement::Dram, tries_l1: true, tuned: RefCell::default() }
    }

    /// Appends the layer's labelled matmul, with the conversions that its setting asks for. The result
    /// lies where `x` does unless the setting says, and is never sharded, since only matmuls take shards.
    pub fn linear(&self, graph: &mut Graph, x: Value, layer: Layer) -> Result<Value> {
        let Setting { w_dtype, compute, config, tuned, keys } = layer.setting;
        let given = graph.spec(x)?.clone();
        let a_dtype = keys.a_dtype.unwrap_or(given.dtype().unwrap_or_default()).as_operand()?;
        let ([batch, m, k], place) = (given.matrices(), given.memory.placement);
        let math_approx_mode = keys.math_approx_mode.unwrap_or(false);
        let mut case = Matmul {
            batch,
            broadcast: (batch > 1).then_some(crate::hardware::Broadcast::Weights),
            a_dtype: a_dtype,
            out_dtype: keys.out_dtype.unwrap_or(DType::Bf16),
            bias: layer.has_bias,
            fused_activation: layer.activation.and(keys.fused_activation),
            memory: Placements {
                a: keys.a_memory.unwrap_or(place),
                w: keys.w_memory.unwrap_or(self.home),
                out: keys.out_memory.unwrap_or(place),
            },
            a_shard: keys.a_shard,
            device_grid: self.grid,
            config: config.unwrap_or(MatmulConfig::Auto),
            ..Matmul::new(
                [m, k, layer.outputs],
                w_dtype.as_operand()?,
                ComputeConfig { math_approx_mode, ..compute },
            )
        };
        case.check_limits()?;
        // The shards follow from the config, so it cannot wait for `finish`.
        if tuned && case.memory.any_sharded() {
            self.tune(&mut case);
        }

        let a = graph.cast(x, a_dtype)?;
        let a = graph.moved(a, a_spec(&case).memory)?;
        let mut loaded = None;
        let mut operand = |part: usize| {
            let operands = loaded.take().map_or_else(layer.operands, Ok)?;
            Ok(loaded.insert(operands)[part].clone())
        };
        let w = graph.load(w_spec(&case), || operand(0))?;
        let bias_spec = Spec::new([1, 1, 1, case.n], DType::Bf16);
        let bias = layer.has_bias.then(|| graph.load(bias_spec, || operand(1))).transpose()?;
        let mut y = graph.apply(case, [Some(a), Some(w), bias])?;
        graph.label(layer.site);
        if case.memory.out.is_sharded() {
            y = graph.moved(y, place)?;
        }
        match layer.activation.filter(|_| case.fused_activation.is_none()) {
            Some(function) => graph.apply(Activate { function }, [y]),
            None => Ok(y),
        }
    }

    /// Asks ttnn to use the whole grid for a result in L1, unless the setting says what to do. Left
    /// to itself, ttnn gives such a result to a few cores in large blocks.
    pub fn spread_out(&self, setting: Setting, activations: Placement) -> Setting {
        let Setting { config, tuned, keys, .. } = setting;
        let is_open = !tuned
            && keys.out_memory.unwrap_or(activations) == Placement::L1
            && ![keys.a_memory, keys.w_memory].into_iter().flatten().any(Placement::is_sharded);
        Setting {
            config: config.or(is_open.then_some(MatmulConfig::AutoOnGrid(self.grid))),
            ..setting
        }
    }

    /// Completes a program's matmuls once it is known what else is in L1 while each runs.
    pub fn finish(&self, program: &mut Program, tuned: bool) {
        program.settle_l1(self.grid);
        for step in program.steps.iter_mut().filter(|_| tuned) {
            match &mut step.op {
                Op::Matmul(case) if !case.memory.any_sharded() => self.tune(case),
                _ => {}
            }
        }
    }

    fn tune(&self, case: &mut Matmul) {
        if case.config == MatmulConfig::Auto {
            let search = || fastest_config(case, &self.card);
            case.config = *self.tuned.borrow_mut().entry(*case).or_insert_with(search);
        }
    }
}
