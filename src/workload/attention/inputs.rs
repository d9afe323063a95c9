//! Head-major q, k and v: made up, or the user's. Each head is padded by zeros to whole tiles.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::host_memory;
use crate::record::AttentionShape;
use crate::tensor::Tensor;
use crate::tensor::files::{TensorFile, ensure_finite};
use crate::tensor::random::Stream;

pub(super) const ROLES: [&str; 3] = ["q", "k", "v"];

/// Uniform in [-1, 1). A shape with fewer heads or queries gets a part of the same values.
pub(super) fn made_up(role: &str, shape: [usize; 4], head_dim: usize, seed: u64) -> Tensor {
    let (stream, rows) = (Stream::new(seed, role), shape[2]);
    Tensor::from_rows(shape, |index, row| {
        let start = ((index / rows) as u64) << 32 | (index % rows * head_dim) as u64;
        for (place, value) in (start..).zip(&mut row[..head_dim]) {
            *value = 2.0 * stream.uniform(place) - 1.0;
        }
    })
}

pub struct OwnQkv {
    pub shape: AttentionShape,
    /// k and v may have fewer heads than q.
    pub tensors: [Arc<Tensor>; 3],
}

impl OwnQkv {
    /// Reads the file's `q`, `k` and `v`, after checking their shapes.
    pub fn read(path: &Path) -> Result<Self> {
        let file = TensorFile::open(path)?;
        let [q, k, v] = [file.shape("q")?, file.shape("k")?, file.shape("v")?];
        let shape = shape_of(&q, &k, &v).with_context(|| path.display().to_string())?;
        let read = |name: &str, stored: &[usize]| -> Result<_> {
            let what = format!("`{name}` in {}", path.display());
            let values = stored.iter().product::<usize>();
            let padding = shape.padded_head_dim().div_ceil(shape.head_dim);
            host_memory::ensure_room(4 * values * (1 + padding), &what)?;
            let tensor = file.read(name)?;
            ensure_finite(&tensor, what)?;
            let padded = [1, tensor.batch(), tensor.rows(), shape.padded_head_dim()];
            let fill =
                |index, row: &mut [f32]| row[..shape.head_dim].copy_from_slice(tensor.row(index));
            Ok(Arc::new(Tensor::from_rows(padded, fill)))
        };
        Ok(Self { shape, tensors: [read("q", &q)?, read("k", &k)?, read("v", &v)?] })
    }
}

fn shape_of(q: &[usize], k: &[usize], v: &[usize]) -> Result<AttentionShape> {
    let sizes = |name, shape: &[usize]| match *shape {
        [heads, rows, head_dim] | [1, heads, rows, head_dim] => Ok([heads, rows, head_dim]),
        _ => bail!("`{name}` has shape {shape:?}; it must be [heads, seq, head_dim]"),
    };
    let ([heads, seq, head_dim], keys) = (sizes("q", q)?, sizes("k", k)?);
    ensure!(
        keys[0] > 0 && heads.is_multiple_of(keys[0]) && keys[2] == head_dim,
        "`k` has shape {k:?} but `q` has {q:?}; their head_dim must agree, and the heads of `k` must divide those of `q`"
    );
    ensure!(sizes("v", v)? == keys, "`v` has shape {v:?} but `k` has {k:?}; they must agree");
    AttentionShape::new(heads, seq, head_dim, keys[1]).map_err(|reason| anyhow!(reason))
}
