//! What the measurements behind a card's constants cover, and how a case lies outside that.

use std::collections::{BTreeMap, BTreeSet};

use super::legality::MAX_BANK_WORKERS;
use super::{Blocking, Fusion, Kernel};
use crate::hardware::{
    Activation, DType, Fitted, Matmul, MatmulConfig, OUTSIDE_THE_DATA, Placement,
};

/// A batch on one weight counts as one tall matrix.
fn sizes(case: &Matmul) -> [(&'static str, usize); 4] {
    let rows = case.m * case.batch / case.w_batch();
    [("M", rows), ("K", case.k), ("N", case.n), ("batch", case.w_batch())]
}

/// The plain choices, such as DRAM, go unnamed, so that older card files still cover them.
fn settings(case: &Matmul) -> Vec<String> {
    let bits = if case.compute.fp32_acc { 32 } else { 16 };
    let mut settings = vec![
        format!("{} x {}", case.a_dtype, case.w_dtype),
        case.compute.fidelity.to_string(),
        format!("{bits}-bit accumulation"),
    ];
    let fusion = Fusion::of(case);
    let workers =
        if let MatmulConfig::DramSharded { workers, .. } = case.config { workers } else { 1 };
    settings.extend(arrangement(case, fusion.fused_activation, workers));
    settings.extend((case.out_dtype == DType::Fp32).then(|| "fp32 output".into()));
    settings.extend(fusion.separate_activation.map(|activation| format!("separate {activation}")));
    settings.extend(fusion.separate_bias.then(|| "separate bias".into()));
    settings.extend((case.a_batch() < case.batch).then(|| "shared activations".into()));
    settings
}

/// The settings that a search chooses. The sizes and the precision are given to it.
fn arrangement(case: &Matmul, fused: Option<Activation>, workers: usize) -> Vec<String> {
    let placements = ["activations", "weights", "output"].into_iter().zip(case.memory.all());
    let outside_dram = placements.filter(|(_, placement)| *placement != Placement::Dram);
    let costly = fused.filter(|&activation| activation != Activation::Relu);
    (outside_dram.map(|(role, placement)| format!("{role} in {placement}")))
        .chain(costly.map(|activation| format!("fused {activation}")))
        .chain((workers > 1).then(|| format!("{workers} workers for each DRAM bank")))
        .collect()
}

/// The kernels that were measured with the case's placements and activation, each with its workers
/// for a DRAM bank.
pub fn measured_kernels(case: &Matmul, fitted: &Fitted) -> Vec<(Kernel, usize)> {
    let mut measured = Vec::new();
    for workers in 1..=MAX_BANK_WORKERS {
        let needed = arrangement(case, case.fused_activation, workers);
        let covers = |seen: &Vec<String>| needed.iter().all(|setting| seen.contains(setting));
        let kernels =
            Kernel::ALL.iter().filter(|own| fitted.kernels.get(own.name()).is_some_and(covers));
        measured.extend(kernels.map(|&kernel| (kernel, workers)));
    }
    measured
}

pub(super) fn of<'a>(cases: impl Iterator<Item = &'a Matmul>) -> Fitted {
    let mut fitted = Fitted::default();
    let mut shapes = BTreeSet::new();
    let mut kernels: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for case in cases {
        fitted.rows += 1;
        shapes.insert(sizes(case));
        for (name, size) in sizes(case) {
            let [least, most] = fitted.sizes.entry(name.into()).or_insert([size; 2]);
            (*least, *most) = (size.min(*least), size.max(*most));
        }
        kernels.entry(Blocking::of(case).kernel.to_string()).or_default().extend(settings(case));
    }
    fitted.shapes = shapes.len();
    fitted.kernels =
        kernels.into_iter().map(|(kernel, seen)| (kernel, Vec::from_iter(seen))).collect();
    fitted
}

pub(super) fn gap(case: &Matmul, blocking: &Blocking, fitted: &Fitted) -> Option<String> {
    let mut gaps = Vec::new();
    for (name, size) in sizes(case) {
        let Some(&[least, most]) = fitted.sizes.get(name) else { continue };
        if !(least..=most).contains(&size) {
            gaps.push(format!("{name} = {size} (fitted from {least} to {most})"));
        }
    }
    let kernel = blocking.kernel.name();
    match fitted.kernels.get(kernel) {
        None => gaps.push(kernel.into()),
        Some(seen) => {
            let unseen: Vec<String> =
                settings(case).into_iter().filter(|setting| !seen.contains(setting)).collect();
            if !unseen.is_empty() {
                gaps.push(format!("{kernel} with {}", unseen.join(", ")));
            }
        }
    }
    (!gaps.is_empty()).then(|| format!("{OUTSIDE_THE_DATA}{}", gaps.join("; ")))
}
