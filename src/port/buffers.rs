//! The contents of each of the device's live buffers.

use std::collections::HashMap;

use anyhow::Result;

use super::call::DeviceTensor;
use super::contents::{BufferContents, Proof};
use super::message::BufferId;
use super::view;
use crate::tensor::Tensor;

#[derive(Default)]
pub struct Buffers(HashMap<BufferId, (DeviceTensor, BufferContents)>);

impl Buffers {
    pub fn write(&mut self, id: BufferId, tensor: &DeviceTensor, contents: BufferContents) {
        self.0.insert(id, (tensor.clone(), contents));
    }

    pub fn free(&mut self, ids: impl IntoIterator<Item = BufferId>) {
        ids.into_iter().for_each(|id| drop(self.0.remove(&id)));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn is_written(&self, id: BufferId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn doubt(&mut self, id: BufferId, why: &'static str) {
        self.0.get_mut(&id).into_iter().for_each(|(_, contents)| contents.doubt = Some(why));
    }

    /// Writes `value` over the padding of the tensor `seen`, if that is the one in the buffer.
    pub fn fill_padding(&mut self, id: BufferId, seen: &DeviceTensor, value: f32) {
        if let Some((stored, contents)) = self.0.remove(&id) {
            let is_same = stored.shape == seen.shape;
            self.write(id, &stored, if is_same { contents.padded_with(value) } else { contents });
        }
    }

    /// The buffer's values as `wanted` sees them.
    pub fn read(&mut self, id: BufferId, wanted: &DeviceTensor) -> Result<BufferContents> {
        let Some((stored, contents)) = self.0.get(&id) else {
            let zeros =
                BufferContents::new(Tensor::zeros(wanted.held_shape()), None, Proof::Impossible);
            let doubt = Some("it reads memory that nothing has written, which is taken as zeros");
            return Ok(BufferContents { doubt, ..zeros });
        };
        if stored.dtype != wanted.dtype || stored.row_major != wanted.row_major {
            anyhow::bail!("a view that changes a buffer's dtype or layout is not modelled");
        }
        if stored.shape == wanted.shape {
            return Ok(contents.clone());
        }
        if !view::is_same_order(stored, wanted) {
            return view::gathered(contents, stored, wanted);
        }
        // A weight that is always used through a view is then never copied.
        let (_, contents) = self.0.remove(&id).expect("it has just been found");
        let contents = view::reshaped(contents, wanted.held_shape())?;
        self.write(id, wanted, contents.clone());
        Ok(contents)
    }
}
