//! A tensor together with the padding of its tiles. Kernels compute on the padding too, and a
//! transposition or a view can turn it into values.

use std::sync::Arc;

use super::Tensor;

/// What lies below the last row of each matrix. A tensor itself has what lies beside its rows.
#[derive(Clone, Default)]
pub enum Below {
    #[default]
    Zeros,
    /// Each matrix's rows of padding are all alike, and this has one of them.
    Row(Arc<Tensor>),
    Unknown,
}

#[derive(Clone)]
pub struct Padded {
    pub values: Arc<Tensor>,
    pub below: Below,
}

/// Stands for an unknown value. It is large enough to take over a block's exponent, and it varies
/// with `place`, so that a norm or a softmax does not hide it.
pub fn junk(place: usize) -> f32 {
    let size = (128 + place * 37 % 127) as f32 * 128.0;
    if place % 3 == 2 { -size } else { size }
}

fn bits(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}

impl Tensor {
    fn paddings(&self) -> impl Iterator<Item = f32> {
        (0..self.batch() * self.rows()).map(|row| self.padding(row))
    }

    pub fn has_zero_padding(&self) -> bool {
        self.paddings().all(|value| value == 0.0)
    }

    pub fn padded_with(self, value: f32) -> Self {
        let rows = if value == 0.0 { 0 } else { self.batch() * self.rows() };
        self.with_padding(vec![value; rows])
    }

    pub fn padded_like(self, other: &Self) -> Self {
        self.with_padding(other.paddings().collect())
    }

    pub fn has_same_bits(&self, other: &Self) -> bool {
        bits(self.data()) == bits(other.data())
    }

    fn has_same_padding(&self, other: &Self) -> bool {
        self.paddings().map(f32::to_bits).eq(other.paddings().map(f32::to_bits))
    }

    pub fn fill_with_junk(&mut self, rows: &[usize]) {
        let cols = self.cols();
        for &row in rows {
            let values = self.data_mut()[row * cols..][..cols].iter_mut();
            values.enumerate().for_each(|(col, value)| *value = junk(col));
        }
    }

    /// Whether any value is NaN, and whether any is infinite.
    pub fn specials(&self) -> [bool; 2] {
        // Unlike `any`, a fold vectorises.
        let is_finite = self.data().iter().fold(true, |all, value| all & value.is_finite());
        [f32::is_nan, f32::is_infinite].map(|is| !is_finite && self.data().iter().copied().any(is))
    }

    /// The rows of each matrix from `first` on, cut to this size. What is cut off beside a row
    /// becomes its padding.
    fn part(&self, first: usize, [rows, cols]: [usize; 2]) -> Self {
        let source = |index: usize| index / rows * self.rows() + first + index % rows;
        let (mut data, mut padding) = (Vec::with_capacity(self.batch() * rows * cols), Vec::new());
        for own in (0..self.batch() * rows).map(source) {
            data.extend_from_slice(&self.row(own)[..cols]);
            padding.push(self.row(own).get(cols).copied().unwrap_or(self.padding(own)));
        }
        let part = Self::new(self.shape_with(rows, cols), data);
        part.expect("each row has been copied").with_padding(padding)
    }
}

impl From<Tensor> for Padded {
    fn from(values: Tensor) -> Self {
        Self { values: values.into(), below: Below::Zeros }
    }
}

impl Below {
    /// The same value under every column of `tensor`, and under its padding.
    pub fn filled(tensor: &Tensor, value: f32) -> Self {
        if value == 0.0 {
            return Self::Zeros;
        }
        let mut row = Tensor::zeros(tensor.shape_with(1, tensor.cols()));
        row.data_mut().fill(value);
        Self::Row(row.padded_with(value).into())
    }
}

impl Padded {
    /// Says whether all of its padding is zero.
    pub fn is_clean(&self) -> bool {
        matches!(self.below, Below::Zeros) && self.values.has_zero_padding()
    }

    pub fn has_same_padding(&self, other: &Self) -> bool {
        self.values.has_same_padding(&other.values)
            && match (&self.below, &other.below) {
                (Below::Zeros, Below::Zeros) | (Below::Unknown, Below::Unknown) => true,
                (Below::Row(a), Below::Row(b)) => a.has_same_bits(b) && a.has_same_padding(b),
                _ => false,
            }
    }

    /// Larger matrices, in which some of the padding has become values. Unknown rows become junk
    /// or zeros.
    pub fn grown(&self, [rows, cols]: [usize; 2], with_junk: bool) -> Tensor {
        let own = &*self.values;
        let mut grown = Tensor::zeros(own.shape_with(rows, cols));
        let fill = |(index, target): (usize, &mut [f32])| {
            let (matrix, row) = (index / rows, index % rows);
            let (source, at) = match &self.below {
                _ if row < own.rows() => (own, matrix * own.rows() + row),
                Below::Row(below) => (&**below, matrix),
                Below::Unknown if with_junk => {
                    target.iter_mut().enumerate().for_each(|(col, value)| *value = junk(col));
                    return junk(0);
                }
                _ => return 0.0,
            };
            source.load_row(at, target);
            source.padding(at)
        };
        let padding = grown.data_mut().chunks_mut(cols).enumerate().map(fill).collect();
        grown.with_padding(padding)
    }

    /// Undoes [`Self::grown`]. Without a row to spare, what lies below is not known.
    pub fn shrunk(grown: Tensor, [rows, cols]: [usize; 2]) -> Self {
        let below = match (grown.rows() > rows).then(|| grown.part(rows, [1, cols])) {
            Some(row) if row.data().iter().all(|&x| x == 0.0) && row.has_zero_padding() => {
                Below::Zeros
            }
            Some(row) => Below::Row(row.into()),
            None => Below::Unknown,
        };
        let fits = [grown.rows(), grown.cols()] == [rows, cols];
        Self { values: if fits { grown } else { grown.part(0, [rows, cols]) }.into(), below }
    }
}
