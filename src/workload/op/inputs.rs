//! An operation's inputs from the user's file.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::hardware::Spec;
use crate::host_memory;
use crate::ops::{Inputs, Op};
use crate::tensor::Tensor;
use crate::tensor::files::{TensorFile, ensure_finite};

pub type OwnInputs = Inputs<Arc<Tensor>>;

/// Puts ones before a shape of fewer than four dimensions, which many of ttnn's calls need.
pub fn of_four_dimensions(shape: &[usize]) -> Result<Vec<usize>> {
    Spec::check_shape(shape)?;
    Ok([&vec![1; 4usize.saturating_sub(shape.len())], shape].concat())
}

/// Reads the tensors that have the names of the operation's roles.
pub fn read(path: &Path, op: &Op) -> Result<OwnInputs> {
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
        host_memory::ensure_room(4 * shape.iter().product::<usize>(), &what)?;
        let tensor = file.read(role)?;
        ensure_finite(&tensor, what)?;
        Ok(Some(tensor.reshape(shape)?.into()))
    };
    roles.all().into_iter().map(read).collect::<Result<_>>().map(Inputs)
}
