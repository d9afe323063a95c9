//! The values in each of the device's live buffers, and their f64 references.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::call::DeviceTensor;
use super::message::BufferId;
use super::view;
use crate::ops::{Exact, Matrix};
use crate::tensor::Tensor;

#[derive(Clone)]
pub struct BufferContents {
    pub held: Arc<Tensor>,
    /// This is absent where it equals `held`, and in a run without checks.
    pub reference: Option<Exact>,
    pub specials: Specials,
    pub proof: Proof,
    /// This says why a card may hold other values.
    pub doubt: Option<&'static str>,
}

/// Whether a card's values can be held against the emulator's.
#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    /// They came from the host or the card.
    Given,
    /// The ledger's row of this number computed them exactly, in a trace that the card has replayed.
    Pending(usize),
    Impossible,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Specials {
    pub nan: bool,
    pub infinity: bool,
}

impl Specials {
    pub fn of(tensor: &Tensor) -> Self {
        let values = tensor.data();
        // Unlike `any`, a fold vectorises.
        if values.iter().fold(true, |all, value| all & value.is_finite()) {
            return Self::default();
        }
        let any = |is: fn(f32) -> bool| values.iter().copied().any(is);
        Self { nan: any(f32::is_nan), infinity: any(f32::is_infinite) }
    }
}

impl BufferContents {
    pub fn new(held: Arc<Tensor>, reference: Option<Exact>, proof: Proof) -> Self {
        Self { specials: Specials::of(&held), held, reference, proof, doubt: None }
    }

    pub fn reference(&self) -> Exact {
        self.reference.clone().unwrap_or_else(|| Exact::Given(self.held.clone()))
    }

    /// The same values in the same order. They are copied only if something else holds them too.
    pub fn reshaped(self, shape: Vec<usize>) -> Result<Self> {
        if self.held.shape() == shape {
            return Ok(self);
        }
        let reshape =
            |tensor: Arc<Tensor>| Arc::unwrap_or_clone(tensor).reshape(shape.clone()).map(Arc::new);
        let held = reshape(self.held)?;
        let reference = match self.reference {
            Some(Exact::Given(tensor)) => Some(Exact::Given(reshape(tensor)?)),
            Some(Exact::Computed(matrix)) if matrix.ncols() != held.cols() => {
                Some(stacked(&held, matrix.iter().copied().collect())?)
            }
            same => same,
        };
        Ok(Self { held, reference, ..self })
    }

    fn gathered(&self, places: &[Option<usize>], shape: Vec<usize>) -> Result<Self> {
        fn gather<T: Copy + Default>(values: &[T], places: &[Option<usize>]) -> Vec<T> {
            places.iter().map(|place| place.map_or(T::default(), |place| values[place])).collect()
        }
        let held = Arc::new(Tensor::new(shape, gather(self.held.data(), places))?);
        let reference = self.reference.as_ref().map(|reference| {
            stacked(&held, gather(&Vec::from_iter(reference.matrix().iter().copied()), places))
        });
        let padding = "a view has turned a tensor's padding into values, which are taken as zeros";
        let doubt = places.contains(&None).then_some(padding).or(self.doubt);
        Ok(Self { reference: reference.transpose()?, held, doubt, ..*self })
    }
}

fn stacked(like: &Tensor, values: Vec<f64>) -> Result<Exact> {
    let size = (like.batch() * like.rows(), like.cols());
    Ok(Exact::Computed(Matrix::from_shape_vec(size, values)?.into()))
}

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

    /// The buffer's values as `wanted` sees them.
    pub fn read(&mut self, id: BufferId, wanted: &DeviceTensor) -> Result<BufferContents> {
        let shape = wanted.held_shape();
        let Some((stored, contents)) = self.0.get(&id) else {
            let zeros = BufferContents::new(Tensor::zeros(shape).into(), None, Proof::Impossible);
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
            return contents.gathered(&view::places(stored, wanted), shape);
        }
        // A weight that is always used through a view is then never copied.
        let (_, contents) = self.0.remove(&id).expect("it has just been found");
        let contents = contents.reshaped(shape)?;
        self.write(id, wanted, contents.clone());
        Ok(contents)
    }
}
