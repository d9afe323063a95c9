//! Things that ttnn does without a word, and that porters lose days to.

use super::call::WatchedCall;
use crate::hardware::{Fidelity, Matmul};

pub const OVERWRITTEN: &str =
    "the trace writes over a tensor that was allocated after its capture; allocate that one first";

pub fn of(call: &WatchedCall, matmul: Option<&Matmul>) -> Vec<String> {
    let is_stated = |name: &&str| call.stated.iter().any(|stated| stated == name);
    let mut traps = Vec::new();
    let is_lofi = matmul.is_some_and(|case| case.compute.fidelity == Fidelity::LoFi);
    let cause = ["program_config", "core_grid"].into_iter().find(is_stated);
    if let Some(cause) = cause.filter(|_| is_lofi && !is_stated(&"compute_kernel_config")) {
        traps.push(format!(
            "this matmul fell to LoFi, because it was given a {cause} and no compute_kernel_config"
        ));
    }
    let config = call.arguments.get("compute_kernel_config");
    if config.is_some_and(|config| config["math_fidelity"] == "MathFidelity.Invalid") {
        traps.push("its compute_kernel_config has no math_fidelity, so it is invalid".into());
    }
    traps
}
