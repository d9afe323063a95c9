//! The projector between GR00T's tower and its LLM, which is only ever timed.

use anyhow::Result;

use crate::graph::Origin;
use crate::hardware::Activation;
use crate::models::builder::{LinearLayers, StageBuilder};
use crate::precision::Stage;

/// Where N1.6's checkpoint keeps the projector's modules, each under its number.
const MODULES: &str = "backbone.model.mlp1";

/// Its rows are neighbouring patches side by side.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Projector {
    pub rows: usize,
    pub inputs: usize,
    pub width: usize,
}

impl Projector {
    pub fn stage(&self) -> Result<Stage> {
        let linear = |number: usize, inputs| LinearLayers {
            modules: vec![(format!("{MODULES}.{number}"), [self.width, inputs])],
            has_bias: true,
            ..LinearLayers::default()
        };
        let mut stage = StageBuilder::new("head");
        let x = stage.input(Origin::Entry, [self.rows, self.inputs]);
        let normed = stage.stored_norm("norm", x, &format!("{MODULES}.0"), (false, 1e-5), None)?;
        let inner = stage.activated("ff1", normed, linear(1, self.inputs), Activation::Gelu)?;
        let out = stage.linear("ff2", inner, linear(3, self.width))?;
        Ok(stage.finish("projector", vec![out], [self.rows, self.width]))
    }
}
