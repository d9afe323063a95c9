//! A matmul's part of the pass: its conversions, its config, and the steps that it takes over.

use anyhow::{Context, Result, bail};

use super::layer::{StatedLayer, result};
use super::pass::LoweringPass;
use crate::graph::{Origin, Value};
use crate::hardware::{ComputeConfig, DType, Matmul, MatmulConfig, Placement, Placements, Spec};
use crate::ops::matmul::{a_spec, w_spec};
use crate::ops::{Op, QkvHeads};
use crate::precision::tuning::TuningScope;
use crate::precision::variant::Setting;

impl LoweringPass<'_> {
    pub fn projection(&mut self, place: usize, sizes: &Matmul) -> Result<()> {
        let layer = self.layer;
        let stated = layer.stated[place].setting.context("a matmul has no setting")?;
        let keys = stated.keys.or(self.layout.steps[place].matmul);
        let activation = match layer.sole_reader(place) {
            Some((next, Op::Activate(_))) => keys.fused_activation.map(|function| (next, function)),
            _ => None,
        };
        let sizes = Matmul { fused_activation: activation.map(|own| own.1), ..*sizes };
        let mut y = self.linear(place, Setting { keys, ..stated }, &sizes)?;
        let mut last = activation.map_or(place, |(next, _)| next);
        if let Some(([reshape, permute], heads)) = layer.head_split(place)
            && keys.create_heads == Some(true)
        {
            let (flat, site) = (self.interleaved(y)?, layer.site(place).join("split_heads"));
            (y, last) =
                (self.graph.at(&site).apply(QkvHeads::new(heads, Some(0)), [flat])?, permute);
            self.values.insert(result(reshape), y);
        }
        self.values.insert(result(last), y);
        Ok(())
    }

    /// Appends a matmul of the sizes of `sizes`, with the conversions that its setting asks for.
    fn linear(&mut self, place: usize, setting: Setting, sizes: &Matmul) -> Result<Value> {
        let (Setting { w_dtype, compute, out_dtype, config, keys }, layer) = (setting, self.layer);
        let (&StatedLayer { grid, home, tuning, stage, .. }, site) = (layer, layer.site(place));
        let mut x = self.value(layer.steps()[place].inputs[0]);
        let (rest, given) = (self.rest(x)?, self.graph.spec(x)?.format);
        let memory = Placements {
            a: keys.a_memory.unwrap_or(rest),
            w: keys.w_memory.unwrap_or(home),
            out: keys.out_memory.unwrap_or(if stage.gives_logits { home } else { rest }),
        };
        let is_open =
            tuning == TuningScope::Off && memory.out == Placement::L1 && !memory.any_sharded();
        let fills_grid = stage.fills_grid || layer.activation_memory.is_some();
        let on_grid = (fills_grid && is_open).then_some(MatmulConfig::AutoOnGrid(grid));
        let math_approx_mode = keys.math_approx_mode.unwrap_or(false);
        let mut case = Matmul {
            a_dtype: keys.a_dtype.unwrap_or(given.as_operand().unwrap_or_default()).as_operand()?,
            w_dtype: w_dtype.as_operand()?,
            out_dtype: out_dtype.unwrap_or(DType::Bf16),
            compute: ComputeConfig { math_approx_mode, ..compute },
            memory,
            a_shard: keys.a_shard,
            device_grid: grid,
            config: config.or(on_grid).unwrap_or(MatmulConfig::Auto),
            ..*sizes
        };
        case.check_limits()?;
        // The shards follow from the config, so it cannot wait until the room in L1 is known.
        if tuning != TuningScope::Off && case.config == MatmulConfig::Auto {
            case.config = layer.configs.fastest(&case, self.layout.steps[place].out_shard, tuning);
        }

        if given != case.a_dtype {
            x = self.interleaved(x)?;
            x = self.graph.at(&site.join("cast_input")).cast(x, case.a_dtype)?;
        }
        let mut inputs = vec![self.placed(x, a_spec(&case).memory, &site.join("move_input"))?];
        let (specs, mut makes_heads) =
            ([w_spec(&case), Spec::new([1, 1, 1, case.n], DType::Bf16)], false);
        for (&value, spec) in layer.steps()[place].inputs.present().skip(1).zip(specs) {
            let Some(origin @ Origin::Weight(weight)) = layer.graph.origin(value) else {
                bail!("{site} multiplies by something other than a weight")
            };
            makes_heads |= weight.output_heads.is_some();
            inputs.push(self.graph.take(origin.clone(), spec));
        }
        let inputs = [0, 1, 2].map(|role| inputs.get(role).copied());
        let mut y = self.graph.at(site).apply(case, inputs)?;
        if memory.out.is_sharded() {
            self.returns.insert(y, rest);
        }
        if stage.gives_logits {
            y = self.placed(y, home.into(), &site.join("move_home"))?;
        }
        // Attention takes no fp32.
        if makes_heads && case.out_dtype == DType::Fp32 {
            y = self.interleaved(y)?;
            y = self.graph.at(&site.join("cast_output")).cast(y, DType::Bf16)?;
        }
        Ok(y)
    }
}
