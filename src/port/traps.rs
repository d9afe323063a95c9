//! Things that ttnn does without a word, and that porters lose days to.

use super::call::{DeviceTensor, WatchedCall};
use crate::hardware::{Fidelity, Matmul, TILE};

pub const OVERWRITTEN: &str =
    "the trace writes over a tensor that was allocated after its capture; allocate that one first";

pub fn of(call: &WatchedCall, matmul: Option<&Matmul>) -> Vec<String> {
    let mut traps = Vec::new();
    let is_lofi = matmul.is_some_and(|case| case.compute.fidelity == Fidelity::LoFi);
    let cause = ["program_config", "core_grid"].into_iter().find(|name| call.is_stated(name));
    if let Some(cause) = cause.filter(|_| is_lofi && !call.is_stated("compute_kernel_config")) {
        traps.push(format!(
            "this matmul fell to LoFi, because it was given a {cause} and no compute_kernel_config"
        ));
    }
    let config = call.arguments.get("compute_kernel_config");
    if config.is_some_and(|config| config["math_fidelity"] == "MathFidelity.Invalid") {
        traps.push("its compute_kernel_config has no math_fidelity, so it is invalid".into());
    }
    if call.name.contains("softmax") && drops_mask_rows(call) {
        traps.push("ttnn adds one row of this mask to all rows, as it is not called causal".into());
    }
    traps
}

/// A mask of one row is often padded to the height of a tile, so only a taller one counts.
fn drops_mask_rows(call: &WatchedCall) -> bool {
    let is_tall =
        |mask: &DeviceTensor| !mask.row_major && mask.shape.iter().nth_back(1) > Some(&TILE);
    let says = |flag: &&str| call.arguments.get(*flag).is_some_and(|causal| *causal == true);
    let is_causal =
        call.name.contains("causal") || ["is_causal_mask", "causal_mask"].iter().any(says);
    !is_causal && call.inputs.get(1).is_some_and(is_tall)
}
