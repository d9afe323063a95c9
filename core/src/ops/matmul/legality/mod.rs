//! The rules by which ttnn 0.81.1 refuses a matmul, and the hazards that it lets through.

mod blocks;
mod hazards;
mod placement;

pub(super) use hazards::hazard;
pub use placement::shards_hold;
pub(super) use placement::{MAX_BANK_WORKERS, kernel_takes};

use super::{Blocking, a_spec, auto, l1, out_spec, w_spec};
use crate::hardware::{Activation, Card, Matmul};

/// Why ttnn refuses the case, with the figures.
pub fn refusal(case: &Matmul) -> Option<String> {
    broken_rule(case).or_else(|| {
        l1::fits(case, l1::buffer_end(case, &Blocking::of(case)), l1::tensor_bytes(case)).err()
    })
}

/// Whether ttnn takes the case, and its kernels then touch only the right places.
pub(super) fn is_sound(case: &Matmul) -> bool {
    refusal(case).is_none() && hazard(case).is_none()
}

/// The first rule that the case breaks, memory aside.
pub fn broken_rule(case: &Matmul) -> Option<String> {
    let check = || {
        let fusable = case.fused_activation.map_or(Ok(()), Activation::check_fusable);
        fusable.map_err(|error| error.to_string())?;
        placement::operands(case)?;
        let (config, blocking) = (auto::choose(case)?, Blocking::of(case));
        let rules = blocks::check(case, config, &blocking)
            .and_then(|()| placement::check(case, config, &blocking));
        rules.map_err(|rule| match config == case.config {
            true => rule,
            false => format!("ttnn refuses its own choice of {}: {rule}", config.family()),
        })
    };
    check().err()
}

pub(super) fn dram_overflow(case: &Matmul, card: &Card) -> Option<String> {
    let specs = [a_spec(case), w_spec(case), out_spec(case)];
    let in_dram = specs.iter().filter(|spec| !spec.memory.placement.is_in_l1());
    let bytes: f64 = in_dram.map(|spec| spec.bytes()).sum();
    (bytes > card.dram_bytes as f64).then(|| {
        format!("the tensors take {bytes} B, more than the card's {} B of DRAM", card.dram_bytes)
    })
}
