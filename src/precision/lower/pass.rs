//! The pass that writes a layer's calls for one layout. A tensor stays in its shards until a call needs
//! it elsewhere, and each such move is a call of its own.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::layer::{LayerLayout, StatedLayer, result};
use super::shards::{check_even, norm_subblock};
use crate::graph::{Graph, Origin, Site, Value};
use crate::hardware::{Activation, MatmulConfig, Memory, Placement};
use crate::ops::{Norm, Op, ToMemory};
use crate::precision::tuning::TuningScope;
use crate::precision::variant::LayerKeys;

pub(super) struct LoweringPass<'a> {
    pub layer: &'a StatedLayer<'a>,
    pub layout: &'a LayerLayout,
    pub graph: Graph,
    /// What each of the model's values has become.
    pub values: HashMap<Value, Value>,
    /// The other places that a value has been moved to.
    copies: HashMap<(Value, Memory), Value>,
    /// Where a sharded value goes when a call needs it interleaved.
    pub returns: HashMap<Value, Placement>,
    /// The model's activations that a multiply will apply.
    deferred: HashMap<Value, Activation>,
}

impl StatedLayer<'_> {
    pub fn lowered(&self, layout: &LayerLayout) -> Result<Graph> {
        let (values, copies, returns, deferred) = Default::default();
        let graph = Graph::outline();
        LoweringPass { layer: self, layout, graph, values, copies, returns, deferred }.run()
    }
}

impl LoweringPass<'_> {
    fn run(mut self) -> Result<Graph> {
        let (layer, mut kept_format) = (self.layer, None);
        let source = &layer.graph.program;
        for (place, step) in source.steps.iter().enumerate() {
            if place == source.timed_from {
                self.graph.start_timed_part();
            }
            match &step.op {
                // An earlier call has taken this step over.
                _ if self.values.contains_key(&result(place)) => {}
                Op::Matmul(case) => self.projection(place, case)?,
                Op::Typecast(cast) => {
                    let x = self.value(step.inputs[0]);
                    let x = self.interleaved(x)?;
                    // Any other cast marks keys and values, which attention needs in one format.
                    let dtype = if layer.site(place).split_last().1 == "cast" {
                        cast.dtype
                    } else {
                        let own = *kept_format.get_or_insert(self.graph.spec(x)?.format);
                        self.keys(place).kv_dtype.unwrap_or(own)
                    };
                    self.values
                        .insert(result(place), self.graph.at(layer.site(place)).cast(x, dtype)?);
                }
                Op::Activate(activate) if self.is_in_mul(place) => {
                    let x = self.value(step.inputs[0]);
                    self.values.insert(result(place), x);
                    self.deferred.insert(result(place), activate.function);
                }
                _ if self.is_in_norm(place) => {}
                _ => self.call(place)?,
            }
        }
        for (place, output) in source.outputs.iter().enumerate() {
            // A further output that the stage reads itself is only there to be scored.
            let is_read =
                matches!(*output, Value::Result { step, .. } if !layer.readers(step).is_empty());
            let value = self.value(*output);
            let value = if place > 0 && is_read { value } else { self.interleaved(value)? };
            self.graph.output(value);
        }

        // Only now is it known what else is in L1 while each matmul runs.
        self.graph.program.settle_l1(layer.grid);
        if layer.tuning != TuningScope::Off {
            settle_configs(layer, &mut self.graph);
        }
        Ok(self.graph)
    }

    fn keys(&self, place: usize) -> LayerKeys {
        self.layer.stated[place].keys.or(self.layout.steps[place].keys)
    }

    fn is_in_mul(&self, place: usize) -> bool {
        matches!(self.layer.sole_reader(place), Some((mul, Op::Mul(own)))
            if self.keys(mul).mul_activation == Some(true) && *own == Default::default())
    }

    /// The sum whose terms the norm at `place` takes.
    fn fused_sum(&self, place: usize) -> Option<usize> {
        self.layer.residual_sum(place).filter(|_| self.keys(place).fused_residual == Some(true))
    }

    /// A norm does not return the sum, so one that is needed again is still a call.
    fn is_in_norm(&self, place: usize) -> bool {
        self.layer.sole_reader(place).is_some_and(|(norm, _)| self.fused_sum(norm) == Some(place))
    }

    /// An input is declared when it is first read.
    pub fn value(&mut self, value: Value) -> Value {
        self.value_in(value, self.layer.home)
    }

    /// The same, for an input that lies in `home` unless it must lie elsewhere.
    fn value_in(&mut self, value: Value, home: Placement) -> Value {
        let Value::Input(index) = value else { return self.values[&value] };
        *self.values.entry(value).or_insert_with(|| {
            let Graph { origins, program, .. } = &*self.layer.graph;
            let is_entry = origins[index] == Origin::Entry;
            // Attention takes its mask only from DRAM.
            let is_mask = (program.steps.iter()).any(|step| {
                matches!(step.op, Op::Sdpa(_)) && step.inputs.optional(3) == Some(&value)
            });
            let home = if is_mask { Placement::Dram } else { home };
            let place = if is_entry { self.layout.activations } else { home };
            self.graph.take(origins[index].clone(), program.inputs[index].clone().placed(place))
        })
    }

    /// Where `x` lies when it is not in shards.
    pub fn rest(&self, x: Value) -> Result<Placement> {
        Ok(self.returns.get(&x).copied().unwrap_or(self.graph.spec(x)?.memory.placement))
    }

    pub fn interleaved(&mut self, x: Value) -> Result<Value> {
        let (Value::Result { step, .. }, Some(&to)) = (x, self.returns.get(&x)) else {
            return Ok(x);
        };
        let maker = self.graph.program.steps[step].site.as_ref().context("a step has no site")?;
        self.copy(x, to.into(), &maker.join("move_output"))
    }

    /// `x` in `memory`. ttnn cannot turn every kind of shard into every other, so they are
    /// interleaved in between.
    pub fn placed(&mut self, x: Value, memory: Memory, site: &Site) -> Result<Value> {
        if self.graph.spec(x)?.memory == memory {
            return Ok(x);
        }
        let x = self.interleaved(x)?;
        self.copy(x, memory, site)
    }

    fn copy(&mut self, x: Value, to: Memory, site: &Site) -> Result<Value> {
        if self.graph.spec(x)?.memory == to {
            return Ok(x);
        }
        if !self.copies.contains_key(&(x, to)) {
            self.copies.insert((x, to), self.graph.at(site).apply(ToMemory { to }, [x])?);
        }
        Ok(self.copies[&(x, to)])
    }

    /// Lowers any step but a matmul or a cast.
    fn call(&mut self, place: usize) -> Result<()> {
        let (layer, keys) = (self.layer, self.keys(place));
        let (step, site) = (&layer.steps()[place], layer.site(place));
        let (mut op, mut inputs, mut last) = (step.op.clone(), step.inputs.0.clone(), place);
        let memory = keys.call_memory(&op).with_context(|| site.to_string())?;
        if let Some(sum) = self.fused_sum(place) {
            inputs.resize(4, None);
            [inputs[0], inputs[3]] = [0, 1].map(|role| Some(layer.steps()[sum].inputs[role]));
        }
        match &mut op {
            Op::LayerNorm(norm) => set_norm(norm, keys),
            Op::RmsNorm(norm) => set_norm(norm, keys),
            Op::Mul(mul) => {
                let function = |role| self.deferred.get(step.inputs.optional(role)?);
                mul.lhs_activations.extend(function(0));
                mul.rhs_activations.extend(function(1));
                let is_activated =
                    |maker: usize| matches!(layer.steps()[maker].op, Op::Activate(_));
                if (0..2).filter_map(|role| layer.maker(place, role)).any(is_activated) {
                    mul.out_dtype = keys.mul_dtype.or(mul.out_dtype);
                }
            }
            Op::Sdpa(attention) => {
                keys.set_attention(attention);
                if let Some((join, Op::ConcatHeads(_))) = layer.sole_reader(place)
                    && keys.output_concat_heads == Some(true)
                {
                    (attention.output_concat_heads, last) = (true, join);
                }
            }
            _ => {}
        }

        let (shape, mut rest) = (&step.types.outputs[0].shape, None);
        let is_norm = matches!(op, Op::LayerNorm(_) | Op::RmsNorm(_));
        if let Some(memory) = memory {
            check_even(&step.types.outputs[0], memory).with_context(|| site.to_string())?;
        }
        let table_memory = keys.table_memory.filter(|_| matches!(op, Op::Rotary(_)));
        ensure!(
            !table_memory.is_some_and(Placement::is_sharded),
            "{site}: `table_memory` must be dram or l1"
        );
        for (role, input) in inputs.iter_mut().enumerate() {
            let Some(input) = input else { continue };
            if let Some(home) = table_memory.filter(|_| role > 0) {
                let table = self.value_in(*input, home);
                let name = format!("move_{}", op.roles().required[role]);
                *input = self.placed(table, home.into(), &site.join(&name))?;
                continue;
            }
            let x = self.value(*input);
            rest.get_or_insert(self.rest(x)?);
            // A weight, or a tensor that is repeated, is read where it lies.
            let is_whole =
                self.graph.spec(x)?.shape == *shape && !(is_norm && [1, 2].contains(&role));
            *input = match memory.filter(|_| is_whole) {
                Some(memory) if role == 0 => self.placed(x, memory, &site.join("move_input"))?,
                Some(memory) => self.placed(x, memory, &site.join("move_other"))?,
                None => self.interleaved(x)?,
            };
        }
        if let (Op::Sdpa(_), Some(dtype), Some(q)) = (&op, keys.q_dtype, &mut inputs[0]) {
            *q = self.graph.at(&site.join("cast_input")).cast(*q, dtype)?;
        }
        let [] = self.graph.at(site).apply_parts(op, inputs)?;
        let own = self.graph.program.steps.len() - 1;
        let both = |part| (Value::Result { step: last, part }, Value::Result { step: own, part });
        self.values.extend((0..step.types.outputs.len()).map(both));
        if self.graph.spec(result(own))?.memory.placement.is_sharded() {
            self.returns.extend(rest.map(|rest| (result(own), rest)));
        }
        Ok(())
    }
}

fn set_norm<const RMS: bool>(norm: &mut Norm<RMS>, keys: LayerKeys) {
    keys.set_norm(&mut norm.compute);
    norm.subblock_w = keys.x_shard.map(|shard| norm_subblock(shard, norm.compute));
}

/// Searches again for each tuned config that the other tensors in L1 leave no room for.
fn settle_configs(layer: &StatedLayer, graph: &mut Graph) {
    let open = layer.stated.iter().filter_map(|own| Some(own.setting?.config));
    let cases = graph.program.steps.iter_mut().filter_map(|step| match &mut step.op {
        Op::Matmul(case) => Some(case),
        _ => None,
    });
    for (case, stated) in cases.zip(open) {
        if stated.is_none_or(|config| config == MatmulConfig::Auto) {
            *case = layer.configs.fitted(case, layer.tuning);
        }
    }
}
