//! Where a network's predicted time lies outside the data that the timing model was fitted to.

use std::collections::HashSet;

use crate::graph::Remark;
use crate::hardware::OUTSIDE_THE_DATA;
use crate::precision::{Lowering, Stage};

/// Names each distinct gap once, at the first call that has it.
pub fn extrapolated<'a>(
    stages: impl Iterator<Item = &'a Stage>,
    lowering: &Lowering,
) -> Option<String> {
    let (mut named, mut calls) = (HashSet::new(), Vec::new());
    for stage in stages {
        for remark in stage.graph.program.extrapolated(lowering.grid, &lowering.card) {
            let gaps = remark.reason.trim_start_matches(OUTSIDE_THE_DATA).split("; ");
            let fresh = Vec::from_iter(gaps.filter(|&gap| named.insert(gap.to_owned())));
            if !fresh.is_empty() {
                calls.push(stage.placed(Remark { reason: fresh.join(" and "), ..remark }));
            }
        }
    }
    (!calls.is_empty()).then(|| format!("{OUTSIDE_THE_DATA}{}", calls.join("; ")))
}
