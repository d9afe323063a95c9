//! The ways in which a program names a function that another operation is to apply.

use anyhow::{Context, Result};
use serde_json::Value as Json;

use crate::hardware::Activation;

/// Reads a word such as `"gelu"`, a `UnaryOpType`, a pair of that and a parameter, or a
/// `UnaryWithParam`. A GELU with no parameter is approximate, except in a matmul's own kernel.
pub(super) fn read(given: &Json, is_in_matmul: bool) -> Result<Activation> {
    let number = |value: &Json| value.as_f64().or(value.as_bool().map(f64::from));
    let numbers = |values: &[Json]| values.iter().map(number).collect::<Option<Vec<_>>>();
    let of_type = |kind, parameters| of_type(kind, parameters, is_in_matmul);
    let found = match given {
        Json::String(word) if !word.starts_with("UnaryOpType.") => of_word(word),
        Json::String(_) => of_type(given, Some(Vec::new())),
        Json::Array(pair) => {
            pair.split_first().and_then(|(kind, rest)| of_type(kind, numbers(rest)))
        }
        _ => of_type(&given["op_type"], given["params"].as_array().and_then(|all| numbers(all))),
    };
    found.with_context(|| format!("the activation {given} is not modelled"))
}

fn of_word(word: &str) -> Option<Activation> {
    match word {
        "exp" => Some(Activation::ExpApprox),
        "recip" => Some(Activation::Reciprocal),
        _ => word.parse().ok(),
    }
}

/// An `EltwiseUnaryWithParam` hides its `parameters`, so only a function with no modes is known.
fn of_type(kind: &Json, parameters: Option<Vec<f64>>, is_in_matmul: bool) -> Option<Activation> {
    let name = kind.as_str()?.strip_prefix("UnaryOpType.")?;
    let forms = Activation::ALL.iter().copied().filter(|function| function.ttnn_unary().0 == name);
    let forms = Vec::from_iter(forms);
    let Some(parameters) = parameters else {
        let has_modes = forms.len() > 1 || ["TANH", "GELU_TANH"].contains(&name);
        return forms.first().copied().filter(|_| !has_modes);
    };
    let parameters: &[f64] = match (name, &parameters[..]) {
        ("GELU", []) if is_in_matmul => &[0.0],
        ("GELU", []) => &[1.0],
        ("SIGMOID", [4.0, 0.0]) | ("EXP" | "SQRT" | "RSQRT" | "TANH" | "GELU_TANH", [0.0]) => &[],
        (_, stated) => stated,
    };
    forms.into_iter().find(|function| function.ttnn_unary().1 == parameters)
}
