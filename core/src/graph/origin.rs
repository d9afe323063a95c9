//! Where a model's tensors come from. A weight is loaded from its description, which reports keep.

use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Site;
use crate::hardware::TILE;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "from", rename_all = "snake_case")]
pub enum Origin {
    /// The first output of the stage before, or the model's input.
    Entry,
    /// The latest output of another stage. Until that has run, the host gives it under this name.
    Earlier {
        name: String,
        stage: Site,
    },
    /// The host computes it, as it does a mask or a rotary table.
    Host {
        name: String,
    },
    Weight(Weight),
    /// A result of another call. A record says this, as does a graph that was cut from another.
    Call {
        site: String,
        part: usize,
    },
}

/// Stored `[out, in]` matrices are transposed and set side by side, and vectors are joined into one
/// row. Zeros fill the rest of the shape. A port rounds the values to bf16 before it converts them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Weight {
    pub tensors: Vec<StoredTensor>,
    /// The columns are heads, each of which is padded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_heads: Option<HeadLayout>,
    /// So are the rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_heads: Option<HeadLayout>,
    /// A vector is first multiplied by this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
}

/// One of a checkpoint's tensors.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredTensor {
    pub name: String,
    pub shape: Vec<usize>,
    /// Only this range of the first dimension is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<[usize; 2]>,
    /// What is used is then rearranged into a matrix or a vector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regroup: Option<Regroup>,
}

/// A reshape to `shape`, a permutation of its axes, and a reshape `into` the result.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Regroup {
    pub shape: Vec<usize>,
    pub order: Vec<usize>,
    pub into: Vec<usize>,
}

impl StoredTensor {
    pub fn new(name: String, shape: &[usize]) -> Self {
        Self { name, shape: shape.into(), rows: None, regroup: None }
    }

    pub fn with_rows(self, rows: Range<usize>) -> Self {
        Self { rows: Some([rows.start, rows.end]), ..self }
    }

    /// The part of the first dimension that is used.
    pub fn range(&self) -> Range<usize> {
        self.rows.map_or(0..self.shape[0], |[first, end]| first..end)
    }

    /// The shape of what is used.
    pub fn used_shape(&self) -> Vec<usize> {
        let plain = || [&[self.range().len()], &self.shape[1..]].concat();
        self.regroup.as_ref().map_or_else(plain, |regroup| regroup.into.clone())
    }

    pub fn regrouped(&self, used: Tensor) -> Result<Tensor> {
        let Some(Regroup { shape, order, into }) = self.regroup.clone() else { return Ok(used) };
        used.reshape(shape)?.permuted(&order)?.reshape(into)
    }
}

/// Where a head's values lie among the zeros that pad it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeadLayout {
    pub size: usize,
    pub padded: usize,
    /// The head is cut into this many equal pieces, and each is padded at its end.
    pub pieces: usize,
}

impl HeadLayout {
    /// A head of this size is padded at its end, to whole tiles.
    pub fn in_tiles(size: usize) -> Self {
        Self { size, padded: size.next_multiple_of(TILE), pieces: 1 }
    }

    /// For each place in the padded form of `count` values, returns the value that lies there.
    pub fn sources(layout: Option<Self>, count: usize) -> Vec<Option<usize>> {
        let [size, padded] =
            layout.map_or([1; 2], |own| [own.size, own.padded].map(|size| size / own.pieces));
        let source = |at: usize| (at % padded < size).then_some(at / padded * size + at % padded);
        (0..count / size * padded).map(source).collect()
    }
}
