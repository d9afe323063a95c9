//! All that is known of a distinct call without its values, worked out once.

use anyhow::anyhow;
use serde_json::json;

use super::call::{DeviceTensor, WatchedCall};
use super::reading::{CallGraph, Reading};
use super::{readers, traps};
use crate::graph::Step;
use crate::hardware::{Card, DType};
use crate::ops::{Op, Signature, matmul};
use crate::record::{CallForm, ShownTensor};

/// These allocate a tensor whose values are not known, and are wanted by no exact call.
const ALLOCATING: &[&str] = &[
    "ttnn.empty",
    "ttnn.empty_like",
    "ttnn.allocate_tensor_on_device",
    "ttnn.prepare_conv_weights",
    "ttnn.prepare_conv_bias",
];

pub enum Emulation {
    /// No buffer's values change.
    Needless,
    Graph(CallGraph),
    /// This says why there is none.
    Lacking(String),
}

pub struct Resolved {
    pub call: WatchedCall,
    pub emulation: Emulation,
    /// This says why a card may differ from the graph.
    pub doubt: Option<String>,
    /// No values of its inputs can make it fail, as a bad index can.
    pub cannot_fail: bool,
    pub form: CallForm,
    pub traps: Vec<String>,
}

impl Resolved {
    pub fn of(mut call: WatchedCall, card: &Card) -> Self {
        // A split into queries alone also returns empty keys and values, which need no emulation.
        while call.results.len() > 1 && call.results.last().is_some_and(|last| last.values() == 0) {
            call.results.pop();
        }
        let emulation = if call.is_view() || ALLOCATING.contains(&&*call.name) {
            Emulation::Needless
        } else {
            let reader =
                readers::find(&call.name).ok_or_else(|| anyhow!("it has no exact emulation"));
            match reader.and_then(|reader| Reading::translate(&call, reader)) {
                Ok(translation) => Emulation::Graph(translation),
                Err(error) => Emulation::Lacking(format!("{error:#}")),
            }
        };
        let (steps, is_rough): (&[Step], _) = match &emulation {
            Emulation::Graph(graph) => (&graph.program.steps, graph.is_rough),
            _ => (&[], false),
        };
        let case = steps.iter().find_map(|step| match step.op {
            Op::Matmul(case) => Some(case),
            _ => None,
        });
        let assessment = case.map(|case| matmul::assess(&case, card));
        let hazard = assessment.as_ref().and_then(|assessment| assessment.warning.clone());
        let unverified = steps.iter().find_map(|step| step.op.unverified(&step.types));
        let unverified = unverified.map(|what| format!("it is not verified: {what}"));

        let predict = |step: &Step| step.op.predict_us(&step.types, call.grid, card);
        let times: Option<Vec<f64>> = steps.iter().map(predict).collect();
        let is_lacking = matches!(emulation, Emulation::Lacking(_));
        let buffers = steps.iter().filter_map(|step| step.op.check(&step.types, call.grid).ok());
        let l1_tensor_bytes = call.l1_taken.max(call.l1_taken_after);
        let outside =
            steps.iter().find_map(|step| step.op.extrapolated(&step.types, call.grid, card));
        let compute = call.launches.iter().find_map(|launch| launch.compute());
        let given = ["program_config", "config"].iter().find_map(|name| call.arguments.get(*name));
        let form = CallForm {
            inputs: call.inputs.iter().map(shown).collect(),
            outputs: call.results.iter().map(shown).collect(),
            fidelity: compute.map(|compute| compute.fidelity),
            fp32_acc: compute.map(|compute| compute.fp32_acc),
            packer_l1_acc: compute.map(|compute| compute.packer_l1_acc),
            math_approx_mode: compute.map(|compute| compute.math_approx_mode),
            config: assessment.map_or(json!(given), |assessment| json!(assessment.config)),
            kernels: call.launches.iter().map(|launch| launch.name.clone()).collect(),
            call_us: times
                .filter(|_| !is_lacking)
                .map(|times| times.iter().fold(0.0, |a, b| a + b)),
            extrapolated: outside
                .or(is_rough.then(|| "its time is that of other calls that do the same".into())),
            l1_bytes: buffers.max().unwrap_or(0) + l1_tensor_bytes,
            l1_tensor_bytes,
            matmul: case.filter(|_| is_whole_call(steps)),
            call: match steps {
                [step]
                    if case.is_none() && !is_rough && call.shares.iter().all(Option::is_none) =>
                {
                    let listed =
                        Vec::from_iter(call.results.iter().filter_map(|own| own.spec().ok()));
                    json!((&step.op, Signature { outputs: listed, ..step.types.clone() }))
                }
                _ => json!(null),
            },
        };
        let mut traps = traps::of(&call, case.as_ref());
        traps.extend(hazard.clone());
        let has_indices = |step: &Step| {
            matches!(step.op, Op::Embedding(_))
                || step.types.tensors().any(|spec| spec.format.is_integer())
        };
        let cannot_fail = !is_lacking && !steps.iter().any(has_indices);
        Self { call, emulation, doubt: hazard.or(unverified), cannot_fail, form, traps }
    }
}

/// Advice for a matmul can be pasted in only if the call is that matmul, with nothing before it.
fn is_whole_call(steps: &[Step]) -> bool {
    !steps.iter().any(|step| matches!(step.op, Op::Permute(_) | Op::Reshape(_)))
}

pub fn shown(tensor: &DeviceTensor) -> ShownTensor {
    let ttnn_name = || tensor.dtype.trim_start_matches("DataType.").to_lowercase();
    ShownTensor {
        shape: tensor.shape.clone(),
        dtype: tensor.dtype.parse().map_or_else(|_| ttnn_name(), |dtype: DType| dtype.to_string()),
        layout: if tensor.row_major { "row_major" } else { "tile" }.into(),
        memory: tensor.memory.placement.clone(),
    }
}
