//! ttnn's own keywords, and the values that a call gives them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::Value;

use crate::hardware::DType;
use crate::ops::{Argument, Call};

/// For each function and config class of ttnn 0.81.1, its parameters with their defaults in Python.
static SIGNATURES: LazyLock<BTreeMap<String, BTreeMap<String, String>>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../golden/ttnn-signatures.json"))
        .expect("a test reads this file")
});

/// Whether a function or class belongs to the matmul, whose keys are the same for every family.
fn is_of_matmul(name: &str) -> bool {
    name == "linear" || name.to_lowercase().contains("matmul")
}

/// What `call` or one of its configs passes for `key`, or else ttnn's default, in Python. A key that
/// is no parameter of theirs has neither.
pub fn value_in(call: &Call, key: &str) -> Option<String> {
    let configs = call.keywords.iter().filter_map(|(_, value)| match value {
        Argument::Call(config) => Some(config),
        _ => None,
    });
    let calls: Vec<&Call> = configs.chain([call]).collect();
    let passed = calls.iter().find_map(|call| call.keyword(key));
    let default = || {
        let applies = |name: &str| {
            calls.iter().any(|call| call.name == name)
                || (is_of_matmul(name) && is_of_matmul(&call.name))
        };
        let mut own = SIGNATURES.iter().filter(|(name, _)| applies(name));
        own.find_map(|(_, parameters)| parameters.get(key).cloned())
    };
    passed.map(|value| value.python(&["<tensor>"; 8], None)).or_else(default)
}

/// Whether a value in a case says the same as one in Python.
pub fn agree(stated: &Value, python: &str) -> bool {
    let bare = |text: &str| {
        let text = text.parse::<DType>().map_or(text, |dtype| dtype.ttnn_name());
        text.rsplit('.').next().unwrap_or(text).to_lowercase().replace("_memory_config", "")
    };
    match stated {
        Value::Bool(true) => ["True", "<tensor>"].contains(&python),
        Value::Bool(false) => ["False", "None"].contains(&python),
        Value::Number(number) => number.as_f64() == python.parse().ok(),
        Value::String(text) => bare(text) == bare(python),
        Value::Array(items) if items.is_empty() => ["[]", "None"].contains(&python),
        _ => false,
    }
}
