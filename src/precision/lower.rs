//! The pass that applies a variant to a stage: dtypes, fidelity, placement, fusion and program configs.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Context, Result};

use super::pattern::QKV_PARTS;
use super::stage::Stage;
use super::variant::{Setting, Variant};
use crate::graph::{Graph, Origin, Site, Step, Value, Weight};
use crate::hardware::{
    Card, ComputeConfig, DType, Grid, Matmul, MatmulConfig, Placement, Placements, Spec,
};
use crate::ops::matmul::{a_spec, fastest_config, w_spec};
use crate::ops::{Op, Typecast};

/// The card that stages are lowered for.
pub struct Lowering {
    pub grid: Grid,
    pub card: Card,
    /// Where tensors lie unless a variant or the stage says.
    pub home: Placement,
    /// A model repeats its shapes, and each search for a config takes a while.
    tuned: RefCell<HashMap<Matmul, MatmulConfig>>,
}

impl Lowering {
    pub fn new(grid: Grid, card: Card, home: Placement) -> Self {
        Self { grid, card, home, tuned: RefCell::default() }
    }

    pub fn lower(&self, stage: &Stage, variant: &Variant) -> Result<Stage> {
        let placed = |activations| {
            let (graph, values) = (Graph::outline(), HashMap::new());
            LoweringPass { lowering: self, stage, variant, activations, graph, values }.run()
        };
        let in_l1 = stage.tries_l1.then(|| placed(Placement::L1)).transpose()?;
        let fitting = in_l1.filter(|graph| graph.program.refusal(self.grid).is_none());
        let graph = fitting.map_or_else(|| placed(self.home), Ok)?;
        Ok(Stage { graph, path: stage.path.clone(), ..*stage })
    }

    pub fn lower_all(&self, stages: &[Stage], variant: &Variant) -> Result<Vec<Stage>> {
        let lower = |stage: &Stage| self.lower(stage, variant).with_context(|| stage.place());
        stages.iter().map(lower).collect()
    }

    fn tune(&self, case: &mut Matmul) {
        if case.config == MatmulConfig::Auto {
            let search = || fastest_config(case, &self.card);
            case.config = *self.tuned.borrow_mut().entry(*case).or_insert_with(search);
        }
    }
}

struct LoweringPass<'a> {
    lowering: &'a Lowering,
    stage: &'a Stage,
    variant: &'a Variant,
    /// Where the entry lies. Results lie where their inputs do.
    activations: Placement,
    graph: Graph,
    /// What each of the model's values has become.
    values: HashMap<Value, Value>,
}

fn result(step: usize, part: usize) -> Value {
    Value::Result { step, part }
}

impl LoweringPass<'_> {
    fn run(mut self) -> Result<Graph> {
        let (source, mut kept_format) = (&self.stage.graph.program, None);
        for (place, step) in source.steps.iter().enumerate() {
            if place == source.timed_from {
                self.graph.start_timed_part();
            }
            // A matmul may have taken this step over.
            if self.values.contains_key(&result(place, 0)) {
                continue;
            }
            let (site, mut op) =
                (step.site.as_ref().context("a step has no site")?, step.op.clone());
            let x = self.value(step.inputs[0]);
            match &mut op {
                Op::Matmul(case) => {
                    self.projection(place, site, case, x)?;
                    continue;
                }
                &mut Op::Typecast(Typecast { dtype }) if site.split_last().1 == "cast" => {
                    self.values.insert(result(place, 0), self.graph.at(site).cast(x, dtype)?);
                    continue;
                }
                // A model marks its keys and values with a cast. Attention needs them in one format.
                Op::Typecast(_) => {
                    let own = *kept_format.get_or_insert(self.graph.spec(x)?.format);
                    let dtype = self.variant.layer(site).kv_dtype.unwrap_or(own);
                    self.values.insert(result(place, 0), self.graph.at(site).cast(x, dtype)?);
                    continue;
                }
                Op::LayerNorm(norm) => self.variant.layer(site).set_norm(&mut norm.compute),
                Op::RmsNorm(norm) => self.variant.layer(site).set_norm(&mut norm.compute),
                Op::Sdpa(attention) => self.variant.layer(site).set_attention(attention),
                _ => {}
            }
            let inputs = step.inputs.try_map(|&value| anyhow::Ok(self.value(value)))?;
            let [] = self.graph.at(site).apply_parts(op, inputs.0)?;
            let last = self.graph.program.steps.len() - 1;
            let parts = 0..step.types.outputs.len();
            self.values.extend(parts.map(|part| (result(place, part), result(last, part))));
        }
        self.graph.program.outputs = source.outputs.iter().map(|own| self.values[own]).collect();

        // Only now is it known what else is in L1 while each matmul runs.
        self.graph.program.settle_l1(self.lowering.grid);
        for step in self.graph.program.steps.iter_mut().filter(|_| self.variant.tuned) {
            match &mut step.op {
                Op::Matmul(case) if !case.memory.any_sharded() => self.lowering.tune(case),
                _ => {}
            }
        }
        Ok(self.graph)
    }

    /// An input is declared when it is first read.
    fn value(&mut self, value: Value) -> Value {
        let Value::Input(index) = value else { return self.values[&value] };
        *self.values.entry(value).or_insert_with(|| {
            let Graph { origins, program, .. } = &self.stage.graph;
            let is_entry = origins[index] == Origin::Entry;
            // Attention takes its mask only from DRAM.
            let is_mask = (program.steps.iter()).any(|step| {
                matches!(step.op, Op::Sdpa(_)) && step.inputs.optional(3) == Some(&value)
            });
            let home = if is_mask { Placement::Dram } else { self.lowering.home };
            let place = if is_entry { self.activations } else { home };
            self.graph.take(origins[index].clone(), program.inputs[index].clone().placed(place))
        })
    }

    /// Lowers the matmul at `place`, and the step after it if that depends on the setting.
    fn projection(&mut self, place: usize, site: &Site, case: &Matmul, x: Value) -> Result<()> {
        let program = &self.stage.graph.program;
        let weight = |&value| match self.stage.graph.origin(value) {
            Some(Origin::Weight(weight)) => Ok(weight.clone()),
            _ => anyhow::bail!("{site} multiplies by something other than a weight"),
        };
        let weights = program.steps[place].inputs.present().skip(1).map(weight);
        let weights: Vec<Weight> = weights.collect::<Result<_>>()?;
        let next = program.steps.get(place + 1).filter(|next| next.inputs[0] == result(place, 0));
        let (mut setting, mut last) = (self.variant.setting(site), place);

        if let Some(Step { op: Op::QkvHeads(_), types, .. }) = next {
            let sites = QKV_PARTS.map(|part| site.sibling(part));
            let settings = sites.each_ref().map(|site| self.variant.setting(site));
            setting = settings[0];
            if settings != [setting; 3] {
                for (part, heads) in types.outputs.iter().enumerate() {
                    let own =
                        |all: &Weight| Weight { tensors: vec![all.tensors[part].clone()], ..*all };
                    let case = Matmul { n: heads.shape[1] * heads.cols(), ..*case };
                    let weights = weights.iter().map(own).collect();
                    let flat = self.linear(&sites[part], settings[part], &case, x, weights)?;
                    let split = self.graph.split_heads(&sites[part], flat, heads.cols())?;
                    self.values.insert(result(place + 1, part), split);
                }
                return Ok(());
            }
        }
        let is_activated = matches!(next, Some(Step { op: Op::Activate(_), .. }));
        let fused_activation = setting.keys.fused_activation.filter(|_| is_activated);
        last += usize::from(fused_activation.is_some());
        let y = self.linear(site, setting, &Matmul { fused_activation, ..*case }, x, weights)?;
        self.values.insert(result(last, 0), y);
        Ok(())
    }

    /// Appends a matmul of the sizes of `sizes`, with the conversions that its setting asks for. The
    /// result is never sharded, since only matmuls take shards.
    fn linear(
        &mut self,
        site: &Site,
        Setting { w_dtype, compute, config, keys }: Setting,
        sizes: &Matmul,
        x: Value,
        weights: Vec<Weight>,
    ) -> Result<Value> {
        let (&Lowering { grid, home, .. }, given) = (self.lowering, self.graph.spec(x)?);
        let (place, tuned) = (given.memory.placement, self.variant.tuned);
        let rest = if self.stage.gives_logits { home } else { place };
        let memory = Placements {
            a: keys.a_memory.unwrap_or(place),
            w: keys.w_memory.unwrap_or(home),
            out: keys.out_memory.unwrap_or(rest),
        };
        let is_open = !tuned && memory.out == Placement::L1 && !memory.any_sharded();
        let on_grid = (self.stage.fills_grid && is_open).then_some(MatmulConfig::AutoOnGrid(grid));
        let math_approx_mode = keys.math_approx_mode.unwrap_or(false);
        let mut case = Matmul {
            a_dtype: keys.a_dtype.unwrap_or(given.dtype().unwrap_or_default()).as_operand()?,
            w_dtype: w_dtype.as_operand()?,
            out_dtype: keys.out_dtype.unwrap_or(DType::Bf16),
            compute: ComputeConfig { math_approx_mode, ..compute },
            memory,
            a_shard: keys.a_shard,
            device_grid: grid,
            config: config.or(on_grid).unwrap_or(MatmulConfig::Auto),
            ..*sizes
        };
        case.check_limits()?;
        // The shards follow from the config, so it cannot wait for the end of the pass.
        if tuned && memory.any_sharded() {
            self.lowering.tune(&mut case);
        }

        let (graph, makes_heads) = (&mut self.graph, weights[0].output_heads.is_some());
        let a = graph.at(&site.join("cast_input")).cast(x, case.a_dtype)?;
        let a = graph.at(&site.join("move_input")).moved(a, a_spec(&case).memory)?;
        let specs = [w_spec(&case), Spec::new([1, 1, 1, case.n], DType::Bf16)];
        let mut operands =
            weights.into_iter().zip(specs).map(|(own, spec)| graph.take(Origin::Weight(own), spec));
        let inputs = [Some(a), operands.next(), operands.next()];
        let mut y = graph.at(site).apply(case, inputs)?;
        if memory.out.is_sharded() {
            y = graph.at(&site.join("move_output")).moved(y, place)?;
        }
        if self.stage.gives_logits {
            y = graph.at(&site.join("move_home")).moved(y, home)?;
        }
        // Attention takes no fp32.
        if makes_heads && case.out_dtype == DType::Fp32 {
            y = graph.at(&site.join("cast_output")).cast(y, DType::Bf16)?;
        }
        Ok(y)
    }
}
