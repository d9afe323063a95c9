//! How much error each setting of each matmul puts into the final output.
//!
//! Running the model once for each of some 8,000 choices would take a day. Instead each matmul runs
//! alone, at every setting, on the reference's activations, and its errors are weighted by the
//! gradient of a random projection of the final output. The square of that sum is, on average and to
//! first order, the squared error that reaches the output (Hutchinson's estimator).

use anyhow::Result;
use serde::Serialize;

use super::gradient::{Gradients, backward};
use crate::backend::{Backend, Graph, Op, Operand};
use crate::hardware::{ComputeConfig, DType, Fidelity, ProgramConfig, TILE, tiles};
use crate::program::assess;
use crate::tensor::random::Stream;
use crate::workload::dit::device::{Layout, activation, column_sources, lay_out, pad_heads};
use crate::workload::dit::reference::{Matrix, Reference, Trace, narrow, widen};
use crate::workload::dit::{Golden, Problem, Projection, Setting, Stage};

/// Columns of tiles measured in each matmul. Columns err independently, so 128 give about 15%.
const SAMPLED_TILES: usize = 4;

/// One way to run a matmul.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Choice {
    #[serde(flatten)]
    pub setting: Setting,
    /// Its share of a denoising step: zero for hoisted keys and values.
    pub predicted_us: f64,
    /// What it adds to the square of the final output's `rel_l2`.
    pub squared_error: f64,
}

/// One matmul of one stage.
#[derive(Debug, Clone)]
pub struct Sensitivity {
    pub stage: Stage,
    pub projection: Projection,
    pub choices: Vec<Choice>,
}

fn settings(tuned: bool) -> Vec<Setting> {
    let mut settings = Vec::new();
    for &w_dtype in DType::ALL {
        for &fidelity in Fidelity::ALL {
            for [fp32_acc, packer_l1_acc] in
                [[true, false], [true, true], [false, false], [false, true]]
            {
                let compute = ComputeConfig { fidelity, fp32_acc, packer_l1_acc };
                settings.push(Setting { w_dtype, compute, config: ProgramConfig::Auto, tuned });
            }
        }
    }
    settings
}

pub struct Probe<'a> {
    pub problem: &'a Problem,
    pub golden: &'a Golden,
    pub layout: &'a Layout<'a>,
    pub tuned: bool,
    pub seed: u64,
}

impl Probe<'_> {
    /// Measures every matmul at the first timestep, from the last stage back to the first.
    pub fn measure(&self, emulator: &mut dyn Backend) -> Result<Vec<Sensitivity>> {
        let mut sensitivities = Vec::new();
        let mut at_out = None;
        for (&stage, targets) in self.problem.stages.iter().zip(&self.golden.targets).rev() {
            let (reference, keys) =
                (Reference::load(&self.problem.model, stage)?, self.problem.keys(stage));
            let (x, modulation) = (widen(&targets[0].input), &targets[0].modulation);
            let trace = reference.forward(&x, modulation, keys.as_ref());
            let incoming = at_out.take().unwrap_or_else(|| self.random_projection(&trace.out));
            let gradients = backward(&reference, &x, modulation, keys.as_ref(), &trace, incoming);
            for projection in self.layout.matmuls(stage, true).into_iter().rev() {
                let choices = self.choices(&reference, projection, &trace, &gradients, emulator)?;
                sensitivities.push(Sensitivity { stage, projection, choices });
            }
            at_out = Some(gradients.at_input);
        }
        sensitivities.reverse();
        Ok(sensitivities)
    }

    /// Random signs, scaled so that squared errors come out relative to the output.
    fn random_projection(&self, output: &Matrix) -> Matrix {
        let stream = Stream::new(self.seed, "dit-plan projection");
        let size = (output * output).sum().sqrt().max(f64::MIN_POSITIVE).recip();
        Matrix::from_shape_fn(output.raw_dim(), |(row, col)| {
            if stream.below((row * output.ncols() + col) as u64, 2) == 0 { size } else { -size }
        })
    }

    fn choices(
        &self,
        reference: &Reference,
        projection: Projection,
        trace: &Trace,
        gradients: &Gradients,
        emulator: &mut dyn Backend,
    ) -> Result<Vec<Choice>> {
        let (architecture, stage) = (reference.architecture, reference.stage);
        let all_columns = column_sources(architecture, stage, projection);
        let tile_columns = self.sample(tiles(all_columns.len()), stage, projection);
        let tile = |&tile: &usize| all_columns[tile * TILE..].iter().take(TILE).copied();
        let columns: Vec<_> = tile_columns.iter().flat_map(tile).collect();
        let (weight, bias) = lay_out(architecture, &reference.linears, &columns);
        let (weight, bias) = (std::sync::Arc::new(weight), Operand::new(bias, DType::Bf16));
        let weights: Vec<Operand> = DType::ALL
            .iter()
            .map(|&dtype| Operand::sampled(weight.clone(), dtype, Some(tile_columns.clone())))
            .collect();
        let mut input = narrow(trace.input_of(projection.parts()[0]));
        if projection == Projection::Out {
            input = pad_heads(architecture, &input);
        }
        let input = activation(&input, input.rows().next_multiple_of(TILE));

        // A column's error grows with its size, so the sample stands for the whole in that proportion.
        let exposure = |columns: &[Option<(Projection, usize)>]| -> f64 {
            let of_column = |&(part, column): &(Projection, usize)| {
                let gradient = gradients.at_outputs[&part].column(column);
                let output = trace.output_of(part).column(column);
                gradient.dot(&gradient) * output.dot(&output)
            };
            columns.iter().flatten().map(of_column).sum()
        };
        let scale = exposure(&all_columns) / exposure(&columns).max(f64::MIN_POSITIVE);

        let mut choices = Vec::new();
        for setting in settings(self.tuned) {
            let case = self.layout.case(stage, projection, setting);
            let assessment = assess(&case, &self.layout.card);
            let (Some(us), None) = (assessment.predicted_us, assessment.error) else { continue };
            let mut graph = Graph::default();
            let [a, w, bias] = [&input, &weights[setting.w_dtype as usize], &bias]
                .map(|operand| graph.input(operand));
            let product = graph.push(Op::Matmul { a, w, bias: Some(bias), case });
            graph.output(product);
            let output = emulator.run(&graph)?.remove(0);
            // A weight's rounding errs alike in every row, so rows are summed before squaring.
            let reaching_output = |(place, &(part, column)): (usize, &(Projection, usize))| {
                let gradient = gradients.at_outputs[&part].column(column);
                let exact = trace.output_of(part).column(column);
                let error = |row: usize| f64::from(output.row(row)[place]) - exact[row];
                (0..exact.len()).map(|row| gradient[row] * error(row)).sum::<f64>().powi(2)
            };
            let sampled = columns
                .iter()
                .enumerate()
                .filter_map(|(place, column)| Some((place, column.as_ref()?)));
            let squared_error = scale * sampled.map(reaching_output).sum::<f64>();
            let predicted_us = if architecture.is_hoisted(stage, projection) { 0.0 } else { us };
            if squared_error.is_finite() {
                choices.push(Choice { setting, predicted_us, squared_error });
            }
        }
        anyhow::ensure!(
            !choices.is_empty(),
            "no setting of {stage} {projection} is legal and finite"
        );
        Ok(choices)
    }

    /// One tile from each of several equal stretches, so that Q, K and V all count.
    fn sample(&self, tiles: usize, stage: Stage, projection: Projection) -> Vec<usize> {
        let stream = Stream::new(self.seed, &format!("dit-plan {stage} {projection}"));
        let stretch = tiles.div_ceil(SAMPLED_TILES);
        let pick = |start: usize| start + stream.below(start as u64, stretch.min(tiles - start));
        (0..tiles).step_by(stretch).map(pick).collect()
    }
}
