//! One setting of an operation on one shape.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;

use super::inputs::OwnInputs;
use crate::graph::{Graph, Program, Trace, Value};
use crate::hardware::{BackendKind, DType, Fidelity, Placement, Spec};
use crate::ops::Op;
use crate::record::{Kind, OpKeys, Row, Status, TensorKeys, Verification};
use crate::tensor::random::{Stream, fingerprint};
use crate::tensor::{Tensor, round_to_bf16};
use crate::workload::graph_sweep::{CaseFindings, GraphCase, GraphSweep};
use crate::workload::measurement::rounded;
use crate::workload::{Conditions, Overview};

/// The host holds about this much for each value of the first input: operands, outputs, and the
/// reference with its intermediate results.
const BYTES_PER_VALUE: usize = 64;

/// A compute axis is `None` for an operation that lacks it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OpSetting {
    pub dtype: DType,
    pub placement: Placement,
    pub fidelity: Option<Fidelity>,
    pub fp32_acc: Option<bool>,
    pub math_approx_mode: Option<bool>,
}

pub struct OpCase {
    /// This names the operation, its shape and the keys that the user set.
    pub shape: String,
    pub setting: OpSetting,
    pub op: Op,
    /// This is the first input, or the result of an operation that has none.
    pub x: Spec,
    pub own: Option<OwnInputs>,
}

impl OpCase {
    pub fn sweep(cases: Vec<Self>, conditions: Conditions) -> Result<GraphSweep<Self>> {
        let own = cases.first().and_then(|case| case.own.as_ref());
        let hash = |tensor: &Option<Arc<Tensor>>| Some(fingerprint([tensor.as_deref()?]));
        let inputs = own.map(|own| Vec::from_iter(own.0.iter().map(hash)));
        let identity = json!([conditions.gate, conditions.check, inputs]);
        let overview = Overview::new(Kind::Op, identity, own.is_none().then_some("inputs"));
        GraphSweep::new(overview, cases, conditions)
    }
}

impl GraphCase for OpCase {
    type Keys = OpKeys;
    type Exact = f64;

    fn planned(&self, conditions: &Conditions) -> Result<Row<OpKeys>> {
        let OpSetting { dtype, placement, fidelity, fp32_acc, math_approx_mode } = self.setting;
        let program = self.program(conditions)?;
        let types = &program.steps[0].types;
        let inputs = types.inputs.0.iter().map(|spec| spec.as_ref().map(TensorKeys::from));
        let keys = OpKeys {
            op: self.op.tag().into(),
            dtype,
            placement,
            fidelity,
            fp32_acc,
            math_approx_mode,
            call: self.op.keys(),
            inputs: inputs.collect(),
            outputs: types.outputs.iter().map(TensorKeys::from).collect(),
            extrapolated: self.op.extrapolated(types, conditions.grid, &conditions.card),
            verification: None,
            after_timing: Default::default(),
        };
        let compute = [
            fidelity.map(Fidelity::name),
            fp32_acc.map(|on| if on { "fp32acc" } else { "nofp32acc" }),
            math_approx_mode.and_then(|on| on.then_some("approx")),
        ];
        let compute: String = compute.into_iter().flatten().flat_map(|word| ["_", word]).collect();
        let id = format!("{}/{dtype}_{placement}{compute}", self.shape);
        let mut row = Row::planned(id, self.shape.clone(), keys);
        let assessment = program.assess(conditions.grid, &conditions.card);
        match assessment.refusal {
            // The sum of no times is -0.
            None => row.times.predicted_us = assessment.predicted_us.map(|us| rounded(us.abs(), 3)),
            Some(refusal) => row.fail(Status::Illegal, refusal.reason),
        }
        Ok(row)
    }

    fn peak_bytes(cases: &[&Self], _: &Conditions) -> Result<usize> {
        Ok(BYTES_PER_VALUE * cases[0].x.values())
    }

    /// The user's tensors keep their shapes, and take the formats and places of a typical call.
    fn program(&self, _: &Conditions) -> Result<Program> {
        let typical = self.op.typical_inputs(&self.x);
        let spec = |role: usize| {
            let Some(own) = &self.own else { return typical.get(role).cloned() };
            let shape = own.optional(role)?.shape();
            Some(
                typical
                    .get(role)
                    .map_or(Spec::new(shape, DType::Bf16), |spec| spec.reshaped(shape)),
            )
        };
        let mut graph = Graph::outline();
        let roles = 0..self.op.roles().all().len();
        let inputs: Vec<_> = roles.map(|role| Some(graph.declare(spec(role)?))).collect();
        graph.apply(self.op.clone(), inputs)?;
        if graph.program.inputs.is_empty() {
            graph.program.steps[0].types.outputs[0].memory = self.x.memory;
            // An upload cannot be traced, and runs no kernel.
            graph.start_timed_part();
        }
        let parts = 0..graph.program.steps[0].types.outputs.len();
        parts.for_each(|part| graph.output(Value::Result { step: 0, part }));
        Ok(graph.program)
    }

    /// Made-up values fit bf16, so an operation that only moves them has no error in that format.
    fn tensor(&self, input: usize, conditions: &Conditions) -> Result<Arc<Tensor>> {
        if let Some(own) = &self.own {
            return own.present().nth(input).cloned().context("an input is missing");
        }
        let Spec { shape, format, .. } = self.op.typical_inputs(&self.x).swap_remove(input);
        let noise =
            Stream::new(conditions.seed, self.op.roles().all()[input]).normal_tensor(&shape, 1.0);
        let values = self.op.typical_values(input, noise);
        Ok(if format.is_integer() { values } else { values.map(round_to_bf16) }.into())
    }

    fn reference(&self, graph: &Graph, _: &Conditions) -> Result<Vec<f64>> {
        let (trace, mut values) = (Trace::of(graph, None)?, Vec::new());
        for &output in &graph.program.outputs {
            values.extend(&trace.get(output)?.matrix());
        }
        Ok(values)
    }

    /// Puts the outputs one below the other.
    fn comparable<'a>(&self, outputs: &'a [Tensor]) -> Result<Cow<'a, Tensor>> {
        let columns = outputs.first().context("there is no output")?.cols();
        let values = Vec::from_iter(outputs.iter().map(Tensor::data)).concat();
        Tensor::new([values.len() / columns, columns], values).map(Cow::Owned)
    }

    fn record(&self, keys: &mut OpKeys, _: CaseFindings, conditions: &Conditions) {
        let program =
            self.program(conditions).ok().filter(|_| conditions.backend == BackendKind::Emulator);
        keys.verification = program.map(|program| Verification::of([&program]));
    }
}
