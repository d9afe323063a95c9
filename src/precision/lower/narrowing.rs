//! What a layer gains if one projection gives its result in bfp8. The calls after it then work in bfp8
//! too, up to the next matmul or sum.

use anyhow::Result;

use super::Lowering;
use super::doubts::Doubts;
use super::search::LEAST_GAIN;
use crate::graph::Program;
use crate::hardware::DType;
use crate::precision::{Override, Stage, TuningScope, Variant};

impl Lowering {
    /// The microseconds that this saves in one run of the stage. There are none if ttnn refuses it, if
    /// it brings a doubt, or if it would reach the stage's output.
    pub fn narrowing_saves_us(
        &self,
        stage: &Stage,
        projection: &str,
        tuned: TuningScope,
    ) -> Result<Option<f64>> {
        let (wide, site) = (Variant::middling(tuned), stage.path.join(projection));
        let mut narrow = wide.clone();
        narrow.override_sites([(site, DType::Bfp8)], |dtype| Override {
            out_dtype: Some(dtype),
            ..Override::default()
        });
        let lowered = self.lower_each(stage, &[wide, narrow])?;
        let [wide, narrow] = [0, 1].map(|place| &lowered[place].graph.program);
        let us = |program: &Program| {
            let assessment = program.assess(self.grid, &self.card);
            assessment.predicted_us.filter(|_| assessment.refusal.is_none())
        };
        let Some((before, after)) = us(wide).zip(us(narrow)) else { return Ok(None) };
        let format = |program: &Program| Some(program.spec(*program.outputs.first()?)?.format);
        let doubts = Doubts::of(wide, tuned, self.grid, &self.card);
        let is_sure = narrow.steps.iter().all(|step| doubts.admit(step));
        Ok((is_sure && format(wide) == format(narrow) && after < before * (1.0 - LEAST_GAIN))
            .then_some(before - after))
    }
}
