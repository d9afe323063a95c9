//! An operation's inputs: made up, or the user's.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::hardware::Spec;
use crate::ops::{Inputs, Op};
use crate::tensor::files::{TensorFile, ensure_finite};
use crate::tensor::random::Stream;
use crate::tensor::{Tensor, round_to_bf16};

pub type Tensors = Inputs<Arc<Tensor>>;

/// Puts ones before a shape of fewer than four dimensions, which many of ttnn's calls need.
pub fn of_four_dimensions(shape: &[usize]) -> Result<Vec<usize>> {
    Spec::check_shape(shape)?;
    Ok([&vec![1; 4usize.saturating_sub(shape.len())], shape].concat())
}

/// The values fit bf16, so an operation that only moves them has no error in that format.
pub(super) fn made_up(op: &Op, x: &Spec, seed: u64) -> Tensors {
    let draw = |(role, (name, spec)): (usize, (&str, Spec))| {
        let noise = Stream::new(seed, name).normal_tensor(spec.shape, 1.0);
        Some(op.typical_values(role, noise).map(round_to_bf16).into())
    };
    Inputs(op.roles().all().into_iter().zip(op.typical_inputs(x)).enumerate().map(draw).collect())
}

/// Reads the tensors that have the names of the operation's roles.
pub fn read(path: &Path, op: &Op) -> Result<Tensors> {
    let (file, roles) = (TensorFile::open(path)?, op.roles());
    if let Some(name) = file.names().iter().find(|name| !roles.all().contains(&name.as_str())) {
        let (path, roles) = (path.display(), roles.all().join(", "));
        log::warn!("`{name}` in {path} is not used; {} takes {roles}", op.tag());
    }
    let read = |role: &str| {
        if !file.contains(role) && roles.optional.contains(&role) {
            return Ok(None);
        }
        let what = format!("`{role}` in {}", path.display());
        let shape = of_four_dimensions(&file.shape(role)?).context(what.clone())?;
        let tensor = file.read(role)?;
        ensure_finite(&tensor, what)?;
        Ok(Some(tensor.reshape(shape)?.into()))
    };
    roles.all().into_iter().map(read).collect::<Result<_>>().map(Inputs)
}
