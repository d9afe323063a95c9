//! A stage as ttnn calls.

use anyhow::Result;

use super::layout::{Layout, layer_norm_config};
use super::weights::Weights;
use crate::backend::{Graph, Op, Operand, Value};
use crate::hardware::DType;
use crate::tensor::{Tensor, round_to_bf16};
use crate::workload::dit::reference::{Modulation, first_norm_eps};
use crate::workload::dit::{Problem, Projection, Stage, Variant};

/// Added to the scores of keys that must not be seen.
const HIDDEN: f32 = -1e9;

/// A matrix as a bf16 operand of `[1, 1, rows, cols]`, rounded as torch does and padded with zeros.
pub fn activation(matrix: &Tensor, rows: usize) -> Operand {
    let padded = Tensor::from_rows([1, 1, rows, matrix.cols()], |index, row| {
        if index < matrix.rows() {
            row.iter_mut().zip(matrix.row(index)).for_each(|(to, &from)| *to = round_to_bf16(from));
        }
    });
    Operand::new(padded, DType::Bf16)
}

/// Builds the graph of one variant, for one stage or several.
pub struct Builder<'a> {
    pub problem: &'a Problem,
    pub layout: &'a Layout<'a>,
    pub variant: &'a Variant,
    pub weights: &'a mut Weights,
}

impl Builder<'_> {
    /// The outputs are each stage's own, followed for a block by its attention and feed-forward
    /// branches. The context's keys and values are hoisted out of the timed part.
    pub fn build(&mut self, calls: &[(Stage, &Operand, &Modulation)]) -> Result<Graph> {
        let mut graph = Graph::default();
        let mut hoisted = Vec::new();
        for &(stage, ..) in calls {
            hoisted.push(StageSteps { builder: self, graph: &mut graph, stage }.hoist()?);
        }
        graph.start_timed_part();
        for (&(stage, input, modulation), hoisted) in calls.iter().zip(hoisted) {
            StageSteps { builder: self, graph: &mut graph, stage }
                .forward(input, modulation, hoisted)?;
        }
        Ok(graph)
    }
}

struct StageSteps<'a, 'b> {
    builder: &'a mut Builder<'b>,
    graph: &'a mut Graph,
    stage: Stage,
}

impl StageSteps<'_, '_> {
    fn forward(
        &mut self,
        input: &Operand,
        modulation: &Modulation,
        hoisted: Option<[Value; 2]>,
    ) -> Result<()> {
        let x = self.graph.input(input);
        let weight = Some(self.graph.input(&activation(&modulation.gain, 1)));
        let bias = Some(self.graph.input(&activation(&modulation.shift, 1)));
        let config = layer_norm_config(first_norm_eps(self.stage));
        let normed = self.graph.push(Op::LayerNorm { x, weight, bias, config });
        if self.stage == Stage::Head {
            let out = self.linear(Projection::Head, normed)?;
            self.graph.output(out);
            return Ok(());
        }

        let [q, k, v] = match hoisted {
            Some([k, v]) => [self.heads(Projection::Q, normed)?, k, v],
            None => self.own_heads(normed)?,
        };
        let mask = Some(self.graph.input(&self.mask()));
        let config = self.builder.layout.sdpa_config(self.builder.variant);
        let mixed = self.graph.push(Op::Sdpa { q, k, v, mask, config });
        let mixed = self.graph.push(Op::ConcatHeads { x: mixed });
        let attention = self.linear(Projection::Out, mixed)?;
        let middle = self.graph.push(Op::Add { a: x, b: attention });

        let config = layer_norm_config(self.builder.layout.architecture.norm_eps);
        let normed = self.graph.push(Op::LayerNorm { x: middle, weight: None, bias: None, config });
        let hidden = self.linear(Projection::Ff1, normed)?;
        let activated = self.graph.push(Op::GeluTanh { x: hidden });
        let feed_forward = self.linear(Projection::Ff2, activated)?;
        let out = self.graph.push(Op::Add { a: middle, b: feed_forward });
        self.graph.program.outputs.extend([out, attention, feed_forward]);
        Ok(())
    }

    /// Hides the padding's keys too: as zeros they would take a share of every softmax.
    fn mask(&self) -> Operand {
        let Builder { problem, layout, .. } = &self.builder;
        let keys = problem.keys(self.stage);
        let visible = keys.map_or_else(|| vec![true; problem.rows()], |keys| keys.visible);
        let mask = Tensor::from_rows([layout.rows, layout.key_rows(self.stage)], |_, row| {
            for (key, score) in row.iter_mut().enumerate() {
                *score = if visible.get(key) == Some(&true) { 0.0 } else { HIDDEN };
            }
        });
        activation(&mask, layout.rows)
    }

    fn linear(&mut self, projection: Projection, a: Value) -> Result<Value> {
        let setting = self.builder.variant.setting(self.stage, projection);
        let operands = self.builder.weights.get(
            &self.builder.problem.model,
            self.stage,
            projection,
            setting.w_dtype,
        )?;
        let [w, bias] = operands.map(|operand| self.graph.input(&operand));
        let case = self.builder.layout.case(self.stage, projection, setting);
        Ok(self.graph.push(Op::Matmul { a, w, bias: Some(bias), case }))
    }

    /// Projects `x` and splits the result into `[1, heads, rows, head_dim]`.
    fn heads(&mut self, projection: Projection, x: Value) -> Result<Value> {
        let architecture = self.builder.layout.architecture;
        let is_hoisted = architecture.is_hoisted(self.stage, projection);
        let rows = if is_hoisted { self.builder.layout.tokens } else { self.builder.layout.rows };
        let flat = self.linear(projection, x)?;
        let shape = vec![1, rows, architecture.heads, architecture.padded_head_dim()];
        let split = self.graph.push(Op::Reshape { x: flat, shape });
        Ok(self.graph.push(Op::Permute { x: split, order: vec![0, 2, 1, 3] }))
    }

    /// The context's keys and values, if the stage attends to it.
    fn hoist(&mut self) -> Result<Option<[Value; 2]>> {
        let Some(keys) = self.builder.problem.keys(self.stage) else { return Ok(None) };
        let context = self.graph.input(&activation(keys.tokens, self.builder.layout.tokens));
        let both = [self.heads(Projection::K, context)?, self.heads(Projection::V, context)?];
        Ok(Some(match self.builder.layout.kv_dtype(self.stage, self.builder.variant) {
            DType::Bf16 => both,
            dtype => both.map(|x| self.graph.push(Op::Typecast { x, dtype })),
        }))
    }

    /// Self-attention's queries, keys and values.
    fn own_heads(&mut self, x: Value) -> Result<[Value; 3]> {
        if self.builder.variant.fuses_qkv(self.stage) {
            let x = self.linear(Projection::Qkv, x)?;
            let heads = self.builder.layout.architecture.heads;
            return Ok(self.graph.push_parts(Op::QkvHeads { x, heads }));
        }
        let mut heads = |projection| self.heads(projection, x);
        Ok([heads(Projection::Q)?, heads(Projection::K)?, heads(Projection::V)?])
    }
}
