//! The sizes of one attention, within the limits.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hardware::TILE;

const MAX_SEQ: usize = 8192;
const MAX_HEAD_DIM: usize = 384;
const HEAD_DIM_STEP: usize = 8;
/// q, k and v may each hold this many values once padded.
const MAX_VALUES: usize = 1 << 27;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "Sizes")]
pub struct AttentionShape {
    /// The number of query heads.
    pub heads: usize,
    /// The number of queries, before padding.
    pub seq: usize,
    /// The size of a head, before padding.
    pub head_dim: usize,
    /// The number of keys before padding, which is `seq` unless this is cross attention.
    pub kv_seq: usize,
}

/// A user gives a shape in this form.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Sizes {
    heads: usize,
    seq: usize,
    head_dim: usize,
    kv_seq: Option<usize>,
}

impl TryFrom<Sizes> for AttentionShape {
    type Error = String;

    fn try_from(Sizes { heads, seq, head_dim, kv_seq }: Sizes) -> Result<Self, String> {
        Self::new(heads, seq, head_dim, kv_seq.unwrap_or(seq))
    }
}

impl AttentionShape {
    pub fn new(heads: usize, seq: usize, head_dim: usize, kv_seq: usize) -> Result<Self, String> {
        for (name, size, limit) in [
            ("heads", heads, MAX_VALUES),
            ("seq", seq, MAX_SEQ),
            ("head_dim", head_dim, MAX_HEAD_DIM),
            ("kv_seq", kv_seq, MAX_SEQ),
        ] {
            if size == 0 {
                return Err(format!("{name} is 0; no dimension may be zero, the least is 1"));
            }
            if size > limit {
                return Err(format!("{name} is {size}, above the limit of {limit}"));
            }
        }
        if !head_dim.is_multiple_of(HEAD_DIM_STEP) {
            return Err(format!(
                "head_dim is {head_dim}; it must be a multiple of {HEAD_DIM_STEP}"
            ));
        }
        let shape = Self { heads, seq, head_dim, kv_seq };
        let values = heads * seq.max(kv_seq).next_multiple_of(TILE) * shape.padded_head_dim();
        if values > MAX_VALUES {
            return Err(format!(
                "{shape} has {values} values a tensor once padded, above the limit of {MAX_VALUES}"
            ));
        }
        Ok(shape)
    }

    /// ttnn refuses a head that is not whole tiles.
    pub fn padded_head_dim(&self) -> usize {
        self.head_dim.next_multiple_of(TILE)
    }

    /// The scale comes from the real head size, not the padded one.
    pub fn scale(&self) -> f64 {
        (self.head_dim as f64).powf(-0.5)
    }

    pub fn scores(&self) -> usize {
        self.heads * self.seq * self.kv_seq
    }
}

impl fmt::Display for AttentionShape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}x{}", self.heads, self.seq, self.head_dim)?;
        if self.kv_seq == self.seq { Ok(()) } else { write!(formatter, "x{}", self.kv_seq) }
    }
}

impl std::str::FromStr for AttentionShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sizes = text.split(['x', 'X', '×', ',']).map(|word| word.trim().parse().ok());
        match sizes.collect::<Option<Vec<usize>>>().as_deref() {
            Some(&[heads, seq, head_dim]) => Self::new(heads, seq, head_dim, seq),
            Some(&[heads, seq, head_dim, kv_seq]) => Self::new(heads, seq, head_dim, kv_seq),
            _ => {
                Err("expected HEADSxSEQxHEAD_DIM, then xKV_SEQ if it differs: 32x51x48x116".into())
            }
        }
    }
}
