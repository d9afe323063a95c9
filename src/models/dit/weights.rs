//! The DiT's weights as operands.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;

use super::{Layer, Linear, Model};
use crate::graph::{Operand, Projection, Stage};
use crate::hardware::DType;

/// Each weight stays on the device until its dtype changes or it is released.
#[derive(Default)]
pub(crate) struct Weights {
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
                let size = model.architecture.head_dim;
                let load = |part| {
                    let layer = model.linear(Layer::Projection(stage, part))?;
                    Ok(if part == Projection::Out {
                        layer.taking_padded_heads(size)
                    } else {
                        layer
                    })
                };
                let layers = site.parts().into_iter().map(load).collect::<Result<Vec<_>>>()?;
                let tensors =
                    Linear::side_by_side(&layers, site.makes_heads().then_some(size), !self.exact);
                entry.insert(tensors.map(|tensor| Operand::new(tensor, DType::Bf16)))
            }
        };
        if operands[0].dtype() != dtype {
            operands[0] = Operand::new(operands[0].tensor().clone(), dtype);
        }
        Ok(operands.clone())
    }

    pub fn release(&self) {
        self.loaded.borrow_mut().clear();
    }
}
