//! Head-major q, k and v: made up, or the user's.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Shape;
use crate::tensor::Tensor;
use crate::tensor::files::{TensorFile, ensure_finite};
use crate::tensor::random::{Stream, fingerprint};

/// Each is `[heads, rows, head_dim]`, where k and v may have fewer heads than q.
pub struct Inputs {
    pub shape: Shape,
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
}

impl Inputs {
    /// Uniform in [-1, 1). A shape with fewer heads or queries gets a part of the same values.
    pub fn made_up(shape: Shape, seed: u64) -> Self {
        Self::with_kv_heads(shape, shape.heads, seed)
    }

    pub(super) fn with_kv_heads(shape: Shape, kv_heads: usize, seed: u64) -> Self {
        let draw = |name: &str, heads: usize, rows: usize| {
            let stream = Stream::new(seed, name);
            Tensor::from_rows([heads, rows, shape.head_dim], |index, row| {
                let start = ((index / rows) as u64) << 32 | (index % rows * shape.head_dim) as u64;
                for (place, value) in (start..).zip(row) {
                    *value = 2.0 * stream.uniform(place) - 1.0;
                }
            })
        };
        Self {
            shape,
            q: draw("q", shape.heads, shape.seq),
            k: draw("k", kv_heads, shape.kv_seq),
            v: draw("v", kv_heads, shape.kv_seq),
        }
    }

    /// Reads the file's `q`, `k` and `v`, after checking their shapes.
    pub fn read(path: &Path) -> Result<Self> {
        let file = TensorFile::open(path)?;
        let [q, k, v] = [file.shape("q")?, file.shape("k")?, file.shape("v")?];
        let shape = shape_of(&q, &k, &v).with_context(|| path.display().to_string())?;
        let read = |name: &str, rows: usize| {
            let tensor = file.read(name)?;
            ensure_finite(&tensor, format_args!("`{name}` in {}", path.display()))?;
            let heads = tensor.batch();
            tensor.reshape([heads, rows, shape.head_dim])
        };
        let (q, k, v) = (read("q", shape.seq)?, read("k", shape.kv_seq)?, read("v", shape.kv_seq)?);
        Ok(Self { shape, q, k, v })
    }

    /// A hash of the values, so that a run is not resumed on other inputs.
    pub fn fingerprint(&self) -> u64 {
        fingerprint([&self.q, &self.k, &self.v])
    }
}

fn shape_of(q: &[usize], k: &[usize], v: &[usize]) -> Result<Shape> {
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
    Shape::new(heads, seq, head_dim, keys[1]).map_err(|reason| anyhow!(reason))
}
