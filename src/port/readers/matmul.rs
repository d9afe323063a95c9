//! `matmul`, `linear` and `minimal_matmul`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;

use super::activations;
use crate::graph::Value;
use crate::hardware::{
    Activation, Broadcast, DType, Grid, Matmul, MatmulConfig, Minimal, Placements, l1,
};
use crate::ops::{Activate, Add, Permute, Reshape};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.matmul", matmul),
    ("ttnn.linear", matmul),
    ("ttnn.experimental.minimal_matmul", minimal_matmul),
];

fn matmul(call: &mut Reading) -> Result<Vec<Value>> {
    let a = operand(call, "input_tensor_a", "transpose_a")?;
    let w = operand(call, "input_tensor_b", "transpose_b")?;
    let given: Json = call.get("program_config")?;
    let config = match (given.is_null(), call.get::<Option<Grid>>("core_grid")?) {
        (true, None) => MatmulConfig::Auto,
        (true, Some(grid)) => MatmulConfig::AutoOnGrid(grid),
        (false, _) => program_config(&given)?,
    };
    let (fused, after) = (
        activation(&given["fused_activation"], true)?,
        activation(&call.get("activation")?, !call.watched.launched("Unary"))?,
    );
    // A matmul's case knows only a narrow bias of one row, so any other is added as ttnn adds it.
    let bias = call.optional_tensor("bias")?;
    let is_other = |bias: &Value| {
        call.spec(*bias).is_ok_and(|spec| spec.stacked().0 > 1 || spec.format == DType::Fp32)
    };
    let addend = bias.filter(|bias| is_other(bias) && call.watched.launched("Binary"));
    ensure!(
        addend.is_none() || fused.is_none(),
        "a fused activation with this bias is not modelled"
    );
    // With a program config, `activation` is a call of its own.
    let (fused, after) =
        if given.is_null() && addend.is_none() { (after, None) } else { (fused, after) };
    let mut result = product(call, [a, w], bias.filter(|_| addend.is_none()), config, fused)?;
    if let Some(addend) = addend {
        result = call.graph.apply(Add::default(), [result, addend])?;
    }
    let shape = call.result(0)?.shape;
    if call.spec(result)?.cols() != call.result(0)?.cols() {
        result = call.graph.apply(Reshape { shape }, [result])?;
    }
    match after {
        Some(function) => call.apply(Activate { function }, [result]),
        None => Ok(vec![result]),
    }
}

fn minimal_matmul(call: &mut Reading) -> Result<Vec<Value>> {
    let operands = [call.tensor("input_tensor")?, call.tensor("weight_tensor")?];
    let given: Json = call.get("config")?;
    let usual = Minimal { m_block: 8, k_block: 8, n_block: 8, subblock: [2, 2], grid: None };
    let config =
        if given.is_null() { MatmulConfig::Minimal(usual) } else { program_config(&given)? };
    let (bias, fused) =
        (call.optional_tensor("bias_tensor")?, activation(&call.get("fused_activation")?, false)?);
    Ok(vec![product(call, operands, bias, config, fused)?])
}

fn operand(call: &mut Reading, name: &str, transpose: &str) -> Result<Value> {
    let x = call.tensor(name)?;
    let rank = call.spec(x)?.shape.len();
    if let [length] = call.spec(x)?.shape[..] {
        let shape = if name == "input_tensor_a" { vec![1, length] } else { vec![length, 1] };
        return call.graph.apply(Reshape { shape }, [x]);
    }
    if !call.get::<bool>(transpose)? {
        return Ok(x);
    }
    let order = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    if name == "input_tensor_a" || call.watched.launched("Transpose") {
        return call.graph.apply(Permute { order }, [x]);
    }
    // The kernel transposes each tile of weights as it reads it, so no block is rounded again.
    let (format, wide) = (call.spec(x)?.format, call.graph.cast(x, DType::Fp32)?);
    let transposed = call.graph.apply(Permute { order }, [wide])?;
    if let Some(step) = call.graph.program.steps.last_mut() {
        step.types.outputs[0].format = format;
    }
    call.is_rough = true;
    Ok(transposed)
}

fn product(
    call: &mut Reading,
    [a, w]: [Value; 2],
    bias: Option<Value>,
    config: MatmulConfig,
    fused_activation: Option<Activation>,
) -> Result<Value> {
    call.accept(&["dtype"]);
    let (left, right, out) = (call.spec(a)?, call.spec(w)?, call.result(0)?);
    let ([a_batch, m, k], [w_batch, _, n]) = (left.matrices(), right.matrices());
    let grid = call.watched.grid;
    let case = Matmul {
        batch: a_batch.max(w_batch),
        broadcast: match a_batch.cmp(&w_batch) {
            std::cmp::Ordering::Less => Some(Broadcast::Activations),
            std::cmp::Ordering::Equal => None,
            std::cmp::Ordering::Greater => Some(Broadcast::Weights),
        },
        a_dtype: left.format,
        out_dtype: out.format,
        bias: bias.is_some(),
        fused_activation,
        memory: Placements {
            a: left.memory.placement,
            w: right.memory.placement,
            out: out.memory.placement,
        },
        a_shard: left.memory.shard,
        w_shard: right.memory.shard,
        l1_taken: l1::TENSOR_ROOM.saturating_sub(call.watched.l1_room(&[&left, &right])),
        device_grid: grid,
        config,
        ..Matmul::new([m, k, n], right.format, call.compute("Matmul")?)
    };
    if let Some(rule) = crate::ops::matmul::broken_rule(&case) {
        bail!("ttnn accepts this matmul, but it is outside the model: {rule}");
    }
    call.graph.apply(case, [Some(a), Some(w), bias])
}

fn activation(given: &Json, is_in_matmul: bool) -> Result<Option<Activation>> {
    (!given.is_null()).then(|| activations::read(given, is_in_matmul)).transpose()
}

fn program_config(given: &Json) -> Result<MatmulConfig> {
    let class = given["class"].as_str().context("the program config has no class")?;
    let family = class.parse().ok().with_context(|| format!("a {class} is not modelled"))?;
    for name in ["allowed_worker_cores", "gather_in0", "untilize_out", "stream_in1"] {
        let is_set = ![Json::Null, false.into()].contains(&given[name]);
        ensure!(!is_set, "the program config's {name} is not modelled");
    }
    MatmulConfig::of_family(family, given).context("the program config")
}
