//! What the check of the reference puts in the report.

use super::golden::{Golden, accuracy};
use super::problem::DitProblem;
use super::tap_map::TAP_MAP;
use crate::record::ReferenceFindings;
use crate::tensor::{Tensor, round_to_bf16};

impl Golden {
    /// Whether the reference agrees with every tap.
    pub fn matches_taps(&self) -> bool {
        self.mismatches.is_empty()
    }

    /// A hash of the inputs and of the taps that score them. The reference's own values are left
    /// out, as their last bits may differ from one CPU to another.
    pub fn fingerprint(&self, problem: &DitProblem) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        let mut add = |tensor: &Tensor| hasher.update(bytemuck::cast_slice(tensor.data()));
        add(&problem.dit.context.tokens);
        problem.steps.iter().for_each(|step| add(&step.input));
        for taps in [&problem.golden, &problem.golden_bf16].into_iter().flatten() {
            hasher.update(taps.contents_read().as_bytes());
        }
        for visible in problem.stages.iter().filter_map(|&stage| problem.dit.visible(stage)) {
            hasher.update(bytemuck::cast_slice(&visible));
        }
        hasher.finalize()
    }

    pub fn findings(&self, problem: &DitProblem) -> ReferenceFindings {
        let rounding_pcc = |tensor: &Tensor| accuracy(&tensor.map(round_to_bf16), tensor).pcc;
        ReferenceFindings {
            cpu_reference_vs_golden: self.checks.clone(),
            input_bf16_rounding_pcc_x0: rounding_pcc(&problem.steps[0].input),
            input_bf16_rounding_pcc_enc: rounding_pcc(&problem.dit.context.tokens),
            fp32_ref_on_bf16_inputs_vs_golden: self.rounding.clone(),
            mismatched_taps: Some(self.mismatches.clone()),
        }
    }

    /// What the user should know before trusting the scores.
    pub fn notes(&self, problem: &DitProblem) -> Vec<String> {
        let mut notes = problem.dit.model.notes.clone();
        let Some(taps) = problem.golden.as_ref().map(|taps| taps.path().display()) else {
            notes.push("without --golden, the f64 reference is the golden".into());
            return notes;
        };
        if !self.matches_taps() {
            let cause = match problem.dit.model.is_made_up() {
                true => "the weights are made up; pass the --checkpoint that the taps came from",
                false => "check that the taps came from this checkpoint, in fp32",
            };
            notes.push(format!(
                "warning: the CPU reference does NOT match the golden taps {} (PCC > {}, rel_l2 <= {}), \
                 so every score is suspect; {cause}",
                first_few(&self.mismatches),
                TAP_MAP.thresholds.reference_min_pcc,
                TAP_MAP.thresholds.reference_max_rel_l2,
            ));
        }
        for key in &self.weak_controls {
            notes.push(format!("warning: {key} is no worse than the reference; check the masks"));
        }
        if !self.untapped.is_empty() {
            let names = first_few(&self.untapped);
            notes.push(format!("{taps} has no tap {names}: the f64 reference is the golden there"));
        }
        for timestep in problem
            .steps
            .iter()
            .filter(|step| step.tapped_as.is_none())
            .filter_map(|step| step.timestep)
        {
            notes.push(format!(
                "no step in {taps} has the embedding of timestep {timestep}: it runs on step 0's \
                 input, and the f64 reference is its golden"
            ));
        }
        notes
    }
}

fn first_few(names: &[String]) -> String {
    const SHOWN: usize = 4;
    match names.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
