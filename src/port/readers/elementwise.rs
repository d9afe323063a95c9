//! Arithmetic on two terms, the functions of one value, and `typecast`.

use anyhow::{Result, bail, ensure};
use serde_json::Value as Json;

use super::activations;
use super::movement::finish;
use crate::graph::Value;
use crate::hardware::Activation;
use crate::ops::{Activate, Add, Binary, Op, Rdiv, Scalar, Subtract, Typecast};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.add", binary::<'+'>),
    ("ttnn.add_", binary::<'+'>),
    ("ttnn.subtract", binary::<'-'>),
    ("ttnn.subtract_", binary::<'-'>),
    ("ttnn.rsub", reversed_subtract),
    ("ttnn.multiply", binary::<'*'>),
    ("ttnn.multiply_", binary::<'*'>),
    ("ttnn.div", binary::<'/'>),
    ("ttnn.divide", binary::<'/'>),
    ("ttnn.divide_", binary::<'/'>),
    ("ttnn.rdiv", number_divided),
    ("ttnn.plus_one", plus_one),
    ("ttnn.abs", |call| unary(call, Activation::Abs)),
    ("ttnn.neg", |call| unary(call, Activation::Neg)),
    ("ttnn.reciprocal", |call| unary(call, Activation::Reciprocal)),
    ("ttnn.relu", |call| unary(call, Activation::Relu)),
    ("ttnn.silu", |call| unary(call, Activation::Silu)),
    ("ttnn.swish", |call| unary(call, Activation::Silu)),
    ("ttnn.square", |call| unary(call, Activation::Square)),
    ("ttnn.tanh", tanh),
    ("ttnn.exp", |call| by_mode(call, Activation::Exp, Activation::ExpApprox)),
    ("ttnn.rsqrt", |call| by_mode(call, Activation::Rsqrt, Activation::RsqrtApprox)),
    ("ttnn.sqrt", |call| by_mode(call, Activation::Sqrt, Activation::SqrtApprox)),
    ("ttnn.sigmoid_accurate", |call| {
        by_mode(call, Activation::Sigmoid, Activation::SigmoidFastExp)
    }),
    ("ttnn.sigmoid", sigmoid),
    ("ttnn.gelu", gelu),
    ("ttnn.pow", power),
    ("ttnn.typecast", typecast),
];

const FAST: &str = "fast_and_approximate_mode";

/// The names of the left and the right term, which vary with the call's form.
fn sides(call: &Reading) -> [&'static str; 2] {
    let right = call.name_among(&["input_tensor_b", "input_b", "value"]);
    [call.name_among(&["input_tensor_a", "input_a"]), right]
}

fn functions(call: &mut Reading, name: &str) -> Result<Vec<Activation>> {
    let listed: Vec<Json> = call.get_or_default(name)?;
    listed.iter().map(|given| activations::read(given, false)).collect()
}

/// The settings, and the tensors, of a call whose terms have these names.
fn terms<const SIGN: char>(
    call: &mut Reading,
    names: [&str; 2],
) -> Result<(Binary<SIGN>, Vec<Value>)> {
    call.accept(&["dtype"]);
    let (mut scalar, mut tensors) = (None, Vec::new());
    for name in names {
        if call.is_tensor(name) {
            tensors.push(call.tensor(name)?);
        } else {
            scalar = Some(call.get(name)?);
        }
    }
    let op = Binary {
        out_dtype: Some(call.result(0)?.format),
        scalar,
        scalar_first: !call.is_tensor(names[0]),
        fast_and_approximate_mode: call.get(FAST)?,
        lhs_activations: functions(call, "input_tensor_a_activations")?,
        rhs_activations: functions(call, "input_tensor_b_activations")?,
        activations: functions(call, "activations")?,
    };
    Ok((op, tensors))
}

/// The kernel takes rows only if all its tensors are interleaved rows.
fn combine(call: &mut Reading, op: Op, mut tensors: Vec<Value>) -> Result<Vec<Value>> {
    let specs = tensors.iter().map(|&x| call.spec(x)).collect::<Result<Vec<_>>>()?;
    if !specs.iter().all(|spec| spec.row_major && !spec.memory.placement.is_sharded()) {
        tensors = tensors.into_iter().map(|x| call.tiled(x)).collect::<Result<_>>()?;
    }
    let result = call.apply_placed(op, tensors)?[0];
    finish(call, result)
}

fn binary<const SIGN: char>(call: &mut Reading) -> Result<Vec<Value>>
where
    Op: From<Binary<SIGN>>,
{
    let (op, tensors) = terms::<SIGN>(call, sides(call))?;
    combine(call, op.into(), tensors)
}

fn reversed_subtract(call: &mut Reading) -> Result<Vec<Value>> {
    let [left, right] = sides(call);
    let (op, tensors): (Subtract, _) = terms(call, [right, left])?;
    let formats = [tensors[0], tensors[tensors.len() - 1]].map(|x| Some(call.spec(x).ok()?.format));
    ensure!(
        formats[0] == formats[1] && op.lhs_activations.is_empty() && op.rhs_activations.is_empty(),
        "terms with two dtypes or with activations of their own are not modelled"
    );
    combine(call, op.into(), tensors)
}

/// A call that is one operation on its one tensor.
fn on_input(call: &mut Reading, op: impl Into<Op>) -> Result<Vec<Value>> {
    let x = call.tensor("input_tensor")?;
    call.apply_placed(op, [x])
}

fn number_divided(call: &mut Reading) -> Result<Vec<Value>> {
    let scalar = call.get("value")?;
    on_input(call, Rdiv { scalar })
}

/// A traced decoder steps its positions with this, in place.
fn plus_one(call: &mut Reading) -> Result<Vec<Value>> {
    call.is_rough = true;
    on_input(call, Add { scalar: Some(Scalar(1.0)), ..Add::default() })
}

fn unary(call: &mut Reading, function: Activation) -> Result<Vec<Value>> {
    on_input(call, Activate { function })
}

fn by_mode(call: &mut Reading, accurate: Activation, fast: Activation) -> Result<Vec<Value>> {
    let is_fast = call.get_or_default(FAST)?;
    unary(call, if is_fast { fast } else { accurate })
}

/// The simulator lacks an instruction of the fast mode, so there are no bits to compare with.
fn tanh(call: &mut Reading) -> Result<Vec<Value>> {
    ensure!(!call.get::<bool>(FAST)?, "the fast mode is not modelled");
    unary(call, Activation::Tanh)
}

fn sigmoid(call: &mut Reading) -> Result<Vec<Value>> {
    let function = match &*call.get::<String>("mode")? {
        "SigmoidMode.Accurate" => Activation::Sigmoid,
        "SigmoidMode.AccurateWithFastExp" => Activation::SigmoidFastExp,
        "SigmoidMode.FastApproximate" => Activation::SigmoidApprox,
        mode => bail!("{mode} is not modelled"),
    };
    unary(call, function)
}

fn gelu(call: &mut Reading) -> Result<Vec<Value>> {
    match call.get::<Option<String>>("variant")?.as_deref() {
        None | Some("GeluVariant.Accurate") => {
            by_mode(call, Activation::Gelu, Activation::GeluApprox)
        }
        Some("GeluVariant.FastLut") => unary(call, Activation::GeluApprox),
        Some("GeluVariant.Tanh") => unary(call, Activation::GeluTanh),
        Some(variant) => bail!("{variant} is not modelled"),
    }
}

fn power(call: &mut Reading) -> Result<Vec<Value>> {
    match call.get::<Json>("exponent")?.as_f64() {
        Some(2.0) => unary(call, Activation::Pow2),
        Some(3.0) => unary(call, Activation::Pow3),
        _ => bail!("only the exponents 2 and 3 are modelled"),
    }
}

fn typecast(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["dtype", "input_dtype", "output_dtype"]);
    let dtype = call.result(0)?.format;
    on_input(call, Typecast { dtype })
}
