//! Any single operation but the matmul and attention. All that it knows of one comes from `ops/`.

mod call;
mod cases;
pub mod inputs;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde_json::json;

pub use call::Call;
pub use cases::{NamedOp, OpAxes};

use self::cases::OpCase;
use self::inputs::Tensors;
use super::Check;
use super::measurement::{GatedAccuracy, rounded, run_and_time};
use super::{Conditions, Job, Overview};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Graph, Operand, Trace, Value};
use crate::hardware::{BackendKind, DType, Platform, Spec};
use crate::metrics::Accuracy;
use crate::record::{Kind, OpKeys, Row, Status, TensorKeys, Verification};
use crate::tensor::Tensor;
use crate::tensor::random::fingerprint;

/// The host holds about this much for each value of the first input: operands, outputs, and the
/// reference with its intermediate results.
const BYTES_PER_VALUE: usize = 64;

pub struct SingleOp {
    /// Each case has the outline of its graph.
    cases: Vec<(OpCase, Graph)>,
    conditions: Conditions,
    given: Option<Tensors>,
    current: Option<Operands>,
}

/// One shape's cases share these.
struct Operands {
    shape: String,
    tensors: Tensors,
    uploaded: HashMap<(usize, DType), Operand>,
    /// This holds the values of all outputs, one after the other.
    reference: Option<Vec<f64>>,
}

/// The user's tensors keep their shapes, and take the formats and places of a typical call.
fn outline(OpCase { op, x, .. }: &OpCase, given: Option<&Tensors>) -> Result<Graph> {
    let typical = op.typical_inputs(x);
    let spec = |role: usize| match given {
        None => typical.get(role).cloned(),
        Some(tensors) => {
            let shape = tensors.optional(role)?.shape();
            Some(typical.get(role).map_or(Spec::new(shape, DType::Bf16), |own| own.reshaped(shape)))
        }
    };
    let mut graph = Graph::outline();
    let roles = 0..op.roles().all().len();
    let inputs: Vec<_> = roles.map(|role| Some(graph.declare(spec(role)?))).collect();
    graph.apply(op.clone(), inputs)?;
    let parts = 0..graph.program.steps[0].types.outputs.len();
    parts.for_each(|part| graph.output(Value::Result { step: 0, part }));
    Ok(graph)
}

impl SingleOp {
    /// Refuses inputs that do not fit the operation, and a shape that the host cannot hold.
    pub fn of(cases: Vec<OpCase>, conditions: Conditions, given: Option<Tensors>) -> Result<Self> {
        let outlined = |case: OpCase| outline(&case, given.as_ref()).map(|graph| (case, graph));
        let cases = cases.into_iter().map(outlined).collect::<Result<Vec<_>>>()?;
        let is_legal = |graph: &Graph| {
            graph.program.assess(conditions.grid, &conditions.card).refusal.is_none()
        };
        let running = cases.iter().filter(|(_, graph)| conditions.runs(is_legal(graph)));
        let bytes = |x: &Spec| BYTES_PER_VALUE * x.shape.iter().product::<usize>();
        conditions.check_memory(
            cases.len(),
            running.map(|(case, _)| (case.shape.clone(), bytes(&case.x))),
        )?;
        Ok(Self { cases, conditions, given, current: None })
    }

    fn prepare(&mut self, index: usize) -> (Graph, &mut Operands) {
        let (case, outline) = &self.cases[index];
        let kept = self.current.take().filter(|operands| operands.shape == case.shape);
        let operands = self.current.insert(kept.unwrap_or_else(|| {
            let made_up = || inputs::made_up(&case.op, &case.x, self.conditions.seed);
            let tensors = self.given.clone().unwrap_or_else(made_up);
            Operands {
                shape: case.shape.clone(),
                tensors,
                uploaded: HashMap::new(),
                reference: None,
            }
        }));
        let mut graph = Graph::default();
        let inputs = operands.tensors.present().zip(&outline.program.inputs);
        for (place, (tensor, &Spec { format, .. })) in inputs.enumerate() {
            let make = || Operand::sampled(tensor.clone(), format, None);
            graph
                .operands
                .push(operands.uploaded.entry((place, format)).or_insert_with(make).clone());
        }
        graph.program = outline.program.clone();
        (graph, operands)
    }
}

impl Operands {
    fn accuracy(&mut self, graph: &Graph, outputs: &[Tensor]) -> Result<Accuracy> {
        let reference = match &mut self.reference {
            Some(known) => known,
            unknown => {
                let (trace, mut values) = (Trace::of(graph, None)?, Vec::new());
                for &output in &graph.program.outputs {
                    values.extend(&trace.get(output)?.matrix());
                }
                unknown.insert(values)
            }
        };
        let values = Vec::from_iter(outputs.iter().map(Tensor::data)).concat();
        let (got, expected) = (values.len(), reference.len());
        ensure!(got == expected, "expected {expected} values in the outputs, but got {got}");
        Ok(Accuracy::of(&values, reference, outputs.first().context("no output")?.cols()))
    }
}

impl Job for SingleOp {
    type Keys = OpKeys;

    fn describe(&self) -> Overview {
        let inputs = self.given.as_ref().map(|given| {
            let hash = |tensor: &std::sync::Arc<Tensor>| fingerprint([&**tensor]);
            Vec::from_iter(given.0.iter().map(|tensor| tensor.as_ref().map(hash)))
        });
        Overview {
            kind: Kind::Op,
            made_up: if inputs.is_some() { vec![] } else { vec!["inputs".into()] },
            identity: json!([self.conditions.gate, self.conditions.check, inputs]),
            notes: Vec::new(),
        }
    }

    fn plan(&self) -> Vec<Row<OpKeys>> {
        let Conditions { grid, card, validate, .. } = &self.conditions;
        let planned = |(OpCase { shape, setting, op, .. }, graph): &(OpCase, Graph)| {
            let types = &graph.program.steps[0].types;
            let keys = OpKeys {
                op: op.tag().into(),
                dtype: setting.dtype,
                placement: setting.placement,
                fidelity: setting.compute.fidelity,
                fp32_acc: setting.compute.fp32_acc,
                math_approx_mode: setting.compute.math_approx_mode,
                call: op.keys(),
                inputs: types
                    .inputs
                    .0
                    .iter()
                    .map(|spec| spec.as_ref().map(TensorKeys::from))
                    .collect(),
                outputs: types.outputs.iter().map(TensorKeys::from).collect(),
                verification: None,
                after_timing: Default::default(),
            };
            let mut row = Row::planned(format!("{shape}/{}", setting.label()), shape.clone(), keys);
            let assessment = graph.program.assess(*grid, card);
            match assessment.refusal {
                None => row.times.predicted_us = assessment.predicted_us.map(|us| rounded(us, 3)),
                Some(refusal) if *validate => row.fail(Status::Illegal, refusal.reason),
                Some(_) => {}
            }
            row
        };
        self.cases.iter().map(planned).collect()
    }

    fn run(
        &mut self,
        row: &mut Row<OpKeys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let Conditions { check, validate, gate, .. } = self.conditions.clone();
        let backend = executor.platform().backend();
        if check.skips_run_on(backend, validate) {
            return Ok(());
        }
        let (graph, operands) = self.prepare(row.index);
        if backend == BackendKind::Emulator {
            row.keys.verification = Some(Verification::new(graph.program.unverified().next()));
        }
        let score = |outputs: &[Tensor]| match check {
            Check::None => Ok(GatedAccuracy::default()),
            _ => Ok(GatedAccuracy::judged(operands.accuracy(&graph, outputs)?, &[], &gate)),
        };
        run_and_time(row, executor, &graph, timing, score).map(drop)
    }

    fn graph(&mut self, index: usize, _: &Platform) -> Result<Option<Graph>, BackendError> {
        Ok(Some(self.prepare(index).0))
    }
}
