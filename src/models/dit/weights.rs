//! The DiT's weights as operands.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;

use super::{Layer, Linear, Model, Source, made_up};
use crate::graph::{Operand, Projection, Stage};
use crate::hardware::DType;
use crate::models::linear::HeadLayout;
use crate::tensor::Tensor;

/// Each weight stays on the device until its dtype changes or it is released.
#[derive(Default)]
pub struct Weights {
    /// The reference takes them as they are stored. A port rounds them to bf16 before it converts them.
    pub(super) exact: bool,
    loaded: RefCell<HashMap<(Stage, Projection), [Operand; 2]>>,
}

impl Weights {
    pub fn exact() -> Self {
        Self { exact: true, ..Self::default() }
    }

    /// A matmul's weight and bias.
    pub(super) fn get(
        &self,
        model: &Model,
        stage: Stage,
        site: Projection,
        dtype: DType,
    ) -> Result<[Operand; 2]> {
        let mut loaded = self.loaded.borrow_mut();
        let operands = match loaded.entry((stage, site)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let tensors = self.laid_out(model, stage, site)?;
                entry.insert(tensors.map(|tensor| Operand::new(tensor, DType::Bf16)))
            }
        };
        if operands[0].dtype() != dtype {
            operands[0] = Operand::new(operands[0].tensor().clone(), dtype);
        }
        Ok(operands.clone())
    }

    fn laid_out(&self, model: &Model, stage: Stage, site: Projection) -> Result<[Tensor; 2]> {
        let (heads, has_padded_inputs) = (model.architecture.head_dim, site == Projection::Out);
        let layers = site.parts().into_iter().map(|part| Layer::Projection(stage, part));
        if let Source::MadeUp { seed } = model.source {
            let made_up = |layer| made_up::outputs(&model.key(layer), model.shape(layer), seed);
            let [_, inputs] = model.architecture.shape(stage, site.parts()[0]);
            let layouts = [site.makes_heads(), has_padded_inputs]
                .map(|is_padded| if is_padded { heads.into() } else { HeadLayout::UNPADDED });
            return Ok(made_up::side_by_side(
                &layers.flat_map(made_up).collect::<Vec<_>>(),
                inputs,
                layouts,
            ));
        }
        let load = |layer| {
            let layer = model.linear(layer)?;
            Ok(if has_padded_inputs { layer.taking_padded_heads(heads) } else { layer })
        };
        let layers = layers.map(load).collect::<Result<Vec<_>>>()?;
        Ok(Linear::side_by_side(&layers, site.makes_heads().then_some(heads), !self.exact))
    }

    pub fn release(&self) {
        self.loaded.borrow_mut().clear();
    }
}
