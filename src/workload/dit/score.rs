//! Scoring one stage's outputs against their goldens.

use anyhow::{Result, ensure};

use super::golden::{Target, accuracy};
use crate::metrics::{Accuracy, Limits};
use crate::record::StageScore;
use crate::tensor::Tensor;
use crate::workload::measurement::GatedAccuracy;

/// Returns the real rows of a padded `[1, 1, rows, cols]` tensor, in the shape of `like`.
pub fn unpadded(tensor: &Tensor, like: &Tensor) -> Result<Tensor> {
    ensure!(
        tensor.batch() == 1 && tensor.cols() == like.cols() && tensor.rows() >= like.rows(),
        "an output has shape {:?}, which does not hold {:?}",
        tensor.shape(),
        like.shape()
    );
    Tensor::new(like.shape(), tensor.data()[..like.data().len()].to_vec())
}

fn minus(left: &Tensor, right: &Tensor) -> Tensor {
    let mut difference = left.clone();
    difference.data_mut().iter_mut().zip(right.data()).for_each(|(left, right)| *left -= right);
    difference
}

impl StageScore {
    /// An unscored stage has every key that [`Self::of`] gives, with null figures.
    pub fn unscored(target: &Target) -> Self {
        let in_blocks = (!target.branches.is_empty()).then(Accuracy::default);
        Self {
            out_minus_in_vs_fp32_golden: in_blocks.clone(),
            attn_out_vs_fp32_golden: in_blocks.clone(),
            ff_out_vs_fp32_golden: in_blocks,
            out_vs_official_bf16_run_pcc: target.official_bf16.as_ref().map(|_| None),
            ..Self::default()
        }
    }

    /// Scores the `outputs` that a stage's graph gave for `input`.
    pub fn of(outputs: &[Tensor], input: &Tensor, target: &Target) -> Result<Self> {
        let expected = 1 + target.branches.len();
        ensure!(
            outputs.len() == expected,
            "expected {expected} outputs, but got {}",
            outputs.len()
        );
        let out = unpadded(&outputs[0], &target.out)?;
        let branch = |index: usize| {
            let score =
                |golden| anyhow::Ok(accuracy(&unpadded(&outputs[1 + index], golden)?, golden));
            target.branches.get(index).map(score).transpose()
        };
        let added = || accuracy(&minus(&out, input), &minus(&target.out, &target.input));
        let padding = &outputs[0].data()[out.data().len()..];
        Ok(Self {
            out_vs_fp32_golden: accuracy(&out, &target.out),
            out_minus_in_vs_fp32_golden: (!target.branches.is_empty()).then(added),
            attn_out_vs_fp32_golden: branch(0)?,
            ff_out_vs_fp32_golden: branch(1)?,
            out_vs_official_bf16_run_pcc: target
                .official_bf16
                .as_ref()
                .map(|run| accuracy(&out, run).pcc),
            pad_rows_finite: Some(padding.iter().all(|value| value.is_finite())),
        })
    }

    /// Without a gate, only values that are not finite fail.
    pub fn judged(&self, gate: Option<&Limits>) -> GatedAccuracy {
        let accuracy = self.out_vs_fp32_golden.clone();
        let mut gated = GatedAccuracy::judged(accuracy, &[], gate.unwrap_or(&Limits::default()));
        if self.pad_rows_finite == Some(false) {
            gated.failure.get_or_insert_with(|| "the padding rows are not finite".into());
        }
        gated
    }
}
