//! The reference run backwards: how much the final output moves with each projection's output.

use std::collections::HashMap;

use ndarray::{Axis, s};

use crate::workload::dit::reference::{
    GELU_TERMS, Keys, Matrix, Modulation, Reference, Trace, attention_weights, first_norm_eps,
    layer_norm, row_means, times, widen,
};
use crate::workload::dit::{Projection, Stage};

/// The gradients of one scalar.
pub struct Gradients {
    pub at_input: Matrix,
    pub at_outputs: HashMap<Projection, Matrix>,
}

/// Carries the gradient `at_out` from a stage's output back to its input `x`.
pub fn backward(
    reference: &Reference,
    x: &Matrix,
    modulation: &Modulation,
    keys: Option<&Keys>,
    trace: &Trace,
    at_out: Matrix,
) -> Gradients {
    let mut at_outputs = HashMap::new();
    let mut through = |part: Projection, at_output: Matrix| {
        let at_input = times(&at_output, reference.linears[&part].matrix());
        at_outputs.insert(part, at_output);
        at_input
    };
    let through_first_norm = |at_normed: Matrix| {
        through_norm(x, first_norm_eps(reference.stage), &(at_normed * widen(&modulation.gain)))
    };
    if reference.stage == Stage::Head {
        let at_input = through_first_norm(through(Projection::Head, at_out));
        return Gradients { at_input, at_outputs };
    }

    let slopes = trace.output_of(Projection::Ff1).mapv(gelu_slope);
    let at_hidden = through(Projection::Ff2, at_out.clone()) * slopes;
    let middle = x + trace.output_of(Projection::Out);
    let at_normed = through(Projection::Ff1, at_hidden);
    let at_middle = at_out + through_norm(&middle, reference.architecture.norm_eps, &at_normed);

    let at_mixed = through(Projection::Out, at_middle.clone());
    let [at_q, at_k, at_v] = through_attention(reference, keys, trace, &at_mixed);
    let mut at_normed = through(Projection::Q, at_q);
    if keys.is_none() {
        at_normed = at_normed + through(Projection::K, at_k) + through(Projection::V, at_v);
    } else {
        at_outputs.extend([(Projection::K, at_k), (Projection::V, at_v)]);
    }
    Gradients { at_input: at_middle + through_first_norm(at_normed), at_outputs }
}

fn gelu_slope(x: f64) -> f64 {
    let [scale, cubic] = GELU_TERMS;
    let tanh = (scale * (x + cubic * x * x * x)).tanh();
    0.5 * (1.0 + tanh + x * (1.0 - tanh * tanh) * scale * (1.0 + 3.0 * cubic * x * x))
}

fn through_norm(x: &Matrix, eps: f64, at_normed: &Matrix) -> Matrix {
    let (normed, deviations) = layer_norm(x, eps);
    let along_normed = row_means(&(at_normed * &normed));
    (at_normed - &row_means(at_normed) - normed * along_normed) / deviations
}

fn through_attention(
    reference: &Reference,
    keys: Option<&Keys>,
    trace: &Trace,
    at_mixed: &Matrix,
) -> [Matrix; 3] {
    let inputs = [Projection::Q, Projection::K, Projection::V].map(|part| trace.output_of(part));
    let mut gradients = inputs.map(|input| Matrix::zeros(input.raw_dim()));
    for columns in reference.head_columns() {
        let head = s![.., columns];
        let ([q, k, v], at_head) = (inputs.map(|input| input.slice(head)), at_mixed.slice(head));
        let weights = attention_weights(q, k, keys.map(|keys| keys.visible.as_slice()));
        let at_weights = at_head.dot(&v.t());
        let common = (&at_weights * &weights).sum_axis(Axis(1)).insert_axis(Axis(1));
        let at_scores = (at_weights - common) * &weights / (q.ncols() as f64).sqrt();
        let parts = [at_scores.dot(&k), at_scores.t().dot(&q), weights.t().dot(&at_head)];
        for (gradient, part) in gradients.iter_mut().zip(parts) {
            gradient.slice_mut(head).assign(&part);
        }
    }
    gradients
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::random::Stream;
    use crate::workload::dit::{Problem, Scope, Sources};

    #[test]
    fn gradients_agree_with_finite_differences_in_every_kind_of_stage() {
        let checkpoint = concat!(env!("CARGO_MANIFEST_DIR"), "/golden/dit/tiny/checkpoint");
        let sources = Sources { checkpoint: Some(checkpoint.into()), ..Sources::default() };
        let problem = Problem::open(&sources, &Scope { chain: true, ..Scope::default() }).unwrap();
        let random = |like: &Matrix, name: &str| {
            let stream = Stream::new(0, name);
            let value = |(row, col)| f64::from(stream.normal((row * like.ncols() + col) as u64));
            Matrix::from_shape_fn(like.raw_dim(), value)
        };
        let x = widen(&problem.steps[0].input);
        for &stage in &problem.stages {
            let reference = Reference::load(&problem.model, stage).unwrap();
            let (modulation, keys) =
                (reference.modulation(&problem.steps[0].temb), problem.keys(stage));
            let forward = |x: &Matrix| reference.forward(x, &modulation, keys.as_ref());
            let trace = forward(&x);
            let (probe, nudge) = (random(&trace.out, "probe"), random(&x, "nudge") * 1e-6);
            let gradients =
                backward(&reference, &x, &modulation, keys.as_ref(), &trace, probe.clone());
            let expected =
                ((forward(&(&x + &nudge)).out - forward(&(&x - &nudge)).out) * probe).sum() / 2.0;
            let got = (gradients.at_input * nudge).sum();
            assert!((got / expected - 1.0).abs() < 1e-5, "{stage}: {got} against {expected}");
        }
    }
}
