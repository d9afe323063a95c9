//! Every call of a network's variant as Python, printed from what the device backend would send.

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;

use super::python::{heads, matmul_call, source};
use crate::graph::{Origin, Regroup, StoredTensor, Weight};
use crate::groups::grouped;
use crate::hardware::{Grid, Spec};
use crate::ops::{Inputs, Op, Signature};
use crate::record::{CallInput, RecordedCall};
use crate::views::template::filled;

const TEMPLATE: &str = include_str!("stages.py.in");

/// Writes a function for each distinct call, `STAGES`, which uses them, and `REPEATS`.
pub(super) fn render(calls: &[RecordedCall], variant: &str, grid: Grid) -> Result<String> {
    let (mut functions, mut stages) = (IndexSet::new(), String::new());
    let mut repeats = String::new();
    for stage in grouped(calls, |call| call.stage.clone()) {
        repeats.extend(
            stage[0].repeats.map(|count| format!("    {}: {count},\n", source(&*stage[0].stage))),
        );
        stages += &format!("    {}: {{\n", source(&*stage[0].stage));
        for call in stage {
            let unusable = || format!("its record of {:?} is damaged", call.site);
            let name = call.op.tag();
            let (number, _) =
                functions.insert_full((name, function(call, grid).with_context(unusable)?));
            let inputs = call.inputs.iter().flatten().map(input).collect::<Option<Vec<_>>>();
            let (site, inputs) = (source(&*call.site), inputs.with_context(unusable)?.join(", "));
            let once = if call.hoisted { ", hoisted=True" } else { "" };
            stages += &format!("        {site}: Call({name}_{number}, [{inputs}]{once}),\n");
        }
        stages += "    },\n";
    }
    let define = |(number, (name, rest))| format!("def {name}_{number}{rest}\n\n\n");
    let functions: String = functions.into_iter().enumerate().map(define).collect();
    let slots = [
        ("@FUNCTIONS@\n", &*functions),
        ("@VARIANT@", &source(variant)),
        ("@STAGES@\n", &stages),
        ("@REPEATS@\n", &repeats),
    ];
    Ok(filled(TEMPLATE, &slots))
}

/// Writes what follows a function's name. Its parameters are the inputs that the call was given.
fn function(call: &RecordedCall, grid: Grid) -> Result<String> {
    let specs = call.inputs.iter().map(|input| Some(input.as_ref()?.spec.clone()));
    let inputs = Inputs(specs.collect());
    let has_required =
        (0..call.op.roles().required.len()).all(|role| inputs.optional(role).is_some());
    ensure!(has_required, "an input is missing");
    inputs.present().try_for_each(|spec| Spec::check_shape(&spec.shape))?;
    let outputs = call.op.outputs(&inputs)?;
    let types = Signature::new(inputs, outputs);
    let ttnn_call = match &call.op {
        Op::Matmul(case) => matmul_call(case).1,
        op => op.call(&types, grid),
    };
    let mut roles = call.op.roles().all();
    // A concatenation has more inputs than names.
    let further = Vec::from_iter((roles.len()..call.inputs.len()).map(|place| format!("x{place}")));
    roles.extend(further.iter().map(String::as_str));
    let given = roles.iter().zip(&call.inputs).filter(|(_, input)| input.is_some());
    let parameters: Vec<_> = given.map(|(role, _)| format!("{role}: ttnn.Tensor")).collect();
    let body = ttnn_call.python(&roles, Some("    "));
    let part = if call.op.returned_tensors(&types) > types.outputs.len() { "[0]" } else { "" };
    Ok(format!("({}) -> Any:\n    return {body}{part}", parameters.join(", ")))
}

fn input(CallInput { spec, origin }: &CallInput) -> Option<String> {
    let Spec { shape, format, memory, .. } = spec;
    let spec = format!("Spec({shape:?}, {}, {})", source(*format), source(*memory));
    Some(match origin.as_ref()? {
        Origin::Entry => format!("Given(\"x\", {spec})"),
        Origin::Earlier { name, stage } => {
            format!("Given({}, {spec}, {})", source(&**name), source(&*stage.to_string()))
        }
        Origin::Host { name } => format!("Given({}, {spec})", source(&**name)),
        Origin::Call { site, part } => format!("Result({}, {part})", source(&**site)),
        Origin::Weight(Weight { tensors, input_heads, output_heads, scale }) => {
            let tensor = |StoredTensor { name, shape, rows, .. }: &StoredTensor| {
                format!("({}, {shape:?}, {})", source(&**name), source(*rows))
            };
            let regroup = tensors.first().and_then(|stored| stored.regroup.as_ref());
            let tensors: Vec<_> = tensors.iter().map(tensor).collect();
            let settings = [
                input_heads.map(|layout| format!(", input_heads={}", heads(Some(layout)))),
                output_heads.map(|layout| format!(", output_heads={}", heads(Some(layout)))),
                regroup.map(|Regroup { shape, order, into }| {
                    format!(", regroup=({shape:?}, {order:?}, {into:?})")
                }),
                scale.map(|scale| format!(", scale={}", source(scale))),
            ];
            let settings: String = settings.into_iter().flatten().collect();
            format!("Stored([{}], {spec}{settings})", tensors.join(", "))
        }
    })
}
